"""Flatten nested structures into dicts, and rebuild them.

As in `tf.nest`, a `Nest` is any nesting of tuples, lists, dicts and named tuples. Unlike there, None is not a leaf,
and a dict keeps its order. A *layout* is a structure whose leaves are string keys: the layout `("a", [None, "b"])`
turns `(1, [None, 2])` into `{"a": 1, "b": 2}` and back. A *position* is the tuple of indices that leads to a leaf.
"""

import functools
import operator
import re
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

__all__: list[str] = []

Nest: TypeAlias = Any
Position: TypeAlias = tuple[Any, ...]

MAX_DEPTH = 100


@dataclass(frozen=True)
class Constant:
    """A Python value that is part of a trace. Like None, it has a place in a structure but is not a leaf."""

    value: Any

    def matches(self, given: Any) -> bool:
        value = given.value if isinstance(given, Constant) else given
        return is_python_constant(value) and (value == self.value or repr(value) == repr(self.value))  # NaN too.


class Keywords(dict[str, Any]):
    """The keyword arguments of a call, as the last of its arguments."""


def is_python_constant(value: Any) -> bool:
    return isinstance(value, bool | int | float | str)


def split_keywords(arguments: Sequence[Nest]) -> tuple[tuple[Nest, ...], dict[str, Nest]]:
    if arguments and isinstance(arguments[-1], Keywords):
        return tuple(arguments[:-1]), dict(arguments[-1])
    return tuple(arguments), {}


def join_keywords(args: Sequence[Nest], kwargs: Mapping[str, Nest] | None) -> tuple[Nest, ...]:
    return (*args, Keywords(kwargs)) if kwargs else tuple(args)


def plain_arguments(arguments: Sequence[Nest]) -> tuple[tuple[Nest, ...], dict[str, Nest]]:
    """The `args` and `kwargs` with which to call a function."""
    return split_keywords(without_wrappers(tuple(arguments)))


def has_constants(nest: Nest) -> bool:
    if is_branch(nest):
        return any(map(has_constants, _children(nest, ()).values()))
    return isinstance(nest, Constant)


def without_wrappers(nest: Nest) -> Nest:
    """Replace each `Constant` by its value."""
    if isinstance(nest, Constant):
        return nest.value
    if not is_branch(nest):
        return nest
    return _rebuilt(nest, {step: without_wrappers(child) for step, child in _children(nest, ()).items()})


def with_constants(layout: Nest, arguments: Sequence[Nest]) -> tuple[Nest, ...]:
    """Add the constant arguments that the layout has and the call leaves out."""
    expected_args, expected_kwargs = split_keywords(layout)
    args, kwargs = split_keywords(arguments)
    trailing = expected_args[len(args) :]
    if has_constants(trailing) and not leaves(trailing):
        args += trailing
    left_out = {name: nest for name, nest in expected_kwargs.items() if name not in kwargs and not leaves(nest)}
    return join_keywords(args, kwargs | left_out)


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
    if nest is None or isinstance(nest, Constant):
        return nest
    if not is_branch(nest):
        return function(position, nest)
    return map_children(lambda at, child: map_with_position(function, child, at), nest, position)


def map_children(function: Callable[[Position, Nest], Any], branch: Nest, position: Position) -> Nest:
    """Rebuild one level, with `function(position, child)` in place of each child."""
    children = _children(branch, position)
    return _rebuilt(branch, {step: function((*position, step), child) for step, child in children.items()})


def _rebuilt(branch: Nest, children: dict[Any, Nest]) -> Nest:
    if isinstance(branch, Mapping):
        return Keywords(children) if isinstance(branch, Keywords) else children
    if is_named_tuple(branch):
        return branch._make(children.values())
    return tuple(children.values()) if isinstance(branch, tuple) else list(children.values())


def map_leaves(function: Callable[[Any], Any], nest: Nest) -> Nest:
    return map_with_position(lambda _, leaf: function(leaf), nest)


def leaves(nest: Nest) -> dict[Position, Any]:
    """The leaves that are not None, in order, by position."""
    found: dict[Position, Any] = {}
    map_with_position(found.setdefault, nest)
    return found


def format_path(root: str, position: Position) -> str:
    """A position as Python would index it: `output[1]['logits']`."""
    return root + "".join(f"[{step!r}]" for step in position)


def _describe(nest: Nest) -> str:
    if isinstance(nest, Mapping):
        return f"a dict with keys {sorted(nest, key=repr)}"
    if is_branch(nest):
        return f"a sequence of {len(nest)}"
    if isinstance(nest, Constant):
        return f"the constant {nest.value!r}"
    return "None" if nest is None else "a tensor"


def _is_literal(nest: Nest) -> bool:
    scalars = (bool, int, float, complex, bytes, str)
    return isinstance(nest, list) and all(type(leaf) in scalars for leaf in leaves(nest).values())


def difference(layout: Nest, nest: Nest, position: Position = ()) -> tuple[Position, str, str] | None:
    """The first position at which `nest` differs from `layout`, and what each has there. None if they agree.

    A list equals a tuple, dict order is ignored, and a list such as `[[1, 2], [3, 4]]` may stand for one tensor.
    """
    if isinstance(layout, str) and _is_literal(nest):
        return None
    if isinstance(layout, Constant):
        actual = repr(nest) if is_python_constant(nest) else _describe(nest)
        return None if layout.matches(nest) else (position, _describe(layout), actual)
    if _describe(layout) != _describe(nest):
        return position, _describe(layout), _describe(nest)
    if is_branch(layout):
        for step, child in _children(layout, position).items():
            if found := difference(child, nest[step], (*position, step)):
                return found
    return None


def flatten(layout: Nest, nest: Nest, root: str) -> dict[str, Any]:
    """The leaves of `nest` by their keys in `layout`. `root` is its name in an error message."""
    if found := difference(layout, nest):
        position, expected, actual = found
        raise ValueError(f"{format_path(root, position)} is {actual}, expected {expected}")
    return {key: functools.reduce(operator.getitem, position, nest) for position, key in leaves(layout).items()}


def unflatten(layout: Nest, values: Mapping[str, Any]) -> Nest:
    return map_leaves(values.__getitem__, layout)


def numbered(count: int) -> list[str]:
    """0 to count - 1, padded with zeros so that sorting them as text keeps their order."""
    return [_padded(index, count) for index in range(count)]


def _padded(index: int, count: int) -> str:
    return str(index).zfill(len(str(count - 1)))


def words(nest: Nest, position: Position) -> Iterator[str]:
    """One word for each step of a position: a dict's key, a named tuple's field or a padded index."""
    for step in position:
        if isinstance(nest, Mapping):
            yield str(step)
        else:
            yield nest._fields[step] if is_named_tuple(nest) else _padded(step, len(nest))
        nest = nest[step]


def unique(name: str, taken: Container[str]) -> str:
    """`name`, with a number added if its lower case is among `taken`. TensorFlow ignores the case of argument names."""
    candidate, number = name, 1
    while candidate.lower() in taken:
        number += 1
        candidate = f"{name}_{number}"
    return candidate


def as_input_key(name: str) -> str:
    """An input's key also names a placeholder and a keyword argument."""
    name = re.sub(r"\W", "_", name, flags=re.ASCII)
    return name if name[0].isalpha() and name != "self" else f"input_{name.lstrip('_')}"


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
