"""One entry for each op. The parity, gradient, layer and runtime tests and the support table all loop over these."""

from graph_tests.ops.catalogue import indexing, joining, padding, rearranging, repeating, splitting

CATALOGUE = {
    entry.name: entry
    for family in (padding, repeating, splitting, joining, indexing, rearranging)
    for entry in family.ENTRIES
}

EXAMPLES = {
    f"{entry.name}-{name}": (entry, example) for entry in CATALOGUE.values() for name, example in entry.examples.items()
}
