"""An Einsum node, as transposes, sums and one matrix product."""

import tensorflow as tf

from tfops.core.primitives import reshape, transposed
from tfops.core.sizes import product, sizes_of
from tfops.frontend.lowerings.matrix_products import explicit_terms
from tfops.graph.nodes import NodeDef
from tfops.targets.decompositions.bodies import Body
from tfops.targets.decompositions.rewriting import decomposes, ranked


def _is_unusual(body: Body, node: NodeDef) -> bool:
    """Converters know a product of two floats of known sizes with rows, columns and a sum, and no lone letter."""
    if body.attribute(node, "T").is_integer:
        return True
    terms = body.attribute(node, "equation").replace("...", "").replace("->", ",").split(",")
    has_sizes = all(body.spec(tensor).shape.is_fully_defined() for tensor in body.inputs(node))
    if not has_sizes or len(terms) != 3 or any(len(set(term)) < len(term) for term in terms):
        return True
    first, second, output = map(set, terms)
    rows, columns, summed = first - second, second - first, (first & second) - output
    return not (rows and columns and summed and rows | columns <= output)


@decomposes("Einsum", dtypes=None, where=_is_unusual)
def einsum(*operands: tf.Tensor, equation: str) -> tf.Tensor:
    terms, output = explicit_terms(equation, [ranked(x).shape.rank for x in operands])
    if len(operands) == 1:
        return _arranged(operands[0], terms[0], output)
    first, second = (list(dict.fromkeys(term)) for term in terms)
    shared = [letter for letter in first if letter in second]
    batch = "".join(letter for letter in shared if letter in output)
    summed = "".join(letter for letter in shared if letter not in output)
    rows, columns = ("".join(one for one in term if one in output and one not in shared) for term in (first, second))

    left = _arranged(operands[0], terms[0], batch + rows + summed)
    right = _arranged(operands[1], terms[1], batch + summed + columns)
    left_sizes, right_sizes = sizes_of(left), sizes_of(right)
    row_sizes, column_sizes = left_sizes[len(batch) :][: len(rows)], right_sizes[len(batch + summed) :]
    depth = product(left_sizes[len(batch + rows) :])
    matrices = tf.matmul(
        reshape(left, [*left_sizes[: len(batch)], product(row_sizes), depth]),
        reshape(right, [*right_sizes[: len(batch)], depth, product(column_sizes)]),
    )
    result = reshape(matrices, [*sizes_of(matrices)[:-2], *row_sizes, *column_sizes])
    return _arranged(result, batch + rows + columns, output)


def _arranged(x: tf.Tensor, term: str, wanted: str) -> tf.Tensor:
    """With just the wanted letters, in their order. A repeated one takes the diagonal, and the others are summed."""
    while repeated := [letter for letter in term if term.count(letter) > 1]:
        pair = [term.index(repeated[0]), term.rindex(repeated[0])]
        others = [axis for axis in range(len(term)) if axis not in pair]
        *sizes, length, _ = sizes_of(x := transposed(x, others + pair))
        x = tf.gather(reshape(x, [*sizes, product([length, length])]), tf.range(length) * (length + 1), axis=len(sizes))
        term = "".join(term[axis] for axis in others) + repeated[0]
    if unwanted := [axis for axis, letter in enumerate(term) if letter not in wanted]:
        x, term = tf.reduce_sum(x, unwanted), "".join(letter for letter in term if letter in wanted)
    return transposed(x, [term.index(letter) for letter in wanted])
