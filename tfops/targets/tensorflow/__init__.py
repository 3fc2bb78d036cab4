"""TensorFlow's own formats, and what its kernels and XLA need."""

from tfops.targets.tensorflow import kernels, training, xla_nan, xla_speed  # noqa: F401  # Importing them registers them.
