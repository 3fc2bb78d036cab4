"""`validate` and `run`."""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import tensorflow as tf

from tfops import structure
from tfops._internals import eager_mode
from tfops.graph.errors import explain
from tfops.graph.graph import layouts
from tfops.graph.state import as_array
from tfops.runtimes import catalogue
from tfops.runtimes.catalogue import DEFAULT_TIMEOUT
from tfops.runtimes.protocol import Runtime, can_be_stopped
from tfops.runtimes.session import Session
from tfops.structure import Nest
from tfops.validation.repeatability import rewinding
from tfops.validation.replay import Replay
from tfops.validation.report import Report, Result
from tfops.validation.subject import Subject, as_graph, make_feeds, spell_shapes, unusable
from tfops.validation.tolerance import Tolerances
from tfops.validation.trial import Trial

_NOT_STARTED = Result("timeout", "not started: the session timed out, and this runtime could not be stopped")


@eager_mode()
def validate(
    subject: Subject,
    *inputs: Nest,
    reference: Callable[..., Nest] | None = None,
    expected: Nest = None,
    runtimes: str | Runtime | Iterable[str | Runtime] | None = None,
    expect_ops: str | Iterable[str] = (),
    dynamic: bool | Sequence[Nest] = False,
    gradients: bool = False,
    rtol: float | None = None,
    atol: float | None = None,
    seed: int = 0,
    timeout: float = DEFAULT_TIMEOUT,
    locate: bool = True,
    allow_unsafe: bool = False,
) -> Report:
    """Run `subject` in several runtimes, and report whether they all compute the same thing.

    Args:
        subject: A function, a Keras model, a `Graph`, a `GraphDef` or the path of a model.
        inputs: Arrays or specs. For a graph, in placeholder order or as one dict by name. The rest are generated.
        reference: A function of NumPy arrays, or a `torch.nn.Module`, that gives the right answer.
        expected: The right answer itself. With neither, the v1 session is the reference.
        runtimes: Names, `"all"`, or objects that follow `tfops.runtimes.Runtime`. By default, TensorFlow's five.
        expect_ops: Node types that must be in the graph.
        dynamic: True builds the graph with unknown sizes. A list of input tuples also feeds it each of those.
        gradients: Also compare the gradients for the floating inputs, in the runtimes that have them.
        rtol: Relative tolerance for floats. By default exact where data is only moved, else set by the dtype.
        atol: Absolute tolerance for floats, likewise.
        seed: Seeds the generated inputs.
        timeout: Seconds allowed for a run in the session, or a conversion and run in a converter.
        locate: After a mismatch or a refusal, bisect the graph for the node at fault.
        allow_unsafe: Run a stored graph even if it touches files or calls Python.
    """
    _check_options(reference, expected, rtol, atol, timeout)
    chosen, required = catalogue.choose(runtimes, timeout, is_callable=callable(subject))
    further = (
        [] if isinstance(dynamic, bool) else [call if isinstance(call, tuple | list) else (call,) for call in dynamic]
    )
    is_dynamic = dynamic is not False
    try:
        graph = as_graph(subject, inputs, dynamic=is_dynamic, allow_unsafe=allow_unsafe, expected=expected)
    except Exception as error:
        if not (callable(subject) and _runs_eagerly(subject, inputs)):
            raise
        failure = Result("error", f"it cannot be traced{' with unknown sizes' * is_dynamic}: {explain(error)}")
        return Report(dict.fromkeys([name for name in chosen if name != "eager"] or chosen, failure), "nothing")

    random, session = np.random.default_rng(seed), Session(timeout)
    graph, feeds, generated = make_feeds(graph, [inputs, *further], dynamic=is_dynamic, random=random, timeout=timeout)
    tolerances = Tolerances(graph.program.flat_index, rtol, atol, recorded=expected is not None)
    trial = Trial(graph, feeds, session, tolerances, random)
    trial.expect(expected, reference, gradients=gradients)

    results: dict[str, Result] = {}
    if trial.lacks_answers or "session" in chosen:
        results["session"] = first = trial.judge(session, find_node=locate)
        if first.status == "error" and not trial.has_run and (generated or not (graph.inputs or callable(subject))):
            raise unusable(generated, first.reason or "")
        if first.is_reference and "session" not in chosen:
            del results["session"]
    session_hangs = any(result.status == "timeout" for result in results.values())
    for name, runtime in chosen.items():
        if name != "session":
            cannot_be_stopped = session_hangs and not can_be_stopped(runtime)
            results[name] = _NOT_STARTED if cannot_be_stopped else trial.judge(runtime, find_node=locate)

    notes = [f"generated from seed {seed}: {spell_shapes(generated)}"] if generated else []
    answer, first_answer = trial.failed_case.outputs, trial.cases[0].outputs
    options = [f"--{name}={value}" for name, value in {"rtol": rtol, "atol": atol}.items() if value is not None]
    options += [f"--timeout={timeout}"] * (timeout != DEFAULT_TIMEOUT) + ["--allow-unsafe"] * allow_unsafe
    recorded = answer.values if answer and not answer.runtime else None
    op_types = graph.op_types
    return Report(
        results,
        "the expected outputs" if expected is not None else (first_answer and first_answer.runtime) or "the reference",
        [*notes, *trial.notes()],
        missing_ops=[op for op in ([expect_ops] if isinstance(expect_ops, str) else expect_ops) if op not in op_types],
        required=frozenset(required),
        _replay=Replay(graph, trial.failed_case.inputs, recorded, options),
    )


@eager_mode()
def run(
    subject: Subject,
    *inputs: Nest,
    runtime: str | Runtime = "session",
    seed: int = 0,
    timeout: float = DEFAULT_TIMEOUT,
    allow_unsafe: bool = False,
) -> Nest:
    """One runtime's outputs, as a nest of NumPy arrays. The arguments are those of `validate`."""
    _check_options(None, None, None, None, timeout)
    chosen = catalogue.resolve(runtime, timeout)
    graph = as_graph(subject, inputs, dynamic=False, allow_unsafe=allow_unsafe)
    graph, (feeds,), _ = make_feeds(graph, [inputs], dynamic=False, random=np.random.default_rng(seed), timeout=timeout)
    with rewinding(graph):
        outputs = chosen.load(graph)(feeds)
    if missing := [key for key in graph.outputs if key not in outputs]:
        raise RuntimeError(f"{chosen.name} did not return the outputs {missing}")
    return structure.map_leaves(lambda key: as_array(outputs[key]), layouts(graph)[1])


def _check_options(reference: object, expected: Nest, rtol: float | None, atol: float | None, timeout: float) -> None:
    if reference is not None and expected is not None:
        raise ValueError("give reference or expected, not both")
    if reference is not None and not callable(reference):
        raise TypeError(
            f"reference must be callable, got {type(reference).__name__}; pass recorded outputs as expected"
        )
    for name, value in {"rtol": rtol, "atol": atol}.items():
        if value is not None and not 0 <= value < math.inf:
            raise ValueError(f"{name} must be a finite number, 0 or more, got {value}")
    if not timeout > 0:
        raise ValueError(f"timeout must be more than 0 seconds, got {timeout}")


def _runs_eagerly(function: Callable[..., Nest], inputs: Sequence[Nest]) -> bool:
    """A function that runs but cannot be traced is a finding to report. One that does neither is a mistake."""
    try:
        outputs = function(*structure.map_leaves(tf.convert_to_tensor, tuple(inputs)))
        return bool(structure.leaves(structure.map_leaves(tf.convert_to_tensor, outputs)))
    except Exception:
        return False
