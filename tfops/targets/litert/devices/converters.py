"""Write a .tflite file for a device."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

from tfops.base.errors import TooLargeError, UnsupportedError
from tfops.base.text import describe
from tfops.graph import Graph
from tfops.graph.frozen import fits_protobuf
from tfops.targets import worker
from tfops.targets.converted_file import ConvertedFile
from tfops.targets.converter import Job
from tfops.targets.litert.converter import LiteRT
from tfops.targets.litert.devices.files import DeviceFile, FileForWebGpu, GpuFile, MicroFile, WebFile
from tfops.targets.litert.devices.target import DEVICE
from tfops.targets.litert.quantizing.plans import Precision, Recipe
from tfops.targets.open_file import CALIBRATED_KINDS


class ForDevice(LiteRT):
    target = DEVICE
    file_type: ClassVar[type[DeviceFile]]

    @property
    def is_searched(self) -> bool:
        """The rules for a device need to see the weights as constants, so they halve them last."""
        return self.quantize not in (None, "float16")

    def recipe(self, *, integer_only: bool) -> Recipe:
        return replace(super().recipe(integer_only=integer_only), has_lookup=False)

    @property
    def suits_weights_as_inputs(self) -> bool:
        return False

    def check_size(self, size: int) -> None:
        if not fits_protobuf(size):
            raise TooLargeError(
                f'the model holds {size / 2**30:.1f} GiB, and target="{self.file_type.device}" takes less than 2 GiB. '
                "A file for the CPU has no such limit"
            )

    def require_runtime(self) -> None:
        super().require_runtime()
        worker.convert(self.file_type.modules, self.timeout, _start, self.file_type)

    def rehearse(self, graph: Graph, *, must_start: bool) -> None:
        """A device takes a part of a graph otherwise than the whole, in which the weights are constants."""
        self._temporary_file(graph)

    def convert_graphs(self, graphs: Sequence[Graph], path: Path, *, by_keys: bool) -> Job:
        specs = [pair for graph in graphs for pair in graph.inputs.items()]
        free = [f"{key!r} is {describe(x)}" for key, x in specs if not x.shape.is_fully_defined()]
        if free and not self.file_type.can_resize:
            raise UnsupportedError(
                f'target="{self.file_type.device}" needs fixed sizes, since its runtime cannot resize an input, but '
                f"{' and '.join(free)}. Remedy: give one example (--inputs, --shape), and leave out `dynamic`"
            )
        return super().convert_graphs(graphs, path, by_keys=by_keys)


class ForAccelerator(ForDevice):
    """LiteRT's GPU accelerator, which is the WebGPU back end too, has no 16-bit integers."""

    def recipe(self, *, integer_only: bool) -> Recipe:
        recipe = super().recipe(integer_only=integer_only)
        return replace(recipe, ladder=tuple(one for one in recipe.ladder if one != Precision.INT16))

    def check_request(self, path: Path) -> None:
        super().check_request(path)
        if self.quantize == "int16":
            raise ValueError(f'target="{self.file_type.device}" has no kernels for quantize="int16"; use "int8"')


@dataclass(frozen=True, eq=False)
class ForGpu(ForAccelerator):
    file_type = GpuFile

    shortens_sums: bool = False

    def more_exact(self) -> "ForGpu | None":
        can_shorten = not self.shortens_sums and self.quantize in (None, "float16")
        return replace(self, shortens_sums=True) if can_shorten else None

    def write(self, graphs: Sequence[Graph], path: Path, name: str) -> ConvertedFile:
        file = super().write(graphs, path, name)
        if self.shortens_sums:
            file.notes.append(f"the plain file was too coarse in float16, so {name} adds up its long sums in parts")
        return file

    def finish(self, model: Any, job: Job) -> None:
        from tfops.targets.litert.devices.lowering import for_gpu

        for_gpu(model, halves_weights=self.quantize == "float16", shortens_sums=self.shortens_sums)


class ForWeb(ForAccelerator):
    file_type = FileForWebGpu

    def recipe(self, *, integer_only: bool) -> Recipe:
        return replace(super().recipe(integer_only=integer_only), has_int8_ports=False)

    def finish(self, model: Any, job: Job) -> None:
        from tfops.targets.litert.devices.lowering import for_web

        for_web(model, halves_weights=self.quantize == "float16")

    @classmethod
    def type_of_other_files(cls) -> type[DeviceFile]:
        return WebFile


class ForMicro(ForDevice):
    file_type = MicroFile
    holds_signatures = False  # Its interpreter runs only the first.

    def finish(self, model: Any, job: Job) -> None:
        from tfops.targets.litert.devices.lowering import for_micro

        for_micro(model)

    def recipe(self, *, integer_only: bool) -> Recipe:
        return replace(super().recipe(integer_only=integer_only), has_gelu=False, dequantizes_weights=False)

    def check_request(self, path: Path) -> None:
        super().check_request(path)
        if self.quantize not in (None, *CALIBRATED_KINDS):
            raise ValueError(f'TensorFlow Lite Micro has no kernels for quantize="{self.quantize}"; use "int8"')


def _start(file_type: type[DeviceFile]) -> None:
    file_type.new_runtime()


FOR_DEVICES: Mapping[str, type[ForDevice]] = {"gpu": ForGpu, "web": ForWeb, "micro": ForMicro}
