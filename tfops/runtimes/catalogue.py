"""The built-in runtimes by name."""

from collections.abc import Callable, Iterable

from tfops.runtimes import litert, onnx, openvino, tf2
from tfops.runtimes.converter import Converter
from tfops.runtimes.protocol import Runtime
from tfops.runtimes.session import Session

DEFAULT_TIMEOUT = 300.0

_TENSORFLOW: dict[str, Callable[[float], Runtime]] = {
    "session": Session,
    "eager": lambda _: tf2.Tf2Runtime("eager", tf2.eager, tf2.eager_gradients, can_be_bisected=False),
    "function": lambda _: tf2.Tf2Runtime("function", tf2.function, tf2.function_gradients),
    "xla": lambda _: tf2.Tf2Runtime("xla", tf2.xla, tf2.xla_gradients),
    "savedmodel": lambda _: tf2.Tf2Runtime("savedmodel", tf2.reloaded, tf2.reloaded_gradients),
}
_CONVERTERS: dict[str, Callable[[float], Converter]] = {
    "litert": lambda timeout: Converter(
        "litert",
        ("ai_edge_litert.interpreter",),
        litert.convert,
        timeout,
        repairs=litert.repairs,
        packages=("ai-edge-litert",),
    ),
    "onnx": lambda timeout: Converter(
        "onnx",
        ("tf2onnx.convert", "onnxruntime"),
        onnx.convert,
        timeout,
        keeps_state=False,
        packages=("tf2onnx", "onnxruntime"),
    ),
    "openvino": lambda timeout: Converter(
        "openvino", ("openvino",), openvino.convert, timeout, keeps_state=False, packages=("openvino",)
    ),
}

TENSORFLOW = tuple(_TENSORFLOW)
NAMES = (*_TENSORFLOW, *_CONVERTERS)


def installed() -> list[str]:
    return [*TENSORFLOW, *(name for name, make in _CONVERTERS.items() if make(DEFAULT_TIMEOUT).is_installed)]


def resolve(runtime: str | Runtime, timeout: float) -> Runtime:
    if isinstance(runtime, str):
        if runtime not in NAMES:
            raise ValueError(f"there is no runtime {runtime!r}; choose from {', '.join(NAMES)}")
        return {**_TENSORFLOW, **_CONVERTERS}[runtime](timeout)
    if not isinstance(runtime, Runtime) or isinstance(runtime, type):
        raise TypeError(f"a runtime is a name, or an object with `name` and `load(graph)`; got {runtime!r}")
    return runtime


def choose(
    wanted: str | Runtime | Iterable[str | Runtime] | None, timeout: float, *, is_callable: bool
) -> tuple[dict[str, Runtime], set[str]]:
    """The runtimes to run, and the names of those that were asked for one by one and so must match."""
    everything = [name for name in NAMES if is_callable or name != "eager"]
    if wanted is None:
        return {name: resolve(name, timeout) for name in everything if name in TENSORFLOW}, set()
    items = list(wanted) if isinstance(wanted, Iterable) and not isinstance(wanted, str) else [wanted]
    named = [resolve(item, timeout) for item in items if item != "all"]
    for item, runtime in zip((item for item in items if item != "all"), named, strict=True):
        if not isinstance(item, str) and (runtime.name in NAMES or sum(r.name == runtime.name for r in named) > 1):
            raise ValueError(f"the runtime name {runtime.name!r} is taken")
    implied = [resolve(name, timeout) for name in everything if "all" in items]
    return {runtime.name: runtime for runtime in (*implied, *named)}, {runtime.name for runtime in named}
