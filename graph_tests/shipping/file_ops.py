"""Read the ops of a shipped file, with its own format's library alone."""

from xml.etree import ElementTree


def ops_in(path):
    """The name of each op in the file, without inputs, outputs and constants."""
    if path.suffix == ".tflite":
        from ai_edge_litert.tools import flatbuffer_utils

        model = flatbuffer_utils.read_model(str(path))
        operators = [operator for graph in model.subgraphs for operator in graph.operators or ()]
        return [flatbuffer_utils.opcode_to_name(model, operator.opcodeIndex) for operator in operators]
    if path.suffix == ".onnx":
        import onnx

        return [node.op_type for node in onnx.load(path).graph.node]
    kinds = (layer.get("type") for layer in ElementTree.parse(path).iter("layer"))
    return [kind for kind in kinds if kind not in ("Parameter", "Result", "Const")]


def xnnpack_partitions(path):
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(model_content=path.read_bytes())
    interpreter.allocate_tensors()
    return sum(op["op_name"] == "DELEGATE" for op in interpreter._get_ops_details())


def ops_that_onnx_runtime_runs(path):
    """After its own fusing."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(fused := path.with_name("fused.onnx"))
    onnxruntime.InferenceSession(path, options)
    return ops_in(fused)
