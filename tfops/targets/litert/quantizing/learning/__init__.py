"""What examples teach: the ranges of activations, factors for their channels, and how to round the weights."""
