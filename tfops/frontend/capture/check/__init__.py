"""Compare a converted model with its module."""
