"""Read the errors of LiteRT's converter, and say what helps against those whose cause is plain from the node."""

import re

import tensorflow as tf

from tfops.base.errors import Refusal
from tfops.graph.frozen import FrozenGraph, tensor_spec
from tfops.graph.nodes import NodeDef, data_inputs

_DTYPES = {"i1": "bool", "complex<f32>": "complex64", "complex<f64>": "complex128"}
_KINDS = {"f": "float", "bf": "bfloat", "i": "int", "ui": "uint"}
_MOST_SLICED_AXES = 5


def read(message: str) -> list[Refusal]:
    """One for each error that is about a node. Failing that, the first error of any kind."""
    errors = re.split(r"(?m)^.*?\berror: ", message)[1:]
    located = [refusal for error in errors if (refusal := _at_node(error))]
    if located:
        return located
    lists = re.findall(r"(?m)^(?:TF Select|Custom) ops: (.*)", message)
    reasons = [f"no builtin op for {', '.join(lists)}"] if lists else [error.partition("\n")[0] for error in errors[:1]]
    return [Refusal(reason) for reason in reasons]


def _at_node(error: str) -> Refusal | None:
    found = re.match(r"loc\((.*?)\): (.*)", error)
    # A location is a chain of calls, from the node outwards: `fused["Erfc:", "gelu/Erfc@__inference_f_12"] at ...`.
    steps = re.findall(r'"(\w+):", "([^"@]+)', found[1]) if found else []
    if not (found and steps):
        return None
    (op, name), *callers = steps
    node = "/".join([*(caller for kind, caller in reversed(callers) if kind.endswith("PartitionedCall")), name])
    if lacking := re.match(r"'tf\.(\w+)' op is neither a custom op nor a flex op", found[2]):
        return Refusal(f"no builtin op for {lacking[1]}{_on_dtypes(error)}", node, op)
    return Refusal(found[2], node, op)


def _on_dtypes(error: str) -> str:
    """Those of the first operand and the first result. An op may be a builtin for other dtypes."""
    tensor = r"tensor<(?:[\d?*]+x)*(?:!tf_type\.)?(complex<\w+>|\w+)"
    found = re.search(rf"see current operation: .* : \({tensor}.* -> \(?{tensor}", error)
    return f" on {' and '.join(dict.fromkeys(map(_usual_name, found.groups())))}" if found else ""


def _usual_name(dtype: str) -> str:
    return _DTYPES.get(dtype) or re.sub(r"^(bf|ui|f|i)(?=\d)", lambda kind: _KINDS[kind[1]], dtype)


def remedy(node: NodeDef, frozen: FrozenGraph) -> str | None:
    has_unknown_sizes = not all(spec.shape.is_fully_defined() for spec in frozen.inputs.values())
    if node.op == "TensorListReserve" and has_unknown_sizes:
        return "a loop that collects its steps, such as a Keras RNN, needs fixed sizes or unroll=True"
    if re.match("(Mutable(Dense)?)?HashTable|InitializeTable|LookupTable", node.op):
        return "look the keys up outside the model"
    is_outside_functions = frozen.index.nodes.get(node.name) is node
    if node.op not in ("Conv2D", "StridedSlice") or not is_outside_functions:
        return None
    x = tensor_spec(frozen.imported, data_inputs(node)[0])
    if x.dtype not in (tf.float32, tf.int32) or x.shape.is_fully_defined() or not has_unknown_sizes:
        return None
    if node.op == "Conv2D":
        return "a convolution needs a known number of channels" if x.shape[-1] is None else None
    adds_axis = all(mask in node.attr and node.attr[mask].i for mask in ("ellipsis_mask", "new_axis_mask"))
    return "for x[..., None], use tf.expand_dims" if adds_axis and (x.shape.rank or 0) < _MOST_SLICED_AXES else None
