"""Collect what tf2onnx cannot convert. It logs each such node, but raises for the first at most."""

import logging
from typing import Any, Self

import tensorflow as tf

from tfops.base.errors import Refusal, explain, refusing
from tfops.graph.nodes import GraphDef, every_node
from tfops.targets.onnx.file import with_subgraphs

_LOG = logging.getLogger("tf2onnx.tfonnx")


class Complaints(logging.Handler):
    """If the conversion inside its block fails at a node, the error has all the nodes that failed."""

    def __init__(self) -> None:
        super().__init__()
        self._lacking: list[Refusal] = []
        self._failed: list[Refusal] = []

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        match record.args:
            case (str(node), str(op)) if str(record.msg).endswith("is not supported"):
                self._lacking.append(_lacking(node, op))
            case (str(node), *_) if error and str(record.msg).startswith("Failed to convert node"):
                cause = explain(error).removeprefix("make_sure failure: ")
                self._failed.append(Refusal(f"tf2onnx cannot convert this use of the op: {cause}", node))

    def __enter__(self) -> Self:
        _LOG.addHandler(self)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        _LOG.removeHandler(self)
        if isinstance(error, Exception) and (self._lacking or self._failed):
            raise refusing([*self._lacking, *self._failed]) from error

    def require_onnx_ops(self, model: Any, opset: int) -> None:
        """tf2onnx writes out the nodes that it lacks as they are, unless a neighbour's handler has absorbed them."""
        import onnx

        lacking = {refusal.op for refusal in self._lacking if not onnx.defs.has(refusal.op or "", opset)}
        nodes = [node for graph in with_subgraphs(model.graph) for node in graph.node if node.op_type in lacking]
        if nodes:
            raise refusing([_lacking(node.name, node.op_type) for node in nodes])


def require_no_bfloat16(graph_def: GraphDef) -> None:
    """tf2onnx does not complain, but writes float16, which overflows far sooner."""
    refusals = [
        Refusal("tf2onnx would turn bfloat16 into float16", node.name, node.op)
        for node in every_node(graph_def)
        if any(key in node.attr and node.attr[key].type == tf.bfloat16 for key in ("dtype", "DstT"))
    ]
    if refusals:
        raise refusing(refusals)


def _lacking(node: str, op: str) -> Refusal:
    return Refusal(f"tf2onnx cannot convert {op}", node, op)
