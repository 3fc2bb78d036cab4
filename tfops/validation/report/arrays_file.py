"""Write arrays to an .npz file, without pickle."""

import zipfile
from pathlib import Path

import numpy as np

from tfops.base.arrays import Array, Arrays, is_inexact


def write_arrays(path: Path, arrays: Arrays) -> None:
    # `np.savez` takes names as keyword arguments, so it cannot store one called `file`.
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.save(entry, array.astype(bytes) if array.dtype == object else array, allow_pickle=False)


def with_numpy_floats(arrays: Arrays) -> Arrays:
    """The file cannot name a dtype such as bfloat16. float32 holds its values exactly."""

    def widened(array: Array) -> Array:
        return array.astype(np.float32) if is_inexact(array) and not np.issubdtype(array.dtype, np.inexact) else array

    return {name: widened(array) for name, array in arrays.items()}
