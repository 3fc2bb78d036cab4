"""Nodes such as `Floor` and `ArgMax`, whose result can jump at the smallest change in a float."""

import re

import tensorflow as tf

from tfops.graph.dataflow import downstream_of, is_float
from tfops.graph.frozen import FrozenGraph
from tfops.graph.nodes import Index, NodeDef, data_inputs, function_attributes, node_name, reachable

_STEPS = re.compile(
    r"Floor(Div|Mod)?|Mod|Ceil|Round|Rint|Sign|Atan2|Angle|Arg(Max|Min)|(In)?TopK.*|(Greater|Less)(Equal)?|(Not)?Equal"
    r"|(Leaky)?Relu6?Grad|SeluGrad|MaxPool.*(Grad|Argmax).*|(Upper|Lower)Bound|NonMaxSuppression.*|.*Quant.*|Bucketize"
    r"|AsString|Unique.*|Where|Histogram.*"
)
_V1_CONTROL_FLOW = ("Switch", "Merge", "Enter", "Exit", "NextIteration")


def can_jump(frozen: FrozenGraph) -> bool:
    """Whether rounding can make an output jump, for some inputs."""
    index = frozen.flat_index
    nodes = (index.nodes[name] for name in _after_inputs(frozen))
    return any(map(_is_step, index.with_bodies(nodes)))


def steady_steps(frozen: FrozenGraph) -> list[NodeDef]:
    """The steps that depend only on sizes and constants, reading from copies of the arithmetic before them.

    `floor(i * scale)` picks a pixel. Its rounding is the same for all data, so to pick another is a fault, not noise.
    """
    index = frozen.flat_index
    varying = _after_inputs(frozen)
    steps = [name for name, node in index.nodes.items() if name not in varying and _is_step(node)]

    def sources(name: str) -> list[str]:
        tensors = data_inputs(index.nodes[name])
        return [node_name(t) for t in tensors if is_float(index.dtype(t)) and _can_copy(index, index.producer(t))]

    def renamed(tensor: str, among: list[str]) -> str:
        return f"tfops_steady/{tensor}" if node_name(tensor) in among and not tensor.startswith("^") else tensor

    def copy(name: str, new_name: str) -> NodeDef:
        node, copied = index.nodes[name], sources(name)
        return NodeDef(name=new_name, op=node.op, input=[renamed(t, copied) for t in node.input], attr=node.attr)

    before = reachable([source for name in steps for source in sources(name)], sources)
    return [*(copy(name, name) for name in steps), *(copy(name, f"tfops_steady/{name}") for name in before)]


def _after_inputs(frozen: FrozenGraph) -> set[str]:
    """The nodes that depend on the inputs' values."""
    return set(map(node_name, downstream_of(frozen.flat_index, [spec.name for spec in frozen.inputs.values()])))


def _can_copy(index: Index, node: NodeDef) -> bool:
    is_plain = node.op not in _V1_CONTROL_FLOW and not any(function_attributes(node))
    return bool(node.input) and is_plain and not index.op_def(node).is_stateful


def _is_step(node: NodeDef) -> bool:
    def is_floating(attribute: str) -> bool:
        return attribute not in node.attr or tf.as_dtype(node.attr[attribute].type or tf.float32).real_dtype.is_floating

    if node.op == "Cast":
        return is_floating("SrcT") and not is_floating("DstT")
    return bool(_STEPS.fullmatch(node.op)) and is_floating("T")
