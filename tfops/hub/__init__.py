"""A `transformers` model by its name or folder, with examples from its own processor."""
