"""The stock nodes that OpenVINO lacks or gets wrong."""

from tfops.targets.decompositions import floats

DECOMPOSITIONS = [
    floats.atan2,
    floats.expm1,
    floats.floor_divide,
    floats.log1p,
    floats.softplus,
]
