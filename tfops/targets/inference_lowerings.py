"""Forms that have no gradient on a CPU, or a slow one, and that make fewer nodes in a file for inference."""

import math
from collections.abc import Callable, Sequence

import tensorflow as tf

from tfops.core.primitives import broadcast, reshape
from tfops.core.sizes import Size, known, sizes_of
from tfops.core.spatial import maxima
from tfops.core.spatial.windows import Window
from tfops.core.target import Target, current_target, replaceable
from tfops.frontend.execute.axis_order import elementwise
from tfops.frontend.execute.promotion import Operand
from tfops.frontend.execute.registry import lowering
from tfops.frontend.ir.program import VIEWS
from tfops.frontend.lowerings import activations, attention, convolution, matrix_products, rearranging, reductions
from tfops.frontend.lowerings.attention import Attend
from tfops.targets.patterns import RANK_OF_SHARED_HEADS

_MOST_ROWS_OF_MASK = 2**10
"""Up to here, its copy for each head of a group costs less than the longer products gain."""


def register(target: Target) -> None:
    attention.with_shared_heads.on(target)(with_shared_heads)
    convolution.dilated.on(target)(dilated)
    convolution.grouped.on(target)(grouped)
    matrix_products.times_kernel.on(target)(times_kernel)
    maxima.max_pool_with_borders.on(target)(max_pool_with_borders)
    reductions.extreme.on(target)(extreme_with_nan)
    lowering("aten._prelu_kernel.default", order=elementwise, targets=[target])(prelu)
    lowering("aten.expand.default", targets=[target])(expand)
    lowering(*VIEWS, asks=["shape"], targets=[target])(view)


def dilated(image: tf.Tensor, kernel: tf.Tensor, stride: list[int], dilation: list[int], groups: int) -> tf.Tensor:
    is_depthwise = kernel.shape[-2] == 1  # TensorFlow's kernel for that ignores a dilation.
    if groups > 1 and (is_depthwise or not takes_groups()):
        return convolution.dilated.default(image, kernel, stride, dilation, groups)
    return tf.nn.conv2d(image, kernel, stride, "VALID", dilations=dilation)


def grouped(image: tf.Tensor, kernel: tf.Tensor, stride: list[int], padding: str, groups: int) -> tf.Tensor:
    if not takes_groups():
        return convolution.grouped.default(image, kernel, stride, padding, groups)
    return tf.nn.conv2d(image, kernel, stride, padding)


@replaceable
def takes_groups() -> bool:
    """Whether the converter tells the number of groups from the channels of the image and of the kernel."""
    return True


@replaceable
def max_pool_with_borders(image: tf.Tensor, windows: Sequence[Window]) -> tf.Tensor:
    return maxima.max_pool_kernel(image, windows, "EXPLICIT")


@replaceable
def stretched(x: tf.Tensor, sizes: Sequence[Size]) -> tf.Tensor:
    """The capture has proved that a computed size is not -1."""
    own: list[Size] = [1] * (len(sizes) - x.shape.rank) + sizes_of(x)
    stays = [(known(want) and want == -1) or (known(have) and have != 1) for have, want in zip(own, sizes, strict=True)]
    return broadcast(x, [own[axis] if stays[axis] else want for axis, want in enumerate(sizes)])


def expand(x: tf.Tensor, sizes: Sequence[Size], *, implicit: bool = False) -> tf.Tensor:
    has_its_rank = known(*sizes) and len(sizes) == x.shape.rank
    if has_its_rank and all(want in (-1, have) for have, want in zip(x.shape, sizes, strict=True)):
        return x
    return stretched(x, sizes)


def view(
    x: tf.Tensor,
    sizes: Sequence[Size],
    *,
    shape: Sequence[int | None],
    keeps_unknown_sizes: bool = False,
    only_multiplied: bool = False,
) -> tf.Tensor:
    """Without computing sizes where it can, since the capture has proved that the elements fit.

    `only_multiplied` says that nothing but matrix products reads the result.
    """
    if keeps_unknown_sizes and x.shape.as_list() == list(shape):
        return x
    given, wanted = ([size for size in each if size is not None] for each in (x.shape, shape))
    # A runtime may first work out all shapes with 1 for each unknown size, and the elements must fit then too.
    if len(wanted) == len(shape) - 1 and all(wanted) and math.prod(given) % math.prod(wanted) == 0:
        return tf.reshape(x, [-1 if size is None else size for size in shape])
    result = regrouped(x, list(shape), only_multiplied) if keeps_unknown_sizes else None
    return rearranging.view(x, sizes, shape=shape) if result is None else result


@replaceable
def regrouped(x: tf.Tensor, shape: list[int | None], only_multiplied: bool) -> tf.Tensor | None:
    """For a view that changes only fixed axes: its result, if the target has a better way than a reshape."""
    return None


def with_shared_heads(
    attend: Attend, query: tf.Tensor, key: tf.Tensor, value: tf.Tensor, mask: tf.Tensor | None, is_causal: bool
) -> tf.Tensor:
    """Without a copy of keys and values. A group's heads become more rows of one, or get an axis of their own."""
    heads, length, groups = query.shape[-3], query.shape[-2], key.shape[-3]
    mask_heads, mask_rows = (1, 1) if mask is None else [1, 1, 1, *mask.shape][-3:-1]
    is_plain = all(x.shape.rank == 4 for x in (query, key, value)) and value.shape[1] == groups
    if not (is_plain and heads and groups and mask_heads) or current_target().max_rank < RANK_OF_SHARED_HEADS:
        return attention.with_shared_heads.default(attend, query, key, value, mask, is_causal)
    members = heads // groups

    if length and not is_causal and mask_heads == 1 and (mask_rows == 1 or members * length <= _MOST_ROWS_OF_MASK):
        mask = mask if mask_rows == 1 else tf.concat([mask] * members, -2)
        result = attend(_with_sizes(query, slice(1, 3), groups, members * length), key, value, mask)
        return _with_sizes(result, slice(1, 3), heads, length)

    if mask is not None and mask.shape.rank > 2:
        mask = tf.expand_dims(mask, -3) if mask_heads == 1 else _with_sizes(mask, slice(-3, -2), groups, members)
    in_groups = _with_sizes(query, slice(1, 2), groups, members)
    result = attend(in_groups, tf.expand_dims(key, 2), tf.expand_dims(value, 2), mask)
    return _with_sizes(result, slice(1, 3), heads)


def _with_sizes(x: tf.Tensor, axes: slice, *new: int) -> tf.Tensor:
    """A view with other fixed sizes in the place of these, where the sign of a zero does not matter."""
    sizes, shape = sizes_of(x), x.shape.as_list()
    sizes[axes] = shape[axes] = new
    return view(x, sizes, shape=shape, keeps_unknown_sizes=None in shape, only_multiplied=True)


def times_kernel(x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor | None, transpose: bool) -> tf.Tensor:
    """Without the two reshapes, whose sizes would be computed between one layer and the next."""
    if x.shape.is_fully_defined() or x.shape.rank not in (3, 4) or not x.shape[-1]:
        return matrix_products.times_kernel.default(x, kernel, bias, transpose)
    product = tf.raw_ops.BatchMatMulV2(x=x, y=kernel, adj_y=transpose)
    return product if bias is None else product + bias


def prelu(x: Operand, slopes: Operand) -> tf.Tensor:
    """As Keras writes it, which converters take for one op."""
    if x.shape.rank < 2:
        return activations.prelu(x, slopes)
    sizes = [1] * x.shape.rank + sizes_of(slopes)
    return tf.nn.relu(x) + -reshape(slopes, sizes[1 - x.shape.rank :]) * tf.nn.relu(-x)


def extreme_with_nan(reduce: Callable[..., tf.Tensor], x: tf.Tensor, axes: list[int], keepdim: bool) -> tf.Tensor:
    """The runtimes' maxima pass over NaN. A constant NaN would spoil the range that a quantiser measures."""
    if not x.dtype.is_floating:
        return reduce(x, axes, keepdim)
    total = tf.reduce_sum(tf.abs(x), axes, keepdim)
    return reduce(x, axes, keepdim) + tf.sqrt(-tf.cast(tf.not_equal(total, total), x.dtype))
