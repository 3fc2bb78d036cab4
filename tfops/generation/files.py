"""Open a file's steps in its own runtime."""

import functools
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfops.base.arrays import Array, Arrays
from tfops.base.dtypes import cast_array, round_array
from tfops.base.errors import explain
from tfops.generation.loop import Step
from tfops.generation.settings import DECODE, ENCODE, PREFILL, Settings
from tfops.runtimes.protocol import DEFAULT_TIMEOUT
from tfops.savedmodel.contents import GENERATION
from tfops.savedmodel.model import read_metadata
from tfops.targets import litert_for, worker
from tfops.targets.converted_file import from_port, open_file, to_port
from tfops.targets.litert.file import LiteRTFile
from tfops.targets.open_file import Contents, Port, require_installed


@dataclass(frozen=True)
class Opened:
    settings: Settings
    steps: Mapping[str, Step]


def opened(path: Path, target: str, threads: int | None) -> Opened:
    """The last file stays open, since opening one takes longer than a few tokens."""
    stat = path.stat()
    return _opened(path.absolute(), (stat.st_ino, stat.st_mtime_ns, stat.st_size), target, threads)


@functools.lru_cache(maxsize=1)
def _opened(path: Path, _version: object, target: str, threads: int | None) -> Opened:
    file_type = litert_for(target).type_of_other_files()
    if path.is_dir():
        if target != "cpu":
            raise ValueError(f'target="{target}" is for .tflite files, and {path} is none')
        settings = _settings(read_metadata(path), path)
        root = tf.saved_model.load(str(path))
        return Opened(settings, {key: _in_tensorflow(root, key) for key in _keys(settings)})

    require_installed(LiteRTFile.modules, LiteRTFile.extra)
    settings = _settings(_metadata_of_tflite(path), path)
    if target == "cpu":
        from ai_edge_litert.interpreter import Interpreter

        interpreter = Interpreter(os.fspath(path), num_threads=threads or os.cpu_count())
        return Opened(settings, {key: _in_litert(interpreter, key) for key in _keys(settings)})
    return Opened(settings, {key: _on_device(file_type, path, key) for key in _keys(settings)})


def _keys(settings: Settings) -> list[str]:
    return [ENCODE, PREFILL, DECODE] if settings.start_tokens else [PREFILL, DECODE]


def _settings(metadata: Mapping[str, bytes], path: Path) -> Settings:
    if GENERATION not in metadata:
        raise ValueError(f"{path} was not made from tfops.generation_signatures, so it does not say how to decode")
    return Settings.from_json(metadata[GENERATION], str(path))


def _metadata_of_tflite(path: Path) -> dict[str, bytes]:
    from ai_edge_litert import schema_py_generated as schema

    try:
        content = np.memmap(path, mode="r")
        if not schema.Model.ModelBufferHasIdentifier(content[:8].tobytes(), 0):
            raise ValueError("it does not start like one")
        model = schema.Model.GetRootAs(content)
        entries = map(model.Metadata, range(model.MetadataLength()))
        buffers = {entry.Name().decode(): model.Buffers(entry.Buffer()) for entry in entries}
        return {name: buffer.DataAsNumpy().tobytes() for name, buffer in buffers.items() if buffer.DataLength()}
    except OSError:
        raise
    except Exception as error:
        raise ValueError(f"{path} is truncated, damaged or no LiteRT model: {explain(error)}") from error


def _in_tensorflow(root: Any, key: str) -> Step:
    specs = root.signatures[key].structured_input_signature[1]

    def run(inputs: Arrays) -> Arrays:
        tensors = {name: tf.constant(_as(x, specs[name].dtype, name)) for name, x in inputs.items()}
        return {name: x.numpy() for name, x in root.signatures[key](**tensors).items()}

    return Step({name: spec.shape.as_list() for name, spec in specs.items()}, run)


def _in_litert(interpreter: Any, key: str) -> Step:
    runner = interpreter.get_signature_runner(key)
    inputs, outputs = (
        {name: _port(name, details) for name, details in side.items()}
        for side in (runner.get_input_details(), runner.get_output_details())
    )

    def run(arrays: Arrays) -> Arrays:
        results = runner(**{name: _for_port(x, inputs[name]) for name, x in arrays.items()})
        return {name: _as_numbers(x, outputs[name]) for name, x in results.items()}

    return Step({name: port.shape for name, port in inputs.items()}, run)


def _port(name: str, details: Mapping[str, Any]) -> Port:
    sizes = tuple(None if size < 0 else int(size) for size in details["shape_signature"])
    return Port((name,), np.dtype(details["dtype"]), sizes, *details["quantization"])


def _on_device(file_type: Any, path: Path, key: str) -> Step:
    model = worker.Model(file_type.modules, functools.partial(open_file, file_type, path, key), DEFAULT_TIMEOUT, ())
    contents: Contents = model.call("contents")

    def run(arrays: Arrays) -> Arrays:
        results = model.call(
            "run", {n: _for_port(arrays[port.names[0]], port) for n, port in enumerate(contents.inputs)}
        )
        return {port.names[0]: _as_numbers(x, port) for port, x in zip(contents.outputs, results, strict=True)}

    return Step({port.names[0]: port.shape for port in contents.inputs}, run)


def _for_port(array: Array, port: Port) -> Array:
    return to_port(array, port) if port.scale else _as(array, tf.as_dtype(port.dtype), port.names[0])


def _as_numbers(array: Array, port: Port) -> Array:
    return from_port(array, port, tf.float32) if port.scale else array


def _as(array: Array, dtype: tf.DType, name: str) -> Array:
    if array.dtype == dtype.as_numpy_dtype:
        return array
    converted = cast_array(array, dtype)
    converted = round_array(array, dtype) if converted is None else converted
    if converted is None:
        raise ValueError(f"the file takes {name} as {dtype.name}, which cannot hold these values of {array.dtype}")
    return converted
