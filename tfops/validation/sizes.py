"""The sizes that tfops tries for the unknown axes of inputs. Each function gives choices, the best first."""

import math
from collections.abc import Iterator, Mapping
from typing import TypeAlias

import tensorflow as tf

from tfops.validation.inputs import describe

Shapes: TypeAlias = Mapping[str, tuple[int, ...]]

MAX_BYTES = 2**30

# For unknown shapes, in the order tried: the rank, the size of the first axis, and that of the others.
_GUESSES = ((2, 3, 3), (0, 2, 32), (1, 1, 1), (4, 1, 224))


def shape_guesses(specs: Mapping[str, tf.TensorSpec]) -> Iterator[dict[str, tuple[int, ...]]]:
    """Full shapes for `specs`, the likeliest first. Raises at once if even the first is too large."""
    seen: list[dict[str, tuple[int, ...]]] = []
    for rank, first, other in _GUESSES:
        shapes = {}
        for key, spec in specs.items():
            sizes = [None] * rank if spec.shape.rank is None else spec.shape.as_list()
            shapes[key] = tuple((other if axis else first) if size is None else size for axis, size in enumerate(sizes))
        sizes_in_bytes = {key: math.prod(shape) * item_size(specs[key].dtype) for key, shape in shapes.items()}
        if (total := sum(sizes_in_bytes.values())) > MAX_BYTES and not seen:
            key = max(sizes_in_bytes, key=sizes_in_bytes.__getitem__)
            raise ValueError(
                f"generated inputs would take {total / 2**30:,.1f} GiB, over the limit of 1 GiB (input {key!r} is "
                f"{describe(specs[key])}); give real inputs (--inputs) or a smaller shape (--shape)"
            )
        if total <= MAX_BYTES and shapes not in seen:
            seen.append(shapes)
            yield shapes


def item_size(dtype: tf.DType) -> int:
    return 48 if dtype == tf.string else dtype.size  # A short bytes object and the pointer to it.


def shapes_of_one(specs: Mapping[str, tf.TensorSpec], first: Shapes) -> Iterator[Shapes]:
    """1 for every unknown size, or else for the batch alone."""
    known = {key: spec.shape.as_list() for key, spec in specs.items() if spec.shape.rank}
    everywhere = {key: tuple(1 if size is None else size for size in sizes) for key, sizes in known.items()}
    for shapes in (everywhere, {key: (shape[0], *first[key][1:]) for key, shape in everywhere.items()}):
        if {**first, **shapes} != first:
            yield {**first, **shapes}


def other_shapes(specs: Mapping[str, tf.TensorSpec], first: Shapes, parity: int) -> Iterator[Shapes]:
    """Even or odd sizes for the unknown axes: all different, then ever more alike, for graphs that need them so."""
    unknown = [
        (key, axis)
        for key, spec in specs.items()
        if spec.shape.rank
        for axis, size in enumerate(spec.shape)
        if size is None
    ]
    if not unknown:
        return
    batch = 5 if parity else 2
    smallest = max(7, *(first[key][axis] for key, axis in unknown))
    smallest += (smallest + parity) % 2
    inner = [(key, axis) for key, axis in unknown if axis]
    # The batch sizes are all different too, since the first axis of one input may be any axis of another.
    starts = [(key, axis) for key, axis in unknown if not axis]

    def apart(axes: list[tuple[str, int]], size: int) -> dict[tuple[str, int], int]:
        return {at: size + 2 * (number % 8) for number, at in enumerate(axes)}

    def by_position(size: int, step: int) -> dict[tuple[str, int], int]:
        return {(key, axis): size + step * (axis - 1) for key, axis in inner}

    one_batch: dict[tuple[str, int], int] = dict.fromkeys(starts, batch)
    plans: list[dict[tuple[str, int], int]] = [
        apart([*inner, *starts[1:]], smallest) | dict.fromkeys(starts[:1], batch),
        one_batch | apart(inner, smallest),
        one_batch | by_position(smallest, 2),
        one_batch | by_position(smallest, 0),
        dict.fromkeys(unknown, smallest),
        one_batch | by_position(64, 32),  # A network that halves an image five times needs multiples of 32.
        one_batch,
    ]
    seen = [first]
    for plan in plans:
        shapes = {key: tuple(plan.get((key, axis), size) for axis, size in enumerate(first[key])) for key in specs}
        size = sum(math.prod(shape) * item_size(specs[key].dtype) for key, shape in shapes.items())
        if shapes not in seen and size <= MAX_BYTES:
            seen.append(shapes)
            yield shapes
