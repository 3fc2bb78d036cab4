"""TensorFlow's own formats, and what its kernels and XLA need."""

# Importing them registers them.
from tfops.targets.tensorflow import kernels, training, xla_nan, xla_shapes, xla_speed  # noqa: F401
