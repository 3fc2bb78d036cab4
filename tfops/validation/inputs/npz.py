"""Read a user's .npz file."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from tfops.base.arrays import Array


def read_arrays(path: Path) -> dict[str, Array]:
    with path.open("rb") as file:
        if not zipfile.is_zipfile(file):
            raise ValueError(
                f"{path} is truncated or is not an .npz file; write one with numpy.savez(path, name=array)"
            )
    try:
        with np.load(path, allow_pickle=False) as archive:
            arrays = dict(archive)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        if "pickle" in str(error):
            raise ValueError(
                f"{path} holds pickled objects, which could run code; save strings with array.astype(bytes)"
            ) from error
        raise ValueError(f"{path} is damaged: {error}") from error
    if others := [name for name, array in arrays.items() if not isinstance(array, np.ndarray)]:
        raise ValueError(f"{path} is not an .npz file: its entry {others[0]!r} is not an array")
    return arrays
