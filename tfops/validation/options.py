"""The keyword arguments of `validate`, which `convert` takes too. `validate` documents them."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any

from tfops.base.structure import Nest
from tfops.runtimes.protocol import DEFAULT_TIMEOUT
from tfops.targets import litert_for
from tfops.validation.catalogue import Choice


@dataclass(frozen=True)
class Options:
    reference: Callable[..., Nest] | None = None
    expected: Nest = None
    runtimes: Choice | Iterable[Choice] | None = None
    target: str = "cpu"
    expect_ops: str | Iterable[str] = ()
    gradients: bool = False
    extremes: bool = False
    rtol: float | None = None
    atol: float | None = None
    min_snr: float | None = None
    seed: int = 0
    timeout: float = DEFAULT_TIMEOUT
    locate: bool = True
    tags: str | Iterable[str] | None = None
    signature: str | None = None
    allow_unsafe: bool = False

    @classmethod
    def among(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """Those of a function's arguments, or of a command's flags, that are options."""
        return {field.name: values[field.name] for field in fields(cls) if field.name in values}

    def __post_init__(self) -> None:
        litert_for(self.target)
        if self.reference is not None and self.expected is not None:
            raise ValueError("give reference or expected, not both")
        if self.reference is not None and not callable(self.reference):
            raise TypeError(
                f"reference must be callable, got {type(self.reference).__name__}; pass recorded outputs as expected"
            )
        for name, value in {"rtol": self.rtol, "atol": self.atol}.items():
            if value is not None and not 0 <= value < math.inf:
                raise ValueError(f"{name} must be a finite number, 0 or more, got {value}")
        if self.min_snr is not None and not math.isfinite(self.min_snr):
            raise ValueError(f"min_snr must be a finite number of decibels, got {self.min_snr}")
        if not self.timeout > 0:
            raise ValueError(f"timeout must be more than 0 seconds, got {self.timeout}")

    @property
    def is_for_device(self) -> bool:
        return self.target != "cpu"

    @property
    def has_fixed_tolerances(self) -> bool:
        return (self.rtol, self.atol) != (None, None)

    @property
    def judges_by_snr(self) -> bool:
        """Whether a quantised file is judged by its signal-to-noise ratio rather than by fixed tolerances."""
        return self.min_snr is not None or not self.has_fixed_tolerances

    def as_flags(self) -> list[str]:
        """The flags that `tfops check` needs to repeat a verdict."""
        numbers = {"rtol": self.rtol, "atol": self.atol, "min-snr": self.min_snr}
        flags = [f"--{name}={value}" for name, value in numbers.items() if value is not None]
        if self.is_for_device:
            flags.append(f"--target={self.target}")
        if self.timeout != DEFAULT_TIMEOUT:
            flags.append(f"--timeout={self.timeout}")
        if self.allow_unsafe:
            flags.append("--allow-unsafe")
        return flags
