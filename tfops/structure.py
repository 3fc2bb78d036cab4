"""Nests of tuples, lists, dicts and named tuples, with None anywhere, and the flat keys of their leaves.

A *layout* is a nest whose leaves are keys. `flatten` and `unflatten` use one to carry a nest across a flat border.
"""

import functools
import operator
from collections.abc import Callable, Container, Iterator, Mapping
from typing import Any, TypeAlias

__all__: list[str] = []

Nest: TypeAlias = Any
Position: TypeAlias = tuple[Any, ...]

MAX_DEPTH = 100


def is_branch(nest: Nest) -> bool:
    return isinstance(nest, tuple | list | Mapping)


def is_named_tuple(nest: Nest) -> bool:
    return isinstance(nest, tuple) and hasattr(nest, "_fields")


def _children(branch: Nest, position: Position) -> dict[Any, Nest]:
    if len(position) >= MAX_DEPTH:
        raise ValueError(f"the nest is deeper than {MAX_DEPTH} levels")
    return dict(branch) if isinstance(branch, Mapping) else dict(enumerate(branch))


def map_with_position(function: Callable[[Position, Any], Any], nest: Nest, position: Position = ()) -> Nest:
    """Rebuild `nest` with `function(position, leaf)` in place of each leaf that is not None."""
    if not is_branch(nest):
        return None if nest is None else function(position, nest)
    children = _children(nest, position)
    mapped = {step: map_with_position(function, child, (*position, step)) for step, child in children.items()}
    if isinstance(nest, Mapping):
        return mapped
    if is_named_tuple(nest):
        return nest._make(mapped.values())
    return tuple(mapped.values()) if isinstance(nest, tuple) else list(mapped.values())


def map_leaves(function: Callable[[Any], Any], nest: Nest) -> Nest:
    return map_with_position(lambda _, leaf: function(leaf), nest)


def leaves(nest: Nest) -> dict[Position, Any]:
    """The leaves that are not None, in order, by position."""
    found: dict[Position, Any] = {}
    map_with_position(found.setdefault, nest)
    return found


def spell(root: str, position: Position) -> str:
    """A position as Python would index it: `output[1]['logits']`."""
    return root + "".join(f"[{step!r}]" for step in position)


def _describe(nest: Nest) -> str:
    if isinstance(nest, Mapping):
        return f"a dict with keys {sorted(nest, key=repr)}"
    if is_branch(nest):
        return f"a sequence of {len(nest)}"
    return "None" if nest is None else "a tensor"


def _is_literal(nest: Nest) -> bool:
    scalars = (bool, int, float, complex, bytes, str)
    return isinstance(nest, list) and all(type(leaf) in scalars for leaf in leaves(nest).values())


def difference(layout: Nest, nest: Nest, position: Position = ()) -> tuple[Position, str, str] | None:
    """Where a nest first departs from a layout, if it does, and what the layout and the nest hold there.

    A list equals a tuple, dict order is ignored, and a list such as `[[1, 2], [3, 4]]` may stand for one tensor.
    """
    if isinstance(layout, str) and _is_literal(nest):
        return None
    if _describe(layout) != _describe(nest):
        return position, _describe(layout), _describe(nest)
    children = _children(layout, position).items() if is_branch(layout) else ()
    return next(filter(None, (difference(child, nest[step], (*position, step)) for step, child in children)), None)


def flatten(layout: Nest, nest: Nest, root: str) -> dict[str, Any]:
    """The leaves of `nest` by their keys in `layout`. `root` is what an error calls the nest."""
    if found := difference(layout, nest):
        position, expected, actual = found
        raise ValueError(f"{spell(root, position)} is {actual}, expected {expected}")
    return {key: functools.reduce(operator.getitem, position, nest) for position, key in leaves(layout).items()}


def unflatten(layout: Nest, values: Mapping[str, Any]) -> Nest:
    return map_leaves(values.__getitem__, layout)


def numbered(count: int) -> list[str]:
    """0 to count - 1, padded with zeros so that sorting them as text keeps their order."""
    return [str(index).zfill(len(str(count - 1))) for index in range(count)]


def words(nest: Nest, position: Position) -> Iterator[str]:
    """One word for each step of a position: a dict's key, a named tuple's field or a padded index."""
    for step in position:
        if isinstance(nest, Mapping):
            yield str(step)
        else:
            yield nest._fields[step] if is_named_tuple(nest) else str(step).zfill(len(str(len(nest) - 1)))
        nest = nest[step]


def unique(name: str, taken: Container[str]) -> str:
    """`name`, with a number added if its lower case is among `taken`. TensorFlow ignores the case of argument names."""
    candidate, number = name, 1
    while candidate.lower() in taken:
        number += 1
        candidate = f"{name}_{number}"
    return candidate


def make_layout(nest: Nest, name_of: Callable[[Position, Any], str]) -> Nest:
    """A layout for `nest`, with keys from `name_of(position, leaf)`, made distinct."""
    taken: set[str] = set()

    def key(position: Position, leaf: Any) -> str:
        name = unique(name_of(position, leaf), taken)
        taken.add(name.lower())
        return name

    return map_with_position(key, nest)


def output_layout(outputs: Nest) -> Nest:
    """Keys for a result: its own dict keys or fields at the top, else `output`, `output_0`, `output_1_logits`."""
    has_names = isinstance(outputs, Mapping) or is_named_tuple(outputs)
    root = [] if has_names else ["output"]
    return make_layout(outputs, lambda position, _: "_".join([*root, *words(outputs, position)]) or "output")
