"""The ops of a finished model that compute in floats."""

import re
from collections.abc import Iterator
from typing import Any

from tfops.base.errors import Refusal, refusing
from tfops.targets.converted_file import OUTPUT
from tfops.targets.litert import subgraph
from tfops.targets.litert.devices.rules.failing import FLAG
from tfops.targets.litert.subgraph import Op

_REMEDIES = {
    **dict.fromkeys(("WHILE", "IF"), 'unroll the loop, as target="micro" does for a fixed length, or use a select'),
    **dict.fromkeys(("READ_VARIABLE", "ASSIGN_VARIABLE"), "pass the state in and out as tensors"),
}
_USUAL_REMEDY = "do this step in the app, or leave out integer_only"


def float_ops(model: Any) -> list[tuple[str, str]]:
    """The kind and the name of each, but for conversions, and for ops that multiply or look up integer weights."""

    def has_integer_weights(op: Op) -> bool:
        return any(x.value is not None and (x.quantization or x.block_scales) for x in op.inputs)

    ops = (op for op in _with_floats(model) if op.kind not in ("QUANTIZE", "DEQUANTIZE", "SHAPE"))
    return [(op.kind, _name_of(op, model)) for op in ops if not has_integer_weights(op)]


def require_none(model: Any) -> None:
    everything = [(op.kind, _name_of(op, model)) for op in _with_floats(model)]
    if not everything:
        return
    if any(name.startswith(FLAG) for _, name in everything):
        reason = "integer_only allows no float tensor, and a device needs floats to check an index"
        raise refusing([Refusal(reason, remedy='look the rows up in the app, or ship with target="cpu"')])
    # A loop is the cause for all ops in it, and a conversion is never the cause.
    causes = [(kind, name) for kind, name in everything if kind in _REMEDIES] or float_ops(model) or everything
    reason = "integer_only allows no float tensor, and this {} has no form in integers"
    raise refusing(
        [Refusal(reason.format(kind), name, kind, remedy=_REMEDIES.get(kind, _USUAL_REMEDY)) for kind, name in causes]
    )


def _with_floats(model: Any) -> Iterator[Op]:
    for number in range(len(model.subgraphs)):
        yield from (op for op in subgraph.read(model, number).ops if any(x.dtype.kind in "fc" for x in op.tensors))


def _name_of(op: Op, model: Any) -> str:
    """The last op before an output has its key, and perhaps numbers."""
    name = (op.outputs or op.inputs)[0].name
    keys = {entry.name.decode() for signature in model.signatureDefs for entry in signature.outputs}
    return next((OUTPUT + key for key in keys if re.fullmatch(rf"{re.escape(key)}(/\d+)*", name)), name)
