"""The forms that a device lacks, or takes and computes wrongly. Many share a file, which its runtime runs alone."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
import torch
from torch.nn import functional

import tfops
from graph_tests.devices.alone import DEVICES, assert_near, run_on

pytestmark = pytest.mark.slow


def floats(*shape):
    return torch.randn(shape)


def integers(*shape, high=9):
    return torch.randint(-high, high, shape)


def assert_ships(function, make_inputs, device, folder):
    """Unproved, so that it is this test which judges the file. The function gives a dict."""
    torch.manual_seed(0)
    path = folder / "m.tflite"
    tfops.convert(function, path, kwargs=make_inputs(), target=device, check=False)
    calls = [make_inputs() for _ in range(2)]
    for call, found in zip(calls, run_on(device, path, *calls), strict=True):
        wrong = {}
        for key, expected in function(**call).items():
            try:
                assert_near(found[key], expected.numpy(), device)
            except AssertionError as error:
                wrong[key] = str(error)[:300]
        assert not wrong


SHAPES = [(), (5,), (3, 5), (3, 1), (2, 3, 5), (2, 1, 5), (1, 3, 1), (2, 4, 3, 5), (1, 4, 1, 5), (1, 1, 1, 1)]


@pytest.mark.parametrize("device", ["gpu", "micro"])
@pytest.mark.parametrize("draw", [floats, integers])
def test_broadcasting_with_a_constant_on_either_side(draw, device, tmp_path):
    torch.manual_seed(1)
    constants = [draw(*shape) * 2 + 19 for shape in SHAPES]
    functions = {"sub": torch.sub, "less": lambda x, y: x < y - 19, "where": lambda x, y: torch.where(x > 0, y, x)}

    def function(**inputs):
        results = {}
        for (key, x), (number, constant) in itertools.product(inputs.items(), enumerate(constants)):
            if all(1 in pair or pair[0] == pair[1] for pair in zip(x.shape[::-1], constant.shape[::-1], strict=False)):
                results |= {f"{name}_{key}_{number}": f(x, constant) for name, f in functions.items()}
                results |= {f"from_{key}_{number}": constant - x, f"over_{key}_{number}": constant / (x.abs() + 1)}
        return results

    def inputs():  # In quarters, so that float16 compares them as float32 does.
        return {
            f"x{n}": (draw(*shape) * 4).round() / 4 if draw is floats else draw(*shape)
            for n, shape in enumerate(SHAPES)
        }

    constants = [(x * 4).round() / 4 + 0.125 for x in constants] if draw is floats else constants
    assert_ships(function, inputs, device, tmp_path)


ALONG_AN_AXIS = {
    "argmax": lambda x, axis: x.argmax(axis),
    "argmin": lambda x, axis: x.argmin(axis),
    "sum": lambda x, axis: x.sum(axis),
    "amax": lambda x, axis: x.amax(axis),
    "any": lambda x, axis: (x > -9).any(axis),
    "cumsum": lambda x, axis: x.cumsum(axis),
    "flip": lambda x, axis: x.flip(axis),
    "roll": lambda x, axis: x.roll(1, axis),
    "sort": lambda x, axis: x.sort(dim=axis, stable=True)[1],
    "top": lambda x, axis: x.topk(min(2, x.shape[axis]), axis)[0],
    "join": lambda x, axis: torch.cat([x, x.new_ones(x.shape), *[x] * 11], axis),
    "repeat": lambda x, axis: x.repeat_interleave(3, axis),
    "pad": lambda x, axis: functional.pad(x, (0, 0) * (x.ndim - 1 - axis) + (1, 2), value=7),
    "step": lambda x, axis: x.transpose(0, axis)[::2],
    "log_softmax": lambda x, axis: (x / 4).log_softmax(axis),
    "softmax": lambda x, axis: (x / 4).softmax(axis),
}


@pytest.mark.slow(sample=6)
@pytest.mark.parametrize("device", ["gpu", "micro"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.int64], ids=str)
@pytest.mark.parametrize("shape", [(5,), (3, 5), (1, 6), (2, 3, 5), (1, 3, 1), (2, 4, 3, 5), (1, 2, 1, 7)], ids=str)
def test_along_each_axis(shape, dtype, device, tmp_path):
    def function(x):
        return {f"{name}_{axis}": f(x, axis) for name, f in ALONG_AN_AXIS.items() for axis in range(x.ndim)}

    # Negative, since the GPU fills up its channels with zeros; and with ties.
    assert_ships(function, lambda: {"x": (integers(*shape, high=3) - 9).to(dtype)}, device, tmp_path)


@pytest.mark.parametrize("device", DEVICES)
def test_arithmetic(device, tmp_path):
    torch.manual_seed(1)
    matrix, stack = floats(3, 5), floats(2, 4, 6, 3)

    def function(x, y, i, flags):
        return {
            **{f"power_{n}": x.pow(n) for n in (2, 3, 5)},
            "inverse_power": (x.abs() + 1).pow(-1.5),
            "power_of_two": 2**x,
            "any_power": x.pow(i.abs() % 3),
            "gelu": functional.gelu(x * 3),
            "tanh_gelu": functional.gelu(x * 2, approximate="tanh"),
            "sign": x.sign(),
            "angle": torch.atan2(x, x.flip(0)),
            "hardtanh": functional.hardtanh(x),
            "with_nan": x.sqrt().nan_to_num(5.0),
            "with_infinity": (1 / x.round()).nan_to_num(posinf=7.0, neginf=7.0),
            "batches": x @ y,
            "with_itself": x @ x.mT,
            "sum_of_logarithms": (x.abs() + 1).log().sum(-1),
            "product_of_quotients": (1 / (x.abs() + 1)) @ matrix.T,
            "negative_norm": (x[0, 0].abs() + 1).norm(-0.5),
            "constant_first": stack @ x,
            "constant_matrix_first": matrix.T @ x,
            "floor_divide": i // -4,
            "remainder": i % 4,
            "past_float32": (i + 2**24) == 2**24 + 1,
            "large_sum": i + (2**24 + 1),
            "absolute": i.abs() - i,
            "one_hot": functional.one_hot(i[0].abs(), 10),
            "logic": (flags & (i > 0)) | ~flags.flip(1),
            "choice": torch.where(flags, i, -1),
            "spread_flags": flags[:, None].expand(3, 2, 5),
            "same": x,
            "twice": x + 1,
            "twice_again": x + 1,
            "scalar": x[1, 2, 0, 3],
            "constant": torch.arange(3.0),
        }

    def inputs():
        return {
            "x": (floats(2, 4, 3, 5) * 8).round() / 8,
            "y": floats(4, 5, 2),
            "i": integers(3, 5),
            "flags": floats(3, 5) > 0,
        }

    assert_ships(function, inputs, device, tmp_path)


@pytest.mark.parametrize("device", ["gpu", "micro"])
def test_images_and_indices(device, tmp_path):
    torch.manual_seed(1)
    volume, depthwise, table = floats(3, 2, 3, 3, 3), floats(4, 1, 3, 3), floats(7, 5)

    def function(x, i):
        return {
            "volume": functional.conv3d(x.view(1, 2, 4, 6, 6), volume, stride=(2, 1, 1), padding=1)[0],
            "dilated": functional.conv2d(x, depthwise, padding=2, dilation=2, groups=4),
            "transposed": functional.conv_transpose2d(x, depthwise, stride=2),
            "pool": functional.max_pool2d(x - 9, 3, 2, 1),
            "pool_of_zeros": functional.max_pool2d(functional.pad(x - 9, (1, 1, 1, 1)), 3),
            "average_with_border": functional.avg_pool2d(x, 3, 1, 1),
            "border_of_twos": functional.conv2d(functional.pad(x, (1, 1, 1, 1), value=2), depthwise, groups=4),
            "computed_groups": functional.conv2d(x, x[:, :2, :3, :3], x[0, 0, 0, :2], groups=2),
            "computed_depthwise": functional.conv2d(x, x.view(8, 1, 6, 6)[..., :3, :3], groups=4),
            "replicated": functional.pad(x, (1, 2, 1, 0), "replicate"),
            "reflected": functional.pad(x, (1, 2, 1, 0), "reflect"),
            "endless_border": functional.pad(x, (1, 1), value=-torch.inf),
            "shuffled": functional.pixel_shuffle(x, 2),
            "windows": x.view(2, 4, 2, 3, 2, 3).permute(0, 2, 4, 3, 5, 1).reshape(8, 9, 4),
            "rows": functional.embedding(i, table),
            "gathered": x[0, 0, :2].gather(1, i),
            "coordinates": x[1, 2][i[0], i[1]],
            "scattered": torch.zeros(2, 6).scatter_add(1, i, x[0, 0, :2, :3]),
            "added": x[0, 0].index_add(0, i[0], x[1, 1, :3]),
            "running_maximum": x.cummax(2)[0],
        }

    assert_ships(function, lambda: {"x": floats(2, 4, 6, 6), "i": torch.randint(6, (2, 3))}, device, tmp_path)


@pytest.mark.parametrize("device", ["gpu", "micro"])
def test_stock_nodes_that_pytorch_never_brings(device, tmp_path):
    def function(x, start):
        return {
            "backwards": tf.cumsum(x, 2, exclusive=True, reverse=True),
            "reversed": x[::-1, 1, ::-2],
            "moving_slice": tf.slice(x, tf.stack([0, start, 0, 0]), [2, 2, 6, 3]),
            "symmetric": tf.pad(x, [[0, 0], [2, 1], [0, 0], [1, 1]], "SYMMETRIC"),
            "to_batch": tf.space_to_batch(x, [2, 3], [[0, 0], [1, 2]]),
            "to_space": tf.batch_to_space(x, [2, 1], [[1, 0], [0, 2]]),
            "unit": tf.math.l2_normalize(x, -1),
            "rows": tf.compat.v1.where(x[:, 0, 0, 0] > 0, x, -x),
        }

    rng, path = np.random.default_rng(0), tmp_path / "m.tflite"
    first, second = (rng.normal(size=(2, 4, 6, 3)).astype(np.float32) for _ in range(2))
    tfops.convert(function, path, first, np.int32(0), target=device, check=False)
    (found,) = run_on(device, path, {"x": second, "start": np.int32(2)})
    blocks = np.pad(second, [(0, 0), (0, 0), (1, 2), (0, 0)]).reshape(2, 2, 2, 3, 3, 3)
    expected = {
        "backwards": np.cumsum(second[:, :, ::-1], 2)[:, :, ::-1] - second,
        "reversed": second[::-1, 1, ::-2],
        "moving_slice": second[:, 2:4],
        "symmetric": np.pad(second, [(0, 0), (2, 1), (0, 0), (1, 1)], "symmetric"),
        "to_batch": blocks.transpose(2, 4, 0, 1, 3, 5).reshape(12, 2, 3, 3),
        "to_space": second.transpose(1, 0, 2, 3).reshape(1, 8, 6, 3)[:, 1:, :4],
        "unit": second / np.linalg.norm(second, axis=-1, keepdims=True),
        "rows": second * np.sign(second[:, :1, :1, :1]),
    }
    for key, value in expected.items():
        assert_near(found[key], value, device)


@pytest.mark.parametrize("device", DEVICES)
def test_a_failed_check_shows_in_every_output(device, tmp_path):
    table, path = torch.arange(12.0).view(4, 3), tmp_path / "m.tflite"

    def function(ids, counts):
        rows = functional.embedding(ids, table).relu()
        return {"rows": rows, "picked": table[:, 0].index_select(0, counts % 5), "products": counts * 1000}

    def call(ids, counts):
        return {"ids": torch.tensor(ids), "counts": torch.tensor(counts)}

    tfops.convert(function, path, kwargs=call([0, 1], [1, 2]), target=device, check=False)
    bad = [call([0, 4], [1, 2]), call([-1, 1], [1, 2]), call([0, 1], [4, 2]), call([0, 1], [3_000_000, 2])]
    *failed, good = run_on(device, path, *bad, call([3, 0], [2_000_003, -5]))
    for found in failed:
        assert np.isnan(found["rows"]).all()
        assert np.isnan(found["picked"]).all()
        assert found["products"].tolist() == [-(2**31)] * 2
    assert good["rows"].tolist() == [[9, 10, 11], [0, 1, 2]]
    assert (good["picked"].tolist(), good["products"].tolist()) == ([9, 0], [2_000_003_000, -5000])
