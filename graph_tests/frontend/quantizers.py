"""Modules as quantisation-aware training leaves them, and values on which their rounding shows."""

import warnings

import torch
from torch import nn
from torch.ao import quantization
from torch.ao.quantization.fx import _decomposed  # noqa: F401  # It defines the ops.

from graph_tests.frontend.comparing import randn

SCALES = torch.tensor([0.1, 0.25, 0.037])
ZERO_POINTS = torch.tensor([1, -2, 0], dtype=torch.int32)


def near_ties(rows):
    """Three channels of values halfway between two levels, and of their neighbours. Some lie beyond the levels."""
    steps = torch.randint(-12, 12, (rows, 3, 8), generator=torch.Generator().manual_seed(rows)) + 0.5
    ties = torch.cat([steps * SCALES[:, None], steps * 0.1], -1)
    return torch.cat([ties, ties.nextafter(ties + 1), ties.nextafter(ties - 1), randn(rows, 3, 8)], -1)


def functions(x):
    per_tensor, per_channel = torch.fake_quantize_per_tensor_affine, torch.fake_quantize_per_channel_affine
    return {
        "numbers": per_tensor(x, 0.1, 1, -8, 7),
        "tensors": per_tensor(x, SCALES[:1], ZERO_POINTS[:1], -8, 7),
        "twice": per_tensor(per_tensor(x, 0.05, 0, -128, 127), 0.1, 0, -8, 7),
        "channels": per_channel(x, SCALES, ZERO_POINTS, 1, -8, 7),
        "moved": per_channel(x.transpose(0, 1), SCALES, ZERO_POINTS, 0, -8, 7),
        "learnable": torch._fake_quantize_learnable_per_tensor_affine(x, SCALES[:1], SCALES[1:2] * 5, -8, 7, 1.0),
    }


def pairs(x):
    ops, limits = torch.ops.quantized_decomposed, (-8, 7, torch.int8)
    levels = ops.quantize_per_tensor(x, 0.1, 1, *limits)
    by_channel = SCALES, ZERO_POINTS.long(), 1, *limits
    return {
        "levels": levels,
        "pair": ops.dequantize_per_tensor(levels, 0.1, 1, *limits),
        "pair_by_channel": ops.dequantize_per_channel(ops.quantize_per_channel(x, *by_channel), *by_channel),
    }


def trained(*, is_fused, observes=False):
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 4, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(4, 2, 1), nn.Sigmoid()
    module = nn.Sequential(quantization.QuantStub(), *layers, quantization.DeQuantStub())
    with warnings.catch_warnings(action="ignore"):
        module.qconfig = quantization.get_default_qat_qconfig("x86", version=int(is_fused))
        quantization.prepare_qat(module, inplace=True)
    for seed in range(3):
        module(randn(2, 3, 8, 8, seed=seed))
    return (module if observes else module.apply(quantization.disable_observer)).eval()
