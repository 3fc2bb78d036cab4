"""The stock nodes that tf2onnx or ONNX Runtime lacks or gets wrong."""

from tfops.targets.decompositions import floats

DECOMPOSITIONS = [
    floats.atan2,
    floats.expm1,
    floats.log1p,
]
