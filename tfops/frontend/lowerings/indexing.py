"""Reading at indices and masks."""

from collections.abc import Sequence
from dataclasses import dataclass

import tensorflow as tf

from tfops import ops
from tfops.core.arguments import are_indices
from tfops.core.checks import checked, current_scope, is_trusted_index
from tfops.core.primitives import at_least_1d, broadcast, flattened, reshape, slices_at, transposed
from tfops.core.ranges import as_int32, fits_int32, range_of
from tfops.core.ranks import broadcast_sizes
from tfops.core.sizes import Size, product, size_of, sizes_of
from tfops.core.target import current_target
from tfops.frontend.execute.promotion import Operand, Stored, as_dtype
from tfops.frontend.execute.registry import lowering

# The modes of an embedding bag, beside the sum.
_MEAN, _MAXIMUM = 1, 2


@lowering("aten.gather.default")
def gather(x: tf.Tensor, dim: int, index: tf.Tensor, *, sparse_grad: bool = False) -> tf.Tensor:
    return ops.gather(x, dim, index)


def gather_own(x: tf.Tensor, dim: int, positions: tf.Tensor) -> tf.Tensor:
    """At positions that a lowering has found itself, and which so need no check."""
    return ops.gather(x, dim, current_scope().trust_indices(positions))


@lowering("aten.index_select.default")
def index_select(x: tf.Tensor, dim: int, index: tf.Tensor) -> tf.Tensor:
    return ops.index_select(x, dim, index)


@lowering("aten.embedding.default")
def embedding(
    table: tf.Tensor, index: tf.Tensor, padding_idx: int = -1, scale_grad_by_freq: bool = False, sparse: bool = False
) -> tf.Tensor:
    flat = flattened(index)
    rows = ops.index_select(table, 0, flat)
    if not current_target().needs_gradients:
        return reshape(rows, [*sizes_of(index), *sizes_of(table)[1:]])
    fixed = tf.stop_gradient(rows)
    if scale_grad_by_freq:
        counts = tf.math.unsorted_segment_sum(tf.ones_like(flat, rows.dtype), flat, size_of(table, 0))
        rows = fixed + (rows - fixed) / tf.expand_dims(tf.gather(counts, flat), 1)
    if padding_idx >= 0:
        rows = tf.where(tf.expand_dims(tf.equal(flat, padding_idx), 1), fixed, rows)
    return reshape(rows, [*sizes_of(index), *sizes_of(table)[1:]])


@lowering("aten._embedding_bag.default", "aten._embedding_bag_forward_only.default")
def embedding_bag(
    table: Operand,
    index: tf.Tensor,
    offsets: tf.Tensor,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    sample_weights: Operand | None,
    include_last_offset: bool,
    padding_idx: int,
) -> tf.Tensor:
    rows = embedding(table, index, -1, scale_grad_by_freq)
    if sample_weights is not None:
        rows *= tf.expand_dims(sample_weights, 1)
    length, count = size_of(index, 0), size_of(offsets, 0) - include_last_offset
    starts = tf.math.unsorted_segment_sum(tf.ones_like(offsets, tf.int32), offsets, length + 1)
    # Padding goes to a further bag, as does what lies past the last offset.
    bags = tf.where(tf.equal(index, padding_idx), count, tf.cumsum(starts)[:length] - 1)
    members = tf.expand_dims(tf.math.unsorted_segment_sum(tf.ones_like(bags, rows.dtype), bags, count + 1), 1)
    if mode == _MAXIMUM:
        return tf.where(members > 0, tf.math.unsorted_segment_max(rows, bags, count + 1), 0)[:count]
    sums = tf.math.unsorted_segment_sum(rows, bags, count + 1)
    return (sums / tf.maximum(members, 1) if mode == _MEAN else sums)[:count]


def valid_indices(index: tf.Tensor, size: Size) -> tf.Tensor:
    """As int32, once they are checked."""
    if is_trusted_index(index):
        return as_int32(index)
    index = as_int32(index) if fits_int32(index) else index
    return checked(as_int32(index), are_indices(index, size), "an index is out of range", IndexError)


@dataclass(frozen=True)
class Selection:
    """What NumPy's advanced indexing selects: slices of a tensor in which the indexed axes are merged into one."""

    order: list[int]
    """The axes of the tensor, with the indexed ones side by side."""
    before: list[Size]
    indexed: list[Size]
    after: list[Size]
    positions: tf.Tensor
    """Along the merged axis, in the shape to which the indices broadcast."""

    @classmethod
    def of(cls, x: tf.Tensor, indices: Sequence[tf.Tensor | None]) -> "Selection":
        sizes, by_axis = sizes_of(x), _integer_indices(indices)
        axes = list(by_axis)
        others = [axis for axis in range(len(sizes)) if axis not in axes]
        first = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0  # Indices that lie apart go to the front.
        positions = None
        for axis, index in by_axis.items():
            size = sizes[axis]
            if range_of(index)[0] < 0 and not is_trusted_index(index):
                index = tf.where(index < 0, index + tf.cast(size, index.dtype), index)
            index = valid_indices(index, size)
            positions = index if positions is None else positions * size + index
        before, indexed, after = ([sizes[axis] for axis in part] for part in (others[:first], axes, others[first:]))
        return cls([*others[:first], *axes, *others[first:]], before, indexed, after, positions)

    @property
    def result_sizes(self) -> list[Size]:
        return [*self.before, *sizes_of(self.positions), *self.after]

    def merged(self, x: tf.Tensor) -> tf.Tensor:
        return reshape(transposed(x, self.order), [*self.before, product(self.indexed), *self.after])

    def unmerged(self, merged: tf.Tensor) -> tf.Tensor:
        x = reshape(merged, [*self.before, *self.indexed, *self.after])
        return transposed(x, [self.order.index(axis) for axis in range(len(self.order))])


def _integer_indices(indices: Sequence[tf.Tensor | None]) -> dict[int, tf.Tensor]:
    by_axis: list[tf.Tensor | None] = []
    for index in indices:
        if index is not None and index.dtype in (tf.bool, tf.uint8):
            positions = tf.unstack(tf.cast(nonzero(index), tf.int32), index.shape.rank, axis=1)
            by_axis += map(current_scope().trust_indices, positions)
        else:
            by_axis.append(index)
    return {axis: index for axis, index in enumerate(by_axis) if index is not None}


@lowering("aten.index.Tensor", "aten._unsafe_index.Tensor")
def index(x: tf.Tensor, indices: Sequence[tf.Tensor | None]) -> tf.Tensor:
    selection = Selection.of(x, indices)
    slices = slices_at(selection.merged(x), len(selection.before), flattened(selection.positions))
    return reshape(slices, selection.result_sizes)


@lowering("aten.nonzero.default")
def nonzero(x: tf.Tensor) -> tf.Tensor:
    positions = tf.where(as_dtype(at_least_1d(x), tf.bool))
    return positions if x.shape.rank else positions[:, :0]


@lowering("aten.masked_select.default")
def masked_select(x: Stored, mask: tf.Tensor) -> tf.Tensor:
    x, mask = broadcast_together(x, mask)
    return index(flattened(x), [flattened(mask)])


def broadcast_together(*tensors: tf.Tensor) -> list[tf.Tensor]:
    sizes = broadcast_sizes([sizes_of(x) for x in tensors])
    return [broadcast(x, sizes) for x in tensors]
