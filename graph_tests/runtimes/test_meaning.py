"""An op means in a converted file what it means in TensorFlow, or the file is refused. NumPy is the judge."""

import contextlib

import numpy as np
import pytest
import tensorflow as tf

import tfops
from graph_tests.shipping.standalone import run_alone

pytestmark = pytest.mark.slow

INF, NAN = np.inf, np.nan
LARGE = np.array([123456789, -123456789, 2**24 + 1, -(2**24) - 1, 2**24 + 3, 7, -7, -1, 0, 41, 82, 2**29 + 1])
OTHER = np.array([4, 4, 2**24, -3, 2**24 + 4, 4, 4, 4, 5, 41, 41, -7])


def shipped(function, path, *examples, rank=1):
    """The file, written unproved so that only its own runtime speaks, as a function of `a` and `b`."""
    specs = [tf.TensorSpec([None] * rank, x.dtype, name) for x, name in zip(examples, "ab", strict=False)]
    tfops.convert(function, path, *specs, check=False)
    return lambda *arrays: run_alone(path, **dict(zip("ab", arrays, strict=False)))


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("name", ["m.onnx", "m.xml"])
def test_integer_arithmetic_is_exact(name, dtype, tmp_path):
    def ours(a, b):
        return dict(
            quotient=a // b,
            remainder=a % b,
            truncated=tf.truncatediv(a, b),
            is_less=a < b,
            is_greater=a > b,
            chosen=tf.where(tf.cast(b, tf.float32) > 0.5, a, b),
            ranked=tf.math.top_k(a, 4).values,
            total=tf.reduce_sum(a),
            most=tf.reduce_max(a),
            least=tf.reduce_min(a),
            padded=tf.pad(a[::-1], [[1, 0]], constant_values=2**24 + 1),
            reversed=tf.reverse(a, [0]),
            clipped=tf.clip_by_value(a, -(2**24) - 1, 2**24 + 1),
        )

    a, b = LARGE.astype(dtype), OTHER.astype(dtype)
    expected = dict(
        quotient=a // b,
        remainder=a % b,
        truncated=(a - np.fmod(a, b)) // b,
        is_less=a < b,
        is_greater=a > b,
        chosen=np.where(b > 0, a, b),
        ranked=np.sort(a)[:-5:-1],
        total=a.sum(),
        most=a.max(),
        least=a.min(),
        padded=np.append(2**24 + 1, a[::-1]),
        reversed=a[::-1],
        clipped=a.clip(-(2**24) - 1, 2**24 + 1),
    )
    np.testing.assert_equal(shipped(ours, tmp_path / name, a, b)(a, b), expected)


@pytest.mark.parametrize("a", [LARGE * (2**31 + 11) + 1, np.int32(abs(LARGE) + 2**30)], ids=["int64", "int32"])
def test_onnx_adds_integers_that_a_float64_cannot_hold_and_wraps(a, tmp_path):
    groups = np.arange(12) // 4

    def ours(a):
        return tf.reduce_sum(a), tf.math.segment_sum(a, groups), tf.math.unsorted_segment_sum(a, 2 - groups, 3)

    sums = a.reshape(3, 4).sum(1, a.dtype)
    found = shipped(ours, tmp_path / "m.onnx", a)(a)
    np.testing.assert_equal(list(found.values()), [a.sum(dtype=a.dtype), sums, sums[::-1]])


@pytest.mark.parametrize(
    ("function", "right", "large"),
    [
        (tf.reduce_prod, -40001 * 39999, np.int64([2**55 + 1, 3])),
        (tf.reduce_prod, -40001 * 39999, np.int32([2**30, 77])),
        (tf.reduce_mean, 1, np.int64([2**55 + 2, -(2**55)])),
    ],
    ids=["a product", "one that wraps", "a mean"],
)
def test_onnx_fails_on_an_integer_whose_last_bits_it_would_lose(function, right, large, tmp_path):
    run = shipped(function, tmp_path / "m.onnx", large)
    assert run(np.array([40001, -39999], large.dtype))["output"] == right
    with pytest.raises(Exception, match="an_integer_is_too_large_for_ONNX_Runtime"):
        run(large)


def test_onnx_keeps_every_bit_of_a_product_by_groups(tmp_path):
    large = np.int64([2**55 + 1, 3])
    run = shipped(lambda a: tf.math.unsorted_segment_prod(a, [0, 0], 1), tmp_path / "m.onnx", large)
    assert run(large)["output"].tolist() == [3 * 2**55 + 3]


def hashed_in_a_loop(a):
    return tf.while_loop(lambda i, _: i < 2, lambda i, x: (i + 1, x * 1009 % 5000011), (0, a))[1]


@pytest.mark.parametrize(
    ("function", "small", "right", "large"),
    [
        (lambda a: (a * 1000003 + 12345) % 50021, 3, 11094, 30000),
        (lambda a: a > 5, 6, True, 2**32),
        (lambda a: tf.cast(tf.cast(a, tf.float32) * 4, tf.int64), 3, 12, 2**30),
        (lambda a: a**3, 5, 125, 999),
        (hashed_in_a_loop, 1, 1018081, 4000),
    ],
    ids=["a product", "an input", "a cast", "a power", "a loop"],
)
def test_openvino_fails_on_an_integer_that_it_cannot_hold(function, small, right, large, tmp_path):
    run = shipped(function, tmp_path / "m.xml", LARGE)
    assert run(np.array([small]))["output"] == right
    with pytest.raises(RuntimeError, match="an_integer_is_too_large_for_OpenVINO"):
        run(np.array([large]))


def test_openvino_makes_the_right_float_of_a_large_product(tmp_path):
    run = shipped(lambda a: tf.cast(a * a + 1, tf.float32), tmp_path / "m.xml", LARGE)
    np.testing.assert_allclose(run(LARGE)["output"], LARGE * LARGE + 1, rtol=1e-6)


@pytest.mark.parametrize(
    ("function", "example", "message"),
    [(lambda a: a + 2**40, LARGE, "holds integers in 32 bits"), (tf.floor, np.float64([1]), "Floor on float64")],
)
def test_openvino_refuses_what_it_can_never_get_right(function, example, message, tmp_path):
    with pytest.raises(tfops.ConversionError, match=message):
        shipped(function, tmp_path / "m.xml", example)


@pytest.mark.parametrize("name", ["m.tflite", "m.onnx", "m.xml"])
def test_infinities_stay_what_they_are_and_where_they_are(name, tmp_path):
    def ours(a, b):
        return dict(
            chosen=tf.where(b > 0, a, b / b),
            band=tf.linalg.band_part(a, -1, 0),
            is_infinite=tf.math.is_inf(a),
            most=tf.reduce_max(a, 1),
            padded=tf.pad(b, [[0, 0], [0, 1]], constant_values=-INF),
            root=tf.math.rsqrt(tf.abs(b)),
            logarithm=tf.math.log(tf.abs(a)),
            hot=tf.one_hot(tf.cast(b[0], tf.int32), 2),
        )

    a, b = np.float32([[1, INF], [-INF, -INF]]), np.float32([[1, -1], [1, -1]])
    run = shipped(ours, tmp_path / name, a, b, rank=2)
    expected = dict(
        chosen=[[1, 1], [-INF, 1]],
        band=[[1, 0], [-INF, -INF]],
        is_infinite=[[False, True], [True, True]],
        most=[INF, -INF],
        padded=[[1, -1, -INF], [1, -1, -INF]],
        root=[[1, 1], [1, 1]],
        logarithm=[[0, INF], [INF, INF]],
        hot=[[0, 1], [0, 0]],
    )
    np.testing.assert_equal({key: x.tolist() for key, x in run(a, b).items()}, expected)
    assert run(a, 0 * b)["root"].tolist() == [[INF, INF]] * 2
    assert run(np.full_like(a, NAN), -np.abs(b))["chosen"].tolist() == [[1, 1]] * 2


@pytest.mark.parametrize("name", ["m.tflite", "m.onnx", "m.xml"])
def test_a_quotient_or_remainder_of_floats_is_rounded_once(name, tmp_path):
    rng = np.random.default_rng(0)
    b = np.float32(rng.uniform(0.01, 300, 2000) * rng.choice([-1, 1], 2000))
    a = np.float32(rng.integers(-9999, 9999, 2000)) * b
    found = shipped(lambda a, b: (tf.floor(a / b), a % b), tmp_path / name, a, b)(a, b)
    np.testing.assert_equal(found, {"output_0": np.floor(a / b), "output_1": a % b})


def test_an_opset_that_cannot_keep_the_meaning_is_refused(tmp_path):
    with pytest.raises(tfops.ConversionError, match="only from opset=11 on"):
        tfops.convert(lambda a: a // 4, tmp_path / "m.onnx", LARGE, opset=9, locate=False)
    tfops.convert(lambda a: tf.maximum(a // 4, 2**24 + 1) >= a, tmp_path / "m.onnx", LARGE, opset=11)
    a = 2**24 + np.arange(-5, 7)
    np.testing.assert_array_equal(run_alone(tmp_path / "m.onnx", a=a)["output"], a <= 2**24 + 1)


@pytest.mark.parametrize("batch", [1, None])
def test_a_litert_file_fails_on_another_size_than_its_fixed_one(batch, tmp_path):
    specs = tf.TensorSpec([batch, 4], name="a"), tf.TensorSpec([], name="b")
    tfops.convert(lambda a, b: tf.reduce_sum(a, 1) / 4 * b, tmp_path / "m.tflite", *specs)
    taken = []
    for shapes in [[(1, 4), ()], [(3, 4), ()], [(1, 16), ()], [(4, 1), ()], [(1, 4, 1), ()], [(1, 4), (2,)]]:
        a, b = (np.ones(shape, np.float32) for shape in shapes)
        with contextlib.suppress(RuntimeError):
            assert set(run_alone(tmp_path / "m.tflite", a=a, b=b)["output"].flat) == {1}
            taken.append(shapes)
    assert taken == [[(1, 4), ()], [(3, 4), ()]][: 1 if batch else 2]


@pytest.mark.parametrize("shape", [(), (1,), (2, 3)])
@pytest.mark.parametrize(("ours", "right"), [(tf.sin, np.sin), (tf.cos, np.cos)])
def test_a_litert_file_fails_on_an_angle_that_its_kernel_gets_wrong(ours, right, shape, tmp_path):
    small = np.full(shape, -1e6, np.float32)
    run = shipped(ours, tmp_path / "m.tflite", small, rank=len(shape))
    np.testing.assert_allclose(run(small)["output"], right(small), atol=1e-5)
    with pytest.raises(RuntimeError, match="GATHER"):
        run(np.full(shape, -1.7e9, np.float32))


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_no_integers_at_all_lie_within_any_limits_in_openvino(dtype, tmp_path):
    none, some = np.zeros(0, dtype), np.array([-1, 5], dtype)
    run = shipped(lambda a: (tf.reduce_min(a) >= 0, tf.reduce_max(a) < 0), tmp_path / "m.xml", none)
    assert [[bool(flag) for flag in run(a).values()] for a in (none, some)] == [[True, True], [False, False]]


def smooth(a):
    return dict(softplus=tf.nn.softplus(a), log1p=tf.math.log1p(tf.abs(a)), expm1=tf.math.expm1(-tf.abs(a)))


@pytest.mark.parametrize("name", ["m.tflite", "m.onnx", "m.xml"])
def test_a_smooth_function_keeps_its_smallest_and_largest_values(name, tmp_path):
    a = np.float32([-INF, -50, -20, -10, -1e-5, 0, 1e-10, 0.12, 0.13, 3, 20, 100, 1e4, INF])
    found, a = shipped(smooth, tmp_path / name, a)(a), np.float64(a)
    for key, right in dict(softplus=np.logaddexp(a, 0), log1p=np.log1p(abs(a)), expm1=np.expm1(-abs(a))).items():
        np.testing.assert_allclose(found[key], right, rtol=1e-5, err_msg=key)


@pytest.mark.parametrize("name", ["m.tflite", "m.onnx", "m.xml"])
def test_floor_division_of_floats_is_that_of_their_rounded_quotient(name, tmp_path):
    a = np.float32([41, 82, 123, -41, 1, 0.7, 0.3])
    found = shipped(lambda a: (a // 41, a // 0.1), tmp_path / name, a)(a)
    np.testing.assert_equal(found, {"output_0": np.floor(a / 41), "output_1": np.floor(a / np.float32(0.1))})


@pytest.mark.parametrize("name", ["m.tflite", "m.onnx", "m.xml"])
def test_two_infinities_have_an_angle(name, tmp_path):
    a, b = np.float32([[INF, INF, -INF, -INF, 1, INF, 2], [INF, -INF, INF, -INF, INF, 1, -3]])
    found = shipped(lambda a, b: tf.atan2(a, b), tmp_path / name, a, b)(a, b)
    np.testing.assert_allclose(found["output"], np.arctan2(a, b), rtol=1e-6)


@pytest.mark.parametrize("name", ["m.tflite", "m.onnx", "m.xml"])
def test_a_stored_model_is_corrected_in_its_loops_too_and_left_as_it_is(name, tmp_path):
    model = tf.Module()
    model.shift = tf.Variable(1.0)

    @tf.function(input_signature=[tf.TensorSpec([3], name="a"), tf.TensorSpec([], tf.int32, "b")])
    def serve(a, b):
        return tf.while_loop(lambda i, _: i < b, lambda i, x: (i + 1, tf.nn.softplus(x + model.shift)), (0, a))[1]

    tf.saved_model.save(model, str(tmp_path / "stored"), serve)
    before = (tmp_path / "stored/saved_model.pb").read_bytes()
    tfops.convert(tmp_path / "stored", tmp_path / name, check=False)
    a = np.float32([-21, 0, 99])
    found = run_alone(tmp_path / name, a=a, b=np.int32(1))
    np.testing.assert_allclose(found["output_0"], np.logaddexp(np.float64(a) + 1, 0), rtol=1e-5)
    assert (tmp_path / "stored/saved_model.pb").read_bytes() == before


def test_a_loop_of_tensorflow_1_is_corrected(tmp_path):
    tf.compat.v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph:
            x = tf.compat.v1.placeholder(tf.float32, [3], "a")
            _, y = tf.while_loop(lambda i, _: i < 2, lambda i, x: (i + 1, tf.nn.softplus(x)), (0, x))
    finally:
        tf.compat.v1.enable_control_flow_v2()
    source = tfops.graph.Graph.from_graph_def(graph.as_graph_def(), y.name)
    assert "Switch" in source.op_types
    a = np.float32([-21, 0, 99])
    for name in ("m.tflite", "m.xml"):
        tfops.convert(source, tmp_path / name, check=False)
        (found,) = run_alone(tmp_path / name, a=a).values()
        np.testing.assert_allclose(found, np.logaddexp(np.logaddexp(a, 0), 0), rtol=1e-5)


@pytest.mark.parametrize("name", ["m.tflite", "m.onnx", "m.xml"])
def test_a_pool_of_negative_infinities_is_one(name, tmp_path):
    a = np.full((1, 4, 4, 32), -INF, np.float32)
    a[0, :2, :2], a[0, 3, 3] = np.finfo(np.float32).min, 5
    tfops.convert(lambda a: tfops.max_pool2d(a, 2, data_format="channels_last"), tmp_path / name, a, check=False)
    np.testing.assert_equal(run_alone(tmp_path / name, a=a)["output"], a.reshape(1, 2, 2, 2, 2, 32).max((2, 4)))
