"""Calls that `torch.export` would capture badly, and what stands in for them during a capture."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from tfops.base.progress import show_count
from tfops.base.structure import Nest
from tfops.frontend.capture import origins, patches
from tfops.frontend.capture.export import fake_quantizers
from tfops.frontend.capture.export.decisions import Decisions
from tfops.frontend.capture.export.gradients import GradientWatch
from tfops.frontend.capture.export.rewrites import REWRITES
from tfops.frontend.capture.memory import MemoryWatch
from tfops.frontend.capture.torch_calls import Call

_DATA: Any = torch.Tensor.data
_GRAD_FN: Any = torch.Tensor.grad_fn
_REQUIRES_GRAD: Any = torch.Tensor.requires_grad
_RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")
STANDS_FOR = {f"tfops.{name}.default": f"aten.{name}.input" for name in _RECURRENT} | fake_quantizers.STANDS_FOR
STANDS_FOR["tfops.istft.default"] = "aten.istft.default"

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

torch.library.register_fake(
    f"tfops::{_LIBRARY.define('batched_nms(Tensor boxes, Tensor scores, Tensor idxs, float iou_threshold) -> Tensor')}",
    lambda boxes, *_: boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64),
    lib=_LIBRARY,
)


class Interception(TorchFunctionMode):
    def __init__(self, *, traces_backward: bool, problem: str, decisions: Decisions) -> None:
        super().__init__()
        self.decisions = decisions
        self.gradients = GradientWatch(traces_backward=traces_backward, problem=problem)
        self.memory = MemoryWatch()
        self._calls = itertools.count(1)

    def call(self, module: Callable[[], Nest], inputs: Sequence[torch.Tensor], weights: Sequence[torch.Tensor]) -> Nest:
        self.gradients.watch(inputs)
        with (
            patches.intercepting_custom_functions(self.gradients.apply_custom),
            patches.inference_mode_as_no_grad(),
            patches.batched_nms_as_one_op(),
            self,
        ):
            outputs = module()
        self.memory.note_uses((outputs, inputs, weights))
        return self.gradients.detached_again(outputs)

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.compiler.is_dynamo_compiling():  # Inside `torch.cond`, whose tracer would read the code below.
            return func(*args, **kwargs or {})
        show_count(f"{next(self._calls)} calls of PyTorch")
        call = Call(func, tuple(args), kwargs or {})
        # An export would take `x.data` for a constant, and miss an assignment to it.
        if func in (torch.Tensor.detach, torch.detach, _DATA.__get__):
            return self.gradients.detach(call.tensors[0], is_data=func == _DATA.__get__)
        if func == _DATA.__set__ and (args[0].shape, args[0].dtype) == (args[1].shape, args[1].dtype):
            target = self.gradients.detach(args[0], is_data=True)
            call = Call(torch.Tensor.copy_, (target, args[1].detach()), {})
        elif func is torch.Tensor.register_hook:
            return self.gradients.register_hook(args[0])
        elif func == _REQUIRES_GRAD.__get__ and origins.is_users_call():
            return self.gradients.has_gradient(args[0])
        elif func == _GRAD_FN.__get__ and origins.is_users_call():
            self.gradients.note_grad_fn(args[0])
        elif func in (torch.Tensor.requires_grad_, _REQUIRES_GRAD.__set__):
            self.gradients.note_requires_grad(args[0], args[1] if args[1:] else call.kwargs.get("requires_grad", True))
        result = self.gradients.run(call, _as_captured)
        self.memory.note(call, result)
        self.decisions.note_sizes(result)
        return result


def _as_captured(call: Call) -> Any:
    function, args, kwargs = call.function, call.args, call.kwargs
    is_packed = len(args) > 3 and isinstance(args[3], list | tuple)
    if call.name in _RECURRENT and function is getattr(torch, call.name) and not is_packed:
        return getattr(torch.ops.tfops, call.name)(*args, **kwargs)
    if stand_in := fake_quantizers.STAND_INS.get(function):
        return stand_in(*args, **kwargs)
    return REWRITES[function](function, *args, **kwargs) if function in REWRITES else function(*args, **kwargs)
