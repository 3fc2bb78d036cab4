"""One entry for each op. The parity, gradient, layer and runtime tests and the support table all loop over these."""

from graph_tests.ops.cases import assert_close, assert_identical
from graph_tests.ops.catalogue import (
    detection,
    indexing,
    joining,
    padding,
    pooling,
    rearranging,
    repeating,
    resampling,
    spectral,
    splitting,
)

FAMILIES = (padding, repeating, splitting, joining, indexing, rearranging, resampling, pooling, spectral, detection)
CATALOGUE = {entry.name: entry for family in FAMILIES for entry in family.ENTRIES}

EXAMPLES = {
    f"{entry.name}-{name}": (entry, example) for entry in CATALOGUE.values() for name, example in entry.examples.items()
}


def comparison(example):
    """How to hold an example's result to PyTorch's."""
    entry, make = EXAMPLES[example]
    return assert_identical if entry.is_exact(make(4)) else assert_close
