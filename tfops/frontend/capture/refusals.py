"""List all ops of a module that cannot be converted, though a lowering shows what it refuses only when it is run."""

import contextlib
from collections.abc import Mapping, Sequence

import tensorflow as tf

from tfops.base.errors import Refusal, explain
from tfops.core.sizes import sizes_of
from tfops.core.target import Target, targeting
from tfops.frontend.capture.tensors import Tensors
from tfops.frontend.errors import ConversionError, refusal_lines
from tfops.frontend.execute import conditions
from tfops.frontend.execute.interpreter import Interpreter
from tfops.frontend.execute.registry import Lowering, Supplied, current_lowerings
from tfops.frontend.ir.program import Block, Node

REFUSED = "tfops.refused.default"
"""The op of a node that stands for a refused one, so that those after it can be tried. No program keeps it."""


class RefusedOpsError(ConversionError):
    def __init__(self, refusals: Sequence[Refusal], block: Block) -> None:
        super().__init__(_message(refusals), refusals=refusals)
        self.block = block


class _AlreadyListedError(Exception):
    """The node is a stand-in, or reads the result of a refused node that has none."""


def refusal(op: str, module: str, source: str, problem: str, *, needs_lowering: bool = True) -> Refusal:
    remedy = f'write it as a function of TensorFlow tensors, and pass lowerings={{"{op}": function}}'
    return Refusal(
        f"{op}: {problem}",
        torch_op=op,
        submodule=module or None,
        source=source or None,
        remedy=remedy if needs_lowering else None,
    )


def error_for(refusals: Sequence[Refusal]) -> ConversionError:
    return ConversionError(_message(refusals), refusals=refusals)


def _message(refusals: Sequence[Refusal]) -> str:
    count = len({refusal.torch_op for refusal in refusals})
    lines = (f"  {line}" for line in refusal_lines(refusals))
    return "\n".join([f"{count} of the module's ops cannot be converted:", *lines])


def refused_by_lowerings(
    block: Block, keys: Sequence[str], tensors: Tensors, supplied: Mapping[str, Supplied], target: Target
) -> list[Refusal]:
    """Trace the block, whose inputs have these keys, and go on after each failure."""
    found, specs = [], tensors.specs()

    def read(name: str) -> tf.Tensor:
        if name in tensors.literals:
            return tf.constant(tensors.value_of(name))
        if name not in specs:
            raise _AlreadyListedError
        return tf.compat.v1.placeholder(specs[name].dtype, specs[name].shape)

    def stand_in() -> None:
        raise _AlreadyListedError

    def note(node: Node, error: Exception) -> None:
        if not isinstance(error, _AlreadyListedError):
            found.append(refusal(node.op, node.module, node.source, explain(error).removesuffix(".")))

    def run(*inputs: tf.Tensor) -> None:
        interpreter = Interpreter(current_lowerings({**supplied, REFUSED: Lowering(stand_in)}), read, on_failure=note)
        sizes = {key: sizes_of(x) for key, x in zip(keys, inputs, strict=True)}
        interpreter.run(block, inputs, conditions.input_sizes(sizes))

    # The caller has an error to raise in any case, which a target's pass that trips over a stand-in must not hide.
    with targeting(target), contextlib.suppress(Exception):
        tf.function(run, autograph=False).get_concrete_function(
            *(tf.TensorSpec(x.shape, x.dtype) for x in block.inputs)
        )
    return list(dict.fromkeys(found))
