"""Which calls a quantised file must pass together, and among which the signal is measured."""

from collections.abc import Sequence
from dataclasses import dataclass

from tfops.compare import snr
from tfops.targets.open_file import CALIBRATED_KINDS
from tfops.validation.inputs import files
from tfops.validation.inputs.cases import Case


def is_beyond(case: Case) -> bool:
    """Whether tfops has made it of numbers that float16 cannot hold, or not to the last digit that counts."""
    return case.is_wide or case.is_extreme


@dataclass(frozen=True)
class Group:
    """Calls that must pass together."""

    calls: list[int]
    pool: list[int]
    """The calls among which the signal is measured."""
    share: float = 1.0
    """Of the usual ratio, how much is needed."""
    label: str = ""
    hint: str | None = None
    has_outliers: bool = True
    """If not, it stands only where the pool has some, and leaves those out. They would inflate the signal."""
    is_sample: bool = False
    """Whether it stands for the inputs that the file will get."""


def groups_of(
    calls: list[int], cases: Sequence[Case], file: files.Approximation, kind: snr.Kind, is_recorded: bool
) -> list[Group]:
    """The first one's ratio is the one to report."""
    is_calibrated = file.quantization in CALIBRATED_KINDS
    usual = pool = [n for n in calls if not cases[n].is_unusual]
    # The user's own calls must pass by themselves too, or many easy ones that tfops added could outweigh them.
    own = [n for n in calls if not cases[n].is_extra]
    if scaled := [n for n in calls if cases[n].is_scaled]:  # Other generated values may be far from the model's own.
        usual, own = scaled, [n for n in own if is_recorded or not (cases[n].is_first or cases[n].is_repeat)]
        pool = own if is_calibrated else [*usual, *own]  # A calibrated file is made for what varies in real data.
    # Where the file clips the input, a signal among other inputs says nothing.
    clipped = [n for n in own if files.clipped_inputs(file, cases[n].inputs)]
    held_out = [n for n in calls if cases[n].is_held_out]
    groups = [Group(sample, pool, is_sample=True) for sample in (held_out, usual)]
    groups += [Group(own, pool), Group(clipped, clipped)]
    groups.append(Group([n for n in usual if cases[n].is_resized], pool, 0.5, " at other sizes"))
    if is_calibrated and kind == "magnitudes":
        padded = [n for n in calls if cases[n].is_padded_example]
        groups.append(Group(padded, pool, 0.5, " with padding", hint="give padded examples in the calibration too"))
    was_calibrated_here = any(cases[n].is_for_calibration for n in calls)
    if is_calibrated and was_calibrated_here and not held_out:  # Nothing else shows how it fares on new inputs.
        others = [n for n in calls if cases[n].is_like_examples]
        groups.append(Group(others, [*pool, *others], label=" with other values", is_sample=True))
    if was_calibrated_here and kind == "magnitudes":
        label = " without the outliers among the examples"
        groups[:0] = [
            Group(sample, pool, label=label, is_sample=True, has_outliers=False) for sample in (held_out, usual)
        ]
    if not is_calibrated and kind == "magnitudes":
        made_up = [n for n in calls if n not in usual and n not in own]
        groups.append(Group(made_up, calls, 0.5, " with made-up inputs"))
        if file.computes_in_float16:  # Padding is no less usual than the example, and it is where masks overflow.
            groups += [Group([n], calls, label=cases[n].label) for n in made_up if cases[n].is_padded]
    return [group for group in groups if group.calls]
