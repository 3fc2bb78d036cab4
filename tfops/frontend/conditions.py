"""Check a call against what the capture assumed of its sizes, and run the variant that is right for it."""

import contextlib
from collections.abc import Callable, Mapping, Sequence

import tensorflow as tf

from tfops.core.checks import Policy, check, checking
from tfops.core.sizes import Condition, all_of, any_of, possibly, sizes_of, surely
from tfops.frontend import expressions, program
from tfops.frontend.expressions import Numbers
from tfops.frontend.program import Mode, Spec, Variant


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


def check_inputs(specs: Sequence[Spec], mode: Mode, inputs: Sequence[tf.Tensor]) -> Numbers:
    """Inside a scope for checks. Returns the sizes of the inputs."""
    shapes = {}
    for spec, x in zip(specs, inputs, strict=True):
        check(x.shape.rank == len(spec.shape), f"input {spec.name!r} must have {len(spec.shape)} axes")
        shapes[spec.name] = sizes = sizes_of(x)
        for axis, fixed in enumerate(spec.shape):
            if fixed is not None:
                problem = f"{spec.name}.shape[{axis}] must be {fixed}; `dynamic` in from_torch frees a size that varies"
                check(expressions.apply("eq", sizes[axis], fixed), problem)
                sizes[axis] = fixed
    numbers = input_sizes(shapes)
    first, *others = (case for variant in mode.variants for case in variant.cases)
    is_covered_otherwise = covers(others, numbers)
    # A condition that every case has is the one to name, so those come first.
    for condition in sorted(first, key=lambda condition: not all(condition in case for case in others)):
        check(any_of(holds(condition, numbers), is_covered_otherwise), explain(condition))
    return numbers


def explain(condition: program.Condition) -> str:
    needed = f"the inputs must have {expressions.spell(condition.holds)}"
    if not condition.branch:
        return needed
    return f"{needed}, as in the branch taken at {condition.branch}; to convert the other, add an example to `dynamic`"


def run_checked(
    name: str,
    specs: Sequence[Spec],
    mode: Mode,
    inputs: Sequence[tf.Tensor],
    run: Callable[[Variant, Sequence[tf.Tensor], Numbers], list[tf.Tensor]],
) -> list[tf.Tensor]:
    """The results of `run` for the right variant. They fail in every runtime if there is none."""
    named = {spec.name: x for spec, x in zip(specs, inputs, strict=True)}
    with checking(name, named, policy=Policy.CHECK_ALL) as scope:
        numbers = check_inputs(specs, mode, inputs)
        if scope.open_sizes:  # The checks go first, so that their message is the one seen.
            inputs = [tf.identity(x) for x in inputs]
            numbers = input_sizes({spec.name: sizes_of(x) for spec, x in zip(specs, inputs, strict=True)})
        for spec, x in zip(specs, inputs, strict=True):
            x.set_shape(spec.shape)
        with tf.control_dependencies(None) if scope.open_sizes else contextlib.nullcontext():
            results = _dispatch(mode.variants, numbers, lambda variant: run(variant, inputs, numbers))
        return [scope.guarded(result) for result in results]


def _dispatch(
    variants: Sequence[Variant], numbers: Numbers, run: Callable[[Variant], list[tf.Tensor]]
) -> list[tf.Tensor]:
    first, *others = variants
    is_right = covers(first.cases, numbers) if others else True
    if surely(is_right):
        return run(first)
    if not possibly(is_right):
        return _dispatch(others, numbers, run)
    return tf.nest.flatten(tf.cond(is_right, lambda: run(first), lambda: _dispatch(others, numbers.copy(), run)))
