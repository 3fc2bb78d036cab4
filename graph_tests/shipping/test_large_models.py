"""Weights that are kept out of the converters, or out of the protocol buffer. The limits are lowered for this."""

import pytest
import torch
from torch import nn

import tfops
from graph_tests.frontend.comparing import assert_same, in_pytorch, randn
from graph_tests.shipping.standalone import run_alone
from tfops.graph import frozen
from tfops.targets import weights, worker

pytestmark = pytest.mark.slow

SUFFIXES = [".tflite", ".onnx", ".xml"]
LIMIT = 400_000
TOKENS, OTHER_TOKENS = torch.arange(10).view(2, 5), torch.arange(100, 121).view(3, 7)


class Network(nn.Module):
    """With each kind of weight, and one that is tied."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.table, self.layer, self.norm = nn.Embedding(300, 160), nn.Linear(160, 160), nn.BatchNorm1d(160)
        self.convolution, self.depthwise = nn.Conv1d(160, 160, 3), nn.Conv1d(160, 160, 129, padding=64, groups=160)
        self.norm.running_var.uniform_(0.5, 2)

    def forward(self, tokens):
        x = self.norm(self.convolution(self.layer(self.table(tokens)).mT)).relu()
        return {"logits": nn.functional.linear(self.depthwise(x).mT, self.table.weight)}


def set_limit(limit):
    frozen.PROTOBUF_LIMIT = limit


@pytest.fixture
def low_limit(monkeypatch):
    monkeypatch.setattr(frozen, "PROTOBUF_LIMIT", LIMIT)
    worker.convert((), 600, set_limit, LIMIT)
    yield
    worker.stop()


def assert_ships(path):
    module = Network().eval()
    assert tfops.convert(module, path, TOKENS, dynamic=[OTHER_TOKENS], overwrite=True).ok
    unseen = torch.arange(200, 236).view(4, 9)
    assert_same(run_alone(path, tokens=unseen), in_pytorch(module, unseen), 1e-4)


@pytest.mark.parametrize("suffix", [".tflite", ".onnx"])
def test_weights_that_the_converter_never_saw_are_in_the_file(suffix, monkeypatch, tmp_path):
    monkeypatch.setattr(weights, "MANY_BYTES", 0)
    assert_ships(tmp_path / f"model{suffix}")
    assert [path.name for path in tmp_path.iterdir()] == [f"model{suffix}"]
    assert (tmp_path / f"model{suffix}").stat().st_size < 1.1 * sum(x.nbytes for x in Network().parameters())


@pytest.mark.usefixtures("low_limit")
@pytest.mark.parametrize(("suffix", "beside"), [(".tflite", []), (".onnx", ["net.onnx.data"]), (".xml", ["net.bin"])])
def test_a_model_past_the_limit_ships(suffix, beside, tmp_path):
    assert_ships(path := tmp_path / f"net{suffix}")
    assert {each.name for each in tmp_path.iterdir()} == {path.name, *beside}
    if suffix == ".tflite":
        from ai_edge_litert import schema_py_generated as schema

        assert any(buffer.offset for buffer in schema.ModelT.InitFromPackedBuf(path.read_bytes()).buffers)


@pytest.mark.usefixtures("low_limit")
def test_weights_beside_an_onnx_file_are_not_overwritten_unasked(tmp_path):
    (tmp_path / "net.onnx.data").write_text("mine")
    with pytest.raises(FileExistsError):
        tfops.convert(Network().eval(), tmp_path / "net.onnx", TOKENS)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"net.onnx.data": "mine"}


@pytest.mark.parametrize(("name", "options"), [("net.pb", {}), ("net.tflite", {"target": "gpu"})])
def test_a_format_that_cannot_hold_it_refuses_before_the_capture(name, options, monkeypatch, tmp_path):
    monkeypatch.setattr(frozen, "PROTOBUF_LIMIT", LIMIT)
    monkeypatch.delattr(torch.export, "export")
    with pytest.raises(tfops.ConversionError, match="2 GiB"):
        tfops.convert(Network().eval(), tmp_path / name, TOKENS, **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow(sample=1)
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_wrong_lowering_is_named_although_only_the_file_was_compared(suffix, tmp_path):
    lowerings = {"aten.tanh.default": lambda x: x / (1 + abs(x))}
    with pytest.raises(tfops.ConversionError, match=r"aten\.tanh"):
        tfops.convert(nn.Tanh(), tmp_path / f"net{suffix}", randn(3, 4), lowerings=lowerings)
    assert not list(tmp_path.iterdir())
