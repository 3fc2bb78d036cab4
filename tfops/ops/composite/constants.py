"""Constant arguments in a layer's config, which is JSON. What JSON has no type for is stored as a `TensorProto`."""

import base64
from typing import Any

import keras
import tensorflow as tf
from tensorflow.core.framework.tensor_pb2 import TensorProto

from tfops.core.arguments import as_array


def to_stored(value: Any) -> Any:
    if isinstance(value, tf.Variable | keras.Variable):
        raise TypeError("tfops: a variable would be frozen into this model. Call the op inside a layer that owns it.")
    if value is None or isinstance(value, dict) or type(value) in (bool, int, float, str):
        return value
    return {"constant": base64.b64encode(tf.make_tensor_proto(as_array(value)).SerializeToString()).decode()}


def from_stored(value: Any) -> Any:
    match value:
        case {"constant": str(encoded)}:
            return tf.make_ndarray(TensorProto.FromString(base64.b64decode(encoded)))
        case _:
            return value
