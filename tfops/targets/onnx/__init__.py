"""ONNX, written by tf2onnx and run by ONNX Runtime."""
