"""What OpenVINO needs of the ops and the lowerings.

What the stock converter needs of a stored graph is registered for `TENSORFLOW` too.
"""

import tensorflow as tf

from tfops.core import exact, scaling
from tfops.core.sizes import Size, known
from tfops.core.target import TENSORFLOW
from tfops.frontend.ir import expressions
from tfops.frontend.lowerings import quantization
from tfops.targets import inference_lowerings
from tfops.targets.decompositions.integers import floor_divide_by_estimates
from tfops.targets.inference import inference_target
from tfops.targets.openvino.decompositions import DECOMPOSITIONS

OPENVINO = inference_target("openvino", decompositions=DECOMPOSITIONS)

# OpenVINO keeps 32 bits of an int64. This way it can still divide a product of sizes that has more.
expressions.floor_divide.on(OPENVINO)(floor_divide_by_estimates)


@inference_lowerings.takes_groups.on(OPENVINO)
def takes_groups() -> bool:
    """Its converter can lose the number of an image's channels, and then takes the groups for one."""
    return False


@quantization.from_zero.on(OPENVINO)
def from_zero(levels: tf.Tensor, zero: tf.Tensor) -> tf.Tensor:
    """It would multiply both by the scale first, and so miss the grid."""
    return exact.rounded_here(levels - zero)


@scaling.exact_quotient.on(OPENVINO, TENSORFLOW)
def exact_quotient(a: Size, b: Size, dtype: tf.DType) -> tf.Tensor:
    """In OpenVINO, 41 / 82 is below a half. This mends that up to a divisor of 4096."""
    rough = scaling.quotient(a, b, dtype)
    if known(a, b) or dtype != tf.float32:
        return rough
    dividend, divisor = tf.cast(a, dtype), tf.cast(b, dtype)
    # In two parts, the quotient's product with the divisor is exact, and so is what that leaves of the dividend.
    unit = scaling.power_of_two_below(dividend) * 2.0**-22
    high = tf.floor(rough / unit) * unit
    rest = (dividend - high * divisor) - (rough - high) * divisor
    return tf.where(divisor <= 4096, rough + rest / divisor, rough)
