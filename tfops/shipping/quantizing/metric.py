"""Let the user's metric run a model, with arrays in the module's own structure."""

import math
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from tfops.base import structure
from tfops.base.arrays import Arrays, to_numpy
from tfops.base.calls import Call
from tfops.base.structure import Nest
from tfops.graph import Graph
from tfops.graph.graph import layouts
from tfops.savedmodel.tracing import argument_names
from tfops.shipping.calibration import as_feed
from tfops.shipping.quantizing.request import Metric


def as_run(runner: Callable[[Arrays], Arrays], graph: Graph) -> Callable[..., Nest]:
    input_layout, output_layout = layouts(graph)
    form = Call.from_arguments(input_layout)
    subject = graph.traced.subject if graph.traced else None
    parameters = [*argument_names(subject, len(form.args)), *form.kwargs] if callable(subject) else list(form.kwargs)

    def run(*args: Nest, **kwargs: Nest) -> Nest:
        try:
            inputs = as_feed(Call(args, kwargs).in_form_of(form, parameters), graph)
        except ValueError as error:
            hint = (
                "; `run` takes the sizes that the file takes, and `dynamic` frees them" if "shape" in str(error) else ""
            )
            raise ValueError(f"the metric's call of `run`: {error}{hint}") from None
        return structure.unflatten(output_layout, runner(inputs))

    return run


def score(metric: Metric, run: Any) -> float:
    """NaN is the worst score."""
    found = metric(run)
    value = to_numpy(found) if hasattr(found, "shape") else found
    if not (isinstance(value, numbers.Real) or (isinstance(value, np.ndarray) and value.size == 1)):
        raise TypeError(f"the metric must return one number, got {type(found).__name__}")
    number = float(np.reshape(value, ()))
    return -math.inf if math.isnan(number) else number
