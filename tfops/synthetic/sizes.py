"""The sizes that tfops tries for the unknown axes of inputs. Each function gives choices, the best first."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np
import tensorflow as tf

from tfops.base.arrays import Array, Arrays
from tfops.base.text import describe

Shapes: TypeAlias = Mapping[str, tuple[int, ...]]

Axes: TypeAlias = Sequence[tuple[str, int]]
"""Axes of inputs, each as the input's key and a position."""
Resize: TypeAlias = Callable[[Arrays, Sequence[Axes]], Iterator[Shapes]]
Takes: TypeAlias = Callable[[Arrays], object]
"""Whether the model takes inputs of these sizes."""

MAX_BYTES = 2**30

# For unknown shapes, in the order tried: the rank, the size of the first axis, and that of the others.
_GUESSES = ((2, 3, 3), (0, 2, 32), (1, 1, 1), (4, 1, 224))
# A second of speech. Only a waveform gets it: that many tokens or pixels could take all memory.
_WAVEFORM = 16_000


def shape_guesses(specs: Mapping[str, tf.TensorSpec], example: Shapes) -> Iterator[Shapes]:
    """Full shapes for `specs`, the likeliest first. Raises at once if even the first is too large.

    `example` are shapes that the model is known to take, if there are any.
    """
    guesses = [_filled(specs, *guess) for guess in _GUESSES]
    if all(key in example and spec.shape.is_compatible_with(example[key]) for key, spec in specs.items()):
        guesses.insert(1, {key: example[key] for key in specs})
    if any(map(_may_be_waveform, specs.values())):
        guesses.append(_filled(specs, 2, 1, _WAVEFORM))
    seen: list[Shapes] = []
    for shapes in guesses:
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


def _filled(specs: Mapping[str, tf.TensorSpec], rank: int, first: int, other: int) -> Shapes:
    shapes = {}
    for key, spec in specs.items():
        sizes = [None] * rank if spec.shape.rank is None else spec.shape.as_list()
        shapes[key] = tuple((other if axis else first) if size is None else size for axis, size in enumerate(sizes))
    return shapes


def _may_be_waveform(spec: tf.TensorSpec) -> bool:
    """Floats with a batch, an unknown length, and at most two channels."""
    sizes = spec.shape.as_list()[1:] if spec.shape.rank else []
    return spec.dtype.is_floating and sizes.count(None) == 1 and math.prod(filter(None, sizes)) <= 2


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


def unknown_axes(shapes: Mapping[str, tf.TensorShape], calls: Sequence[Mapping[str, Array]]) -> list[list[Axes]]:
    """For each size that the unknown axes have in the examples, the sets of axes that might change together.

    Equal sizes may be equal by need, as those of tokens and their mask are, or by chance, as a height and a width are.
    So they are set apart by their position first, and all of them together come last.
    """
    by_sizes: dict[tuple[int, ...], list[tuple[str, int]]] = {}
    for key, shape in shapes.items():
        for axis, size in enumerate(shape if shape.rank else ()):
            if size is None:
                by_sizes.setdefault(tuple(call[key].shape[axis] for call in calls), []).append((key, axis))
    groups: dict[tuple[str, int], list[Axes]] = {}
    for equal in by_sizes.values():
        for position in dict.fromkeys(axis for _, axis in equal):
            alike = [at for at in equal if at[1] == position]
            groups[alike[0]] = [alike] if alike == equal else [alike, equal]
    return list(groups.values())


def with_size(arrays: Mapping[str, Array], axes: Axes, size: int) -> Shapes:
    """The shapes of the arrays, with that size on those axes."""
    return {
        key: tuple(size if (key, axis) in axes else old for axis, old in enumerate(array.shape))
        for key, array in arrays.items()
    }


def odd(arrays: Mapping[str, Array], choices: Sequence[Axes]) -> Iterator[Shapes]:
    """An odd size that no other axis has; or else any other size.

    A text may be at its greatest length already, and many networks need multiples of 32.
    """
    key, axis = choices[0][0]
    size, taken = arrays[key].shape[axis], {size for array in arrays.values() for size in array.shape}
    larger = next(n for n in itertools.count(max(size + 1, 3) | 1, 2) if n not in taken)
    for other in (larger, (size - 2) | 1, size + 32, 2 * size):
        if other > 1:
            yield from (with_size(arrays, axes, other) for axes in choices)


def one(arrays: Mapping[str, Array], choices: Sequence[Axes]) -> Iterator[Shapes]:
    key, axis = choices[0][0]
    if arrays[key].shape[axis] != 1:
        yield from (with_size(arrays, axes, 1) for axes in choices)


def resized(arrays: Arrays, groups: Sequence[Sequence[Axes]], resize: Resize, takes: Takes) -> Arrays:
    """The arrays with each group of axes at the first new size that the model takes. If it takes none, themselves."""
    for choices in groups:
        candidates = (repeated_all(arrays, shapes) for shapes in resize(arrays, choices))
        arrays = next(filter(takes, candidates), arrays)
    return arrays


def ever_larger(arrays: Arrays, choices: Sequence[Axes], takes: Takes) -> Iterator[Arrays]:
    """The arrays with one group of axes doubled again and again, for as long as the model takes them."""
    while (larger := resized(arrays, [choices], _doubled, takes)) is not arrays:
        yield (arrays := larger)


def _doubled(arrays: Mapping[str, Array], choices: Sequence[Axes]) -> Iterator[Shapes]:
    key, axis = choices[0][0]
    size = arrays[key].shape[axis]
    for other in (2 * size + 1, 2 * size):
        yield from (with_size(arrays, axes, other) for axes in choices)


def repeated_all(arrays: Mapping[str, Array], shapes: Shapes) -> dict[str, Array]:
    return {key: _repeated(array, shapes[key]) for key, array in arrays.items()}


def _repeated(array: Array, shape: Sequence[int]) -> Array:
    """The array at another shape: cut short, or started over."""
    for axis, size in enumerate(shape):
        array = np.take(array, np.arange(size), axis, mode="wrap")
    return array
