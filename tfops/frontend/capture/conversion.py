"""The steps of `from_torch`, in order."""

import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch

from tfops.frontend import program
from tfops.frontend.calls import Signature
from tfops.frontend.capture import examples as calls
from tfops.frontend.capture.checking import Checker
from tfops.frontend.capture.examples import Axis, Example, axes_of, size_at
from tfops.frontend.capture.exporting import failure_message
from tfops.frontend.capture.replay import blaming_ops
from tfops.frontend.capture.subject import Subject, parameters_of
from tfops.frontend.capture.tensors import Tensors, stored_dtype
from tfops.frontend.capture.variants import Captured, Capturer
from tfops.frontend.errors import ConversionError
from tfops.frontend.expressions import formula
from tfops.frontend.interpreter import node_name
from tfops.frontend.lowerings import with_user_lowerings
from tfops.frontend.model import ConvertedModel, runner_of
from tfops.frontend.program import Mode, Program, Spec, Variant, size_symbol
from tfops.savedmodel import nest_file
from tfops.structure import Nest
from tfops.validation.progress import showing

_USERS_CALL = 4
"""How far up the stack from a warning the call of `from_torch` is."""


def convert(
    source: Any,
    args: Sequence[Nest],
    kwargs: Mapping[str, Nest],
    dynamic: bool | Sequence[Nest],
    training: bool,
    lowerings: Mapping[str, Callable[..., Any]],
    check: bool,
) -> ConvertedModel:
    if isinstance(source, torch.export.ExportedProgram):
        if training:
            raise ConversionError("an ExportedProgram has one mode only: for training=True, pass the module itself")
        if not (args or kwargs) and source.example_inputs:
            args, kwargs = source.example_inputs
    signature = calls.read_signature(parameters_of(source), args, kwargs)
    examples = [calls.read_example(signature, args, kwargs)]
    if not isinstance(dynamic, bool):
        examples += calls.read_further_examples(signature, examples[0], dynamic)
    subject = Subject(source, signature)
    tensors = Tensors(subject.root)

    captures = {}
    for mode in [False, True] if training else [False]:
        capturer = Capturer(subject, tensors, with_user_lowerings(lowerings), mode)
        _cover(capturer, examples, dynamic)
        captures[mode] = capturer.variants
    _warn_of_losses([variant for variants in captures.values() for variant in variants])

    with showing("building the Keras model"):
        built = _program(signature, examples[0], tensors, list(captures.values()), lowerings)
        model = ConvertedModel(built, lowerings, tensors.value_of, name=_name_of(source))
        for mode in captures:
            with blaming_ops():  # A lowering may refuse an argument, which must not wait for the first call.
                runner_of(model).traced(mode, None)
    if check:
        for mode, variants in captures.items():
            Checker(subject, runner_of(model), tensors, variants, mode).check(examples)
    return model


def _cover(capturer: Capturer, examples: Sequence[Example], dynamic: bool | Sequence[Nest]) -> None:
    axes = axes_of(examples[0])
    varying = [axis for axis in axes if len({size_at(example, axis) for example in examples}) > 1]
    try:
        capturer.cover(examples, axes if dynamic is True else varying, must_vary=dynamic is not True)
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
    signature: Signature,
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
    used = {node.op for variant in variants for node in program.all_nodes(variant.graph)}
    return Program(
        tuple(inputs),
        nest_file.encode(signature.layout),
        tuple(signature.parameters),
        tuple(tensors.weights.values()),
        tuple(tensors.literals.values()),
        _mode(modes[0], fixed),
        _mode(modes[1], fixed) if len(modes) > 1 else None,
        variants[0].translation.export.has_training_layers,
        tuple(op for op in user_ops if op in used),
    )


def _mode(captures: Sequence[Captured], fixed: Mapping[Axis, int]) -> Mode:
    in_specs = {formula("eq", size_symbol(*axis), size) for axis, size in fixed.items()}
    variants = []
    for captured in captures:
        cases = tuple(tuple(each for each in case if each.holds not in in_specs) for case in captured.cases)
        shapes = tuple(tuple(x.shape) for x in captured.example.values())
        variants.append(Variant(captured.graph, cases, shapes, tuple(captured.translation.updates)))
    return Mode(nest_file.encode(captures[0].translation.export.output_layout), tuple(variants))


def _warn_of_losses(variants: Sequence[Captured]) -> None:
    for message in sorted({message for variant in variants for message in variant.translation.export.warnings}):
        warnings.warn(message, stacklevel=_USERS_CALL)
    changed = {name.removeprefix("input:") for variant in variants for name in variant.translation.changed_inputs}
    if changed:
        warnings.warn(
            f"the module changes its input {', '.join(sorted(changed))} in place, which the caller of the converted "
            "model will not see: return the tensor if you need it",
            stacklevel=_USERS_CALL,
        )


def _name_of(source: Any) -> str:
    return node_name(getattr(source, "__name__", type(source).__name__)).strip("_")
