"""Edit the ops of a converted LiteRT model. Imported in the worker only."""

from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

_TYPES: dict[np.dtype[Any], int] = {
    np.dtype(np.float32): schema.TensorType.FLOAT32,
    np.dtype(np.int32): schema.TensorType.INT32,
    np.dtype(np.int16): schema.TensorType.INT16,
    np.dtype(np.int8): schema.TensorType.INT8,
    np.dtype(bool): schema.TensorType.BOOL,
}
DTYPES = {code: dtype for dtype, code in _TYPES.items()}
# The byte that held an op's number in the first schema cannot hold a greater one.
_LAST_OLD_CODE = 127


class Editor:
    """Adds tensors and ops to one graph of a model. Tensors are given by their numbers."""

    def __init__(self, model: Any, graph: Any) -> None:
        self.model, self.graph = model, graph
        graph.operators = list(graph.operators or ())
        model.operatorCodes = list(model.operatorCodes or ())
        self.producers = {int(tensor): operator for operator in graph.operators for tensor in operator.outputs}

    def name_of(self, operator: Any) -> str:
        return flatbuffer_utils.opcode_to_name(self.model, operator.opcodeIndex)

    def made_by(self, tensor: int, op: str) -> Any | None:
        """The op whose result the tensor is, if it is of this kind."""
        operator = self.producers.get(int(tensor))
        return operator if operator is not None and self.name_of(operator) == op else None

    def integers(self, number: int) -> list[int] | None:
        """The values of an int32 constant."""
        tensor = self.graph.tensors[number]
        data = self.model.buffers[tensor.buffer].data
        is_known = tensor.type == schema.TensorType.INT32 and data is not None and len(data)
        return np.frombuffer(data, np.int32).tolist() if is_known else None

    def tensor(self, name: str, dtype: type, shape: list[int], buffer: int = 0) -> int:
        tensor = schema.TensorT()
        tensor.name, tensor.type, tensor.shape, tensor.buffer = name.encode(), _TYPES[np.dtype(dtype)], shape, buffer
        tensor.hasRank = True
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def tensor_like(self, other: int, suffix: str, dtype: type = np.float32) -> int:
        original = self.graph.tensors[other]
        number = self.tensor(f"{original.name.decode()}/{suffix}", dtype, original.shape)
        self.graph.tensors[number].shapeSignature = original.shapeSignature
        self.graph.tensors[number].hasRank = original.hasRank
        return number

    def constant(self, name: str, value: Any) -> int:
        buffer = schema.BufferT()
        buffer.data = np.frombuffer(value.tobytes(), np.uint8)
        self.model.buffers.append(buffer)
        return self.tensor(name, value.dtype, list(value.shape), len(self.model.buffers) - 1)

    def operator(self, op: str, inputs: list[int], output: int, **options: Any) -> Any:
        """A builtin op that is not yet among the graph's. `options` are the fields of its options, if it has any."""
        operator = schema.OperatorT()
        operator.opcodeIndex, operator.inputs, operator.outputs = self._code_of(op), inputs, [output]
        kind = "ReducerOptions" if op == "REDUCE_MAX" else f"{op.title().replace('_', '')}Options"
        if hasattr(schema.BuiltinOptions, kind):
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, kind)
            operator.builtinOptions = getattr(schema, f"{kind}T")()
            vars(operator.builtinOptions).update(options)
        return operator

    def replace(self, old: Any, new: list[Any]) -> None:
        position = self.graph.operators.index(old)
        self.graph.operators[position : position + 1] = new

    def _code_of(self, op: str) -> int:
        codes = self.model.operatorCodes
        names = [flatbuffer_utils.opcode_to_name(self.model, number) for number in range(len(codes))]
        if op not in names:
            code = schema.OperatorCodeT()
            code.builtinCode = getattr(schema.BuiltinOperator, op)
            code.deprecatedBuiltinCode = min(code.builtinCode, _LAST_OLD_CODE)
            codes.append(code)
            names.append(op)
        return names.index(op)
