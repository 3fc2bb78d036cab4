"""How an error shows the arguments of a call."""

import reprlib
from typing import Any

import numpy as np
import tensorflow as tf

MOST_SHOWN = 12


def describe(value: Any) -> str:
    if isinstance(value, list | tuple):
        shown = [describe(item) for item in value[:MOST_SHOWN]]
        if len(value) > MOST_SHOWN:
            shown.append("...")
        return f"[{', '.join(shown)}]"
    if not hasattr(value, "shape"):
        return reprlib.repr(value)
    shape = tf.TensorShape(value.shape)
    dtype = getattr(value.dtype, "name", value.dtype)
    described = f"<{dtype} of shape {shape}>"
    is_short = shape.rank in (0, 1) and shape.is_fully_defined() and shape.num_elements() <= MOST_SHOWN
    contents = tf.get_static_value(value) if is_short and "int" in str(dtype) else None
    return described if contents is None else f"{np.asarray(contents).tolist()} {described}"


def run_time_facts(name: str, value: Any) -> list[Any]:
    """What `describe` cannot show while tracing, as data for an `Assert`: unknown shapes, and integers that are fed."""
    facts = []
    for tensor in filter(tf.is_symbolic_tensor, tf.nest.flatten(value)):
        if not tensor.shape.is_fully_defined():
            facts += [f"shape of {name}:", tf.shape(tensor)]
        if tensor.dtype.is_integer and tensor.shape.rank in (0, 1):
            facts += [f"{name}:", tensor]
    return facts
