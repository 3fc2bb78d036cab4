"""Every example in every runtime. The support table in the docs is generated from what is expected here."""

import itertools

import numpy as np
import pytest
import tensorflow as tf

import tfops
from graph_tests.ops.cases import filled, map_arrays, to_numpy, to_torch
from graph_tests.ops.catalogue import EXAMPLES
from graph_tests.ops.support_table import CONVERTERS, DEVICES, PAGE, gap_on, with_current_table
from tfops.graph import Graph
from tfops.testing import assert_valid


def both_dtypes(example, length):
    """The example in float32 and in int32 as one function, its PyTorch twin, and their inputs."""
    entry, make = EXAMPLES[example]
    dtypes = [dtype for dtype in ("float32", "int32") if dtype in entry.dtypes] or entry.dtypes[:1]
    cases = [filled(make(length), dtype, extremes=False) for dtype in dtypes]
    bound = [entry.as_function(case, len(entry.expected(case))) for case in cases]

    def ours(*inputs):
        return [one.ours(*arrays) for one, arrays in zip(bound, inputs, strict=True)]

    def theirs(*inputs):
        results = [one.theirs(*map_arrays(to_torch, arrays)) for one, arrays in zip(bound, inputs, strict=True)]
        return tf.nest.map_structure(to_numpy, results)

    return ours, theirs, [one.arrays for one in bound]


def validate_example(example, sizes, runtimes, target="cpu"):
    ours, theirs, inputs = both_dtypes(example, 4)
    dynamic = sizes == "unknown" and [both_dtypes(example, 5)[2]]
    if dynamic:  # Every size, and not only those that differ between the two calls.
        ours.input_signature = map_arrays(lambda array: tf.TensorSpec([None] * array.ndim, array.dtype), inputs)
    entry, make = EXAMPLES[example]
    exactly = {"rtol": 0} if entry.is_exact(make(4)) and target != "gpu" else {}  # A GPU rounds its inputs.
    options = dict(runtimes=runtimes, target=target, dynamic=dynamic, locate=False)
    report = assert_valid(ours, *inputs, reference=theirs, **options, **exactly)
    assert {result.status for result in report.results.values()} == {"match"}


@pytest.mark.slow(sample=20)
@pytest.mark.parametrize("sizes", ["known", "unknown"])
@pytest.mark.parametrize("example", EXAMPLES)
def test_in_tensorflow(example, sizes):
    validate_example(example, sizes, ["session", "eager", "function", "xla", "savedmodel"])


@pytest.mark.slow(sample=60)
@pytest.mark.parametrize("sizes", ["known", "unknown"])
@pytest.mark.parametrize("example", EXAMPLES)
@pytest.mark.parametrize("converter", CONVERTERS)
def test_in_a_converter(converter, example, sizes):
    validate_example(example, sizes, [converter])


def on_devices():
    for device, example in itertools.product(DEVICES, EXAMPLES):
        gap = gap_on(device, example)
        marks = [pytest.mark.xfail(reason=gap, raises=AssertionError)] if gap else []
        yield pytest.param(device, example, marks=marks, id=f"litert-{device}-{example}")


@pytest.mark.slow(sample=12)
@pytest.mark.parametrize(("device", "example"), list(on_devices()))
def test_on_a_device(device, example):
    validate_example(example, "known", ["litert"], device)


def test_the_support_table_is_current():
    page = PAGE.read_text(encoding="utf-8")
    assert page == with_current_table(page), "run `python -m graph_tests.ops.support_table`"


ROW = np.float32([1, 2, 3])

# A function, inputs that it accepts, and inputs that only run time shows to be wrong.
GUARDS = {
    "reflect_too_wide": (lambda x: tfops.pad(x, (2, 0), "reflect"), [ROW], [ROW[:2]]),
    "crop_too_deep": (lambda x: tfops.pad(x, (-3, 2)), [ROW], [ROW[:2]]),
    "wrong_number_of_pieces": (lambda x: tfops.split(x, 2, num=2), [ROW], [np.arange(5, dtype="float32")]),
    "negative_count": (tfops.repeat_interleave, [ROW, np.int32([2, 0, 1])], [ROW, np.int32([2, -1, 2])]),
    "wrong_total": (
        lambda x, counts: tfops.repeat_interleave(x, counts, output_size=3),
        [ROW, np.int32([2, 0, 1])],
        [ROW, np.int32([2, 1, 1])],
    ),
    "row_too_long": (
        lambda x, counts: tfops.batch_repeat_interleave(x, counts, output_size=3),
        [ROW[None], np.int32([[1, 0, 1]])],
        [ROW[None], np.int32([[2, 1, 1]])],
    ),
    "index_too_large": (lambda x, i: tfops.gather(x, 0, i), [ROW, np.int32([2])], [ROW, np.int32([3])]),
    "index_negative": (lambda x, i: tfops.index_select(x, 0, i), [ROW, np.int32([2])], [ROW, np.int32([-1])]),
    "scatter_outside": (lambda x, i: tfops.scatter(x, 0, i, 1), [ROW, np.int32([2])], [ROW, np.int32([3])]),
    "narrow_outside": (lambda x: tfops.narrow(x, 0, 1, 2), [ROW], [ROW[:2]]),
    "window_too_long": (lambda x: tfops.max_pool1d(x, 3, 2), [ROW[None]], [ROW[None, :2]]),
    "scaled_to_nothing": (lambda x: tfops.interpolate(x, scale_factor=0.4), [ROW[None, None]], [ROW[None, None, :2]]),
    "expand_a_longer_axis": (lambda x: tfops.expand(x, 2, 1), [ROW[:2, None]], [ROW[:, None]]),
    "stack_unequal": (lambda x, y: tfops.stack([x, y]), [ROW, ROW], [ROW, ROW[:1]]),
}


@pytest.mark.slow
@pytest.mark.parametrize("guard", GUARDS)
@pytest.mark.parametrize("converter", CONVERTERS)
def test_a_converted_graph_still_fails(converter, guard):
    function, right, wrong = GUARDS[guard]
    graph = Graph.from_function(function, *(tf.TensorSpec([None] * array.ndim, array.dtype) for array in right))
    assert_valid(graph, *right, runtimes=[converter])
    with pytest.raises(RuntimeError):
        tfops.run(graph, *wrong, runtime=converter)


@pytest.mark.slow
def test_a_gather_by_int32_indices_brings_no_int64_to_litert():
    specs = tf.TensorSpec([2, 3]), tf.TensorSpec([2, 2], tf.int32)
    concrete = tf.function(lambda x, index: tfops.gather(x, 1, index)).get_concrete_function(*specs)
    from ai_edge_litert.interpreter import Interpreter

    model = tf.lite.TFLiteConverter.from_concrete_functions([concrete], tf.Module()).convert()
    dtypes = {tensor["dtype"] for tensor in Interpreter(model_content=model).get_tensor_details()}
    assert dtypes == {np.float32, np.int32, np.bool_}


@pytest.mark.slow
@pytest.mark.parametrize("converter", CONVERTERS)
def test_a_transpose_that_moves_only_an_axis_of_size_one(converter):
    def ours(x):
        return tfops.unfold(x, 1, 1, 2), tfops.adaptive_max_pool1d(x, 1)

    x = np.arange(24, dtype="float32").reshape(2, 3, 4)
    expected = x[:, ::2, :, None], x.max(2, keepdims=True)
    assert_valid(Graph.from_function(ours, tf.TensorSpec([None] * 3)), x, expected=expected, runtimes=[converter])


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["int64", "bool"])
def test_litert_splits_what_its_split_node_cannot(dtype):
    x = np.array([1, 0, 0, 1, 1], dtype)
    assert_valid(lambda x: tfops.split(x, 2), x, expected=(x[:2], x[2:4], x[4:]), runtimes=["litert"])


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["int64", "bool", "float16"])
def test_litert_expands_other_dtypes(dtype):
    x = np.array([[1], [0]], dtype)
    assert_valid(lambda x: tfops.expand(x, -1, 3), x, expected=x.repeat(3, 1), dynamic=True, runtimes=["litert"])


@pytest.mark.slow
def test_litert_pads_what_its_mirror_pad_cannot():
    x = np.array([True, False])
    assert_valid(lambda x: tfops.replication_pad1d(x, 1), x, expected=x[[0, 0, 1, 1]], runtimes=["litert"])


@pytest.mark.slow
@pytest.mark.parametrize("converter", CONVERTERS)
def test_a_symmetric_border_wider_than_an_unknown_axis(converter):
    expected = np.float32([2, 2, 1, 1, 2, 2, 1, 1])
    pad = lambda x: tfops.pad(x, (3, 3), "symmetric")  # noqa: E731
    assert_valid(pad, ROW[:2], expected=expected, dynamic=True, runtimes=[converter])


@pytest.mark.slow
@pytest.mark.parametrize("converter", CONVERTERS)
def test_scatter_keeps_infinities_and_the_last_of_a_repeated_index(converter):
    x, index, src = np.float32([-0.0, np.inf, 2, 3]), np.int32([1, 3, 3]), np.float32([10, 20, -np.inf])
    expected = np.float32([-0.0, 10, 2, -np.inf])
    assert_valid(lambda x, i, src: tfops.scatter(x, 0, i, src), x, index, src, expected=expected, runtimes=[converter])


@pytest.mark.slow
@pytest.mark.parametrize("converter", CONVERTERS)
def test_an_empty_result(converter):
    inputs = np.ones((2, 3, 4), np.float32), np.zeros((2, 3), np.int32)
    expected = np.zeros((2, 0, 4), np.float32), np.int32([0, 0])
    assert_valid(tfops.batch_repeat_interleave, *inputs, expected=expected, dynamic=True, runtimes=[converter])
