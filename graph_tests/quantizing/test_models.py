"""What goes wrong in a plain int8 file: masks, norms, embeddings, outliers, loops and ops without a kernel."""

import numpy as np
import pytest
import tensorflow as tf
import torch
from torch import nn
from torch.nn import functional

import tfops
from graph_tests.frontend.architectures import ARCHITECTURES
from graph_tests.quantizing.files import (
    dense,
    fresh_decibels,
    inputs_of,
    outputs,
    quantize,
    raised,
    rows,
    runner,
    tensors_in,
)
from graph_tests.shipping.file_ops import ops_in
from graph_tests.shipping.standalone import decibels, load_alone, run_alone

pytestmark = pytest.mark.slow


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.tflite"


def test_one_feature_in_the_thousands_leaves_the_others_their_steps(path):
    module, sizes = dense(16, 32, 4), torch.ones(16)
    sizes[3] = 2000
    module[0].weight.data /= sizes
    report = quantize(module, path, [x * sizes for x in rows(100, 16)])
    assert fresh_decibels(path, module, [x * sizes for x in rows(100, 16, seed=1)]) > 25
    assert not raised(report)


def uneven_convolutions():
    """Each channel is scaled by one layer, and scaled back by the next."""
    torch.manual_seed(0)
    first, depthwise = nn.Conv2d(3, 16, 3), nn.Conv2d(16, 32, 3, groups=16)
    grouped, last = nn.Conv2d(32, 16, 3, padding="same", dilation=2, groups=2), nn.ConvTranspose2d(16, 4, 2, 2)
    with torch.no_grad():
        for before, after in [(first, depthwise), (depthwise, grouped), (grouped, last)]:
            factors = 10 ** torch.linspace(-1.2, 1.2, before.out_channels)
            before.weight *= factors[:, None, None, None]
            before.bias *= factors
            by_input = factors[:, None] if after is last else factors.view(after.groups, -1)
            after.weight /= by_input.repeat_interleave(len(after.weight) // len(by_input), 0)[..., None, None]
    return nn.Sequential(first, nn.ReLU(), nn.MaxPool2d(2), depthwise, nn.LeakyReLU(), grouped, nn.ReLU(), last)


def test_uneven_channels_are_evened_out_at_no_cost(path):
    module = uneven_convolutions()
    report = quantize(module, path, rows(60, 3, 16, 16))
    assert fresh_decibels(path, module, rows(30, 3, 16, 16, seed=1)) > 25
    assert not raised(report)
    assert "MUL" not in ops_in(path)


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.boxes, self.scores = dense(32, 64, 64), nn.Linear(64, 20), nn.Linear(64, 10)

    def forward(self, x):
        features = self.body(x) * 4
        boxes, scores = self.boxes(features).sigmoid() * 640, self.scores(features).sigmoid()
        return torch.cat([boxes.view(-1, 5, 4), scores.view(-1, 5, 2)], -1)


@pytest.mark.parametrize("integer_only", [False, True])
def test_scores_survive_beside_boxes(integer_only, path):
    module = Detector()
    quantize(module, path, rows(100, 32), integer_only=integer_only)
    found, right = outputs(path, module, rows(100, 32, seed=1))
    assert min(decibels(found[..., n], right[..., n]) for n in range(6)) > 15
    assert {dtypes[0] for dtypes in inputs_of(path, "FULLY_CONNECTED")} == {"int8"}


class Attention(nn.Module):
    def __init__(self, masking):
        super().__init__()
        torch.manual_seed(0)
        self.project, self.out, self.masking = nn.Linear(16, 48), nn.Linear(16, 16), masking

    def forward(self, x, mask):
        query, key, value = self.project(x).chunk(3, -1)
        query = query * (12 if self.masking is None else 3)  # A mean of fewer values would leave the range.
        if self.masking is None:
            return (self.out(functional.scaled_dot_product_attention(query, key, value, mask[:, None] > 0)),)
        return (self.out(self.masking(query @ key.mT, mask[:, None]).softmax(-1) @ value),)


MASKINGS = {
    "sdpa": None,
    "-inf": lambda scores, mask: scores.masked_fill(mask == 0, -torch.inf),
    "-1e4": lambda scores, mask: scores + (1.0 - mask) * -1e4,
    "lowest": lambda scores, mask: scores + (1.0 - mask) * torch.finfo(torch.float32).min,
}


@pytest.mark.parametrize("integer_only", [False, True], ids=["mixed", "integers"])
@pytest.mark.parametrize("masking", MASKINGS)
def test_a_mask_works_though_no_example_was_padded(masking, integer_only, path):
    module, whole = Attention(MASKINGS[masking]), torch.ones(1, 8, dtype=torch.int64)
    examples = [{"x": x, "mask": whole} for x in rows(100, 8, 16)]
    quantize(module, path, examples, integer_only=integer_only)
    fresh = [
        {"x": x, "mask": (torch.arange(8) <= n % 4 + 3)[None].long()} for n, x in enumerate(rows(70, 8, 16, seed=1))
    ]
    assert fresh_decibels(path, module, fresh) > 18
    assert inputs_of(path, "SOFTMAX") == [["int8"]]


class RootMeanSquare(nn.Module):
    def forward(self, x):
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)


@pytest.mark.parametrize("integer_only", [False, True], ids=["mixed", "integers"])
@pytest.mark.parametrize(
    "norm", [nn.LayerNorm(32), RootMeanSquare(), nn.GroupNorm(4, 32)], ids=["layer", "rms", "group"]
)
def test_a_norm_is_one_layer_with_more_than_8_bits(norm, integer_only, path):
    module = nn.Sequential(dense(16, 32), norm, dense(32, 8))
    report = quantize(module, path, rows(100, 16), integer_only=integer_only)
    inside = [(layer.op, layer.precision) for layer in report.quantization.layers if layer.name == "1"]
    assert inside == [("norm", "int16" if integer_only else "float32")]
    assert fresh_decibels(path, module, rows(100, 16, seed=1)) > 25


@pytest.mark.parametrize("kind", ["int8", "dynamic", "int4"])
def test_an_embedding_has_a_scale_for_each_row_and_refuses_a_bad_index(kind, path):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Embedding(500, 64), nn.LayerNorm(64, eps=1e-12))
    module[0].weight.data *= 10 ** torch.linspace(-2, 2, 500)[:, None]
    examples = list(torch.randint(500, (20, 2, 5)))
    report = quantize(module, path, examples, quantize=kind, dynamic=[torch.randint(500, (3, 7))])
    assert not raised(report)
    assert report.file_size < 0.36 * 4 * module[0].weight.numel()
    assert fresh_decibels(path, module, [torch.arange(500).view(50, 10)]) > (18 if kind == "int4" else 38)
    for index in (500, -1, 2**32):
        with pytest.raises(RuntimeError, match="out of bounds"):
            run_alone(path, input=[[index]])


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(1000, 64)

    def forward(self, ids):
        return functional.linear(self.table(ids).tanh(), self.table.weight)


@pytest.mark.parametrize("kind", ["int8", "dynamic"])
def test_tied_weights_are_stored_once(kind, path):
    module = Tied()
    quantize(module, path, list(torch.randint(1000, (40, 1, 6))), quantize=kind)
    assert path.stat().st_size < 2 * module.table.weight.numel()
    assert fresh_decibels(path, module, list(torch.randint(1000, (40, 1, 6)))) > 28


class Recurrent(nn.Module):
    def __init__(self, kind, size):
        super().__init__()
        torch.manual_seed(0)
        self.rnn = kind(4, size, batch_first=True)

    def forward(self, x):
        return self.rnn(x)[0]


@pytest.mark.parametrize(("kind", "size"), [(nn.LSTM, 8), (nn.GRU, 8), (nn.LSTM, 128)])
def test_a_recurrent_layer_has_int8_weights_where_they_are_many_and_is_named(kind, size, path):
    module = Recurrent(kind, size)
    report = quantize(module, path, rows(40, 30, 4))
    assert fresh_decibels(path, module, rows(20, 30, 4, seed=1)) > 25
    assert "WHILE in 'rnn'" in str(report)
    assert size < 100 or report.file_size < 0.4 * report.quantization.float_size


def test_ops_without_an_integer_kernel_are_named(path):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Conv3d(2, 8, 3), nn.ReLU(), nn.Conv3d(8, 8, 3))
    report = quantize(module, path, rows(20, 2, 8, 8, 8))
    assert "left in float: CONV_3D in '0', '2'" in str(report)
    assert report.quantization.integer_products == 0
    assert fresh_decibels(path, module, rows(10, 2, 8, 8, 8, seed=1)) > 25


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = dense(32, 64, 16)

    def forward(self, x, is_on):
        y = self.body(torch.where(is_on, x, 0))
        return {"y": y, "again": y, "given": x, "fixed": torch.ones(2)}


@pytest.mark.parametrize("options", [{}, {"integer_only": True}, {"quantize": "dynamic"}], ids=str)
def test_outputs_that_repeat_another_or_an_input_or_are_constant(options, path):
    module, calls = (
        Gated(),
        [{"x": x, "is_on": y > 0} for x, y in zip(rows(150, 32), rows(150, 32, seed=1), strict=True)],
    )
    assert not raised(quantize(module, path, calls[:100], **options))
    for key in ("y", "again", "given"):
        found = np.concatenate(list(map(runner(path, key), calls[100:])))
        assert decibels(found, torch.cat([module(**call)[key] for call in calls[100:]]).detach()) > 25
    np.testing.assert_allclose(runner(path, "fixed")(calls[0]), 1, 1e-4)


class Sensors(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = dense(16, 32, 8)

    def forward(self, x, count):
        return self.body(torch.where(x.isnan(), 0, x)), (count.float() / 41).floor()


def test_a_nan_that_the_model_replaces_and_floats_that_count_stay_right(path):
    module, count, x = Sensors(), torch.arange(0, 4100, 41), torch.cat(rows(20, 16, seed=1))
    quantize(module, path, [{"x": one, "count": count} for one in rows(100, 16)])
    x[:, ::3] = torch.nan
    found = [run_alone(path, x=row[None], count=count) for row in x]
    assert decibels(np.concatenate([y["output_0"] for y in found]), module(x, count)[0].detach()) > 20
    np.testing.assert_array_equal(found[0]["output_1"], np.arange(100))


class Pooling(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = dense(16, 32)

    def forward(self, x):
        return self.body(x).sum(1)


def test_a_sum_does_not_saturate_at_a_length_that_no_example_had(path):
    module = Pooling()
    quantize(module, path, rows(60, 5, 16), dynamic=rows(1, 7, 16))
    assert fresh_decibels(path, module, rows(20, 400, 16, seed=1)) > 15


class Smoothing(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = dense(16, 64, 32)
        self.register_buffer("level", torch.zeros(1, 32))

    def forward(self, x):
        self.level.copy_(0.5 * self.level + self.body(x))
        return self.level + 0


def test_a_module_with_state(path):
    module = Smoothing()
    assert raised(quantize(module, path, rows(100, 16), min_snr=38))
    assert not module.level.any()
    assert fresh_decibels(path, module, rows(60, 16, seed=1)) > 38


def test_the_other_signatures_of_a_saved_model_stay_and_share_their_weights(path, tmp_path):
    weights, x = np.random.default_rng(0).normal(size=(2, 128, 128)).astype(np.float32)
    module = tf.Module()
    module.weights = tf.Variable(weights)
    functions = {"a": lambda x: tf.tanh(x / 9) @ module.weights, "serving_default": lambda x: x @ module.weights}
    signatures = {
        key: tf.function(one).get_concrete_function(tf.TensorSpec([None, 128])) for key, one in functions.items()
    }
    tf.saved_model.save(module, str(tmp_path / "saved"), signatures)
    tfops.convert(tmp_path / "saved", path, quantize="dynamic")
    assert path.stat().st_size < 0.4 * weights.nbytes
    interpreter = load_alone(path).args[0]
    for key, right in {"a": np.tanh(x / 9) @ weights, "serving_default": x @ weights}.items():
        assert decibels(*interpreter.get_signature_runner(key)(x=x).values(), right) > 30


@pytest.mark.slow(sample=2)
@pytest.mark.parametrize("integer_only", [False, True], ids=["mixed", "integers"])
@pytest.mark.parametrize("name", ["BERT", "GPT-2", "Llama", "T5", "ConvNeXt", "Segformer", "wav2vec2"])
def test_architectures(name, integer_only, path):
    architecture = ARCHITECTURES[name]
    module = architecture.module()
    calls = [architecture.call(*architecture.sizes[0]) for _ in range(60)]
    report = quantize(module, path, [call | architecture.constants for call in calls[:40]], integer_only=integer_only)
    assert report.quantization.integer_products > 0.9
    assert integer_only == all(np.dtype(tensor["dtype"]).kind != "f" for tensor in tensors_in(path))
    with torch.no_grad():
        key, right = zip(
            *(next(iter(module(**call, **architecture.constants).items())) for call in calls[40:]), strict=True
        )
    assert decibels(np.concatenate(list(map(runner(path, key[0]), calls[40:]))), np.concatenate(right)) > 15
