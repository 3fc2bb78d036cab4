"""`target`, from `convert`, `validate` and the command line."""

import itertools
import json
import os
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from torch import nn

import tfops
from graph_tests.devices.alone import DEVICES, assert_near, run_on
from graph_tests.frontend.architectures import ARCHITECTURES
from graph_tests.frontend.comparing import in_pytorch
from graph_tests.shipping.file_ops import ops_in
from graph_tests.shipping.standalone import decibels, run_alone
from tfops.cli import main

slow = pytest.mark.slow


def convolutional():
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.MaxPool2d(3, 2, 1), nn.Conv2d(8, 8, 3), nn.GELU()
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 4)).eval().requires_grad_(False)


def stock_file(path, function, *specs):
    concrete = tf.function(function).get_concrete_function(*specs)
    path.write_bytes(tf.lite.TFLiteConverter.from_concrete_functions([concrete], tf.Module()).convert())
    return path


def assert_architecture_ships(name, device, folder):
    architecture, path = ARCHITECTURES[name], folder / "m.tflite"
    module, first = architecture.module(), architecture.call(*architecture.sizes[0])
    assert tfops.convert(module, path, kwargs=first | architecture.constants, target=device, min_snr=25).ok
    # A classifier gives four numbers in a call, which is too few to measure noise by.
    calls = [architecture.call(*architecture.sizes[0]) for _ in range(16)]
    for call in calls:
        if "attention_mask" in call:
            call["attention_mask"] = call["attention_mask"].flip(1)
    expected = [dict(in_pytorch(module, **call, **architecture.constants)) for call in calls]
    key = next(iter(expected[0]))
    found = np.stack([results[key] for results in run_on(device, path, *calls)])
    assert_near(found, np.stack([results[key] for results in expected]), device, decibels=25)


@slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["Llama", "ResNet"])
def test_a_transformer_and_a_convolutional_network_ship(name, device, tmp_path):
    assert_architecture_ships(name, device, tmp_path)


def other_architectures():
    tied = pytest.mark.xfail(reason="its top-k breaks near-ties otherwise in float16", raises=tfops.ConversionError)
    names = ARCHITECTURES.keys() - {"Llama", "ResNet", "U-Net", "LSTM", "TransformerEncoder"}
    return [pytest.param(name, marks=[tied] if name == "RT-DETR" else []) for name in sorted(names)]


@slow(sample=2)
@pytest.mark.parametrize("name", other_architectures())
def test_an_architecture_runs_wholly_on_the_gpu(name, tmp_path):
    assert_architecture_ships(name, "gpu", tmp_path)


@slow
@pytest.mark.parametrize("device", ["gpu", "micro"])
def test_a_recurrent_layer_is_unrolled(device, tmp_path):
    torch.manual_seed(0)
    module, x = nn.LSTM(4, 6, bidirectional=True).requires_grad_(False), torch.randn(2, 5, 3, 4)
    tfops.convert(lambda x: module(x)[0], tmp_path / "m.tflite", x[0], target=device)
    assert_near(run_on(device, tmp_path / "m.tflite", {"x": x[1]})[0]["output"], module(x[1])[0].numpy(), device)


@slow
def test_the_report_names_the_adapter_and_the_gpu_keeps_unknown_sizes(tmp_path):
    module, path = convolutional(), tmp_path / "m.tflite"
    report = tfops.convert(module, path, torch.randn(1, 3, 16, 16), dynamic=[torch.randn(3, 3, 20, 13)], target="gpu")
    device = json.loads(report.to_json())["devices"][str(path)]
    assert device["target"] == "gpu"
    assert device["adapter"] in str(report)
    assert report.results[str(path)].snr[0].needed == 30
    x = torch.randn(7, 3, 33, 18)
    assert_near(run_on("gpu", path, {"input": x})[0]["output"], module(x).numpy(), "gpu")


@slow
def test_sizes_that_take_another_branch_fail_on_the_gpu(tmp_path):
    def function(x):
        return x / x.shape[1] if x.shape[1] % 2 == 0 else -x

    path, even, odd = tmp_path / "m.tflite", torch.randn(2, 10), torch.randn(2, 7)
    tfops.convert(function, path, torch.randn(2, 4), dynamic=[torch.randn(2, 6)], target="gpu")
    right, failed = run_on("gpu", path, {"x": even}, {"x": odd})
    assert_near(right["output"], even.numpy() / 10, "gpu")
    assert np.isnan(failed["output"]).all()


@slow(sample=3)
@pytest.mark.parametrize(
    ("device", "quantize"), [*itertools.product(["gpu", "web"], ["float16", "dynamic", "int8"]), ("micro", "int8")]
)
def test_a_quantised_file_from_tokens(device, quantize, tmp_path):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Embedding(300, 32), nn.Linear(32, 64), nn.LayerNorm(64), nn.GELU(), nn.Linear(64, 32))
    *examples, fresh = torch.randint(300, (31, 4, 9))
    calibration = {"calibration": examples} if quantize == "int8" else {}
    tfops.convert(module, tmp_path / "m.tflite", examples[0], target=device, quantize=quantize, **calibration)
    assert (tmp_path / "m.tflite").stat().st_size < 0.7 * 4 * sum(map(torch.numel, module.parameters()))
    assert decibels(run_on(device, tmp_path / "m.tflite", {"input": fresh})[0]["output"], module(fresh).detach()) > 20


@slow
def test_the_arena_in_the_report_is_enough_and_not_much_more(tmp_path):
    module, path, x = convolutional(), tmp_path / "m.tflite", torch.randn(1, 3, 32, 32)
    report = tfops.convert(module, path, torch.randn(1, 3, 32, 32), target="micro")
    size = report.devices[str(path)]["arena_size"]
    assert f"an arena of {size} bytes" in str(report)
    assert_near(run_on("micro", path, {"input": x}, arena_size=size)[0]["output"], module(x).numpy(), "micro")
    with pytest.raises(AssertionError, match="failed to allocate"):
        run_on("micro", path, {"input": x}, arena_size=size * 9 // 10)


@slow
@pytest.mark.parametrize(
    ("device", "quantize"),
    [("gpu", "float16"), ("gpu", "dynamic"), ("gpu", "int8"), ("web", "dynamic"), ("web", "int8"), ("micro", "int8")],
)
def test_a_quantised_file_from_pixels(device, quantize, tmp_path):
    module, path, rng = convolutional(), tmp_path / "m.tflite", np.random.default_rng(0)
    module[-1] = nn.Linear(8, 128).requires_grad_(False)
    frames = (rng.random((40, 1, 16, 16, 3)) * rng.integers(256, size=(40, 1, 1, 1, 3))).astype(np.uint8)
    calibration = {"calibration": list(frames[:30])} if quantize == "int8" else {}
    report = tfops.convert(
        module, path, tfops.Image(frames[0], 0.4, 0.2), target=device, quantize=quantize, **calibration
    )
    assert "not quantised" not in str(report)
    found = np.concatenate([y["output"] for y in run_on(device, path, *({"input": x} for x in frames[30:]))])
    assert decibels(found, module((torch.from_numpy(frames[30:, 0]).permute(0, 3, 1, 2) / 255 - 0.4) / 0.2)) > 15


class Filter(nn.Module):
    def forward(self, x):
        return x[x[:, 0] > 0]


class Noise(nn.Module):
    def forward(self, x):
        return x + torch.rand_like(x)


@slow
@pytest.mark.parametrize("device", DEVICES)
def test_a_refusal_lists_each_op_with_its_submodule_and_line(device, tmp_path):
    with pytest.raises(tfops.ConversionError, match="depends on the data") as caught:
        tfops.convert(
            nn.Sequential(Noise(), nn.Tanh(), Filter()), tmp_path / "m.tflite", torch.randn(6, 4), target=device
        )
    sources = {one.submodule: one.source.rpartition(": ")[2] for one in caught.value.refusals}
    assert sources == {"0": "return x + torch.rand_like(x)", "2": "return x[x[:, 0] > 0]"}
    assert not list(tmp_path.iterdir())


@slow
def test_integers_that_need_more_than_32_bits_are_refused(tmp_path):
    with pytest.raises(tfops.ConversionError, match="too large for the device"):
        tfops.convert(lambda ids: ids * 1000003 % 50021, tmp_path / "m.tflite", torch.arange(6), target="micro")


@slow
def test_the_gpu_refuses_sizes_that_it_would_have_to_compute(tmp_path):
    def function(x):
        return x + torch.arange(x.shape[1])

    with pytest.raises(tfops.ConversionError, match="leave out `dynamic`"):
        tfops.convert(function, tmp_path / "m.tflite", torch.randn(2, 4), dynamic=True, target="gpu")


@pytest.mark.parametrize("device", ["web", "micro"])
def test_unknown_sizes_are_refused_with_the_remedy(device, tmp_path):
    with pytest.raises(tfops.ConversionError, match=r"'x' is float32\[\?, 3\]. Remedy: give one example"):
        tfops.convert(tf.tanh, tmp_path / "m.tflite", tf.TensorSpec([None, 3]), target=device, check=False)


@pytest.mark.parametrize("device", DEVICES)
def test_a_file_for_a_device_has_int32_and_runs_on_a_cpu_too(device, tmp_path):
    torch.manual_seed(0)
    module, path, ids = nn.Embedding(9, 4).requires_grad_(False), tmp_path / "m.tflite", torch.tensor([[8, 0, 3]])
    report = tfops.convert(
        lambda ids: (module(ids), module(ids).argmax(-1)), path, ids.flip(1), target=device, check=False
    )
    assert "UNPROVED" in str(report)
    assert "SHAPE" not in ops_in(path)
    rows, labels = run_alone(path, ids=ids.int()).values()
    np.testing.assert_array_equal(rows, module(ids))
    np.testing.assert_array_equal(labels, module(ids).argmax(-1).int(), strict=True)


@pytest.mark.parametrize(
    ("path", "options", "message"),
    [
        ("m.tflite", {"target": "npu"}, "target must be one of cpu, gpu, web, micro"),
        ("m.onnx", {"target": "gpu"}, "is for .tflite files"),
        ("m.tflite", {"target": "micro", "quantize": "dynamic"}, 'use "int8"'),
    ],
)
def test_a_wrong_request(path, options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        tfops.convert(tf.tanh, tmp_path / path, np.float32([1]), **options)


def test_a_target_without_litert_among_the_runtimes_is_a_mistake():
    with pytest.raises(ValueError, match='add "litert" or a'):
        tfops.validate(tf.tanh, np.float32([1]), runtimes=["session", "xla"], target="gpu")


@pytest.mark.parametrize(("device", "command"), [("gpu", "micromamba create"), ("web", "npm install")])
def test_without_its_runtime_nothing_is_proved(device, command, tmp_path, monkeypatch):
    for name in ("TFOPS_RUNTIMES", "VK_DRIVER_FILES", "NODE_PATH"):
        monkeypatch.setenv(name, str(tmp_path / "none"))
    report = tfops.validate(tf.tanh, np.float32([1]), target=device)
    assert (report.ok, report.results["litert"].status) == (False, "unavailable")
    with pytest.raises(tfops.ConversionError, match=f"unavailable .*{command}"):
        tfops.convert(tf.tanh, tmp_path / "m.tflite", np.float32([1]), target=device)
    assert not list(tmp_path.iterdir())


@slow
@pytest.mark.parametrize("device", DEVICES)
def test_any_graph_and_a_file_from_the_stock_converter(device, tmp_path, capsys):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input([8, 8, 3], name="x"), keras.layers.Conv2D(4, 3, activation="tanh")])
    tfops.export(model, tmp_path / "stored")
    own = stock_file(
        tmp_path / "own.tflite", lambda x: model(x), tf.TensorSpec([1 if device == "web" else None, 8, 8, 3], name="x")
    )
    options = ["--target", device, "--shape", "x=1,8,8,3", "--json"]
    assert main(["check", str(tmp_path / "stored"), "--runtime", "litert", "--runtime", str(own), *options]) == 0
    assert [one["target"] for one in json.loads(capsys.readouterr().out)["devices"].values()] == [device] * 2
    assert main(["convert", str(tmp_path / "stored"), str(tmp_path / "m.tflite"), *options]) == 0
    x = np.random.default_rng(0).normal(size=(1, 8, 8, 3)).astype(np.float32)
    kernel, bias = map(torch.tensor, model.get_weights())
    expected = torch.conv2d(torch.tensor(x).permute(0, 3, 1, 2), kernel.permute(3, 2, 0, 1), bias).tanh()
    assert_near(
        run_on(device, tmp_path / "m.tflite", {"x": x})[0]["output"], expected.permute(0, 2, 3, 1).numpy(), device
    )


@slow
@pytest.mark.parametrize(("device", "reason"), [("gpu", "no int64"), ("web", "takes only float32"), ("micro", "SIGN")])
def test_a_file_of_ones_own_that_the_device_cannot_take(device, reason, tmp_path):
    def function(x):
        return tf.sign(tf.cast(x + 1, tf.float32))

    own = stock_file(tmp_path / "own.tflite", function, tf.TensorSpec([2, 3], tf.int64))
    report = tfops.validate(function, np.arange(6).reshape(2, 3), runtimes=[own], target=device)
    assert report.results[str(own)].status == "unsupported"
    assert reason in str(report)


@slow
def test_a_file_of_ones_own_that_the_gpu_takes_and_gets_wrong(tmp_path):
    def function(x):
        return tf.cumsum(tf.tanh(x), 1, reverse=True) * 2

    own = stock_file(tmp_path / "own.tflite", function, tf.TensorSpec([8, 6]))
    report = tfops.validate(function, tf.TensorSpec([8, 6]), runtimes=[own, "litert"], target="gpu")
    assert [result.status for result in report.results.values()] == ["mismatch", "match"]
    assert "takes this CUMSUM, but computes it wrongly" in str(report)
    assert "--target=gpu" in report.save_failure(tmp_path / "failure")
    on_web = tfops.validate(function, tf.TensorSpec([8, 6]), runtimes=[own, "litert"], target="web")
    assert on_web.ok
    assert [device["fits_webgpu"] for device in on_web.devices.values()] == [False, True]


@slow
def test_an_accelerator_that_hangs_is_stopped(tmp_path, monkeypatch):
    """A driver that never answers: the loader waits for a manifest that nobody writes."""
    own = stock_file(tmp_path / "own.tflite", tf.tanh, tf.TensorSpec([3]))
    os.mkfifo(tmp_path / "driver.json")
    monkeypatch.setenv("VK_DRIVER_FILES", str(tmp_path / "driver.json"))
    report = tfops.validate(tf.tanh, np.float32([1, 2, 3]), runtimes=[own], target="gpu", timeout=4)
    assert report.results[str(own)].status == "timeout"
    with pytest.raises(OSError, match="No such device"):  # Nobody is left to read it.
        os.open(tmp_path / "driver.json", os.O_WRONLY | os.O_NONBLOCK)


USERS_TESTS = """
import numpy as np
import tensorflow as tf
import tfops

def test_runtime(runtime):
    report = tfops.testing.assert_valid(tf.tanh, np.float32([1, 2]), reference=np.tanh, runtimes=[runtime])
    print("ran on", [one["target"] for one in report.devices.values()])

def test_target(target):
    assert target in ("cpu", "micro")
"""


@slow
def test_the_pytest_plugin_selects_targets(tmp_path):
    (tmp_path / "test_mine.py").write_text(USERS_TESTS)
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-p",
        "tfops.testing",
        "-vs",
        "--tfops-target=micro",
        "--tfops-target=cpu",
    ]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    for line in ("[litert-cpu] ran on []", "[litert-micro] ran on ['micro']", "test_target[micro]", "4 passed"):
        assert line in printed
