"""The steps of `from_torch`, in order."""

import contextlib
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import tensorflow as tf
import torch

from tfops.base import structure
from tfops.base.calls import Call, Calls, common_shape
from tfops.base.errors import Refusal
from tfops.base.progress import showing
from tfops.core.target import TENSORFLOW, Target, targeting
from tfops.frontend.calls import CallSignature
from tfops.frontend.capture.check.checking import Checker
from tfops.frontend.capture.check.op_by_op import blaming_ops
from tfops.frontend.capture.discovery import Observation
from tfops.frontend.capture.examples import Axis, Example, axes_of, read_examples, read_signature, size_at
from tfops.frontend.capture.export.exporting import failure_message
from tfops.frontend.capture.original import example_call
from tfops.frontend.capture.pytrees import Objects
from tfops.frontend.capture.refusals import RefusedOpsError, error_for, refused_by_lowerings
from tfops.frontend.capture.subject import Subject, parameters_of
from tfops.frontend.capture.tensors import SharedWeights, Tensors, stored_dtype
from tfops.frontend.capture.translate.schemas import require_overloads
from tfops.frontend.capture.variants import Captured, Capturer
from tfops.frontend.errors import ConversionError
from tfops.frontend.execute.executor import Executor
from tfops.frontend.execute.interpreter import node_name
from tfops.frontend.execute.registry import LOWERINGS, Supplied, current_lowerings
from tfops.frontend.ir import program
from tfops.frontend.ir.expressions import formula
from tfops.frontend.ir.program import Block, Mode, Program, Spec, Variant, size_symbol
from tfops.frontend.model import ConvertedModel, executor_of
from tfops.savedmodel import nest_file
from tfops.savedmodel.tracing import Traced, trace


@dataclass(frozen=True)
class Capture:
    model: ConvertedModel
    subject: Subject
    calls: Calls
    """The examples, all in the form that the model declares."""
    traced: Traced | None
    """The model's trace for the target, if there is one."""
    checker: Checker
    """For eval mode."""
    examples: Sequence[Example]
    pending_check: Callable[[], None] | None
    """It compares the model with the module, if that is wanted and has not been done."""

    def check_beside(self, other: "Capture") -> None:
        """Another signature of the same file."""
        self.checker.check_beside(self.examples[0], other.checker, other.examples[0])


def capture(
    source: Any,
    calls: Calls,
    *,
    training: bool | None,
    lowerings: Mapping[str, Callable[..., Any]] | None,
    check: bool,
    target: Target | None = None,
    shared: SharedWeights | None = None,
    check_size: Callable[[int], None] = lambda size: None,
) -> Capture:
    """With a `target` the model is for one file only, and one trace serves both the check and that file.

    The check is then left to the caller, who may first ask whether the file can be written at all.
    `shared` has the variables of the file's other signatures, and gets this one's. `check_size` is told, before the
    export, how many bytes of parameters the module has been seen to use.
    """
    supplied = _read_lowerings(lowerings or {})
    if training and isinstance(source, torch.export.ExportedProgram):
        raise ConversionError("an ExportedProgram has one mode only: for training=True, pass the module itself")
    calls = replace(calls, first=example_call(source, calls.first))
    parameters = parameters_of(source)
    if calls.has_images and isinstance(source, torch.export.ExportedProgram):
        source = source.module()  # It is exported again, with the steps around it.
    keywords = _own_training(source, parameters[: len(calls.first.args)]) | dict(calls.first.kwargs)
    objects = Objects.among(calls.first, parameters)
    signature = read_signature(parameters, objects.as_nests(Call(calls.first.args, keywords)))
    signature = replace(signature, as_nests=objects.as_nests) if objects.forms else signature
    examples = read_examples(signature, calls)
    first, *others = (Call.from_arguments(structure.unflatten(signature.layout, example)) for example in examples)
    calls = replace(calls, first=first, others=tuple(others))

    subject = Subject(source, signature, objects, calls.images, calls.channels_last_outputs)
    modes = [False, True] if training else [False]
    lacks_training_mode = False
    if subject.program is None:
        with showing("running the module"):
            seen = subject.discover(examples, modes)
            _refuse_own_seed([one for observations in seen.values() for one in observations])
            check_size(sum({id(x): x.nbytes for one in seen[False] for x in one.parameters.values()}.values()))
            lacks_training_mode = training is None and _trains_otherwise(subject, examples, seen[False])
    if target:
        require_overloads(target.lowerings)
        subject.traces_backward = target.needs_gradients
        # An op that only this target lowers is kept whole, so that lowering has to serve in the check too.
        supplied = {op: entry for op, entry in target.lowerings.items() if op not in LOWERINGS} | supplied

    def attempt() -> Capture:
        tensors, captures = Tensors(subject, is_for_converter=bool(target and not target.needs_gradients)), {}

        def refused_in(block: Block) -> list[Refusal]:
            return refused_by_lowerings(block, list(examples[0]), tensors, supplied, target or TENSORFLOW)

        for mode in modes:
            capturer = Capturer(subject, tensors, current_lowerings(supplied), mode)
            try:
                _cover(capturer, examples, frees_all=calls.is_dynamic and not calls.others)
            except RefusedOpsError as error:
                raise error_for([*error.refusals, *refused_in(error.block)]) from None
            captures[mode] = capturer.variants
        with showing("building the Keras model"):
            built = _program(signature, examples[0], tensors, list(captures.values()), supplied)
            built = replace(built, lacks_training_mode=lacks_training_mode)
            built, borrowed = shared.borrow(built, tensors) if shared else (built, {})
            model = ConvertedModel(
                built, supplied, tensors.initial_values(built), borrowed=borrowed, name=_name_of(source)
            )
            executor_of(model).signature = signature
            if shared:
                shared.lend(executor_of(model), tensors)
            try:
                traced = _trace(model, subject, modes, target)
            except ConversionError as error:
                blocks = [variant.block for mode in built.modes for variant in mode.variants]
                if refusals := list(dict.fromkeys(refusal for block in blocks for refusal in refused_in(block))):
                    raise error_for(refusals) from error.__cause__
                raise

        def compare() -> None:
            for mode in modes if check else ():
                Checker(subject, executor_of(model), tensors, mode, traced).check(examples)

        in_eval = Checker(subject, executor_of(model), tensors, False)
        if target and not may_try_again():
            return Capture(model, subject, calls, traced, in_eval, examples, compare if check else None)
        compare()
        return Capture(model, subject, calls, traced, in_eval, examples, None)

    def may_try_again() -> bool:
        return subject.has_custom_backward and subject.traces_backward

    try:
        return attempt()
    except ConversionError:
        if not may_try_again():
            raise
    subject.traces_backward = False  # The forward pass may do without it.
    return attempt()


def _read_lowerings(lowerings: Mapping[str, Callable[..., Any]]) -> dict[str, Supplied]:
    supplied: dict[str, Supplied] = {str(op): function for op, function in lowerings.items()}
    for op, function in supplied.items():
        if op.count(".") < 2 or not callable(function):
            raise TypeError(f'lowerings must map the name of an overload, like "aten.foo.default", to a function: {op}')
    return supplied


def _trace(model: ConvertedModel, subject: Subject, modes: Sequence[bool], target: Target | None) -> Traced | None:
    """A lowering may refuse an argument, which must not wait for the first call."""
    executor, traced = executor_of(model), None
    with blaming_ops():
        if target is None:
            for mode in modes:
                executor.traced(mode, None)
        else:
            try:
                with targeting(target):
                    traced = trace(model, ())
            except Exception:
                executor.traced(False, None, target)  # Keras has reworded the error, which no longer tells its node.
                raise
        for mode in modes if subject.has_custom_backward and subject.traces_backward else ():
            _trace_gradients(executor, mode)
    return traced


def _own_training(source: Any, given: Sequence[str]) -> dict[str, bool]:
    """The default of the module's own argument `training`, so that no call takes another value of it for Keras's."""
    function = source.forward if isinstance(source, torch.nn.Module) else source
    with contextlib.suppress(KeyError, TypeError, ValueError):
        default = inspect.signature(function).parameters["training"].default
        if "training" not in given and (default is None or isinstance(default, bool)):
            return {"training": default}  # type: ignore[dict-item]
    return {}


def _refuse_own_seed(observations: Sequence[Observation]) -> None:
    if any(seen.sets_seed for seen in observations):
        raise ConversionError(
            "the module seeds PyTorch's random generator and draws from it, which TensorFlow cannot repeat. "
            "Draw those numbers once and keep them in a buffer, or pass them as an input."
        )


def _trains_otherwise(subject: Subject, examples: Sequence[Example], in_eval: Sequence[Observation]) -> bool:
    try:
        pairs = zip(examples, in_eval, strict=True)
        if any(_differs(subject.observe(example, training=True), seen) for example, seen in pairs):
            return True
        return _differs(*(subject.observe(examples[0], training, with_gradients=True) for training in (True, False)))
    except ConversionError:
        return True


def _differs(in_training: Observation, in_eval: Observation) -> bool:
    steps = [(seen.ops, seen.results, seen.backward, type(seen.error)) for seen in (in_training, in_eval)]
    return steps[0] != steps[1] or in_training.draws_outside_pytorch or not in_training.changed <= in_eval.changed


def _trace_gradients(executor: Executor, training: bool) -> None:
    """A custom backward is turned into nodes only when a gradient is asked for, or when the model is exported."""

    def gradients(*inputs: tf.Tensor) -> None:
        sources = [x for x in inputs if x.dtype.is_floating or x.dtype.is_complex]
        with tf.GradientTape() as tape:
            tape.watch(sources)
            results = executor.compute(inputs, training, None)
        targets = [y for y in results if y.dtype.is_floating or y.dtype.is_complex]
        tape.gradient(targets, [*sources, *tape.watched_variables()])

    with contextlib.suppress(LookupError):  # Some op has no gradient, as its caller will be told.
        tf.function(gradients, autograph=False).get_concrete_function(*executor.specs)


def _cover(capturer: Capturer, examples: Sequence[Example], *, frees_all: bool) -> None:
    axes = axes_of(examples[0])
    varying = [(key, axis) for key, axis in axes if common_shape(example[key] for example in examples)[axis] is None]
    try:
        capturer.cover(examples, axes if frees_all else varying, must_vary=not frees_all)
    except ConversionError:
        _blame_examples(capturer, examples)
        raise


def _blame_examples(capturer: Capturer, examples: Sequence[Example]) -> None:
    """If the module itself fails on an example, that says more than the failure of its capture."""
    subject = capturer.subject
    for number, example in enumerate(examples):
        try:
            with subject.in_mode(capturer.training):
                subject.run(example)
        except ConversionError:
            raise
        except Exception as error:
            which = f"dynamic[{number - 1}]" if number else "the example"
            advice = (
                "Call the module on that example yourself first. Inputs are passed as they are, so keyword arguments "
                "go in `kwargs`, and lists of numbers do not become tensors."
            )
            message = failure_message(f"the module fails in PyTorch on {which}", error, subject, advice)
            raise ConversionError(message) from error


def _program(
    signature: CallSignature,
    example: Example,
    tensors: Tensors,
    modes: Sequence[Sequence[Captured]],
    user_ops: Collection[str],
) -> Program:
    variants = [variant for mode in modes for variant in mode]
    fixed = {
        axis: size_at(example, axis)
        for axis in axes_of(example)
        if all(variant.sizes[axis] == size_at(example, axis) for variant in variants)
    }
    inputs = [
        Spec(key, stored_dtype(x, f"input {key!r}"), tuple(fixed.get((key, axis)) for axis in range(x.ndim)))
        for key, x in example.items()
    ]
    used = {node.op for variant in variants for node in program.all_nodes(variant.block)}
    return Program(
        tuple(inputs),
        nest_file.encode(signature.layout),
        tuple(signature.parameters),
        tuple(tensors.weights.values()),
        tuple(tensors.literals.values()),
        _mode(modes[0], fixed),
        _mode(modes[1], fixed) if len(modes) > 1 else None,
        user_ops=tuple(op for op in user_ops if op in used),
    )


def _mode(captures: Sequence[Captured], fixed: Mapping[Axis, int]) -> Mode:
    in_specs = {formula("eq", size_symbol(*axis), size) for axis, size in fixed.items()}
    variants = []
    for captured in captures:
        cases = tuple(tuple(each for each in case if each.holds not in in_specs) for case in captured.cases)
        shapes = tuple(tuple(x.shape) for x in captured.example.values())
        variants.append(Variant(captured.block, cases, shapes, tuple(captured.translation.updates)))
    exports = [captured.translation.export for captured in captures]
    problem = next((export.gradient_problem for export in exports if export.gradient_problem), "")
    return Mode(nest_file.encode(exports[0].output_layout), tuple(variants), problem)


def _name_of(source: Any) -> str:
    return node_name(getattr(source, "__name__", type(source).__name__)).strip("_")
