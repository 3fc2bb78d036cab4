"""Take out the copies by which results depend on a trap. Imported in the worker only.

The converter would drop a trap that nothing reads, but the interpreter runs every op of the file.
"""

import collections
from typing import Any

from tfops.targets.litert.editor import Editor

_BOOKKEEPING = ("SHAPE", "UNPACK", "PACK", "RESHAPE", "REDUCE_MAX")
"""Ops that only lead up to those copies, and check nothing."""


def detach_traps(editor: Editor) -> None:
    graph = editor.graph
    read_before = _reads(graph)
    for whole in [operator for operator in graph.operators if _slices_after_trap(editor, operator)]:
        source = int(whole.inputs[0])
        readers = [operator for operator in graph.operators if whole.outputs[0] in operator.inputs]
        reshapes = [operator for operator in readers if _has_shape_of(editor, operator, source)]
        for copy in (whole, *reshapes):
            _bypass(editor, copy)
    reads = _reads(graph)
    for operator in graph.operators[::-1]:
        has_lost_readers = any(read_before[n] for n in operator.outputs) and not any(reads[n] for n in operator.outputs)
        if has_lost_readers and editor.name_of(operator) in _BOOKKEEPING:
            graph.operators.remove(operator)
            reads.subtract(operator.inputs)


def _reads(graph: Any) -> collections.Counter[int]:
    return collections.Counter([*graph.outputs, *(tensor for op in graph.operators for tensor in op.inputs)])


def _slices_after_trap(editor: Editor, operator: Any) -> bool:
    """Whether it is the slice of everything that `traps.after` makes of a `size_trap`."""
    if editor.name_of(operator) != "SLICE" or set(editor.integers(operator.inputs[2]) or ()) != {-1}:
        return False
    if not (starts := _elements(editor, operator.inputs[1])):
        return False
    largest = editor.made_by(starts[0], "REDUCE_MAX")
    split = largest and editor.made_by(largest.inputs[0], "SPLIT_V")
    return split is not None and all(editor.integers(tensor) == [0] for tensor in (split.inputs[0], *starts[1:]))


def _has_shape_of(editor: Editor, operator: Any, source: int) -> bool:
    """Whether it is a reshape to the sizes that the source has anyway."""
    if editor.name_of(operator) != "RESHAPE" or len(operator.inputs) < 2:
        return False
    tensor, wanted = editor.graph.tensors[source], _elements(editor, operator.inputs[1])
    declared = tensor.shape if tensor.shapeSignature is None else tensor.shapeSignature
    sizes = [] if declared is None else list(declared)

    def is_size(element: int, axis: int) -> bool:
        unpack = editor.made_by(element, "UNPACK")
        shape = unpack and editor.made_by(unpack.inputs[0], "SHAPE")
        if unpack and shape:
            return shape.inputs[0] == source and unpack.outputs[axis] == element
        return editor.integers(element) == [sizes[axis]]

    return 0 < len(wanted) == len(sizes) and all(is_size(element, axis) for axis, element in enumerate(wanted))


def _elements(editor: Editor, vector: int) -> list[int]:
    """The scalars that it was stacked from, if it was. The converter stacks a single one by a reshape."""
    if pack := editor.made_by(vector, "PACK"):
        return list(pack.inputs)
    reshape = editor.made_by(vector, "RESHAPE")
    return [reshape.inputs[0]] if reshape and editor.integers(reshape.inputs[1]) == [1] else []


def _bypass(editor: Editor, copy: Any) -> None:
    """The copy's source takes the place of its result; or the other way round, to keep the name of an output."""
    graph, source, result = editor.graph, int(copy.inputs[0]), int(copy.outputs[0])
    old, new = result, source
    if result in graph.outputs:
        if source in graph.outputs or source not in editor.producers:
            return
        old, new = source, result
        editor.producers[result] = editor.producers.pop(source)
    graph.operators.remove(copy)
    for operator in graph.operators:
        operator.inputs = [new if tensor == old else tensor for tensor in operator.inputs]
        operator.outputs = [new if tensor == old else tensor for tensor in operator.outputs]
