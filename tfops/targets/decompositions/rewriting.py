"""Replace nodes by the nodes of a decomposition, wherever in a GraphDef they are."""

import functools
import inspect
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from tfops.base.arrays import Array
from tfops.graph.nodes import GraphDef, Index, NodeDef, claim_name, control_inputs, make_node, node_name, port
from tfops.targets.decompositions.bodies import Body, bodies

Remake: TypeAlias = Callable[..., Any]
"""Makes a node with the same op and attributes, on other inputs."""


@dataclass(frozen=True, eq=False)
class Decomposition:
    """`function` makes a node's outputs from its inputs. Its keyword-only parameters get the attributes so named,
    but `op` gets the name of the op, and `remake` a `Remake`.

    It gets tensors with the shapes that the graph records, and the values of small constants. Where it needs more than
    is known, it raises `NotImplementedError`, and the node stays. Its own nodes are decomposed in turn.
    """

    function: Callable[..., Any]
    ops: Collection[str]
    dtypes: Collection[tf.DType] | None
    """Those of the node's attribute `T`, or else of its first input."""
    where: Callable[[Body, NodeDef], bool] | None = None

    def only(self, *ops: str, dtypes: Collection[tf.DType] | None = None) -> "Decomposition":
        """For a converter that needs it for fewer ops or other dtypes."""
        return replace(self, ops=ops or self.ops, dtypes=dtypes or self.dtypes)

    def applies(self, body: Body, node: NodeDef) -> bool:
        if self.dtypes is not None:
            dtype = body.attribute(node, "T") if "T" in node.attr else body.spec(node.input[0]).dtype
            if dtype not in self.dtypes:
                return False
        return self.where is None or self.where(body, node)


def decomposes(
    *ops: str,
    dtypes: Collection[tf.DType] | None = (tf.float32,),
    where: Callable[[Body, NodeDef], bool] | None = None,
) -> Callable[[Callable[..., Any]], Decomposition]:
    return lambda function: Decomposition(function, ops, dtypes, where)


def constant(x: tf.Tensor) -> Array:
    """For a decomposition that needs the value of an input."""
    value = tf.get_static_value(x)
    if value is None:
        raise NotImplementedError
    return np.asarray(value)


def ranked(x: tf.Tensor) -> tf.Tensor:
    """For one that needs its rank."""
    if x.shape.rank is None:
        raise NotImplementedError
    return x


def rewrite(graph_def: GraphDef, decompositions: Sequence[Decomposition]) -> bool:
    """In place, each node by the first decomposition that takes it. Returns whether there were any."""
    by_op: dict[str, list[Decomposition]] = {}
    for decomposition in decompositions:
        for op in decomposition.ops:
            by_op.setdefault(op, []).append(decomposition)

    def replacement(body: Body, node: NodeDef) -> _Replacement | None:
        for decomposition in by_op.get(node.op, ()):
            if decomposition.applies(body, node) and (made := _traced(decomposition, body, node)):
                rewrite(made.graph_def, [other for other in decompositions if other is not decomposition])
                return made
        return None

    has_changed = False
    for body in bodies(graph_def):
        # All are made before any is put in, so that each sees its neighbours as they were.
        if found := [(node, made) for node in body.nodes if (made := replacement(body, node))]:
            _put_in(body, found)
            has_changed = True
    return has_changed


@dataclass(frozen=True)
class _Replacement:
    graph_def: GraphDef
    sources: dict[str, str]
    """For each of its placeholders, the tensor that it stands for."""
    results: list[str]


def _traced(decomposition: Decomposition, body: Body, node: NodeDef) -> _Replacement | None:
    parameters = inspect.signature(decomposition.function).parameters.values()
    names = [parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]
    special = {"op": node.op, "remake": functools.partial(_remade, node)}
    attributes = {name: special[name] if name in special else body.attribute(node, name) for name in names}
    sources: dict[str, str] = {}

    def stand_in(tensor: str) -> tf.Tensor:
        value, spec = body.constant(tensor), body.spec(tensor)
        if value is not None:
            return tf.constant(value, spec.dtype)
        producer = body.producer(tensor)
        if producer and producer.op == "Pack" and spec.dtype.is_integer and spec.shape.rank == 1:
            return tf.stack(list(map(stand_in, body.inputs(producer))))  # Some of these sizes may be constants.
        placeholder = tf.compat.v1.placeholder(spec.dtype, spec.shape, "input")
        sources[placeholder.op.name] = tensor
        return placeholder

    with tf.Graph().as_default() as graph:
        try:
            results = decomposition.function(*map(stand_in, body.inputs(node)), **attributes)
        except NotImplementedError:
            return None
    return _Replacement(graph.as_graph_def(add_shapes=True), sources, [x.name for x in tf.nest.flatten(results)])


def _remade(node: NodeDef, *inputs: tf.Tensor) -> Any:
    attributes = {name: value for name, value in node.attr.items() if not name.startswith("_")}
    outputs = tf.compat.v1.get_default_graph().create_op(node.op, list(inputs), attrs=attributes).outputs
    return outputs[0] if len(outputs) == 1 else outputs


def _put_in(body: Body, found: Sequence[tuple[NodeDef, _Replacement]]) -> None:
    taken = set(body.by_name)
    renamed: dict[str, str] = {}
    has_v1_control_flow = any(node.op == "Switch" for node in body.nodes)
    all_steps = [_steps(body, node, made, taken) for node, made in found]
    for (node, made), (steps, results) in zip(found, all_steps, strict=True):
        old_outputs, dtypes = body.outputs(node), body.index.output_dtypes(node)
        if has_v1_control_flow:  # Or its constants would lie outside the loop.
            for step in steps:
                if step.op == "Const":
                    step.input.append(f"^{steps[0].name}")
        if len(results) == 1:
            last = make_node(node.name, "Identity", [*results, *control_inputs(node)], T=dtypes[0])
        else:
            last = make_node(node.name, "IdentityN", [*results, *control_inputs(node)], T=dtypes)
        if "_output_shapes" in node.attr:
            last.attr["_output_shapes"].CopyFrom(node.attr["_output_shapes"])
        node.CopyFrom(last)
        body.nodes.extend(steps)
        body.index.graph_def.library.function.extend(made.graph_def.library.function)
        renamed |= dict(zip(old_outputs, body.outputs(last), strict=True))
    if body.function:  # There a tensor is named after its op's output too, and that op is now another.
        for node in body.nodes:
            node.input[:] = [renamed.get(name, name) for name in node.input]
        body.function.ret.update({key: renamed.get(name, name) for key, name in body.function.ret.items()})


def _steps(body: Body, node: NodeDef, made: _Replacement, taken: set[str]) -> tuple[list[NodeDef], list[str]]:
    """The replacement's nodes and results, under names in the body. The first only passes on an input of the node."""
    inner = Index(made.graph_def)
    needed = inner.ancestors(made.results)
    names = {step.name: claim_name(f"{node.name}/{step.name}", taken) for step in needed}
    first = make_node(claim_name(f"{node.name}/first", taken), "Identity", node.input[:1])
    first.attr["T"].type = body.spec(node.input[0]).dtype.as_datatype_enum
    steps = {step.name: _copied(step, names[step.name]) for step in needed}
    for placeholder in made.sources.keys() & steps.keys():
        dtype, step = tf.as_dtype(inner.nodes[placeholder].attr["dtype"].type), steps[placeholder]
        step.CopyFrom(make_node(step.name, "Identity", [made.sources[placeholder], *control_inputs(node)], T=dtype))

    def in_body(tensor: str) -> str:
        if tensor.startswith("^"):
            return f"^{names[node_name(tensor)]}"
        return body.outputs(steps[node_name(tensor)])[port(tensor)]

    for step in needed:
        if step.name not in made.sources:
            steps[step.name].input[:] = map(in_body, step.input)
    return [first, *steps.values()], list(map(in_body, made.results))


def _copied(step: NodeDef, name: str) -> NodeDef:
    copy = NodeDef(name=name, op=step.op)
    for key, value in step.attr.items():
        copy.attr[key].CopyFrom(value)
    return copy
