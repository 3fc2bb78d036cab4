"""Calls that `torch.export` would capture badly, and what stands in for them during a capture."""

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode

from tfops.frontend.capture import origins
from tfops.frontend.capture.rewrites import REWRITES

_IN_PLACE = re.compile(r"(?!requires_grad|detach)[a-z]\w*_|__setitem__|__i(add|sub|mul|truediv|pow)__")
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
def without_needless_questions() -> Iterator[None]:
    """Some of PyTorch's Python code asks about data or sizes in ways that no export can follow, and no result needs."""
    attention = torch.nn.functional.scaled_dot_product_attention

    def with_plain_bool(*args: Any, **kwargs: Any) -> torch.Tensor:
        """Models pass `is_causal=length > 1`, which for an unknown length is refused before a mode could see it."""
        if isinstance(kwargs.get("is_causal"), torch.SymBool):
            kwargs["is_causal"] = bool(kwargs["is_causal"])
        return attention(*args, **kwargs)

    def as_told(mask: Any, is_causal: bool | None = None, size: Any = None) -> bool:
        """Whether a mask happens to be causal only chooses a kernel."""
        return bool(is_causal)

    with (
        mock.patch.object(torch.nn.functional, "scaled_dot_product_attention", with_plain_bool),
        mock.patch.object(torch.nn.modules.transformer, "_detect_is_causal_mask", as_told),
        mock.patch.object(torch.distributions.Distribution, "_validate_args", False),
    ):
        yield


class Interception(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.warnings: set[str] = set()
        """Where the converted model's gradients will not be PyTorch's."""
        self._detached: list[torch.Tensor] = []
        """What `detach` and `.data` gave for tensors that have a gradient."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling():  # Inside `torch.cond`, whose tracer would read the code below.
            return func(*args, **kwargs)
        name = getattr(func, "__name__", "")
        self._note_lost_gradient(name, args)
        is_packed = len(args) > 3 and isinstance(args[3], list | tuple)
        if name in _RECURRENT and func is getattr(torch, name) and not is_packed:
            return getattr(torch.ops.tfops, name)(*args, **kwargs)
        # An export would take `x.data` for a constant.
        if func in (torch.Tensor.detach, torch.Tensor.data.__get__):  # type: ignore[attr-defined]
            detached = args[0].detach()
            if args[0].requires_grad:
                self._detached.append(detached)
            return detached
        return REWRITES[func](func, *args, **kwargs) if func in REWRITES else func(*args, **kwargs)

    def _note_lost_gradient(self, name: str, args: Any) -> None:
        if not torch.is_grad_enabled():
            for frame in origins.callers():
                if frame.f_code.co_qualname == "Function.apply" and "cls" in frame.f_locals:
                    kind = frame.f_locals["cls"].__name__
                    self.warnings.add(f"the backward of {kind} is not converted: gradients follow its forward's ops")
                    return
        if not (_IN_PLACE.fullmatch(name) and args and isinstance(args[0], torch.Tensor)):
            return
        target = args[0] if args[0]._base is None else args[0]._base
        if any(target is x for x in self._detached) or (target.requires_grad and not torch.is_grad_enabled()):
            frames = [(frame, frame.f_lineno) for frame in reversed(origins.callers())]
            self.warnings.add(
                f"no gradient passes the change in place at {origins.locate(frames, torch.nn.Module())[1]}\n"
                "To train through it, compute a new tensor instead, such as `weight * mask` or `x + (y - x).detach()`."
            )
