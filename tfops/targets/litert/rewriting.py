"""Replace the ops of a converted LiteRT model by rules.

These come after the converter, since it brings in ops of its own, and would fuse again what a rule has taken apart.
"""

from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from ai_edge_litert.interpreter import Interpreter, OpResolverType

from tfops.targets.litert.building import FLOAT32, constant, make
from tfops.targets.litert.subgraph import Op, Subgraph, Tensor, alone, as_model, in_order

Results: TypeAlias = Tensor | list[Tensor] | None
Fail: TypeAlias = Callable[[Tensor], None]
"""Makes a call of the model fail wherever this bool tensor has a true element."""

WITH_EFFECTS = ("ASSIGN_VARIABLE", "CALL_ONCE", "IF", "READ_VARIABLE", "VAR_HANDLE", "WHILE")
RANDOM = ("MULTINOMIAL", "RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM")
_SMALL_CONSTANT = 16
_MOST_STEPS = 64


@dataclass(frozen=True)
class Rule:
    """`function` makes an op's results anew. If it does not apply, it gives None or raises `NotImplementedError`.

    The ops that it makes are rewritten in turn, so it must not apply to those without end.
    """

    function: Callable[..., Results]
    kinds: Collection[str]
    """With none, it is offered every op."""
    in_floats: bool = False
    """Whether it does arithmetic, and so must get a quantised op as one on floats."""
    checks: bool = False
    """Whether it takes a `Fail` after the op."""


def rule(*kinds: str, in_floats: bool = False, checks: bool = False) -> Callable[[Callable[..., Results]], Rule]:
    return lambda function: Rule(function, kinds, in_floats, checks)


def rewrite(subgraph: Subgraph, rules: Sequence[Rule]) -> bool:
    """In place, each op by the first rule that takes it. Ops that repeat another, or that nothing reads, go.

    Returns whether any op was replaced.
    """
    substitutes: dict[Tensor, Tensor] = {}
    done: dict[Hashable, Op] = {}
    known: set[Op] = set(subgraph.ops)
    depths: dict[Op, int] = {}

    def current(tensor: Tensor) -> Tensor:
        while tensor in substitutes:
            tensor = substitutes[tensor]
        return tensor

    waiting = [*subgraph.ops, *in_order([*subgraph.outputs, *subgraph.failures], known)][::-1]
    known.update(waiting)
    while waiting:
        op = waiting.pop()
        op.inputs = list(map(current, op.inputs))
        failures: list[Tensor] = []
        twin = done.get(key := _what_it_computes(op))
        results = twin.outputs if twin else _replacement(op, rules, failures)
        if results is None:
            done[key] = op
            continue
        if (depth := depths.get(op, 0)) > _MOST_STEPS:
            raise RuntimeError(f"tfops's rules do not come to an end at {op.kind} {op.output.name!r}")
        substitutes.update(zip(op.outputs, results, strict=True))
        new_ops = list(in_order([*results, *failures], known))
        for tensor in (tensor for new in new_ops for tensor in new.outputs):
            tensor.name = op.output.name  # So that a refusal finds its way back to the source.
        known.update(new_ops)
        depths |= dict.fromkeys(new_ops, depth + 1)
        waiting += reversed(new_ops)
        subgraph.failures += failures
    subgraph.outputs = list(map(current, subgraph.outputs))
    subgraph.failures = list(dict.fromkeys(map(current, subgraph.failures)))
    subgraph.ops = _needed(list(done.values()), {*subgraph.outputs, *subgraph.failures})
    return bool(substitutes)


def evaluated(op: Op) -> Results:
    """The results of an op on constants. None if LiteRT cannot compute them, so that the op stays."""
    plain = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    try:
        interpreter = Interpreter(model_content=as_model(alone(op)), experimental_op_resolver_type=plain)
        interpreter.allocate_tensors()
        interpreter.invoke()
        values = [interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()]
    except (RuntimeError, ValueError):
        return None
    return [constant(value, x.dtype, x.quantization) for value, x in zip(values, op.outputs, strict=True)]


def _replacement(op: Op, rules: Sequence[Rule], failures: list[Tensor]) -> list[Tensor] | None:
    for one in (one for one in rules if op.kind in one.kinds or not one.kinds):
        given = _in_floats(op) if one.in_floats and any(x.quantization for x in op.tensors) else op
        try:
            made = one.function(given, failures.append) if one.checks else one.function(given)
        except NotImplementedError:
            made = None
        if made is not None:
            results = made if isinstance(made, list) else [made]
            return results if given is op else list(map(_quantized_like, results, op.outputs))
        failures.clear()
    return None


def _in_floats(op: Op) -> Op:
    def real(x: Tensor) -> Tensor:
        if x.value is not None and len(x.quantization.scale) == 1:
            return constant((x.value.astype(float) - x.quantization.zeroPoint[0]) * x.quantization.scale[0], FLOAT32)
        return make("DEQUANTIZE", [x], x.shape, FLOAT32)

    inputs = [real(x) if x.quantization else x for x in op.inputs]
    outputs = [Tensor(FLOAT32 if x.quantization else x.dtype, x.shape) for x in op.outputs]
    return replace(op, inputs=inputs, outputs=outputs)


def _quantized_like(result: Tensor, old: Tensor) -> Tensor:
    if not old.quantization:
        return result
    integers = make("QUANTIZE", [result], old.shape, old.dtype)
    integers.quantization = old.quantization
    return integers


def _what_it_computes(op: Op) -> Hashable:
    if op.kind in (*WITH_EFFECTS, *RANDOM, "CUSTOM") or (op.stored and op.stored.builtinOptions2):
        return op

    def source(x: Tensor) -> Any:
        is_small = x.value is not None and 0 < x.value.size <= _SMALL_CONSTANT and not x.quantization
        return (x.dtype, x.shape, x.value.tobytes()) if is_small and x.value is not None else x

    results = [(x.dtype, x.shape, id(x.quantization)) for x in op.outputs]
    return op.kind, repr(op.options and vars(op.options)), *map(source, op.inputs), *results


def _needed(ops: Sequence[Op], wanted: set[Tensor]) -> list[Op]:
    kept = []
    for op in reversed(ops):
        if op.kind in WITH_EFFECTS or any(x in wanted and x.value is None for x in op.outputs):
            kept.append(op)
            wanted.update(op.inputs)
    return kept[::-1]
