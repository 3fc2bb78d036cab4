"""Find the parts of a float graph that quantising treats in a way of their own."""

from collections.abc import Iterator

from tfops.targets.litert.building import COMPARISONS, FLOAT32, MOVING, PASSING_A_FILL, axes_of
from tfops.targets.litert.quantizing.learning.statistics import FILL
from tfops.targets.litert.quantizing.weights import OUTPUT_AXES, is_float_constant, is_lookup, values_of
from tfops.targets.litert.subgraph import Op, Subgraph, Tensor

REARRANGING = ("EXPAND_DIMS", "RESHAPE", "SQUEEZE", "TRANSPOSE")
_SELECTING = (
    *(*MOVING, "DEPTH_TO_SPACE", "MAX_POOL_2D", "MIRROR_PAD", "PAD", "PADV2", "REDUCE_MAX", "REDUCE_MIN"),
    *("RESIZE_NEAREST_NEIGHBOR", "SPACE_TO_DEPTH", "SPLIT", "SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND", "RELU"),
)
_ROOTS, _SUMS, _SQUARES = ("RSQRT", "SQRT"), ("MEAN", "SUM"), ("SQUARE", "SQUARED_DIFFERENCE", "MUL", "POW")
_IN_A_NORM = (*_ROOTS, *_SUMS, *_SQUARES, *REARRANGING, "ADD", "SUB", "DIV", "NEG", "MAXIMUM", "BATCH_MATMUL")


def computed(graph: Subgraph) -> list[Tensor]:
    """Its inputs, and then the results of its ops."""
    return [*graph.inputs, *(x for op in graph.ops for x in op.outputs)]


def floats(tensors: list[Tensor]) -> list[Tensor]:
    """The computed ones."""
    return [x for x in tensors if x.dtype == FLOAT32 and x.value is None]


def value_readers(graph: Subgraph) -> dict[Tensor, list[Op]]:
    """Without the ops that look at a shape alone."""
    return {x: [op for op in ops if op.kind != "SHAPE"] for x, ops in graph.readers().items()}


def follows(op: Op) -> bool:
    """Whether its results hold only values of its input, so that it adds no error on the input's grid."""
    if not floats(op.inputs) or op.activation:
        return False
    if op.kind in ("MAXIMUM", "MINIMUM"):
        return any(x.is_single_constant for x in op.inputs)
    if op.kind == "CONCATENATION":  # As when heads are regrouped.
        return len({x.made_by("SPLIT", "SPLIT_V") or x for x in op.inputs}) == 1
    if op.kind == "SUM" and op.inputs[1].value is not None:
        return all(op.inputs[0].shape[axis] == 1 for axis in axes_of(*op.inputs))
    return op.kind in _SELECTING


def moved_from(x: Tensor) -> Tensor:
    """The tensor whose values it has, by ops that `follow`."""
    while x.producer and follows(x.producer):
        x = floats(x.producer.inputs)[0]
    return x


def activations(graph: Subgraph) -> set[Tensor]:
    """The floats that depend on a float input or on weights. Others, such as positions and masks, are exact."""
    found = set(floats(graph.inputs))
    for op in graph.ops:
        if op.kind in (*OUTPUT_AXES, "DEQUANTIZE") or is_lookup(op) or found.intersection(op.inputs):
            found.update(floats(op.outputs))
    return found


def norms(graph: Subgraph) -> Iterator[list[Op]]:
    """The ops of each step that divides a tensor by a root of its squares, with the weights and bias after it."""
    readers, places = value_readers(graph), {op: place for place, op in enumerate(graph.ops)}
    taken: set[Op] = set()
    for root in graph.ops:
        source = _normalised_by(root) if root.kind in _ROOTS and root not in taken else None
        if source is None:
            continue
        inside, after_root = {source}, {root.output}
        members = []
        for op in graph.ops[places.get(source.producer, -1) + 1 :]:  # type: ignore[arg-type]
            given = floats(op.inputs)
            is_after = not after_root.isdisjoint(given)
            if not given or op.kind not in _IN_A_NORM or not inside.issuperset(given) or op in taken:
                continue
            if is_after and op.kind in (*_SUMS, "BATCH_MATMUL"):  # Such as the pooling after a last norm.
                continue
            inside.add(op.output)
            after_root.update([op.output] if is_after else [])
            members.append(op)
        for op in reversed(members):
            after_root.update(op.inputs if op.output in after_root else [])
        found = [op for op in members if op.output in after_root]
        while found and follows(found[-1]) and not set(readers.get(found[-1].output, ())) & set(found):
            found.pop()
        if root in found:
            taken.update(found)
            yield found


def _normalised_by(root: Op) -> Tensor | None:
    x, is_summed = root.inputs[0], False
    while (op := x.producer) and floats(op.inputs):
        x = floats(op.inputs)[0]
        is_square = op.kind in (*_SQUARES, "BATCH_MATMUL") and (op.kind == "SQUARED_DIFFERENCE" or _has_one_source(op))
        is_scaling = op.kind == "MUL" and len(floats(op.inputs)) == 1
        if is_square and not is_scaling and (is_summed or op.kind == "BATCH_MATMUL"):
            while rearranging := x.made_by(*REARRANGING):
                x = rearranging.inputs[0]
            centring = x.made_by("SUB")
            return centring.inputs[0] if centring and centring.inputs[1].made_by("MEAN") else x
        if op.kind not in (*_SUMS, *REARRANGING, "ADD", "SUB", "MAXIMUM") and not is_scaling:
            break
        is_summed |= op.kind in _SUMS
    return None


def _has_one_source(op: Op) -> bool:
    return len(set(floats(op.inputs))) == 1


def holds_fill(x: Tensor) -> bool:
    return is_float_constant(x) and bool((values_of(x) < FILL).any())


def before_softmax(graph: Subgraph) -> dict[Tensor, list[Tensor]]:
    """For each tensor that may carry a mask's fill, the inputs of the softmaxes that it leads to and ends in."""
    readers, found = value_readers(graph), dict[Tensor, list[Tensor]]()

    def ends_through(op: Op) -> list[Tensor] | None:
        if op.kind == "SOFTMAX":
            return op.inputs
        if op.kind in COMPARISONS and (any(map(holds_fill, op.inputs)) or len(set(op.inputs)) == 1):
            return []  # A test for the fill.
        is_copying = op.kind == "MUL" and any(x.number == 1 for x in op.inputs)
        if (op.kind in PASSING_A_FILL or is_copying) and not op.activation and all(x in found for x in op.outputs):
            return [end for x in op.outputs for end in found[x]]
        return None

    for x in floats(computed(graph))[::-1]:
        ends = [ends_through(op) for op in readers.get(x, ())]
        if x not in graph.outputs and None not in ends and any(ends):
            found[x] = list(dict.fromkeys(end for some in ends for end in some or ()))
    return found
