"""Capture what quantisation-aware training leaves in a module.

A fake quantiser's flags are read once, like the module's mode. An observer that is on changes its buffers in each call,
in eval mode too, so those become the model's state. With the observer off there is none.
"""

import contextlib
import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.ao.quantization import fake_quantize, observer
from torch.ao.quantization._learnable_fake_quantize import _LearnableFakeQuantize

from tfops.frontend.capture import patches
from tfops.frontend.errors import ConversionError

_OVERLOADS = (
    "fake_quantize_per_tensor_affine.default",
    "fake_quantize_per_tensor_affine.tensor_qparams",
    "fake_quantize_per_channel_affine.default",
    "_fake_quantize_learnable_per_tensor_affine.default",
    "_fake_quantize_learnable_per_channel_affine.default",
)
STANDS_FOR = {f"tfops.{name}": f"aten.{name}" for name in _OVERLOADS}
STAND_INS: dict[Callable[..., Any], Callable[..., Any]] = {}

# PyTorch finds the shape of these results by running the kernel, which it cannot do for unknown sizes.
_LIBRARY = torch.library.Library("tfops", "FRAGMENT")
for _name, _overload in (each.split(".") for each in _OVERLOADS):
    _schema = getattr(getattr(torch.ops.aten, _name), _overload)._schema
    _LIBRARY.define(str(_schema).replace("aten::", "").replace("float grad_factor", "Scalar grad_factor"))
    _full_name = f"tfops::{_name}" if _overload == "default" else f"tfops::{_name}.{_overload}"
    torch.library.register_fake(_full_name, lambda x, *_: torch.empty_like(x), lib=_LIBRARY)
    STAND_INS[getattr(torch, _name)] = getattr(torch.ops.tfops, _name)

_EXTREMES = (observer.MinMaxObserver, observer.PerChannelMinMaxObserver)
_AVERAGES = (observer.MovingAverageMinMaxObserver, observer.MovingAveragePerChannelMinMaxObserver)
_PER_CHANNEL = (torch.per_channel_affine, torch.per_channel_symmetric, torch.per_channel_affine_float_qparams)
_SYMMETRIC = (torch.per_tensor_symmetric, torch.per_channel_symmetric)
_KINDS = (fake_quantize.FakeQuantize, _LearnableFakeQuantize)
_REMEDY = "Turn the observers off with `module.apply(torch.ao.quantization.disable_observer)`."


@dataclass(frozen=True)
class _Settings:
    """What a capture cannot read from a fake quantiser, since it sees no values."""

    observes: bool
    quantizes: bool
    corrections: dict[str, torch.Tensor]
    """What a call writes to the scale or the zero point, though it observes nothing."""
    smallest_scale: float = 0


@contextlib.contextmanager
def made_traceable(root: torch.nn.Module) -> Iterator[None]:
    settings = {module: _settings_of(module) for module in root.modules() if isinstance(module, _KINDS)}

    def forward(module: Any, own: Callable[..., torch.Tensor], X: torch.Tensor) -> torch.Tensor:
        is_fused = isinstance(module, fake_quantize.FusedMovingAvgObsFakeQuantize)
        if module not in settings or (is_fused and settings[module].observes):
            return own(module, X)
        return _forward(module, X, settings[module])

    forwards: dict[type, Callable[..., Any]] = dict.fromkeys(
        (*_KINDS, fake_quantize.FusedMovingAvgObsFakeQuantize), forward
    )
    with patches.replacing_fake_quantizers(forwards) if settings else contextlib.nullcontext():
        yield


def require_no_observing(root: torch.nn.Module, format: str) -> None:
    """For a file that keeps no state."""
    quantizers: list[Any] = [module for module in root.modules() if isinstance(module, _KINDS)]
    if any(_observes(module) and module.fake_quant_enabled[0] for module in quantizers):
        raise ConversionError(
            f"the module's observers change its scales in each call, in eval mode too, and {format} keeps no state. "
            + _REMEDY
        )


def fixed_buffers(root: torch.nn.Module) -> Iterator[torch.Tensor]:
    """Those to which a call writes the numbers that they have."""
    modules: Iterator[Any] = root.modules()
    for module in modules:
        if isinstance(module, _KINDS) and isinstance(module.activation_post_process, observer.FixedQParamsObserver):
            yield from (module.get_buffer(name) for name in ("scale", "zero_point") if name in module._buffers)


def _observes(module: Any) -> bool:
    flag = getattr(module, "static_enabled" if isinstance(module, _LearnableFakeQuantize) else "observer_enabled")
    return bool(flag[0]) and not isinstance(module.activation_post_process, observer.FixedQParamsObserver)


def _settings_of(module: Any) -> _Settings:
    is_learnable, watcher = isinstance(module, _LearnableFakeQuantize), module.activation_post_process
    observes, quantizes = _observes(module), bool(module.fake_quant_enabled[0])
    if observes and type(watcher) not in (*_EXTREMES, *_AVERAGES):
        raise ConversionError(f"a {type(watcher).__name__} is still observing, which cannot be captured. {_REMEDY}")
    is_fused = isinstance(module, fake_quantize.FusedMovingAvgObsFakeQuantize)
    if (observes or (is_fused and quantizes)) and not watcher.min_val.numel():
        raise ConversionError("a fake quantiser has no range for its channels yet: run the module on some data first")
    corrections = {}
    if not observes:
        twin, shape = copy.deepcopy(module), [1] * (abs(module.ch_axis) + 2)
        shape[module.ch_axis] = (watcher.min_val if is_fused else module.scale).numel()
        with torch.no_grad():
            twin(torch.zeros(shape))
        new = {name: getattr(twin, name).detach() for name in ("scale", "zero_point")}
        corrections = {name: x for name, x in new.items() if not torch.equal(x, getattr(module, name))}
    return _Settings(observes, quantizes, corrections, module.eps.item() if is_learnable else 0)


def _forward(module: Any, x: torch.Tensor, settings: _Settings) -> torch.Tensor:
    watcher, is_learnable = module.activation_post_process, isinstance(module, _LearnableFakeQuantize)
    new = settings.corrections
    if settings.observes:
        _observe(watcher, x.detach())
        found = watcher._calculate_qparams(watcher.min_val.reshape(-1), watcher.max_val.reshape(-1))
        new = dict(zip(("scale", "zero_point"), found, strict=True))
    with torch.no_grad():
        for name, value in new.items():
            stored = getattr(module, name)
            stored.copy_(value.to(stored.dtype).reshape(stored.shape))
    if not settings.quantizes:
        return x
    scale, zero_point, is_per_channel = module.scale, module.zero_point, module.qscheme in _PER_CHANNEL
    if not is_learnable:
        limits = watcher.quant_min, watcher.quant_max
        if is_per_channel:
            return torch.fake_quantize_per_channel_affine(x, scale, zero_point, module.ch_axis, *limits)
        return torch.fake_quantize_per_tensor_affine(x, scale, zero_point, *limits)
    # Training may move these. PyTorch then writes them back, unseen by the gradient.
    scale = scale.detach().clamp(min=settings.smallest_scale) + (scale - scale.detach())
    zero_point = zero_point - zero_point.detach() if module.qscheme in _SYMMETRIC else zero_point
    factor = (x.numel() * module.quant_max) ** -0.5 if module.use_grad_scaling else 1.0
    limits = module.quant_min, module.quant_max
    if is_per_channel:
        return torch._fake_quantize_learnable_per_channel_affine(x, scale, zero_point, module.ch_axis, *limits, factor)
    return torch._fake_quantize_learnable_per_tensor_affine(x, scale, zero_point, *limits, factor)


def _observe(watcher: Any, x: torch.Tensor) -> None:
    torch._check(x.numel() > 0)
    kept = watcher.ch_axis % x.ndim if watcher.min_val.ndim else None
    rows = x.reshape(-1) if kept is None else x.movedim(kept, 0).reshape(x.shape[kept], -1)
    rows = rows.to(watcher.min_val.dtype)
    for limit, seen, further in (
        (watcher.min_val, rows.amin(-1), torch.minimum),
        (watcher.max_val, rows.amax(-1), torch.maximum),
    ):
        if type(watcher) in _AVERAGES:
            limit.copy_(torch.where(limit.abs() < torch.inf, limit + watcher.averaging_constant * (seen - limit), seen))
        else:
            limit.copy_(further(seen, limit))
