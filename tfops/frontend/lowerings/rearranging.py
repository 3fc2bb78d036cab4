"""Ops that give the same elements another shape or order."""

from collections.abc import Sequence

import tensorflow as tf

from tfops import ops
from tfops.core.checks import check
from tfops.core.primitives import cut, flattened, on_axis, reshape
from tfops.core.sizes import Size, known, product, shape_tensor, sizes_of
from tfops.frontend.execute.axis_order import along, channels_last, reordering
from tfops.frontend.execute.promotion import Stored
from tfops.frontend.execute.registry import lowering
from tfops.frontend.lowerings.axes import Dims, axes_of, axis_of


@lowering("aten.view.default", "aten._unsafe_view.default", "aten.view_copy.default", asks=["shape"])
def view(x: tf.Tensor, sizes: Sequence[Size], *, shape: Sequence[int | None]) -> tf.Tensor:
    # A converter cannot work out a -1 beside unknown sizes, and a convolution after it needs its channels.
    sizes = [size if fixed is None else fixed for size, fixed in zip(sizes, shape, strict=True)]
    return x if known(*sizes) and x.shape.as_list() == sizes else tf.reshape(x, shape_tensor(sizes))


@lowering("aten.view.dtype")
def view_as_dtype(x: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    if tf.bool in (x.dtype, dtype):
        raise NotImplementedError("TensorFlow cannot view the bits of a bool")
    if dtype.size == x.dtype.size:
        return tf.bitcast(x, dtype)
    *outer, last = sizes_of(x)
    length = last * x.dtype.size // dtype.size
    groups = x if dtype.size < x.dtype.size else reshape(x, [*outer, length, dtype.size // x.dtype.size])
    return reshape(tf.bitcast(groups, dtype), [*outer, length])


@lowering("aten.resize.default")
def resize(x: tf.Tensor, sizes: Sequence[Size]) -> tf.Tensor:
    padded = tf.concat([flattened(x), tf.zeros([product(sizes)], x.dtype)], 0)
    return reshape(cut(padded, 0, 0, product(sizes)), sizes)


@lowering("aten.permute.default", order=reordering)
def permute(x: tf.Tensor, dims: Sequence[int]) -> list[int]:
    return [axis_of(x, dim) for dim in dims]


@lowering("aten.unsqueeze.default")
def unsqueeze(x: tf.Tensor, dim: int) -> tf.Tensor:
    return tf.expand_dims(x, dim)


@lowering("aten.squeeze.dim", "aten.squeeze.dims")
def squeeze(x: tf.Tensor, dim: Dims) -> tf.Tensor:
    sizes, axes = sizes_of(x), [] if dim == [] else axes_of(x, dim)
    for axis in axes:
        if not known(sizes[axis]):
            problem = f"axis {axis} must not have size 1, since `squeeze` would then change the number of axes"
            check(tf.not_equal(sizes[axis], 1), problem, always=True)
    return reshape(x, [size for axis, size in enumerate(sizes) if not (axis in axes and x.shape[axis] == 1)])


@lowering("aten.expand.default")
def expand(x: tf.Tensor, sizes: Sequence[Size], *, implicit: bool = False) -> tf.Tensor:
    return ops.expand(x, sizes) if sizes else x


@lowering("aten.repeat.default")
def repeat(x: tf.Tensor, repeats: Sequence[Size]) -> tf.Tensor:
    return ops.tile(x, repeats)


@lowering("aten.repeat_interleave.self_int", "aten.repeat_interleave.self_Tensor")
def repeat_interleave(x: tf.Tensor, repeats: Size, dim: int | None, *, output_size: Size | None) -> tf.Tensor:
    return ops.repeat_interleave(x, repeats, dim, output_size=output_size)


@lowering("aten.repeat_interleave.Tensor")
def repeat_positions(repeats: tf.Tensor, *, output_size: Size | None) -> tf.Tensor:
    return ops.repeat_interleave(repeats, output_size=output_size)


@lowering("aten.cat.default", order=along("dim"))
def cat(tensors: Sequence[Stored], dim: int) -> tf.Tensor:
    return ops.cat(tensors, dim)


@lowering("aten.stack.default")
def stack(tensors: Sequence[Stored], dim: int) -> tf.Tensor:
    return ops.stack(tensors, dim)


@lowering("aten.split.Tensor", order=along("dim"), asks=["result_count"])
def split(x: tf.Tensor, length: Size, dim: int, *, result_count: int) -> Sequence[tf.Tensor]:
    return ops.split(x, length, dim, num=result_count)


@lowering("aten.split_with_sizes.default", "aten.split_with_sizes_copy.default", order=along("dim"))
def split_with_sizes(x: tf.Tensor, lengths: Sequence[Size], dim: int) -> Sequence[tf.Tensor]:
    return ops.split_with_sizes(x, lengths, dim)


@lowering("aten.unbind.int", order=along("dim"))
def unbind(x: tf.Tensor, dim: int) -> Sequence[tf.Tensor]:
    return ops.unbind(x, dim)


@lowering("aten.flip.default")
def flip(x: tf.Tensor, dims: Sequence[int]) -> tf.Tensor:
    for axis in axes_of(x, dims) if dims else ():
        x = on_axis(lambda rows: tf.reverse(rows, [1]), x, axis)
    return x


@lowering("aten.roll.default")
def roll(x: tf.Tensor, shifts: Sequence[Size], dims: Sequence[int]) -> tf.Tensor:
    return ops.roll(x, shifts, dims or None)


@lowering("aten.unfold.default")
def unfold(x: tf.Tensor, dimension: int, size: Size, step: Size) -> tf.Tensor:
    return ops.unfold(x, dimension, size, step)


@lowering("aten.pixel_shuffle.default", order=channels_last(2))
def pixel_shuffle(image: tf.Tensor, factor: int) -> tf.Tensor:
    return ops.pixel_shuffle(image, factor, data_format="channels_last")


@lowering("aten.pixel_unshuffle.default", order=channels_last(2))
def pixel_unshuffle(image: tf.Tensor, factor: int) -> tf.Tensor:
    return ops.pixel_unshuffle(image, factor, data_format="channels_last")


@lowering("aten.channel_shuffle.default", order=channels_last())
def channel_shuffle(image: tf.Tensor, groups: int) -> tf.Tensor:
    return ops.channel_shuffle(image, groups, data_format="channels_last")


@lowering("aten.view_as_complex.default")
def view_as_complex(x: tf.Tensor) -> tf.Tensor:
    return ops.view_as_complex(x)


@lowering("aten.view_as_real.default")
def view_as_real(x: tf.Tensor) -> tf.Tensor:
    return ops.view_as_real(x)
