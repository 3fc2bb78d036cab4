"""A file with unknown sizes must be proved at more than one size, or a converter could fix one unnoticed."""

from dataclasses import replace

import numpy as np

from tfops.graph import Graph
from tfops.graph.state import Array
from tfops.runtimes.session import Session
from tfops.validation.cases import Case, Given
from tfops.validation.running import run_forward

# What is added to an unknown first axis, and to every other unknown one. The first plan that the graph takes is used.
# Many networks need multiples of 32, and a text may be at its greatest length already.
_PLANS = ((1, 32), (1, 1), (1, -1), (1, 0), (0, 1))


def with_other_sizes(given: Given, timeout: float) -> Given:
    """Add a call that repeats the first one's values at other sizes, unless the calls vary in size already."""
    graph, first = given.graph, given.cases[0].inputs
    shapes = [spec.shape for spec in graph.inputs.values()]
    if all(shape.is_fully_defined() for shape in shapes):
        note = "every size is fixed, so call the file only with these shapes; `dynamic` frees sizes"
        return _noted(given, note) if any(shape.rank for shape in shapes) else given
    varies = any(case.inputs[key].shape != first[key].shape for case in given.cases for key in first)
    if varies or given.generated or graph.program.is_stateful or not all(x.size for x in first.values()):
        return given
    for plan in _PLANS:
        inputs = {key: _grown(first[key], spec.shape.as_list(), *plan) for key, spec in graph.inputs.items()}
        is_other = any(inputs[key].shape != first[key].shape for key in first)
        if is_other and not run_forward(Session(timeout), Graph(graph.program), [inputs]).failure:
            return replace(given, cases=[*given.cases, Case("other sizes", inputs, is_further=True)])
    note = "the graph took no other sizes that tfops tried, so the file was proved at one; give more in `dynamic`"
    return _noted(given, note)


def _noted(given: Given, note: str) -> Given:
    return replace(given, graph=replace(given.graph, notes=(*given.graph.notes, note)))


def _grown(array: Array, shape: list[int | None], first_step: int, other_step: int) -> Array:
    for axis, size in enumerate(shape):
        if size is None:
            length = max(array.shape[axis] + (other_step if axis else first_step), 1)
            array = np.take(array, np.arange(length), axis, mode="wrap")
    return array
