"""Whether inputs that tfops made up lie in a graph's domain. Outside it, runtimes may differ and none is wrong."""

import itertools
import re
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tfops.base.arrays import Array, Arrays, has_nan_or_overflow, is_inexact, widened
from tfops.base.errors import explain
from tfops.base.progress import show_count
from tfops.compare.tolerance import MASK_FILL
from tfops.graph import Graph
from tfops.graph.dataflow import downstream_of, inside_v1_control_flow, with_outputs
from tfops.graph.frozen import FrozenGraph
from tfops.graph.nodes import Index, NodeDef, data_inputs, describe, make_node, node_name
from tfops.runtimes.protocol import Runtime
from tfops.synthetic.usage import hides_nan, integer_type

# Where an input underflows to zero, these give minus infinity or a tie, in some runtimes and not in others.
_SENSITIVE_TO_ZERO = re.compile(r"Log|TopK.*")
_PRODUCTS = re.compile(r".*MatMul.*|Einsum|.*Conv.*")
_RANKS = re.compile(r"TopKV2|Arg(Max|Min)")
# Their results can be larger than what they are given.
_GROWING = re.compile(rf"{_PRODUCTS.pattern}|Sub|SquaredDifference|Tile|BroadcastTo|(Resource)?Gather.*|Resize.*")


class Domain:
    """`first` are inputs that are taken to be inside. `ask_reference` gives the right outputs, or raises."""

    def __init__(
        self, frozen: FrozenGraph, first: Arrays, session: Runtime, ask_reference: Callable[[Arrays], Arrays] | None
    ) -> None:
        self._session, self._ask_reference = session, ask_reference
        self._outputs = {key: spec.name for key, spec in frozen.outputs.items()}
        index = frozen.flat_index
        hidden = inside_v1_control_flow(index)
        self._watched = [
            (node, tensor)
            for node in index.nodes.values()
            for tensor in data_inputs(node)
            if (hides_nan(node) or _SENSITIVE_TO_ZERO.fullmatch(node.op) or integer_type(node))
            and index.dtype(tensor).is_floating
            and node_name(tensor) not in hidden
        ]
        varying = downstream_of(index, [spec.name for spec in frozen.inputs.values()])
        visible = [node for name, node in index.nodes.items() if f"{name}:0" in varying and name not in hidden]
        products = downstream_of(index, [f"{node.name}:0" for node in visible if _PRODUCTS.fullmatch(node.op)])
        self._rankings = [node for node in visible if _RANKS.fullmatch(node.op) and f"{node.name}:0" in products]
        counters = [_counter(index, node) for node in visible if _GROWING.fullmatch(node.op)]
        self._counts = [f"{node.name}:0" for node in counters]
        watched = [tensor for _, tensor in self._watched]
        watched += [tensor for node in self._rankings for tensor in data_inputs(node)]
        self._graph = Graph(with_outputs(frozen, [*self._outputs.values(), *watched, *self._counts], counters))
        self._answers: list[tuple[Arrays, Arrays]] = []
        self._tries = itertools.count(1)
        self._is_stateful = frozen.is_stateful
        self._runner = session.load(self._graph)
        tensors, answer = self._runner(first), self._answer(first)
        # A problem that the first inputs already have cannot be blamed on more extreme ones.
        self._usual = set(self._findings(tensors, answer))
        self._degenerate_at_first = self._degenerate_outputs(tensors, answer)
        self._nan_at_first = {key for source, key in self._usual if source == "reference"}
        self.first_is_degenerate = False
        """Whether a right output that was empty or NaN at first has been seen to have values for other inputs."""

    def answer_for(self, inputs: Arrays) -> Arrays | None:
        """The reference's outputs, if it has been asked for these very arrays."""
        asked = (answer for before, answer in self._answers if all(before[key] is inputs[key] for key in inputs))
        return next(asked, None)

    def largest_tensor(self, inputs: Arrays) -> int:
        """How many values the graph holds in one tensor for these inputs, roughly. 0 if it refuses them."""
        try:
            tensors = self._run(inputs)
        except tf.errors.OpError:
            return 0
        sizes = [array.size for array in (*inputs.values(), *(tensors[name] for name in self._outputs.values()))]
        return max(*sizes, *(int(tensors[name]) for name in self._counts))

    def refusal_of_sizes(self, inputs: Arrays) -> str | None:
        """Like `refusal`, for inputs that differ from the first in size. Accepted ones update what counts as usual."""
        refusal, tensors, answer = self._try(inputs)
        if refusal is None:
            self._usual &= self._findings(tensors, answer).keys()
            self.first_is_degenerate |= bool(self._degenerate_at_first - self._degenerate_outputs(tensors, answer))
        return refusal

    def refusal(self, inputs: Arrays) -> str | None:
        """What the session or the reference raises for these inputs, if anything."""
        return self._try(inputs)[0]

    def problem(self, inputs: Arrays, *, may_overflow: bool) -> str | None:
        """The refusal, or else where these inputs lead to NaN, an overflow or a cast out of range.

        Unless they are so large that it `may_overflow`, a graph that gives NaN where the reference does not is wrong.
        """
        refusal, tensors, answer = self._try(inputs)
        if refusal:
            return refusal
        by_source = {at[0]: text for at, text in self._findings(tensors, answer).items() if at not in self._usual}
        if not may_overflow:
            by_source.pop("underflow", None)  # With small inputs, only a mask can have caused it.
        if self._ask_reference and "output" in by_source and "reference" not in by_source and not may_overflow:
            return None
        if not by_source and self._ask_reference:
            self.first_is_degenerate |= bool(self._nan_at_first - self._degenerate_outputs(tensors, answer))
        return next(iter(by_source.values()), None)

    def _answer(self, inputs: Arrays) -> Arrays:
        if self._ask_reference and self.answer_for(inputs) is None:
            self._answers.append((inputs, self._ask_reference(inputs)))
        return self.answer_for(inputs) or {}

    def _run(self, inputs: Arrays) -> Arrays:
        show_count(f"{next(self._tries)} sets tried")
        if self._is_stateful:
            self._runner = self._session.load(self._graph)
        return self._runner(inputs)

    def _try(self, inputs: Arrays) -> tuple[str | None, Arrays, Arrays]:
        """What was raised, or else the watched tensors and the reference's outputs."""
        try:
            tensors = self._run(inputs)
        except TimeoutError:
            raise
        except Exception as error:
            return f"the session raised: {explain(error)}", {}, {}
        try:
            answer = self._answer(inputs)
        except Exception as error:
            return f"the reference raised: {explain(error)}", {}, {}
        return None, tensors, answer

    def _degenerate_outputs(self, tensors: Arrays, answer: Arrays) -> set[str]:
        right = {key: answer.get(key, tensors[tensor]) for key, tensor in self._outputs.items()}
        return {key for key, array in right.items() if not array.size or has_nan_or_overflow(array)}

    def _findings(self, tensors: Arrays, answer: Arrays) -> dict[tuple[str, str], str]:
        found = {}
        for key, tensor in self._outputs.items():
            if key in answer and has_nan_or_overflow(answer[key]):
                found["reference", key] = "the reference gives NaN or overflows"
            if has_nan_or_overflow(tensors[tensor]):
                found["output", key] = "the graph gives NaN or overflows"
            if any(_has_minus_infinity(array) for array in (answer.get(key, tensors[tensor]), tensors[tensor])):
                found["underflow", key] = "an output underflows to minus infinity"
        for node, tensor in self._watched:
            values = widened(tensors[tensor])
            if dtype := integer_type(node):
                if not np.all((values > dtype.min - 1.0) & (values < dtype.max + 1.0)):
                    found["node", node.name] = f"node {describe(node)} gets values outside {dtype.name}"
            elif hides_nan(node) and np.isnan(values).any():
                found["node", node.name] = f"node {describe(node)} gets NaN"
            if _SENSITIVE_TO_ZERO.fullmatch(node.op) and np.any(np.abs(values) < np.finfo(np.float32).tiny):
                found["underflow", node.name] = f"node {describe(node)} gets values that underflow"
        for node in self._rankings:
            if _has_ties(node, *(tensors[tensor] for tensor in data_inputs(node))):
                found["tie", node.name] = f"node {describe(node)} gets a tie, which rounding may break either way"
        return found


def _counter(index: Index, node: NodeDef) -> NodeDef:
    tensor = f"{node.name}:0"
    return make_node(f"tfops_count/{node.name}", "Size", [tensor], T=index.dtype(tensor), out_type=tf.int64)


def _has_ties(node: NodeDef, values: Array, second_input: Array) -> bool:
    """Among the values that are picked and the next one. Zeros and a mask's fill are equal in every runtime."""
    if not is_inexact(values) or not values.size:
        return False
    axis, count = (-1, int(second_input)) if node.op == "TopKV2" else (int(second_input), 1)
    values = np.moveaxis(widened(values), axis, -1)
    best = np.sort(values if node.op == "ArgMin" else -values)[..., : count + 1]
    is_rounded = (best != 0) & (np.abs(best) < MASK_FILL)
    return bool(np.any((best[..., 1:] == best[..., :-1]) & is_rounded[..., 1:]))


def _has_minus_infinity(array: Array) -> bool:
    return is_inexact(array) and bool(np.any(widened(array).real == -np.inf))
