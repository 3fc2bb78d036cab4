"""Take values out of the caller's v1 graph, through its default session and without adding a node to it."""

from typing import Any

import tensorflow as tf

from tfops._internals import replace_captures


def is_symbolic(value: Any) -> bool:
    """Whether this is a tensor or a variable of a v1 graph."""
    return isinstance(value, tf.Tensor | tf.Variable) and hasattr(value, "graph")


def evaluate(tensor: Any) -> Any:
    """The present value of a variable or a symbolic tensor of a v1 graph."""
    what = "the variable" if isinstance(tensor, tf.Variable) else "the tensor"
    session = tf.compat.v1.get_default_session()
    has_session = session is not None and session.graph is tensor.graph
    try:
        if has_session:
            return session.run(tensor)
        with tf.compat.v1.Session(graph=tensor.graph) as spare:  # Enough for what is computed from constants.
            return spare.run(tensor)
    except (tf.errors.FailedPreconditionError, tf.errors.NotFoundError) as error:
        problem = "the default session has no value for it" if has_session else "only a session has its value"
        raise ValueError(
            f"{what} {tensor.name!r} belongs to a v1 graph, and {problem}: "
            "call tfops inside `with tf.compat.v1.Session() as session:`, "
            "after session.run(tf.compat.v1.global_variables_initializer())"
        ) from error
    except tf.errors.InvalidArgumentError as error:
        raise ValueError(
            f"{what} {tensor.name!r} belongs to a v1 graph, and has no value until a placeholder is fed: "
            "give an array or a tf.TensorSpec in its place, as one of the inputs"
        ) from error


def detach(concrete: Any) -> list[Any]:
    """Bind a function to eager copies of what it captured from a v1 graph. The caller must keep the result alive."""
    variables = {id(variable.handle): variable for variable in concrete.variables}
    values = []
    for tensor in concrete.captured_inputs:
        variable = variables.get(id(tensor))
        if not tf.is_symbolic_tensor(tensor):
            values.append(tensor if variable is None else variable)
        elif variable is not None:
            value = evaluate(variable)
            values.append(tf.Variable(value, variable.trainable, dtype=variable.dtype, shape=variable.shape))
        elif tensor.dtype in (tf.resource, tf.variant):
            raise ValueError(
                f"the function uses {tensor.op.name!r} ({tensor.op.type}) of a v1 graph, which cannot be copied: "
                "create it inside a tfops.graph.GraphBuilder, or give the GraphDef or the SavedModel that holds it"
            )
        else:
            values.append(tf.constant(evaluate(tensor), tensor.dtype.base_dtype))
    replace_captures(concrete, values)
    return values
