"""Other ways to write some of PyTorch's functions, for a capture: as they are, they would fix an unknown size.

Each takes the function and its arguments.
"""

import contextlib
import functools
import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.nn import functional

from tfops.frontend.capture.export import istft
from tfops.frontend.capture.export.decisions import unknown_sizes
from tfops.frontend.capture.torch_calls import tensors_in

Function = Callable[..., Any]

_POOL_DEFAULTS = {"stride": "None", "padding": "0", "dilation": "1", "ceil_mode": "False", "return_indices": "False"}
"""As text, because comparing an unknown size with a number would put a guard on it."""


def _linspace(function: Function, start: Any, end: Any, steps: Any, **options: Any) -> Any:
    dtype = options.get("dtype") or torch.get_default_dtype()
    if not (isinstance(steps, torch.SymInt) and dtype.is_floating_point):
        return function(start, end, steps, **options)
    positions = torch.arange(steps, dtype=torch.float64)  # type: ignore[call-overload]  # Its types omit SymInt.
    fractions = positions / torch.sym_max(steps - 1, 1)
    return (start * (1 - fractions) + end * fractions).to(dtype)


def _tensor_split(function: Function, x: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    if not (args and isinstance(args[0], int) and args[0] > 0 and x.ndim):
        return function(x, *args, **kwargs)
    count = args[0]
    dim = args[1] if len(args) > 1 else kwargs.get("dim", 0)
    length, longer = x.shape[dim] // count, x.shape[dim] % count
    starts = [index * length + torch.sym_min(index, longer) for index in range(count + 1)]
    return tuple(torch.ops.aten.slice(x, dim, start, end) for start, end in itertools.pairwise(starts))


def _pool(adaptive: Function, axes: int, function: Function, x: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    """A window as large as the image is adaptive pooling to a size of 1."""
    window = args[0] if args else kwargs.get("kernel_size", ())
    changed = [key for key, value in kwargs.items() if key != "kernel_size" and repr(value) != _POOL_DEFAULTS.get(key)]
    sizes = x.shape[-axes:]
    widths = window if isinstance(window, list | tuple) else [window] * len(sizes)
    is_plain = len(args) <= 1 and not changed and len(widths) == len(sizes)
    is_unknown = any(isinstance(width, torch.SymInt) for width in widths)
    if is_plain and is_unknown and all(statically_known_true(a == b) for a, b in zip(widths, sizes, strict=True)):
        return adaptive(x, 1)
    return function(x, *args, **kwargs)


def _max_pool1d(function: Function, x: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    """Its own kernel asks for the sizes. That of two axes does not."""

    def as_image(
        x: torch.Tensor,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        dilation: Any = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> torch.Tensor:
        given = [(1, kernel_size), (1, stride or kernel_size), (0, padding), (1, dilation)]
        kernel_size, stride, padding, dilation = (
            (neutral, *value) if isinstance(value, list | tuple) else (neutral, value) for neutral, value in given
        )
        return torch.max_pool2d(x.unsqueeze(-2), kernel_size, stride, padding, dilation, ceil_mode).squeeze(-2)

    is_unknown = any(isinstance(size, torch.SymInt) for size in x.shape)
    return _pool(functional.adaptive_max_pool1d, 1, as_image if is_unknown else function, x, *args, **kwargs)


def _convolution(function: Function, *args: Any, **kwargs: Any) -> Any:
    """The other way round: TensorFlow needs the window and the number of groups to be fixed."""
    weight = args[1] if len(args) > 1 else kwargs["weight"]
    groups = args[6] if len(args) > 6 else kwargs.get("groups", 1)
    for size in (*weight.shape[2:], groups):
        int(size)  # Asking for its value fixes an unknown size.
    return function(*args, **kwargs)


def _masked_select(function: Function, input: torch.Tensor, mask: torch.Tensor) -> Any:
    """PyTorch would assert that the result is no longer than the input, which a broadcast can make it."""
    return function(*torch.broadcast_tensors(input, mask))


def _einsum(function: Function, *args: Any) -> Any:
    """The search for the cheapest order of three or more operands would fix their sizes."""
    has_unknown_sizes = any(map(unknown_sizes, tensors_in(args)))
    with torch.backends.opt_einsum.flags(enabled=False) if has_unknown_sizes else contextlib.nullcontext():
        return function(*args)


REWRITES: dict[Function, Function] = {
    torch.einsum: _einsum,
    torch.istft: istft.as_one_op,
    torch.Tensor.istft: istft.as_one_op,
    torch.linspace: _linspace,
    torch.masked_select: _masked_select,
    torch.Tensor.masked_select: _masked_select,
    torch.tensor_split: _tensor_split,
    torch.Tensor.tensor_split: _tensor_split,
    functional.max_pool1d: _max_pool1d,
    functional.max_pool2d: functools.partial(_pool, functional.adaptive_max_pool2d, 2),
    functional.max_pool3d: functools.partial(_pool, functional.adaptive_max_pool3d, 3),
    functional.avg_pool1d: functools.partial(_pool, functional.adaptive_avg_pool1d, 1),
    functional.avg_pool2d: functools.partial(_pool, functional.adaptive_avg_pool2d, 2),
    functional.avg_pool3d: functools.partial(_pool, functional.adaptive_avg_pool3d, 3),
    **{getattr(torch, f"{kind}{axes}d"): _convolution for kind in ("conv", "conv_transpose") for axes in (1, 2, 3)},
}
