"""The cases that define the core ops, in each of TensorFlow's runtimes, with known and with unknown sizes."""

import numpy as np
import pytest
import tensorflow as tf
import torch

import tfops
from tfops.graph import GraphBuilder
from tfops.testing import assert_valid

pytestmark = pytest.mark.parametrize("dynamic", [False, True], ids=["known", "unknown"])

TENSORFLOW = ["session", "eager", "function", "xla", "savedmodel"]


def check(function, *inputs, expected, dynamic, **options):
    expected = tf.nest.map_structure(lambda value: value.numpy() if torch.is_tensor(value) else value, expected)
    assert_valid(function, *inputs, expected=expected, dynamic=dynamic, runtimes=TENSORFLOW, **options)


def counting(*shape, dtype="float32"):
    return np.arange(np.prod(shape)).reshape(shape).astype(dtype)


@pytest.mark.parametrize(
    ("repeats", "dim"),
    [(1, 0), (2, 2), ([2, 3], 1), ([3, 2, 1], 3), (2, None), ([n * 3 % 5 + 1 for n in range(36)], None)],
)
def test_repeat_by_constants(repeats, dim, dynamic):
    x = counting(2, 2, 3, 3, dtype="float64")
    expected = torch.tensor(x).repeat_interleave(torch.tensor(repeats), dim)
    check(lambda x: tfops.repeat_interleave(x, repeats, dim), x, expected=expected, dynamic=dynamic)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "repeats", "dim"),
    [
        *(((2, 2, 3, 3), repeats, dim) for repeats, dim in [([1], 0), (1, 1), ([2], 2), (2, 1), ([3], None)]),
        ((10,), [2, 3, 4, 1, 2, 4, 6, 7, 4, 3], None),
        ((10,), [3, 7, 1, 9, 4, 6, 2, 8, 5, 0], None),
    ],
)
def test_repeat_by_a_placeholder(shape, repeats, dim, dynamic):
    x, counts = counting(*shape, dtype="float64"), np.array(repeats, np.int32)
    expected = torch.tensor(x).repeat_interleave(torch.tensor(repeats), dim)
    check(lambda x, counts: tfops.repeat_interleave(x, counts, dim), x, counts, expected=expected, dynamic=dynamic)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("size", "dim"), [(2, 1), (45, 2), (45, -1), ([2] * 5, 1), ([200, 20, 1, 1, 2], 2), ([20, 200, 1, 1, 2], -1)]
)
def test_split_into_five(size, dim, dynamic):
    def chosen(pieces):
        _, second, _, _, _ = pieces
        return [pieces[number] for number in (-5, -2, -1, 0, 1, 4)], second

    x = counting(1, 10, 224, 224)
    expected = chosen(torch.split(torch.tensor(x), size, dim))
    num = 5 if dynamic else None
    check(lambda x: chosen(tfops.split(x, size, dim, num=num)), x, expected=expected, dynamic=dynamic)


@pytest.mark.parametrize("name", ["split", "split_with_sizes", "split_with_sizes_copy"])
def test_split_by_a_run_time_length(name, dynamic):
    x, y = counting(20), -counting(20)
    expected = getattr(torch, name)(torch.tensor(x), [len(y)], 0)
    check(lambda x, y: getattr(tfops, name)(x, [tf.shape(y)[0]], 0), x, y, expected=expected, dynamic=dynamic)


@pytest.mark.parametrize(
    ("shape", "count", "axis", "dtype"),
    [
        ([2, 4], 2, None, "float32"),
        ([3, 1, 2], 3, 1, "int32"),
        ([2, 4], 2, -1, "complex64"),
        ([3, 1, 2], 3, -2, "int32"),
    ],
)
def test_pack(shape, count, axis, dtype, dynamic):
    xs = [((counting(*shape) * 3 + n) % 10 - 5).astype(dtype) for n in range(count)]
    with GraphBuilder() as b:
        graph = b.build(tfops.pack([b.placeholder(dtype, [None] * len(shape) if dynamic else shape) for _ in xs], axis))
    assert_valid(graph, *xs, expected=np.stack(xs, axis or 0), expect_ops=["Pack"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("axes", "inputs", "paddings"),
    [
        (1, [counting(2, 4, dtype="float16"), counting(1, 2, 4)], [(3, 1), 2]),
        (2, [counting(1, 3, 3), counting(1, 1, 3, 3, dtype="int32")], [(1, 1, 2, 0), 2]),
        (
            3,
            [counting(*ones, 3, 3, dtype=dtype) for ones in [(1, 1), (1, 1, 1)] for dtype in ["int32", "float32"]],
            [(1, 1, 2, 0, 1, 1), 1],
        ),
    ],
    ids=["1d", "2d", "3d"],
)
def test_replication_pad_as_function_and_layer(axes, inputs, paddings, dynamic):
    function, layer = getattr(tfops, f"replication_pad{axes}d"), getattr(tfops.layers, f"ReplicationPad{axes}d")
    module = getattr(torch.nn, f"ReplicationPad{axes}d")
    expected = [(module(padding)(torch.tensor(x)),) * 2 for x in inputs for padding in paddings]

    def both(*xs):
        return [(function(x, padding), layer(padding)(x)) for x in xs for padding in paddings]

    check(both, *inputs, expected=expected, dynamic=dynamic)


ROW = np.float32([1, 2, 3])

FAULTS_OF_STOCK_TOOLS = {
    "replicate": (lambda x: tfops.pad(x, (2, 2), "replicate"), ROW, [1, 1, 1, 2, 3, 3, 3]),
    "replicate_wide": (lambda x: tfops.pad(x, (4, 0), "replicate"), ROW, [1, 1, 1, 1, 1, 2, 3]),
    "circular": (lambda x: tfops.pad(x, (2, 2), "circular"), ROW, [2, 3, 1, 2, 3, 1, 2]),
    "circular_one_side": (lambda x: tfops.pad(x, (0, 2), "circular"), ROW, [1, 2, 3, 1, 2]),
    "constant_crop": (lambda x: tfops.pad(x, (-1, 2)), ROW, [2, 3, 0, 0]),
    "reflect_crop": (lambda x: tfops.pad(x, (-3, 3), "reflect"), counting(5) + 1, [4, 5, 4, 3, 2]),
    "circular_crop": (lambda x: tfops.pad(x, (-1, 2), "circular"), counting(5) + 1, [2, 3, 4, 5, 2, 3]),
    "empty_batch": (lambda x: tfops.repeat_interleave(x, [1, 2], 1), counting(0, 2), counting(0, 3)),
    "split_by_size": (lambda x: tfops.split(x, 2, num=3), counting(6), ([0, 1], [2, 3], [4, 5])),
    "split_uneven": (lambda x: tfops.split(x, 2, num=3), counting(5), ([0, 1], [2, 3], [4])),
    "split_sizes": (lambda x: tfops.split(x, [1, 4]), counting(5), ([0], [1, 2, 3, 4])),
    "fewer_chunks": (lambda x: tfops.chunk(x, 4, num=3), counting(6), ([0, 1], [2, 3], [4, 5])),
    "uneven_chunks": (lambda x: tfops.chunk(x, 2), counting(5), ([0, 1, 2], [3, 4])),
    "mixed_stack": (lambda x: tfops.stack([np.int32([1]), x]), np.float32([2.5]), np.float32([[1], [2.5]])),
}


@pytest.mark.parametrize("fault", FAULTS_OF_STOCK_TOOLS)
def test_where_the_stock_tools_go_wrong(fault, dynamic):
    function, x, expected = FAULTS_OF_STOCK_TOOLS[fault]
    check(function, x, expected=expected, dynamic=dynamic)
