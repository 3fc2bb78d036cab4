"""Choose the inputs of each call."""
