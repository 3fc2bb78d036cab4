"""`validate` and `run`."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import tensorflow as tf

from tfops import structure
from tfops._internals import eager_mode
from tfops.graph.errors import explain
from tfops.graph.graph import layouts
from tfops.graph.state import as_array
from tfops.runtimes import catalogue
from tfops.runtimes.catalogue import DEFAULT_TIMEOUT
from tfops.runtimes.protocol import Runtime
from tfops.runtimes.session import Session
from tfops.savedmodel.tracing import as_arguments
from tfops.structure import Nest
from tfops.validation.cases import given_cases, unusable
from tfops.validation.reference import Reference
from tfops.validation.repeatability import rewinding
from tfops.validation.report import Report
from tfops.validation.result import Result
from tfops.validation.schedule import all_cases
from tfops.validation.subject import Subject, as_graph
from tfops.validation.trial import Trial, check_gradients, check_outputs
from tfops.validation.verdict import make_report


@eager_mode()
def validate(
    subject: Subject,
    *inputs: Nest,
    kwargs: Mapping[str, Nest] | None = None,
    reference: Callable[..., Nest] | None = None,
    expected: Nest = None,
    runtimes: str | Runtime | Iterable[str | Runtime] | None = None,
    expect_ops: str | Iterable[str] = (),
    dynamic: bool | Sequence[Nest] = False,
    gradients: bool = False,
    extremes: bool = False,
    rtol: float | None = None,
    atol: float | None = None,
    seed: int = 0,
    timeout: float = DEFAULT_TIMEOUT,
    locate: bool = True,
    tags: str | Iterable[str] | None = None,
    allow_unsafe: bool = False,
) -> Report:
    """Run `subject` in several runtimes, and report whether they all compute the same thing.

    Args:
        subject: A function, a Keras model, a `Graph`, a `GraphDef` or the path of a model.
        inputs: Arrays or specs. For a graph, in placeholder order or as one dict by name. The rest are generated.
        kwargs: Keyword arguments for the subject and the reference: arrays, specs and Python constants.
        reference: A function of NumPy arrays, or a `torch.nn.Module`, that gives the right answer.
        expected: The right answer itself. With neither, the v1 session is the reference.
        runtimes: Names, `"all"`, or objects that follow `tfops.runtimes.Runtime`. By default, TensorFlow's five.
        expect_ops: Node types that must be in the graph.
        dynamic: True builds the graph with unknown sizes. A list of input tuples frees the sizes that differ among
            them, and feeds it each. With `kwargs`, each is a dict of those, or a pair of a tuple and a dict.
        gradients: Also compare the gradients for the floating inputs, in the runtimes that have them.
        extremes: Also feed NaN, infinities, ties and the limits of integers.
        rtol: A fixed relative tolerance for floats. By default, the graph's own rounding noise is allowed.
        atol: A fixed absolute tolerance for floats.
        seed: Seeds the generated inputs.
        timeout: Seconds allowed for a run in the session, or a conversion and run in a converter.
        locate: After a mismatch or a refusal, look for the node and the submodule at fault.
        tags: The tags of the meta graph to check, in a SavedModel that has several.
        allow_unsafe: Run a stored graph even if it touches files or calls Python.
    """
    _check_options(reference, expected, rtol, atol, timeout)
    chosen, required = catalogue.choose(runtimes, timeout, is_callable=callable(subject))
    inputs = as_arguments(subject, inputs, kwargs)
    calls: list[Sequence[Nest]] = [inputs]
    if not isinstance(dynamic, bool):
        calls += [as_arguments(subject, *structure.unpacked(call, has_keywords=bool(kwargs))) for call in dynamic]
    is_dynamic = dynamic is not False
    try:
        graph = as_graph(subject, calls, dynamic=is_dynamic, allow_unsafe=allow_unsafe, tags=tags, expected=expected)
    except Exception as error:
        if not (callable(subject) and tags is None and _runs_eagerly(subject, inputs)):
            raise
        return _untraceable(chosen, error, is_dynamic)

    random, session = np.random.default_rng(seed), Session(timeout)
    given = given_cases(graph, calls, session, random, reference, dynamic=is_dynamic, may_round=True)
    graph = given.graph
    right = None if reference is None else Reference(reference, graph)
    cases, skipped = all_cases(given, session, right, seed, extremes=extremes, is_recorded=expected is not None)
    trial = Trial(graph, cases, session, list(chosen.values()), right, expected, rtol, atol, given.generated, gradients)

    forward = check_outputs(trial)
    of_session = forward.runs.get(session.name)
    needs_no_input = not (graph.inputs or callable(subject))
    if of_session and of_session.failure == "error" and not of_session.outputs and (given.generated or needs_no_input):
        raise unusable(given.generated_shapes, of_session.reason)
    backward = check_gradients(trial, forward, random)

    report = make_report(trial, forward, backward, _replay_options(rtol, atol, timeout, allow_unsafe), locate=locate)
    op_types = graph.op_types
    left_out = [name for name in catalogue.NAMES if name not in catalogue.TENSORFLOW] if runtimes is None else []
    return replace(
        report,
        notes=[*given.notes(seed), *skipped, *report.notes],
        missing_ops=[op for op in ([expect_ops] if isinstance(expect_ops, str) else expect_ops) if op not in op_types],
        required=frozenset(required),
        not_run={**report.not_run, **dict.fromkeys(left_out, "not asked for")},
    )


@eager_mode()
def run(
    subject: Subject,
    *inputs: Nest,
    kwargs: Mapping[str, Nest] | None = None,
    runtime: str | Runtime = "session",
    seed: int = 0,
    timeout: float = DEFAULT_TIMEOUT,
    tags: str | Iterable[str] | None = None,
    allow_unsafe: bool = False,
) -> Nest:
    """One runtime's outputs, as a nest of NumPy arrays. The arguments are those of `validate`."""
    _check_options(None, None, None, None, timeout)
    chosen = catalogue.resolve(runtime, timeout)
    inputs = as_arguments(subject, inputs, kwargs)
    graph = as_graph(subject, [inputs], dynamic=False, allow_unsafe=allow_unsafe, tags=tags)
    # There is no report in which to say that an input was rounded.
    random = np.random.default_rng(seed)
    given = given_cases(graph, [inputs], Session(timeout), random, None, dynamic=False, may_round=False)
    graph = given.graph
    with rewinding(graph):
        outputs = chosen.load(graph)(given.cases[0].inputs)
    if missing := [key for key in graph.outputs if key not in outputs]:
        raise RuntimeError(f"{chosen.name} did not return the outputs {missing}")
    return structure.map_leaves(lambda key: as_array(outputs[key]), layouts(graph)[1])


def _untraceable(runtimes: Iterable[str], error: Exception, is_dynamic: bool) -> Report:
    how = " with unknown sizes" if is_dynamic else ""
    failure = Result("error", f"it cannot be traced{how}: {explain(error)}")
    return Report(dict.fromkeys([name for name in runtimes if name != "eager"] or runtimes, failure), "nothing")


def _replay_options(rtol: float | None, atol: float | None, timeout: float, allow_unsafe: bool) -> list[str]:
    options = [f"--{name}={value}" for name, value in {"rtol": rtol, "atol": atol}.items() if value is not None]
    if timeout != DEFAULT_TIMEOUT:
        options.append(f"--timeout={timeout}")
    if allow_unsafe:
        options.append("--allow-unsafe")
    return options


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
        args, kwargs = structure.plain_arguments(structure.map_leaves(tf.convert_to_tensor, tuple(inputs)))
        outputs = function(*args, **kwargs)
        return bool(structure.leaves(structure.map_leaves(tf.convert_to_tensor, outputs)))
    except Exception:
        return False
