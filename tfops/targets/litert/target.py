"""What LiteRT needs of the ops and the lowerings.

What the stock converter needs of a stored graph is registered for `TENSORFLOW` too.
"""

import itertools
from collections.abc import Callable, Sequence

import tensorflow as tf

from tfops.core import primitives, ranges
from tfops.core.primitives import cut
from tfops.core.sizes import Size
from tfops.core.spatial import borders
from tfops.core.target import TENSORFLOW
from tfops.frontend.execute.axis_order import along, elementwise
from tfops.frontend.execute.promotion import Compared
from tfops.frontend.execute.registry import lowering
from tfops.frontend.ir import expressions
from tfops.frontend.lowerings import arithmetic, quantization, slicing
from tfops.targets.complex_numbers import ports
from tfops.targets.complex_numbers.pairs import Pair
from tfops.targets.decompositions.integers import floor_divide_by_estimates
from tfops.targets.inference import inference_target
from tfops.targets.litert.decompositions import DECOMPOSITIONS

LITERT = inference_target("litert", decompositions=DECOMPOSITIONS)


@primitives.pieces.on(TENSORFLOW)
def pieces(x: tf.Tensor, axis: int, lengths: Sequence[Size]) -> tuple[tf.Tensor, ...]:
    """LiteRT splits neither int64 nor bool."""
    if x.dtype not in (tf.int64, tf.bool):
        return primitives.pieces.default(x, axis, lengths)
    starts = itertools.accumulate(lengths[:-1], initial=0)
    return tuple(cut(x, axis, start, length) for start, length in zip(starts, lengths, strict=False))


@primitives.broadcast.on(LITERT, TENSORFLOW)
def broadcast(x: tf.Tensor, sizes: list[Size]) -> tf.Tensor:
    """LiteRT cannot broadcast float16, even between casts."""
    return primitives.broadcast_by_tiling(x, sizes) if x.dtype == tf.float16 else primitives.broadcast.default(x, sizes)


@slicing.between.on(LITERT)
def between(x: tf.Tensor, axis: int, start: int | None, end: int | None) -> tf.Tensor:
    """With both ends given, the converter makes a node that fails if a vector is too short to fill the slice."""
    if x.shape.as_list() != [None] or start is None or end is None or min(start, end) < 0:
        return slicing.between.default(x, axis, start, end)
    return x[:end][start:] if start else x[:end]


@borders.suits_mirror_pad.on(LITERT, TENSORFLOW)
def suits_mirror_pad(x: tf.Tensor) -> bool:
    """LiteRT lacks that node for bool."""
    return x.dtype != tf.bool and borders.suits_mirror_pad.default(x)


@quantization.shows_scales.on(LITERT)
def shows_scales() -> bool:
    """The quantiser finds the trained scales in the converted model."""
    return True


expressions.floor_divide.on(TENSORFLOW)(floor_divide_by_estimates)  # LiteRT divides no int64.


@lowering("aten.embedding.default", targets=[LITERT])
def embedding(table: tf.Tensor, index: tf.Tensor, *_for_gradients: object) -> tf.Tensor:
    """LiteRT's gather itself fails on any index that is out of range."""
    return tf.gather(table, ranges.as_int32(index) if ranges.fits_int32(index) else index)


def _with_position(reduce: Callable[..., tf.Tensor], find: Callable[..., tf.Tensor]) -> Callable[..., list[tf.Tensor]]:
    """Two nodes, as a detector's head wants them for every box. What a NaN does there is left to the runtime."""

    def lower(x: Compared, dim: int, keepdim: bool) -> list[tf.Tensor]:
        if not x.shape.rank:
            return [x, tf.zeros([], tf.int64)]
        return [reduce(x, dim, keepdim), tf.expand_dims(find(x, dim), dim) if keepdim else find(x, dim)]

    return lower


lowering("aten.max.dim", order=along("dim"), targets=[LITERT])(_with_position(tf.reduce_max, tf.argmax))
lowering("aten.min.dim", order=along("dim"), targets=[LITERT])(_with_position(tf.reduce_min, tf.argmin))


@lowering("aten.abs.default", order=elementwise, targets=[TENSORFLOW])
def absolute(x: Compared) -> tf.Tensor:
    """LiteRT has no Abs for int64."""
    return tf.maximum(x, -x) if x.dtype.is_integer else arithmetic.absolute(x)


@ports.is_builtin.on(LITERT)
def is_builtin(node: tf.Operation) -> bool:
    """LiteRT has the spectrum of a real signal whose length is a power of two, and can take that apart."""
    if tf.complex128 in (tensor.dtype for tensor in (*node.inputs, *node.outputs)):
        return False
    if node.type in ("RFFT", "RFFT2D"):
        lengths = tf.get_static_value(node.inputs[1])
        return lengths is not None and all(length > 1 and int(length).bit_count() == 1 for length in lengths)
    return node.type in ("Placeholder", "Identity", "IdentityN", "Reshape", "Real", "Imag", "ComplexAbs")


@ports.complex_input.on(LITERT)
def complex_input(like: tf.Tensor) -> tuple[tf.Tensor, Pair]:
    """LiteRT has complex tensors. Its outputs become complex again after the conversion."""
    placeholder = tf.compat.v1.placeholder(like.dtype, like.shape)
    return placeholder, Pair(tf.math.real(placeholder), tf.math.imag(placeholder))
