"""Changes to a converted OpenVINO model by which its nodes keep their meaning. Imported in the worker only."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from openvino import Type
from openvino import opset15 as ops
from openvino.frontend import ConversionExtension

from tfops.base.errors import UnsupportedError
from tfops.targets.inference import next_threshold
from tfops.targets.openvino.integers import COMPARING, make_exact, replace

_ROUNDING = ("Floor", "Ceiling", "Round", "FloorMod", "Mod")
_MIXING = ("MatMul", "Convolution", "GroupConvolution", "Softmax", "MVN", "ShapeOf")
"""Their own rounding hides that of a quotient before them."""
_NEVER_INFINITE = ("Relu", "Clamp", "Sigmoid", "Tanh")
_MOVING = ("Transpose", "Pad", "Gather", "Reshape", "Unsqueeze")


def extensions() -> list[Any]:
    """For the ops that go wrong during the conversion itself."""
    return [ConversionExtension("LogSoftmax", _log_softmax)]


def _log_softmax(node: Any) -> list[Any]:
    """OpenVINO moves a transpose past its own LogSoftmax, and leaves the axis as it was."""
    scores = node.get_input(0)
    shifted = ops.subtract(scores, ops.reduce_max(scores, [-1], True))
    return ops.subtract(shifted, ops.log(ops.reduce_sum(ops.exp(shifted), [-1], True))).outputs()


def keep_meaning(model: Any) -> None:
    names = [(result, result.output(0).get_names(), result.input_value(0)) for result in model.get_results()]
    for part in list(with_bodies(model)):
        before_steps = _before_steps(part)
        for node in part.get_ordered_ops():
            _refuse_rounding_of_doubles(node)
            _keep_infinities(node)
            _keep_boxes_at_the_threshold(node)
            _divide_exactly(node, node in before_steps)
            _compare_by_less(node)
            _round_to_bfloat16(node)
            _classify_by_comparing(node)
        make_exact(part, is_outermost=part is model)
    model.validate_nodes_and_infer_types()
    for result, own, old in names:  # An output is known by the names of the tensor that it reads.
        if result.input_value(0) != old:
            old.set_names(set())
            result.input_value(0).add_names(own)


def with_bodies(model: Any) -> Iterator[Any]:
    yield model
    for node in model.get_ops():
        if node.get_type_name() == "If":
            yield from (*with_bodies(node.get_then_body()), *with_bodies(node.get_else_body()))
        elif node.get_type_name() in ("Loop", "TensorIterator"):
            yield from with_bodies(node.get_function())


def _refuse_rounding_of_doubles(node: Any) -> None:
    """OpenVINO computes float64 in float32. That may pass for rounding, but not once a whole number is made of it."""
    if not node.get_input_size() or node.get_input_element_type(0) != Type.f64:
        return
    if _rounds(node):
        kind, name = node.get_type_name(), node.get_friendly_name()
        raise UnsupportedError(f"{kind} on float64 would not be exact, since OpenVINO computes in float32 ({name!r})")


def _rounds(node: Any) -> bool:
    kind = node.get_type_name()
    return kind in _ROUNDING or (kind == "Convert" and node.get_element_type().is_integral_number())


def _keep_infinities(node: Any) -> None:
    """A maximum starts from the lowest finite number. Of halved values only -inf leaves it so, and twice it is -inf."""
    if node.get_type_name() not in ("ReduceMax", "ReduceMin", "MaxPool") or node.get_input_element_type(0) != Type.f32:
        return
    values = node.input_value(0)
    source = values.get_node()
    while source.get_type_name() in _MOVING:
        source = source.input_value(0).get_node()
    if source.get_type_name() in _NEVER_INFINITE:
        return
    readers = list(node.output(0).get_target_inputs())
    node.input(0).replace_source_output(ops.multiply(values, np.float32(0.5)).output(0))
    replace(ops.multiply(node.output(0), np.float32(2)).output(0), readers)


def _keep_boxes_at_the_threshold(node: Any) -> None:
    """OpenVINO drops a box whose overlap equals the threshold, and TensorFlow only one whose overlap exceeds it."""
    if node.get_type_name() == "NonMaxSuppression" and node.input_value(3).get_node().get_type_name() == "Constant":
        threshold = np.float32(node.input_value(3).get_node().get_data().item())
        node.input(3).replace_source_output(ops.constant(next_threshold(threshold)).output(0))


def _compare_by_less(node: Any) -> None:
    """In OpenVINO a NaN is greater than any number, but not less."""
    mirrored = {"Greater": ops.less, "GreaterEqual": ops.less_equal}.get(node.get_type_name())
    if mirrored and node.get_input_element_type(0).is_real():
        replace(mirrored(*reversed(node.input_values())).output(0), list(node.output(0).get_target_inputs()))


def _classify_by_comparing(node: Any) -> None:
    """In a fused kernel for AVX2, these overwrite their operand, which a later step may still read."""
    kind = node.get_type_name()
    if kind not in ("IsNaN", "IsInf", "IsFinite") or not node.get_input_element_type(0).is_real():
        return
    value = node.input_value(0)
    if kind == "IsNaN":
        new = ops.not_equal(value, value)
    else:
        infinity = ops.convert(np.float32(np.inf), value.get_element_type())
        new = (ops.equal if kind == "IsInf" else ops.less)(ops.abs(value), infinity)
    replace(new.output(0), list(node.output(0).get_target_inputs()))


def _before_steps(model: Any) -> set[Any]:
    """The nodes whose floats are rounded to whole numbers or compared, where the last bit decides."""
    found = set()
    for node in reversed(model.get_ordered_ops()):
        kind = node.get_type_name()
        if _rounds(node) or kind in COMPARING or (node in found and kind not in _MIXING):
            found |= {source.get_node() for source in node.input_values() if source.get_element_type().is_real()}
    return found


def _divide_exactly(node: Any, is_before_step: bool) -> None:
    """OpenVINO multiplies by the reciprocal, by which 82 / 41 is below 2. What that leaves over corrects it."""
    kind = node.get_type_name()
    is_remainder = kind in ("Mod", "FloorMod")
    if not (is_remainder or (kind == "Divide" and is_before_step)) or node.get_element_type() != Type.f32:
        return
    readers, (dividend, divisor), rough = list(node.output(0).get_target_inputs()), node.input_values(), node.output(0)
    if is_remainder:
        exact = _remainder(dividend, divisor, sign_of=divisor if kind == "FloorMod" else dividend)
    else:
        exact = ops.add(rough, ops.divide(_left_over(dividend, rough, divisor), divisor))
    is_finite = ops.less(ops.abs(exact), np.float32(np.inf))  # With IsFinite here, the fused kernel gives NaN.
    replace(ops.select(is_finite, exact, rough).output(0), readers)


def _remainder(dividend: Any, divisor: Any, sign_of: Any) -> Any:
    rest = dividend
    for _ in range(2):  # A quotient above 2**24 is not exact to the unit, so the first round may leave several over.
        rest = _in_a_new_kernel(_left_over(rest, ops.round(ops.divide(rest, divisor)), divisor))
    has_wrong_sign = ops.less(ops.multiply(ops.sign(rest), ops.sign(sign_of)), np.float32(0))
    return ops.select(has_wrong_sign, ops.add(rest, ops.multiply(ops.abs(divisor), ops.sign(sign_of))), rest)


def _in_a_new_kernel(value: Any) -> Any:
    """OpenVINO fuses steps until it lacks the registers for them, which AVX2 soon does. It fuses none across a sign."""
    return ops.multiply(ops.abs(value), ops.sign(value))


def _round_to_bfloat16(node: Any) -> None:
    """Without AVX-512, OpenVINO does not always take the nearest. So it gets a value that needs no rounding."""
    is_cast = node.get_type_name() == "Convert" and node.get_element_type() == Type.bf16
    if is_cast and node.get_input_element_type(0) == Type.f32:
        value = node.input_value(0)
        rounded, _ = _split(value, low_bits=16)
        is_finite = ops.less(ops.abs(rounded), np.float32(np.inf))
        node.input(0).replace_source_output(ops.select(is_finite, rounded, value).output(0))


def _left_over(dividend: Any, quotient: Any, divisor: Any) -> Any:
    """`dividend - quotient * divisor` without rounding, by Dekker's product: halves of 12 bits multiply exactly."""
    (first_high, first_low), (second_high, second_low) = _split(quotient), _split(divisor)
    product = ops.multiply(quotient, divisor)
    error = ops.subtract(ops.multiply(first_high, second_high), product)
    for first, second in ((first_high, second_low), (first_low, second_high), (first_low, second_low)):
        error = ops.add(error, ops.multiply(first, second))
    return ops.subtract(ops.subtract(dividend, product), error)


def _split(value: Any, low_bits: int = 12) -> tuple[Any, Any]:
    scaled = ops.multiply(value, np.float32(2**low_bits + 1))
    high = ops.subtract(scaled, ops.subtract(scaled, value))
    return high, ops.subtract(value, high)
