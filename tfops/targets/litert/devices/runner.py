"""A program that runs .tflite files on LiteRT's GPU accelerator, or in the Micro interpreter: `runner.py gpu|micro`.

It imports neither tfops nor TensorFlow, whose own LLVM and C++ library clash with those of a software driver.
`process` describes what it reads and writes.
"""

import base64
import json
import math
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

Port = Mapping[str, Any]


class Gpu:
    def __init__(self) -> None:
        from ai_edge_litert.environment import Environment

        self._environment = Environment.create()

    def open(self, path: str, signature: str | None, float32: bool = False) -> None:
        from ai_edge_litert.compiled_model import CompiledModel, GpuOptions, HardwareAccelerator, Options

        options = Options(HardwareAccelerator.GPU, gpu_options=GpuOptions(enforce_f32=float32))
        self._model = CompiledModel.from_buffer(Path(path).read_bytes(), environment=self._environment, options=options)
        self._key = signature or next(iter(self._model.get_signature_list()))
        self._shapes = {
            name: list(one["shape"]) for name, one in self._model.get_input_tensor_details(self._key).items()
        }

    def run(self, inputs: Sequence[Port], outputs: Sequence[Port]) -> list[Port]:
        model, key = self._model, self._key
        for port in inputs:
            if port["shape"] != self._shapes[port["name"]]:
                model.resize_input_tensor_by_name(key, port["name"], port["shape"])
                self._shapes[port["name"]] = port["shape"]
        given = {port["name"]: model.create_input_buffer_by_name(key, port["name"]) for port in inputs}
        found = {port["name"]: model.create_output_buffer_by_name(key, port["name"]) for port in outputs}
        for port in inputs:
            given[port["name"]].write(decoded(port))
        model.run_by_name(key, given, found)
        if not model.is_fully_accelerated():
            raise RuntimeError("at these sizes, some ops are not supported by the accelerator")
        results: list[Port] = []
        for port in outputs:
            shape = found[port["name"]].get_tensor_details()["shape"]
            results.append(encoded(found[port["name"]].read(math.prod(shape), port["dtype"]).reshape(shape)))
        return results


class Micro:
    def open(self, path: str, signature: str | None, arena_size: int) -> None:
        from tflite_micro.python.tflite_micro import runtime

        self._interpreter = runtime.Interpreter.from_file(path, arena_size=arena_size)
        self._interpreter.print_allocations()

    def run(self, inputs: Sequence[Port], outputs: Sequence[Port]) -> list[Port]:
        for port in inputs:
            self._interpreter.set_input(decoded(port), port["position"])
        self._interpreter.invoke()
        return [encoded(self._interpreter.get_output(port["position"])) for port in outputs]


def encoded(array: np.ndarray) -> dict[str, Any]:
    return {"dtype": array.dtype.name, "shape": list(array.shape), "data": base64.b64encode(array.tobytes()).decode()}


def decoded(port: Port) -> np.ndarray:
    return np.frombuffer(base64.b64decode(port["data"]), port["dtype"]).reshape(port["shape"]).copy()


def main(device: str) -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What a runtime prints goes to the log.
    runtime = Gpu() if device == "gpu" else Micro()
    for line in sys.stdin:
        method, arguments = json.loads(line)
        try:
            reply = {"result": getattr(runtime, method)(**arguments)}
        except Exception as error:
            reply = {"error": str(error)}
        print(json.dumps(reply), file=replies, flush=True)
    os._exit(0)  # The accelerator may hang as it is freed.


if __name__ == "__main__":
    main(sys.argv[1])
