"""A file for inference has few ops, and PyTorch's results on inputs that the conversion never saw."""

import math

import numpy as np
import pytest
import tensorflow as tf
import torch
import transformers as hf
from torch import nn

import tfops
from graph_tests.frontend.architectures import ARCHITECTURES
from graph_tests.frontend.comparing import assert_same, in_pytorch, randn
from graph_tests.shipping.file_ops import ops_in, xnnpack_partitions
from graph_tests.shipping.standalone import decibels, load_alone, run_alone

pytestmark = pytest.mark.slow

SUFFIXES = [".tflite", ".onnx", ".xml"]


def ship(module, path, *inputs, **options):
    """Unproved, since each test is the judge."""
    tfops.convert(module, path, *inputs, check=False, **options)
    return path


def assert_right(path, module, **inputs):
    assert_same(run_alone(path, **inputs), in_pytorch(module, **inputs))


class Branches(nn.Module):
    """Many layers in one file. Each reads as many of the volume's spatial axes as the digit in its name says."""

    def __init__(self, layers):
        super().__init__()
        self.layers = nn.ModuleDict(layers)

    def forward(self, volume):
        inputs = {"3": volume, "2": volume[:, :, 0], "1": volume[:, :, 0, 0]}
        return {name: layer(inputs[name[-1]]) for name, layer in self.layers.items()}


def convolutions():
    torch.manual_seed(0)
    return {
        "dilated_3": nn.Conv3d(4, 3, 3, padding=2, dilation=2),
        "uneven_3": nn.Conv3d(4, 6, (2, 3, 1), (2, 1, 3), (1, 0, 1), (3, 2, 1), groups=2),
        "depthwise_3": nn.Conv3d(4, 8, 3, (2, 1, 2), 1, groups=4),
        "strided_and_dilated_2": nn.Conv2d(4, 3, 3, 2, 1, 2),
        "grouped_2": nn.Conv2d(4, 6, 3, padding=3, dilation=3, groups=2),
        "depthwise_1": nn.Conv1d(4, 4, 3, 2, 2, 2, groups=4),
        "transposed_3": nn.ConvTranspose3d(4, 2, 3, 2, 1, 1),
        "transposed_depthwise_3": nn.ConvTranspose3d(4, 4, (2, 3, 4), 2, (0, 1, 1), (1, 0, 1), groups=4),
        "transposed_dilated_2": nn.ConvTranspose2d(4, 3, 3, (2, 1), (1, 4), (1, 0), dilation=(3, 2)),
        "transposed_grouped_2": nn.ConvTranspose2d(4, 6, (6, 1), (4, 3), 0, 2, groups=2),
        "transposed_depthwise_1": nn.ConvTranspose1d(4, 8, 4, 2, 1, groups=4),
    }


def volume(batch, depth, height, width):
    return randn(batch, 4, depth, height, width)


@pytest.mark.slow(sample=2)
@pytest.mark.parametrize("dynamic", [[volume(3, 7, 9, 8)], False], ids=["unknown", "fixed"])
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_dilated_grouped_and_transposed_convolutions(suffix, dynamic, tmp_path):
    module = Branches(convolutions())
    path = ship(module, tmp_path / f"m{suffix}", volume(2, 6, 7, 9), dynamic=dynamic)
    for x in [volume(1, 5, 8, 11), volume(4, 9, 6, 6)] if dynamic else [1 - volume(2, 6, 7, 9)]:
        assert_right(path, module, volume=x)


def test_a_depthwise_convolution_does_not_grow_with_its_groups(tmp_path):
    def file_for(channels):
        layers = (
            nn.ConvTranspose3d(channels, channels, 3, 2, groups=channels),
            nn.Conv3d(channels, channels, 3, groups=channels),
        )
        module, x = nn.Sequential(*layers), randn(1, channels, 2, 3, 4)
        path = ship(module, tmp_path / f"{channels}.tflite", x)
        assert_same(run_alone(path, input=-x)["output"], in_pytorch(module, -x))
        return path

    few, many = file_for(2), file_for(256)
    assert ops_in(few) == ops_in(many)
    weights = 2 * 256 * 27 * 4
    assert many.stat().st_size - few.stat().st_size < 1.5 * weights


def without_size_check(path):
    """The ops after those that compare the input's sizes with the fixed ones."""
    ops = ops_in(path)
    return ops[ops.index("GATHER") + 1 :] if ops[0] == "SHAPE" else ops


def test_a_maximum_with_its_position_is_two_ops(tmp_path):
    def best(x):
        return dict(zip(("values", "positions"), x.max(-1), strict=True))

    path = ship(best, tmp_path / "m.tflite", randn(4, 7))
    assert sorted(without_size_check(path)) == ["ARG_MAX", "REDUCE_MAX"]
    assert_right(path, best, x=randn(4, 7, seed=1).round())


def test_an_embedding_is_one_lookup_that_checks_its_indices(tmp_path):
    module = nn.Embedding(9, 4, padding_idx=0)
    path = ship(module, tmp_path / "m.tflite", torch.ones(2, 3, dtype=torch.int64), dynamic=True)
    assert ops_in(path) == ["GATHER"]
    assert_same(run_alone(path, input=[[0, 8, 3, 3]])["output"], in_pytorch(module, torch.tensor([[0, 8, 3, 3]])))
    for index in (-1, 9, 2**32):
        with pytest.raises(RuntimeError):
            run_alone(path, input=[[index]])


def test_gelu_stays_one_op(tmp_path):
    path = ship(nn.GELU(), tmp_path / "m.tflite", randn(4, 7), dynamic=True)
    assert ops_in(path) == ["GELU"]
    assert_same(run_alone(path, input=3 * randn(5, 2))["output"], nn.GELU()(3 * randn(5, 2)))


@pytest.mark.parametrize("dynamic", [[randn(3, 4, 7, 6)], False], ids=["unknown", "fixed"])
def test_prelu_is_one_op(dynamic, tmp_path):
    module = nn.PReLU(4)
    module.weight.data = torch.tensor([0.25, -2.0, 1.5, 1e-3])
    path = ship(module, tmp_path / "m.tflite", randn(2, 4, 5, 5), dynamic=dynamic)
    *check, last = ops_in(path)
    assert (set(check) <= {"SHAPE", "RESHAPE", "MUL", "SUB", "GATHER"}, len(check) <= 5, last) == (True, True, "PRELU")
    x = -3 * randn(2, 4, 5, 5)
    x[0, :, 0, :3] = torch.tensor([-math.inf, math.inf, 0])
    assert_same(run_alone(path, input=x)["output"], in_pytorch(module, x))


@pytest.mark.slow(sample=2)
@pytest.mark.parametrize("is_dynamic", [True, False], ids=["unknown", "fixed"])
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_padded_max_pool_is_the_pool_with_at_most_a_pad(suffix, is_dynamic, tmp_path):
    def pools(x):
        pool = nn.functional.max_pool2d
        return {
            "padded": pool(x, 3, 2, 1),
            "rounded_up": pool(x, (3, 2), 2, (1, 0), ceil_mode=True),
            "rectified": pool(x.relu(), 5, 2, 2),
        }

    path = ship(pools, tmp_path / f"m{suffix}", randn(2, 8, 48, 47), dynamic=is_dynamic and [randn(3, 8, 9, 12)])
    ops = [op.lower().replace("_", "") for op in ops_in(path)]
    assert sum("maxpool" in op for op in ops) == 3
    assert sum("pad" in op for op in ops) == (3 if suffix == ".tflite" else 0)
    assert "mirrorpad" not in ops
    if not is_dynamic:  # The one gather is that of LiteRT's check of the input's sizes.
        assert ops.count("gather") + ops.count("concatenation") + ops.count("concat") == (suffix == ".tflite")
    for x in [randn(1, 8, 10, 13), randn(2, 8, 5, 6)] if is_dynamic else [randn(2, 8, 48, 47, seed=1)]:
        x = x - 2
        x[:, :, :3, :3] = x[:, :, -3:, -3:] = -math.inf
        assert_right(path, pools, x=x)


def test_the_border_of_a_max_pool_does_not_spoil_an_int8_file(tmp_path):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Conv2d(3, 8, 3), nn.MaxPool2d(3, 2, 1), nn.Conv2d(8, 4, 1))
    examples = [randn(2, 3, 18, 18, seed=seed) for seed in range(9)]
    path = ship(module, tmp_path / "m.tflite", examples[0], quantize="int8", calibration=examples[:8])
    assert decibels(run_alone(path, input=examples[8])["output"], in_pytorch(module, examples[8])) > 20
    assert not {"MIRROR_PAD", "REDUCE_MIN"} & set(ops_in(path))


def test_one_check_serves_the_fixed_sizes_of_all_inputs_of_a_rank(tmp_path):
    shapes = {"a": [2, 3], "b": [None, 3], "c": [4, 4, 4], "d": [5], "e": [], "f": [1, 2, 3, 4]}
    specs = {key: tf.TensorSpec(shape) for key, shape in shapes.items()}
    path = ship(lambda **inputs: {f"{key}_out": -x for key, x in inputs.items()}, tmp_path / "m.tflite", kwargs=specs)
    assert len(ops_in(path)) - len(shapes) == (2 + 4) + 4 + 4 + 2 + 3
    right = {key: np.ones([size or 7 for size in shape], np.float32) for key, shape in shapes.items()}
    assert run_alone(path, **right)["b_out"].tolist() == [[-1] * 3] * 7
    wrong = [
        *(("a", shape) for shape in ([3, 3], [2, 2], [3, 2], [2], [2, 3, 1])),
        *(("b", shape) for shape in ([7, 4], [3])),
        *(("c", shape) for shape in ([4], [4, 4, 1], [])),
        *(("d", shape) for shape in ([5, 5], [], [6])),
        ("e", [1]),
        *(("f", shape) for shape in ([1], [], [2, 2, 3, 4], [1, 2, 3], [1, 1, 2, 3, 4])),
    ]
    for key, shape in wrong:
        with pytest.raises(RuntimeError):
            run_alone(path, **right | {key: np.ones(shape, np.float32)})


class WhisperStep(nn.Module):
    def __init__(self):
        super().__init__()
        config = ARCHITECTURES["Whisper"].build().config
        config.decoder_layers = 2
        torch.manual_seed(0)
        self.model = hf.WhisperForConditionalGeneration(config).eval()
        for layer in self.model.modules():
            if isinstance(layer, nn.Linear):
                layer.reset_parameters()

    def forward(self, tokens, encoded, **past):
        cache = hf.DynamicCache()
        for layer in range(2):
            cache.update(past[f"keys_{layer}"], past[f"values_{layer}"], layer)
        both = hf.EncoderDecoderCache(cache, hf.DynamicCache())
        logits = self.model(encoder_outputs=(encoded,), decoder_input_ids=tokens, cache=both, use_cache=True).logits
        layers = list(enumerate(cache.layers))
        present = {
            f"new_{part}_{number}": getattr(layer, part) for number, layer in layers for part in ("keys", "values")
        }
        return {"logits": logits[:, -1], **present}


def step_inputs(batch, length, cached):
    past = {f"{part}_{layer}": torch.randn(batch, 2, cached, 8) for layer in range(2) for part in ("keys", "values")}
    return {"tokens": torch.randint(3, 50, (batch, length)), "encoded": torch.randn(batch, 10, 16), **past}


@pytest.mark.slow(sample=1)
@pytest.mark.parametrize("batches", [(2, 3, 1), (1, 1, 1)], ids=["any batch", "one sequence"])
def test_a_decoding_step_of_unknown_lengths_has_few_partitions(batches, tmp_path):
    module, (first, second, other) = WhisperStep().eval(), batches
    path = ship(module, tmp_path / "m.tflite", kwargs=step_inputs(first, 3, 4), dynamic=[step_inputs(second, 5, 6)])
    assert 0 < xnnpack_partitions(path) < 10
    run = load_alone(path)  # One interpreter, which is resized from call to call.

    def in_litert(inputs):
        return run({key: x.numpy() for key, x in inputs.items()})

    for sizes in [(other, 4, 0), (other, 1, 4), (other, 1, 5), (second, 7, 30), (first, 1, 0)]:
        inputs = step_inputs(*sizes)
        assert_same(in_litert(inputs), in_pytorch(module, **inputs))
    inputs = step_inputs(first, 2, 3)
    for wrong in (
        {"tokens": inputs["tokens"] + 50},
        {"keys_1": torch.ones(first, 2, 4, 8)},
        step_inputs(first, 2, 447),
    ):
        with pytest.raises(RuntimeError):
            run_alone(path, **inputs | wrong)


def test_a_condition_on_sizes_fails_without_a_copy_of_each_result(tmp_path):
    def branching(x):
        return {"doubled": x * 2, "negated": -x, "same": x} if x.shape[0] > 3 else {}

    path = ship(branching, tmp_path / "m.tflite", randn(4, 5), dynamic=[randn(6, 7)])
    assert ops_in(path).count("SLICE") == 0
    assert_right(path, branching, x=randn(9, 2))
    with pytest.raises(RuntimeError):
        run_alone(path, x=randn(3, 2))


@pytest.mark.slow(sample=1)
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_views_and_linear_layers_of_unknown_sizes(suffix, tmp_path):
    layer = nn.Linear(6, 4)

    def views(x):
        batch, length, _ = x.shape
        heads = x.view(batch, length, 3, 2).transpose(1, 2)
        shared = heads[:, :, None].expand(batch, 3, 2, length, 2).reshape(batch, 6, length, 2)
        return {
            "heads": heads,
            "merged": layer(heads.flip(1).transpose(1, 2).reshape(batch, length, 6)),
            "signs": 1 / heads.flip(1).transpose(1, 2).reshape(batch, length, 6),
            "shared": shared @ shared.mT,
            "exchanged": x.view(length, batch, 2, 3),
            "rows": x.view(-1, 3),
        }

    path = ship(views, tmp_path / f"m{suffix}", randn(2, 5, 6), dynamic=[randn(3, 4, 6)])
    for x in (randn(1, 1, 6), randn(4, 7, 6), randn(7, 1, 6)):
        x[0, 0, :2] = torch.tensor([-0.0, 0.0])
        assert_right(path, views, x=x)
