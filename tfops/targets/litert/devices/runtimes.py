"""The runtimes of the devices. Each holds one model at a time. Imported in the worker only."""

import abc
import re
import tempfile
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from tfops.base.arrays import Array
from tfops.base.errors import CrashError, UnavailableError, UnsupportedError
from tfops.targets.litert.building import FLOAT32
from tfops.targets.litert.devices import installed, limits
from tfops.targets.litert.devices.process import RuntimeProcess
from tfops.targets.litert.devices.runner import decoded, encoded
from tfops.targets.litert.rewriting import RANDOM
from tfops.targets.litert.subgraph import Op, Subgraph, Tensor, alone, as_model

_ARENA_ALIGNMENT, _LARGEST_ARENA = 16, 2**31 - 1
_ROOM_FOR_EACH_TENSOR = 1024
"""In bytes, for what the Micro interpreter and its kernels note of it."""


class DeviceRuntime(abc.ABC):
    title: ClassVar[str]
    reasons: ClassVar[str]
    """Finds the lines of its log that say why it failed."""

    def __init__(self) -> None:
        self._process = self._start()
        self.facts: dict[str, Any] = {}
        """What a report should say of the run."""
        try:
            self.run_alone(Op("ABS", [Tensor(FLOAT32, (1, 4))], [Tensor(FLOAT32, (1, 4))]))
        except (UnsupportedError, RuntimeError, CrashError) as error:
            raise self._unavailable(error) from error

    def _unavailable(self, error: Exception) -> UnavailableError:
        return UnavailableError(f"{self.title} is installed but cannot be started: {error}")

    @abc.abstractmethod
    def _start(self) -> RuntimeProcess: ...

    def _options(self, graph: Subgraph) -> dict[str, Any]:
        return {}

    def open(self, model: bytes, graph: Subgraph, signature: str | None = None, **options: Any) -> None:
        if not self._process.is_alive:
            self._process = self._start()
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "model.tflite")).write_bytes(model)
            try:
                self._process.ask("open", path=str(path), signature=signature, **self._options(graph) | options)
            except RuntimeError as error:
                raise UnsupportedError(self._reason(error)) from error

    def open_to_stay(self, model: bytes, graph: Subgraph, signature: str | None) -> None:
        """For the model that a report is about."""
        self.open(model, graph, signature)

    def run(self, inputs: Sequence[tuple[str, int, Array]], outputs: Sequence[tuple[str, int, Any]]) -> list[Array]:
        """Each port is its name, its position, and its array or its dtype."""
        given = [{"name": name, "position": position, **encoded(x)} for name, position, x in inputs]
        wanted = [{"name": name, "position": position, "dtype": dtype.name} for name, position, dtype in outputs]
        try:
            return list(map(decoded, self._process.ask("run", inputs=given, outputs=wanted)))
        except RuntimeError as error:
            raise RuntimeError(self._reason(error)) from error

    def run_alone(self, op: Op, arrays: Sequence[Array] | None = None, **options: Any) -> list[Array]:
        """One op, on these arrays for its computed inputs, or on numbers that are valid as an index or a divisor."""
        graph = alone(op)
        self.open(as_model(graph), graph, **options)
        if arrays is None:
            arrays = [np.full(stored_shape(x), "DIV" in op.kind or "MOD" in op.kind, x.dtype) for x in graph.inputs]
        inputs = [(x.name, n, array) for n, (x, array) in enumerate(zip(graph.inputs, arrays, strict=True))]
        return self.run(inputs, [(x.name, n, x.dtype) for n, x in enumerate(graph.outputs)])

    def plain_obstacle(self, op: Op) -> str | None:
        """Why it cannot take the op, if that needs no trial."""
        return None

    def obstacles(self, graph: Subgraph) -> Iterator[tuple[Op, str]]:
        """Each op that it does not take, with the reason. Runtimes name only the first, or only its kind."""
        reasons: dict[Hashable, str | None] = {}
        sized_by_data = limits.sized_by_data(graph)
        for op in graph.ops:
            if sized_by_data and any(None in x.shape for x in op.tensors):  # Only the first of these are the cause.
                yield from [(op, limits.on_size(op))] if op in sized_by_data else []
                continue
            if (form := form_of(op)) not in reasons:
                reasons[form] = self.plain_obstacle(op) or self._tried(op)
            if reason := reasons[form]:
                yield op, reason

    def _tried(self, op: Op) -> str | None:
        if not can_stand_alone(op):
            return None
        try:
            self.run_alone(op)
        except (UnsupportedError, RuntimeError, CrashError) as error:
            reason = str(error).removeprefix(f"{op.kind}: ")
            return f"{self.title} refuses {op.kind}: {reason}"
        return None

    def _reason(self, error: Exception) -> str:
        lines, last_line = re.findall(self.reasons, self._process.log), str(error).rpartition("└ ")[2].strip()
        return re.sub(r' ?\b(in|out)put_\d+$|"(in|out)put_\d+" ', "", "; ".join(dict.fromkeys(lines))) or last_line


class Accelerator(DeviceRuntime):
    title = "the GPU"
    reasons = r"(?m)^([A-Z][A-Z_\d]+(?<!INFO)(?<!ERROR)(?<!WARNING): .*?)\.?$"

    def _unavailable(self, error: Exception) -> UnavailableError:
        adapter = self.facts.get("adapter")
        return installed.without_gpu(f"no use for {adapter} ({error})" if adapter else "no GPU")

    def _start(self) -> RuntimeProcess:
        return installed.start_gpu()

    def open(self, model: bytes, graph: Subgraph, signature: str | None = None, **options: Any) -> None:
        if reason := next(filter(None, map(limits.off_the_gpu, graph.ops)), None):
            raise UnsupportedError(reason)
        try:
            super().open(model, graph, signature, **options)
        finally:
            if found := re.search(r"Selected adapter: (.*?), arch=.*adapterType=(.*)", self._process.log):
                self.facts = {"adapter": found[1], "is_software": "CPU" in found[2]}

    def plain_obstacle(self, op: Op) -> str | None:
        return limits.off_the_gpu(op)


class LiteRTJs(DeviceRuntime):
    title = "LiteRT.js"
    reasons = r"(?m)^ERROR: (?!\[)(.*)"

    def __init__(self) -> None:
        super().__init__()
        self.facts = {"version": installed.litert_js_version()}

    def _start(self) -> RuntimeProcess:
        return installed.start_web()

    def _tried(self, op: Op) -> str | None:
        has_its_dtypes = all(x.dtype.name in limits.WEB_DTYPES for x in op.tensors if x.value is None)
        return super()._tried(op) if has_its_dtypes else None


class MicroInterpreter(DeviceRuntime):
    title = "TensorFlow Lite Micro"
    reasons = r"(?m)^(?!\[Recording|Node |Failed to get reg)(?:\S+\.cc(?::\d+)? )?(\S.*?)\.?\s*$"

    def _start(self) -> RuntimeProcess:
        return installed.start_micro()

    def _options(self, graph: Subgraph) -> dict[str, Any]:
        tensors = {x for op in graph.ops for x in op.tensors} | set(graph.inputs)
        computed = sum(int(np.prod(stored_shape(x))) * x.dtype.itemsize for x in tensors if x.value is None)
        constants = sum(x.value.nbytes for x in tensors if x.value is not None)
        # Kernels keep copies of their operands, and a loop has a graph of its own.
        ample = 2 * (computed + constants) + _ROOM_FOR_EACH_TENSOR * len(tensors) + 2**20
        return {"arena_size": min(ample, _LARGEST_ARENA)}

    def open_to_stay(self, model: bytes, graph: Subgraph, signature: str | None) -> None:
        """With the least arena that is enough. Planning the tensors' places may take more than is then reported."""
        # It would take each such size for 1.
        if ops := [op for op in limits.sized_by_data(graph) if op.kind not in ("IF", "WHILE")]:
            raise UnsupportedError(limits.on_size(ops[0]))
        self.open(model, graph)
        (used,) = re.findall(r"Arena allocation total (\d+) bytes", self._process.log)
        size, ample = int(used) + _ARENA_ALIGNMENT, self._options(graph)["arena_size"]
        while True:
            try:
                self.open(model, graph, arena_size=size)
                self.facts = {"arena_size": size}
                return
            except (UnsupportedError, CrashError):
                if size == ample:
                    raise
                size = min(size + max(size // 32, 256), ample)


def stored_shape(x: Tensor) -> tuple[int, ...]:
    """With the size that the file has in the place of each unknown one."""
    return tuple(map(int, x.stored.shape)) if None in x.shape and x.stored else tuple(size or 1 for size in x.shape)


def form_of(op: Op) -> Hashable:
    """Equal for two ops that a runtime takes or refuses alike."""

    def describe(x: Tensor) -> Hashable:
        is_setting = x.value is not None and x.dtype.kind == "i" and x.value.size <= 8
        return x.dtype, x.shape, x.value is None, bool(x.quantization), is_setting and repr(x.value)

    return op.kind, repr(op.options and vars(op.options)), len(set(op.inputs)), *map(describe, op.tensors)


def can_stand_alone(op: Op) -> bool:
    """Not one that needs another graph, or only constants."""
    computed = [x for x in op.inputs if x.value is None]
    is_plain = all(x.dtype != object for x in (*computed, *op.outputs)) and op.kind not in ("IF", "WHILE", "CALL_ONCE")
    return is_plain and (bool(computed) or op.kind in RANDOM)
