"""A copy of a graph in which every rounding comes out a little differently on each run."""

import functools
import re
from collections.abc import Callable, Container, Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from tfops.graph.dataflow import moves_data
from tfops.graph.frozen import FrozenGraph
from tfops.graph.nodes import Index, NodeDef, make_constant, make_node, node_name
from tfops.noise import nudges
from tfops.noise.rounding import is_narrowing_cast
from tfops.noise.steps import steady_steps

# Each result is one of the inputs, or a whole number.
_EXACT = re.compile(
    r"Relu6?(Grad)?|(Max|Min)(imum)?|MaxPool(3D|V2|WithArgmax)?|ClipByValue|Abs|Neg|Conj|Sign|Floor|Ceil|Round|Rint"
    r"|TopK(V2)?|Unique.*|Extract(Image|Volume)Patches|ResizeNearestNeighbor|StridedSliceGrad"
)
# These round once, at the end. Any other op rounds inside too, which is imitated by nudging what it is given.
_ROUNDS_ONCE = re.compile(r"Add(V2)?|BiasAdd|Sub|Mul|RealDiv|Square|R?[Ss]qrt|Reciprocal|Cast|Range|LinSpace")
_CONVOLUTIONS = re.compile(r"Conv([23]D)?|DepthwiseConv2dNative")
_BINARY = re.compile(r"Add(V2)?|Sub|Mul|RealDiv")
_RESULT_NUDGES = {
    re.compile(r"Cast"): nudges.nudge_cast,
    re.compile(r"Tanh|Erf"): nudges.nudge_even_if_round,
    re.compile(r"Sigmoid|Softplus|Elu|Selu|Erfc|LogSoftmax"): nudges.nudge_beside_one,
}
# How many terms an op adds up, from its first input.
_SUM_LENGTHS = {
    re.compile(r"(Log)?Softmax|(Sparse)?SoftmaxCrossEntropyWithLogits"): nudges.last_length,
    re.compile(r"Einsum|(Unsorted)?Segment(Sum|Mean)"): nudges.longest_length,
    re.compile(r"BiasAddGrad|FusedBatchNormGrad.*"): nudges.channel_length,
    re.compile(r"Resize(Bilinear|Bicubic|Area)|ScaleAndTranslate|CropAndResize|ImageProjectiveTransform.*"): (
        nudges.sampling_length
    ),
}
_MIXES_ROWS = re.compile(r"I?R?FFT([23N]D)?|Matrix(Inverse|Solve(Ls)?|TriangularSolve|SquareRoot)|Svd|Qr|.*Eig(V2)?")
_REDUCTIONS = re.compile(r"Sum|Mean|Prod|EuclideanNorm|Cumsum|Cumprod")
_MATRIX_PRODUCTS = re.compile(r"MatMul|BatchMatMul(V\d)?")

_SEED_FACTOR = np.int32(-1640531535)


def with_noise(frozen: FrozenGraph) -> FrozenGraph:
    """The same inputs and outputs, and one more output that steps the seed. `with_seed` makes it ready to run."""
    index = frozen.flat_index
    steady = {node.name: node for node in steady_steps(frozen)}
    graph_def = index.rebuilt((index.nodes | steady).values())
    library: dict[str, Any] = {}
    for function in graph_def.library.function:
        arguments = {
            argument.name: tf.as_dtype(argument.type or tf.variant) for argument in function.signature.input_arg
        }
        renamed = _Scope(index, library, arguments).add_nudges(function.node_def)
        for key, tensor in function.ret.items():
            function.ret[key] = renamed.get(tensor, tensor)
    renamed = _Scope(index, library, None).add_nudges(graph_def.node, spared=steady)
    graph_def.library.function.extend(library.values())

    outputs = {
        key: tf.TensorSpec(spec.shape, spec.dtype, renamed.get(spec.name, spec.name))
        for key, spec in frozen.outputs.items()
    }
    seed = nudges.SEED_VARIABLE
    variable = make_node(seed, "VarHandleOp", dtype=tf.int32, shape=tf.TensorShape([]))
    variable.attr["shared_name"].s = seed.encode()
    after_outputs = {f"^{node_name(spec.name)}" for spec in outputs.values()}
    graph_def.node.extend(
        [
            variable,
            make_node(f"{seed}/read", "ReadVariableOp", [seed, *sorted(after_outputs)], dtype=tf.int32),
            make_constant(f"{seed}/factor", _SEED_FACTOR),
            make_node(f"{seed}/next", "Mul", [f"{seed}/read", f"{seed}/factor"], T=tf.int32),
            make_node(f"{seed}/write", "AssignVariableOp", [seed, f"{seed}/next"], dtype=tf.int32),
            make_node(f"{seed}/done", "Identity", [f"{seed}/next", f"^{seed}/write"], T=tf.int32),
        ]
    )
    outputs[seed] = tf.TensorSpec([], tf.int32, f"{seed}/done:0")
    return FrozenGraph(graph_def, frozen.inputs, outputs, frozen.state)


def with_seed(noisy: FrozenGraph, number: int) -> FrozenGraph:
    seed = np.asarray(np.random.default_rng(number).integers(2**31, dtype=np.int32) | 1)
    return FrozenGraph(noisy.graph_def, noisy.inputs, noisy.outputs, {**noisy.state, nudges.SEED_VARIABLE: (seed,)})


class _Scope:
    """The nodes of a graph, or those of a function with these `arguments`. The two name tensors differently."""

    def __init__(self, index: Index, library: dict[str, Any], arguments: dict[str, tf.DType] | None) -> None:
        self._index, self._library = index, library
        self._is_function = arguments is not None
        self._dtypes = dict(arguments or {})
        self._nodes: dict[str, NodeDef] = {}
        self._added: list[NodeDef] = []

    def add_nudges(self, nodes: Any, spared: Container[str] = ()) -> dict[str, str]:
        """Change `nodes` in place, and return the nudged tensor for each that is replaced by one."""
        self._nodes = {node.name: node for node in nodes}
        results = {node.name: self._results(node) for node in nodes}
        for dtypes in results.values():
            self._dtypes |= dtypes
        renamed: dict[str, str] = {}
        own_calls = set()
        for node in nodes:
            floats = [tensor for tensor, dtype in results[node.name].items() if nudges.can_nudge(dtype)]
            if floats and node.name not in spared and self._rounds(node):
                for tensor, nudged in zip(floats, self._nudge(node, floats), strict=True):
                    if nudged != tensor:
                        renamed[tensor] = nudged
                        own_calls.add(node_name(nudged))
        nodes.extend(self._added)
        for node in nodes:
            for position, tensor in enumerate(node.input):
                if position or node.name not in own_calls:
                    node.input[position] = renamed.get(self._local_name(tensor), tensor)
        return renamed

    def _results(self, node: NodeDef) -> dict[str, tf.DType]:
        if not self._is_function:
            return {f"{node.name}:{n}": dtype for n, dtype in enumerate(self._index.output_dtypes(node))}
        groups = self._index.output_groups(node).items()
        return {f"{node.name}:{group}:{n}": dtype for group, dtypes in groups for n, dtype in enumerate(dtypes)}

    def _local_name(self, tensor: str) -> str:
        return tensor if self._is_function or ":" in tensor else f"{tensor}:0"

    def _rounds(self, node: NodeDef) -> bool:
        if is_narrowing_cast(node):
            return True
        if moves_data(node) or _EXACT.fullmatch(node.op) or node.op in self._index.functions:
            return False
        op_def = self._index.op_def(node)
        return not op_def.is_stateful and not any(argument.is_ref for argument in op_def.input_arg)

    def _is_nudged(self, tensor: str) -> bool:
        """Whether it is a result that is nudged anyway, or a `Relu` of one. To nudge it again would only cost time."""
        producer = self._nodes.get(node_name(tensor))
        if producer is not None and producer.op in ("Relu", "Relu6"):
            producer = self._nodes.get(node_name(producer.input[0]))
        return producer is not None and self._rounds(producer)

    def _nudge(self, node: NodeDef, results: list[str]) -> list[str]:
        inputs = [self._local_name(tensor) for tensor in node.input if not tensor.startswith("^")]
        length = self._sum_length(node, inputs)

        def nudged(tensor: str) -> str:
            return self._call(nudges.nudge_sum, [tensor, length]) if length else self._call(nudges.nudge, [tensor])

        if not _ROUNDS_ONCE.fullmatch(node.op):
            for position, tensor in enumerate(inputs):
                if nudges.can_nudge(self._dtypes[tensor]) and (length or not self._is_nudged(tensor)):
                    node.input[position] = nudged(tensor)
        if _CONVOLUTIONS.fullmatch(node.op) and self._dtypes[results[0]] in (tf.float32, tf.float64):
            return results  # Its nudged terms move it enough, and its result is among a graph's largest tensors.
        for pattern, function in _RESULT_NUDGES.items():
            if pattern.fullmatch(node.op) and nudges.can_nudge(self._dtypes[inputs[0]]):
                return [self._call(function, [results[0], inputs[0]])]
        if _BINARY.fullmatch(node.op) and self._dtypes[results[0]] in (tf.float16, tf.bfloat16):
            return [self._call(nudges.nudge_even_if_round, [results[0], inputs[0]])]
        if _MIXES_ROWS.fullmatch(node.op):
            return [self._call(nudges.nudge_mixed, [result]) for result in results]
        return list(map(nudged, results))

    def _sum_length(self, node: NodeDef, inputs: list[str]) -> str | None:
        if _REDUCTIONS.fullmatch(node.op):
            return self._call(nudges.reduced_length, inputs)
        if _MATRIX_PRODUCTS.fullmatch(node.op):
            is_transposed = any(node.attr[name].b for name in ("transpose_a", "adj_x") if name in node.attr)
            return self._call(nudges.second_last_length if is_transposed else nudges.last_length, inputs[:1])
        if node.op in ("AvgPool", "AvgPool3D"):
            return self._call(nudges.pooled_length(tuple(node.attr["ksize"].list.i)), inputs)
        for pattern, function in _SUM_LENGTHS.items():
            if pattern.fullmatch(node.op):
                return self._call(function, inputs[:1])
        return None

    def _call(self, function: Callable[..., tf.Tensor], inputs: Iterable[str]) -> str:
        """Add a node that calls `function`, and return its result."""
        inputs = list(inputs)
        definition = _definition(function, tuple(self._dtypes[tensor] for tensor in inputs))
        signature = definition.signature
        self._library[signature.name] = definition
        name = f"tfops_noise_{len(self._added)}"
        self._added.append(make_node(name, signature.name, inputs))
        result = f"{name}:{signature.output_arg[0].name}:0" if self._is_function else f"{name}:0"
        self._dtypes[result] = tf.as_dtype(signature.output_arg[0].type)
        return result


@functools.cache
def _definition(function: Callable[..., tf.Tensor], dtypes: tuple[tf.DType, ...]) -> Any:
    specs = [tf.TensorSpec(None, dtype) for dtype in dtypes]
    traced = tf.function(function, autograph=False).get_concrete_function(*specs).function_def
    definition = type(traced).FromString(traced.SerializeToString())
    # One copy serves all calls. Inlined or specialised, they would make the session slow to start.
    definition.attr["_noinline"].b = definition.attr["_nospecialize"].b = True
    return definition
