"""`convert` tries more than the examples. Each fault here is invisible on the example that is given."""

import numpy as np
import pytest
import tensorflow as tf
import torch
from torch import nn

import tfops
from graph_tests.frontend.comparing import assert_same, in_pytorch, randn
from graph_tests.shipping.standalone import load_alone, run_alone

FLOATS = np.random.default_rng(0).uniform(1, 2, (4, 6)).astype(np.float32)
INTEGERS, MASK = np.int64([[3, 5, 9, 4], [8, 7, 6, 2]]), np.ones((2, 4), np.int64)
TABLE = np.arange(100, dtype=np.float32)
FORMATS = ["m.tflite", "m.onnx", "m.xml"]


def wrong_if(condition):
    return lambda x: np.asarray(x * 2 + condition(x)).astype(x.dtype)


def double(x):
    return x * 2


def last_of_equals(x):
    return x.shape[1] - 1 - x[:, ::-1].argmax(1)


# The graph, its example, a reference that differs from it somewhere else, and the set that shows that.
HIDDEN = {
    "an example of zeros": (lambda x: 7 * x, 0 * FLOATS, np.tanh, "other values"),
    "an example of ones": (tf.square, np.ones_like(FLOATS), lambda x: x**3, "other values"),
    "a zero": (double, FLOATS, wrong_if(lambda x: x == 0), "zeros and ties"),
    "a row of zeros": (double, FLOATS, wrong_if(lambda x: ~x.any(1, keepdims=True)), "zeros and ties"),
    "a tie": (lambda x: tf.argmax(x, 1), FLOATS, last_of_equals, "zeros and ties"),
    "right padding": (lambda mask: mask * 2, MASK, wrong_if(lambda x: x[:, -1:] == 0), "padding on the right"),
    "left padding": (lambda mask: mask * 2, MASK, wrong_if(lambda x: x[:, :1] == 0), "padding on the left"),
    "only padding": (lambda mask: mask * 2, MASK, wrong_if(lambda x: ~x.any(1, keepdims=True)), "a row of padding"),
    "a negative integer": (lambda x: x // 4, INTEGERS, lambda x: np.int64(x / 4), "negative integers"),
    "a large integer": (double, INTEGERS, lambda x: np.int64(np.int16(x * 2)), "large integers"),
    "a float's digits": (double, INTEGERS, lambda x: np.int64(np.float32(x * 2)), "integers past 2**24"),
    "a huge integer": (double, INTEGERS, lambda x: np.int64(np.int32(x * 2)), "integers past 2**31"),
    "the last index": (lambda x: tf.gather(TABLE, x), INTEGERS, lambda x: TABLE[x] % 99, "the first and last index"),
    "an odd size": (double, FLOATS, wrong_if(lambda x: x.shape[1] % 2), "odd sizes"),
    "a batch of 1": (double, FLOATS, wrong_if(lambda x: len(x) == 1), "size 1 for x.shape[0]"),
    "a length of 1": (double, FLOATS, wrong_if(lambda x: x.shape[1] == 1), "size 1 for x.shape[1]"),
    "a large size": (double, FLOATS, wrong_if(lambda x: x.shape[1] > 1000), "a large size for x.shape[1]"),
}


@pytest.mark.parametrize("case", HIDDEN)
def test_a_fault_that_the_example_hides_is_found(case, tmp_path):
    function, example, reference, shown_by = HIDDEN[case]
    np.testing.assert_allclose(function(tf.constant(example)), reference(example))
    with pytest.raises(tfops.ConversionError) as raised:
        tfops.convert(function, tmp_path / "m.pb", example, reference=reference, dynamic=True, locate=False)
    (result,) = raised.value.report.results.values()
    assert result.mismatches[0].path == f"output with {shown_by}"


def test_the_original_is_called_once_for_each_set_and_never_when_unchecked(tmp_path):
    calls = []

    def reference(x):
        calls.append(x)
        return x * 2

    report = tfops.convert(double, tmp_path / "m.pb", FLOATS, reference=reference, dynamic=True)
    assert len(calls) == len(report.inputs) == 9
    tfops.convert(double, tmp_path / "n.pb", FLOATS, reference=reference, dynamic=True, check=False)
    assert len(calls) == 9


def test_sets_on_which_the_original_raises_or_is_not_finite_are_dropped(tmp_path):
    def reference(x):
        if len(x) < 2:
            raise ValueError("too short")
        return x / x

    report = tfops.convert(tf.ones_like, tmp_path / "m.pb", FLOATS, reference=reference, dynamic=True)
    assert all(one["arrays"]["input"]["min"] > 0 and one["arrays"]["input"]["shape"][0] > 1 for one in report.inputs)


def test_a_large_size_stays_small_where_the_work_grows_by_the_cube(tmp_path):
    def triples(x):
        return tf.reduce_sum((x[:, None, None] - x[:, None]) - x, [0, 1])

    report = tfops.convert(triples, tmp_path / "m.pb", FLOATS[0], dynamic=True)
    assert 50 < max(one["arrays"]["x"]["shape"][0] for one in report.inputs) < 200


def test_equal_scores_that_rounding_could_set_apart_are_not_held_against_a_file(tmp_path):
    def best(x):
        return tf.argmax(x @ FLOATS[0, :, None] + 0.3)

    assert "only zeros" not in [one["name"] for one in tfops.convert(best, tmp_path / "m.pb", FLOATS).inputs]


class RunningPeak(nn.Module):
    def __init__(self, start):
        super().__init__()
        self.register_buffer("peak", torch.tensor(start))

    def forward(self, x):
        self.peak.copy_(torch.maximum(self.peak, x.abs().max()))
        return x / self.peak


@pytest.mark.slow
@pytest.mark.parametrize("name", FORMATS[1:])
@pytest.mark.parametrize("start", [0.0, 1e6])
def test_a_format_without_state_is_refused_a_model_that_needs_it(name, start, tmp_path):
    with pytest.raises(tfops.ConversionError, match=r"keeps no state|does not keep state"):
        tfops.convert(RunningPeak(start), tmp_path / name, randn(3))


@pytest.mark.slow
def test_litert_carries_that_state(tmp_path):
    tfops.convert(RunningPeak(0.0), tmp_path / "m.tflite", randn(3))
    run = load_alone(tmp_path / "m.tflite")
    found = [run({"x": np.float32(x)})["output"] for x in ([0.125, 0, -0.25], [1, -8, 2], [1, 2, 4])]
    np.testing.assert_array_equal(found, [[0.5, 0, -1], [0.125, -1, 0.25], [0.125, 0.25, 0.5]])


@pytest.mark.slow
def test_a_hash_that_openvino_cannot_hold_is_refused_and_a_product_that_it_may_fails_loudly(tmp_path):
    ids, path = torch.tensor([1, 2, 3]), tmp_path / "m.xml"
    with pytest.raises(tfops.ConversionError, match="large integers"):
        tfops.convert(lambda ids: (ids * 1000003 + 12345) % 50021, path, ids)
    assert "m.xml fails with integers past 2**24" in str(tfops.convert(lambda ids: ids * 160, path, ids))
    with pytest.raises(RuntimeError, match="too_large"):
        run_alone(path, ids=[1, 2, 123456789])


@pytest.mark.slow
def test_a_llama_takes_text_that_is_padded_on_the_left(tmp_path):
    import transformers

    torch.manual_seed(0)
    sizes = dict(hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=2, vocab_size=20)
    llama = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes)).eval()
    tokens = {"input_ids": torch.tensor(INTEGERS), "attention_mask": torch.tensor(MASK)}
    report = tfops.convert(llama, tmp_path / "m.onnx", kwargs=tokens | {"use_cache": False})
    assert {"padding on the left", "a row of padding"} <= {one["name"] for one in report.inputs}
    tokens["attention_mask"][0, :3] = 0
    expected = in_pytorch(llama, **tokens, use_cache=False).logits
    assert_same(run_alone(tmp_path / "m.onnx", **tokens)["logits"], expected)


@pytest.mark.slow
def test_an_infinity_that_is_cast_and_selected_away_is_no_overflow(tmp_path):
    def buckets(distance):
        return torch.where(distance < 4, distance, (4 + distance.log().long()).clamp(max=7))

    tfops.convert(buckets, tmp_path / "m.xml", torch.arange(3))
    assert run_alone(tmp_path / "m.xml", distance=[0, 9, 500])["output"].tolist() == [0, 6, 7]
