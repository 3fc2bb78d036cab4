"""More axes than a kernel takes. PyTorch and NumPy are the judges."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf
import torch
from hypothesis import given
from hypothesis import strategies as st

import tfops
from graph_tests.frontend.comparing import assert_same, randn
from graph_tests.ops.cases import seeded
from graph_tests.shipping.standalone import run_alone
from tfops.core import ranks
from tfops.targets.decompositions.ranks import within
from tfops.targets.litert.converter import LiteRT


def numbered(shape, first=1):
    return np.arange(first, first + np.prod(shape), dtype=np.float32).reshape(shape)


def traced(function, *arrays, has_sizes):
    """Its result, and the most axes that any node but a reshape takes."""
    specs = [tf.TensorSpec(x.shape if has_sizes else [None] * x.ndim) for x in arrays]
    concrete = tf.function(function, autograph=False).get_concrete_function(*specs)
    working = [op for op in concrete.graph.get_operations() if op.type not in ("Reshape", "Shape", "Identity")]
    return concrete(*arrays).numpy(), max((x.shape.rank for op in working for x in op.inputs), default=0)


@seeded
@given(
    st.lists(st.tuples(st.integers(0, 3), st.booleans(), st.booleans(), st.booleans()), min_size=5, max_size=8),
    st.booleans(),
)
def test_any_broadcast_works_on_four_axes(axes, has_sizes):
    a, b, c = (numbered([axis[0] if axis[number] else 1 for axis in axes], number) for number in (1, 2, 3))
    c = c[0] if len(c) == 1 else c
    found, rank = traced(lambda *x: ranks.broadcasting(lambda a, b, c: a * b - c, x, 4), a, b, c, has_sizes=has_sizes)
    np.testing.assert_array_equal(found, a * b - c, strict=True)
    assert rank <= 4


@seeded
@given(st.permutations(range(7)), st.lists(st.integers(1, 3), min_size=7, max_size=7), st.booleans())
def test_any_transpose_works_on_four_axes(order, shape, has_sizes):
    found, rank = traced(lambda x: ranks.transposing(x, order, 4), numbered(shape), has_sizes=has_sizes)
    np.testing.assert_array_equal(found, numbered(shape).transpose(order), strict=True)
    assert rank <= 4


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_module_broadcasts_six_axes_with_pytorchs_gradients(dynamic):
    x, y = randn(2, 2, 2, 3, 3, 4).requires_grad_(), randn(2, 1, 2, 1, 3, 1).requires_grad_()
    model = tfops.from_torch(lambda x, y: x * y, x, y, dynamic=dynamic)
    sources = [tf.constant(each.detach().numpy()) for each in (x, y)]
    with tf.GradientTape() as tape:
        tape.watch(sources)
        result = model(*sources)
    assert_same([result, *tape.gradient(result, sources)], [x * y, *torch.autograd.grad((x * y).sum(), [x, y])])


def on_many_axes(x, y):
    x, y = x.reshape(-1, 2, 2, 3, 3, 2, 2), y.reshape(-1, 1, 2, 1, 3, 1, 2)
    results = dict(
        product=(x * y).tanh(),
        chosen=torch.where(x > y, x, y),
        moved=x.permute(6, 4, 2, 0, 5, 3, 1).contiguous(),
        total=x.sum((1, 3, 5)),
        most=x.amax((2, 6), keepdim=True),
        position=x.argmax(3),
        shares=x.softmax(-1),
        running=x.cumsum(4),
        part=x[:, 1:, :, ::2, 1, None],
        padded=torch.nn.functional.pad(x, (1, 0, 0, 0, 2, 1), value=3),
        tiled=y.repeat(1, 2, 1, 1, 2, 1, 1),
        stretched=y.expand_as(x),
        joined=torch.cat([x, x.flip(2)], 3),
        stacked=torch.stack(x.unbind(3)[::-1], 1),
        piece=x.split([1, 2], 4)[1],
        matrices=x.transpose(-1, -2) @ (y * torch.tensor([[1.0], [2.0]])),
    )
    return {key: result.flatten() for key, result in results.items()}


def assert_ships(path, batch, **options):
    tfops.convert(on_many_axes, path, randn(2, 144), randn(2, 12), **options)
    x, y = randn(batch, 144) + 0.1, randn(batch, 12) * 2
    found = run_alone(path, x=x, y=y)
    for key, right in on_many_axes(x, y).items():
        np.testing.assert_allclose(found[key], right, rtol=1e-5, atol=1e-5, err_msg=key)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["m.tflite", "m.onnx", "m.xml"])
def test_seven_axes_reach_a_file(name, tmp_path):
    assert_ships(tmp_path / name, 5, dynamic=[(randn(3, 144), randn(3, 12))], check=False)


@pytest.mark.slow
def test_with_a_limit_of_four_no_tensor_of_a_litert_file_has_more(tmp_path, monkeypatch):
    from ai_edge_litert.interpreter import Interpreter

    decompositions = (*within(4, everywhere=True), *LiteRT.target.decompositions)
    monkeypatch.setattr(LiteRT, "target", dataclasses.replace(LiteRT.target, max_rank=4, decompositions=decompositions))
    assert_ships(tmp_path / "m.tflite", 2, check=False)
    assert max(len(one["shape"]) for one in Interpreter(str(tmp_path / "m.tflite")).get_tensor_details()) == 4


@pytest.mark.slow
def test_tensorflows_own_slices_and_mirrors_of_six_axes_reach_litert(tmp_path):
    def ours(x):
        mirrored = tf.pad(tf.reshape(x, [-1, 2, 2, 3, 6]), [[0, 0], [1, 0], [0, 0], [0, 2], [0, 0]], "REFLECT")
        return dict(a=x[..., None, -1, ::-1], b=x[1:, None, 0, :, 1:3], c=tf.reverse(x, [1, 3]), d=mirrored)

    tfops.convert(ours, tmp_path / "m.tflite", tf.TensorSpec([None, 2, 2, 3, 3, 2], name="x"), check=False)
    x = numbered([3, 2, 2, 3, 3, 2])
    mirrored = np.pad(x.reshape(-1, 2, 2, 3, 6), [[0, 0], [1, 0], [0, 0], [0, 2], [0, 0]], "reflect")
    expected = dict(a=x[..., None, -1, ::-1], b=x[1:, None, 0, :, 1:3], c=np.flip(x, [1, 3]), d=mirrored)
    np.testing.assert_equal(run_alone(tmp_path / "m.tflite", x=x), expected)
