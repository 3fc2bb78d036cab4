"""The steps from the converter's model to one with its weights, and from that to a faster one."""

import gc
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tfops.base.progress import counted
from tfops.targets.litert import subgraph
from tfops.targets.litert.rewriting import Rule, rewrite
from tfops.targets.litert.subgraph import Subgraph
from tfops.targets.litert.tuning import constants, elementwise, padding, products
from tfops.targets.litert.tuning.uses import Uses
from tfops.targets.weights import StoredWeight

Step = Callable[[Uses], Sequence[Rule]]
"""Rules that depend on who reads what. They are made anew, and applied again, until none changes the graph."""


def put_in_weights(model: Any, signatures: Sequence[tuple[Any, Mapping[str, StoredWeight]]]) -> None:
    """Make constants of the inputs that stand for weights, and do what the converter would have done with those."""
    if not any(weights for _, weights in signatures):
        return
    buffers: dict[StoredWeight, int] = {}
    for signature, weights in signatures:
        graph = model.subgraphs[signature.subgraphIndex]
        for entry in counted([one for one in signature.inputs or () if one.name.decode() in weights], "weights"):
            weight = weights[entry.name.decode()]
            if weight not in buffers:
                buffers[weight] = len(model.buffers)
                model.buffers.append(schema.BufferT(data=weight.load().reshape(-1).view(np.uint8)))
            tensor = graph.tensors[entry.tensorIndex]
            tensor.buffer, tensor.name = buffers[weight], weight.name.encode()
            graph.inputs.remove(entry.tensorIndex)
            signature.inputs.remove(entry)
    _apply(model, [lambda _: [*constants.RULES, products.fully_connected], products.with_steps_after])


def tune(model: Any) -> None:
    """For a float model. No rule changes more than the rounding."""
    _apply(
        model,
        [
            lambda uses: [*constants.RULES, *padding.rules(uses), *elementwise.rules(uses)],
            products.with_steps_after,
            products.with_norms_before,
            products.side_by_side,
        ],
    )


def _apply(model: Any, steps: Sequence[Step]) -> None:
    graphs = [subgraph.read(model, number) for number in range(len(model.subgraphs))]
    of_signatures = {signature.subgraphIndex for signature in model.signatureDefs or ()}
    changed = [number for number in sorted(of_signatures) if _has_changed(graphs, number, steps)]
    for number in changed:
        subgraph.write(model, number, graphs[number])
    if changed:
        subgraph.tidy(model)
    del graphs
    gc.collect()  # Ops and tensors refer to each other, and hold the weights as they were.


def _has_changed(graphs: Sequence[Subgraph], number: int, steps: Sequence[Step]) -> bool:
    has_changed = False
    for step in steps:
        while rewrite(graphs[number], step(Uses(graphs[number], graphs))):
            has_changed = True
    return has_changed
