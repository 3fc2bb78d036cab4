"""One graph with its inputs and right answers, against which each runtime is judged in turn."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from tfops import structure
from tfops.graph import Graph
from tfops.graph.effects import state_writer
from tfops.graph.errors import CrashError, UnavailableError, UnsupportedError, explain
from tfops.graph.graph import layouts
from tfops.graph.nodes import NodeDef, describe
from tfops.graph.state import as_array
from tfops.runtimes.protocol import Arrays, DifferentiatingRuntime, GradientRunner, Runtime, can_be_bisected
from tfops.runtimes.tf2 import is_differentiable
from tfops.structure import Nest
from tfops.validation import locate, reference
from tfops.validation.compare import Mismatch, compare
from tfops.validation.generate import distinct_floats
from tfops.validation.progress import showing
from tfops.validation.repeatability import random_outputs, rewinding
from tfops.validation.report import Result, Status
from tfops.validation.tolerance import Tolerances

_STATUSES: dict[type[Exception], Status] = {
    UnsupportedError: "unsupported",
    UnavailableError: "unavailable",
    CrashError: "crash",
    TimeoutError: "timeout",
}


@dataclass
class Answer:
    values: Arrays
    runtime: str | None = None
    """The runtime that gave them, for want of a reference."""


@dataclass(eq=False)
class Case:
    inputs: Arrays
    label: str
    outputs: Answer | None = None
    nest_problem: str | None = None
    weights: Arrays | None = None
    gradients: Answer | None = None


class Trial:
    def __init__(
        self, graph: Graph, feeds: list[Arrays], session: Runtime, tolerances: Tolerances, random: np.random.Generator
    ) -> None:
        self.graph, self._session, self._tolerances, self._random = graph, session, tolerances, random
        self.cases = [Case(inputs, f" with dynamic[{n - 1}]" if n else "") for n, inputs in enumerate(feeds)]
        self.failed_case = self.cases[0]
        self.random_outputs = random_outputs(graph, feeds, session)
        self._paths = {key: structure.spell("output", at) for at, key in structure.leaves(layouts(graph)[1]).items()}
        self.has_run = False
        """Whether any runtime has got through the first case."""
        self._gradient_module: Callable[..., Nest] | None = None
        self._wants_gradients = False

    def expect(self, recorded: Nest, function: Callable[..., Nest] | None, *, gradients: bool) -> None:
        """Take the right answers from recorded outputs, for the first case, or from a reference function."""
        answers = [] if recorded is None else [recorded]
        if function is not None:
            with rewinding(self.graph):
                answers = [reference.call(function, self.graph, case.inputs) for case in self.cases]
        for case, answer in zip(self.cases, answers, strict=False):
            try:
                case.outputs = Answer(reference.arrays_by_key(self.graph, answer))
            except reference.NestMismatchError as error:
                case.nest_problem = str(error)
        self._wants_gradients = gradients
        self._gradient_module = function if reference.is_torch_module(function) else None

    @property
    def lacks_answers(self) -> bool:
        lacks_outputs = any(not (case.outputs or case.nest_problem) for case in self.cases)
        return lacks_outputs or (self._checks_gradients and self._gradient_module is None)

    @property
    def _checks_gradients(self) -> bool:
        outputs = [spec for key, spec in self.graph.outputs.items() if key not in self.random_outputs]
        sides = (self.graph.inputs.values(), outputs)
        return self._wants_gradients and all(any(is_differentiable(spec.dtype) for spec in side) for side in sides)

    def judge(self, runtime: Runtime, *, find_node: bool) -> Result:
        case = self.cases[0]
        try:
            with showing(f"running {runtime.name}"), rewinding(self.graph):
                run = runtime.load(self.graph)
                for case in self.cases:
                    if wrong := self._check_outputs(case, run(_copies(case.inputs)), runtime.name):
                        break
            if not wrong and self._checks_gradients and isinstance(runtime, DifferentiatingRuntime):
                with showing(f"running gradients in {runtime.name}"), rewinding(self.graph):
                    run_backward = runtime.load_gradients(self.graph)
                    for case in self.cases:
                        if mismatches := self._check_gradients(case, run_backward, runtime.name):
                            return Result("mismatch", mismatches=mismatches)
        except Exception as error:
            return self._failure(runtime, error, case, find_node)
        return self._mismatch(runtime, wrong, case, find_node) if wrong else self._success(runtime.name)

    def _mismatch(self, runtime: Runtime, wrong: dict[str, Mismatch], case: Case, find_node: bool) -> Result:
        self.failed_case = case
        result, program = Result("mismatch", mismatches=list(wrong.values())), self.graph.program
        if runtime == self._session or any(mismatch.actual is None for mismatch in wrong.values()):
            return result
        tensors = [program.outputs[key].name for key in wrong]
        if all(state_writer(program.flat_index, [tensor]) for tensor in tensors) and self._session_agrees(case, wrong):
            reason = f"the graph is stateful, and {runtime.name} does not keep its state as a session does"
            return _at(Result("unsupported", reason), state_writer(program.flat_index, tensors))
        if not find_node or not can_be_bisected(runtime):
            return result
        with showing(f"looking for the first node that goes wrong in {runtime.name}"):
            node = locate.first_wrong_node(program, tensors[0], case.inputs, runtime, self._session, self._tolerances)
        return _at(result, node)

    def _session_agrees(self, case: Case, keys: Iterable[str]) -> bool:
        run = self._session.load(self.graph)
        outputs = [run(earlier.inputs) for earlier in self.cases[: self.cases.index(case) + 1]][-1]
        return self._check_outputs(case, outputs, "session").keys().isdisjoint(keys)

    def _success(self, name: str) -> Result:
        if len(self.random_outputs) == len(self.graph.outputs):
            return Result("unsupported", "it ran, but the graph is random, so its values cannot be compared")
        answers = [answer for case in self.cases for answer in (case.outputs, case.gradients) if answer]
        return Result("match", is_reference=all(answer.runtime == name for answer in answers))

    def _failure(self, runtime: Runtime, error: Exception, case: Case, find_node: bool) -> Result:
        self.failed_case = case
        try:
            self.graph.program.require_protobuf_size()
        except UnsupportedError as too_large:
            if not isinstance(error, UnavailableError | TimeoutError):
                return Result("unsupported", str(too_large))
        status: Status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), "error")
        reason = explain(error)
        result = Result(status, f"{case.label.strip()}: {reason}" if case.label else reason)
        if status != "unsupported" or not find_node or not can_be_bisected(runtime):
            return result
        with showing(f"looking for the node that {runtime.name} does not support"):
            return _at(result, locate.unsupported_node(self.graph.program, reason, case.inputs, runtime))

    def _check_outputs(self, case: Case, outputs: Arrays, runtime: str) -> dict[str, Mismatch]:
        self.has_run = True
        if case.nest_problem:
            return {"": Mismatch(f"the nest{case.label}", case.nest_problem)}
        actual = {key: as_array(value) for key, value in outputs.items() if value is not None}
        if case.outputs is None and actual.keys() == self.graph.outputs.keys():
            case.outputs = Answer(actual, runtime)
            return {}
        expected = case.outputs.values if case.outputs else {}
        by_path = {self._paths[key]: value for key, value in expected.items()}
        found = {
            key: Mismatch(repr(key), "is not an output of the graph") for key in actual.keys() - self._paths.keys()
        }
        for key, spec in self.graph.outputs.items():
            path = self._paths[key] + case.label
            if key not in actual:
                found[key] = Mismatch(path, "is missing")
            elif key not in expected or key in self.random_outputs:
                continue
            elif mismatch := compare(path, expected[key], actual[key], self._tolerances.of(spec.name), by_path):
                found[key] = mismatch
        return found

    def _check_gradients(self, case: Case, run: GradientRunner, runtime: str) -> list[Mismatch]:
        if case.weights is None:
            case.weights = self._make_weights(case)
        if case.gradients is None and self._gradient_module:
            case.gradients = Answer(reference.gradients(self._gradient_module, self.graph, case.inputs, case.weights))
        actual = run(case.inputs, case.weights)
        case.gradients = case.gradients or Answer(actual, runtime)
        inputs, outputs = self.graph.inputs, [spec.name for spec in self.graph.outputs.values()]
        found = []
        for key, expected in case.gradients.values.items():
            tolerance = self._tolerances.of_gradient(inputs[key].name, outputs)
            found.append(compare(f"gradient of {key}{case.label}", expected, actual[key], tolerance, {}))
        return list(filter(None, found))

    def _make_weights(self, case: Case) -> Arrays:
        """A distinct weight for each output element, since equal ones would hide a gradient sent to the wrong place."""
        assert case.outputs
        weights = {}
        for key, spec in self.graph.outputs.items():
            if is_differentiable(spec.dtype):
                output = case.outputs.values[key]
                values = distinct_floats(output.size, spec.dtype, self._random) * (key not in self.random_outputs)
                weights[key] = values.astype(output.dtype).reshape(output.shape)
        return weights

    def notes(self) -> Iterator[str]:
        index = self.graph.program.flat_index
        for key, node in self.random_outputs.items():
            yield f"{self._paths[key]} is random because of node {describe(node)}, so it was not compared"
        if writer := state_writer(index, index.nodes):
            yield f"the graph is stateful because of node {describe(writer)}; each runtime started from the same state"
        if self.graph.has_initial_values:
            yield "the graph has no checkpoint, so its variables and tables hold their initial values"
        first = self.cases[0]
        for key, value in first.outputs.values.items() if first.outputs else ():
            if value.size and value.dtype != object and np.all(value != value):
                yield f"{self._paths[key]} is all NaN for these inputs, so its match says little"
        if self._wants_gradients and not self._checks_gradients:
            yield "there are no gradients to compare: that takes a floating input and a floating output"
        if first.gradients and first.gradients.runtime:
            yield f"gradients were compared with {first.gradients.runtime}'s; only a PyTorch reference has its own"
            for key, value in first.gradients.values.items():
                if value.size and not value.any():
                    yield f"no gradient reaches input {key!r}"


def _copies(inputs: Arrays) -> Arrays:
    """So that a runtime that writes to its inputs cannot spoil the next one's."""
    return {key: array.copy() for key, array in inputs.items()}


def _at(result: Result, node: NodeDef | None) -> Result:
    return result if node is None else replace(result, node=node.name, op=node.op)
