"""Which signatures `convert` puts into the file, and what it holds beside them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tfops.base.arrays import Arrays
from tfops.base.progress import showing
from tfops.base.structure import Nest
from tfops.generation.proof import Generation
from tfops.graph import Graph
from tfops.graph.data import SavedSignature
from tfops.savedmodel.model import read_metadata
from tfops.shipping import calibration as calibrating
from tfops.shipping.calibration import Calibration
from tfops.targets.converter import Converter
from tfops.targets.formats import Format
from tfops.targets.open_file import CALIBRATED_KINDS
from tfops.validation.options import Options
from tfops.validation.signatures import Part, parts_of, with_other_signatures

_SAMPLES_TO_DECODE = 8
_WHICH_HOLD_SEVERAL = "a SavedModel or a .tflite file holds several, unless that is for a microcontroller"


@dataclass(frozen=True)
class Planned:
    parts: Sequence[Part]
    metadata: Mapping[str, bytes] = field(default_factory=dict)
    prompts: Sequence[Arrays] = ()
    """Those with which the file is to be proved by decoding."""

    def with_demand_on_decoding(self, generation: Generation) -> "Planned":
        """And none on its steps: a cache is no result, and an offset of all logits changes no token."""
        parts = [
            replace(part, options=replace(part.options, min_snr=None)) if part.key in generation.keys else part
            for part in self.parts
        ]
        return replace(self, parts=parts)


def plan(
    subject: Any,
    inputs: Sequence[Nest],
    kwargs: Mapping[str, Nest] | None,
    dynamic: bool | Sequence[Nest],
    options: Options,
    calibration: Calibration | None,
    format: Format,
    generation: Generation | None,
) -> Planned:
    if isinstance(subject, Mapping) and not format.holds_signatures:
        raise ValueError(f"this file holds one signature, and takes no dict; {_WHICH_HOLD_SEVERAL}")
    if generation:
        return _for_generation(parts_of(subject, inputs, kwargs, dynamic, options), generation, calibration)
    parts = parts_of(subject, inputs, kwargs, dynamic, options, calibration)
    if isinstance(subject, Mapping):
        return Planned(parts)

    if len(parts) == 1 and _takes_other_signatures(parts[0], format):
        with_others = with_other_signatures(parts[0])
        parts = with_others if _takes_folder(with_others, format) else parts
    if len(parts) == 1:
        return Planned(parts)
    if not _takes_folder(parts, format):
        keys = [part.key for part in parts]
        raise ValueError(
            f"this file cannot take all of the signatures {keys}; choose one with signature= (--signature)"
        )
    return Planned(parts, read_metadata(parts[0].subject.origin.folder))


def _takes_other_signatures(part: Part, format: Format) -> bool:
    """As the stock converter does. Calibration would need examples for the others too."""
    origin = part.subject.origin if isinstance(part.subject, Graph) else None
    is_default = isinstance(origin, SavedSignature) and not origin.was_chosen
    return is_default and _takes_folder([part], format) and format.quantize not in CALIBRATED_KINDS


def _takes_folder(parts: Sequence[Part], format: Format) -> bool:
    """Only there do stored signatures share their variables. A new export of each would have its own."""
    if not (isinstance(format, Converter) and format.holds_signatures):
        return False
    are_whole = not any(part.calls.is_dynamic or part.calls.has_images for part in parts)
    return are_whole and all(format.takes_folder_of(part.subject) for part in parts)


def _for_generation(parts: Sequence[Part], generation: Generation, calibration: Calibration | None) -> Planned:
    """The calibration examples are prompts, and each step gets what decoding them gives it."""
    samples = calibrating.read(calibration)
    if isinstance(samples, dict):
        rows = len(next(iter(samples.values())))
        samples = [{name: x[row : row + 1] for name, x in samples.items()} for row in range(rows)]
    if not all(isinstance(sample, Mapping) for sample in samples):
        raise TypeError("for a generative model, each calibration example is a dict of the inputs of generate")
    prompts = generation.read_prompts(samples)
    held_out = min(len(prompts) // 4, _SAMPLES_TO_DECODE)
    if prompts:
        with showing(f"decoding {len(prompts)} examples in PyTorch"):
            by_key = generation.calibration(prompts[held_out:])
        parts = [replace(part, calibration=by_key.get(str(part.key), part.calibration)) for part in parts]
    return Planned(parts, generation.metadata, [*generation.prompts, *prompts[: held_out or None]])
