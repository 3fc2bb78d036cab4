"""Open a .tflite file, and run it in a device's runtime. The modules that need LiteRT are imported in the worker."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from tfops.base.arrays import Array
from tfops.base.errors import CrashError, Refusal, UnavailableError, UnsupportedError, refusing
from tfops.base.text import format_shape
from tfops.targets.litert.file import LiteRTFile
from tfops.targets.open_file import Contents, Feeds, Place, Port

if TYPE_CHECKING:
    from tfops.targets.litert.devices.runtimes import DeviceRuntime
    from tfops.targets.litert.subgraph import Op, Tensor

_FAILED_CHECK = (
    "an index is out of range, or an integer too large for the device, or another check has failed; "
    "the file shows that by a NaN or an extreme integer in all of its outputs"
)


class DeviceFile(LiteRTFile):
    runtime_name: ClassVar[str]
    can_resize: ClassVar[bool] = False

    def __init__(self, path: Path, signature: str) -> None:
        from tfops.targets.litert import subgraph

        super().__init__(path, signature)
        self._subgraph = subgraph.read(self._model, self._number)
        self._ports, self._is_open = super().contents(), False

    @classmethod
    def new_runtime(cls) -> "DeviceRuntime":
        from tfops.targets.litert.devices import runtimes

        return getattr(runtimes, cls.runtime_name)()

    def contents(self) -> Contents:
        contents = self._ports
        inputs = contents.inputs if self.can_resize else _fixed(contents.inputs, self._details(self._interpreter)[0])
        inputs, outputs = ([replace(port, is_on_device=True) for port in side] for side in (inputs, contents.outputs))
        return replace(contents, inputs=inputs, outputs=outputs)

    def start(self) -> None:
        if self._is_open:
            return
        try:
            self._runtime.open_to_stay(bytes(self._content), self._subgraph, self._key)
        except (UnsupportedError, CrashError) as error:
            raise self._with_every_obstacle(error) from error
        self._is_open = True

    def run(self, feeds: Feeds) -> list[Array]:
        from tfops.targets.litert.devices.rules import failing

        self.start()
        inputs, outputs = self._details(self._interpreter)
        input_order, output_order = (
            list(() if side is None else side) for side in (self._graph.inputs, self._graph.outputs)
        )
        given = [(name, input_order.index(one["index"]), feeds[n]) for n, (name, one) in enumerate(inputs)]
        wanted = [(name, output_order.index(one["index"]), np.dtype(one["dtype"])) for name, one in outputs]
        try:
            results = self._runtime.run(given, wanted)
        except (RuntimeError, CrashError) as error:  # Some kernels look at their dtypes only now.
            self._is_open = False
            raise self._with_every_obstacle(error) from error
        self._is_open = not self._needs_reset  # Opening it again is the one way to reset that all runtimes have.
        has_checks = any(op.output.name.startswith(failing.FLAG) for op in self._subgraph.ops if op.outputs)
        if has_checks and failing.show_a_failure(results):
            raise RuntimeError(_FAILED_CHECK)
        return results

    @functools.cached_property
    def _runtime(self) -> "DeviceRuntime":
        return self.new_runtime()

    def _with_every_obstacle(self, error: Exception) -> Exception:
        refusals = self._refusals(self._runtime.obstacles(self._subgraph))
        return refusing(refusals) if refusals else type(error)(str(error))

    def _refusals(self, obstacles: Iterable[tuple["Op", str]]) -> list[Refusal]:
        from tfops.targets.litert.devices.limits import remedy

        return [Refusal(why, _node_of(op), op.kind, remedy=remedy(op, self._subgraph)) for op, why in obstacles]


class GpuFile(DeviceFile):
    device = "gpu"
    runtime_name = "Accelerator"
    can_resize = True
    precision = "float16"
    keeps_state = False

    def where_it_ran(self) -> Place:
        facts = self._runtime.facts
        kind = "the software driver" if facts["is_software"] else "the adapter"
        return Place(f"ran wholly on LiteRT's GPU accelerator, in float16, on {kind} {facts['adapter']}", facts)

    def obstacles(self) -> list[Refusal]:
        """What keeps it off the GPU."""
        try:
            self.start()
        except (UnsupportedError, CrashError) as error:
            return list(getattr(error, "refusals", ())) or [Refusal(str(error))]
        return []

    def plain_obstacles(self) -> list[Refusal]:
        """Those that need no accelerator to be found."""
        from tfops.targets.litert.devices.limits import off_the_gpu

        return self._refusals((op, why) for op in self._subgraph.ops if (why := off_the_gpu(op)))

    def run_in_float32(self, feeds: Feeds) -> list[Array]:
        self._runtime.open(bytes(self._content), self._subgraph, self._key, float32=True)
        self._is_open = True
        try:
            return self.run(feeds)
        finally:
            self._is_open = False

    def overflows(self, feeds: Feeds) -> list[Refusal]:
        from tfops.targets.litert.devices import diagnosis

        reason = "its values reach {:.3g} and so overflow float16, which ends at 65504"
        remedy = 'scale the values down there, or ship with target="cpu"'
        found = diagnosis.overflows(self._subgraph, self._values_on_cpu(feeds))
        return [Refusal(reason.format(peak), op.output.name, op.kind, remedy=remedy) for op, peak in found]

    def miscomputed(self, feeds: Feeds) -> list[Refusal]:
        from tfops.targets.litert.devices import diagnosis

        self._is_open = False
        found = diagnosis.miscomputed(self._subgraph, self._values_on_cpu(feeds), self._runtime)
        return self._refusals((op, f"the GPU takes this {op.kind}, but computes it wrongly") for op in found)

    def _values_on_cpu(self, feeds: Feeds) -> Callable[["Tensor"], Array]:
        interpreter = self._new_interpreter(keeps_inner_tensors=True)
        self._invoke(interpreter, feeds)
        numbers = {id(stored): number for number, stored in enumerate(self._graph.tensors)}
        return lambda x: interpreter.get_tensor(numbers[id(x.stored)], self._number) if x.value is None else x.value


class WebFile(DeviceFile):
    """LiteRT.js runs on the CPU what its WebGPU back end lacks. That back end is LiteRT's GPU accelerator."""

    device = "web"
    runtime_name = "LiteRTJs"

    def __init__(self, path: Path, signature: str) -> None:
        super().__init__(path, signature)
        self._on_gpu = GpuFile(path, signature)
        self._off_webgpu: list[Refusal] | None = None
        """What keeps it off WebGPU, once that has been looked for."""
        self._was_on_webgpu = False

    def start(self) -> None:
        from tfops.targets.litert.devices.limits import WEB_DTYPES

        for port in (*self._ports.inputs, *self._ports.outputs):
            name = port.names[0]
            if str(port.dtype) not in WEB_DTYPES:
                raise UnsupportedError(f"{name!r} is {port.dtype}, and LiteRT.js takes only {', '.join(WEB_DTYPES)}")
            if None in (port.shape or ()):
                problem = f"{name!r} is {format_shape(port.shape)}, and LiteRT.js takes no unknown size"
                raise UnsupportedError(f"{problem}. Remedy: convert the model with fixed sizes")
        super().start()

    def run(self, feeds: Feeds) -> list[Array]:
        """The first call runs on WebGPU too."""
        results = super().run(feeds)
        if self._off_webgpu is None:
            self._off_webgpu = self._faults_on_webgpu(feeds, results)
        return results

    def where_it_ran(self) -> Place:
        if self._off_webgpu:
            fitness = f"it is not fit for WebGPU: {'; '.join(dict.fromkeys(one.reason for one in self._off_webgpu))}"
        elif self._was_on_webgpu:
            fitness = "LiteRT's WebGPU accelerator takes all of it"
            fitness += "" if self._ports.quantization else ", and gave the same for the first inputs"
        else:
            fitness = "it has only ops that WebGPU has too, but there was no GPU driver to try it on"
        facts = self._runtime.facts | {"fits_webgpu": False if self._off_webgpu else self._was_on_webgpu or None}
        return Place(f"ran in LiteRT.js {facts['version']} under Node, on Wasm; {fitness}", facts)

    def _faults_on_webgpu(self, feeds: Feeds, on_wasm: list[Array]) -> list[Refusal]:
        from tfops.targets.litert.devices.diagnosis import are_near

        try:
            if obstacles := self._on_gpu.obstacles():
                return obstacles
        except UnavailableError:
            return self._on_gpu.plain_obstacles()
        self._was_on_webgpu = True
        if self._ports.quantization or all(map(are_near, self._on_gpu.run_in_float32(feeds), on_wasm)):
            return []  # A GPU computes quantised ops in floats, and so differs.
        return self._on_gpu.miscomputed(feeds) or [Refusal("WebGPU gives other results than Wasm")]


class FileForWebGpu(WebFile):
    """One that tfops writes must be fit for both back ends."""

    def run(self, feeds: Feeds) -> list[Array]:
        _ = self._runtime
        if self._off_webgpu is None and self._on_gpu.plain_obstacles():  # LiteRT.js might not even load it.
            self._off_webgpu = self._faults_on_webgpu(feeds, [])
        results = [] if self._off_webgpu else super().run(feeds)
        if self._off_webgpu:
            raise refusing(self._off_webgpu)
        return results


class MicroFile(DeviceFile):
    device = "micro"
    runtime_name = "MicroInterpreter"
    packages = (*LiteRTFile.packages, "tflite-micro")

    def start(self) -> None:
        if self._number:
            raise UnsupportedError(
                f"TensorFlow Lite Micro runs only a file's first signature, and {self._key!r} is not"
            )
        super().start()

    def where_it_ran(self) -> Place:
        facts = self._runtime.facts
        return Place(f"ran in the Micro interpreter, with an arena of {facts['arena_size']} bytes", facts)


def _fixed(ports: Iterable[Port], details: Iterable[tuple[str, Any]]) -> list[Port]:
    """At the sizes that the file has in the place of unknown ones."""
    return [replace(port, shape=tuple(map(int, one["shape"]))) for port, (_, one) in zip(ports, details, strict=True)]


def _node_of(op: "Op") -> str | None:
    """LiteRT joins the names of all the nodes that it has fused."""
    return op.output.name.partition(";")[0] if op.outputs else None
