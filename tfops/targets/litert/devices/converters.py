"""Write a .tflite file for a device."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

from tfops.base.arrays import Arrays
from tfops.base.errors import UnsupportedError
from tfops.base.text import describe
from tfops.graph import Graph
from tfops.targets import worker
from tfops.targets.converted_file import ConvertedFile
from tfops.targets.converter import Job
from tfops.targets.litert.converter import LiteRT
from tfops.targets.litert.devices.files import DeviceFile, FileForWebGpu, GpuFile, MicroFile, WebFile
from tfops.targets.litert.devices.target import DEVICE
from tfops.targets.ports import Namings


class ForDevice(LiteRT):
    target = DEVICE
    halves_weights_itself = True
    file_type: ClassVar[type[DeviceFile]]

    def require_runtime(self) -> None:
        super().require_runtime()
        worker.convert(self.file_type.modules, self.timeout, _start, self.file_type)

    def rehearse(self, graph: Graph, *, must_start: bool) -> None:
        """A device takes a part of a graph otherwise than the whole, in which the weights are constants."""
        self._temporary_file(graph)

    def _convert_graph(
        self, graph: Graph, path: Path, calibration: Sequence[Arrays], *, by_keys: bool
    ) -> Namings | None:
        free = [f"{key!r} is {describe(x)}" for key, x in graph.inputs.items() if not x.shape.is_fully_defined()]
        if free and not self.file_type.can_resize:
            raise UnsupportedError(
                f'target="{self.file_type.device}" needs fixed sizes, since its runtime cannot resize an input, but '
                f"{' and '.join(free)}. Remedy: give one example (--inputs, --shape), and leave out `dynamic`"
            )
        return super()._convert_graph(graph, path, calibration, by_keys=by_keys)


@dataclass(frozen=True, eq=False)
class ForGpu(ForDevice):
    file_type = GpuFile

    shortens_sums: bool = False

    def more_exact(self) -> "ForGpu | None":
        can_shorten = not self.shortens_sums and self.quantize in (None, "float16")
        return replace(self, shortens_sums=True) if can_shorten else None

    def write(self, graph: Graph, path: Path, name: str, calibration: Sequence[Arrays]) -> ConvertedFile:
        file = super().write(graph, path, name, calibration)
        if self.shortens_sums:
            file.notes.append(f"the plain file was too coarse in float16, so {name} adds up its long sums in parts")
        return file

    def finish(self, model: Any, job: Job) -> None:
        from tfops.targets.litert.devices.lowering import for_gpu

        for_gpu(model, halves_weights=self.quantize == "float16", shortens_sums=self.shortens_sums)


class ForWeb(ForDevice):
    file_type = FileForWebGpu

    def finish(self, model: Any, job: Job) -> None:
        from tfops.targets.litert.devices.lowering import for_web

        for_web(model, halves_weights=self.quantize == "float16")

    @classmethod
    def type_of_other_files(cls) -> type[DeviceFile]:
        return WebFile


class ForMicro(ForDevice):
    file_type = MicroFile

    def finish(self, model: Any, job: Job) -> None:
        from tfops.targets.litert.devices.lowering import for_micro

        for_micro(model)

    def check_request(self, path: Path, *, is_calibrated: bool) -> None:
        super().check_request(path, is_calibrated=is_calibrated)
        if self.quantize in ("float16", "dynamic"):
            raise ValueError(f'TensorFlow Lite Micro has no kernels for quantize="{self.quantize}"; use "int8"')


def _start(file_type: type[DeviceFile]) -> None:
    file_type.new_runtime()


FOR_DEVICES: Mapping[str, type[ForDevice]] = {"gpu": ForGpu, "web": ForWeb, "micro": ForMicro}
