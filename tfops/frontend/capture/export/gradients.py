"""Capture the steps whose gradient is not that of their ops, which `torch.export` would take for ordinary ones.

A change in place that autograd does not see passes the gradient on, and a custom backward is traced beside its forward.
For anything else the converted model gets a `problem`, which it raises when it is asked for a gradient.
"""

import collections
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.autograd.function import FunctionCtx, _is_setup_context_defined
from torch.nn.modules import module as modules
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_map_only
from torch.utils.checkpoint import CheckpointFunction
from torch.utils.hooks import RemovableHandle
from torch.utils.weak import WeakIdKeyDictionary

from tfops.base.snapshot import Snapshot, global_random_state
from tfops.frontend.capture import origins
from tfops.frontend.capture.subject import Subject
from tfops.frontend.capture.torch_calls import Call, tensors_in

_LIBRARY = torch.library.Library("tfops", "FRAGMENT")
_MARKERS: dict[str, Callable[..., Any]] = {
    "with_gradient_of(Tensor value, Tensor before) -> Tensor": lambda value, _: torch.empty_like(value),
    # It stands for a tensor that only the backward pass has.
    "given_later(Tensor like) -> Tensor": torch.empty_like,
    "with_backward(Tensor[] outputs, Tensor[] inputs, Tensor[] given, Tensor[] gradients) -> Tensor[]": (
        lambda outputs, *_: list(map(torch.empty_like, outputs))
    ),
}
for _schema, _shapes in _MARKERS.items():
    torch.library.register_fake(f"tfops::{_LIBRARY.define(_schema)}", _shapes, lib=_LIBRARY)


def known_problem(root: Subject) -> str:
    """About what was registered or computed before the call."""
    if root.derived_attributes:
        return f"{root.derived_attributes[0]} was computed from a weight before the call: compute it in forward"
    if modules._global_backward_hooks or modules._global_backward_pre_hooks:
        return "a global backward hook is not converted"
    for module in root.modules():
        if module._backward_hooks or module._backward_pre_hooks:
            return f"the backward hook of a {type(module).__name__} is not converted"
        if any(parameter._backward_hooks for parameter in module.parameters(recurse=False)):
            return f"the hook on a parameter of a {type(module).__name__} is not converted"
    return ""


@dataclass(frozen=True)
class _Detached:
    """A tensor that shares the memory of one with a gradient, and has none itself."""

    source: torch.Tensor
    version: int
    is_data: bool
    """Whether it came from `.data`, whose changes autograd does not even count."""


class _Context(FunctionCtx):
    """What a custom function's forward leaves for its backward."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self.to_save = self.dirty_tensors = self.non_differentiable = ()

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        return tuple(self.to_save)


class GradientWatch:
    """An example does not require a gradient, so this follows by itself which tensors would have one."""

    def __init__(self, *, traces_backward: bool, problem: str) -> None:
        self.problem = problem
        self.met_backward = False
        self._traces_backward = traces_backward
        self._is_in_backward = False
        self._with_gradient = WeakIdKeyDictionary()
        self._used = WeakIdKeyDictionary()
        self._detached = WeakIdKeyDictionary()

    def watch(self, tensors: Any) -> None:
        for x in tensors_in(tensors):
            if x.is_floating_point() or x.is_complex():
                self._with_gradient[x] = True

    def has_gradient(self, value: Any) -> bool:
        return isinstance(value, torch.Tensor) and (value in self._with_gradient or value.requires_grad)

    def detach(self, x: torch.Tensor, *, is_data: bool) -> torch.Tensor:
        detached = x.detach()
        if self.has_gradient(_base_of(x)) or _base_of(x) in self._detached:
            self._detached[detached] = _Detached(x, x._version, is_data)
        return detached

    def detached_again(self, nest: Any, but: torch.Tensor | None = None) -> Any:
        """After a change in place, an export makes each view anew from the changed tensor, and forgets `detach`."""

        def again(x: torch.Tensor) -> torch.Tensor:
            known = self._detached.get(x) or self._detached.get(_base_of(x))
            is_stale = known is not None and known.version != x._version and x is not but
            return self.detach(x, is_data=known.is_data) if is_stale else x

        is_needed = self._detached and any(again(x) is not x for x in tensors_in(nest))
        return tree_map_only(torch.Tensor, again, nest) if is_needed else nest

    def register_hook(self, x: torch.Tensor) -> RemovableHandle:
        if self.has_gradient(x):
            self._give_up(f"the hook in {origins.file_and_line(origins.present_line())} is not converted")
        return RemovableHandle(collections.OrderedDict())

    def note_grad_fn(self, x: torch.Tensor) -> None:
        if self.has_gradient(x):
            self._give_up(f"the use of grad_fn in {origins.file_and_line(origins.present_line())} is not converted")

    def note_requires_grad(self, x: torch.Tensor, requires_grad: bool) -> None:
        if isinstance(x, torch.nn.Parameter) and x.requires_grad != requires_grad:
            where = origins.file_and_line(origins.present_line())
            self._give_up(f"the change of requires_grad in {where} is not converted: make it before converting")

    def run(self, call: Call, function: Callable[[Call], Any]) -> Any:
        target = call.target
        args, kwargs = self.detached_again((call.args, call.kwargs), but=target)
        call = replace(call, args=args, kwargs=kwargs)
        if target is not None and (changed := self._changed_unseen(target)) is not None:
            return self._with_same_gradient(changed, lambda: function(call))
        result = function(call)
        sources = list(filter(self.has_gradient, call.tensors))
        results = [*tensors_in(result), *([] if target is None else [target, _base_of(target)])]
        if sources and results and torch.is_grad_enabled():
            self.watch([] if call.name.endswith("_like") or call.name.startswith("new_") else results)
            self._used.update(dict.fromkeys(map(_base_of, sources), True))
        elif sources:
            for view in (x for x in tensors_in(result) if x._base is not None and x is not target):
                self._detached[view] = _Detached(_base_of(view), view._version, is_data=False)
        return result

    def _changed_unseen(self, target: torch.Tensor) -> torch.Tensor | None:
        """The tensor with a gradient that a change of `target` changes without autograd's record."""
        changed, is_recorded, is_data = _base_of(target), torch.is_grad_enabled(), False
        while known := self._detached.get(changed):
            changed, is_recorded, is_data = _base_of(known.source), False, is_data or known.is_data
        if is_recorded or not self.has_gradient(changed):
            return None
        if is_data and (changed in self._used or not isinstance(changed, torch.nn.Parameter)):
            # PyTorch's backward pass then reads the new values, wherever it had saved the old ones.
            where = origins.file_and_line(origins.present_line())
            self._give_up(f"the change through .data in {where} is not converted: compute a new tensor there")
            return None
        return changed

    def _with_same_gradient(self, changed: torch.Tensor, change: Callable[[], Any]) -> Any:
        with torch.enable_grad():
            before = changed.clone()
        result = change()
        with torch.enable_grad():
            changed.detach().copy_(torch.ops.tfops.with_gradient_of(changed, before))
        return result

    def apply_custom(self, function: Any, plainly: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Stands in for `function.apply`, which is `plainly`."""
        if not (torch.is_grad_enabled() and any(map(self.has_gradient, (*args, *kwargs.values())))):
            with torch.no_grad():
                return plainly(*args, **kwargs)
        if function is CheckpointFunction:  # It only saves memory.
            return args[0](*args[2:])
        self.met_backward = True
        if self._traces_backward and not (self._is_in_backward or self.problem or kwargs):
            return self._traced(function, args)
        self._give_up(f"the backward of {function.__name__} could not be traced")
        return plainly(*args, **kwargs)

    def _traced(self, function: Any, args: Sequence[Any]) -> Any:
        context = _Context(tuple(map(self.has_gradient, args)))
        with torch.no_grad():
            if _is_setup_context_defined(function.setup_context):
                returned = function.forward(*args)
                function.setup_context(context, args, returned)
            else:
                returned = function.forward(context, *args)
        if context.dirty_tensors:
            raise NotImplementedError(f"{function.__name__} changes its input in place")
        results = list(returned) if isinstance(returned, tuple) else [returned]
        places = [
            place
            for place, y in enumerate(results)
            if isinstance(y, torch.Tensor)
            and (y.is_floating_point() or y.is_complex())
            and not any(y is other for other in context.non_differentiable)
        ]
        if not places:
            return returned
        outputs = [results[place].detach() for place in places]
        incoming, finals = ([torch.ops.tfops.given_later(y) for y in outputs] for _ in range(2))
        # A saved output has this very function for its gradient, which a second derivative follows.
        final_of = {id(results[place]): y for place, y in zip(places, finals, strict=True)}
        context.to_save = tuple(x if any(x is arg for arg in args) else final_of.get(id(x), x) for x in context.to_save)
        by_place = dict(zip(places, incoming, strict=True))
        of_results = [by_place.get(place, _no_gradient(y)) for place, y in enumerate(results)]

        self.watch((incoming, finals))
        pairs = zip(args, self._backward(function, context, of_results), strict=False)
        reached = [(x, g.sum_to_size(x.shape).to(x.dtype)) for x, g in pairs if self.has_gradient(x) and g is not None]
        inputs, gradients = [x for x, _ in reached], [gradient for _, gradient in reached]
        marked = torch.ops.tfops.with_backward(outputs, inputs, [*incoming, *finals], gradients)
        self.watch(marked)
        for place, y in zip(places, marked, strict=True):
            results[place] = y
        return tuple(results) if isinstance(returned, tuple) else results[0]

    def _backward(self, function: Any, context: _Context, of_results: Sequence[Any]) -> Sequence[Any]:
        backward = function.vjp if function.backward is torch.autograd.Function.backward else function.backward
        with torch._C.DisableTorchFunction(), _disable_current_modes():
            before = Snapshot(backward, through_code=True)
        random_state, self._is_in_backward = global_random_state(), True
        try:
            gradients = backward(context, *of_results)
        finally:
            self._is_in_backward = False
            with torch._C.DisableTorchFunction(), _disable_current_modes():
                changed_slots, _ = before.changes()
                before.restore()
        if changed_slots:
            raise NotImplementedError(f"the backward of {function.__name__} keeps state")
        if global_random_state() != random_state:
            raise NotImplementedError(f"the backward of {function.__name__} draws random numbers outside PyTorch")
        return gradients if isinstance(gradients, tuple) else [gradients]

    def _give_up(self, problem: str) -> None:
        self.problem = self.problem or problem


def _base_of(x: torch.Tensor) -> torch.Tensor:
    return x if x._base is None else x._base


def _no_gradient(result: Any) -> torch.Tensor | None:
    return torch.zeros_like(result) if isinstance(result, torch.Tensor) else None
