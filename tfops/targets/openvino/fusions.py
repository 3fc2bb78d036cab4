"""Write a layer norm in the form that OpenVINO runs as one kernel. Imported in the worker only."""

from typing import Any

import numpy as np
from openvino import Type
from openvino import opset15 as ops

from tfops.targets.openvino.integers import replace


def fuse(model: Any) -> None:
    for node in model.get_ordered_ops():
        is_inner = all(port.get_node().get_type_name() != "Result" for port in node.output(0).get_target_inputs())
        if is_inner and node.get_output_element_type(0) == Type.f32 and (new := _layer_norm(node)):
            new.set_friendly_name(node.get_friendly_name())
            replace(new.output(0), list(node.output(0).get_target_inputs()))


def _made_by(value: Any, kind: str) -> Any:
    return value.get_node() if value.get_node().get_type_name() == kind else None


def _numbers(value: Any) -> list[Any] | None:
    constant = _made_by(value, "Constant")
    return None if constant is None else constant.get_data().ravel().tolist()


def _of_last_mean(value: Any) -> Any:
    """What it is the mean of, if that is along the last axis."""
    mean, rank = _made_by(value, "ReduceMean"), value.get_partial_shape().rank
    if mean is None or not mean.get_keep_dims() or rank.is_dynamic:
        return None
    return mean.input_value(0) if _numbers(mean.input_value(1)) in ([-1], [rank.get_length() - 1]) else None


def _layer_norm(node: Any) -> Any:
    """`centered * (mean(centered * centered) + epsilon) ** -0.5`. Along another axis, the plain steps are faster."""
    if node.get_type_name() != "Multiply":
        return None
    centered, factor = node.input_values()
    difference, power = _made_by(centered, "Subtract"), _made_by(factor, "Power")
    if difference is None or power is None or _numbers(power.input_value(1)) != [-0.5]:
        return None
    if (total := _made_by(power.input_value(0), "Add")) is None:
        return None
    x, epsilon = difference.input_value(0), _numbers(total.input_value(1)) or []
    squares, averaged = _of_last_mean(total.input_value(0)), _of_last_mean(difference.input_value(1))
    if squares is None or averaged is None or averaged != x or len(epsilon) != 1 or epsilon[0] <= 0:
        return None
    square = _made_by(squares, "Multiply")
    if square is None or square.input_values() != [centered, centered]:
        return None
    return ops.mvn(x, np.array([-1]), True, epsilon[0], "inside_sqrt")
