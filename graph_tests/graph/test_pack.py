import numpy as np
import pytest
import tensorflow as tf

from tfops.graph import GraphBuilder
from tfops.testing import assert_valid

cases = pytest.mark.parametrize(
    ("shape", "count", "axis", "dtype"),
    [([2, 4], 2, None, "float32"), ([3, 1, 2], 3, 1, "int32"), ([2, 4], 2, -1, "float32"), ([3, 1, 2], 3, -2, "int32")],
)
sizes = pytest.mark.parametrize("dynamic", [False, True], ids=["known", "unknown"])


@pytest.fixture
def check(shape, axis, graph_runtime, seed):
    """Feeds `count` arrays of integers from -5 to 4, and compares with `np.stack`."""

    def check(graph, count, dtype, **options):
        real, imaginary = np.random.default_rng(seed).integers(-5, 5, [2, count, *shape])
        arrays = (real + 1j * imaginary if dtype == "complex64" else real).astype(dtype)
        expected = np.stack(arrays, axis or 0)
        assert_valid(graph, *arrays, expected=expected, runtimes=[graph_runtime], expect_ops=["Pack"], **options)

    return check


def inputs_of(kind, count, dtype):
    """The placeholders' names, and their dtype."""
    if kind == "parts":
        return [f"input{n}_{part}" for part in ("real", "imag") for n in range(count)], "float32"
    return [f"input{n}" for n in range(count)], "complex64" if kind == "complex" else dtype


@cases
@sizes
def test_pack(shape, count, axis, dtype, dynamic, check):
    with GraphBuilder() as b:
        graph = b.build(tf.raw_ops.Pack(values=[b.placeholder(dtype, shape) for _ in range(count)], axis=axis))
    assert list(graph.inputs) == [f"input{n}" for n in range(count)]
    check(graph, count, dtype, dynamic=dynamic)


@pytest.mark.slow
@cases
@sizes
@pytest.mark.parametrize("kind", ["parts", "complex"])
def test_pack_of_complex_numbers(kind, shape, count, axis, dtype, dynamic, check):
    names, dtype = inputs_of(kind, count, dtype)
    with GraphBuilder() as b:
        graph = b.build(tf.raw_ops.Pack(values=[b.placeholder(dtype, shape, name) for name in names], axis=axis))
    check(graph, len(names), dtype, dynamic=dynamic)


@cases
@pytest.mark.parametrize("kind", ["plain", "parts", "complex"])
def test_pack_in_a_bare_graph_def(kind, shape, count, axis, dtype, check):
    names, dtype = inputs_of(kind, count, dtype)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.raw_ops.Pack(values=[tf.compat.v1.placeholder(dtype, shape, name) for name in names], axis=axis)
        tf.compat.v1.global_variables_initializer()
    check(session.graph_def, len(names), dtype)


@cases
@sizes
def test_pack_called_eagerly(shape, count, axis, dtype, dynamic):
    assert_valid(
        lambda *xs: tf.raw_ops.Pack(values=xs, axis=axis),
        *[tf.TensorSpec(shape, dtype)] * count,
        reference=lambda *xs: np.stack(xs, axis or 0),
        runtimes=["eager"],
        dynamic=dynamic,
    )
