"""Whether inputs that tfops made up lie in a graph's domain. Outside it, runtimes may differ and none is wrong."""

import numpy as np

from tfops.graph.state import Array
from tfops.validation.compare import is_inexact
from tfops.validation.tolerance import widened


def is_spoiled(array: Array) -> bool:
    """Minus infinity does not count: it is how masked scores are written."""
    if not is_inexact(array):
        return False
    values = widened(array)
    return bool(np.any(np.isnan(values) | (values.real == np.inf)))
