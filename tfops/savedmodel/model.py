"""Write traced functions as a SavedModel, and `load` it."""

import contextlib
import copy
import logging
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfops._internals import eager_mode
from tfops.base import structure
from tfops.base.dtypes import cast_tensor
from tfops.base.paths import with_home
from tfops.base.structure import Nest
from tfops.savedmodel import nest_file
from tfops.savedmodel.contents import METADATA, MODEL_FILES
from tfops.savedmodel.signatures import SIGNATURE
from tfops.savedmodel.tracing import Traced, captured_assets, captured_resources


@eager_mode()
def write(signatures: Mapping[str, Traced], folder: Path, metadata: Mapping[str, bytes] | None = None) -> None:
    """What several signatures have captured is stored once."""
    functions = {key: traced.concrete for key, traced in signatures.items()}
    root = tf.Module()
    root.resources = [x for one in functions.values() for x in captured_resources(one) if x is not None]
    root.assets = [asset for one in functions.values() for asset in captured_assets(one)]
    with without_info_logs():
        tf.saved_model.save(root, str(folder), signatures=functions)
    nest_file.write(folder, {key: (traced.input_layout, traced.output_layout) for key, traced in signatures.items()})
    for name, content in (metadata or {}).items():
        (folder / METADATA[name]).write_bytes(content)


def read_metadata(folder: Path) -> dict[str, bytes]:
    return {name: (folder / path).read_bytes() for name, path in METADATA.items() if (folder / path).is_file()}


@contextlib.contextmanager
def without_info_logs() -> Iterator[None]:
    """In a notebook, TensorFlow announces each folder that it writes to, and ours are temporary."""

    def matters(record: logging.LogRecord) -> bool:
        return record.levelno > logging.INFO

    tf.get_logger().addFilter(matters)
    try:
        yield
    finally:
        tf.get_logger().removeFilter(matters)


def load(path: str | os.PathLike[str]) -> "LoadedModel":
    """Load what `export` saved, as a callable that takes and returns the same nested structures.

    Of a model with several signatures, `load(path)["add"]` is one. They share their variables.
    In a v1 graph, the model's variables and tables join that graph, and their initializers restore them from `path`.

    >>> tfops.export(lambda x: (x + 1, None), "model", tf.TensorSpec([None]))
    >>> result, nothing = tfops.load("model")([1.0, 2.0])
    >>> result.numpy().tolist(), nothing
    ([2.0, 3.0], None)
    """
    folder = with_home(path)
    if not any((folder / name).is_file() for name in MODEL_FILES):
        raise FileNotFoundError(f"there is no SavedModel in {folder}")
    if not (folder / nest_file.LOCATION).is_file():
        raise ValueError(
            f"{folder} has no {nest_file.LOCATION}, so tfops.export did not write it; "
            "open it with tf.saved_model.load or tfops.graph.Graph.load"
        )
    while True:
        before = folder.stat()
        try:
            model = LoadedModel(folder)
        except Exception:
            if os.path.samestat(before, folder.stat()):
                raise
        else:
            # An export that replaced the folder meanwhile could have given us one model's graph and another's weights.
            if os.path.samestat(before, folder.stat()):
                return model


class LoadedModel:
    """An exported model. Call it like the original, eagerly or inside `tf.function`; gradients flow through it."""

    def __init__(self, folder: Path) -> None:
        self._root = tf.saved_model.load(str(folder))
        self._is_eager = tf.compat.v1.executing_eagerly_outside_functions()
        self._layouts = {
            key: layouts
            for key, one in self._root.signatures.items()
            if (layouts := nest_file.read(folder, key, one.structured_input_signature[1], one.structured_outputs))
        }
        if not self._layouts:
            raise ValueError(f"the nest file of {folder} describes none of its signatures")
        self._key = next(iter(self._layouts)) if len(self._layouts) == 1 else SIGNATURE

    def keys(self) -> list[str]:
        """Those of its signatures."""
        return sorted(self._layouts)

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __getitem__(self, key: str) -> "LoadedModel":
        if key not in self._layouts:
            raise KeyError(f"the model has no signature {key!r}; it has {self.keys()}")
        chosen = copy.copy(self)
        chosen._key = key  # noqa: SLF001
        return chosen

    @property
    def _signature(self) -> Any:
        if self._key not in self._layouts:
            raise TypeError(f"the model has the signatures {self.keys()}: choose one, as in model[{self.keys()[0]!r}]")
        return self._root.signatures[self._key]

    @property
    def _specs(self) -> dict[str, tf.TensorSpec]:
        return self._signature.structured_input_signature[1]

    @property
    def input_signature(self) -> tuple[Nest, ...]:
        """A structure of `tf.TensorSpec` and None for each argument, and then a dict of any keyword arguments."""
        specs = self._specs
        return structure.unflatten(self._layouts[self._key][0], specs)

    @property
    def variables(self) -> list[tf.Variable]:
        keys = [self._key] if self._key in self._layouts else self.keys()
        return list({id(x): x for key in keys for x in self._root.signatures[key].variables}.values())

    @tf.autograph.experimental.do_not_convert
    def __call__(self, /, *inputs: Nest, **kwargs: Nest) -> Nest:
        signature = self._signature
        input_layout, output_layout = self._layouts[self._key]
        inputs = structure.with_constants(input_layout, structure.join_keywords(inputs, kwargs))
        _check_call(input_layout, inputs)
        if self._is_eager and signature.captured_inputs and not tf.compat.v1.executing_eagerly_outside_functions():
            raise RuntimeError("the model was loaded eagerly, so a v1 graph cannot use it: load it inside that graph")
        values = structure.flatten(input_layout, inputs, "inputs")
        tensors = {key: _as_input(value, self._specs[key]) for key, value in values.items()}
        return structure.unflatten(output_layout, signature(**tensors))


def _check_call(layout: Nest, arguments: Nest) -> None:
    expected_args, expected_kwargs = structure.split_keywords(layout)
    args, kwargs = structure.split_keywords(arguments)
    if len(args) != len(expected_args):
        keywords = f" and the keywords {list(expected_kwargs)}" if expected_kwargs else ""
        raise TypeError(f"the model takes {len(expected_args)} arguments{keywords}, got {len(args)}")
    if kwargs.keys() != expected_kwargs.keys():
        raise TypeError(f"the model takes the keywords {list(expected_kwargs)}, got {list(kwargs)}")


def _as_input(value: Any, spec: tf.TensorSpec) -> tf.Tensor:
    tensor = cast_tensor(value, spec.dtype, may_round=False)
    if not spec.is_compatible_with(tensor):
        raise ValueError(
            f"input {spec.name!r} must be {spec.dtype.name} of shape {spec.shape}, "
            f"got {tensor.dtype.name} of shape {tensor.shape}"
        )
    return tensor
