"""Keep the converter from dropping two transposes that do not undo each other.

Where a reshape between them leaves the last two sizes as they are, it drops two that swap those axes. But it takes
any two unknown sizes for equal.
"""

import tensorflow as tf

from tfops.core.sizes import shape_tensor, sizes_of
from tfops.graph.nodes import NodeDef
from tfops.targets.decompositions.bodies import Body
from tfops.targets.decompositions.rewriting import decomposes


def _seems_to_undo_another(body: Body, node: NodeDef) -> bool:
    last_sizes = _swapped_sizes(body, node)
    if last_sizes is None or None not in last_sizes:
        return False
    source, is_reshaped = body.producer(node.input[0]), False
    while source is not None and source.op in ("Reshape", "Identity"):
        is_reshaped |= source.op == "Reshape"
        source = body.producer(source.input[0])
    return is_reshaped and source is not None and _swapped_sizes(body, source) == last_sizes[::-1]


def _swapped_sizes(body: Body, node: NodeDef) -> list[int | None] | None:
    """The last two sizes of the input, if the node swaps those axes and no others."""
    order = body.constant(node.input[1]) if node.op == "Transpose" else None
    if order is None or len(order) < 2 or order.tolist() != [*range(len(order) - 2), len(order) - 1, len(order) - 2]:
        return None
    return body.spec(node.input[0]).shape.with_rank(len(order))[-2:].as_list()


@decomposes("Transpose", dtypes=None, where=_seems_to_undo_another)
def after_a_slice(x: tf.Tensor, order: tf.Tensor) -> tf.Tensor:
    """The slice takes everything, which the converter cannot tell."""
    x.set_shape([None] * order.shape[0])
    return tf.transpose(tf.slice(x, [0] * x.shape.rank, shape_tensor(sizes_of(x))), order)
