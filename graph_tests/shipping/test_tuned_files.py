"""The passes that make a file faster leave PyTorch's results, on inputs that the conversion never saw."""

import collections

import pytest
import torch
import torch.nn.functional as F
import transformers as hf
from torch import nn

import tfops
from graph_tests.frontend.comparing import assert_same, in_pytorch, randn
from graph_tests.shipping.file_ops import ops_in, ops_that_onnx_runtime_runs, xnnpack_partitions
from graph_tests.shipping.standalone import run_alone

pytestmark = pytest.mark.slow

SUFFIXES = [".tflite", ".onnx", ".xml"]


def trained(module):
    """No bias is 0 and no scale is 1, so that each shows if it is lost."""
    torch.manual_seed(0)
    for parameter in module.parameters():
        parameter.data = torch.randn_like(parameter) * 0.3
    return module.eval()


def shipped(module, path, x, *others):
    """How often the file has each op. It is unproved, since this is the judge."""
    tfops.convert(module, path, x, dynamic=list(others), check=False)
    for example in (x, *others):
        unseen = example.flip(-1) * 2
        assert_same(list(run_alone(path, x=unseen).values()), [in_pytorch(module, unseen)], 1e-4)
    return collections.Counter(ops_in(path))


class Attention(nn.Module):
    def __init__(self, residual_of_norm=False, approximate="none"):
        super().__init__()
        self.norm, self.gelu, self.residual_of_norm = nn.LayerNorm(16), nn.GELU(approximate), residual_of_norm
        self.query, self.key, self.value, self.out = (nn.Linear(16, 16) for _ in range(4))
        self.scale = nn.Parameter(torch.ones(16))

    def forward(self, x):
        normed = self.norm(x)
        scores = (self.query(normed) * 0.25) @ self.key(normed).mT
        result = self.out(self.gelu(scores.softmax(-1) @ self.value(normed))) * self.scale
        return result + (normed if self.residual_of_norm else x)


@pytest.mark.slow(sample=2)
@pytest.mark.parametrize("others", [[], [randn(3, 7, 16)]], ids=["fixed", "unknown"])
@pytest.mark.parametrize(("residual_of_norm", "multiplications"), [(False, 1), (True, 2)])
def test_litert_has_one_product_for_query_key_and_value(residual_of_norm, multiplications, others, tmp_path):
    ops = shipped(trained(Attention(residual_of_norm)), tmp_path / "model.tflite", randn(2, 5, 16), *others)
    of_size_check = len(others)
    assert (ops["FULLY_CONNECTED"], ops["MUL"], ops["GELU"]) == (2, multiplications + of_size_check, 1)
    assert xnnpack_partitions(tmp_path / "model.tflite") == 1


@pytest.mark.slow(sample=2)
@pytest.mark.parametrize("others", [[], [randn(3, 7, 16)]], ids=["fixed", "unknown"])
@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_onnx_runtime_fuses_the_norm_and_gelu(approximate, others, tmp_path):
    shipped(trained(Attention(approximate=approximate)), tmp_path / "model.onnx", randn(2, 5, 16), *others)
    ops = ops_that_onnx_runtime_runs(tmp_path / "model.onnx")
    assert "LayerNormalization" in ops
    assert not {"Erf", "Tanh", "ReduceMean"} & set(ops)


def test_openvino_gets_the_norm_as_one_op(tmp_path):
    ops = shipped(trained(Attention()), tmp_path / "model.xml", randn(2, 5, 16), randn(3, 7, 16))
    assert (ops["MVN"], ops["ReduceMean"]) == (1, 0)


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.scale = nn.Linear(128, 128), nn.Parameter(torch.ones(128))

    def forward(self, x):
        return self.layer((self.layer(x) * self.scale).tanh())


def test_a_weight_that_two_layers_share_is_in_the_file_once(monkeypatch, tmp_path):
    monkeypatch.setattr("tfops.targets.weights.MANY_BYTES", 0)
    shipped(trained(Tied()), tmp_path / "model.tflite", randn(2, 128))
    assert (tmp_path / "model.tflite").stat().st_size < 1.2 * 4 * 128 * 128


class Body(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.body = hf.AutoModel.from_config(config)

    def forward(self, x):
        return self.body(inputs_embeds=x, use_cache=False).last_hidden_state


@pytest.mark.slow(sample=2)
@pytest.mark.parametrize("others", [[], [randn(3, 9, 24)]], ids=["fixed", "unknown"])
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_grouped_query_attention_copies_no_keys(suffix, others, tmp_path):
    heads = {"num_attention_heads": 6, "num_key_value_heads": 2}
    config = hf.LlamaConfig(hidden_size=24, num_hidden_layers=2, intermediate_size=32, vocab_size=8, **heads)
    ops = shipped(trained(Body(config)), tmp_path / f"model{suffix}", randn(2, 5, 24), *others)
    if suffix == ".onnx":
        assert "ReduceMean" not in ops_that_onnx_runtime_runs(tmp_path / "model.onnx")
    if not others:
        assert not {"TILE", "BROADCAST_TO", "Tile", "Expand", "Broadcast", "Gather"} & set(ops)
        assert ops["GATHER"] <= 1  # That of the check of the sizes.
        assert suffix != ".tflite" or xnnpack_partitions(tmp_path / "model.tflite") == 1


MASKS = {
    "none": None,
    "of keys": randn(2, 1, 1, 5) > -1,
    "of rows": torch.ones(5, 5, dtype=torch.bool).tril(),
    "of heads": randn(1, 6, 5, 5),
}


@pytest.mark.slow(sample=1)
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_shared_heads_under_each_kind_of_mask(suffix, tmp_path):
    def attend(x):
        operands = x[:, :6], x[:, 6:8], x[:, 8:]
        results = [F.scaled_dot_product_attention(*operands, mask, enable_gqa=True) for mask in MASKS.values()]
        return torch.cat([*results, F.scaled_dot_product_attention(*operands, is_causal=True, enable_gqa=True)])

    shipped(attend, tmp_path / f"model{suffix}", randn(2, 10, 5, 4))


class Shuffling(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.third = nn.Conv2d(3, 6, 3), nn.Conv2d(6, 6, 3), nn.Conv2d(6, 2, 3)

    def forward(self, x):
        x = self.first(x)
        for layer in (self.second, self.third):
            batch, _, height, width = x.shape
            x = layer(x.view(batch, 2, 3, height, width).transpose(1, 2).contiguous().view(batch, 6, height, width))
        return x


@pytest.mark.parametrize("others", [[], [randn(3, 3, 11, 12)]], ids=["fixed", "unknown"])
def test_a_channel_shuffle_leaves_the_channels_last(others, tmp_path):
    ops = shipped(trained(Shuffling()), tmp_path / "model.tflite", randn(2, 3, 9, 10), *others)
    assert ops["TRANSPOSE"] <= 2 + 2  # At the two ends, and one within each shuffle.
