"""What the watchers of a capture need to know of a call to one of PyTorch's functions."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

_IN_PLACE = re.compile(r"(?!requires_grad|detach)[a-z]\w*_|__setitem__|__i(?!nt|nvert|ndex|ter|nit)[a-z]+__")


@dataclass(frozen=True)
class Call:
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", "")

    @property
    def tensors(self) -> list[torch.Tensor]:
        return list(tensors_in((self.args, self.kwargs)))

    @property
    def target(self) -> torch.Tensor | None:
        """The tensor that it changes in place."""
        if "out" in self.kwargs:
            return next(tensors_in(self.kwargs["out"]), None)
        if self.kwargs.get("inplace") or _IN_PLACE.fullmatch(self.name.partition(".")[0]):
            return next(iter(self.tensors), None)
        return None


def tensors_in(nest: Any) -> Iterator[torch.Tensor]:
    return (leaf for leaf in tree_leaves(nest) if isinstance(leaf, torch.Tensor))
