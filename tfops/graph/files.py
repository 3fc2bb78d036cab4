"""Read GraphDef files, SavedModels and Keras files, and say clearly what any other file is."""

import shutil
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf
from google.protobuf import message, text_format

from tfops.graph.errors import explain
from tfops.graph.nodes import GraphDef
from tfops.graph.program import PROTOBUF_LIMIT
from tfops.savedmodel.publish import MODEL_FILES
from tfops.savedmodel.tracing import declared_inputs
from tfops.structure import Nest

_FORMATS = "give a .pb, .pbtxt or .keras file, or a SavedModel"
_OTHER_FILES: dict[str, Callable[[bytes], bool]] = {
    "empty": lambda head: not head,
    "a Git LFS pointer, not the file itself: run `git lfs pull`": lambda head: head.startswith(
        b"version https://git-lfs"
    ),
    "a TFLite model: give the TensorFlow graph that it was converted from": lambda head: head[4:8] == b"TFL3",
    # An ONNX file opens with its IR version, 3 or more, where a SavedModel has 1.
    "an ONNX model: give the TensorFlow graph that it was converted from": lambda head: (
        b"\x08\x03" <= head < b"\x08\x20"
    ),
    "an HDF5 file: load it with Keras and save it as .keras": lambda head: head.startswith(b"\x89HDF"),
}


def saved_model_file(path: Path) -> Path | None:
    """The main file of the SavedModel that `path` is or holds. None for another kind of file."""
    if not path.is_dir():
        return path if path.name.lower() in MODEL_FILES else None
    for entry in sorted(path.iterdir()):
        if entry.name.lower() in MODEL_FILES:
            return entry
    inner = sorted({str(found.parent) for name in MODEL_FILES for found in path.glob(f"*/{name}")})
    raise ValueError(f"{path} is a folder without a saved_model.pb" + (f"; try {inner[-1]}" if inner else ""))


def is_keras_file(path: Path) -> bool:
    return path.suffix.lower() == ".keras"


def refuse_other_files(path: Path) -> None:
    with path.open("rb") as file:
        head = file.read(64)
    for description, matches in _OTHER_FILES.items():
        if matches(head):
            raise ValueError(f"{path} is {description}")


def is_text(path: Path) -> bool:
    return path.suffix.lower() in (".pbtxt", ".prototxt", ".txt")


def read_message(path: Path, empty: Any) -> Any:
    """Fill a protocol buffer from a binary or text file."""
    refuse_other_files(path)
    kind = type(empty).__name__
    try:
        if is_text(path):
            return text_format.Merge(path.read_text(encoding="utf-8-sig"), empty)
        if path.stat().st_size >= PROTOBUF_LIMIT:
            raise ValueError(f"{path} is past protobuf's limit of 2 GiB; keep the weights in a SavedModel's variables")
        return empty.FromString(path.read_bytes())
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text: save it as UTF-8, or name a binary graph .pb") from error
    except (text_format.ParseError, RecursionError) as error:
        raise ValueError(f"{path} is truncated or is not a {kind} in text form: {error}") from error
    except message.DecodeError as error:
        raise ValueError(f"{path} is truncated or is not a binary {kind}; {_FORMATS}") from error


def read_graph_def(path: Path) -> GraphDef:
    graph_def = read_message(path, GraphDef())
    if not graph_def.node or not all(node.op for node in graph_def.node):
        raise ValueError(f"{path} holds no graph; {_FORMATS}")
    return graph_def


def read_keras(path: Path) -> tuple[keras.Model, tuple[Nest, ...]]:
    """A Keras model, loaded in safe mode, and the specs of its inputs."""
    refuse_other_files(path)
    if not zipfile.is_zipfile(path):
        raise ValueError(f"{path} is truncated or is not a .keras archive")
    with tempfile.TemporaryDirectory() as folder:
        # Keras knows only the lower-case suffix.
        readable = path if path.suffix == ".keras" else shutil.copy(path, Path(folder, "model.keras"))
        try:
            model = keras.saving.load_model(Path(readable).absolute(), compile=False, safe_mode=True)
        except Exception as error:
            reason = explain(error).partition(" Full object config")[0]
            raise ValueError(f"Keras cannot load {path}: {reason}") from error
    if inputs := declared_inputs(model):
        return model, inputs
    match model.get_build_config():
        case {"input_shape": [None | int(), *rest]}:
            return model, (tf.TensorSpec([None, *rest], model.input_dtype),)
    raise ValueError(f"{path} does not record its inputs: load it with Keras and pass the model with example inputs")
