"""What the decorator promises for every op, and what is particular to a few."""

import concurrent.futures
import itertools
import logging

import numpy as np
import pytest
import tensorflow as tf
import torch

import tfops
from graph_tests.ops.cases import NUMBERS, assert_identical, data, filled, to_numpy, to_torch
from graph_tests.ops.catalogue import EXAMPLES
from tfops.ops.composite.op import Op


def graph_of(function, *specs):
    return tf.function(function).get_concrete_function(*specs).graph


def op_types(function, *specs):
    return {node.type for node in graph_of(function, *specs).get_operations()}


def test_new_shapes_and_amounts_share_one_trace(caplog):
    Op._traced.cache_clear()
    with caplog.at_level(logging.WARNING, "tensorflow"):
        for n in range(1, 30):
            padded = tfops.pad(np.ones((2, n), np.float32), (n, n % 3), value=n)
            assert padded.numpy()[0].tolist() == [n] * n + [1] * n + [n] * (n % 3)
    assert Op._traced.cache_info().misses == 1
    assert not caplog.records


def test_eager_calls_from_several_threads():
    Op._traced.cache_clear()

    def work(n):
        x = np.arange(n + 1)
        with pytest.raises(ValueError, match=rf"shape \({n + 1},\)"):
            tfops.pad(x, (n + 1, 0), "reflect")
        return np.array_equal(tfops.pad(x, (n, 0), "reflect"), np.pad(x, (n, 0), "reflect"))

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(48)))


@pytest.mark.parametrize("example", EXAMPLES)
def test_a_graph_holds_stock_nodes_under_the_name_of_the_op(example):
    entry, make = EXAMPLES[example]
    bound = entry.as_function(filled(make(4), entry.dtype))
    graph_def = bound.traced(bound.known).graph.as_graph_def()
    assert not graph_def.library.function
    outside = {node.op for node in graph_def.node if not node.name.startswith(f"{entry.name}/")}
    assert outside <= {"Placeholder", "Identity", "NoOp"}


@pytest.mark.parametrize("scope", ["my_loop_body", "loop_body", "pfor"])
@pytest.mark.parametrize("mode", ["constant", "reflect"])
def test_nodes_do_not_depend_on_a_users_name_scope(mode, scope):
    def pad_under(name):
        with tf.Graph().as_default() as graph, tf.name_scope(name):
            tfops.pad(tf.compat.v1.placeholder(tf.float32, [2, 3]), (1, 1), mode)
        return [node.type for node in graph.get_operations()]

    assert pad_under(scope) == pad_under("block")


def test_a_one_wide_replicate_border_is_a_symmetric_mirror_pad():
    graph = graph_of(lambda x: tfops.replication_pad2d(x, 1), tf.TensorSpec([1, 3, 8, 8]))
    assert [node.get_attr("mode") for node in graph.get_operations() if node.type == "MirrorPad"] == [b"SYMMETRIC"]


def test_stack_is_one_pack_whatever_the_sizes():
    spec = tf.TensorSpec([None, 3])
    assert op_types(lambda x, y: tfops.stack([x, y], 1), spec, spec) == {"Placeholder", "Pack", "Identity"}


@pytest.mark.parametrize(
    "op",
    [
        lambda x: tfops.replication_pad2d(x, 3, data_format="channels_last"),
        lambda x: tfops.roll(x, (1, 2), (1, 2)),
        lambda x: tfops.unfold(x, 1, 3, 2),
        lambda x: tfops.repeat_interleave(x, 3, 2),
        lambda x: tfops.scatter(x, 1, tf.cast(x, tf.int32), x),
    ],
)
def test_a_graph_does_not_grow_with_its_tensors(op):
    small, large = (graph_of(op, tf.TensorSpec([2, n, n, 16])).as_graph_def().ByteSize() for n in (64, 4096))
    assert large < 1.05 * small


def test_skewed_counts_need_no_tensor_larger_than_the_result():
    counts = np.ones(20000, np.int64)
    counts[7] = 20000
    graph = graph_of(lambda x: tfops.repeat_interleave(x, counts, 0), tf.TensorSpec([20000, 16]))
    assert max(y.shape.num_elements() for node in graph.get_operations() for y in node.outputs) == 39999 * 16
    x = np.arange(20000 * 16, dtype=np.float32).reshape(-1, 16)
    assert_identical(tfops.repeat_interleave(x, counts, 0), np.repeat(x, counts, 0))


def test_output_size_keeps_the_length_known():
    specs = tf.TensorSpec([4, 3]), tf.TensorSpec([3], tf.int32)
    assert graph_of(lambda x, r: tfops.repeat_interleave(x, r, 1, output_size=7), *specs).outputs[0].shape == (4, 7)


def test_with_output_size_xla_needs_no_count_while_it_compiles():
    """Counts from a random op cannot be evaluated while compiling, so this passes only if one program serves all."""

    @tf.function(jit_compile=True)
    def regulate(x):
        first = tf.random.uniform([], 0, 4, tf.int32)
        counts = tf.stack([first, 3 - first])
        flat = tfops.repeat_interleave(x, counts, output_size=3)
        return counts, flat, tfops.batch_repeat_interleave(x[None], counts[None], output_size=4)[0][0]

    for _ in range(5):
        counts, flat, padded = regulate(tf.constant([1.0, 2.0]))
        assert flat.numpy().tolist() == np.repeat([1, 2], counts).tolist()
        assert padded.numpy().tolist() == [*np.repeat([1, 2], counts), 0]


@pytest.mark.parametrize(("dtype", "poison"), [(tf.float32, np.nan), (tf.int32, -(2**31)), (tf.uint8, 255)])
def test_under_xla_a_wrong_total_poisons_the_whole_result(dtype, poison):
    repeat = tf.function(lambda x, counts: tfops.repeat_interleave(x, counts, output_size=3), jit_compile=True)
    np.testing.assert_array_equal(repeat(tf.ones([2], dtype), tf.constant([2, 2])), [poison] * 3)


def test_narrow_follows_a_loop_counter_under_xla():
    @tf.function(jit_compile=True)
    def total(x):
        result = tf.zeros([2])
        for step in tf.range(3):
            result += tfops.narrow(x, 0, step, 2)
        return result

    assert total(tf.constant([1.0, 2.0, 4.0, 8.0])).numpy().tolist() == [7, 14]


TOO_LARGE = {
    "count": lambda x, k: tfops.repeat_interleave(x, k * 2**32 + 1),
    "counts": lambda x, k: tfops.repeat_interleave(x, [k * 2**32 + 1] * 4),
    "product": lambda x, k: tfops.repeat_interleave(x, k * 2**30),
    "sum": lambda x, k: tfops.repeat_interleave(x, [k * 2**30] * 4),
    "batch_sum": lambda x, k: tfops.batch_repeat_interleave(x[None], [[k * 2**30] * 4]),
    "pad": lambda x, k: tfops.pad(x, (k * (2**31 - 1), k * (2**31 - 1)), "replicate"),
    "tile": lambda x, k: tfops.tile(x, [k * 2**30]),
}


@pytest.mark.parametrize("case", TOO_LARGE)
def test_a_length_past_int32_is_refused_and_never_wraps(case):
    x = tf.ones([4], tf.uint8)
    with pytest.raises(ValueError, match="2147483647"):
        TOO_LARGE[case](x, 1)
    with pytest.raises(tf.errors.InvalidArgumentError, match="2147483647"):
        tf.function(TOO_LARGE[case])(x, tf.constant(1, tf.int64))


def test_amounts_may_mix_ints_numpy_values_and_tensors():
    def pad(x, fed):
        return tfops.pad(x, [np.int8(1), tf.constant(0, tf.int64), fed, 0], "replicate")

    x, fed = tf.constant([[1, 2]]), tf.constant(1)
    assert pad(x, fed).numpy().tolist() == tf.function(pad)(x, fed).numpy().tolist() == [[1, 1, 2]] * 2
    assert graph_of(pad, tf.TensorSpec([1, 2]), tf.TensorSpec([], tf.int32)).outputs[0].shape.as_list() == [None, 3]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tfops.pad([1.0], (1.5, 0)), TypeError, "`pad` must be an integer"),
        (lambda: tfops.pad([1.0], 1), TypeError, "`pad` must be a list"),
        (lambda: tfops.pad([1], (1, 0), value=1j), TypeError, "`value` cannot be stored as int32"),
        (lambda: tfops.pad(np.uint8([1]), (1, 0), value=-1), ValueError, "`value` is out of range for uint8"),
        (lambda: tfops.pad([1], (1, 0), data_format="NHWC"), ValueError, "`data_format` must be"),
        (lambda: tfops.repeat_interleave([1], 2.0), TypeError, "`repeats` must be int32 or int64"),
        (lambda: tfops.repeat_interleave([1], 2, dim=0.0), TypeError, "`dim` must be an integer"),
        (lambda: tfops.repeat_interleave([1], 2, 0, axis=0), TypeError, "tfops.repeat_interleave: .* 'axis'"),
        (lambda: tfops.stack([]), ValueError, "at least one tensor"),
        (lambda: tfops.stack(tf.ones([2, 2])), TypeError, "must be a list or tuple"),
        (lambda: tfops.stack([["a"], [1]]), TypeError, "mix string and int32"),
        (lambda: tfops.pack([[1.0], [1]]), TypeError, "must share one dtype"),
        (lambda: tfops.tile(tf.ragged.constant([[1], []]), [2]), TypeError, "`input` is not a dense tensor"),
        (lambda: tfops.view_as_real([1.0]), TypeError, "must be complex"),
        (lambda: tfops.scatter([1.0], 0, [0]), TypeError, "either `src` or `value`"),
        (lambda: tfops.split([1, 2, 3], 2, num=3), ValueError, "does not make 3 pieces"),
        (lambda: graph_of(lambda x: tfops.split(x, 2), tf.TensorSpec([None])), ValueError, "`num=`"),
        (lambda: graph_of(lambda x: tfops.pad(x, (1, 1)), tf.TensorSpec(None)), ValueError, "rank of `input`"),
    ],
)
def test_a_misuse_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_run_time_failure_shows_the_shape_and_the_amount():
    pad = tf.function(lambda x, n: tfops.pad(x, (n, 0), "reflect"))
    pad = pad.get_concrete_function(tf.TensorSpec([None, None]), tf.TensorSpec([], tf.int32))
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"tfops.pad: .*smaller than.*\[2 3\].*pad:\] \[7\]"):
        pad(tf.ones([2, 3]), tf.constant(7))


def test_a_check_fails_in_a_v1_session_and_in_an_imported_graph_under_xla():
    graph = tfops.graph.Graph.from_function(lambda x: tfops.chunk(x, 4), tf.TensorSpec([None]))
    for runtime in ("session", "xla"):
        assert len(tfops.run(graph, np.ones(8, np.float32), runtime=runtime)) == 4
        with pytest.raises(Exception, match=r"tfops\.chunk|along split_dim"):
            tfops.run(graph, np.ones(6, np.float32), runtime=runtime)


@pytest.mark.parametrize("name", ["stack", "cat"])
def test_dtypes_are_promoted_as_in_pytorch(name):
    pairs = itertools.combinations([dtype for dtype in NUMBERS if dtype not in ("uint16", "uint32", "uint64")], 2)
    for pair in pairs:
        arrays = [filled(data(4), dtype, extremes="int" in dtype) for dtype in pair]
        assert_identical(getattr(tfops, name)(arrays), to_numpy(getattr(torch, name)(list(map(to_torch, arrays)))))


@pytest.mark.parametrize(
    ("dtype", "value"),
    [("float32", -0.0), ("float32", np.nan), ("float16", 0.1), ("bfloat16", -np.inf), ("int8", -1.9), ("bool", 2)],
)
def test_a_fill_is_converted_as_in_pytorch(dtype, value):
    x = filled(data(2), dtype)
    assert_identical(
        tfops.pad(x, (1, 0), value=value), to_numpy(torch.nn.functional.pad(to_torch(x), (1, 0), value=value))
    )


def test_fills_that_pytorch_cannot_express():
    assert tfops.pad(["a"], (1, 0), value="é").numpy().tolist() == ["é".encode(), b"a"]
    assert tfops.pad(np.int64([0]), (1, 0), value=2**53 + 1).numpy().tolist() == [2**53 + 1, 0]
    assert tfops.pad([1j], (1, 0), value=2 + 3j).numpy().tolist() == [2 + 3j, 1j]


@pytest.mark.parametrize("output_size", [None, 3])
def test_counts_alone_repeat_their_indices(output_size):
    assert_identical(tfops.repeat_interleave(np.int32([2, 0, 1]), output_size=output_size), np.int32([0, 0, 2]))


def test_expand_takes_its_sizes_one_by_one_too():
    assert tfops.expand([[1], [2]], -1, 2).numpy().tolist() == [[1, 1], [2, 2]]
    assert tfops.expand([1], 2).numpy().tolist() == [1, 1]


HIGH_RANK = {
    "replicate": (
        lambda x: tfops.pad(x, (2, -1, 0, 3), "replicate"),
        lambda x: x[..., [0, 1, 1, 1, 1], :][..., [0, 0, 0]],
    ),
    "constant": (lambda x: tfops.pad(x, (1, 0)), lambda x: torch.nn.functional.pad(x, (1, 0))),
    "repeat": (lambda x: tfops.repeat_interleave(x, 3, 4), lambda x: x.repeat_interleave(3, 4)),
    "split": (lambda x: tfops.split(x, 1, 7)[1], lambda x: x.split(1, 7)[1]),
    "stack": (lambda x: tfops.stack([x, x], 5), lambda x: torch.stack([x, x], 5)),
    "tile": (lambda x: tfops.tile(x, [2] * 9), lambda x: x.tile([2] * 9)),
    "roll": (lambda x: tfops.roll(x, (1, 1), (2, 8)), lambda x: x.roll((1, 1), (2, 8))),
}


@pytest.mark.parametrize("jit_compile", [False, True])
@pytest.mark.parametrize("op", HIGH_RANK)
def test_rank_nine_with_its_gradient(op, jit_compile):
    ours, theirs = HIGH_RANK[op]
    x = filled(data(*[2] * 9), "float64", extremes=False)
    source = torch.tensor(x, requires_grad=True)
    y = theirs(source)

    @tf.function(jit_compile=jit_compile)
    def with_gradient(x):
        y = ours(x)
        return y, tf.gradients(y * y, x)[0]

    assert_identical(with_gradient(x), (to_numpy(y), torch.autograd.grad((y * y).sum(), source)[0].numpy()))
