"""What a format is. Each folder beside this file has one small class for each of its own."""

import abc
import contextlib
import typing
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from tfops.base.atomic import places_beside, publishing_file
from tfops.core.target import TENSORFLOW, Target
from tfops.graph import Graph
from tfops.runtimes.protocol import Runtime
from tfops.targets.open_file import Quantization


@dataclass(frozen=True, eq=False)
class Format(abc.ABC):
    """The class says what kind of file it is, and an instance how one is to be written."""

    suffixes: ClassVar[tuple[str, ...]]
    companions: ClassVar[tuple[str, ...]] = ()
    """The suffixes of the files that lie beside it."""
    target: ClassVar[Target] = TENSORFLOW
    can_be_trained: ClassVar[bool] = False
    can_quantize: ClassVar[bool] = False
    other_quantizer: ClassVar[str] = ""
    """The tool that quantises such a file, if tfops does not."""
    has_opsets: ClassVar[bool] = False
    holds_signatures: ClassVar[bool] = False
    """Whether one file can hold several."""

    timeout: float
    allow_unsafe: bool = False
    quantize: Quantization | None = None
    opset: int | None = None
    metadata: Mapping[str, bytes] = field(default_factory=dict)
    """What a file with several signatures is to hold beside them, by name."""
    file_name: str = "model"
    """The name that the file will have. Its draft has another."""

    @abc.abstractmethod
    def write(self, graphs: Sequence[Graph], path: Path, name: str) -> Runtime:
        """With a signature for each graph. Returns a runtime, called `name`, that loads and runs that very file."""

    def check_request(self, path: Path) -> None:
        """Wrong options raise here, rather than after minutes of converting."""
        kinds = typing.get_args(Quantization)
        if self.quantize not in (None, *kinds):
            raise ValueError(f"quantize must be one of {', '.join(kinds)}, got {self.quantize!r}")
        if self.quantize and not self.can_quantize:
            problem = f"tfops quantises .tflite files only ({', '.join(kinds)})"
            if self.other_quantizer:
                problem += f". Write the {self.suffixes[0]} file as it is, quantise it with {self.other_quantizer}, "
                problem += "and give the result to validate as a runtime (tfops check --runtime)"
            raise ValueError(problem)
        if self.opset is not None and not self.has_opsets:
            raise ValueError(f"opset is for .onnx files, and {path} is none")
        if self.opset is not None and not (isinstance(self.opset, int) and self.opset > 0):
            raise ValueError(f"opset must be a whole number above 0, got {self.opset!r}")

    def check_size(self, size: int) -> None:  # noqa: B027  # Most formats take any.
        """Raise `UnsupportedError` if it cannot hold so many bytes of weights."""

    def prepare(self) -> None:  # noqa: B027
        """Start what `write` will need, without waiting for it."""

    def check_source(self, graph: Graph) -> None:  # noqa: B027  # Most formats take any graph.
        """Raise for a subject that is a mistake in the call, and no failure of the file."""

    def more_exact(self) -> "Format | None":
        """A slower way to write the file, for when rounding alone keeps it from the demanded signal-to-noise ratio."""
        return None

    @property
    def attachment(self) -> str | None:
        """The name of a file that it may write beside its own, and to which that then refers."""
        return None

    def places(self, path: Path) -> list[Path]:
        return [path, *places_beside(path, self.companions)]

    def publishing(self, path: Path, overwrite: bool) -> contextlib.AbstractContextManager[Path]:
        """Gives the path of a draft, which takes the place of `path` if the block ends without an error."""
        return publishing_file(path, overwrite, self.companions, self.attachment)


def on_left_out_signatures(name: str, graph: Graph) -> list[str]:
    return [f"{name} leaves out the signatures {list(graph.other_signatures)}"] if graph.other_signatures else []
