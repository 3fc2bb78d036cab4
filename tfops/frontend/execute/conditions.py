"""Check a call against what the capture assumed of its sizes, and run the variant that is right for it."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import tensorflow as tf

from tfops.core.checks import Policy, check, checking
from tfops.core.primitives import reshape
from tfops.core.sizes import Condition, all_of, any_of, possibly, sizes_of, surely
from tfops.core.target import replaceable
from tfops.frontend.ir import expressions, program
from tfops.frontend.ir.expressions import Numbers
from tfops.frontend.ir.program import Mode, Spec, Variant

Run: TypeAlias = Callable[[Variant, Sequence[tf.Tensor], Numbers], list[tf.Tensor]]


def input_sizes(shapes: Mapping[str, Sequence[expressions.Number]]) -> Numbers:
    return Numbers(
        {program.size_symbol(key, axis): size for key, shape in shapes.items() for axis, size in enumerate(shape)}
    )


def holds(condition: program.Condition, numbers: Numbers) -> Condition:
    try:
        return numbers.evaluate(condition.holds)
    except ZeroDivisionError:
        return False


def covers(cases: Sequence[Sequence[program.Condition]], numbers: Numbers) -> Condition:
    return any_of(*(all_of(*(holds(condition, numbers) for condition in case)) for case in cases))


def check_inputs(specs: Sequence[Spec], mode: Mode, inputs: Sequence[tf.Tensor]) -> None:
    """Inside a scope for checks."""
    shapes = {}
    for spec, x in zip(specs, inputs, strict=True):
        check(x.shape.rank == len(spec.shape), f"input {spec.name!r} must have {len(spec.shape)} axes")
        sizes = sizes_of(x)
        for axis, fixed in enumerate(spec.shape):
            if fixed is not None:
                problem = f"{spec.name}.shape[{axis}] must be {fixed}; `dynamic` in from_torch frees a size that varies"
                check(expressions.apply("eq", sizes[axis], fixed), problem)
                sizes[axis] = fixed
        shapes[spec.name] = sizes
    numbers = input_sizes(shapes)
    first, *others = (case for variant in mode.variants for case in variant.cases)
    # A condition that every case has is the one to name, so those come first.
    shared = [condition for condition in first if all(condition in case for case in others)]
    for condition in shared:
        check(holds(condition, numbers), explain(condition))
    is_covered_otherwise = covers([[each for each in case if each not in shared] for case in others], numbers)
    for condition in (condition for condition in first if condition not in shared):
        check(any_of(holds(condition, numbers), is_covered_otherwise), explain(condition))


def explain(condition: program.Condition) -> str:
    needed = f"the inputs must have {expressions.format_expression(condition.holds)}"
    if not condition.branch:
        return f"{needed}; if the module does take these sizes, add an example of them to `dynamic`"
    return f"{needed}, as in the branch taken at {condition.branch}; to convert the other, add an example to `dynamic`"


def run_checked(name: str, specs: Sequence[Spec], mode: Mode, inputs: Sequence[tf.Tensor], run: Run) -> list[tf.Tensor]:
    """The results of `run` for the right variant. They fail in every runtime if there is none."""
    named = {spec.name: x for spec, x in zip(specs, inputs, strict=True)}
    with checking(name, named, policy=Policy.CHECK_ALL) as scope:
        check_inputs(specs, mode, inputs)
        if scope.open_sizes:  # The checks go first, so that their message is the one seen.
            named = {key: tf.identity(x) for key, x in named.items()}
        for spec in specs:
            named[spec.name].set_shape(spec.shape)
        with tf.control_dependencies(None) if scope.open_sizes else contextlib.nullcontext():
            results = _dispatch(mode.variants, named, run)
        results = [scope.trapped(result) for result in results]
    return with_shapes_enforced(name, specs, inputs, results)


@replaceable
def with_shapes_enforced(
    name: str, specs: Sequence[Spec], inputs: Sequence[tf.Tensor], results: list[tf.Tensor]
) -> list[tf.Tensor]:
    """Most consumers refuse by themselves an input that does not have its declared shape."""
    return results


def _dispatch(variants: Sequence[Variant], inputs: Mapping[str, tf.Tensor], run: Run) -> list[tf.Tensor]:
    def run_on(variant: Variant, tensors: Mapping[str, tf.Tensor]) -> list[tf.Tensor]:
        return run(variant, list(tensors.values()), _sizes_of_inputs(tensors))

    if len(variants) == 1:
        return run_on(variants[0], inputs)
    numbers = _sizes_of_inputs(inputs)
    candidates = [(variant, covers(variant.cases, numbers)) for variant in variants]
    if certain := [variant for variant, is_right in candidates if surely(is_right)]:
        return run_on(certain[0], inputs)

    def choose(remaining: Sequence[tuple[Variant, Condition]]) -> list[tf.Tensor]:
        (variant, is_right), *others = remaining
        fitted = {
            key: _fitted(x, is_right, shape) for (key, x), shape in zip(inputs.items(), variant.example, strict=True)
        }
        if not others:
            return run_on(variant, fitted)
        return tf.nest.flatten(tf.cond(is_right, lambda: run_on(variant, fitted), lambda: choose(others)))

    return choose([(variant, is_right) for variant, is_right in candidates if possibly(is_right)])


def _sizes_of_inputs(inputs: Mapping[str, tf.Tensor]) -> Numbers:
    return input_sizes({key: sizes_of(x) for key, x in inputs.items()})


def _fitted(x: tf.Tensor, is_right: Condition, example: Sequence[int]) -> tf.Tensor:
    """The input itself for the branch that is taken, and for any other one a tensor of a shape that suits it.

    XLA and LiteRT work out the shapes in every branch. And TensorFlow's optimiser draws conclusions about the input's
    sizes from a branch that is not taken, and may then take it.
    """
    if x.shape.is_fully_defined():
        return x
    shape = tf.shape(x)
    sizes = tf.where(is_right, shape, example)
    missing = tf.maximum(sizes - shape, 0)
    fitted = tf.slice(tf.pad(x, tf.stack([tf.zeros_like(missing), missing], 1)), [0] * x.shape.rank, sizes)
    # Unlike `set_shape`, this tells a converter too which sizes are known.
    return reshape(fitted, [sizes[axis] if size is None else size for axis, size in enumerate(x.shape)])


@replaceable
def weight_in_branch(weight: tf.Tensor) -> tf.Tensor:
    return weight
