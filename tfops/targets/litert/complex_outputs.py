"""Make an output complex that the converter was given as pairs. Imported in the worker only.

No builtin joins two parts. `BITCAST` does, but the converter writes none with a complex result of known shape.
"""

from collections.abc import Collection
from typing import Any

from ai_edge_litert import schema_py_generated as schema


def join_pairs(model: Any, signature: Any, names: Collection[str]) -> None:
    """`names` are those of the outputs in that signature."""
    graph = model.subgraphs[signature.subgraphIndex]
    chosen = [
        entry
        for entry in signature.outputs
        if entry.name.decode() in names and graph.tensors[entry.tensorIndex].type == schema.TensorType.FLOAT32
    ]
    if not chosen:
        return
    code = schema.OperatorCodeT()
    code.builtinCode = schema.BuiltinOperator.BITCAST
    code.deprecatedBuiltinCode = schema.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES
    model.operatorCodes = [*(model.operatorCodes or ()), code]
    graph.outputs = list(graph.outputs)
    for entry in chosen:
        graph.tensors.append(_complex_tensor(graph.tensors[entry.tensorIndex]))
        cast, result = schema.OperatorT(), len(graph.tensors) - 1
        cast.opcodeIndex, cast.inputs, cast.outputs = len(model.operatorCodes) - 1, [entry.tensorIndex], [result]
        graph.operators = [*(graph.operators or ()), cast]
        graph.outputs[graph.outputs.index(entry.tensorIndex)] = result
        entry.tensorIndex = result


def _complex_tensor(pairs: Any) -> Any:
    tensor = schema.TensorT()
    tensor.name, tensor.type, tensor.hasRank = pairs.name + b"/complex", schema.TensorType.COMPLEX64, pairs.hasRank
    tensor.shape, tensor.shapeSignature = (
        None if sizes is None else sizes[:-1] for sizes in (pairs.shape, pairs.shapeSignature)
    )
    return tensor
