"""`validate` and `run`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import tensorflow as tf

from tfops._internals import eager_mode
from tfops.base import structure
from tfops.base.arrays import as_array
from tfops.base.calls import Call, read_calls
from tfops.base.errors import explain
from tfops.base.progress import showing
from tfops.base.structure import Nest
from tfops.graph.graph import layouts
from tfops.runtimes.protocol import DEFAULT_TIMEOUT, Runtime, needs_python
from tfops.savedmodel.signatures import Signature
from tfops.validation import catalogue, joint, pipeline, signatures
from tfops.validation.catalogue import Choice
from tfops.validation.options import Options
from tfops.validation.pipeline import Examination
from tfops.validation.repeatability import rewinding
from tfops.validation.report.report import Report
from tfops.validation.report.result import Result
from tfops.validation.signatures import Part
from tfops.validation.subject import Subject


@eager_mode()
def validate(
    subject: Subject | Mapping[str, Signature],
    *inputs: Nest,
    kwargs: Mapping[str, Nest] | None = None,
    reference: Callable[..., Nest] | None = None,
    expected: Nest = None,
    runtimes: Choice | Iterable[Choice] | None = None,
    target: str = "cpu",
    expect_ops: str | Iterable[str] = (),
    dynamic: bool | Sequence[Nest] = False,
    gradients: bool = False,
    extremes: bool = False,
    rtol: float | None = None,
    atol: float | None = None,
    min_snr: float | None = None,
    seed: int = 0,
    timeout: float = DEFAULT_TIMEOUT,
    locate: bool = True,
    tags: str | Iterable[str] | None = None,
    signature: str | None = None,
    allow_unsafe: bool = False,
) -> Report:
    """Run `subject` in several runtimes, and report whether they all compute the same thing.

    Args:
        subject: A function, a Keras model, a `Graph`, a `GraphDef`, a model's path, or a dict of `tfops.Signature`.
        inputs: Arrays or specs. For a graph, in placeholder order or as one dict by name. The rest are generated.
        kwargs: Keyword arguments for the subject and the reference: arrays, specs and Python constants.
        reference: A function of NumPy arrays, or a `torch.nn.Module`, that gives the right answer.
        expected: The right answer itself. With neither, the v1 session is the reference.
        runtimes: Names, `"all"`, paths of .tflite, .onnx or .xml files made from the subject, or objects that follow
            `tfops.runtimes.Runtime`. By default, TensorFlow's five.
        target: Where "litert" and .tflite files run: "cpu", "gpu", "web" or "micro". With a device, the default
            runtime is "litert".
        expect_ops: Node types that must be in the graph.
        dynamic: True builds the graph with unknown sizes. A list of examples frees the sizes that differ among them,
            and feeds it each. Each is a tuple of the inputs, a dict of the `kwargs`, or a pair of both.
        gradients: Also compare the gradients for the floating inputs, in the runtimes that have them.
        extremes: Also feed NaN, infinities, ties and the limits of integers.
        rtol: A fixed relative tolerance for floats. By default, the graph's own rounding noise is allowed.
        atol: A fixed absolute tolerance for floats.
        min_snr: The signal-to-noise ratio in decibels that each output of a quantised file needs, and twice what each
            channel needs. By default 6, and 30 for float16.
        seed: Seeds the generated inputs.
        timeout: Seconds allowed for a run in the session, or a conversion and run in a converter.
        locate: After a mismatch or a refusal, look for the node and the submodule at fault.
        tags: The tags of the meta graph to check, in a SavedModel that has several.
        signature: The key of a SavedModel's signature, or "all". By default `serving_default`, or all if it has none.
        allow_unsafe: Run a stored graph even if it touches files or calls Python.

    >>> report = tfops.validate(tf.sin, tf.TensorSpec([2, 3]), reference=np.sin, runtimes=["session", "xla"])
    >>> report.ok, report.results["xla"].status
    (True, 'match')
    """
    target = catalogue.target_among(runtimes, target)
    options = Options(**Options.among(locals()))
    if options.is_for_device:
        runtimes = catalogue.for_device(runtimes, target)
    is_callable = callable(subject) or isinstance(subject, Mapping)
    chosen, required = catalogue.choose(runtimes, timeout, target, is_callable=is_callable)
    rng = np.random.default_rng(seed)
    with showing("validating"):
        parts = signatures.parts_of(subject, inputs, kwargs, dynamic, options)
        report = joint.report_on({part.key: _examine(part, chosen, rng) for part in parts}, rng, required)
    left_out = [name for name in catalogue.NAMES if name not in catalogue.TENSORFLOW] if runtimes is None else []
    return replace(report, not_run={**report.not_run, **dict.fromkeys(left_out, "not asked for")})


def _examine(part: Part, runtimes: Mapping[str, Runtime], rng: np.random.Generator) -> Examination | Report:
    """Or a report on why it cannot be run."""
    subject, options = part.subject, part.options
    calls = pipeline.marked(subject, part.calls)
    try:
        graph = part.marked(pipeline.read_graph(subject, calls, options))
    except Exception as error:
        if not (callable(subject) and options.tags is None and _runs_eagerly(subject, calls.first)):
            raise
        return _untraceable(runtimes, error, calls.is_dynamic)
    with signatures.naming(part.key):
        examples = pipeline.complete_calls(graph, calls, runtimes.values(), options, rng)
        return pipeline.examine(examples, runtimes, options)


@eager_mode()
def run(
    subject: Subject,
    *inputs: Nest,
    kwargs: Mapping[str, Nest] | None = None,
    runtime: Choice | None = None,
    target: str = "cpu",
    seed: int = 0,
    timeout: float = DEFAULT_TIMEOUT,
    tags: str | Iterable[str] | None = None,
    allow_unsafe: bool = False,
) -> Nest:
    """Run `subject` in one runtime, and return its result with a NumPy array for each tensor.

    `runtime` is one of the `runtimes` that `validate` takes: by default "session", or "litert" for a device.
    The other arguments are those of `validate`.

    >>> tfops.run(tf.square, np.float32([2, 3]), runtime="xla").tolist()
    [4.0, 9.0]
    """
    target = catalogue.target_among(runtime, target)
    options = Options(**Options.among(locals()))
    if options.is_for_device:
        (runtime,) = catalogue.for_device(runtime, target)
    chosen = catalogue.resolve("session" if runtime is None else runtime, timeout, target)
    calls = pipeline.marked(subject, read_calls(inputs, kwargs))
    graph = pipeline.read_graph(subject, calls, options)
    # There is no report in which to say that an input was rounded.
    examples = pipeline.complete_calls(graph, calls, [chosen], options, np.random.default_rng(seed), may_round=False)
    graph = examples.graph
    with rewinding(graph):
        outputs = chosen.load(graph)(examples.cases[0].inputs)
    if missing := [key for key in graph.outputs if key not in outputs]:
        raise RuntimeError(f"{chosen.name} did not return the outputs {missing}")
    return structure.map_leaves(lambda key: as_array(outputs[key]), layouts(graph)[1])


def _untraceable(runtimes: Mapping[str, Runtime], error: Exception, is_dynamic: bool) -> Report:
    how = " with unknown sizes" if is_dynamic else ""
    failure = Result("error", f"it cannot be traced{how}: {explain(error)}")
    need_trace = [name for name, runtime in runtimes.items() if not needs_python(runtime)]
    return Report(dict.fromkeys(need_trace or runtimes, failure), "nothing")


def _runs_eagerly(function: Callable[..., Nest], call: Call) -> bool:
    """A function that runs but cannot be traced is a finding to report. One that does neither is a mistake."""
    try:
        args, kwargs = structure.plain_arguments(call.map_leaves(tf.convert_to_tensor).arguments)
        outputs = function(*args, **kwargs)
        return bool(structure.leaves(structure.map_leaves(tf.convert_to_tensor, outputs)))
    except Exception:
        return False
