"""Recognise a batch norm that was frozen in training mode."""

import numpy as np
import tensorflow as tf

from tfops.graph.nodes import Index, NodeDef


def batch_statistics(index: Index) -> NodeDef | None:
    """The first node that takes statistics over the batch."""
    return next((node for node in index.nodes.values() if _is_fused(index, node) or _is_batch_mean(index, node)), None)


def _is_fused(index: Index, node: NodeDef) -> bool:
    if node.op not in ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"):
        return False
    is_training = "is_training" not in node.attr or node.attr["is_training"].b
    # A Keras 2 layer norm borrows this kernel, with a scale that it fills with ones.
    is_layer_norm = index.producer(node.input[0]).op == "Reshape" and index.producer(node.input[1]).op == "Fill"
    # Behind a v1 Switch, the mode is chosen at run time.
    return is_training and not is_layer_norm and index.producer(node.input[0]).op != "Switch"


def _is_batch_mean(index: Index, node: NodeDef) -> bool:
    """`tf.nn.moments` and Keras both stop the gradient of the mean before they take a variance about it."""
    if node.op != "Mean" or not any(consumer.op == "StopGradient" for consumer in index.consumers(node.name)):
        return False
    axes = index.producer(node.input[1])
    return axes.op == "Const" and 0 in np.atleast_1d(tf.make_ndarray(axes.attr["value"].tensor))
