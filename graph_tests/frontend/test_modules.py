"""Small modules, converted with unknown sizes and run at sizes that the conversion has and has not seen."""

import functools
import math
from dataclasses import dataclass

import pytest
import tensorflow as tf
import torch
from torch import nn
from torch.nn import functional as F

import tfops
from graph_tests.frontend.comparing import arrays, assert_same, in_pytorch, randn, tensors
from graph_tests.sampling import slow_except
from tfops.base import structure


@dataclass
class Case:
    module: object
    calls: list
    """Two for the conversion, and any others. Each input is a tensor, or the shape of a random one."""
    xla: bool = True
    gradients: bool = True
    """False where eager PyTorch has none, or has a wrong one as for a fractional scale factor."""

    def examples(self):
        return [
            tuple(randn(*x, seed=i) if isinstance(x, tuple) else x for i, x in enumerate(call)) for call in self.calls
        ]


def each(*shapes):
    return [(shape,) for shape in shapes]


class LastStep(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(3, 4, batch_first=True), nn.Linear(4, 2)

    def forward(self, x):
        return self.head(self.lstm(x)[0][:, -1])


def spectral_gate(x):
    window = torch.hann_window(8)
    spectrum = torch.stft(x, 8, 2, window=window, return_complex=True)
    return torch.istft(spectrum * (spectrum.abs() > 0.5), 8, 2, window=window, length=x.shape[-1])


def corners(boxes):
    result = boxes.clone()
    result[..., :2] = boxes[..., :2] - boxes[..., 2:4] / 2
    result[:, 0, ::2] += 1
    result[:, -1].mul_(2)
    return result


def halves(x):
    first, second = x.split([2, x.shape[1] - 2], 1)
    return first * 2, second, x.chunk(2, 2), x.split(3, 2)


def masked_writes(x, y):
    x = x.clone()
    x[x < 0] = 0
    x[:, 0][y[:, 0] > 0] = y[:, 1][y[:, 0] > 0]
    return x


def doubled_until_large(x):
    start = (torch.tensor(0), x.clone())
    return torch.while_loop(lambda _, y: y.abs().sum() < 100, lambda count, y: (count + 1, y * 2), start)


def counted_loop(x):
    return torch.while_loop(lambda i, _: i < x.shape[0], lambda i, y: (i + 1, y * 2 + i), (0, x.clone()))[1]


def fewer_rows(x):
    count = (x[:, 0] > 0).sum().item()
    return x[:count] * count


def channels_last_detours(x):
    y = F.conv2d(x, torch.linspace(-1, 1, 24).view(4, 2, 3, 1))
    joined = torch.cat([y, y.flip(1)[:, 1:3] * y.mean((2, 3), keepdim=True)[:, :2]], 1)
    values, positions = joined.max(2)
    return joined.softmax(1), values, positions, joined.unbind(1), joined.sum([0, 3]), F.pad(y, (1, 0, 0, 2, 1, 1))


def at_edges(x):
    zeros, saturated = x - x.detach(), (x + 40).sigmoid()
    losses = F.binary_cross_entropy(saturated, torch.ones_like(x), reduction="none")
    return losses, zeros.std(1), zeros.sinc(), torch.atan2(zeros, zeros), torch.complex(zeros, zeros).angle()


class Translator(nn.Module):
    def __init__(self):
        super().__init__()
        self.transformer = nn.Transformer(4, 2, 1, 1, 8, batch_first=True)

    def forward(self, x):
        return self.transformer(x, x, tgt_mask=nn.Transformer.generate_square_subsequent_mask(x.shape[1]))


def counts(*values):
    return torch.tensor(values)


IMAGES = each((1, 2, 6, 6), (2, 2, 7, 4), (3, 2, 5, 9))
ROWS = each((2, 3), (5, 3), (1, 3))
torch.manual_seed(0)
CASES = {
    "repeat_interleave, constant": Case(lambda x: x.repeat_interleave(2, 0), ROWS),
    "repeat_interleave, no dim": Case(lambda x: x.repeat_interleave(3), ROWS),
    "repeat_interleave, constant counts": Case(lambda x: x.repeat_interleave(counts(1, 0, 2), 1), ROWS),
    "repeat_interleave, fed": Case(
        lambda x, n: (x.repeat_interleave(n, 0), torch.repeat_interleave(n)),
        [((2, 3), counts(1, 2)), ((3, 3), counts(0, 4, 1)), ((1, 3), counts(0))],
        xla=False,
    ),
    "split": Case(halves, each((2, 5, 6), (3, 4, 6), (1, 3, 6))),
    "sizes of another input": Case(
        lambda x, y: (
            x[: y.shape[0]],
            x.new_ones(len(y)) * x.shape[0] / y.shape[0],
            x.split([len(y), len(x) - len(y)]),
        ),
        [((5, 2), (2,)), ((7, 2), (3,)), ((1, 2), (1,))],
    ),
    "ReplicationPad1d": Case(nn.ReplicationPad1d((2, 1)), each((1, 2, 3), (2, 2, 5), (1, 2, 1))),
    "ReplicationPad2d": Case(nn.ReplicationPad2d((2, 1, 0, 3)), IMAGES),
    "ReplicationPad3d": Case(nn.ReplicationPad3d(2), each((1, 2, 2, 3, 4), (2, 2, 3, 2, 5))),
    "stack, complex": Case(lambda x: torch.stack([torch.complex(x, x * 2), torch.polar(x.abs(), x)], 1), ROWS),
    "grid_sample": Case(
        lambda x, grid: F.grid_sample(x, grid, align_corners=False),
        [((1, 2, 4, 5), (1, 3, 3, 2)), ((2, 2, 6, 3), (2, 2, 4, 2)), ((3, 2, 1, 1), (3, 1, 1, 2))],
    ),
    "interpolate to a size": Case(lambda x: F.interpolate(x, (6, 7), mode="bilinear"), IMAGES),
    "interpolate by a factor": Case(lambda x: F.interpolate(x, scale_factor=1.5), IMAGES, gradients=False),
    "pools": Case(lambda x: [pool(x, 3, 2, 1, ceil_mode=True) for pool in (F.max_pool2d, F.avg_pool2d)], IMAGES),
    "ConvTranspose2d": Case(nn.ConvTranspose2d(2, 3, 3, 2, 1, output_padding=1), IMAGES),
    "ConvTranspose1d, grouped": Case(nn.ConvTranspose1d(4, 2, 3, 2, groups=2, dilation=2), each((1, 4, 3), (2, 4, 5))),
    "Conv2d, dilated with a stride": Case(nn.Conv2d(2, 4, 3, 2, 2, 2), IMAGES),
    "Conv2d, depthwise and dilated": Case(nn.Conv2d(2, 4, 3, padding="same", dilation=2, groups=2), IMAGES),
    "Conv2d, even and circular": Case(nn.Conv2d(2, 2, 2, padding="same", padding_mode="circular"), IMAGES),
    "Conv2d, pointwise": Case(nn.Conv2d(2, 3, 1), IMAGES),
    "Conv2d, pointwise with a stride": Case(nn.Conv2d(2, 3, 1, (2, 3), (0, 1)), IMAGES),
    "Conv2d, patches with a remainder": Case(nn.Conv2d(2, 3, (2, 3), (2, 3), (1, 0)), IMAGES),
    "Conv2d, depthwise": Case(nn.Conv2d(2, 2, (3, 5), padding=(1, 2), groups=2), IMAGES),
    "Conv2d, depthwise with a stride": Case(nn.Conv2d(2, 2, (2, 3), 2, (0, 1), groups=2), IMAGES),
    "Conv1d, depthwise": Case(nn.Conv1d(2, 2, 4, padding=3, groups=2), each((1, 2, 3), (2, 2, 5), (1, 2, 1))),
    "Conv3d": Case(nn.Conv3d(2, 4, 2, groups=2), each((1, 2, 2, 3, 4), (2, 2, 3, 2, 5))),
    "channels last": Case(channels_last_detours, IMAGES),
    "LSTM, last step": Case(LastStep(), each((1, 5, 3), (2, 7, 3), (1, 1, 3))),
    "LSTM, projected": Case(nn.LSTM(3, 4, 2, bias=False, proj_size=2), each((5, 1, 3), (7, 2, 3))),
    "GRU, with a state": Case(nn.GRU(3, 4, bidirectional=True), [((5, 1, 3), (2, 1, 4)), ((7, 2, 3), (2, 2, 4))]),
    "RNN, unbatched": Case(nn.RNN(3, 4, nonlinearity="relu"), ROWS),
    "LSTMCell": Case(nn.LSTMCell(3, 4), ROWS),
    "causal attention": Case(
        lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True),
        each((1, 2, 3, 4), (2, 2, 5, 4), (1, 2, 1, 4)),
    ),
    "attention to nothing": Case(
        lambda x: F.scaled_dot_product_attention(x, x, x, x[..., :1] + x[..., :1].mT > 1), each((1, 3, 4), (2, 5, 4))
    ),
    "einsum": Case(lambda x: torch.einsum("...ij,...kj->...ik", x, x[:1]), IMAGES),
    "spectral gate": Case(spectral_gate, each((1, 16), (2, 24), (3, 19))),
    "FFTs": Case(lambda x: torch.fft.irfft2(torch.fft.rfft2(x, norm="ortho") * 2, x.shape[-2:]), IMAGES),
    "slice assignment": Case(corners, each((1, 3, 6), (2, 5, 6), (1, 1, 6))),
    "mask": Case(
        lambda boxes, scores: boxes[scores > 0.1],
        [((6, 4), (6,)), ((3, 4), torch.zeros(3)), ((1, 4), torch.ones(1))],
        xla=False,
    ),
    "mask, then linear": Case(
        lambda x: F.linear(x[x[:, 0] > 0], torch.eye(3), torch.ones(3)), [*ROWS, (-torch.ones(2, 3),)], xla=False
    ),
    "masked writes": Case(masked_writes, [((4, 3), (4, 2)), ((6, 3), (6, 2))], xla=False),
    "item": Case(fewer_rows, each((6, 3), (9, 3), (1, 3)), xla=False),
    "cond": Case(
        lambda x: torch.cond(x.sum() > 0, lambda y: y * len(y), torch.cos, (x,)),
        [(torch.ones(2, 3),), (-torch.ones(3, 3),), (torch.ones(4, 3),)],
    ),
    "while_loop": Case(doubled_until_large, ROWS, gradients=False),
    "while_loop, counted": Case(counted_loop, ROWS, gradients=False),
    "LayerNorm": Case(nn.LayerNorm(6), each((2, 3, 6), (5, 3, 6), (1, 3, 6))),
    "other norms": Case(nn.Sequential(nn.GroupNorm(1, 2), nn.InstanceNorm2d(2, affine=True)), IMAGES),
    "detach and no_grad": Case(lambda x: x * x.detach() + torch.no_grad()(torch.sin)(x) * x.data, ROWS),
    "ties": Case(
        lambda x: torch.maximum(x, x.flip(0)) + x.clamp(0, 0.5) + F.hardtanh(x.round() + x - x.detach()), ROWS
    ),
    "a norm of zero": Case(lambda x: (x * 0).norm(dim=1) + F.normalize(x).sum(1), ROWS),
    "gradients at edges": Case(at_edges, ROWS),
    "item has no gradient": Case(lambda x: x * x.max().item(), ROWS),
    "a bias, then a constant": Case(
        lambda x: F.linear(x, torch.eye(4, 3), x[0, :1].expand(4)) + torch.arange(5.0)[:, None, None], ROWS
    ),
    "tensor_split": Case(lambda x: (x.tensor_split(2), torch.tensor_split(x, 3, dim=0)), each((7,), (9,), (8,), (1,))),
    "pools over the whole image": Case(
        lambda x: (F.avg_pool2d(x, x.shape[2:]), F.max_pool2d(x, x.size()[2:]), F.max_pool1d(x[0], x.size(3))), IMAGES
    ),
    "Python's numbers": Case(
        lambda x: x[: int(len(x) * 0.7)] / math.sqrt(len(x)) + float(len(x)) * torch.linspace(-1, 1, len(x)).amax(),
        each((4, 3), (5, 3), (9, 3), (1, 3)),
    ),
    "Transformer with a causal mask": Case(Translator().eval(), each((2, 3, 4), (3, 5, 4), (1, 1, 4))),
    "a distribution": Case(lambda x: torch.distributions.Normal(x, x.exp()).log_prob(x * 2), ROWS),
    "sizes as numbers": Case(lambda x: (x / x.shape[0] ** 0.5, torch.arange(x.numel() // 2), x.shape[0]), ROWS),
}


@functools.cache
def convert(name):
    first, second, *_ = CASES[name].examples()
    return tfops.from_torch(CASES[name].module, *first, dynamic=[second])


def as_tensors(outputs):
    """The module's Python numbers are tensors in the converted model."""
    return structure.map_leaves(torch.as_tensor, outputs)


@pytest.mark.parametrize(
    "name",
    slow_except(
        CASES, "split", "pools", "Conv2d, depthwise", "LSTM, last step", "causal attention", "mask", "cond", "LayerNorm"
    ),
)
def test_matches_at_every_size(name):
    for example in CASES[name].examples():
        assert_same(convert(name)(*arrays(example)), in_pytorch(CASES[name].module, *example))


@pytest.mark.slow(sample=20)
@pytest.mark.parametrize("name", CASES)
def test_matches_in_graphs(name):
    case = CASES[name]
    exported = tf.function(convert(name), input_signature=convert(name).input_signature)
    compiled = tf.function(exported, jit_compile=True)
    for example in case.examples():
        expected = as_tensors(in_pytorch(case.module, *example))
        assert_same(tfops.run(exported, *arrays(example), runtime="session"), expected)
        if case.xla:
            assert_same(compiled(*arrays(example)), expected)
            assert_same(tf.function(convert(name), jit_compile=True)(*tensors(example)), expected)


@pytest.mark.slow(sample=20)
@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.gradients])
def test_has_pytorchs_gradients(name):
    example = CASES[name].examples()[1]
    sources = [x.clone().requires_grad_(x.is_floating_point()) for x in example]
    outputs = structure.leaves(as_tensors(CASES[name].module(*sources)))
    weights = {at: randn(*y.shape, seed=7).to(y.dtype) for at, y in outputs.items() if y.requires_grad}
    torch.autograd.backward([outputs[at] for at in weights], list(weights.values()))

    inputs = tensors(example)
    watched = [x for x, source in zip(inputs, sources, strict=True) if source.grad is not None]
    with tf.GradientTape() as tape:
        tape.watch(watched)
        found = structure.leaves(convert(name)(*inputs))
    gradients = tape.gradient([found[at] for at in weights], watched, tensors(list(weights.values())))
    assert_same(gradients, [source.grad for source in sources if source.grad is not None], 1e-4)


@pytest.mark.slow(sample=20)
@pytest.mark.parametrize("jit_compile", [False, True])
@pytest.mark.parametrize("name", [name for name in CASES if name.startswith(("Conv1d", "Conv2d"))])
def test_a_traced_training_step_has_pytorchs_gradient_of_the_kernel(name, jit_compile):
    module, model, (x,) = CASES[name].module, convert(name), CASES[name].examples()[1]
    (expected,) = torch.autograd.grad(module(x).square().sum(), module.weight)

    @tf.function(input_signature=model.input_signature, jit_compile=jit_compile)
    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.square(model(x)))
        return tape.gradient(loss, model.weights[0])

    assert_same(step(x.numpy()), expected.permute(*range(2, x.ndim), 1, 0), 1e-4)


@pytest.mark.parametrize("jit_compile", [False, True])
def test_a_traced_training_step_on_few_rows_has_pytorchs_gradients(jit_compile):
    module, x = nn.Linear(8, 3), randn(2, 8).requires_grad_()
    model = tfops.from_torch(module, x.detach())
    of_input, of_weight = torch.autograd.grad(module(x).square().sum(), [x, module.weight])

    @tf.function(jit_compile=jit_compile)
    def step(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            loss = tf.reduce_sum(tf.square(model(x)))
        return tape.gradient(loss, [x, model.weights[0]])

    assert_same(step(tf.constant(x.detach().numpy())), [of_input, of_weight.T], 1e-4)


def test_a_large_depthwise_window_compiles_inside_a_vectorized_map():
    module, images = nn.Conv2d(2, 2, 5, padding=2, groups=2), randn(3, 1, 2, 6, 6)
    model = tfops.from_torch(module, images[0])
    mapped = tf.function(lambda images: tf.vectorized_map(model, images), jit_compile=True)
    assert_same(mapped(images.numpy()), torch.vmap(module)(images).detach())
