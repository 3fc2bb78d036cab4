"""Write norms and GELU in the forms that ONNX Runtime runs as one kernel each. Imported in the worker only."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto, helper, numpy_helper, shape_inference

from tfops.base.arrays import Array
from tfops.graph.nodes import claim_name
from tfops.targets.onnx.file import port_of, with_subgraphs

_OPSET_OF_LAYER_NORM, _OPSET_OF_AXES_AS_INPUT = 17, 18
_LARGEST_VECTOR = 2**16
_FACTOR_OF_CUBE = float(np.float32(0.044715))


class _Graph:
    """The nodes outside branches and loops. Tensors are given by name."""

    def __init__(self, model: Any, opset: int) -> None:
        self.opset = opset
        self._graph, inferred = model.graph, shape_inference.infer_shapes(model).graph
        values = (*inferred.input, *inferred.value_info, *inferred.output)
        self.shapes = {x.name: port_of(x).shape for x in values if x.type.tensor_type.elem_type == TensorProto.FLOAT}
        self._producers = {name: node for node in self._graph.node for name in node.output}
        self._constants = {one.name: one for one in self._graph.initializer}
        self._taken = {name for each in with_subgraphs(self._graph) for node in each.node for name in node.output}
        self._taken |= {x.name for x in (*values, *self._graph.initializer)}

    def made_by(self, tensor: str, kind: str) -> Any:
        node = self._producers.get(tensor)
        return node if node is not None and node.op_type == kind else None

    def value(self, tensor: str) -> Array | None:
        constant = self._constants.get(tensor)
        return numpy_helper.to_array(constant) if constant and math.prod(constant.dims) <= _LARGEST_VECTOR else None

    def with_constant(self, tensor: str, kind: str) -> Iterator[tuple[str, Array]]:
        """The other operand and the constant, if it is made by such a node, which commutes."""
        node = self.made_by(tensor, kind)
        for x, other in (node.input, node.input[::-1]) if node else ():
            if (value := self.value(other)) is not None and self.shapes.get(x) == self.shapes.get(tensor):
                yield x, value

    def factors(self, tensor: str, depth: int) -> list[str]:
        """Those of the products that make it, down to that depth."""
        node = self.made_by(tensor, "Mul") if depth else None
        return [x for operand in node.input for x in self.factors(operand, depth - 1)] if node else [tensor]

    def constant(self, like: str, value: Array) -> str:
        name = claim_name(f"{like}/constant", self._taken)
        self._graph.initializer.append(numpy_helper.from_array(value, name))
        return name

    def node(self, kind: str, inputs: Sequence[str], like: str, **attributes: Any) -> Any:
        name = claim_name(f"{like}/{kind}", self._taken)
        return helper.make_node(kind, inputs, [name], name, **attributes)


def fuse(model: Any, opset: int) -> None:
    graph, nodes = _Graph(model, opset), []
    patterns = [*([_layer_norm] if opset >= _OPSET_OF_LAYER_NORM else []), _root_mean_square, _gelu, _cube_of_gelu]
    for node in model.graph.node:
        found = (pattern(graph, node.output[0]) for pattern in patterns if graph.shapes.get(node.output[0]))
        if new := next(filter(None, found), None):
            new[-1].output[:], new[-1].name = node.output, node.name
        nodes += new or [node]
    _keep_needed(model.graph, nodes)


def _keep_needed(graph: Any, nodes: Sequence[Any]) -> None:
    """A pattern is found at each of its last steps, and only the longest is read."""
    wanted, kept = {output.name for output in graph.output}, []
    for node in reversed(nodes):
        if not wanted.isdisjoint(node.output):
            kept.append(node)
            bodies = [body for one in node.attribute if one.HasField("g") for body in with_subgraphs(one.g)]
            wanted.update(node.input, (name for body in bodies for inner in body.node for name in inner.input))
            wanted.update(output.name for body in bodies for output in body.output)
    del graph.node[:]
    graph.node.extend(reversed(kept))
    for position in reversed(range(len(graph.initializer))):
        if graph.initializer[position].name not in wanted:
            del graph.initializer[position]


def _mean(graph: _Graph, tensor: str) -> tuple[str, int] | None:
    """What it is the mean of, and along which one axis. tf2onnx may leave a reshape to the same sizes after it."""
    shape, reshape = graph.shapes.get(tensor), graph.made_by(tensor, "Reshape")
    if reshape and shape and None not in shape and graph.shapes.get(reshape.input[0]) == shape:
        tensor = reshape.input[0]
    if not (shape and (node := graph.made_by(tensor, "ReduceMean"))):
        return None
    attributes = {one.name: helper.get_attribute_value(one) for one in node.attribute}
    axes = graph.value(node.input[1]) if len(node.input) > 1 else attributes.get("axes")
    if axes is None or np.size(axes) != 1 or not attributes.get("keepdims", 1):
        return None
    return node.input[0], int(np.ravel(axes)[0]) % len(shape)


class _Normed(NamedTuple):
    """`x * rsqrt(mean(x * x) + epsilon) * scale`, along one axis."""

    x: str
    axis: int
    epsilon: float
    scale: Array | None = None


def _inverse_root(graph: _Graph, tensor: str) -> _Normed | None:
    """What it would norm."""
    inverse = graph.made_by(tensor, "Reciprocal")
    root = inverse and graph.made_by(inverse.input[0], "Sqrt")
    for variance, epsilon in graph.with_constant(root.input[0], "Add") if root else ():
        mean = _mean(graph, variance)
        square = mean and graph.made_by(mean[0], "Mul")
        if mean and square and len(set(square.input)) == 1 and epsilon.size == 1 and epsilon.item() > 0:
            return _Normed(square.input[0], mean[1], epsilon.item())
    return None


def _normed(graph: _Graph, tensor: str) -> _Normed | None:
    """TensorFlow's optimiser may have multiplied the three factors in another order."""
    product = graph.made_by(tensor, "Mul")
    for first, second in (product.input, product.input[::-1]) if product else ():
        for factors in ([first, second], [first, *graph.factors(second, 1)]):
            for root, x, *others in itertools.permutations(factors):
                normed, scales = _inverse_root(graph, root), [graph.value(other) for other in others]
                is_whole = normed and normed.x == x and graph.shapes.get(x) == graph.shapes.get(tensor)
                if normed and is_whole and all(scale is not None for scale in scales):
                    return normed._replace(scale=scales[0] if scales else None)
    return None


def _layer_norm(graph: _Graph, tensor: str) -> list[Any] | None:
    shifted, shift = next(graph.with_constant(tensor, "Add"), (tensor, None))
    normed = _normed(graph, shifted)
    if not normed or not (centered := graph.made_by(normed.x, "Sub")):
        return None
    (x, mean), (_, axis, epsilon, scale), shape = centered.input, normed, graph.shapes[tensor]
    if _mean(graph, mean) != (x, axis) or not shape or not (channels := shape[axis]):
        return None
    along_axis = (channels, *[1] * (len(shape) - 1 - axis))
    vectors = [np.ones(along_axis, np.float32) if scale is None else scale, *([] if shift is None else [shift])]
    if any(vector.size != channels or vector.shape[-len(along_axis) :] != along_axis for vector in vectors):
        return None

    affine = [graph.constant(tensor, vector.ravel()) for vector in vectors]
    if axis == len(shape) - 1:
        return [graph.node("LayerNormalization", [x, *affine], tensor, epsilon=epsilon)]
    # tf2onnx has moved the norm of an image to where its channels come first.
    order = [*(other for other in range(len(shape)) if other != axis), axis]
    last = graph.node("Transpose", [x], tensor, perm=order)
    norm = graph.node("LayerNormalization", [*last.output, *affine], tensor, epsilon=epsilon)
    return [last, norm, graph.node("Transpose", norm.output, tensor, perm=np.argsort(order).tolist())]


def _root_mean_square(graph: _Graph, tensor: str) -> list[Any] | None:
    """ONNX Runtime knows it by a power and a division."""
    normed = _normed(graph, tensor)
    if not normed or graph.made_by(normed.x, "Sub") or normed.axis != len(graph.shapes[tensor] or ()) - 1:
        return None
    x, _, epsilon, scale = normed
    square = graph.node("Pow", [x, graph.constant(tensor, np.array(2, np.float32))], tensor)
    if graph.opset >= _OPSET_OF_AXES_AS_INPUT:
        mean = graph.node("ReduceMean", [*square.output, graph.constant(tensor, np.array([-1]))], tensor)
    else:
        mean = graph.node("ReduceMean", square.output, tensor, axes=[-1])
    total = graph.node("Add", [*mean.output, graph.constant(tensor, np.array(epsilon, np.float32))], tensor)
    root = graph.node("Sqrt", total.output, tensor)
    nodes = [square, mean, total, root, graph.node("Div", [x, *root.output], tensor)]
    if scale is not None:
        nodes.append(graph.node("Mul", [*nodes[-1].output, graph.constant(tensor, scale)], tensor))
    return nodes


def _gelu(graph: _Graph, tensor: str) -> list[Any] | None:
    """ONNX Runtime knows it by a division before the `Erf`."""
    erf = graph.made_by(tensor, "Erf")
    for x, factor in graph.with_constant(erf.input[0], "Mul") if erf else ():
        if factor.size == 1 and factor.item() == np.float32(math.sqrt(0.5)):
            quotient = graph.node("Div", [x, graph.constant(tensor, np.array(math.sqrt(2), np.float32))], tensor)
            return [quotient, graph.node("Erf", quotient.output, tensor)]
    return None


def _cube_of_gelu(graph: _Graph, tensor: str) -> list[Any] | None:
    """It knows the approximation with `Tanh` by a power."""
    factors = graph.factors(tensor, 3)
    variables = [x for x in factors if graph.value(x) is None]
    numbers = [value for x in factors if (value := graph.value(x)) is not None]
    if len(variables) != 3 or len(set(variables)) != 1 or [x.tolist() for x in numbers] != [_FACTOR_OF_CUBE]:
        return None
    cube = graph.node("Pow", [variables[0], graph.constant(tensor, np.array(3, np.float32))], tensor)
    return [cube, graph.node("Mul", [*cube.output, graph.constant(tensor, numbers[0])], tensor)]
