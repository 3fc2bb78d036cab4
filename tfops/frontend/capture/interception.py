"""Calls that `torch.export` would capture badly, and what stands in for them during a capture."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode

from tfops.frontend.capture import origins

_RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")
STANDS_FOR = {f"tfops.{name}.default": f"aten.{name}.input" for name in _RECURRENT}

# PyTorch works out the shapes of a recurrent layer by running its loop, which fixes the length. These ops only tell.
_LIBRARY = torch.library.Library("tfops", "FRAGMENT")


def _recurrent_shapes(x: torch.Tensor, state: Any, *options: Any) -> tuple[torch.Tensor, ...]:
    states = state if isinstance(state, list | tuple) else [state]
    is_bidirectional = options[5]
    features = states[0].shape[-1] * (2 if is_bidirectional else 1)
    return x.new_empty([*x.shape[:2], features]), *(each.new_empty(each.shape) for each in states)


for _name in _RECURRENT:
    _LIBRARY.define(str(getattr(torch.ops.aten, _name).input._schema).replace(f"aten::{_name}.input", _name))
    torch.library.register_fake(f"tfops::{_name}", _recurrent_shapes, lib=_LIBRARY)


@contextlib.contextmanager
def taking_symbolic_causality() -> Iterator[None]:
    """Models pass `is_causal=length > 1`, which for an unknown length is refused before a mode could see it."""
    attention = torch.nn.functional.scaled_dot_product_attention

    def with_plain_bool(*args: Any, **kwargs: Any) -> torch.Tensor:
        if isinstance(kwargs.get("is_causal"), torch.SymBool):
            kwargs["is_causal"] = bool(kwargs["is_causal"])
        return attention(*args, **kwargs)

    with mock.patch.object(torch.nn.functional, "scaled_dot_product_attention", with_plain_bool):
        yield


class Interception(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.custom_backwards: set[str] = set()
        """The names of the `torch.autograd.Function`s that ran."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.compiler.is_dynamo_compiling():  # Inside `torch.cond`, whose tracer would read the code below.
            return func(*args, **(kwargs or {}))
        if not torch.is_grad_enabled():
            self._note_custom_backward()
        name = getattr(func, "__name__", "")
        is_packed = len(args) > 3 and isinstance(args[3], list | tuple)
        if name in _RECURRENT and func is getattr(torch, name) and not is_packed:
            return getattr(torch.ops.tfops, name)(*args, **(kwargs or {}))
        if func is torch.istft:  # Its C++ form fixes the length.
            return torch._refs.istft(*args, **(kwargs or {}))
        if func == torch.Tensor.data.__get__:  # type: ignore[attr-defined]  # An export takes it for a constant.
            return args[0].detach()
        return func(*args, **(kwargs or {}))

    def _note_custom_backward(self) -> None:
        for frame in origins.callers():
            if frame.f_code.co_qualname == "Function.apply" and "cls" in frame.f_locals:
                self.custom_backwards.add(frame.f_locals["cls"].__name__)
