"""Rewrite a converted model so that it runs faster on a CPU. Imported in the worker only."""
