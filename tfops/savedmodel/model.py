"""`export` and `load`."""

import contextlib
import logging
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfops._internals import eager_mode
from tfops.base import structure
from tfops.base.calls import read_calls
from tfops.base.dtypes import cast_tensor
from tfops.base.paths import local_path, with_home
from tfops.base.structure import Nest
from tfops.savedmodel import nest_file
from tfops.savedmodel.contents import MODEL_FILES
from tfops.savedmodel.publish import publishing
from tfops.savedmodel.tracing import Traced, captured_assets, captured_resources, trace, with_constants_marked

SIGNATURE = "serving_default"


@eager_mode()
def export(
    fn_or_model: Callable[..., Nest],
    path: str | os.PathLike[str],
    *inputs: Nest,
    kwargs: Mapping[str, Nest] | None = None,
    overwrite: bool = False,
) -> None:
    """Save `fn_or_model(*inputs, **kwargs)` as a SavedModel that loads without tfops.

    Args:
        fn_or_model: A function or a Keras model. Its arguments and its result may be nested structures.
        path: The folder to write. Whatever happens, it holds either a whole model or what it held before.
        inputs: Nested structures of `tf.TensorSpec`, example arrays and None. A functional Keras model, one from
            `from_torch`, or a `tf.function` with an `input_signature` needs neither these nor `kwargs`.
        kwargs: Keyword arguments, given like `inputs`. They may hold Python constants too.
        overwrite: Replace the SavedModel at `path`. The files that you added to its assets are kept.

    >>> tfops.export(tf.square, "square", tf.TensorSpec([None]))
    >>> signature = tf.saved_model.load("square").signatures["serving_default"]
    >>> signature(x=tf.constant([2.0, 3.0]))["output"].numpy().tolist()
    [4.0, 9.0]
    """
    with publishing(local_path(path), overwrite) as draft:
        call = with_constants_marked(fn_or_model, read_calls(inputs, kwargs).first)
        write(trace(fn_or_model, call.arguments), draft)


@eager_mode()
def write(traced: Traced, folder: Path) -> None:
    root = tf.Module()
    root.resources = [resource for resource in captured_resources(traced.concrete) if resource is not None]
    root.assets = captured_assets(traced.concrete)
    with without_info_logs():
        tf.saved_model.save(root, str(folder), signatures={SIGNATURE: traced.concrete})
    nest_file.write(folder, traced.input_layout, traced.output_layout)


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
        self._signature = self._root.signatures[SIGNATURE]
        self._specs = self._signature.structured_input_signature[1]
        self._input_layout, self._output_layout = nest_file.read(
            folder, self._specs, self._signature.structured_outputs
        )

    @property
    def input_signature(self) -> tuple[Nest, ...]:
        """A structure of `tf.TensorSpec` and None for each argument, and then a dict of any keyword arguments."""
        return structure.unflatten(self._input_layout, self._specs)

    @property
    def variables(self) -> list[tf.Variable]:
        return list(self._signature.variables)

    @tf.autograph.experimental.do_not_convert
    def __call__(self, /, *inputs: Nest, **kwargs: Nest) -> Nest:
        inputs = structure.with_constants(self._input_layout, structure.join_keywords(inputs, kwargs))
        _check_call(self._input_layout, inputs)
        if (
            self._is_eager
            and self._signature.captured_inputs
            and not tf.compat.v1.executing_eagerly_outside_functions()
        ):
            raise RuntimeError("the model was loaded eagerly, so a v1 graph cannot use it: load it inside that graph")
        values = structure.flatten(self._input_layout, inputs, "inputs")
        tensors = {key: _as_input(value, self._specs[key]) for key, value in values.items()}
        return structure.unflatten(self._output_layout, self._signature(**tensors))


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
