"""Objects that are registered as pytrees, among a module's arguments and in its result."""

import collections
import dataclasses

import keras
import numpy as np
import pytest
import torch
from torch.utils import _pytree as pytree

import tfops
from graph_tests.generation.families import tiny
from graph_tests.shipping.standalone import run_alone


@dataclasses.dataclass
class Box:
    low: torch.Tensor
    high: torch.Tensor


class Memory:
    def __init__(self, tensors, gain):
        self.tensors, self.gain = list(tensors), gain


torch.export.register_dataclass(Box)
pytree.register_pytree_node(Memory, lambda one: (one.tensors, one.gain), Memory)


def remember(box, memory):
    memory.tensors[0].add_((box.high - box.low) * memory.gain)
    return Box(box.low - 1, box.high), memory


def example(size, gain=2):
    return Box(torch.ones(size), torch.full([size], 4.0)), Memory([torch.arange(float(size))], gain)


def test_objects_go_in_and_come_out_as_nests(tmp_path):
    box, memory = example(2)
    model = tfops.from_torch(remember, box, kwargs={"memory": memory}, dynamic=[example(4)])
    assert memory.tensors[0].tolist() == [0, 1]
    model.save(tmp_path / "model.keras")
    as_nests = {"low": np.ones(3), "high": np.full(3, 4.0)}, [np.arange(3.0)]
    for found in (model(*example(3)), model(*as_nests), keras.saving.load_model(tmp_path / "model.keras")(*as_nests)):
        assert (found[0]["low"].numpy().tolist(), found[1][0].numpy().tolist()) == ([0, 0, 0], [6, 7, 8])


def test_a_file_takes_their_tensors(tmp_path):
    tfops.convert(remember, tmp_path / "m.tflite", *example(2))
    inputs = {"box_low": np.float32([0, 1]), "box_high": np.float32([5, 3]), "memory_0": np.float32([1, 1])}
    assert run_alone(tmp_path / "m.tflite", **inputs)["output_1_0"].tolist() == [11, 5]


def test_an_object_that_holds_other_constants_is_refused():
    with pytest.raises(tfops.ConversionError, match=r"dynamic\[0\].*memory is a Memory that differs"):
        tfops.from_torch(remember, *example(2), dynamic=[example(3, gain=5)])
    with pytest.raises(ValueError, match="differs from the example in more than its tensors"):
        tfops.from_torch(remember, *example(2))(*example(2, gain=5))


def test_a_dict_may_come_in_another_order_and_a_constant_may_be_an_array():
    def weigh(parts, memory):
        return parts["z"] - parts["a"] + memory.tensors[0] * torch.from_numpy(memory.gain)

    x, gain = torch.ones(2), np.float32([2, 3])
    model = tfops.from_torch(weigh, collections.OrderedDict(z=x, a=2 * x), Memory([x], gain))
    assert model(collections.OrderedDict(a=x, z=5 * x), Memory([x], gain.copy())).numpy().tolist() == [6, 7]


def counting(box, memory):
    memory.gain += 1
    return remember(box, memory)


@pytest.mark.parametrize(
    ("module", "message"),
    [(lambda box, memory: remember(box, memory)[0], "into its argument 'memory'"), (counting, "counting in Python")],
    ids=["not returned", "not a tensor"],
)
def test_a_change_that_no_caller_could_see_is_refused(module, message):
    with pytest.raises(tfops.ConversionError, match=message):
        tfops.from_torch(module, *example(2))


@pytest.mark.slow
def test_a_cache_of_transformers():
    from transformers.exporters.exporter_dynamo import register_cache_pytrees_for_model

    module, ids = tiny("llama"), torch.randint(3, 50, (2, 9))
    register_cache_pytrees_for_model(module)

    def call(length):
        with torch.no_grad():
            return {"input_ids": ids[:, length : length + 1], "cache": module(ids[:, :length]).cache}

    model = tfops.from_torch(module, kwargs=call(3), dynamic=[call(5)])
    found = model(input_ids=ids[:, 8:], cache=model(**call(7))["cache"])
    np.testing.assert_allclose(found["logits"], module(ids).logits[:, 8:].detach(), atol=1e-4)
