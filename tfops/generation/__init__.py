"""Generative models of `transformers`: their steps as signatures, and the loop that decodes with a file."""
