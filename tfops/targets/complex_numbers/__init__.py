"""Complex tensors as pairs of real ones, for the converters. None of them takes more than a few complex nodes."""
