"""The steps from the converter's model to one that a device takes. Imported in the worker only."""

import contextlib
import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from tfops.targets.litert import model_file, passes, subgraph
from tfops.targets.litert.building import INT32, LARGEST_FLOAT16, LOWEST_FLOAT32, cast, constant, make
from tfops.targets.litert.devices.rules import (
    arithmetic,
    float16,
    gpu,
    indexing,
    infinities,
    integers,
    micro,
    shapes,
)
from tfops.targets.litert.devices.rules.failing import show_failures, trap, trap_for_sizes
from tfops.targets.litert.devices.rules.masks import with_finite_masks
from tfops.targets.litert.rewriting import Rule, rewrite
from tfops.targets.litert.subgraph import Subgraph, Tensor, in_order

_SHARED = [*shapes.RULES, *indexing.RULES, *arithmetic.RULES]
_NARROWED = {integers.INT64: INT32}
_NARROWED_FOR_WEB = _NARROWED | {np.dtype(name): INT32 for name in ("bool", "int8", "int16", "uint16")}
_FILL_IN_FLOAT16, _FILL_IN_FLOAT32 = -16_000.0, -(2.0**120)
_FIRST_SIZES = (1, 32, 256)


def for_gpu(model: Any, *, halves_weights: bool, shortens_sums: bool) -> None:
    def steps(graph: Subgraph) -> None:
        rewrite(graph, [float16.mean_of_sum, float16.roots_of_squares(graph), float16.guarded_divisors(graph)])
        with_finite_masks(graph, _FILL_IN_FLOAT16)
        rewrite(graph, [float16.factor_in_two_steps, *([float16.in_shorter_sums] if shortens_sums else [])])
        _for_accelerator(graph, -LARGEST_FLOAT16)

    passes.for_device(model, -LARGEST_FLOAT16)
    _lower(model, _NARROWED, steps, halves_weights)
    for signature in model.signatureDefs:
        _choose_first_sizes(model, signature)


def for_web(model: Any, *, halves_weights: bool) -> None:
    """A browser computes in float32, on its GPU too."""

    def steps(graph: Subgraph) -> None:
        with_finite_masks(graph, _FILL_IN_FLOAT32)
        _for_accelerator(graph, LOWEST_FLOAT32)

    passes.for_device(model, -np.inf)
    _lower(model, _NARROWED_FOR_WEB, steps, halves_weights)


def for_micro(model: Any) -> None:
    def steps(graph: Subgraph) -> None:
        with_finite_masks(graph, _FILL_IN_FLOAT32)  # Its sums turn -inf into the lowest finite number.
        _with_rules(graph, micro.RULES)

    passes.for_device(model, -np.inf)
    _lower(model, _NARROWED, steps, halves_weights=False)


def _for_accelerator(graph: Subgraph, lowest: float) -> None:
    rewrite(graph, [infinities.softmax_of_finite_numbers(graph, lowest)])
    _with_rules(graph, gpu.RULES)
    rewrite(graph, [infinities.blank_spare_channels(graph, lowest), *_SHARED, *gpu.RULES])


def _with_rules(graph: Subgraph, own: Sequence[Rule]) -> None:
    rewrite(graph, [*_SHARED, *own])
    show_failures(graph)
    rewrite(graph, [*_SHARED, *own])


def _lower(
    model: Any, port_dtypes: Mapping[np.dtype, np.dtype], steps: Callable[[Subgraph], None], halves_weights: bool
) -> None:
    for signature in model.signatureDefs:
        _name_ports(model, signature)
        graph = subgraph.read(model, signature.subgraphIndex)
        _change_port_dtypes(graph, port_dtypes)
        rewrite(
            graph, [shapes.folded, trap, trap_for_sizes, integers.narrowed, arithmetic.unit_length, arithmetic.power]
        )
        steps(graph)
        if halves_weights:
            float16.with_halved_weights(graph)
        _give_each_output_an_op(graph)
        _number_tensors(graph)
        subgraph.write(model, signature.subgraphIndex, graph)
        _name_ports(model, signature)
    subgraph.tidy(model)


def _name_ports(model: Any, signature: Any) -> None:
    """As the signature does. The op that makes an output is known by no other name."""
    for entry in (*signature.outputs, *(signature.inputs or ())):
        model.subgraphs[signature.subgraphIndex].tensors[entry.tensorIndex].name = entry.name


def _change_port_dtypes(graph: Subgraph, dtypes: Mapping[np.dtype, np.dtype]) -> None:
    def changes(x: Tensor) -> bool:
        return x.dtype in dtypes and not x.quantization

    new_inputs = {x: Tensor(dtypes[x.dtype], x.shape, name=x.name) for x in filter(changes, graph.inputs)}
    as_before = {x: cast(new, x.dtype) for x, new in new_inputs.items()}
    for op in graph.ops:
        op.inputs = [as_before.get(x, x) for x in op.inputs]
    graph.inputs = [new_inputs.get(x, x) for x in graph.inputs]
    graph.ops[:0] = in_order(as_before.values(), set())
    graph.outputs = [new_inputs.get(x) or (cast(x, dtypes[x.dtype]) if changes(x) else x) for x in graph.outputs]


def _give_each_output_an_op(graph: Subgraph) -> None:
    """A GPU leaves an output blank that is also an input, or another output."""
    taken = set(graph.inputs)
    for place, x in enumerate(graph.outputs):
        if x in taken and x.value is not None:
            graph.outputs[place] = replace(x)
        elif x in taken and x.shape.count(None) < 2:
            sizes = constant([size or -1 for size in x.shape])
            graph.outputs[place] = make("RESHAPE", [x, sizes], x.shape) if x.rank else make("CAST", [x], (), x.dtype)
            graph.ops += in_order([graph.outputs[place]], set(graph.ops))
        taken.add(x)


def _number_tensors(graph: Subgraph) -> None:
    """Those that a rule has made share a name. A microcontroller has no flash to spare for a constant's."""
    for number, tensor in enumerate(dict.fromkeys(x for op in graph.ops for x in op.tensors)):
        tensor.name = f"{tensor.name}/{number}" if tensor.value is None else f"constant/{number}"


def _choose_first_sizes(model: Any, signature: Any) -> None:
    """The accelerator compiles a model before an app can resize it, and fails if a tensor is then empty."""
    graph = model.subgraphs[signature.subgraphIndex]
    free = {int(n): graph.tensors[n].shapeSignature for n in (() if graph.inputs is None else graph.inputs)}
    free = {number: sizes for number, sizes in free.items() if sizes is not None and min(sizes[1:], default=0) < 0}
    if not free:
        return
    plain = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    alone = copy.copy(model)  # The interpreter resizes the first graph, to which no op refers.
    alone.subgraphs, alone.signatureDefs = [graph, *model.subgraphs[1:]], None
    interpreter = Interpreter(model_content=model_file.serialized(alone), experimental_op_resolver_type=plain)
    for first in _FIRST_SIZES:
        with contextlib.suppress(RuntimeError):
            for number, (batch, *sizes) in free.items():
                interpreter.resize_tensor_input(number, [abs(batch), *(first if n < 0 else n for n in sizes)])
            interpreter.allocate_tensors()
            found = {details["index"]: details["shape"] for details in interpreter.get_tensor_details()}
            computed = [n for op in graph.operators for n in op.outputs]
            if all(found[n].all() for n in computed):
                for number in (*free, *computed):
                    graph.tensors[number].shape = found[number]
                return
