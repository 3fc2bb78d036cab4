"""What to do about the refusals that we know."""

import re

from tfops.graph.errors import UnsupportedError

# For each format, a pattern in the converter's message and its remedy. The first that fits is given.
_REMEDIES = {
    "litert": {
        r"TensorList": (
            "a Keras RNN needs fixed sizes or unroll=True for LiteRT; one from tfops.from_torch converts as it is"
        ),
        r"\bf64\b": "most builtins have no float64, so compute in float32",
        r"\b(HashTable|InitializeTable|LookupTable)\w*": "build the table from constants, or look up outside the model",
        r"\bErfc?\b": "LiteRT has the error function only as part of a GELU, so approximate it with tanh",
        r"\bRoll\b": "tfops.roll is made of builtins",
        r"\bConv2D\b": "a convolution needs a known number of channels",
        r"\bStridedSlice\b": "for x[:, None], use tf.expand_dims",
    },
    "onnx": {
        r"\bErfc\b": (
            "Keras's exact GELU and tf.nn.gelu use it; write 0.5 * x * (1 + tf.math.erf(x / 2**0.5)) instead, "
            "and 1 - tf.math.erf(x) for any other use"
        ),
        r"\b(Bitwise(And|Or|Xor)|Invert)\b": "bitwise ops need opset=18 (--opset 18)",
        r"PartitionedCall": "tf2onnx cannot look into a function with jit_compile=True, so leave that off",
    },
}


def refusal(format_name: str, reason: str, node: str | None = None) -> UnsupportedError:
    """`node` is the converter's own name for the node, which helps to find it among those with the same op."""
    remedy = next((remedy for pattern, remedy in _REMEDIES[format_name].items() if re.search(pattern, reason)), None)
    message = f"{reason}. Remedy: {remedy}" if remedy else reason
    return UnsupportedError(f"{message} (node {node!r})" if node else message)
