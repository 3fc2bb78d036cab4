"""Run a file in a device's runtime alone, in a process that has no tfops, as an app would."""

import json
import os
import pickle
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

RUNTIMES = Path(os.environ.get("TFOPS_RUNTIMES") or Path.home() / ".tfops")
DEVICES = ("gpu", "web", "micro")

IN_NODE = """
import fs from "node:fs";
import { createRequire } from "node:module";
import vm from "node:vm";
const [core, path, calls] = process.argv.slice(1);
Object.assign(globalThis, { self: globalThis, require: createRequire(core + "/"), __dirname: core + "/wasm" });
globalThis.importScripts = (script) => vm.runInThisContext(fs.readFileSync(script, "utf8"));
const litert = await import(core + "/dist/index.js");
await litert.loadLiteRt(core + "/wasm/");
const model = await litert.loadAndCompile(new Uint8Array(fs.readFileSync(path)), { accelerator: "wasm" });
const arrays = { float32: Float32Array, int32: Int32Array, uint8: Uint8Array }, results = [];
for (const call of JSON.parse(fs.readFileSync(calls))) {
  const given = Object.entries(call).map(([key, [dtype, shape, values]]) =>
    [key, new litert.Tensor(arrays[dtype].from(values, Number), shape)]);
  const found = Object.entries(await model.run(Object.fromEntries(given))).map(([key, y]) =>
    [key, [y.type.dtype, [...y.type.layout.dimensions], Array.from(y.toTypedArray(), String)]]);
  results.push(Object.fromEntries(found));
}
fs.writeFileSync(calls, JSON.stringify(results));
"""


def run_on(device, path, *calls, **options):
    """A dict of arrays for each call. On the GPU it fails unless the accelerator takes every op."""
    calls = [{key: narrowed(x, device) for key, x in call.items()} for call in calls]
    with tempfile.TemporaryDirectory() as folder:
        exchange = Path(folder, "calls")
        if device == "web":
            as_text = [{k: [x.dtype.name, x.shape, list(map(str, x.flat))] for k, x in call.items()} for call in calls]
            exchange.write_text(json.dumps(as_text))
            core = RUNTIMES / "node_modules/@litertjs/core"
            _run(["node", "--input-type=module", "-e", IN_NODE, core.resolve(), path, exchange])
            found = json.loads(exchange.read_text())
            return [
                {k: np.float64(x).astype(dtype).reshape(shape) for k, (dtype, shape, x) in y.items()} for y in found
            ]
        exchange.write_bytes(pickle.dumps((calls, options)))
        (manifest,) = RUNTIMES.glob("vulkan/share/vulkan/icd.d/lvp_icd*.json")
        driver = {"LD_LIBRARY_PATH": str(RUNTIMES / "vulkan/lib"), "VK_DRIVER_FILES": str(manifest)}
        _run([sys.executable, "-P", __file__, device, path, exchange], os.environ | driver)
        return pickle.loads(exchange.read_bytes())


def narrowed(x, device):
    x = np.asarray(x)
    return x.astype(np.int32) if x.dtype == np.int64 or (x.dtype == bool and device == "web") else x


def assert_near(found, expected, device, decibels=40, name=""):
    """Within rounding; or in float16 by the signal-to-noise ratio."""
    expected = narrowed(expected, device)
    if device == "micro" and expected.dtype.kind == "f":  # Most of its kernels clamp an infinity.
        found, expected = (np.nan_to_num(x, nan=np.nan) for x in (found, expected))
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(found, expected)
    elif device == "gpu":
        is_finite = np.isfinite(expected)
        np.testing.assert_array_equal(found[~is_finite], expected[~is_finite], err_msg=name)
        signal, noise = (
            np.square(x[is_finite], dtype=float).sum() for x in (expected, found - np.nan_to_num(expected))
        )
        assert noise <= signal * 10 ** (-decibels / 10), f"{name}: {found.flat[:9]} for {expected.flat[:9]}"
    else:
        size = np.abs(expected[np.abs(expected) < 1e30]).max(initial=0)
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=2e-5 * size, err_msg=name)


def _run(command, environment=None):
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, re.sub(r"(?m)^(INFO|I0000|W[aA]|  ).*\n", "", done.stderr)


def _on_gpu(path, calls, float32=False):
    from ai_edge_litert.compiled_model import CompiledModel, GpuOptions, HardwareAccelerator, Options

    options = Options(HardwareAccelerator.GPU, gpu_options=GpuOptions(enforce_f32=float32))
    model = CompiledModel.from_file(path, options=options)
    names = model.get_signature_by_index(0)
    for call in calls:
        for position, name in enumerate(names["inputs"]):
            if call[name].ndim:
                model.resize_input_tensor(position, call[name].shape)
        inputs, outputs = model.create_input_buffers(0), model.create_output_buffers(0)
        for name, buffer in zip(names["inputs"], inputs, strict=True):
            buffer.write(call[name])
        model.run_by_index(0, inputs, outputs)
        assert model.is_fully_accelerated()
        details = [buffer.get_tensor_details() for buffer in outputs]
        arrays = (
            y.read(int(np.prod(d["shape"])), d["dtype"]).reshape(d["shape"])
            for y, d in zip(outputs, details, strict=True)
        )
        yield dict(zip(names["outputs"], arrays, strict=True))


def _on_micro(path, calls, arena_size=2**26):
    from ai_edge_litert.interpreter import Interpreter
    from tflite_micro.python.tflite_micro import runtime

    reader, interpreter = Interpreter(path), runtime.Interpreter.from_file(path, arena_size=arena_size)
    for call in calls:
        for position, details in enumerate(reader.get_input_details()):
            interpreter.set_input(call[details["name"]], position)
        interpreter.invoke()
        yield {one["name"]: interpreter.get_output(n) for n, one in enumerate(reader.get_output_details())}


if __name__ == "__main__":
    device_name, model_path, exchange_path = sys.argv[1:]
    given, settings = pickle.loads(Path(exchange_path).read_bytes())
    run = _on_gpu if device_name == "gpu" else _on_micro
    Path(exchange_path).write_bytes(pickle.dumps(list(run(model_path, given, **settings))))
