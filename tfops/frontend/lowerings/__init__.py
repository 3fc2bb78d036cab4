"""The lowerings, with one file for each family. Importing a file registers its lowerings."""

from collections.abc import Callable, Mapping
from typing import Any

from tfops.frontend.execute.registry import LOWERINGS, Lowering, user_lowering
from tfops.frontend.lowerings import (  # noqa: F401
    activations,
    arithmetic,
    attention,
    backward,
    control_flow,
    convolution,
    creation,
    custom_gradients,
    indexing,
    linear_algebra,
    logic,
    losses,
    matrix_products,
    normalization,
    random,
    rearranging,
    recurrent,
    reductions,
    scattering,
    slicing,
    sorting,
    spatial,
    special,
    spectral,
)


def with_user_lowerings(functions: Mapping[str, Callable[..., Any]]) -> dict[str, Lowering]:
    return LOWERINGS | {op: user_lowering(function) for op, function in functions.items()}
