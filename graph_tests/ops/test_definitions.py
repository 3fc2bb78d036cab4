"""How ops are defined, named, spelled and documented; ours, and a user's."""

import doctest
import importlib
import inspect
import json
import re
import zipfile
from pathlib import Path
from typing import Annotated

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch

import tfops
from graph_tests.ops.cases import assert_identical, to_numpy
from tfops._internals import keras_mask
from tfops.ops.composite import builtin, composite, registry
from tfops.ops.composite.op import Op
from tfops.ops.composite.roles import Amount, Amounts, Data, DataList, Fill, Index, Pieces, Role

STORED_NAMES = """
    adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d adaptive_max_pool1d adaptive_max_pool2d
    adaptive_max_pool3d affine_grid avg_pool1d avg_pool2d avg_pool3d batch_repeat_interleave batched_nms cat
    channel_shuffle chunk col2im deform_conv2d expand gather grid_sample im2col index_select interpolate istft
    max_pool1d max_pool2d max_pool3d narrow nms pack pad pixel_shuffle pixel_unshuffle repeat_interleave
    replication_pad1d replication_pad2d replication_pad3d roi_align roll scatter scatter_add split split_with_sizes
    split_with_sizes_copy stack stft take_along_dim tensor_split tile unbind unfold view_as_complex view_as_real
"""


@pytest.fixture(autouse=True)
def _forget_users_ops():
    yield
    registry.USER_OPS.clear()


def test_stored_names_are_pinned():
    """`.keras` files hold these. A name may be added, and never changed or taken away."""
    assert sorted(registry.BUILTIN_OPS) == STORED_NAMES.split()


def test_two_of_our_ops_cannot_share_a_name():
    def _pad(input: Data):
        return input

    with pytest.raises(ValueError, match="two ops named 'pad'"):
        builtin()(_pad)


def test_the_modules_that_stored_files_name_can_be_imported():
    files = (Path(__file__).parents[2] / "savedmodels").glob("*/*.keras")
    configs = " ".join(zipfile.ZipFile(file).read("config.json").decode() for file in files)
    classes = set(re.findall(r'"module": "(tfops[\w.]*)", "class_name": "(\w+)"', configs))
    assert ("tfops.ops.op_layer", "OpLayer") in classes
    assert all(hasattr(importlib.import_module(module), name) for module, name in classes)


@pytest.mark.parametrize("name", ["arguments", "checks", "primitives", "sizes"])
def test_the_interface_for_writing_an_op_holds_just_what_it_lists(name):
    module = importlib.import_module(f"tfops.ops.{name}")
    assert {name for name in vars(module) if not name.startswith("_")} == set(module.__all__)


def test_the_manuals_way_to_write_an_op():
    from tfops.ops.arguments import Amount, Data, read_axis, read_size
    from tfops.ops.checks import check
    from tfops.ops.composite import composite
    from tfops.ops.primitives import cut
    from tfops.ops.sizes import all_of, sizes_of

    @composite
    def head(input: Data, count: Amount, dim: int = 0):
        axis, length = read_axis(dim, input.shape.rank), read_size(count, "count")
        check(all_of(length >= 0, length <= sizes_of(input)[axis]), "`count` is too large")
        return cut(input, axis, 0, length)

    assert (
        head([1, 2, 3], 2).numpy().tolist() == tf.function(head)([1, 2, 3], tf.constant(2)).numpy().tolist() == [1, 2]
    )
    assert head(keras.Input([3]), 2, 1).shape == (None, 2)
    with pytest.raises(ValueError, match=r"tfops.head: `count` is too large. Got input=\[1\], count=2"):
        head([1], 2)


def test_a_users_op_may_use_python_values_when_eager():
    @composite
    def copies(input: Data, count: Amount, dim: int = 0):
        return tf.stack([input * input.shape[0]] * int(count), dim)

    assert copies([1, 2], 2).numpy().tolist() == [[2, 4], [2, 4]]


def test_a_users_op_gets_amounts_and_indices_as_tensors_when_eager():
    @composite
    def pick(input: Data, index: Index, shifts: Amounts):
        return tf.gather(tf.roll(input, -shifts, [0]), index - 1)

    assert pick([1, 2, 3], [1, 2], [1]).numpy().tolist() == [2, 3]


def test_a_users_op_moves_a_mask_by_its_dim():
    @composite
    def twice(input: Data, dim: int):
        return tf.stack([input, input], dim)

    steps = keras.layers.Embedding(3, 4, mask_zero=True)(tf.constant([[1, 2, 0]]))
    assert [keras_mask(twice(steps, dim)).shape for dim in (-1, 1)] == [(1, 3), (1, 2, 3)]


def test_a_users_op_may_have_one_of_our_names_and_be_defined_again(tmp_path):
    for factor in (5, 10):

        @composite
        def interpolate(input: Data, factor: int = factor):
            return input * factor

    x = keras.Input([1, 1])
    results = [interpolate(x), tfops.interpolate(x, 2), tfops.layers.Upsample(3)(x)]
    keras.Model(x, results).save(tmp_path / "both.keras")
    loaded = keras.saving.load_model(tmp_path / "both.keras")
    assert [y.numpy().ravel().tolist() for y in loaded(np.ones((1, 1, 1)))] == [[10], [1, 1], [1, 1, 1]]

    # A stored layer need not say whose op it means.
    config = json.loads('{"op": "interpolate", "arguments": {"input": {"input": 0}, "factor": 10}}')
    assert type(loaded.layers[1]).from_config(config)([np.ones((1, 1, 1))]).numpy().item() == 10


def fill_alone(tensors: DataList, value: Fill): ...
def pieces_in(tensors: Pieces): ...
def two_roles(input: Annotated[Data, Role.INDEX]): ...
def varargs(input: Data, *sizes: Amount): ...


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (fill_alone, "a Fill but no Data"),
        (pieces_in, "`tensors` is annotated with Pieces"),
        (two_roles, "`input` has more than one role"),
        (varargs, "`sizes` cannot be passed by name"),
    ],
)
def test_the_rules_of_roles_are_checked_at_definition(function, message):
    expected = f"the op {function.__name__} breaks a rule: .*{message}"
    for decorator in (builtin(), composite):
        with pytest.raises(TypeError, match=expected):
            decorator(function)
    assert function.__name__ not in registry.USER_OPS


def test_a_fill_takes_the_dtype_of_data_under_any_name():
    @composite
    def plus(value: Fill, x: Data):
        return x + value

    assert_identical(plus(1, np.int8([1])), np.int8([2]))


def test_a_fault_in_the_traced_op_is_not_hidden_by_the_plain_one(monkeypatch):
    def faulty(*arguments, concat=tf.concat, **options):
        if not tf.executing_eagerly():
            raise ValueError("a fault of our own")
        return concat(*arguments, **options)

    Op._traced.cache_clear()
    monkeypatch.setattr(tf, "concat", faulty)
    with pytest.raises(ValueError, match="a fault of our own"):
        tfops.roll([1, 2, 3], 1)


X = np.arange(6, dtype=np.float32).reshape(2, 3)
INDEX = np.int64([[2], [0]])

# Each takes `torch` or `tfops`, or for a method of tensors `torch.Tensor` or `tfops`, and a way to make a tensor.
CALLS = {
    "cat": lambda lib, t: lib.cat([t(X), t(X)], axis=1),
    "stack": lambda lib, t: lib.stack(tensors=[t(X), t(X)], axis=-1),
    "chunk": lambda lib, t: lib.chunk(x=t(X), chunks=2, axis=1),
    "unbind": lambda lib, t: lib.unbind(a=t(X), axis=1),
    "narrow": lambda lib, t: lib.narrow(t(X), axis=1, start=1, length=2),
    "sections": lambda lib, t: lib.tensor_split(t(X), sections=2, dim=1),
    "indices": lambda lib, t: lib.tensor_split(t(X), indices=[1], axis=1),
    "tensor_indices": lambda lib, t: lib.tensor_split(t(X), tensor_indices_or_sections=t(np.int64([1])), dim=1),
    "gather": lambda lib, t: lib.gather(t(X), axis=1, index=t(INDEX), sparse_grad=False),
    "counts_alone": lambda lib, t: lib.repeat_interleave(repeats=t(np.int64([2, 1]))),
    "counts": lambda lib, t: lib.repeat_interleave(x=t(X), repeats=2, axis=1),
    "tile": lambda lib, t: lib.tile(x=t(X), dims=(2,)),
    "no_dims": lambda lib, t: lib.tile(t(X), ()),
    "numpy_dims": lambda lib, t: lib.roll(t(X), [np.int64(1)], [np.int64(1)]),
    "tensor_dim": lambda lib, t: lib.index_select(t(X), t(np.int64(1)), t(np.int64([2]))),
    "empty_gather": lambda lib, t: lib.gather(t(X), 1, t(np.zeros((2, 0), np.uint8))),
    "empty_scatter": lambda lib, t: lib.scatter(t(X), 1, t(np.zeros((2, 0), np.float32)), t(X)),
    "empty_scatter_add": lambda lib, t: lib.scatter_add(t(X), 1, t(np.zeros((0, 2), np.int16)), t(X)),
}
METHODS = {
    "expand": lambda lib, t: lib.expand(t(X), size=(2, -1, 3), implicit=False),
    "split": lambda lib, t: lib.split(t(X), split_size=2, dim=1),
    "tile_one_by_one": lambda lib, t: lib.tile(t(X), 2, 3),
    "tile_once": lambda lib, t: lib.tile(t(X), 2),
}


@pytest.mark.parametrize("name", [*CALLS, *METHODS])
def test_a_call_as_pytorch_takes_it(name):
    call = (CALLS | METHODS)[name]
    expected = tf.nest.map_structure(to_numpy, call(torch if name in CALLS else torch.Tensor, torch.tensor))
    assert_identical(call(tfops, tf.constant), expected)
    assert_identical(tf.function(lambda: call(tfops, tf.constant))(), expected)


def test_arguments_that_no_integer_tensor_stands_for():
    assert tfops.index_select(X, 1, []).shape == (2, 0)
    assert_identical(tfops.pad(X, ()), X)
    assert_identical(tfops.pad(X, np.array([0, -1], object)), X[:, :2])
    assert_identical(tfops.roll(X, np.int8([1]), np.array([1])), np.roll(X, 1, 1))
    assert_identical(tfops.expand(X, tf.TensorShape([1, 2, 3])), X[None])


@pytest.mark.parametrize("name", tfops.ops.__all__)
def test_a_docstring_has_every_argument_and_an_example_that_runs(name):
    op = getattr(tfops, name)
    assert re.findall(r"(?m)^    \*?(\w+): ", inspect.getdoc(op)) == list(inspect.signature(op).parameters)
    example = doctest.DocTestParser().get_doctest(op.__doc__, {"tfops": tfops}, name, None, None)
    assert f"tfops.{name}(" in example.examples[0].source
    assert doctest.DocTestRunner().run(example).failed == 0


def test_the_example_of_composite_runs():
    names = {"tf": tf, "composite": composite}
    example = doctest.DocTestParser().get_doctest(composite.__doc__, names, "composite", None, None)
    assert example.examples
    assert doctest.DocTestRunner().run(example).failed == 0
