"""The stored program: it comes back whole, and a damaged or newer one gets a clear error."""

import copy
import json
import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import tfops
from graph_tests.frontend.comparing import assert_same, in_pytorch, randn
from tfops.base import structure
from tfops.frontend.ir import program_file
from tfops.frontend.model import ConvertedModel


class Everything(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(3)

    def forward(self, x, limit):
        y = self.norm(x).masked_fill(x > limit, -math.inf) + torch.tensor([1.0, 2, 3]) / x.shape[0]
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)), None, {"kept": y[x[:, 0] > 0] * 1j}


@pytest.fixture(scope="module")
def config():
    model = tfops.from_torch(Everything(), randn(4, 3), kwargs={"limit": math.inf}, dynamic=True, training=True)
    return json.loads(json.dumps(model.get_config(), allow_nan=False))


def test_it_is_plain_json_that_comes_back_whole(config):
    model = ConvertedModel.from_config(config)
    assert model.get_config() == config
    for weight in model.weights:
        weight.assign(weight + (weight.name in ("weight", "running_var")))
    assert_same(model(randn(6, 3)), in_pytorch(Everything().eval(), randn(6, 3), math.inf))


def test_it_holds_no_path_and_no_source(config):
    assert "test_program_file" not in json.dumps(config)


def test_a_newer_version_asks_for_an_upgrade(config):
    with pytest.raises(ValueError, match="has format version 4 and this tfops reads up to 3: upgrade tfops"):
        program_file.read(config["program"] | {"version": 4})


def with_checksum(content):
    return {"version": 3, "sha256": program_file.digest(content), "content": content}


def test_an_unknown_op_is_named_and_never_imported(config):
    content = json.loads(json.dumps(config["program"]["content"]).replace("aten.sin.default", "os.system.default"))
    with pytest.raises(ValueError, match=r"uses os\.system\.default, for which this tfops has no lowering"):
        ConvertedModel.from_config(config | {"program": with_checksum(content)})


def test_deep_nesting_is_refused(config):
    content = copy.deepcopy(config["program"]["content"])
    for _ in range(5000):
        content["input_layout"] = {"tuple": [content["input_layout"]]}
    with pytest.raises(ValueError, match="nested too deeply"):
        program_file.read(config["program"] | {"content": content})


JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 9) | st.floats() | st.sampled_from(["", "x", "float32", "add", "É"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["value", "symbol", "tuple"]), inner),
    max_leaves=3,
)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_any_damage_gives_a_value_error(config, data):
    content = copy.deepcopy(config["program"]["content"])
    position = data.draw(st.sampled_from(list(structure.leaves(content))))
    *way, last = position[: data.draw(st.integers(1, len(position)))]
    parent = content
    for step in way:
        parent = parent[step]
    if data.draw(st.booleans()):
        del parent[last]
    else:
        parent[last] = data.draw(JSON)
    if json.dumps(content) == json.dumps(config["program"]["content"]):
        return

    with pytest.raises(ValueError, match="the stored program of this converted model is damaged"):
        program_file.read(config["program"] | {"content": content})
    # With its checksum mended, the damage either is found all the same or leaves a program that is whole.
    try:
        found = program_file.read(with_checksum(content))
    except ValueError as error:
        assert "is damaged" in str(error)  # noqa: PT017
    else:
        assert program_file.write(program_file.read(program_file.write(found))) == program_file.write(found)
