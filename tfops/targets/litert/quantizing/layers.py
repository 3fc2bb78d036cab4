"""Divide a model's ops into layers, and say which precisions each can have."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass

from tfops.graph.nodes import reachable
from tfops.targets.litert.building import FLOAT32
from tfops.targets.litert.quantizing import structure
from tfops.targets.litert.quantizing.forms import weight_forms
from tfops.targets.litert.quantizing.plans import CALIBRATED, Ladder, Precision, Recipe
from tfops.targets.litert.quantizing.structure import floats
from tfops.targets.litert.quantizing.weights import OUTPUT_AXES, Product, identity, is_lookup, weights_of
from tfops.targets.litert.rewriting import RANDOM, WITH_EFFECTS
from tfops.targets.litert.subgraph import Op, Subgraph, Tensor

# One value near 0 takes all the range of their results, and their integer kernels may fail on it.
_SINGULAR = ("DIV", "LOG", "POW", "RSQRT", "SQRT")


@dataclass(frozen=True)
class Part:
    """A layer as the worker knows it."""

    kind: str
    ladders: dict[Op, Ladder]
    """Each op takes the first of its own that is no coarser than the layer's precision."""
    ladder: Ladder
    port: Tensor | None = None
    """An input or output that is to be integers. It has no ops."""

    @property
    def follows(self) -> bool:
        return self.kind != "norm" and bool(self.ladders) and all(map(structure.follows, self.ladders))

    @property
    def results(self) -> list[Tensor]:
        return [self.port] if self.port else [x for op in self.ladders for x in op.outputs[:1]]

    def precision_in(self, precisions: Mapping[Op, Precision]) -> Precision | None:
        """The coarsest that its ops have got. Within a norm, those that only move values do not count."""
        own = [precisions[op] for op in self.ladders if self.follows or not structure.follows(op)]
        return min(own, key=lambda precision: precision.rank, default=None)


def divide(
    graphs: Sequence[Subgraph], mains: Sequence[Subgraph], recipe: Recipe, scalings: Collection[Op]
) -> list[Part]:
    """Only the signatures' own graphs have ranges.

    `scalings` even out a tensor for the products, and need more than 8 bits.
    """
    norms = {op: norm for main in mains for norm in structure.norms(main) for op in norm}
    activations = {x for main in mains for x in structure.activations(main)}
    in_main = {op for main in mains for op in main.ops}

    finest = recipe.ladder[-1] if recipe.is_integer_only else Precision.INT16

    def ladder_of(op: Op) -> Ladder:
        own = {Precision.FLOAT32, *weight_forms.precisions_of(op, recipe)}
        is_plain = op in in_main and op.kind not in (*WITH_EFFECTS, *RANDOM) and not _has_state(op)
        if op.kind.endswith(("CONV", "CONV_2D")) and not Product.of(op):
            is_plain = False  # Their kernels ignore the zero point that computed weights would have.
        is_worthwhile = op.kind in OUTPUT_AXES or not activations.isdisjoint(op.inputs) or structure.follows(op)
        is_unbounded = (op.kind in _SINGULAR and op not in norms) or _sums_any_number(op)
        if is_plain and (recipe.is_integer_only or (is_worthwhile and not is_unbounded and not is_lookup(op))):
            own |= {finest} if op in norms or op in scalings else set(CALIBRATED)
        return tuple(precision for precision in recipe.ladder if precision in own) or (Precision.FLOAT32,)

    in_float = [op for graph in graphs for op in graph.ops if any(x.dtype == FLOAT32 for x in op.tensors)]
    of_ops = {op: ladder_of(op) for op in in_float if op.kind not in ("SHAPE", "QUANTIZE", "DEQUANTIZE")}
    if not recipe.is_integer_only:
        of_ops = settled(mains, of_ops)
    grouped: dict[Hashable, list[Op]] = {}
    for op in of_ops:
        shared = [identity(x) for x in weights_of(op)]
        grouped.setdefault(norms[op][0] if op in norms else shared[0] if shared else op, []).append(op)
    parts = []
    for ops in grouped.values():
        possible = {precision for op in ops for precision in of_ops[op]}
        ladder = tuple(precision for precision in Precision if precision in possible)
        parts.append(Part("norm" if ops[0] in norms else ops[0].kind, {op: of_ops[op] for op in ops}, ladder))
    if not recipe.is_integer_only:
        return parts
    outputs = [x for main in mains for x in dict.fromkeys(main.outputs) if x.dtype == FLOAT32]
    inputs = [Part("input", {}, recipe.ladder, x) for main in mains for x in floats(main.inputs)]
    return [*inputs, *parts, *(Part("output", {}, recipe.ladder, x) for x in outputs)]


def _has_state(op: Op) -> bool:
    return any(x.stored and x.stored.isVariable for x in op.inputs)


def _sums_any_number(op: Op) -> bool:
    """At a larger size than the examples had, the sum would leave its range."""
    return op.kind == "SUM" and op.output.shape.count(None) < op.inputs[0].shape.count(None)


def settled(graphs: Sequence[Subgraph], ladders: Mapping[Op, Ladder]) -> dict[Op, Ladder]:
    """Without the integer form of an op that would be slower in it, as well as less exact."""
    planned = {op for op, ladder in ladders.items() if ladder[0] in CALIBRATED}
    in_float = [op for graph in graphs for op in _better_in_float(graph, planned.intersection(graph.ops))]
    return {**ladders, **{op: ladders[op][1:] for op in in_float}}


def _better_in_float(graph: Subgraph, planned: Collection[Op]) -> set[Op]:
    if not any(op.kind in OUTPUT_AXES for op in graph.ops):
        return set()
    readers = structure.value_readers(graph)

    def is_integer(x: Tensor) -> bool:
        source = structure.moved_from(x)
        return source.producer in planned or bool(source.made_by("DEQUANTIZE"))

    def only_converts(op: Op) -> bool:
        """As when a float and an integer tensor are added up for a norm."""
        is_for_floats = not any(one in planned or one.kind == "QUANTIZE" for one in readers.get(op.output, ()))
        is_plain = op.kind not in OUTPUT_AXES and not structure.follows(op)
        return is_plain and is_for_floats and not all(map(is_integer, floats(op.inputs)))

    kept = {op for op in planned if not only_converts(op)}

    def neighbours(op: Op) -> list[Op]:
        around = [one for x in floats(op.tensors) for one in (x.producer, *readers.get(x, ()))]
        return [one for one in around if one and one in kept]

    roots = [op for op in kept if op.kind in OUTPUT_AXES or any(x.made_by("DEQUANTIZE") for x in op.inputs)]
    return set(planned) - set(reachable(roots, neighbours))
