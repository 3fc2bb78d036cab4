"""Complex tensors and Fourier transforms as pairs of real tensors: first in TensorFlow, then in each format."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import tfops
from graph_tests.ops.cases import seeded
from graph_tests.shipping.standalone import run_alone
from tfops.base.errors import UnsupportedError
from tfops.graph import Graph
from tfops.graph.nodes import every_node
from tfops.runtimes.session import Session
from tfops.targets.complex_numbers import fourier
from tfops.targets.complex_numbers.graphs import with_pairs
from tfops.targets.onnx.target import ONNX

SUFFIXES = [".tflite", ".onnx", ".xml"]
RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.standard_normal(shape).astype("float32")


def complexes(*shape):
    return floats(*shape) + 1j * floats(*shape)


def packed(x):
    return np.stack([x.real, x.imag], -1) if np.iscomplexobj(x) else x


def spec_of(x, *, is_known):
    return tf.TensorSpec(x.shape if is_known else [None] * x.ndim, x.dtype)


def by_pairs(function, *inputs, is_known=True):
    """The function's results in a session, from a graph that has no complex tensor left."""
    graph = with_pairs(Graph.from_function(function, *(spec_of(x, is_known=is_known) for x in inputs)), ONNX)
    index = graph.frozen.index
    assert not any(dtype.is_complex for node in every_node(index.graph_def) for dtype in index.output_dtypes(node))
    return list(tfops.run(graph, *map(packed, inputs)).values())


def assert_near(found, expected, steps=20):
    """By so many steps of float32's rounding, at the scale of the whole tensor."""
    found, expected = packed(np.asarray(found)), packed(np.asarray(expected))
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol=0, atol=steps * 2**-23 * np.abs(expected).max(initial=0))


def transforms(x, z):
    length = tf.shape(x)[-1:] if x.shape[-1] is None else x.shape[-1:]
    return tf.signal.fft(z), tf.signal.ifft(z), tf.signal.rfft(x), tf.signal.irfft(z, length)


def numpys_transforms(x, z):
    x, z = x.astype(float), z.astype(complex)
    return np.fft.fft(z), np.fft.ifft(z), np.fft.rfft(x), np.fft.irfft(z, x.shape[-1])


@pytest.mark.parametrize("length", [1, 2, 31, 127, 131, 400, 2 * 37 * 41, 3 * 257, 48000])
def test_a_transform_of_known_length(length):
    inputs = floats(2, length), complexes(2, length)
    for found, expected in zip(by_pairs(transforms, *inputs), numpys_transforms(*inputs), strict=True):
        assert_near(found, expected)


@pytest.fixture(scope="module")
def of_any_length():
    graph = Graph.from_function(transforms, tf.TensorSpec([None, None]), tf.TensorSpec([None, None], tf.complex64))
    return Session(timeout=60).load(with_pairs(graph, ONNX))


@pytest.mark.slow
@seeded
@given(length=st.integers(1, 300) | st.sampled_from([14, 500, 501, 46341, 100003]), batch=st.integers(0, 2))
def test_one_graph_transforms_every_length(of_any_length, length, batch):
    x, z = floats(batch, length), complexes(batch, length)
    for found, expected in zip(of_any_length({"x": x, "z": packed(z)}).values(), numpys_transforms(x, z), strict=True):
        assert_near(found, expected)


def test_squares_do_not_overflow_at_the_longest_length():
    modulus = 2 * fourier.LONGEST_UNKNOWN - 2
    numbers = RANDOM.integers(0.9 * fourier.LONGEST_UNKNOWN, 1.02 * fourier.LONGEST_UNKNOWN, 1000)
    assert (
        (fourier._squares(tf.constant(numbers, tf.int32), tf.constant(modulus)) == numbers**2 % modulus).numpy().all()
    )


@pytest.mark.parametrize("length", [48000, 48017])
def test_constants_grow_only_as_the_length_does(length):
    graph = with_pairs(Graph.from_function(tf.signal.rfft, tf.TensorSpec([None, length])), ONNX)
    assert graph.graph_def.ByteSize() < 80 * length


def in_a_loop(z, w):
    return tf.while_loop(lambda n, _: n < 3, lambda n, total: (n + 1, total * w + z), (0, z))[1]


def in_a_branch(z, w):
    return tf.cond(tf.math.real(z[0, 0]) > 0, lambda: tf.signal.fft(z), lambda: tf.signal.fft(z * w))


# Each has a TensorFlow function of two complex matrices, and NumPy's.
FUNCTIONS = {
    "arithmetic": (lambda z, w: (z * w - 2j) / (w + 5) + z * z, None),
    "by a real number": (lambda z, w: z / 3, None),
    "power": (lambda z, w: z**w, None),
    "moves": (
        lambda z, w: tf.transpose(tf.pad(tf.concat([z[:, ::-1], w], 0), [[1, 0], [0, 2]], constant_values=1j)),
        lambda z, w: np.pad(np.concatenate([z[:, ::-1], w]), [[1, 0], [0, 2]], constant_values=1j).T,
    ),
    "choice": (
        lambda z, w: tf.where(tf.not_equal(z, w) & (tf.abs(z) > 1), z, tf.math.conj(w)),
        lambda z, w: np.where(abs(z) > 1, z, w.conj()),
    ),
    "sums": (lambda z, w: tf.cumsum(z, 1) + tf.reduce_mean(w, 0), lambda z, w: z.cumsum(1) + w.mean(0)),
    "adjoint": (lambda z, w: tf.matmul(z[None], w[None], adjoint_b=True)[0], lambda z, w: z @ w.conj().T),
    "einsum": (lambda z, w: tf.einsum("ij,kj->ki", z, w), lambda z, w: w @ z.T),
    "parts": (
        lambda z, w: tf.complex(tf.math.angle(z), tf.square(tf.abs(w[:1]))),
        lambda z, w: np.angle(z) + 1j * abs(w[:1]) ** 2,
    ),
    "bitcast": (lambda z, w: tf.bitcast(tf.bitcast(z, tf.float32)[..., ::-1], z.dtype), lambda z, w: 1j * z.conj()),
    "two axes": (
        lambda z, w: tf.signal.irfft2d(tf.signal.rfft2d(tf.math.real(tf.signal.fft2d(z)), [4, 3]), [2, 7]),
        lambda z, w: np.fft.irfft2(np.fft.rfft2(np.fft.fft2(z).real, [4, 3]), [2, 7]),
    ),
    "loop": (in_a_loop, lambda z, w: z * (w**3 + w**2 + w + 1)),
    "branch": (in_a_branch, lambda z, w: np.fft.fft(z if z[0, 0].real > 0 else z * w)),
    "sign": (lambda z, w: tf.raw_ops.Sign(x=z), lambda z, w: z / abs(z)),
    "safe quotient": (tf.math.divide_no_nan, np.divide),
    "rsqrt": (lambda z, w: tf.math.rsqrt(z), lambda z, w: z**-0.5),
    **{
        name: (lambda z, w, name=name: getattr(tf.math, name)(z), lambda z, w, name=name: getattr(np, name)(z))
        for name in ("exp", "log", "sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh", "reciprocal")
    },
}


@tf.autograph.experimental.do_not_convert
def all_functions(z, w):
    return {name.replace(" ", "_"): ours(z, w) for name, (ours, _) in FUNCTIONS.items()}


def all_expected(z, w):
    z, w = z.astype(complex), w.astype(complex)
    return {name.replace(" ", "_"): (theirs or ours)(z, w) for name, (ours, theirs) in FUNCTIONS.items()}


@pytest.mark.parametrize("is_known", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_functions_of_complex_numbers(is_known):
    inputs = complexes(3, 5), complexes(3, 5)
    found = by_pairs(lambda z, w: list(all_functions(z, w).values()), *inputs, is_known=is_known)
    for ours, expected in zip(found, all_expected(*inputs).values(), strict=True):
        assert_near(ours, expected)


def test_nothing_overflows_or_vanishes_on_the_way():
    z = np.complex64([3e30 + 4e30j, 3e-30 - 4e-30j, 0, complex(-4, 0.0), complex(-4, -0.0)])
    w = np.complex64([1e30 - 2e30j, 1e-30j, 1j, np.inf, 2])
    modulus, quotient, root, power = by_pairs(lambda z, w: (tf.abs(z), z / w, tf.sqrt(z), z[2:3] ** [0, 2]), z, w)
    np.testing.assert_allclose(modulus, [5e30, 5e-30, 0, 4, 4], rtol=1e-6)
    np.testing.assert_allclose(quotient, [[-1, 2], [-4, -3], [0, 0], [0, 0], [-2, 0]], rtol=1e-6)
    np.testing.assert_allclose(root, [[2e15, 1e15], [2e-15, -1e-15], [0, 0], [0, 2], [0, -2]], rtol=1e-6)
    assert power.tolist() == [[1, 0], [0, 0]]


@pytest.mark.parametrize("length", [8, 400, 262])
def test_the_real_frequencies_of_a_real_signal_have_the_angle_pi(length):
    x = np.tile(np.float32([-3, 1]), length // 2) + floats(length) / 100
    (angles,) = by_pairs(lambda x: tf.math.angle(tf.signal.rfft(x)), x)
    assert angles[0] == angles[-1] == np.float32(np.pi)


def test_a_complex_variable_is_read_and_written():
    total = tf.Variable([1 + 2j, 3j], dtype=tf.complex64)
    (found,) = by_pairs(lambda z: total.assign_add(z) * 1j, np.complex64([1, 1j]))
    assert found.tolist() == [[-2, 2], [-4, 0]]


def test_a_refusal_lists_the_ops_that_have_no_real_form():
    graph = Graph.from_function(lambda z: tf.linalg.inv(tf.acos(z)), tf.TensorSpec([2, 2], tf.complex64))
    with pytest.raises(UnsupportedError, match=r"Acos on complex numbers; .* MatrixInverse on"):
        with_pairs(graph, ONNX)


def as_the_format_has_it(x, suffix):
    return x if suffix == ".tflite" else packed(x)


@pytest.mark.slow
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_complex_inputs_and_outputs_of_a_file(suffix, tmp_path):
    path = tmp_path / f"model{suffix}"
    examples = [(complexes(rows, 5), complexes(rows, 5)) for rows in (3, 4)]
    report = tfops.convert(all_functions, path, *examples[0], dynamic=examples[1:])
    assert ("along a last axis of size 2" in str(report)) == (suffix != ".tflite")
    for sign in (1, -1):
        z, w = complexes(6, 5), complexes(6, 5)
        z[0, 0] = sign
        found = run_alone(path, z=as_the_format_has_it(z, suffix), w=as_the_format_has_it(w, suffix))
        for name, expected in all_expected(z, w).items():
            assert found[name].shape == as_the_format_has_it(expected, suffix).shape
            assert_near(found[name], expected)


@pytest.mark.slow
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_one_file_transforms_every_length(suffix, tmp_path):
    path = tmp_path / f"model{suffix}"
    tfops.convert(lambda x: tf.signal.rfft(x), path, floats(2, 12), dynamic=[floats(3, 17)])
    for shape in [(1, 1), (2, 2), (3, 97), (1, 16000), (1, 100003)]:
        x = floats(*shape)
        assert_near(run_alone(path, x=x)["output"], np.fft.rfft(x.astype(float)))
    with pytest.raises(Exception, match=r"(?i)gather"):
        run_alone(path, x=np.zeros((1, fourier.LONGEST_UNKNOWN + 1), "float32"))


@pytest.mark.slow
def test_litert_keeps_its_own_transform_where_that_is_enough(tmp_path):
    tfops.convert(lambda x: tf.abs(tf.signal.rfft(x)), tmp_path / "model.tflite", floats(2, 512))
    x = floats(2, 512)
    assert_near(run_alone(tmp_path / "model.tflite", x=x)["output"], abs(np.fft.rfft(x)))
    assert (tmp_path / "model.tflite").stat().st_size < 4000


@pytest.mark.slow
def test_a_stored_spectrogram_of_tensorflows_own(tmp_path):
    tfops.export(lambda x: tf.abs(tf.signal.stft(x, 30, 10, 30)), tmp_path / "stored", tf.TensorSpec([None, None]))
    report = tfops.convert(tmp_path / "stored", tmp_path / "model.onnx", floats(2, 100))
    assert "had to become pairs" in str(report)
    x = floats(3, 75)
    frames = np.lib.stride_tricks.sliding_window_view(x, 30, 1)[:, ::10] * np.hanning(31)[:-1]
    assert_near(run_alone(tmp_path / "model.onnx", x=x)["output"], abs(np.fft.rfft(frames)))


@pytest.mark.slow
def test_litert_keeps_two_transposes_around_a_reshape_of_unknown_sizes():
    def regrouped(x):
        batch, _, width = tf.unstack(tf.shape(x))
        return tf.transpose(tf.reshape(tf.transpose(x, [0, 2, 1]), [batch * width, width, width]), [0, 2, 1])

    x = floats(2, 9, 3)
    found = tfops.run(Graph.from_function(regrouped, tf.TensorSpec([None] * 3)), x, runtime="litert")
    np.testing.assert_array_equal(found, x.swapaxes(1, 2).reshape(6, 3, 3).swapaxes(1, 2))
