"""Edit the ops of a converted LiteRT model. Imported in the worker only."""

from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

_NAMES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64 complex128"
TYPES: dict[np.dtype[Any], int] = {np.dtype(name): getattr(schema.TensorType, name.upper()) for name in _NAMES.split()}
DTYPES = {code: dtype for dtype, code in TYPES.items()}
_OPTIONS = {name.upper(): name for name in vars(schema.BuiltinOptions)}
_OPTIONS |= {f"{op}OPTIONS": "ReducerOptions" for op in ("MEAN", "SUM", "REDUCEMAX", "REDUCEMIN", "REDUCEPROD")}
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
        tensor.name, tensor.type, tensor.shape, tensor.buffer = name.encode(), TYPES[np.dtype(dtype)], shape, buffer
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
        set_options(operator, options_of(op, **options))
        return operator

    def replace(self, old: Any, new: list[Any]) -> None:
        position = self.graph.operators.index(old)
        self.graph.operators[position : position + 1] = new

    def _code_of(self, op: str) -> int:
        codes = self.model.operatorCodes
        names = [flatbuffer_utils.opcode_to_name(self.model, number) for number in range(len(codes))]
        if op not in names:
            codes.append(new_code(op))
            names.append(op)
        return names.index(op)


def new_code(op: str) -> Any:
    """An entry for a model's table of ops."""
    code = schema.OperatorCodeT()
    code.builtinCode = getattr(schema.BuiltinOperator, op)
    code.deprecatedBuiltinCode = min(code.builtinCode, _LAST_OLD_CODE)
    code.version = 2 if op == "BROADCAST_TO" else 1  # That one never had a first.
    return code


def options_of(op: str, **fields: Any) -> Any:
    """None for an op that has none."""
    kind = _OPTIONS.get(f"{op.replace('_', '')}OPTIONS")
    if kind is None:
        return None
    options = getattr(schema, f"{kind}T")()
    vars(options).update(fields)
    return options


def set_options(operator: Any, options: Any) -> None:
    if options is not None:
        operator.builtinOptions = options
        operator.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__.removesuffix("T"))
