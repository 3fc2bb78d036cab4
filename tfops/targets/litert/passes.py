"""Changes to a converted LiteRT model by which it keeps its meaning. Imported in the worker only."""

from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tfops.targets.inference import next_threshold
from tfops.targets.litert.delegation import POOL_BORDER
from tfops.targets.litert.editor import DTYPES, Editor
from tfops.targets.litert.traps import detach_traps

# What a norm adds to a sum of squares is no larger than this.
_LARGEST_EPSILON = 1e-2
_LARGEST_INPUT = {
    # Up to here the CPU's sine and cosine are within 1e-4. Four times further on, they are not even below 1.
    "SIN": 2.0**26,
    "COS": 2.0**26,
    # It subtracts neighbours, which gives NaN beside an infinity.
    "RESIZE_BILINEAR": float(np.finfo(np.float32).max),
}
# These may size their result while they run, and then give even an empty one some memory.
_SIZED_WHILE_RUNNING = {
    *("BROADCAST_TO", "EXPAND_DIMS", "FILL", "IF", "MIRROR_PAD", "PAD", "PADV2", "RANGE", "RESHAPE", "SCATTER_ND"),
    *("SLICE", "SPLIT", "SPLIT_V", "STRIDED_SLICE", "TILE", "TOPK_V2", "UNIQUE", "WHERE", "WHILE"),
}


def keep_meaning(model: Any) -> None:
    for graph in model.subgraphs:
        detach_traps(Editor(model, graph))
        editor = Editor(model, graph)
        for operator in list(graph.operators or ()):
            _mend_at_infinity(editor, operator)
            _start_afresh(editor, operator)
            _check_range(editor, operator)
            _settle_pool_border(editor, operator, -np.inf)
            _keep_boxes_at_the_threshold(editor, operator)
    for number in {signature.subgraphIndex for signature in model.signatureDefs or ()}:
        editor = Editor(model, model.subgraphs[number])
        _check_fixed_sizes(editor)
        for tensor in editor.graph.outputs:
            _let_be_empty(editor, int(tensor))


def for_device(model: Any, lowest_float: float) -> None:
    """All that a device needs of `keep_meaning`. It resizes no fixed input, and has other kernels."""
    for graph in model.subgraphs:
        detach_traps(Editor(model, graph))
        editor = Editor(model, graph)
        for operator in list(graph.operators):
            _settle_pool_border(editor, operator, lowest_float)


def _check_fixed_sizes(editor: Editor) -> None:
    """An interpreter resizes an input to any shape. Inputs of one rank share the ops that then fail."""
    by_rank: dict[int, dict[int, list[int]]] = {}
    for tensor in map(int, editor.graph.inputs):
        port = editor.graph.tensors[tensor]
        declared = port.shape if port.shapeSignature is None else port.shapeSignature
        sizes = [] if declared is None else list(declared)
        if max(sizes) >= 0 if sizes else port.hasRank:
            by_rank.setdefault(len(sizes), {})[tensor] = sizes
    for inputs in by_rank.values():
        editor.graph.operators[:0] = _comparing_sizes(editor, inputs)


def _comparing_sizes(editor: Editor, inputs: dict[int, list[int]]) -> list[Any]:
    """Ops that read a table of one element at the differences between these inputs' sizes and their fixed ones."""
    name = "_or_".join(editor.graph.tensors[tensor].name.decode() for tensor in inputs) + "/fixed_sizes"
    rows = np.array(list(inputs.values()), np.int32)
    sizes = rows if len(rows) > 1 else rows[0]
    added: list[Any] = []

    def add(op: str, sources: list[int], shape: tuple[int, ...] = sizes.shape, **options: Any) -> int:
        result = editor.tensor(f"{name}/{op.lower()}_{len(added)}", np.int32, list(shape))
        added.append(editor.operator(op, sources, result, **options))
        return result

    shapes = [add("SHAPE", [tensor], rows.shape[1:], outType=schema.TensorType.INT32) for tensor in inputs]
    found = add("PACK", shapes, valuesCount=len(shapes)) if len(shapes) > 1 else shapes[0]
    # A wrong rank fails in the arithmetic too, unless one side has a single axis whose size suits all of the other's.
    if rows.shape[1] < 2 or all(len(set(row[row >= 0])) < 2 for row in rows):
        found = add("RESHAPE", [found, editor.constant(f"{name}/rank", np.array(sizes.shape, np.int32))])
    if (sizes < 0).any():
        found = add("MUL", [found, editor.constant(f"{name}/is_fixed", np.int32(sizes >= 0))])
    if sizes.size:
        differences = add("SUB", [found, editor.constant(f"{name}/sizes", np.maximum(sizes, 0))])
        add("GATHER", [editor.constant(f"{name}/table", np.zeros(1, np.int32)), differences])
    return added


def _check_range(editor: Editor, operator: Any) -> None:
    """Make a call fail, in the same way, if a value is too large for the kernel."""
    op = editor.name_of(operator)
    if op not in _LARGEST_INPUT:
        return
    source, limit = int(operator.inputs[0]), np.array([_LARGEST_INPUT[op]], np.float32)
    values = editor.graph.tensors[source]
    cast = editor.made_by(source, "CAST")
    is_pixel = cast and editor.graph.tensors[cast.inputs[0]].type == schema.TensorType.UINT8
    if values.type != schema.TensorType.FLOAT32 or is_pixel:
        return
    name = f"{values.name.decode()}/is_too_large_for_{op}"
    sizes, largest = editor.tensor_like(source, "size"), editor.tensor(f"{name}/largest", np.float32, [])
    is_large, index = editor.tensor(name, bool, [1]), editor.tensor(f"{name}/index", np.int32, [1])
    check = editor.tensor(f"{name}/check", np.int32, [1])
    table = editor.constant(f"{name}/table", np.zeros(1, np.int32))
    axes = editor.constant(f"{name}/axes", np.arange(0 if values.shape is None else len(values.shape), dtype=np.int32))
    added = [
        editor.operator("ABS", [source], sizes),
        editor.operator("REDUCE_MAX", [sizes, axes], largest),
        editor.operator("GREATER", [largest, editor.constant(f"{name}/limit", limit)], is_large),
        editor.operator("CAST", [is_large], index),
        editor.operator("GATHER", [table, index], check),
    ]
    editor.replace(operator, [*added, operator])


def _settle_pool_border(editor: Editor, operator: Any, lowest_float: float) -> None:
    """The lowest number of its dtype serves as well as the image's least element, and takes no pass over the image."""
    graph = editor.graph
    if editor.name_of(operator) != "PADV2" or not (least := editor.made_by(operator.inputs[2], "REDUCE_MIN")):
        return
    old = graph.tensors[least.outputs[0]]
    if POOL_BORDER not in old.name.decode() or old.type not in DTYPES:
        return
    dtype = DTYPES[old.type]
    lowest = editor.constant(
        f"{old.name.decode()}/lowest", dtype.type(lowest_float if dtype.kind == "f" else np.iinfo(dtype).min)
    )
    graph.tensors[lowest].quantization = graph.tensors[operator.outputs[0]].quantization
    operator.inputs = [*operator.inputs[:2], lowest]
    if not any(least.outputs[0] in readers for readers in (graph.outputs, *(each.inputs for each in graph.operators))):
        editor.replace(least, [])


def _start_afresh(editor: Editor, operator: Any) -> None:
    """A fused LSTM keeps its state from one call to the next, where the graph started from zeros each time."""
    for number in (int(number) for number in operator.inputs if number >= 0):
        state = editor.graph.tensors[number]
        if not state.isVariable:
            continue
        name, dtype = state.name.decode(), DTYPES[state.type]
        zero_points = state.quantization.zeroPoint if state.quantization else None
        zero = editor.constant(f"{name}/zero", dtype.type(0 if zero_points is None else zero_points[0]))
        editor.graph.tensors[zero].quantization = state.quantization
        shape = editor.constant(f"{name}/shape", np.array(state.shape, np.int32))
        editor.replace(operator, [editor.operator("FILL", [shape, zero], number), operator])


def _mend_at_infinity(editor: Editor, operator: Any) -> None:
    """The CPU's kernels give NaN for `rsqrt(0)`, and 88.4 for `log(inf)`."""
    op, tensors = editor.name_of(operator), editor.graph.tensors
    if op not in ("RSQRT", "LOG") or tensors[operator.inputs[0]].type != schema.TensorType.FLOAT32:
        return
    source, result = int(operator.inputs[0]), int(operator.outputs[0])
    name = tensors[result].name.decode()
    if op == "LOG":
        rough, is_infinite = editor.tensor_like(result, "rough"), editor.tensor_like(result, "is_infinite", bool)
        largest = editor.constant(f"{name}/largest", np.finfo(np.float32).max)
        operator.outputs = [rough]
        test = editor.operator("GREATER", [source, largest], is_infinite)
        editor.replace(operator, [operator, test, editor.operator("SELECT_V2", [is_infinite, source, rough], result)])
    elif not _adds_epsilon(editor, editor.producers.get(source)):
        root, one = editor.tensor_like(result, "root"), editor.constant(f"{name}/one", np.float32(1))
        editor.replace(operator, [editor.operator("SQRT", [source], root), editor.operator("DIV", [one, root], result)])


def _adds_epsilon(editor: Editor, operator: Any) -> bool:
    if operator is None or editor.name_of(operator) != "ADD":
        return False
    stored = (editor.model.buffers[editor.graph.tensors[tensor].buffer].data for tensor in operator.inputs)
    values = [np.frombuffer(data, np.float32) for data in stored if data is not None and len(data) == 4]
    return any(0 < value[0] <= _LARGEST_EPSILON for value in values)


def _keep_boxes_at_the_threshold(editor: Editor, operator: Any) -> None:
    """LiteRT drops a box whose overlap equals the threshold, and TensorFlow only one whose overlap exceeds it."""
    if not editor.name_of(operator).startswith("NON_MAX_SUPPRESSION"):
        return
    threshold = editor.graph.tensors[operator.inputs[3]]
    if (data := editor.model.buffers[threshold.buffer].data) is not None:
        higher = next_threshold(np.frombuffer(data, np.float32)[0])
        operator.inputs = list(operator.inputs)
        operator.inputs[3] = editor.constant(f"{threshold.name.decode()}/exclusive", higher)


def _let_be_empty(editor: Editor, output: int) -> None:
    """The interpreter refuses to hand out an empty tensor that has memory. A copy of it has none."""
    port, producer = editor.graph.tensors[output], editor.producers.get(output)
    may_be_empty = port.shapeSignature is not None and min(port.shapeSignature, default=0) < 0
    if not (may_be_empty and producer and editor.name_of(producer) in _SIZED_WHILE_RUNNING):
        return
    if port.type == schema.TensorType.STRING or (port.quantization and port.quantization.scale is not None):
        return
    source = editor.tensor_like(output, "uncopied")
    editor.graph.tensors[source].type = port.type
    producer.outputs = [source if tensor == output else tensor for tensor in producer.outputs]
    copy = editor.operator("CAST", [source], output, inDataType=port.type, outDataType=port.type)
    editor.replace(producer, [producer, copy])
    editor.producers[output] = copy
