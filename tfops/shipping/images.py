"""`Image` and `channels_last_outputs` for a subject that is TensorFlow's already."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import tensorflow as tf

from tfops.base import structure
from tfops.base.calls import Call, Calls, common_shape
from tfops.base.image import Image
from tfops.base.structure import Nest, Position
from tfops.graph import Graph
from tfops.graph.graph import flat_function, from_trace, layouts
from tfops.savedmodel.tracing import declared_inputs, trace
from tfops.validation.inputs import binding


def taking_pixels(subject: Any, calls: Calls, read_graph: Callable[[Calls], Graph], *, fixes_sizes: bool) -> Graph:
    """The subject's graph between those steps. It gets its channels first only where it declares them so."""
    declared = structure.leaves(declared_inputs(subject)) if callable(subject) else {}

    def for_subject(position: Position, value: Any) -> Any:
        if not (image := calls.images.get(position)):
            return value
        return _prepared(tf.constant(image.read(value, "an example")), image, declared.get(position)).numpy()

    inner = read_graph(
        calls.map(lambda call: Call.from_arguments(structure.map_with_position(for_subject, call.arguments)))
    )
    marked = structure.map_with_position(lambda at, x: calls.images.get(at, x), calls.first.arguments)
    images = {key: x for key, x in binding.by_key(inner, Call.from_arguments(marked)).items() if isinstance(x, Image)}
    examples = [binding.by_key(inner, call) for call in calls.all]
    specs = {key: tf.TensorSpec(spec.shape, spec.dtype, key) for key, spec in inner.inputs.items()}
    if fixes_sizes and not calls.is_dynamic:
        specs |= {key: tf.TensorSpec(x.shape, specs[key].dtype, key) for key, x in examples[0].items()}
    for key, image in images.items():
        shape = common_shape(example[key] for example in examples).as_list()
        if calls.is_dynamic and not calls.others:
            shape[:3] = _free_sizes(image, specs[key])
        elif not fixes_sizes:
            shape[0] = specs[key].shape.with_rank(4)[0]
        specs[key] = tf.TensorSpec(shape, image.example.dtype, key)
    return _wrapped(inner, specs, images, calls.channels_last_outputs)


def _wrapped(
    inner: Graph, specs: Mapping[str, tf.TensorSpec], images: Mapping[str, Image], turns_outputs: bool
) -> Graph:
    (input_layout, output_layout), function = layouts(inner), flat_function(inner)

    def nested(*input: Nest, **kwargs: Nest) -> Nest:
        given = structure.flatten(input_layout, (*input, kwargs) if kwargs else input, "inputs")
        given |= {key: _prepared(given[key], image, inner.inputs[key]) for key, image in images.items()}
        outputs = function(*(given[key] for key in inner.inputs))
        if turns_outputs:
            outputs = {key: tf.transpose(y, [0, 2, 3, 1]) if y.shape.rank == 4 else y for key, y in outputs.items()}
        return structure.unflatten(output_layout, outputs)

    traced = trace(tf.autograph.experimental.do_not_convert(nested), structure.unflatten(input_layout, specs))
    return replace(from_trace(traced), origin=traced, repairs=inner.repairs)


def _prepared(pixels: tf.Tensor, image: Image, wanted: tf.TensorSpec | None) -> tf.Tensor:
    x = tf.cast(pixels, tf.float32)
    if image.size and x.shape[1:3] != image.size:
        x = tf.image.resize(x, image.size)
    x = (x * image.scale - image.mean.tolist()) / image.std.tolist()
    if wanted is None:
        return x
    x = tf.transpose(x, [0, 3, 1, 2]) if _is_channels_first(image, wanted) else x
    if not wanted.shape.is_compatible_with(x.shape):
        raise ValueError(f"the model takes {wanted.shape}, and the Image gives it {x.shape}; its `size` resizes it")
    return tf.cast(x, wanted.dtype)


def _is_channels_first(image: Image, spec: tf.TensorSpec) -> bool:
    channels = image.example.shape[-1]
    return spec.shape.rank == 4 and spec.shape[1] == channels != spec.shape[3]


def _free_sizes(image: Image, spec: tf.TensorSpec) -> list[int | None]:
    """The batch, height and width that the model itself leaves open, or that resizing does."""
    sizes = spec.shape.with_rank(4).as_list()
    area = sizes[2:] if _is_channels_first(image, spec) else sizes[1:3]
    return [sizes[0], *([None, None] if image.size else area)]
