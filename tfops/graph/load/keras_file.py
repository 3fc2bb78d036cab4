"""Load a .keras file and trace its model."""

import inspect
import json
import re
import shutil
import tempfile
import warnings
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from tfops.base.errors import explain
from tfops.base.structure import Nest
from tfops.graph.load import safety
from tfops.graph.load.other_files import zip_entries
from tfops.savedmodel.tracing import Traced, declared_inputs, trace

# Only later versions of Keras refuse these in safe mode.
_UNSAFE_LAYERS = {"TFSMLayer": "loads a SavedModel from elsewhere", "TorchModuleWrapper": "unpickles Python objects"}
_UNKNOWN_OBJECT = re.compile(
    r"Could not (?:locate|deserialize|interpret \w+) (class|function) (?:'|identifier: (?:\{.*?'config': ')?)([\w>]+)"
)


@dataclass(frozen=True)
class KerasFile:
    traced: Traced
    repairs: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


def is_keras_file(path: Path) -> bool:
    return {"config.json", "metadata.json"} <= set(zip_entries(path))


def read_keras(path: Path, allow_unsafe: bool) -> KerasFile:
    with tempfile.TemporaryDirectory(prefix="tfops-") as folder:
        # Keras knows only the lower-case suffix.
        readable = path if path.suffix == ".keras" else Path(shutil.copy(path, Path(folder, "model.keras")))
        return _Archive(path, readable.absolute(), allow_unsafe).read()


def load_model(path: Path, shown: str, *, allow_unsafe: bool) -> keras.Model:
    """`shown` is what an error calls the file."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*had a build config")  # Its first call builds such a model.
            return keras.saving.load_model(path, compile=False, safe_mode=not allow_unsafe)
    except Exception as error:
        raise ValueError(f"Keras cannot load {shown}: {_cause(error)}") from error


@dataclass(frozen=True)
class _Archive:
    shown: Path
    """The path for messages."""
    path: Path
    allow_unsafe: bool

    def read(self) -> KerasFile:
        config = self._config()
        model = self._load()
        if inputs := declared_inputs(model):
            return self._trace(model, inputs)
        recorded = _recorded_inputs(model, config.get("build_config") or {})
        missing = _required_arguments(model)[len(recorded) :]
        if recorded and not missing:
            return self._trace(model, recorded)
        problem = f"{self.shown} does not record its inputs"
        if recorded:
            problem = f"{self.shown} does not record the inputs {missing}"
            for guess in _guesses(tf.nest.flatten(recorded)[0]):
                try:  # With a new model each time, since a wrong guess leaves layers built at the wrong size.
                    found = self._trace(self._load(), (*recorded, *[guess] * len(missing)))
                except Exception:  # The user's own code, which may refuse a shape in any way.
                    continue
                note = f"the file does not record the inputs {missing}, so tfops took them to be {guess.dtype.name}"
                return KerasFile(found.traced, found.repairs, (note,))
        # Keras leaves such a model unbuilt, and so without the file's weights.
        remedy = "load it with Keras, call it once, call load_weights on the file, and pass the model with examples"
        raise ValueError(f"{problem}: {remedy}")

    def _config(self) -> Any:
        def check(entry: dict[str, Any]) -> dict[str, Any]:
            name = str(entry.get("class_name"))
            if name in _UNSAFE_LAYERS and not self.allow_unsafe:
                safety.refuse([f"its {name} {_UNSAFE_LAYERS[name]}"])
            return entry

        try:
            with zipfile.ZipFile(self.path) as archive:
                return json.loads(archive.read("config.json"), object_hook=check)
        except (zipfile.BadZipFile, json.JSONDecodeError) as error:
            raise ValueError(f"{self.shown} is damaged: {error}") from error

    def _load(self) -> keras.Model:
        return load_model(self.path, str(self.shown), allow_unsafe=self.allow_unsafe)

    def _trace(self, model: keras.Model, inputs: tuple[Nest, ...]) -> KerasFile:
        loaded = len(model.weights)
        traced = trace(model, inputs)
        if len(model.weights) == loaded:
            return KerasFile(traced)
        model.load_weights(self.path)
        repair = (
            "Keras cannot build this model on loading, and in silence leaves it with new random weights; "
            "tfops built it and then loaded the file's weights"
        )
        return KerasFile(traced, (repair,))


def _guesses(first: tf.TensorSpec) -> list[tf.TensorSpec]:
    """Specs for an input that Keras did not record, the loosest first. A layer's weights fit only the right one."""
    return [tf.TensorSpec(None, first.dtype), tf.TensorSpec([None] * first.shape.rank, first.dtype), first]


def _recorded_inputs(model: keras.Model, build_config: dict[str, Any]) -> tuple[Nest, ...]:
    """Specs from the shapes at which a subclassed model was built. Of most models, Keras keeps only the first."""

    def specs(shapes: Any) -> Nest:
        match shapes:
            case {"class_name": "__tuple__", "config": {"value": items}}:
                return specs(tuple(items))
            case dict():
                return {key: specs(item) for key, item in shapes.items()}
            case [None | int(), *rest] if all(size is None or isinstance(size, int) for size in rest):
                return tf.TensorSpec([None, *rest], model.input_dtype)
            case []:
                return tf.TensorSpec([], model.input_dtype)
            case [*items]:
                return [specs(item) for item in items]
        return None

    if shapes := build_config.get("shapes_dict"):
        return tuple(map(specs, shapes.values()))
    first = specs(build_config.get("input_shape"))
    return () if first is None else (first,)


def _required_arguments(model: keras.Model) -> list[str]:
    parameters = inspect.signature(model.call).parameters.values()
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return [p.name for p in positional if p.default is p.empty and p.name != "training"]


def _cause(error: Exception) -> str:
    """Keras repeats the whole config at each level of nesting, and gives the cause last."""
    text = str(error)
    if unknown := _UNKNOWN_OBJECT.search(text):
        return (
            f"it uses the {unknown[1]} {unknown[2]!r}, which is not part of Keras. Name the module that defines it "
            "with --import MODULE; in Python, import and register it, or use keras.saving.custom_object_scope"
        )
    if "safe_mode" in text and "lambda" in text.lower():
        return "it holds a Lambda, which runs Python code. If you trust it, pass allow_unsafe=True (--allow-unsafe)"
    return explain(ValueError(text.rpartition("Exception encountered: ")[2])).partition(" Full object config")[0]
