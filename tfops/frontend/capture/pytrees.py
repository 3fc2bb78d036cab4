"""An object that is registered as a PyTorch pytree, as a nest of its tensors; and that object again."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from torch.utils import _pytree as pytree

from tfops.base import structure
from tfops.base.calls import Call
from tfops.base.structure import Nest, Position
from tfops.frontend.errors import ConversionError

Form: TypeAlias = tuple[type, Any]
"""An object's class, and all that it holds beside its children."""


def is_object(value: Any) -> bool:
    return type(value) in pytree.SUPPORTED_NODES and type(value) not in (tuple, list, dict)


def opened(value: Any) -> tuple[Nest, Form]:
    """Its children: in a dict if they have names, and else in a list."""
    node = pytree.SUPPORTED_NODES[type(value)]
    children, context = node.flatten_fn(value)
    keys = [key for key, _ in node.flatten_with_keys_fn(value)[0]] if node.flatten_with_keys_fn else []
    names = [getattr(key, "name", getattr(key, "key", None)) for key in keys]
    has_names = bool(names) and all(isinstance(name, str | int) for name in names)
    return dict(zip(names, children, strict=True)) if has_names else list(children), (type(value), context)


@dataclass(frozen=True)
class Objects:
    """Those among the arguments of the first example. A position starts with the name of the parameter."""

    parameters: Sequence[str]
    forms: Mapping[Position, Form]

    @classmethod
    def among(cls, call: Call, parameters: Sequence[str]) -> "Objects":
        forms: dict[Position, Form] = {}
        _map_arguments(lambda value, at: _as_nest(value, at, forms.setdefault), call, parameters)
        return cls(parameters, forms)

    def as_nests(self, call: Call) -> Call:
        """What an object holds beside its tensors is part of the capture, so it must be the same."""

        def check(position: Position, form: Form) -> None:
            # A dict's keys may come in any order, and the layout checks those.
            is_plain = issubclass(form[0], dict) and (position not in self.forms or isinstance(form[1], list))
            if not (is_plain or _are_same(form, self.forms.get(position))):
                raise ValueError(
                    f"{_path(position)} is a {form[0].__name__} that differs from the example in more than its tensors"
                )

        return _map_arguments(lambda value, at: _as_nest(value, at, check), call, self.parameters)

    def rebuilt(self, call: Call, copy: Callable[[Any], Any]) -> Call:
        """`copy` is applied to the tensors of each object."""

        def rebuild(nest: Nest, position: Position, is_inside: bool = False) -> Any:
            if not structure.is_branch(nest):
                return copy(nest) if is_inside and hasattr(nest, "dtype") else nest
            form = self.forms.get(position)
            nest = structure.map_children(lambda at, x: rebuild(x, at, is_inside or form is not None), nest, position)
            if form is None:
                return nest
            children = list(nest.values()) if isinstance(nest, Mapping) else nest
            return pytree.SUPPORTED_NODES[form[0]].unflatten_fn(children, form[1])

        return _map_arguments(rebuild, call, self.parameters) if self.forms else call

    def require_no_counting(self, before: Call, after: Call) -> None:
        """`before` is the call as nests, and `after` has its objects as the module has left them."""
        if not self.forms:
            return
        count = len(structure.leaves(before.arguments))
        now = Objects.among(after, self.parameters)
        changed = [position for position, form in self.forms.items() if not _are_same(form, now.forms.get(position))]
        # One that gains tensors, as an empty cache does, cannot be fed back, and so misleads nobody.
        if changed and len(structure.leaves(now.as_nests(after).arguments)) == count:
            raise ConversionError(
                f"the module changes more than the tensors of {_path(changed[0])}, as by counting in Python, "
                "which no caller of a converted model could see. For a cache, use tfops.generation_signatures."
            )


def _map_arguments(function: Callable[[Any, Position], Any], call: Call, parameters: Sequence[str]) -> Call:
    names = [*parameters, *(f"input_{number}" for number in range(len(call.args)))]
    args = tuple(function(value, (name,)) for name, value in zip(names, call.args, strict=False))
    return Call(args, {name: function(value, (name,)) for name, value in call.kwargs.items()})


def _as_nest(value: Any, position: Position, on_object: Callable[[Position, Form], Any]) -> Nest:
    if is_object(value):
        value, form = opened(value)
        on_object(position, form)
    if not structure.is_branch(value):
        return value
    return structure.map_children(lambda at, child: _as_nest(child, at, on_object), value, position)


def _are_same(form: Form, other: Form | None) -> bool:
    """They may hold arrays, which `==` does not compare as a whole."""
    try:
        np.testing.assert_equal(form, other)
    except AssertionError:
        return False
    return True


def _path(position: Position) -> str:
    return structure.format_path(position[0], position[1:])
