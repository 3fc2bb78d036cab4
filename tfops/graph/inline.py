"""Replace function calls by their bodies, so that every node can be named, fetched and examined."""

from collections.abc import Iterator
from typing import Any

from tfops.graph.nodes import CALL_OPS, Index, NodeDef, claim_name, control_inputs, data_inputs, make_node, node_name


def inlined(index: Index) -> Index:
    """The same graph without plain calls. Its tensors keep their names; a body's nodes are named `call/node`."""
    calls = any(_callee(index, node) for node in index.nodes.values())
    # Under v1 control flow, a body's constants would end up outside the call's frame.
    if not calls or any(node.op in ("Switch", "Enter") for node in index.nodes.values()):
        return index
    taken = set(index.nodes)
    return Index(index.rebuilt(new for node in index.nodes.values() for new in _expand(index, node, taken, ())))


def _callee(index: Index, node: NodeDef) -> Any:
    is_call = node.op in CALL_OPS and "f" in node.attr
    function = index.functions.get(node.attr["f"].func.name if is_call else node.op)
    return None if function is None or function.signature.attr else function


def _expand(index: Index, call: NodeDef, taken: set[str], callers: tuple[str, ...]) -> Iterator[NodeDef]:
    function = _callee(index, call)
    if function is None or function.signature.name in callers:
        yield call
        return

    names = {node.name: claim_name(f"{call.name}/{node.name}", taken) for node in function.node_def}

    tensors = dict(zip((argument.name for argument in function.signature.input_arg), data_inputs(call), strict=False))
    tensors |= {f"^{argument}": f"^{node_name(tensor)}" for argument, tensor in tensors.items()}
    for node in function.node_def:
        groups = index.output_groups(node).items()
        ports = [f"{node.name}:{group}:{n}" for group, dtypes in groups for n in range(len(dtypes))]
        tensors |= {name: f"{names[node.name]}:{number}" for number, name in enumerate(ports)}
        tensors[f"^{node.name}"] = f"^{names[node.name]}"

    def outer(tensor: str) -> str:
        found = tensors.get(tensor) or tensors.get(f"{tensor}:0")
        if found is None:
            raise ValueError(f"function {function.signature.name!r} reads {tensor!r}, which it does not have")
        return found

    for node in function.node_def:
        waits = [] if node.op == "Const" else control_inputs(call)
        copy = NodeDef(name=names[node.name], op=node.op, input=[*map(outer, node.input), *waits], attr=node.attr)
        yield from _expand(index, copy, taken, (*callers, function.signature.name))

    results = [outer(function.ret.get(output.name, output.name)) for output in function.signature.output_arg]
    effects = [outer(f"^{name}") for name in sorted(function.control_ret.values())] + control_inputs(call)
    if results:
        yield make_node(call.name, "IdentityN", results + effects, T=index.output_dtypes(call))
    else:
        yield make_node(call.name, "NoOp", effects)
