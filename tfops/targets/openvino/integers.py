"""Make an OpenVINO model's integer arithmetic exact, or else fail at run time. Imported in the worker only.

On a CPU, OpenVINO holds every integer in 32 bits, and computes many ops on them in float32, which holds 24.
"""

import itertools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import openvino
from openvino import Type
from openvino import opset15 as ops
from openvino.utils.node_factory import NodeFactory

from tfops.base.errors import UnsupportedError

Value: TypeAlias = Any
"""The output of a node."""

_HELD_IN_32_BITS = (Type.i64, Type.u64, Type.u32)
_LONG = (Type.i32, *_HELD_IN_32_BITS)
_SHORT = (Type.i8, Type.u8, Type.i16, Type.u16)
# A little below 2**31, since an estimate in float32 may have been rounded down.
_MOST_IN_32_BITS = 2.0**31 - 2.0**8
_MOST_IN_FLOAT32 = 2.0**24 - 1
# Far below zero, as on an x86 processor, yet with room for a sum.
_UNDEFINED = -(2.0**30)

# The lowest 32 bits of these results are right even if the operands had more.
_WRAP_AROUND = {"Add", "Subtract", "Multiply", "Negative", "CumSum", "ReduceSum"}
# Each element of these results is one of an operand's.
_PASSING_ON = {
    *("Reshape", "Squeeze", "Unsqueeze", "Transpose", "Broadcast", "Tile", "Concat", "Split", "VariadicSplit", "Roll"),
    *("Slice", "StridedSlice", "Gather", "GatherND", "GatherElements", "ScatterUpdate", "ScatterElementsUpdate"),
    *("ScatterNDUpdate", "SliceScatter", "Identity", "Convert", "Minimum", "Maximum", "TopK"),
}
_EXACT = {
    *("Add", "Subtract", "Multiply", "Negative", "Abs", "Sign", "CumSum", "Range"),
    *("BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitwiseNot", "BitwiseLeftShift"),
    *("ShapeOf", "NonZero", "Result", "Loop", "TensorIterator", *_PASSING_ON),
}
COMPARING = ("Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual")


def replace(new: Value, readers: list[Any]) -> None:
    """`readers` are the inputs that read a value before `new` was built from it."""
    for reader in readers:
        reader.replace_source_output(new)


def output_of(node: Any) -> Value:
    return node if isinstance(node, openvino.Output) else node.output(0)


def like(node: Any, inputs: list[Value]) -> Value:
    """The result of another node of this kind, with these inputs."""
    factory = NodeFactory(node.get_type_info().version_id)
    return factory.create(node.get_type_name(), list(map(output_of, inputs)), node.get_attributes()).output(0)


def make_exact(model: Any, *, is_outermost: bool) -> None:
    """The bodies of loops and branches are models of their own."""
    overflow = _Overflow()
    nodes = model.get_ordered_ops()
    if is_outermost:
        overflow.watch_inputs(model.get_parameters())
    for node in nodes:
        if not node.get_input_size():
            continue
        readers = list(node.output(0).get_target_inputs())
        _refuse_large_constants(node)
        passes_on_a_limit = overflow.meet_limits(node)
        result = _exact_form(node, overflow) or node.output(0)
        result = overflow.follow(node, result)
        if passes_on_a_limit:
            overflow.with_limits |= {one for one in (result, *node.outputs()) if one.get_element_type() == Type.i64}
        if result != node.output(0):
            replace(result, readers)
    overflow.fail_in(model)


class _Overflow:
    """Follows each integer that may need more than 32 bits with an estimate, and checks that where it counts."""

    def __init__(self) -> None:
        self._estimates: dict[Value, Value] = {}
        self._checks: dict[tuple[Value, float], Value] = {}
        self.with_limits: set[Value] = set()
        """These may hold a limit of int32 that stands for one of int64, as a mask before a maximum does."""

    def watch_inputs(self, parameters: list[Any]) -> None:
        for parameter in parameters:
            if parameter.get_element_type() in _HELD_IN_32_BITS:  # Read straight from the input, no bit is lost yet.
                self._estimates[parameter.output(0)] = _as_float(parameter)

    def meet_limits(self, node: Any) -> bool:
        """Whether the node may pass on such a limit. If it would compute with one or return it, a call fails."""
        kind = node.get_type_name()
        operands = node.inputs()[: 1 if kind in ("Slice", "StridedSlice") else None]
        passes_on = kind in (*_PASSING_ON, "Select", "Pad", "ReduceMax", "ReduceMin", "Loop")
        if passes_on and any(result.get_element_type() == Type.i64 for result in node.outputs()):
            self.with_limits.update(filter(None, map(_narrow_limits, operands)))
            return any(operand.get_source_output() in self.with_limits for operand in operands)
        if kind not in (*COMPARING, "ShapeOf"):
            for source in self.with_limits.intersection(operand.get_source_output() for operand in operands):
                self.require_at_most(_as_float(source), _MOST_IN_32_BITS)
        return False

    def follow(self, node: Any, result: Value) -> Value:
        """What is to stand for the node's result."""
        kind, sources, dtype = node.get_type_name(), node.input_values(), result.get_element_type()
        if kind in _WRAP_AROUND and dtype in _HELD_IN_32_BITS:
            count = 1 if kind in ("CumSum", "ReduceSum") else len(sources)
            self._estimates[result] = like(node, [*map(self._estimate, sources[:count]), *sources[count:]])
        elif kind == "Convert":
            return self._follow_cast(sources[0], result)
        elif kind == "BitwiseLeftShift" and dtype in _HELD_IN_32_BITS:
            factor = ops.power(np.float32(2), self._estimate(sources[1]))
            self.require_at_most(ops.multiply(self._estimate(sources[0]), factor).output(0), _MOST_IN_32_BITS)
        elif kind != "ShapeOf" and not _hands_on_an_input(node):
            for source in filter(self._estimates.__contains__, sources):
                self.require_at_most(self._estimates[source], _MOST_IN_32_BITS)
        return result

    def _follow_cast(self, source: Value, result: Value) -> Value:
        dtype, estimate = result.get_element_type(), self._estimates.get(source)
        if source.get_element_type().is_real() and dtype in _HELD_IN_32_BITS:
            # No integer stands for NaN or an infinity. T5 casts `log(0)` all the same, and then selects it away.
            floats = _as_float(source)
            defined = ops.select(ops.less(ops.abs(floats), np.float32(2.0**63)), floats, np.float32(_UNDEFINED))
            self.require_at_most(defined.output(0), _MOST_IN_32_BITS)
            return ops.convert(defined, dtype).output(0)
        if estimate is not None and dtype in _HELD_IN_32_BITS:
            self._estimates[result] = estimate
        elif estimate is not None and dtype == Type.boolean:
            self.require_at_most(estimate, _MOST_IN_32_BITS)
        elif estimate is not None and dtype.is_real() and source.get_node().get_type_name() != "Parameter":
            fits = ops.less_equal(ops.abs(estimate), np.float32(_MOST_IN_32_BITS))
            return ops.select(fits, result, ops.convert(estimate, dtype)).output(0)
        return result

    def _estimate(self, value: Value) -> Value:
        return self._estimates[value] if value in self._estimates else _as_float(value)

    def require_at_most(self, floats: Value, limit: float) -> None:
        if (floats, limit) not in self._checks:
            is_too_large = ops.greater(ops.abs(floats), np.float32(limit))
            self._checks[floats, limit] = ops.reduce_logical_or(ops.reshape(is_too_large, [-1], False), [0], True)

    def fail_in(self, model: Any) -> None:
        """Make a result depend on a node that cannot run if a check fails. Of the gathers, only GatherND cannot."""
        if not self._checks:
            return
        failed = ops.reduce_logical_or(ops.concat(list(self._checks.values()), 0), [0], True)
        index = ops.convert(failed, Type.i32)
        zero = ops.gather_nd(ops.negative(index), index, name="an_integer_is_too_large_for_OpenVINO")
        results = [result for result in model.get_results() if not _hands_on_an_input(result)]
        results = [result for result in results if result.get_element_type() != Type.string]
        if not results:
            raise UnsupportedError("its integers may be too large for OpenVINO, and no output can carry the check")
        reader = results[0].input(0)
        old = reader.get_source_output()
        nothing = ops.convert(zero, old.get_element_type())
        same = ops.logical_or(old, nothing) if old.get_element_type() == Type.boolean else ops.subtract(old, nothing)
        reader.replace_source_output(same.output(0))


def _hands_on_an_input(node: Any) -> bool:
    """Such an output is a copy of all 64 bits, and shares its names with the input."""
    return node.get_type_name() == "Result" and node.input_value(0).get_node().get_type_name() == "Parameter"


def _exact_form(node: Any, overflow: _Overflow) -> Value | None:
    """Other nodes for one that is not exact on integers. Where there are none, its numbers are checked to be small."""
    kind, dtype = node.get_type_name(), node.get_output_element_type(0)
    if dtype in _SHORT and kind in _WRAP_AROUND - {"CumSum", "ReduceSum"}:  # They would saturate.
        wide = like(node, [ops.convert(source, Type.i32) for source in node.input_values()])
        return output_of(ops.convert(wide, dtype))
    if dtype in _LONG and kind == "Select":
        return _selected(node)
    if dtype in _LONG and kind == "Maximum" and _is_leaky(node):
        first, second = node.input_values()
        return output_of(ops.select(ops.greater(first, second), first, second))
    if dtype not in _LONG or node.get_input_element_type(0) not in _LONG or kind in _EXACT:
        return None
    if kind in _EXACT_FORMS and (result := _EXACT_FORMS[kind](node)) is not None:
        return output_of(result)
    overflow.require_at_most(_as_float(node.input_value(0)), _MOST_IN_FLOAT32)
    if kind != "SegmentMax":  # It gives one of its inputs, or for no inputs the lowest integer.
        overflow.require_at_most(_as_float(node), _MOST_IN_FLOAT32)
    return None


def _refuse_large_constants(node: Any) -> None:
    """The limits of int64 stand for "no limit", as the end of a slice does, and those of int32 serve as well."""
    for source in node.input_values():
        if source.get_node().get_type_name() == "Constant" and source.get_element_type() in _HELD_IN_32_BITS:
            values = source.get_node().get_data()
            magnitudes = np.abs(values.astype(np.float64))
            if (too_large := values[(magnitudes > 2.0**31) & (magnitudes < 2.0**63)]).size:
                name = node.get_friendly_name()
                raise UnsupportedError(f"OpenVINO holds integers in 32 bits, which {too_large[0]} exceeds ({name!r})")


def _narrow_limits(operand: Any) -> Value | None:
    """The constant that it now reads, if it read such a limit. OpenVINO would negate it before narrowing it."""
    source, limit = operand.get_source_output().get_node(), np.iinfo(np.int32).max
    if source.get_type_name() != "Constant" or source.get_element_type() != Type.i64:
        return None
    narrow = np.asarray(np.clip(source.get_data(), -limit, limit))
    if np.array_equal(narrow, source.get_data()):
        return None
    operand.replace_source_output(ops.constant(narrow).output(0))
    return operand.get_source_output()


def _as_float(value: Any) -> Value:
    return ops.convert(value, Type.f32).output(0)


def _number(value: int, like_that: Any) -> Any:
    return ops.constant(value, output_of(like_that).get_element_type())


def _divided(node: Any, *, floors: bool) -> tuple[Any, Any]:
    """The quotient and the remainder. Two estimates that are never too large leave at most one divisor over."""
    rest, divisor = node.input_values()
    dtype, zero = rest.get_element_type(), _number(0, rest)
    slope = ops.divide(np.float32(1 - 2.0**-20), _as_float(divisor))
    quotient = zero
    for _ in range(2):
        estimate = ops.convert(ops.multiply(_as_float(rest), slope), dtype)
        quotient, rest = ops.add(quotient, estimate), ops.subtract(rest, ops.multiply(estimate, divisor))
    direction = ops.multiply(ops.sign(rest), ops.sign(divisor))
    last = ops.select(ops.greater_equal(ops.abs(rest), ops.abs(divisor)), direction, zero)
    if floors:
        is_whole = ops.equal(rest, ops.multiply(last, divisor))
        last = ops.select(is_whole, last, ops.add(last, ops.minimum(direction, zero)))
    return ops.add(quotient, last), ops.subtract(rest, ops.multiply(last, divisor))


def _selected(node: Any) -> Value | None:
    """A Select is fused with the node before it, and computed in float32 unless that one compares integers."""
    condition, chosen, other = node.input_values()
    source = condition.get_node()
    if source.get_type_name() == "Constant" or (source.get_input_size() and source.get_input_element_type(0) in _LONG):
        return None
    is_chosen = ops.convert(condition, node.get_element_type())
    return output_of(ops.add(other, ops.multiply(ops.subtract(chosen, other), is_chosen)))


def _is_leaky(maximum: Any) -> bool:
    """The larger of a number and a multiple of it, as in `abs`, is fused into a PRelu, which computes in float32."""
    return any(
        product.get_node().get_type_name() in ("Multiply", "Negative") and other in product.get_node().input_values()
        for product, other in itertools.permutations(maximum.input_values())
    )


def _clamped(node: Any) -> Any:
    limits = np.iinfo(np.int32)
    low, high = (int(np.clip(node.get_attributes()[end], limits.min, limits.max)) for end in ("min", "max"))
    return ops.minimum(ops.maximum(node.input_value(0), _number(low, node)), _number(high, node))


def _halves(value: Any) -> tuple[Any, Any]:
    """The upper and the lower 16 bits, each of which a float32 holds."""
    lower = ops.bitwise_and(value, _number(2**16 - 1, value))
    upper = ops.multiply(_as_float(ops.subtract(value, lower)), np.float32(2.0**-16))
    return ops.convert(upper, value.get_element_type()), lower


def _joined(upper: Any, lower: Any) -> Any:
    return ops.add(ops.multiply(upper, _number(2**16, upper)), lower)


def _moved(node: Any, positions: tuple[int, ...]) -> Any:
    """For an op that only moves the inputs at these positions."""
    sources = node.input_values()
    pairs = [_halves(source) if position in positions else (source, source) for position, source in enumerate(sources)]
    return _joined(*(like(node, list(inputs)) for inputs in zip(*pairs, strict=True)))


def _extreme(node: Any) -> Any:
    """The best upper half, and the best lower half among the numbers that have it."""
    values, axes = node.input_values()
    is_maximum = node.get_type_name() == "ReduceMax"
    upper, lower = _halves(values)
    reduce = ops.reduce_max if is_maximum else ops.reduce_min
    best = reduce(upper, axes, True)
    lower = reduce(ops.select(ops.equal(upper, best), lower, _number(0 if is_maximum else 2**16, lower)), axes, True)
    # Of no numbers at all, each half is the far end of the dtype, and that is the result too.
    is_empty = ops.less(lower, _number(0, lower)) if is_maximum else ops.greater(lower, _number(2**16, lower))
    result = ops.select(is_empty, lower, _joined(best, lower))
    # The axes go last, since a reduction of integers that drops them goes wrong when it is fused with a product.
    if node.get_attributes()["keep_dims"]:
        return result
    dropped = _constant_axes(node)
    return ops.squeeze(result, dropped) if dropped and len(values.get_partial_shape()) else like(node, [result, axes])


def _constant_axes(node: Any) -> list[int] | None:
    values, axes = node.input_values()
    rank = values.get_partial_shape().rank
    if axes.get_node().get_type_name() != "Constant" or rank.is_dynamic:
        return None
    return sorted({int(axis) % max(rank.get_length(), 1) for axis in axes.get_node().get_data().flat})


def _total(node: Any) -> Any:
    """The end of a running sum, which is exact. It starts with a zero, in case there are no terms."""
    values, axes = node.input_value(0), _constant_axes(node)
    if not axes:
        return values if axes == [] else None
    for axis in axes:
        zeros = ops.reduce_sum(ops.bitwise_and(values, _number(0, values)), [axis], True)
        sums = ops.cum_sum(ops.concat([zeros, values], axis), np.int64(axis))
        values = ops.gather(sums, [-1], axis)
    return values if node.get_attributes()["keep_dims"] else ops.squeeze(values, axes)


def _product(node: Any) -> Any:
    """For a short vector, such as a shape."""
    values = node.input_value(0)
    shape = values.get_partial_shape()
    if _constant_axes(node) != [0] or shape.is_dynamic or len(shape) != 1 or not 0 < shape[0].get_length() <= 8:
        return None
    if values.get_element_type() != Type.i32:  # Nothing would see it overflow.
        return None
    result = ops.gather(values, [0], 0)
    for position in range(1, shape[0].get_length()):
        result = ops.multiply(result, ops.gather(values, [position], 0))
    return result if node.get_attributes()["keep_dims"] else ops.squeeze(result, [0])


def _unchanged(node: Any) -> Any:
    return ops.convert(node.input_value(0), node.get_element_type())


_EXACT_FORMS: dict[str, Callable[[Any], Any]] = {
    "Divide": lambda node: _divided(node, floors=node.get_attributes()["m_pythondiv"])[0],
    "Mod": lambda node: _divided(node, floors=False)[1],
    "FloorMod": lambda node: _divided(node, floors=True)[1],
    "Relu": lambda node: ops.maximum(node.input_value(0), _number(0, node)),
    "Clamp": _clamped,
    "BitwiseRightShift": lambda node: like(
        node, [node.input_value(0), ops.minimum(node.input_value(1), _number(31, node))]
    ),
    "Pad": lambda node: _moved(node, (0, 3)),
    "ReverseSequence": lambda node: _moved(node, (0,)),
    "ReduceSum": _total,
    "ReduceProd": _product,
    **dict.fromkeys(("ReduceMax", "ReduceMin"), _extreme),
    **dict.fromkeys(("Floor", "Ceiling", "Round"), _unchanged),
}
