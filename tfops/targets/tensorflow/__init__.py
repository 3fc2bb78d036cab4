"""TensorFlow's own formats, and what its kernels and XLA need."""
