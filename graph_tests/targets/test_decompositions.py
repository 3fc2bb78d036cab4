"""Stock nodes that a converter lacks reach its file. NumPy and PyTorch are the judges."""

import numpy as np
import pytest
import tensorflow as tf
import torch

import tfops
from graph_tests.shipping.standalone import run_alone

pytestmark = pytest.mark.slow

FORMATS = ["m.tflite", "m.onnx", "m.xml"]
INF = np.inf
rng = np.random.default_rng(0)


def shipped(function, path, *, has_sizes, **inputs):
    """What the file gives for these inputs. It is written unproved, so that only its own runtime speaks."""
    specs = [tf.TensorSpec(x.shape if has_sizes else [None] * x.ndim, x.dtype, key) for key, x in inputs.items()]
    tfops.convert(function, path, *specs, check=False)
    return run_alone(path, **inputs)


def assert_all_close(found, expected, **tolerances):
    assert found.keys() == expected.keys()
    for key, right in expected.items():
        np.testing.assert_allclose(found[key], np.asarray(right), err_msg=key, **tolerances)
        assert found[key].shape == tuple(right.shape), key


# The stock function, PyTorch's, and the error that is allowed beside 2e-5 of the value, for those that cross zero.
FUNCTIONS = {
    "erf": (tf.math.erf, torch.erf, 0),
    "erfc": (tf.math.erfc, torch.erfc, 0),
    "erfinv": (tf.math.erfinv, torch.erfinv, 0),
    "ndtri": (tf.math.ndtri, torch.special.ndtri, 0),
    "lgamma": (tf.math.lgamma, torch.lgamma, 2e-6),
    "digamma": (tf.math.digamma, torch.digamma, 2e-6),
    "i0": (tf.math.bessel_i0, torch.i0, 0),
    "i1": (tf.math.bessel_i1, torch.special.i1, 0),
    "i0e": (tf.math.bessel_i0e, torch.special.i0e, 0),
    "i1e": (tf.math.bessel_i1e, torch.special.i1e, 0),
    "asin": (tf.asin, torch.asin, 0),
    "acos": (tf.acos, torch.acos, 0),
    "atan": (tf.atan, torch.atan, 0),
    "sinh": (tf.sinh, torch.sinh, 0),
    "cosh": (tf.cosh, torch.cosh, 0),
    "asinh": (tf.asinh, torch.asinh, 0),
    "acosh": (tf.acosh, torch.acosh, 0),
    "atanh": (tf.atanh, torch.atanh, 0),
    "gelu": (tf.nn.gelu, torch.nn.functional.gelu, 1e-6),
}


@pytest.mark.parametrize("name", FORMATS)
def test_functions_of_floats_keep_their_precision_from_the_smallest_to_the_largest(name, tmp_path):
    sizes = np.r_[0, np.logspace(-30, 30, 241), np.linspace(0, 12, 1201), 1 - np.logspace(-7, -1, 25), 80, INF]
    x = np.float32(np.r_[sizes, -sizes[1:]])

    def ours(x):
        return {key: function(x) for key, (function, _, _) in FUNCTIONS.items()}

    found = shipped(ours, tmp_path / name, has_sizes=False, x=x)
    problems = []
    for key, (_, function, margin) in FUNCTIONS.items():
        right = function(torch.tensor(x).double()).float().numpy()
        is_close = np.isclose(found[key], right, rtol=2e-5, atol=max(margin, 1e-36)) | np.isnan(right)
        problems += [(key, x[at], found[key][at], right[at]) for at in np.flatnonzero(~is_close)[:3]]
    assert not problems, problems


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("name", FORMATS)
def test_integer_ops_are_exact(name, dtype, tmp_path):
    bits = 30 if name == "m.xml" and dtype == "int64" else np.iinfo(dtype).bits  # OpenVINO refuses more.
    a, b = (
        rng.integers(-(2 ** (bits - 1)), 2 ** (bits - 1), 400, dtype) >> rng.integers(0, bits, 400, dtype) for _ in "ab"
    )
    b[b == 0], n = 7, rng.integers(0, bits, 400, dtype)

    def ours(a, b, n):
        return dict(
            quotient=a // b,
            truncated=tf.truncatediv(a, b),
            rest=tf.truncatemod(a, b),
            sign=tf.sign(a),
            size=tf.abs(a),
            both=a & b,
            either=a | b,
            differing=a ^ b,
            inverted=~a,
            left=tf.bitwise.left_shift(a % 2, n),
            right=tf.bitwise.right_shift(a, n),
            power=tf.pow(a % 7 - 3, n % 15),
            most=tf.argmax(a),
            least=tf.argmin(a),
            second=tf.unstack(tf.reshape(a, [-1, 2]), 2, axis=1)[1],
            half=tf.split(a, 2)[1],
            tail=tf.split(a, [3, -1])[1],
        )

    expected = dict(
        quotient=a // b,
        truncated=(a - np.fmod(a, b)) // b,
        rest=np.fmod(a, b),
        sign=np.sign(a),
        size=abs(a),
        both=a & b,
        either=a | b,
        differing=a ^ b,
        inverted=~a,
        left=a % 2 << n,
        right=a >> n,
        power=(a % 7 - 3) ** (n % 15),
        most=a.argmax(),
        least=a.argmin(),
        second=a[1::2],
        half=a[200:],
        tail=a[3:],
    )
    np.testing.assert_equal(shipped(ours, tmp_path / name, has_sizes=False, a=a, b=b, n=n), expected)


@pytest.mark.parametrize("has_sizes", [True, False], ids=["known", "unknown"])
@pytest.mark.parametrize("name", FORMATS)
def test_scans_searches_and_segments(name, has_sizes, tmp_path):
    x = np.float32([[1e-30, 1e30, 1e30, 1e-30, -2, 0, 3], [3, -INF, 5, 1, 1, 2, 0.5], rng.normal(size=7)])
    ids = np.int32([4, 0, 4, 1, 0, 4, 0])
    counts = np.int64([5, -7, 11, 2**20, 3, 1, -2])

    def ours(x, ids, counts):
        ordered = tf.sort(x)
        return dict(
            products=tf.math.cumprod(x, 1),
            later=tf.math.cumprod(counts, exclusive=True, reverse=True),
            soft=tf.math.cumulative_logsumexp(x, 1),
            left=tf.searchsorted(ordered, x),
            right=tf.searchsorted(ordered, x, "right"),
            rolled=tf.roll(x, [ids[0], -1], [1, 0]),
            sums=tf.math.unsorted_segment_sum(counts, ids, 6),
            most=tf.gather(tf.math.unsorted_segment_max(x[2], ids, 6), [0, 1, 4]),
            each=tf.math.unsorted_segment_prod(x[2], ids, 6),
        )

    ordered, rows = torch.tensor(np.sort(x)), torch.tensor(x)
    expected = dict(
        products=rows.double().cumprod(1).float(),
        later=np.array([counts[at + 1 :].prod() for at in range(7)]),
        soft=rows.logcumsumexp(1),
        left=torch.searchsorted(ordered, rows),
        right=torch.searchsorted(ordered, rows, right=True),
        rolled=np.roll(x, [4, -1], [1, 0]),
        sums=np.array([counts[ids == one].sum() for one in range(6)]),
        most=np.array([x[2, ids == one].max() for one in (0, 1, 4)]),
        each=np.array([x[2, ids == one].prod() for one in range(6)]),
    )
    found = shipped(ours, tmp_path / name, has_sizes=has_sizes, x=x, ids=ids, counts=counts)
    assert_all_close(found, expected, rtol=1e-5)


@pytest.mark.parametrize("has_sizes", [True, False], ids=["known", "unknown"])
@pytest.mark.parametrize("name", FORMATS)
def test_linear_algebra(name, has_sizes, tmp_path):
    a, b = np.float32(rng.normal(size=(2, 3, 4, 4))), np.float32(rng.normal(size=(2, 3, 4, 2)))
    a[..., 0, 0] = 0  # Which no elimination gets past without exchanging rows.
    gram = a @ a.swapaxes(-1, -2) + np.eye(4, dtype=np.float32)

    def ours(a, b, gram):
        sign, logarithm = tf.linalg.slogdet(a)
        return dict(
            inverse=tf.linalg.inv(a),
            solved=tf.linalg.solve(a, b, adjoint=True),
            determinant=tf.linalg.det(a),
            singular=tf.linalg.det(a * [0.0, 1, 1, 1]),
            sign=sign,
            logarithm=logarithm,
            factor=tf.linalg.cholesky(gram),
            downwards=tf.linalg.triangular_solve(gram[0], b),
            upwards=tf.linalg.triangular_solve(gram, b, adjoint=True),
        )

    expected = dict(
        inverse=np.linalg.inv(a),
        solved=np.linalg.solve(a.swapaxes(-1, -2), b),
        determinant=np.linalg.det(a),
        singular=np.zeros((2, 3)),
        sign=np.linalg.slogdet(a)[0],
        logarithm=np.linalg.slogdet(a)[1],
        factor=np.linalg.cholesky(gram),
        downwards=np.linalg.solve(np.tril(gram[0]), b),
        upwards=np.linalg.solve(np.tril(gram).swapaxes(-1, -2), b),
    )
    found = shipped(ours, tmp_path / name, has_sizes=has_sizes, a=a, b=b, gram=gram)
    assert_all_close(found, expected, rtol=1e-4, atol=1e-5)
