"""One reader of calls and one rule for dtypes, behind every door."""

import numpy as np
import pytest
import tensorflow as tf
import torch

import tfops
from graph_tests.shipping.standalone import run_alone
from tfops.base.calls import Call, common_shape, read_calls
from tfops.base.dtypes import cast_tensor

BY_POSITION, BY_KEYWORD = Call(("x",)), Call(("x",), {"mask": "m"})


@pytest.mark.parametrize(
    ("first", "packed", "expected"),
    [
        (BY_POSITION, 1, Call((1,))),
        (BY_POSITION, (1, 2), Call((1, 2))),
        (BY_POSITION, [1], Call((1,))),
        (BY_POSITION, {"x": 1}, Call((), {"x": 1})),
        (BY_POSITION, ((1,), {"flag": 2}), Call((1,), {"flag": 2})),
        (BY_KEYWORD, ((1,), {"mask": 2}), Call((1,), {"mask": 2})),
        (BY_KEYWORD, {"x": 1, "mask": 2}, Call((), {"x": 1, "mask": 2})),
        (Call(({"a": "x"},)), {"a": 1}, Call(({"a": 1},))),
        (Call(({"a": "x"},)), {"batch": {"a": 1}}, Call((), {"batch": {"a": 1}})),
        (Call((["x"], {"a": "y"})), ([1], {"a": 2}), Call(([1], {"a": 2}))),
    ],
)
def test_a_call_that_is_written_as_one_value(first, packed, expected):
    assert first.read_another(packed) == expected


def test_without_an_example_the_declared_inputs_show_the_form():
    assert read_calls((), None, [{"a": 1}], declared=({"a": "x"},)).others == (Call(({"a": 1},)),)


def test_sizes_that_differ_are_unknown():
    assert common_shape([np.ones((2, 3)), torch.ones(5, 3), tf.TensorSpec([2, 3])]).as_list() == [None, 3]


A, B = np.float32([[1, 2, 3]]), np.float32([[4, 5, 6], [7, 8, 9]])


@pytest.mark.parametrize("other", [(B, B), [B, B], {"x": B, "y": B}, ((B,), {"y": B})])
def test_every_door_reads_the_same_forms(other, tmp_path):
    unseen = np.arange(15, dtype=np.float32).reshape(5, 3)
    model = tfops.from_torch(lambda x, y: x - 2 * y, A, A, dynamic=[other])
    np.testing.assert_array_equal(model(unseen, unseen), -unseen)
    report = tfops.validate(lambda x, y: x - 2 * y, A, A, dynamic=[other], runtimes=["function"])
    assert report.inputs[1]["arrays"]["y"]["shape"] == [2, 3]
    for name, example in {"tensorflow.pb": A, "pytorch.pb": torch.tensor(A)}.items():
        tfops.convert(lambda x, y: x - 2 * y, tmp_path / name, example, example, dynamic=[other])
        np.testing.assert_array_equal(run_alone(tmp_path / name, x=unseen, y=unseen)["output"], -unseen)
        assert tfops.graph.Graph.load(tmp_path / name).inputs["y"].shape.as_list() == [None, 3]


def test_a_dict_names_the_inputs_of_a_stored_graph():
    graph = tfops.graph.Graph.from_function(lambda x, y: x + y, tf.TensorSpec([None]), tf.TensorSpec([None]))
    report = tfops.validate(graph, A[0], A[0], dynamic=[{"x": [1.0], "y": [2.0]}], runtimes=["function"])
    assert report.inputs[1]["arrays"]["y"] == {"shape": [1], "min": 2.0, "max": 2.0}


@pytest.mark.parametrize(
    "door", [tfops.from_torch, tfops.validate, lambda f, x, dynamic: tfops.convert(f, "m.pb", x, dynamic=dynamic)]
)
def test_every_door_refuses_an_array_for_dynamic(door):
    with pytest.raises(TypeError, match="dynamic must be True, False or a list of examples, got ndarray"):
        door(lambda x: x, A, dynamic=B)


@pytest.mark.parametrize(
    ("value", "wanted", "may_round", "result"),
    [
        ([1, 2], "float32", False, "float32"),
        ([0.1], "float32", False, "float32"),
        ([2**24 + 1], "float32", False, "float32"),
        ([], "string", False, "string"),
        (np.array([True]), "int64", False, "int64"),
        ([0.5], "int32", True, "float64"),
        ([2**40], "int32", True, "int64"),
        (np.int32([1]), "int64", False, "int64"),
        (np.int64([1]), "int32", True, "int64"),
        (np.float32([0.1]), "float64", False, "float64"),
        (np.float64([0.1]), "float32", False, "float64"),
        (np.float64([0.1]), "float32", True, "float32"),
        (torch.ones(1, dtype=torch.bfloat16), "float16", False, "bfloat16"),
    ],
)
def test_an_input_is_cast_only_if_no_value_changes(value, wanted, may_round, result):
    assert cast_tensor(value, tf.as_dtype(wanted), may_round=may_round).dtype.name == result
