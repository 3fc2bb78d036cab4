"""Which tensors of a graph depend on the values of which others."""

import re
from collections.abc import Iterable, Iterator

import tensorflow as tf

from tfops.graph.effects import is_random
from tfops.graph.frozen import FrozenGraph
from tfops.graph.nodes import Index, NodeDef, reachable

_DATA_MOVEMENT = re.compile(
    r"""(Const|Placeholder(WithDefault)?|Identity|IdentityN|Snapshot|StopGradient|PreventGradient|EnsureShape
    |CheckNumerics|Variable|VarHandleOp|ReadVariableOp|HashTable|LookupTableFind|Cast|Bitcast|Complex|Real|Imag
    |Reshape|Squeeze|ExpandDims|Transpose|Reverse(Sequence)?|Roll|BroadcastTo|Tile|Fill|ZerosLike|OnesLike|OneHot
    |Pack|Unpack|Concat|ParallelConcat|Split|SplitV|Slice|StridedSlice|Pad|MirrorPad|Select
    |(Resource)?Gather(Nd)?|TensorScatterUpdate|TensorStridedSliceUpdate|DynamicPartition|DynamicStitch
    |SpaceTo(Depth|Batch(ND)?)|DepthToSpace|BatchToSpace(ND)?|Diag(Part)?|Matrix(Diag(Part)?|SetDiag|BandPart)
    |Switch|Merge|Enter|Exit|NextIteration|(Stateless)?(If|While|Case)|(Stateful)?PartitionedCall
    |(Empty)?TensorList.*|Optional.*|FakeParam)(V\d)?""",
    re.VERBOSE,
)


_READS_ONLY_SHAPE = re.compile(r"Shape|ShapeN|Size|Rank|ZerosLike|OnesLike")


def moves_data(node: NodeDef) -> bool:
    return bool(_DATA_MOVEMENT.fullmatch(node.op))


def reads_only_shape(node: NodeDef) -> bool:
    return bool(_READS_ONLY_SHAPE.fullmatch(node.op))


def results_of(index: Index, node: NodeDef, position: int) -> list[str]:
    """The outputs of `node` that this input of it reaches. An inlined call ends in one `IdentityN` of its results."""
    ports = [position] if node.op == "IdentityN" else range(len(index.output_dtypes(node)))
    return [f"{node.name}:{number}" for number in ports]


def downstream_of(index: Index, tensors: Iterable[str]) -> set[str]:
    """These tensors, and those that depend on their values and not just on their shapes."""

    def onward(tensor: str) -> Iterator[str]:
        for node, position in index.uses(tensor):
            if not reads_only_shape(node):
                yield from results_of(index, node, position)

    return set(reachable(tensors, onward))


def is_float(dtype: tf.DType) -> bool:
    return dtype.is_floating or dtype.is_complex


def after_random_nodes(frozen: FrozenGraph) -> set[str]:
    """The keys of the outputs whose values depend on those of a random node."""
    index = frozen.flat_index
    sources = [node for node in index.nodes.values() if any(map(is_random, index.with_bodies([node])))]
    reached = downstream_of(
        index, [f"{node.name}:{n}" for node in sources for n in range(len(index.output_dtypes(node)))]
    )
    return {key for key, spec in frozen.outputs.items() if spec.name in reached}


def with_outputs(frozen: FrozenGraph, tensors: Iterable[str], more_nodes: Iterable[NodeDef] = ()) -> FrozenGraph:
    """The inlined frozen graph with these tensors as its outputs, each under its own name."""
    index = frozen.flat_index
    if more_nodes:
        index = Index(index.rebuilt([*index.nodes.values(), *more_nodes]))
    outputs = {tensor: tf.TensorSpec(None, index.dtype(tensor), tensor) for tensor in tensors}
    return FrozenGraph(index.graph_def, frozen.inputs, outputs, frozen.state)


def inside_v1_control_flow(index: Index) -> set[str]:
    """The nodes of v1 loops and branches, which cannot be fetched. A fault among them shows at their Exit or Merge."""

    def step(node: NodeDef) -> int:
        if node.op in ("Switch", "Merge"):
            is_loop = any(index.producer(name).op in ("LoopCond", "NextIteration") for name in node.input)
            return 0 if is_loop else {"Switch": 1, "Merge": -1}[node.op]
        return {"Enter": 1, "Exit": -1}.get(node.op, 0)

    pending = [(node, 1) for node in index.nodes.values() if step(node) == 1]
    deepest = len(pending)
    depths: dict[str, int] = {}
    while pending:
        node, depth = pending.pop()
        if depths.get(node.name, 0) < depth <= deepest:
            depths[node.name] = depth
            pending += [(consumer, depth + step(consumer)) for consumer in index.consumers(node.name)]
    return set(depths)
