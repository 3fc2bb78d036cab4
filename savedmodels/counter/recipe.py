"""Two signatures with one variable."""

import tensorflow as tf

import tfops


def signatures() -> dict[str, tfops.Signature]:
    total = tf.Variable([0.0, 0.0])

    def add(steps: dict[str, tf.Tensor]) -> tf.Tensor:
        return total.assign_add(steps["by"])

    def read() -> tuple[tf.Tensor, None]:
        return tf.identity(total), None

    return {"add": tfops.Signature(add, {"by": tf.TensorSpec([2])}), "read": tfops.Signature(read)}
