"""Detectors and their ops in each format, run by that format's runtime alone."""

import numpy as np
import pytest
import torch

import tfops
from graph_tests.ops.cases import assert_close, assert_identical
from graph_tests.shipping.standalone import load_alone
from graph_tests.vision.detectors import Detector
from graph_tests.vision.plain_ops import under_torchvisions_names
from graph_tests.vision.record import recorded

CASES = recorded()
every_format = pytest.mark.parametrize("suffix", [".tflite", ".onnx", ".xml"])


@pytest.fixture(scope="module", autouse=True)
def _torchvisions_names():
    with under_torchvisions_names():
        yield


def assert_same(found, expected):
    (assert_close if expected.dtype.kind == "f" else assert_identical)(found, expected)


def assert_file_is_module(path, module, inputs):
    """Returns the module's results."""
    run, results = load_alone(path), []
    for given in inputs:
        found = run({key: x.numpy() for key, x in given.items()})
        with torch.no_grad():
            results.append(module(**given))
        assert found.keys() == results[-1].keys()
        for key, expected in results[-1].items():
            assert_same(found[key], expected.numpy())
    return results


def randn(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


@pytest.mark.slow
@every_format
def test_a_detector_ships_with_its_suppression(suffix, tmp_path):
    detector, path = Detector().eval(), tmp_path / f"detector{suffix}"
    assert tfops.convert(detector, path, randn(1, 3, 32, 32), dynamic=[randn(1, 3, 24, 40)]).ok
    black = torch.zeros(1, 3, 32, 32)
    images = [black, randn(1, 3, 48, 56, seed=1), randn(1, 3, 12, 16, seed=2), black, randn(1, 3, 32, 32, seed=3)]
    results = assert_file_is_module(path, detector, [{"image": image} for image in images])
    counts = [len(result["scores"]) for result in results]
    assert counts[0] == 0 < counts[2] < counts[1] == Detector.MOST


def filters(x):
    is_sure = x[:, 4] > 0.5
    best, index = x[:, :3].flatten().topk(10)
    sure = x[is_sure]
    return {
        "rows": sure,
        "places": (x > 0.5).nonzero(),
        "numbers": torch.where(is_sure)[0],
        "values": x.masked_select(is_sure[:, None]),
        "columns": x.T[:, is_sure],
        "best_of_sure": sure[:, 0].topk(min(3, sure.shape[0])).values,
        "sorted": sure[sure[:, 4].argsort(descending=True)][:5],
        "best": best,
        "box": index // 3,
        "label": index % 3,
    }


@pytest.mark.slow(sample=3)
@pytest.mark.parametrize("dynamic", [False, True])
@every_format
def test_masks_and_a_top_k_head(suffix, dynamic, tmp_path):
    path = tmp_path / f"filters{suffix}"
    tfops.convert(filters, path, randn(12, 5), dynamic=dynamic and [randn(9, 5)])
    rows = 31 if dynamic else 12
    inputs = [-randn(rows, 5, seed=1).abs(), randn(rows, 5, seed=2), 1 + randn(rows, 5).abs(), -randn(12, 5).abs()]
    assert_file_is_module(path, filters, [{"x": x} for x in inputs])


WEIGHT, BIAS = randn(4, 2, 3, 3), randn(4)


def vision_ops(image, boxes, scores, offset, mask):
    rois, ops = torch.nn.functional.pad(boxes, (1, 0)), torch.ops.torchvision
    return {
        "kept": ops.nms(boxes, scores, 0.4),
        "pooled": ops.roi_align(image, rois, 0.5, 2, 3, 2, True),
        "deformed": ops.deform_conv2d(image, WEIGHT, offset, mask, BIAS, 1, 1, 1, 1, 1, 1, 2, 2, True),
    }


def vision_inputs(batch, height, width, count):
    corners = 4 * randn(count, 2, 2, seed=count).abs().cumsum(1)
    images = {name: randn(batch, size, height, width) for name, size in dict(image=4, offset=36, mask=18).items()}
    return dict(images, boxes=corners.flatten(1), scores=randn(count))


@pytest.mark.slow(sample=1)
@every_format
def test_torchvisions_op_names(suffix, tmp_path):
    path = tmp_path / f"ops{suffix}"
    tfops.convert(vision_ops, path, kwargs=vision_inputs(1, 8, 8, 12), dynamic=[vision_inputs(2, 5, 7, 3)])
    assert_file_is_module(path, vision_ops, [vision_inputs(3, 6, 4, 30), vision_inputs(1, 9, 9, 0)])


def tensors_and_options(name):
    op, arguments, _ = CASES[name]
    tensors = {key: x for key, x in arguments.items() if isinstance(x, np.ndarray)}
    options = {key: x for key, x in arguments.items() if key not in tensors}
    return tensors, (op, options, {key: (x.ndim, x.dtype) for key, x in tensors.items()})


@pytest.mark.slow(sample=4)
@pytest.mark.parametrize(
    "first",
    [
        *(f"nms-crowd_{threshold}" for threshold in (0.5, 0.1, 0.0, 1.0, -0.5)),
        *("batched_nms-crowd", "deform_conv2d-plain", "deform_conv2d-groups_2_3"),
        *(f"roi_align-mixed_{options}" for options in ("-1_True", "2_False", "3_True")),
        "roi_align-sevens",
    ],
)
@every_format
def test_one_file_gives_what_torchvision_gave_for_all_cases_with_its_options(suffix, first, tmp_path):
    example, form = tensors_and_options(first)
    op, options, _ = form

    def function(**tensors):
        return {"result": getattr(tfops, op)(**tensors, **options)}

    tfops.convert(function, tmp_path / f"op{suffix}", kwargs=example, dynamic=True, check=False)
    run = load_alone(tmp_path / f"op{suffix}")
    for name in (name for name in CASES if repr(tensors_and_options(name)[1]) == repr(form)):
        if (suffix, name) != (".tflite", "deform_conv2d-no_images"):  # The next test has that.
            assert_same(run(tensors_and_options(name)[0])["result"], CASES[name][2]["result"])


@pytest.mark.slow
@pytest.mark.xfail(strict=True, raises=RuntimeError, reason="XNNPACK fails the call on a product of empty matrices")
def test_a_deformable_convolution_of_no_images_in_litert(tmp_path):
    def function(**tensors):
        return tfops.deform_conv2d(**tensors)

    example, empty = (tensors_and_options(f"deform_conv2d-{name}")[0] for name in ("plain", "no_images"))
    tfops.convert(function, tmp_path / "op.tflite", kwargs=example, dynamic=True, check=False)
    assert_same(load_alone(tmp_path / "op.tflite")(empty)["output"], CASES["deform_conv2d-no_images"][2]["result"])
