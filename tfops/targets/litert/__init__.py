"""LiteRT: .tflite files of builtin ops."""
