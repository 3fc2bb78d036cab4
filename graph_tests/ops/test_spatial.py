"""What the catalogue's small, finite cases cannot show about the spatial ops."""

import functools
import itertools

import keras
import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf
import torch
from torch.nn import functional

import tfops
from graph_tests.ops.cases import assert_close, assert_identical, to_numpy, transpose_flushes_bfloat16
from graph_tests.ops.catalogue.spatial import LAST
from graph_tests.ops.support_table import CONVERTERS
from tfops.core.target import targeting
from tfops.graph import Graph
from tfops.targets.litert.target import LITERT
from tfops.testing import assert_valid

RANDOM = np.random.default_rng(0)
IN_A_CONVERTER = [pytest.param(converter, marks=pytest.mark.slow) for converter in CONVERTERS]
NAN, INF = np.nan, np.inf


def in_pytorch(name, *arrays, **options):
    return tf.nest.map_structure(to_numpy, getattr(functional, name)(*map(torch.tensor, arrays), **options))


def unknown(array):
    return tf.TensorSpec([None] * array.ndim, array.dtype)


def run(how, function, *arrays):
    if how == "eager":
        return function(*map(tf.convert_to_tensor, arrays))
    return tf.function(function, list(map(unknown, arrays)), jit_compile=how == "xla", autograph=False)(*arrays)


def nodes(function, *shape):
    return list(tf.function(function).get_concrete_function(tf.TensorSpec(shape)).graph.get_operations())


# Pairs of sizes at which float32, float64 or a fused multiplication puts a position on the other side of a pixel.
KNIFE_EDGES = [(2, 41), (2, 47), (2, 82), (14, 46), (26, 22), (30, 58), (6, 74), (41, 82), (1, 41), (3, 123), (39, 33)]


@pytest.mark.slow
@pytest.mark.parametrize("runtime", ["function", "xla", *IN_A_CONVERTER])
def test_nearest_takes_pytorchs_pixel_at_unknown_sizes(runtime):
    """Small two-dimensional results have a kernel of their own in PyTorch, which rounds otherwise."""

    def resized(library, x, size):
        images = [(x[:, :, 0], [size]), (x, [1, size]), (x, [128, size])]
        return [library.interpolate(*image, mode=mode) for image in images for mode in ("nearest", "nearest-exact")]

    def ours(x, like):
        return resized(tfops, x, tf.shape(like)[0])

    def theirs(x, like):
        return list(map(to_numpy, resized(functional, torch.tensor(x), len(like))))

    first, *others = [(np.arange(n, dtype="float32")[None, None, None], np.ones(m, "float32")) for n, m in KNIFE_EDGES]
    assert_valid(ours, *first, reference=theirs, dynamic=others, runtimes=[runtime], rtol=0, atol=0, locate=False)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
def test_nearest_takes_pytorchs_pixel_at_known_sizes(mode, dtype):
    amounts = [(n, {"size": (rows, m)}) for n, m in KNIFE_EDGES for rows in (1, 128)]
    amounts += [(5, {"scale_factor": pair}) for pair in itertools.product([1, 130], [1.1, 2.1, 3, 41])]
    for length, amount in amounts:
        x = np.arange(length, dtype=dtype)[None, None, None]
        assert_identical(tfops.interpolate(x, mode=mode, **amount), in_pytorch("interpolate", x, mode=mode, **amount))


@pytest.mark.parametrize("runtime", ["session", *IN_A_CONVERTER])
def test_a_scale_factor_gives_pytorchs_size_where_the_product_is_nearly_whole(runtime):
    def resized(library, x):
        return [library.interpolate(x, scale_factor=factor) for factor in (0.29, 0.3, 1 / 3, 160 / 441)]

    def theirs(x):
        return list(map(to_numpy, resized(functional, torch.tensor(x))))

    first, *others = [(np.arange(n, dtype="float32")[None, None],) for n in (10, 100, 200, 300, 441, 44100)]
    assert_valid(lambda x: resized(tfops, x), *first, reference=theirs, dynamic=others, runtimes=[runtime], rtol=0)


FED_SIZES = {
    "bilinear": lambda lib, x, size: lib.interpolate(x, size, mode="bilinear"),
    "bicubic": lambda lib, x, size: lib.interpolate(x, size, mode="bicubic", antialias=True),
    "average": lambda lib, x, size: lib.adaptive_avg_pool2d(x, size),
    "maximum": lambda lib, x, size: lib.adaptive_max_pool2d(x, size),
}


@pytest.mark.parametrize("runtime", ["session", *IN_A_CONVERTER])
def test_one_graph_serves_every_fed_size(runtime):
    def ours(x, size):
        return [op(tfops, x, size) for op in FED_SIZES.values()]

    x = RANDOM.random((1, 2, 7, 6), np.float32)
    graph = Graph.from_function(ours, unknown(x), tf.TensorSpec([2], tf.int32))
    for size in ([3, 4], [9, 2]):
        expected = [to_numpy(op(functional, torch.tensor(x), size)) for op in FED_SIZES.values()]
        assert_close(tfops.run(graph, x, np.int32(size), runtime=runtime), expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mode", "antialias"),
    [("bilinear", False), ("bilinear", True), ("bicubic", False), ("bicubic", True), ("lanczos", True)],
)
def test_uint8_images_equal_pytorchs_which_have_weights_of_16_bits(mode, antialias):
    x = RANDOM.integers(0, 256, (1, 3, 37, 29), np.uint8)
    corners = {} if mode == "lanczos" else {"align_corners": True}
    for options in [{"size": (16, 40)}, {"size": (37, 2)}, {"scale_factor": (1.7, 0.3)}, {"size": (50, 9), **corners}]:
        arguments = {"mode": mode, "antialias": antialias, **options}
        resize, expected = functools.partial(tfops.interpolate, **arguments), in_pytorch("interpolate", x, **arguments)
        for function in (resize, tf.function(resize)):
            np.testing.assert_array_equal(function(x), expected, strict=True)


def test_an_antialiased_result_one_pixel_wide():
    """There PyTorch 2.13 repeats the first row, so it is asked for the transposed image."""
    x, options = RANDOM.random((1, 1, 4, 6), np.float32), dict(mode="bilinear", antialias=True)
    expected = in_pytorch("interpolate", x.swapaxes(2, 3).copy(), size=(1, 3), **options).swapaxes(2, 3)
    assert_close(tfops.interpolate(x, (3, 1), **options), expected)


LOCAL = {
    "bicubic": ("interpolate", dict(size=(17, 13), mode="bicubic")),
    "bilinear": ("interpolate", dict(size=(17, 13), mode="bilinear")),
    "antialias": ("interpolate", dict(size=(7, 7), mode="bilinear", antialias=True)),
    "one_axis": ("interpolate", dict(size=(12, 5), mode="bicubic", antialias=True)),
    "average": ("adaptive_avg_pool2d", dict(output_size=(5, 7))),
    "padded": ("avg_pool2d", dict(kernel_size=3, stride=2, padding=1)),
}


@pytest.mark.parametrize("how", ["eager", "graph", "xla"])
@pytest.mark.parametrize("case", LOCAL)
def test_a_nan_reaches_only_the_pixels_that_read_it(case, how):
    name, options = LOCAL[case]
    x = RANDOM.random((1, 1, 12, 12), np.float32)
    x[0, 0, 5, 6] = NAN
    assert_close(run(how, lambda x: getattr(tfops, name)(x, **options), x), in_pytorch(name, x, **options))


def test_an_infinity_stays_one_in_an_uneven_mean():
    assert tfops.adaptive_avg_pool1d([[1, 1, INF, 1, 3]], 3).numpy().tolist() == [[1, INF, 2]]


EXTREMES = np.float32([[[-INF, -INF, -INF, 1, NAN, NAN, 2, -0.0, 0.0, -0.0, INF, INF, -3e38, -INF, -INF]] * 2])

MAXIMA = {
    "padded": ("max_pool2d", dict(kernel_size=(2, 3), stride=(1, 2), padding=1)),
    "long": ("max_pool1d", dict(kernel_size=6, stride=1, padding=3)),
    "outside": ("max_pool2d", dict(kernel_size=2, stride=1, padding=1, dilation=(3, 2))),
    "adaptive": ("adaptive_max_pool2d", dict(output_size=(1, 7))),
}


@pytest.mark.parametrize(("how", "indices"), [("eager", False), ("eager", True), ("xla", False), ("graph", True)])
@pytest.mark.parametrize("case", MAXIMA)
def test_maxima_of_nan_infinities_and_signed_zeros(case, how, indices):
    name, options = MAXIMA[case]
    ours = run(how, lambda x: getattr(tfops, name)(x, **options, return_indices=indices), EXTREMES)
    assert_identical(ours, in_pytorch(name, EXTREMES, **options, return_indices=indices))


@pytest.mark.parametrize("how", ["eager", "graph", "xla"])
def test_the_element_that_an_index_names_gets_the_gradient(how):
    x = tf.constant([[NAN, 1, 1, NAN, 0.0, -0.0]])
    with tf.GradientTape() as tape:
        tape.watch(x)
        y, _ = run(how, lambda x: tfops.max_pool1d(x, 2, return_indices=True), x)
    assert tape.gradient(y, x).numpy().tolist() == [[1, 0, 0, 1, 1, 0]]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("options", [dict(kernel_size=2), dict(kernel_size=3, stride=1, padding=1)])
def test_maxima_of_nan_and_minus_infinity_by_the_stock_kernel(options, dtype):
    limits = np.finfo(dtype)
    x = np.array([[[1, NAN, -INF, -INF, -INF, limits.min, -INF, limits.max, INF, -INF, limits.tiny, -1]]], dtype)
    pooled = run("graph", lambda x: tfops.max_pool1d(x, **options), x)
    assert_identical(pooled, in_pytorch("max_pool1d", x, **options))


@pytest.mark.xfail(
    transpose_flushes_bfloat16(), reason="oneDNN's Transpose flushes them to 0 on this CPU", raises=AssertionError
)
def test_subnormal_bfloat16_keeps_its_bits_channels_first():
    tiny = np.ones((1, 8, 2, 9, 12), np.uint16).view(ml_dtypes.bfloat16)
    assert_identical(tfops.interpolate(tiny, 5), np.full((1, 8, 5, 5, 5), tiny.flat[0]))


@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64"])
def test_maxima_of_integers(dtype):
    x = RANDOM.choice(np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 1], dtype), (1, 2, 5, 4))
    options = dict(kernel_size=2, padding=1, return_indices=True)
    assert_identical(tfops.max_pool2d(x, **options), in_pytorch("max_pool2d", x, **options))


@pytest.mark.parametrize("options", [{}, {"count_include_pad": False}, {"divisor_override": -7}])
def test_means_of_int64_lose_their_fraction(options):
    x = RANDOM.integers(-1000, 1000, (2, 3, 8, 7))
    options = dict(options, kernel_size=3, stride=2, padding=1, ceil_mode=True)
    assert_identical(tfops.avg_pool2d(x, **options), in_pytorch("avg_pool2d", x, **options))


@pytest.mark.parametrize("name", ["adaptive_avg_pool2d", "adaptive_max_pool2d"])
@pytest.mark.parametrize("how", ["eager", "graph"])
def test_adaptive_pooling_to_no_windows(name, how):
    assert run(how, lambda x: getattr(tfops, name)(x, (0, 2)), np.ones((1, 2, 3, 3), "float32")).shape == (1, 2, 0, 2)


@pytest.mark.parametrize("name", ["adaptive_avg_pool1d", "adaptive_max_pool1d"])
def test_an_axis_so_long_that_window_times_length_overflows(name):
    x = RANDOM.random((1, 1, 200003), np.float32)
    assert_close(run("graph", lambda x: getattr(tfops, name)(x, 70001), x), in_pytorch(name, x, output_size=70001))


@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
def test_a_grid_far_outside_or_not_finite(mode, padding_mode):
    x = np.arange(1, 13, dtype="float32").reshape(1, 1, 3, 4)
    grid = np.float32([[[[far, 0] for far in (NAN, INF, -INF, 1e10, -1e30, 1e5 + 0.25)]]])
    options = dict(mode=mode, padding_mode=padding_mode, align_corners=False)
    assert_close(tfops.grid_sample(x, grid, **options), in_pytorch("grid_sample", x, grid, **options))


SHARED_BY_MANY = {
    "nearest": lambda x: tfops.interpolate(x, scale_factor=64),
    "fraction": lambda x: tfops.interpolate(x, scale_factor=64.5),
    "bicubic": lambda x: tfops.interpolate(x, 64, mode="bicubic"),
    "grid": lambda x: tfops.grid_sample(x, tf.zeros([1, 64, 64, 2])),
    "maximum": lambda x: tfops.max_pool2d(tfops.pad(x, [63] * 4), 64, 1),
}


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16])
@pytest.mark.parametrize("op", SHARED_BY_MANY)
def test_a_gradient_in_half_precision_does_not_stall(op, dtype):
    gradient = tf.function(lambda x: tf.gradients(SHARED_BY_MANY[op](x), x)[0])(tf.ones([1, 1, 1, 1], dtype))
    assert float(tf.cast(gradient, tf.float32).numpy().item()) == 4096


def test_an_infinite_edge_does_not_reach_points_outside():
    assert tfops.grid_sample([[[[INF]]]], [[[[5.0, 0.0]]]]).numpy().item() == 0


@pytest.mark.parametrize("axes", [2, 3])
def test_points_between_two_pixels_fall_to_pytorchs_side(axes):
    for length in range(2, 200, 3):
        x = np.arange(1, length + 1, dtype="float32").reshape(*[1] * (axes + 1), length)
        grid = np.zeros((*[1] * axes, length + 1, axes), "float32")
        grid[..., 0] = np.arange(length + 1, dtype="float32") * 2 / length - 1
        options = dict(mode="nearest", align_corners=False)
        assert_identical(tfops.grid_sample(x, grid, **options), in_pytorch("grid_sample", x, grid, **options))


def test_an_affine_grid_for_a_keras_image_of_unknown_batch():
    theta, image = keras.Input([2, 3]), keras.Input([3, 4, None])
    model = keras.Model(theta, tfops.affine_grid(theta, keras.ops.shape(image), **LAST))
    matrices = RANDOM.random((2, 2, 3), np.float32)
    assert model.output.shape == (None, 3, 4, 2)
    assert_close(model(matrices), in_pytorch("affine_grid", matrices, size=(2, 1, 3, 4), align_corners=False))


@pytest.mark.slow
def test_a_spatial_transformer_trains_in_mixed_precision_under_xla():
    class Warp(keras.layers.Layer):
        def build(self, shape):
            self.theta = self.add_weight((1, 2, 3), keras.initializers.Constant([[[0.75, 0, 0.125], [0, 1, 0]]]))

        def call(self, x):
            theta = tfops.expand(tf.cast(self.theta, tf.float32), tf.shape(x)[0], -1, -1)
            return tfops.grid_sample(x, tfops.affine_grid(theta, tf.shape(x), **LAST), **LAST)

    image = keras.Input([None, None, 2])
    warped = Warp(dtype="mixed_float16")(image)
    pooled = tfops.layers.AvgPool2d(3, 2, 1, **LAST)(tfops.interpolate(warped, scale_factor=2, mode="bicubic", **LAST))
    model = keras.Model(image, tfops.layers.AdaptiveAvgPool2d(3, **LAST)(pooled))
    assert (model.output.shape, model.output.dtype) == ((None, 3, 3, 2), "float16")
    x = RANDOM.random((4, 8, 7, 2)).astype("float16").astype("float32")
    model.compile(keras.optimizers.SGD(1.0), "mse", jit_compile=True)
    model.fit(x, np.zeros((4, 3, 3, 2), "float32"), verbose=0)

    theta = torch.tensor([[[0.75, 0, 0.125], [0, 1, 0]]], requires_grad=True)
    grid = functional.affine_grid(theta.expand(4, -1, -1), (4, 2, 8, 7), False)
    y = functional.grid_sample(torch.tensor(x).movedim(-1, 1), grid, align_corners=False)
    y = functional.avg_pool2d(functional.interpolate(y, scale_factor=2, mode="bicubic"), 3, 2, 1)
    functional.adaptive_avg_pool2d(y, 3).square().mean().backward()
    np.testing.assert_allclose(model.get_weights()[0], (theta - theta.grad).detach(), atol=5e-3)


STOCK = {
    "twice": (lambda x: tfops.interpolate(x, scale_factor=2, **LAST), ["ResizeNearestNeighbor"]),
    "bilinear": (lambda x: tfops.interpolate(x, (5, 9), mode="bilinear", **LAST), ["ResizeBilinear"]),
    "halve": (lambda x: tfops.max_pool2d(x, 2, **LAST), ["MaxPool"]),
    "same": (lambda x: tfops.max_pool2d(x, 3, 1, 1, **LAST), ["MaxPool"]),
    "padded": (lambda x: tfops.avg_pool2d(x, 3, 2, 1, **LAST), ["PadV2", "AvgPool"]),
    "inception": (lambda x: tfops.avg_pool2d(x, 3, 1, 1, count_include_pad=False, **LAST), ["AvgPool"]),
    "even": (lambda x: tfops.adaptive_avg_pool2d(x, 4, **LAST), ["AvgPool"]),
    "global": (lambda x: tfops.adaptive_avg_pool2d(x, 1, **LAST), ["Mean"]),
}


@pytest.mark.parametrize("case", STOCK)
def test_the_stock_kernel_stands_alone_where_it_means_the_same(case):
    op, expected = STOCK[case]
    plumbing = ("Placeholder", "Const", "Identity", "Pack", "Shape", "Unpack")
    with targeting(LITERT):
        assert [node.type for node in nodes(op, None, 8, 8, 3) if node.type not in plumbing] == expected
    assert set(expected) <= {node.type for node in nodes(op, None, 8, 8, 3)}


@pytest.mark.slow
def test_a_padded_max_pool_survives_int8_quantisation_in_litert():
    from ai_edge_litert.interpreter import Interpreter

    x = RANDOM.uniform(-2, -1, (1, 8, 8, 3)).astype("float32")
    pool = tf.function(lambda x: tfops.max_pool2d(x, 3, 2, 1, **LAST)).get_concrete_function(x)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([pool], tf.Module())
    converter.optimizations, converter.representative_dataset = [tf.lite.Optimize.DEFAULT], lambda: [[x]]
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    interpreter = Interpreter(model_content=converter.convert())
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
    interpreter.invoke()
    expected = in_pytorch("max_pool2d", x.transpose(0, 3, 1, 2), kernel_size=3, stride=2, padding=1).transpose(
        0, 2, 3, 1
    )
    np.testing.assert_allclose(
        interpreter.get_tensor(interpreter.get_output_details()[0]["index"]), expected, atol=2 / 255
    )
    assert "MaxPool" in {node.type for node in pool.graph.get_operations()}


def test_second_order_through_a_stored_bilinear_kernel():
    resize, x = tf.function(lambda x: tfops.interpolate(x, 2, mode="linear")), tf.ones([1, 1, 1])
    with tf.GradientTape() as outer:
        outer.watch(x)
        with tf.GradientTape() as inner:
            inner.watch(x)
            loss = tf.reduce_sum(resize(x) ** 2)
        gradient = inner.gradient(loss, x)
    assert outer.gradient(gradient, x, unconnected_gradients="zero").numpy().item() == 4


LONG = {
    "linear": lambda x: tfops.interpolate(x, scale_factor=1.7, mode="linear", recompute_scale_factor=False),
    "antialias": lambda x: tfops.interpolate(x[:, :, None], (1, 50), mode="lanczos", antialias=True),
    "area": lambda x: tfops.interpolate(x, 33333, mode="area"),
    "long_window": lambda x: tfops.max_pool1d(x, 1001, 1, return_indices=True),
    "adaptive": lambda x: tfops.adaptive_max_pool1d(x, 7, return_indices=True),
}


@pytest.mark.parametrize("case", LONG)
def test_no_tensor_is_far_larger_than_input_and_result(case):
    graph = nodes(LONG[case], 1, 1, 100001)
    assert max(y.shape.num_elements() for node in graph for y in node.outputs) < 7 * 100001
    assert len(graph) < 400


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: tfops.max_pool1d(x, tf.shape(x)[2]), "`kernel_size` must be known while tracing"),
        (lambda x: tfops.interpolate(x, scale_factor=x[0, 0, 0]), "`size` may be a tensor"),
        (lambda x: tfops.interpolate(x, 2.5), "`size` must be an integer"),
        (lambda x: tfops.interpolate(x), "either `size` or `scale_factor`"),
        (lambda x: tfops.interpolate(tf.cast(x, tf.int32), 2, mode="linear"), "must hold floating-point numbers"),
        (lambda x: tfops.avg_pool2d(x, 1, divisor_override=0), "`divisor_override` must not be 0"),
    ],
)
def test_a_misuse_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        nodes(call, 1, 1, None)
