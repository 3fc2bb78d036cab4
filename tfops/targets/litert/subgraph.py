"""One graph of a LiteRT model as tensors and ops that refer to each other. Imported in the worker only."""

import copy
import math
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

from tfops.base.arrays import Array
from tfops.targets.litert.editor import DTYPES, TYPES, new_code, set_options
from tfops.targets.litert.model_file import serialized

Shape: TypeAlias = tuple[int | None, ...]


@dataclass(eq=False, repr=False)
class Tensor:
    dtype: np.dtype[Any]
    """`object` for those that NumPy lacks."""
    shape: Shape
    value: Array | None = None
    """That of a constant."""
    name: str = ""
    quantization: Any = None
    producer: "Op | None" = None
    stored: Any = None
    """The tensor as it was read. It is written again as it was, but for its name."""
    block_scales: "Tensor | None" = None
    """For weights that are quantised in blocks."""

    @property
    def rank(self) -> int:
        return len(self.shape)

    def size(self, axis: int) -> int:
        """For a rule that needs it. Where it is unknown, the rule does not apply."""
        if (size := self.shape[axis]) is None:
            raise NotImplementedError
        return size

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(map(self.size, range(self.rank)))

    @property
    def count(self) -> int:
        return math.prod(self.sizes)

    @property
    def is_single_constant(self) -> bool:
        return self.value is not None and self.value.size == 1

    @property
    def number(self) -> Any:
        """The one value of a constant that has no other, or None."""
        if self.value is None or not self.value.size or self.quantization or self.dtype.kind == "O":
            return None
        first = self.value.flat[0]
        return first.item() if (self.value == first).all() else None

    def made_by(self, *kinds: str) -> "Op | None":
        return self.producer if self.producer and self.producer.kind in kinds else None


@dataclass(eq=False, repr=False)
class Op:
    kind: str
    inputs: list[Tensor]
    """An optional one that is left out is `ABSENT`."""
    outputs: list[Tensor]
    options: Any = None
    stored: Any = None
    """The operator as it was read."""
    code: Any = None
    """Its entry in the table of ops, which has its version."""

    def __post_init__(self) -> None:
        for output in self.outputs:
            output.producer = self

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    @property
    def tensors(self) -> list[Tensor]:
        return [tensor for tensor in (*self.inputs, *self.outputs) if tensor is not ABSENT]

    @property
    def activation(self) -> int:
        return getattr(self.options, "fusedActivationFunction", 0)


ABSENT = Tensor(np.dtype(object), (0,), np.empty(0, object))


@dataclass
class Subgraph:
    inputs: list[Tensor]
    outputs: list[Tensor]
    ops: list[Op]
    """In the order in which they run."""
    failures: list[Tensor] = field(default_factory=list)
    """Each is true somewhere if a check fails. The outputs do not show that yet."""

    def readers(self) -> dict[Tensor, list[Op]]:
        found: dict[Tensor, list[Op]] = {}
        for op in self.ops:
            for tensor in op.inputs:
                found.setdefault(tensor, []).append(op)
        return found


def read(model: Any, number: int) -> Subgraph:
    graph = model.subgraphs[number]
    tensors = [_tensor(model, stored) for stored in graph.tensors or ()]
    for tensor in tensors:
        if blocks := _blocks_of(tensor.stored):
            tensor.block_scales = tensors[blocks.scales]
    kinds = [flatbuffer_utils.opcode_to_name(model, code) for code in range(len(model.operatorCodes or ()))]

    def at(numbers: Iterable[int] | None) -> list[Tensor]:
        return [] if numbers is None else [tensors[n] if n >= 0 else ABSENT for n in numbers]

    ops = []
    for one in graph.operators or ():
        code = model.operatorCodes[one.opcodeIndex]
        ops.append(Op(kinds[one.opcodeIndex], at(one.inputs), at(one.outputs), one.builtinOptions, one, code))
    return Subgraph(at(graph.inputs), at(graph.outputs), ops)


def _blocks_of(stored: Any) -> Any:
    details = stored.quantization and stored.quantization.details
    return details if isinstance(details, schema.BlockwiseQuantizationT) else None


def _tensor(model: Any, stored: Any) -> Tensor:
    sizes = stored.shape if stored.shapeSignature is None or not len(stored.shapeSignature) else stored.shapeSignature
    shape = () if sizes is None else tuple(None if size < 0 else int(size) for size in sizes)
    dtype, data = DTYPES.get(stored.type, np.dtype(object)), model.buffers[stored.buffer].data
    value = np.empty(stored.shape, dtype) if 0 in shape and None not in shape else None
    if data is not None and len(data):
        is_plain = dtype.kind != "O" and stored.sparsity is None
        value = np.frombuffer(data, dtype).reshape(shape) if is_plain else np.frombuffer(data, np.uint8)
    has_scale = stored.quantization is not None and stored.quantization.scale is not None
    name = (stored.name or b"").decode(errors="replace")
    return Tensor(dtype, shape, value, name, stored.quantization if has_scale else None, stored=stored)


def write(model: Any, number: int, subgraph: Subgraph) -> None:
    """In the place of that graph. Its signatures follow their tensors. `tidy` then drops what has lost its use."""
    graph, numbers = model.subgraphs[number], dict[Tensor, int]()
    old_tensors, graph.tensors, model.operatorCodes = graph.tensors, [], list(model.operatorCodes or ())

    def numbered(tensors: Sequence[Tensor]) -> list[int]:
        for tensor in tensors:
            if tensor not in numbers and tensor is not ABSENT:
                numbers[tensor] = len(graph.tensors)
                graph.tensors.append(stored := _stored_tensor(model, tensor))
                if tensor.block_scales:
                    stored.quantization = copy.deepcopy(stored.quantization)
                    (_blocks_of(stored).scales,) = numbered([tensor.block_scales])
        return [numbers.get(tensor, -1) for tensor in tensors]

    inputs, graph.operators = numbered(subgraph.inputs), []
    for op in subgraph.ops:
        operator = copy.copy(op.stored) if op.stored else schema.OperatorT()
        set_options(operator, op.options)
        operator.opcodeIndex = len(model.operatorCodes)
        model.operatorCodes.append(op.code or new_code(op.kind))
        operator.inputs, operator.outputs = numbered(op.inputs), numbered(op.outputs)
        if operator.intermediates is not None and old_tensors:
            operator.intermediates = numbered([_tensor(model, old_tensors[n]) for n in operator.intermediates])
        graph.operators.append(operator)
    outputs = numbered(subgraph.outputs)
    for signature in (one for one in model.signatureDefs or () if one.subgraphIndex == number):
        for entries, old, new in [
            (signature.inputs, graph.inputs, inputs),
            (signature.outputs, graph.outputs, outputs),
        ]:
            places = list(enumerate(old))
            for entry in entries or ():  # Two outputs that were one tensor may be two now.
                place = next((one for one in places if one[1] == entry.tensorIndex), None)
                entry.tensorIndex = new[place[0] if place else list(old).index(entry.tensorIndex)]
                places = [one for one in places if one is not place]
    graph.inputs, graph.outputs = inputs, outputs


def _stored_tensor(model: Any, tensor: Tensor) -> Any:
    stored = copy.copy(tensor.stored) if tensor.stored else schema.TensorT()
    stored.name, stored.buffer = tensor.name.encode(), 0
    if not tensor.stored:
        stored.type, stored.quantization, stored.hasRank = TYPES[tensor.dtype], tensor.quantization, True
        stored.shape = [1 if size is None else size for size in tensor.shape]
        if None in tensor.shape:
            stored.shapeSignature = [-1 if size is None else size for size in tensor.shape]
    if tensor.value is not None:
        buffer = schema.BufferT()
        buffer.data = np.ascontiguousarray(tensor.value).reshape(-1).view(np.uint8)
        stored.buffer = len(model.buffers)
        model.buffers.append(buffer)
    return stored


class Distinct:
    """Gives one array for all that have the same bytes."""

    def __init__(self) -> None:
        self._seen: dict[tuple[int, bytes], list[Array]] = {}

    def first_like(self, data: Array) -> Array:
        """`data` is a vector of bytes."""
        alike = self._seen.setdefault(
            (len(data), data[:: max(len(data) // 61, 1)].tobytes() + data[-64:].tobytes()), []
        )
        for other in alike:
            if other.ctypes.data == data.ctypes.data or np.array_equal(other, data):
                return other
        alike.append(data)
        return data


def add_metadata(model: Any, name: str, content: bytes) -> None:
    entry, buffer = schema.MetadataT(), schema.BufferT()
    entry.name, entry.buffer, buffer.data = name.encode(), len(model.buffers), np.frombuffer(content, np.uint8)
    model.buffers, model.metadata = [*model.buffers, buffer], [*(model.metadata or ()), entry]


def tidy(model: Any) -> None:
    """Drop the buffers and the kinds of ops that nothing uses, and store once the bytes that tensors share."""
    old_buffers, old_codes = model.buffers, model.operatorCodes or ()
    model.buffers, model.operatorCodes = [schema.BufferT()], []
    distinct, buffers = Distinct(), dict[int, int]()
    codes: dict[tuple[Any, ...], int] = {}
    for owner in (*(tensor for graph in model.subgraphs for tensor in graph.tensors or ()), *(model.metadata or ())):
        buffer, owner.buffer = old_buffers[owner.buffer], 0
        if buffer.data is not None and len(buffer.data):
            owner.buffer = buffers.setdefault(id(distinct.first_like(buffer.data)), len(model.buffers))
            if owner.buffer == len(model.buffers):
                model.buffers.append(buffer)
    for operator in (operator for graph in model.subgraphs for operator in graph.operators or ()):
        code = old_codes[operator.opcodeIndex]
        operator.opcodeIndex = codes.setdefault(tuple(vars(code).values()), len(codes))
        if operator.opcodeIndex == len(model.operatorCodes):
            model.operatorCodes.append(code)


def alone(op: Op) -> Subgraph:
    """This op with its constants. Its tensors are named by their places."""
    computed = dict.fromkeys(tensor for tensor in op.inputs if tensor.value is None)
    inputs = {tensor: replace(tensor, name=f"input_{n}", producer=None) for n, tensor in enumerate(computed)}
    outputs = [replace(tensor, name=f"output_{n}") for n, tensor in enumerate(op.outputs)]
    twin = replace(op, inputs=[inputs.get(tensor, tensor) for tensor in op.inputs], outputs=outputs)
    return Subgraph(list(inputs.values()), outputs, [twin])


def as_model(subgraph: Subgraph) -> bytes:
    model = schema.ModelT()
    model.version, model.subgraphs, model.buffers = 3, [schema.SubGraphT()], [schema.BufferT()]
    write(model, 0, subgraph)
    tidy(model)
    return serialized(model)


def in_order(tensors: Iterable[Tensor], known: Container[Op]) -> Iterator[Op]:
    """The ops beyond the known ones that these tensors take, each after those that it reads."""
    seen: set[Op] = set()
    waiting = [(tensor.producer, False) for tensor in reversed(list(tensors))]
    while waiting:
        op, is_ready = waiting.pop()
        if op and is_ready:
            yield op
        elif op and op not in known and op not in seen:
            seen.add(op)
            waiting += [(op, True), *((tensor.producer, False) for tensor in reversed(op.inputs))]
