"""Run a block of a program node by node, eagerly or into the TensorFlow graph that is being traced."""

import contextlib
import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import tensorflow as tf

from tfops.base import provenance
from tfops.base.progress import counted
from tfops.core import traps
from tfops.core.checks import MAX_SIZE, Policy, checked, checking
from tfops.core.sizes import Condition, known, size_of
from tfops.core.target import current_target
from tfops.frontend.errors import place
from tfops.frontend.execute import axis_order, precision
from tfops.frontend.execute.axis_order import Permuted
from tfops.frontend.execute.promotion import Scalar, as_dtype, promote
from tfops.frontend.execute.registry import Lowering, Need
from tfops.frontend.ir import expressions, program
from tfops.frontend.ir.expressions import Numbers
from tfops.frontend.ir.program import Argument, Block, Node, Spec

Observer: TypeAlias = Callable[[Node, list[Any], dict[str, Any], list[Any]], None]
"""Is shown each node with its positional arguments, its keyword arguments and its results."""
Lookup: TypeAlias = Callable[[str], tf.Tensor | Permuted]


@dataclass(frozen=True)
class Interpreter:
    lowerings: Mapping[str, Lowering]
    read: Lookup
    """The value of a weight or a literal."""
    half: tf.DType | None = None
    """The compute dtype of mixed precision."""
    observer: Observer | None = None
    on_failure: Callable[[Node, Exception], None] | None = None
    """If it is given, a trace tells it of each node that fails, and goes on with placeholders for the results."""

    def run(
        self, block: Block, inputs: Sequence[tf.Tensor], numbers: Numbers, needed: Need = Need.NOTHING
    ) -> list[Any]:
        for rewrite in current_target().passes:
            block = rewrite(block)
        values = {spec.name: _with_shape(x, spec) for spec, x in zip(block.inputs, inputs, strict=True)}
        frame = _Frame(self, values, numbers.copy(), tf.get_current_name_scope())
        last_uses = _last_uses(block)
        needs = precision.needs_of_results(block, self.lowerings, needed)
        for position, node in enumerate(counted(block.nodes, "ops")):
            try:
                frame.run(node, needs[position])
            except Exception as error:
                if self.on_failure is None:
                    raise
                self.on_failure(node, error)
                frame.skip(node)
            for name in last_uses.get(position, ()):  # In an eager run they hold memory.
                frame.values.pop(name, None)
        outputs = [_as_output(axis_order.plain(frame.resolve(output))) for output in block.outputs]
        return _after_assertions(frame.assertions, outputs)


@dataclass
class _Frame:
    interpreter: Interpreter
    values: dict[str, tf.Tensor | Permuted]
    numbers: Numbers
    name_scope: str
    assertions: list[tuple[Condition, str]] = field(default_factory=list)

    def run(self, node: Node, needed: Need) -> None:
        with _blamed_on(node), self._named_after(node.module), provenance.made_for(node.op, node.module, node.source):
            args = [self.resolve(argument) for argument in node.args]
            kwargs = {name: self.resolve(argument) for name, argument in node.kwargs.items()}
            with checking(f"{node.op} {place(node.module)}", policy=Policy.TRUST_SIZES) as scope:
                results = self._lowered(node, args, kwargs, needed)
                if not node.results:
                    self.assertions.append((results[0], results[1]))
                    return
                results = [
                    spec and _finished(result, spec, node, scope.trapped)
                    for spec, result in zip(node.results, results, strict=False)
                ]
            self.values |= {spec.name: x for spec, x in zip(node.results, results, strict=False) if spec}
            for measurement in node.measurements:
                self._measure(node, measurement, axis_order.plain(results[measurement.result]))
        if self.interpreter.observer:
            self.interpreter.observer(node, args, kwargs, results)

    def skip(self, node: Node) -> None:
        results = [spec and tf.compat.v1.placeholder(spec.dtype, spec.shape) for spec in node.results]
        self.values |= {spec.name: x for spec, x in zip(node.results, results, strict=True) if spec}
        for measurement in node.measurements:
            self._measure(node, measurement, results[measurement.result])

    def resolve(self, argument: Argument) -> Any:
        match argument:
            case tuple():
                return [self.resolve(item) for item in argument]
            case program.Value(name):
                if name not in self.values:
                    self.values[name] = self.interpreter.read(name)
                return self.values[name]
            case program.SymbolicSize(expression):
                size = self.numbers.evaluate(expression)
                return size if known(size) else _as_int32(size)
            case program.SymbolicNumber(expression):
                number = self.numbers.evaluate(expression)
                return Scalar(number) if tf.is_tensor(number) else number
            case program.Complex(real, imaginary):
                return complex(real, imaginary)
            case program.DType(name):
                return tf.as_dtype(name)
            case Block():
                return lambda *inputs: self._run_inner(argument, inputs)
        return argument

    def _run_inner(self, block: Block, inputs: Sequence[Any]) -> list[Any]:
        tensors = [tf.convert_to_tensor(x) for x in inputs]
        numbers = self.numbers.copy()
        for spec, x in zip(block.inputs, tensors, strict=True):
            numbers.symbols[program.Symbol(spec.name)] = x  # A loop may carry a Python number.
        return self.interpreter.run(block, tensors, numbers, Need.ALL)

    def _lowered(self, node: Node, args: list[Any], kwargs: dict[str, Any], needed: Need) -> list[Any]:
        lowering = self.interpreter.lowerings[node.op]
        if _has_only_empty_results(node) and not current_target().needs_gradients:  # Converters stumble over these.
            return [spec and tf.zeros(spec.shape, spec.dtype) for spec in node.results]
        first = next(filter(None, node.results), None)
        dtype = tf.as_dtype(first.dtype) if first else tf.bool
        count = max((i + 1 for i, spec in enumerate(node.results) if spec), default=0)
        facts = {"dtype": dtype, "shape": first.shape if first else (), "result_count": count, "needed": needed}
        for key in (*range(len(args)), *kwargs):
            if not (key in node.defaults or lowering.takes(key)):
                which = repr(key) if isinstance(key, str) else f"number {key + 1} of PyTorch's schema"
                raise NotImplementedError(f"its lowering does not take the argument {which}")
        args = [value for position, value in enumerate(args) if lowering.takes(position)]
        kwargs = {name: value for name, value in kwargs.items() if lowering.takes(name)}
        kwargs |= {name: facts[name] for name in lowering.asks if name not in kwargs}

        def call(arguments: dict[str, Any]) -> Any:
            half = None if node.keeps_precision else self.interpreter.half
            promoted = promote(arguments, lowering.promotions, dtype, half)
            bound = inspect.BoundArguments(lowering.signature, promoted)
            return lowering.function(*bound.args, **bound.kwargs)

        bound = lowering.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        results = lowering.order.apply(call, dict(bound.arguments))
        results = list(results) if isinstance(results, list | tuple) else [results]
        if any(node.results[len(results) :]):
            raise NotImplementedError(f"the lowering gives {len(results)} of its {len(node.results)} results")
        return results

    def _measure(self, node: Node, measurement: program.Measurement, result: tf.Tensor) -> None:
        if measurement.axis is not None:
            number = size_of(result, measurement.axis)
        else:
            number = tf.cast(result, tf.float64 if result.dtype.is_floating else tf.int64)
            number = number.numpy().item() if tf.executing_eagerly() else number
        expected = measurement.equals
        if isinstance(expected, program.Symbol) and expected not in self.numbers.symbols:
            self.numbers.symbols[expected] = number
        else:
            problem = f"{node.op} {place(node.module)} must give {expressions.format_expression(expected)}"
            self.assertions.append((expressions.apply("eq", number, self.numbers.evaluate(expected)), problem))

    def _named_after(self, module: str) -> contextlib.AbstractContextManager[Any]:
        if not module or tf.executing_eagerly():
            return contextlib.nullcontext()
        # With a slash at its end a name is absolute, and TensorFlow does not number it when it is entered again.
        return tf.name_scope("/".join(filter(None, [self.name_scope, scope_of(module)])) + "/")


def _has_only_empty_results(node: Node) -> bool:
    shapes = [spec.shape for spec in node.results if spec]
    return bool(shapes) and all(0 in shape and None not in shape for shape in shapes)


def scope_of(module: str) -> str:
    """The name scope of a submodule's nodes."""
    return "/".join(map(node_name, module.split(".")))


def node_name(text: str) -> str:
    """The text as TensorFlow allows it in the name of a node."""
    return re.sub(r"[^\w.-]", "_", text, flags=re.ASCII).lstrip("_-") or "unnamed"


@contextlib.contextmanager
def _blamed_on(node: Node) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        vars(error).setdefault("tfops_node", node)
        raise


def failed_node(error: Exception) -> Node | None:
    """The innermost node that was being run when the error arose."""
    return vars(error).get("tfops_node")


def _with_shape(x: tf.Tensor, spec: Spec) -> tf.Tensor:
    """A branch may know more sizes than the block around it, whose tensor must stay as it is."""
    if x.shape.is_subtype_of(tf.TensorShape(spec.shape)):
        return x
    known_better = tf.identity(x)
    known_better.set_shape(spec.shape)
    return known_better


def _finished(result: Any, spec: Spec, node: Node, trapped: Callable[[tf.Tensor], tf.Tensor]) -> tf.Tensor | Permuted:
    """The result with the dtype and the known sizes that the capture recorded."""
    tensor = result.tensor if isinstance(result, Permuted) else tf.convert_to_tensor(result)
    order = result.order if isinstance(result, Permuted) else range(len(spec.shape))
    shape = [spec.shape[axis] for axis in order]
    if not tensor.shape.is_compatible_with(shape):
        raise ValueError(f"the lowering gives shape {tensor.shape}, and PyTorch {tf.TensorShape(shape)}")
    tensor.set_shape(shape)
    tensor = trapped(as_dtype(tensor, tf.as_dtype(spec.dtype)))
    if node.stops_gradient and (tensor.dtype.is_floating or tensor.dtype.is_complex):
        tensor = tf.stop_gradient(tensor)
    return axis_order.permuted(tensor, order)


def _as_int32(size: tf.Tensor) -> tf.Tensor:
    """A size that does not fit must not wrap around into a valid one."""
    return size if size.dtype == tf.int32 else tf.cast(tf.clip_by_value(size, -MAX_SIZE, MAX_SIZE), tf.int32)


def _as_output(value: Any) -> tf.Tensor:
    number = value.tensor if isinstance(value, Scalar) else value
    return tf.convert_to_tensor(number, dtype_hint=None if tf.is_tensor(number) else expressions.dtype_of(number))


def _after_assertions(assertions: Sequence[tuple[Condition, str]], outputs: list[tf.Tensor]) -> list[tf.Tensor]:
    if not assertions:
        return outputs
    with checking("the converted model") as scope:
        zero = 0
        for ok, problem in assertions:
            zero = checked(zero, ok, problem)
        return [scope.trapped(x if known(zero) else traps.after(zero, x)) for x in outputs]


def _last_uses(block: Block) -> dict[int, list[str]]:
    """For each node's position, the values that no later node or output needs."""
    last: dict[str, int] = {}
    for position, node in enumerate(block.nodes):
        last |= {used.value: position for used in program.arguments_of(node) if isinstance(used, program.Value)}
    by_position: dict[int, list[str]] = {}
    for name, position in last.items():
        if program.Value(name) not in block.outputs:
            by_position.setdefault(position, []).append(name)
    return by_position
