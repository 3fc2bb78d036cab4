"""What the devices need of the graph that their converter is given. The rest is done to the converted model."""

from dataclasses import replace

import tensorflow as tf

from tfops.frontend.execute.promotion import Factor
from tfops.frontend.execute.registry import lowering
from tfops.frontend.lowerings import recurrent
from tfops.frontend.lowerings.matrix_products import grouped_product, linear
from tfops.targets import inference_lowerings
from tfops.targets.complex_numbers import ports
from tfops.targets.decompositions import loops, ranks
from tfops.targets.decompositions.rewriting import Remake, decomposes
from tfops.targets.litert import delegation  # noqa: F401  # It registers itself.
from tfops.targets.litert.decompositions import DECOMPOSITIONS
from tfops.targets.litert.target import LITERT

_MOST_AXES = 4
_MOST_UNROLLED = 256


@decomposes(*("ArgMax", "ArgMin", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "FloorDiv", "RightShift"), dtypes=[tf.int64])
def in_int32(*operands: tf.Tensor, op: str, remake: Remake) -> tf.Tensor:
    """What stands in for these on a CPU needs more than 32 bits. On a device every int64 is checked to fit."""
    narrowed = [tf.cast(x, tf.int32) for x in operands]
    if op.startswith("Arg"):
        found = getattr(tf, op.lower())(*narrowed)
        return tf.cast(found, remake(*operands).dtype)
    return tf.cast(getattr(tf.raw_ops, op)(x=narrowed[0], y=narrowed[1]), tf.int64)


DEVICE = replace(
    LITERT,
    name="device",
    base=LITERT,
    lowerings=dict(LITERT.lowerings),
    max_rank=_MOST_AXES,
    decompositions=(*ranks.within(_MOST_AXES, everywhere=True), in_int32, *DECOMPOSITIONS),
)


@loops.most_unrolled.on(DEVICE)
def most_unrolled() -> int:
    """A GPU has no loop."""
    return _MOST_UNROLLED


# Its product with ones is for XNNPACK.
inference_lowerings.stretched.on(DEVICE)(inference_lowerings.stretched.default)

# No device has complex tensors, or a Fourier transform.
ports.is_builtin.on(DEVICE)(ports.is_builtin.default)
ports.complex_input.on(DEVICE)(ports.complex_input.default)


@lowering("aten._grouped_mm.default", "transformers.grouped_mm_fallback.default", targets=[DEVICE])
def every_product(rows: Factor, weights: Factor, ends: tf.Tensor | None) -> tf.Tensor:
    """No size may depend on data. So each expert gets all rows, with zeros for those of the others."""
    if ends is None or (rows.shape.rank, weights.shape.rank) != (2, 3) or None in (weights.shape[0], rows.shape[0]):
        return grouped_product(rows, weights, ends)
    is_past = tf.range(rows.shape[0])[:, None] >= tf.cast(ends, tf.int32)
    group = tf.reduce_sum(tf.cast(is_past, tf.int32), 1, keepdims=True)
    nothing = tf.zeros([], rows.dtype)
    return tf.add_n([tf.where(group == n, rows, nothing) @ matrix for n, matrix in enumerate(tf.unstack(weights))])


@recurrent.over_steps.on(DEVICE)
def unrolled(
    cell: recurrent.Cell, steps: tf.Tensor, state: recurrent.State, weights: recurrent.Weights
) -> tuple[tf.Tensor, recurrent.State]:
    if not 0 < (steps.shape[0] or 0) <= _MOST_UNROLLED:
        return recurrent.over_steps.default(cell, steps, state, weights)
    outputs = []
    for of_input in tf.unstack(linear(steps, weights.of_input, weights.input_bias)):
        state = recurrent.next_state(cell, of_input, state, weights)
        outputs.append(state[0])
    return tf.stack(outputs), state
