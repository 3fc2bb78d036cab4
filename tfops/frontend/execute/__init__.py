"""Run a program as TensorFlow nodes, and do once what every lowering would need."""
