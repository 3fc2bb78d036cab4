"""The stock nodes that LiteRT lacks or gets wrong."""

from tfops.targets.decompositions import floats

DECOMPOSITIONS = [
    floats.expm1,
    floats.floor_divide,
    floats.log1p,
    floats.softplus,
]
