"""Every patch of PyTorch, each with its reason. Each lasts for one `with` block.

No other module replaces a function, a flag or an attribute of PyTorch's. Where a patch needs the logic of its caller,
it takes a callback. For each, `graph_tests/frontend/test_patches.py` shows what PyTorch does with it and without it.
"""

import collections
import contextlib
import functools
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import FrameType
from typing import Any, TypeAlias
from unittest import mock

import torch
from torch.autograd.function import _SingleLevelFunction
from torch.export import ExportedProgram
from torch.fx.experimental import _config
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils.hooks import RemovableHandle

from tfops.frontend.capture import origins

Patch: TypeAlias = contextlib.AbstractContextManager[Any]


# While the module runs eagerly.


@contextlib.contextmanager
def without_fast_attention() -> Iterator[None]:
    """That path of `nn.TransformerEncoder` writes zeros at padded positions, which no export does."""
    was_enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_enabled)


def with_idle_hooks() -> Patch:
    """The module is run without gradients, where PyTorch would refuse a hook on a tensor."""
    register: Callable[..., Any] = torch.Tensor.register_hook

    def register_hook(x: torch.Tensor, hook: Callable[..., Any]) -> Any:
        is_idle = not (x.requires_grad or torch.is_grad_enabled())
        return RemovableHandle(collections.OrderedDict()) if is_idle else register(x, hook)

    return mock.patch.object(torch.Tensor, "register_hook", register_hook)


def watching_hooks(on_hook: Callable[[], None]) -> Patch:
    """A hook on a tensor changes the backward pass, but is no op and leaves no node in that pass."""
    register: Callable[..., Any] = torch.Tensor.register_hook

    def register_hook(x: torch.Tensor, hook: Callable[..., Any]) -> Any:
        on_hook()
        return register(x, hook)

    return mock.patch.object(torch.Tensor, "register_hook", register_hook)


# While it is exported: sizes and values.


def allowing_sizes_below_two() -> Patch:
    """PyTorch takes every unknown size to be at least 2, and decides a branch on that without a guard."""
    return _config.patch(backed_size_oblivious=True)  # type: ignore[attr-defined]


def answering_questions(answer: Callable[[list[FrameType], ShapeEnv, Any, Callable[[], Any]], Any]) -> Patch:
    """Each question about an unknown size leaves a guard, even one that only chooses a kernel; and none says who asked.

    `answer` gets the frames that ask, the environment of shapes, the question's node, and PyTorch's own way to answer.
    """
    evaluate = ShapeEnv.evaluate_sym_node

    def evaluate_sym_node(shapes: ShapeEnv, node: Any, *args: Any, **kwargs: Any) -> Any:
        return answer(origins.callers(), shapes, node, lambda: evaluate(shapes, node, *args, **kwargs))

    return mock.patch.object(ShapeEnv, "evaluate_sym_node", evaluate_sym_node)


def watching_fixed_sizes(on_fixed: Callable[[list[FrameType], list[str]], None]) -> Patch:
    """An export fixes an unknown size in silence. `on_fixed` gets the frames that do it, and the names of the size."""
    replace = ShapeEnv._set_replacement

    def set_replacement(shapes: ShapeEnv, symbol: Any, value: Any, *args: Any) -> None:
        if value.is_Integer:
            on_fixed(origins.callers(), [source.name for source in shapes.var_to_sources.get(symbol, ())])
        replace(shapes, symbol, value, *args)

    return mock.patch.object(ShapeEnv, "_set_replacement", set_replacement)


def with_symbolic_is_causal() -> Patch:
    """Models pass `is_causal=length > 1`, which for an unknown length is refused before a mode could see it."""
    attention = torch.nn.functional.scaled_dot_product_attention

    def with_plain_bool(*args: Any, **kwargs: Any) -> torch.Tensor:  # `guards` knows this frame by its name.
        if isinstance(kwargs.get("is_causal"), torch.SymBool):
            kwargs["is_causal"] = bool(kwargs["is_causal"])
        return attention(*args, **kwargs)

    return mock.patch.object(torch.nn.functional, "scaled_dot_product_attention", with_plain_bool)


def without_detecting_causal_masks() -> Patch:
    """`nn.Transformer` reads a mask's values, which no export can. Whether it is causal only chooses a kernel."""

    def as_told(mask: Any, is_causal: bool | None = None, size: Any = None) -> bool:
        return bool(is_causal)

    return mock.patch.object(torch.nn.modules.transformer, "_detect_is_causal_mask", as_told)


def without_validating_distributions() -> Patch:
    """A distribution reads the values of its arguments to check them, which no export can and no result needs."""
    return mock.patch.object(torch.distributions.Distribution, "_validate_args", False)


@contextlib.contextmanager
def replacing_fake_quantizers(forwards: Mapping[type, Callable[..., Any]]) -> Iterator[None]:
    """A fake quantiser and its observer branch on the values of their buffers, which no export can.

    `forwards` has another `forward` for each class. It gets the module, PyTorch's own `forward` and the input.
    """
    with (
        mock.patch("torch.ao.quantization.observer.check_min_max_valid", return_value=True),
        contextlib.ExitStack() as undo,
    ):
        for kind, forward in forwards.items():
            own = vars(kind)["forward"]
            undo.enter_context(mock.patch.object(kind, "forward", functools.partialmethod(forward, own)))
        yield


@contextlib.contextmanager
def batched_nms_as_one_op() -> Iterator[None]:
    """For many boxes, torchvision's `batched_nms` loops over the categories that it finds, which no export can.

    Its code is exchanged and not its name, since a model may have imported the function itself.
    """

    def one_op(boxes: Any, scores: Any, idxs: Any, iou_threshold: float) -> Any:
        return torch.ops.tfops.batched_nms(boxes, scores, idxs, iou_threshold)

    function = getattr(sys.modules.get("torchvision.ops.boxes"), "batched_nms", one_op)
    code, function.__code__ = function.__code__, one_op.__code__
    try:
        yield
    finally:
        function.__code__ = code


# While it is exported: gradients and source lines.


def intercepting_custom_functions(apply: Callable[..., Any]) -> Patch:
    """An export records the forward of an `autograd.Function` as plain ops, and loses its backward.

    `apply` gets the function's class, PyTorch's own way to apply it, and the arguments.
    """

    def intercept(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        plainly = torch._C._FunctionBase.__dict__["apply"].__get__(None, function)
        return apply(function, plainly, *args, **kwargs)

    # `Function.apply` hands over to this class, so one that was bound before the capture comes here too.
    return mock.patch.object(_SingleLevelFunction, "apply", classmethod(intercept))


def inference_mode_as_no_grad() -> Patch:
    """An export records `no_grad`, but not `inference_mode`, which stops a gradient too."""
    enter = torch.inference_mode.__enter__

    def enter_as_no_grad(mode: Any) -> None:
        if not mode.mode:
            return enter(mode)
        mode._inference_mode_context = torch.no_grad()
        return mode._inference_mode_context.__enter__()

    return mock.patch.object(torch.inference_mode, "__enter__", enter_as_no_grad)


def choosing_frames(choose: Callable[[traceback.StackSummary], Iterable[traceback.FrameSummary]]) -> Patch:
    """By itself an export keeps only the frames named `forward`, so the line in a function would be lost."""

    def filter_frames(tracer: Any, frames: traceback.StackSummary) -> traceback.StackSummary:
        return traceback.StackSummary.from_list(choose(frames))

    return mock.patch.object(torch.fx.proxy.TracerBase, "_filter_traceback_frames", filter_frames)


# While an exported program is decomposed.


def without_stored_guards(program: ExportedProgram) -> Patch:
    """Decomposing would run the program's guards again, and so make them anew with no trace of their origin."""
    return mock.patch.object(program, "_guards_code", [])


def with_marks(node: torch.fx.Node, marks: Iterable[str]) -> Patch:
    """Decomposing forgets `no_grad` and `autocast`, but hands a node's custom metadata on to its parts."""
    return mock.patch.dict(node.meta, custom=dict.fromkeys(marks, True))


@contextlib.contextmanager
def detach_as_alias(node: torch.fx.Node) -> Iterator[None]:
    """Decomposing drops a `detach_`, which leaves no node to hold its marks. It keeps an `alias`."""
    detach, node.target = node.target, torch.ops.aten.alias.default
    try:
        yield
    finally:
        node.target = detach


def interpreted(region: torch.fx.GraphModule) -> Patch:
    """Decomposing runs a region of `no_grad` or `autocast` as code, where its nodes would lose their marks."""
    return mock.patch.object(region, "forward", lambda *args: torch.fx.Interpreter(region).run(*args))
