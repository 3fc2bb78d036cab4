"""The named layers against PyTorch's modules, and every op on symbolic tensors."""

import doctest
import json

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch

import tfops
from graph_tests.ops.cases import assert_close, assert_identical, data, filled, map_arrays, to_numpy, to_torch
from graph_tests.ops.catalogue import EXAMPLES, comparison
from graph_tests.sampling import slow_except
from tfops import layers


def pad_layers():
    for axes, padding in [(1, (2, 1)), (2, 1), (3, (1, 0, 2, 1, -1, 1))]:
        for kind, arguments in [("Replication", ()), ("Reflection", ()), ("Circular", ()), ("Constant", (1.5,))]:
            name = f"{kind}Pad{axes}d"
            yield name, ((padding, *arguments), getattr(torch.nn, name)(padding, *arguments), data(2, 3, *[4] * axes))


def spatial_layers():
    """Each with its arguments by position, since PyTorch's layers order some otherwise than its functions."""
    for axes in (1, 2, 3):
        image = data(2, 3, *[5] * axes)
        yield f"MaxPool{axes}d", (2, 2, 0, 1, False, True), image
        yield f"AvgPool{axes}d", (2, 2, 1, True, False), image
        yield f"AdaptiveAvgPool{axes}d", ((3, None, 2)[:axes],), image
        yield f"AdaptiveMaxPool{axes}d", (3, True), image
    yield "Upsample", (None, (1.5, 0.7), "bicubic", True), data(2, 3, 4, 5)
    yield "UpsamplingNearest2d", (None, 2), data(2, 3, 2, 3)
    yield "UpsamplingBilinear2d", ((3, 5),), data(2, 3, 2, 3)
    yield "Unfold", ((2, 3), 1, 1, 2), data(2, 3, 4, 5)
    yield "Fold", ((3, 4), 2), data(2, 8, 6)


SPATIAL = {name: (arguments, getattr(torch.nn, name)(*arguments), x) for name, arguments, x in spatial_layers()}

# By name: the constructor's arguments, the same in PyTorch, and an input.
LAYERS = {
    **dict(pad_layers()),
    **SPATIAL,
    "RepeatInterleave": (
        (np.array([2, 0, 1]), 1),
        lambda x: x.repeat_interleave(torch.tensor([2, 0, 1]), 1),
        data(2, 3),
    ),
    "Split": ((2, 1), lambda x: x.split(2, 1), data(2, 5)),
    "Chunk": ((4, -1), lambda x: x.chunk(4, -1), data(2, 6)),
    "Stack": ((1,), lambda xs: torch.stack(xs, 1), [data(2, 3), data(2, 3)]),
    "PixelShuffle": ((2,), torch.nn.PixelShuffle(2), data(2, 8, 2, 3)),
    "PixelUnshuffle": ((2,), torch.nn.PixelUnshuffle(2), data(2, 3, 2, 4)),
    "ChannelShuffle": ((2,), torch.nn.ChannelShuffle(2), data(2, 6, 2)),
}


def layer_case(name, dtype="float32"):
    arguments, module, blanks = LAYERS[name]
    inputs = filled(blanks, dtype, extremes=False)
    results = module(map_arrays(lambda x: to_torch(x.astype("float32")), inputs))
    expected = tf.nest.map_structure(lambda y: to_numpy(y).astype(dtype if y.is_floating_point() else "int64"), results)
    return getattr(layers, name)(*arguments), inputs, expected


def comparison_of_layer(name):
    return assert_close if name in SPATIAL and "Max" not in name else assert_identical


def model_of(function, inputs):
    symbolic = map_arrays(lambda array: keras.Input(batch_shape=array.shape, dtype=array.dtype.name), inputs)
    return keras.Model(symbolic, function(symbolic))


def example_case(example):
    entry, make = EXAMPLES[example]
    arguments = filled(make(4), entry.dtype, extremes=False)
    bound = entry.as_function(arguments)
    return (lambda tensors: bound.ours(*tensors)), bound.arrays, entry.expected(arguments)


@pytest.fixture
def mixed_float16():
    keras.config.set_dtype_policy("mixed_float16")
    yield
    keras.config.set_dtype_policy("float32")


def test_every_public_layer_has_a_case():
    assert sorted(LAYERS) == sorted(layers.__all__)


@pytest.mark.slow
@pytest.mark.parametrize("name", layers.__all__)
def test_a_docstring_has_an_example_that_runs(name):
    docstring = getattr(layers, name).__doc__
    example = doctest.DocTestParser().get_doctest(docstring, {"tf": tf, "tfops": tfops}, name, None, None)
    assert f"tfops.layers.{name}(" in example.examples[0].source
    assert doctest.DocTestRunner().run(example).failed == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "dtype"),
    [(name, dtype) for name in LAYERS for dtype in ("float32", "float16" if name in SPATIAL else "int32")],
)
@pytest.mark.usefixtures("mixed_float16")
def test_a_layer_equals_pytorch_and_keeps_its_dtype_under_mixed_precision(name, dtype):
    layer, inputs, expected = layer_case(name, dtype)
    comparison_of_layer(name)(layer(inputs), expected)
    outputs = layer(map_arrays(lambda array: keras.Input(array.shape[1:], dtype=dtype), inputs))
    shapes = layer.compute_output_shape(map_arrays(lambda array: (None, *array.shape[1:]), inputs))
    shapes = shapes if isinstance(expected, tuple) else [shapes]
    for output, shape, array in zip(tf.nest.flatten(outputs), shapes, tf.nest.flatten(expected), strict=True):
        assert (output.shape, shape, output.dtype) == (
            (None, *array.shape[1:]),
            (None, *array.shape[1:]),
            array.dtype.name,
        )


@pytest.mark.parametrize(
    "example", slow_except(EXAMPLES, "pad-replicate", "repeat_interleave-counts", "max_pool2d-indices")
)
def test_an_op_on_symbolic_tensors(example):
    function, inputs, expected = example_case(example)
    model = model_of(function, inputs)
    if "count" not in example and "longest" not in example:
        assert [y.shape for y in model.outputs] == [y.shape for y in tf.nest.flatten(expected)]
    assert [y.dtype for y in model.outputs] == [y.dtype.name for y in tf.nest.flatten(expected)]
    comparison(example)(tuple(tf.nest.flatten(model(inputs))), tuple(tf.nest.flatten(expected)))


@pytest.mark.slow
def test_keras_files_open_in_safe_mode_in_a_fresh_process(tmp_path, run_script):
    cases = [*map(layer_case, LAYERS), *map(example_case, EXAMPLES)]
    inputs = [tf.nest.flatten(case[1]) for case in cases]

    def apply_all(symbolic):
        nests = [tf.nest.pack_sequence_as(case[1], flat) for case, flat in zip(cases, symbolic, strict=True)]
        return tf.nest.flatten([case[0](nest) for case, nest in zip(cases, nests, strict=True)])

    flat = tf.nest.flatten(inputs)
    model_of(lambda xs: apply_all(tf.nest.pack_sequence_as(inputs, xs)), flat).save(tmp_path / "all.keras")
    np.savez(tmp_path / "inputs.npz", *flat)
    run_script("""
        import keras, numpy as np, tfops
        model = keras.saving.load_model("all.keras", safe_mode=True)
        np.savez("outputs.npz", *model(list(np.load("inputs.npz").values())))
    """)
    expected = [tuple(tf.nest.flatten(case[2])) for case in cases]
    actual = tf.nest.pack_sequence_as(expected, list(np.load(tmp_path / "outputs.npz").values()))
    comparisons = [*map(comparison_of_layer, LAYERS), *map(comparison, EXAMPLES)]
    for compare, ours, theirs in zip(comparisons, actual, expected, strict=True):
        compare(ours, theirs)


def test_constant_arguments_are_stored_exactly(tmp_path):
    def ops(x):
        table = tf.constant([[0.1, -0.0]], tf.bfloat16)
        return tfops.pad(tfops.cat([x, table, np.complex64([[1j, 2]])]), [np.int64(1), 0], value=3j)

    x = np.float32([[5, 6]])
    model_of(ops, x).save(tmp_path / "model.keras")
    expected = np.complex64([[3j, 5, 6], [3j, 0.10009765625, -0.0], [3j, 1j, 2]])
    assert_identical(keras.saving.load_model(tmp_path / "model.keras")(x), expected)


@pytest.mark.parametrize(
    ("dtype", "value", "x"),
    [("complex64", 1j, 2), ("string", b"\xff\0", b"a"), ("string", b"", b"a"), ("float32", -np.inf, 2)],
)
def test_any_fill_of_a_constant_pad_is_stored(dtype, value, x, tmp_path):
    inputs = keras.Input([1], dtype=dtype)
    keras.Model(inputs, [layers.ConstantPad1d((1, 0), value)(inputs), tfops.pad(inputs, (1, 0), value=value)]).save(
        tmp_path / "model.keras"
    )
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert [y.numpy().tolist() for y in loaded(tf.constant([[x]], dtype))] == [[[value, x]]] * 2
    assert loaded.layers[1].value == value


def test_a_config_is_the_constructors_arguments():
    config = json.loads(json.dumps(layers.ConstantPad1d(np.array([1, 2]), -1.0, "channels_last").get_config()))
    assert config.items() >= {"padding": [1, 2], "value": -1.0, "data_format": "channels_last"}.items()
    assert layers.ConstantPad1d.from_config(config).padding == (1, 2)


def test_repeat_interleave_takes_its_counts_as_a_second_input():
    layer = layers.RepeatInterleave(dim=1, output_size=3)
    assert layer([keras.Input([2]), keras.Input(batch_shape=[2], dtype="int32")]).shape == (None, 3)
    assert layer([np.float32([[1, 2]]), np.int32([1, 2])]).numpy().tolist() == [[1, 2, 2]]
    with pytest.raises(TypeError, match=r"a list of `repeats` and `input`|a list of `input` and `repeats`"):
        layer(np.float32([[1, 2]]))


def test_layers_work_in_sequential_and_time_distributed():
    pad = keras.layers.TimeDistributed(layers.ReplicationPad1d(1, data_format="channels_last"))
    model = keras.Sequential([keras.Input([1, 2, 1]), pad, layers.RepeatInterleave(2, 1)])
    assert model(np.float32([[[[1], [2]]]])).numpy()[0, ..., 0].tolist() == [[1, 1, 2, 2]] * 2


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: layers.ReflectionPad2d((1, 2)), ValueError, "ReflectionPad2d: `padding` must be one integer or 4"),
        (lambda: layers.ReflectionPad1d(3)(keras.Input([2, 3])), ValueError, r"tfops.pad: .*\(None, 2, 3\)"),
        (lambda: layers.Split(2, 1)(keras.Input([None])), ValueError, "`num=`"),
        (lambda: tfops.cat([keras.Input([1]), tf.Variable([[1.0]])]), TypeError, "a variable would be frozen"),
        (lambda: tfops.ops.composite.layer.OpLayer("from_the_future", {}), ValueError, "Upgrade tfops"),
    ],
)
def test_a_misuse_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


class OwnLayer(keras.layers.Layer):
    def build(self, shape):
        self.token = self.add_weight(shape=(1, 1, shape[-1]), initializer="ones")

    def call(self, x):
        token = tfops.expand(self.token, tf.shape(x)[0], -1, -1)
        return tfops.repeat_interleave(tfops.cat([token, x], 1), [2, 1, 0, 3], 1)


def test_fit_under_xla_reaches_the_weights_of_pytorch():
    x, y = np.random.default_rng(0).standard_normal((2, 8, 3, 2), np.float32)
    inputs = keras.Input([3, 2])
    hidden = OwnLayer()(keras.layers.Dense(2, use_bias=False, kernel_initializer="identity")(inputs))
    hidden = layers.ReplicationPad1d((2, 1), data_format="channels_last")(hidden)
    assert hidden.shape == (None, 9, 2)
    model = keras.Model(inputs, tfops.chunk(hidden, 3, 1)[1])
    model.compile(keras.optimizers.SGD(0.5), "mse", jit_compile=True)
    model.fit(x, y, batch_size=8, verbose=0)
    assert model.jit_compile

    kernel, token = torch.eye(2, requires_grad=True), torch.ones(1, 1, 2, requires_grad=True)
    steps = torch.cat([token.expand(8, -1, -1), torch.tensor(x) @ kernel], 1)
    steps = torch.nn.functional.pad(steps.repeat_interleave(torch.tensor([2, 1, 0, 3]), 1).mT, (2, 1), "replicate").mT
    ((steps.chunk(3, 1)[1] - torch.tensor(y)) ** 2).mean().backward()
    for ours, theirs in zip(model.get_weights(), (kernel, token), strict=True):
        np.testing.assert_allclose(ours, (theirs - 0.5 * theirs.grad).detach(), rtol=1e-5, atol=1e-6)
