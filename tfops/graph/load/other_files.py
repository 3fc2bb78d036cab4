"""Say what a file or folder is that holds no graph, and what to give in its place."""

import re
import zipfile
from pathlib import Path

from tfops.savedmodel.contents import MODEL_FILES

FORMATS = "give a .pb, .pbtxt, .meta or .keras file, or a SavedModel"

_CONVERTED = "give the TensorFlow graph that it was converted from, and this file as a runtime (--runtime)"
_CHECKPOINT = "a checkpoint, which holds weights but no graph: give its .meta file, or the SavedModel"
_PYTORCH = "tfops.convert takes a torch module or a .pt2 file; all else reads TensorFlow and Keras models"
_PYTORCH_ENTRIES = {"data.pkl", "archive_format", "serialized_exported_program.json"}

_BY_START = {
    rb"\Z": "empty",
    rb"version https://git-lfs": "a Git LFS pointer, not the file itself: run `git lfs pull`",
    rb"....TFL3": f"a TFLite model: {_CONVERTED}",
    # An ONNX file opens with its IR version, 3 or more, where a SavedModel has 1.
    rb"\x08[\x03-\x1f][\x12\x1a\x22\x28\x32\x3a]": f"an ONNX model: {_CONVERTED}",
    rb"(<\?xml[^>]*>)?\s*<net ": f"an OpenVINO model: {_CONVERTED}",
    rb"\x89HDF": "an HDF5 file: load it with Keras and save it as .keras",
    rb"PK\x03\x04": "a truncated or damaged zip archive",  # As a .keras file is after a download that broke off.
}


def zip_entries(path: Path) -> list[str]:
    """The names in a zip archive, and none for another file."""
    with path.open("rb") as file:
        if file.read(2) != b"PK":  # `zipfile` looks only at the end, where a graph's weights may spell anything.
            return []
        try:
            return zipfile.ZipFile(file).namelist()
        except zipfile.BadZipFile:
            return []


def describe_file(path: Path) -> str | None:
    """None for a kind that is not worth a message of its own."""
    if entries := zip_entries(path):
        is_pytorch = any(Path(entry).name in _PYTORCH_ENTRIES for entry in entries)
        return f"a PyTorch file: {_PYTORCH}" if is_pytorch else f"a zip archive that is no Keras model; {FORMATS}"
    if re.search(r"\.(index|data-\d+-of-\d+)$", path.name):  # By name, since its data can start with any bytes.
        return f"part of {_CHECKPOINT}"
    with path.open("rb") as file:
        head = file.read(512)
    return next((what for start, what in _BY_START.items() if re.match(start, head, re.DOTALL)), None)


def describe_folder(path: Path) -> str:
    if inner := sorted(found.parent for name in MODEL_FILES for found in path.glob(f"*/{name}")):
        return f"a folder without a saved_model.pb; try {inner[-1]}"
    if (path / "config.json").exists() and (path / "model.weights.h5").exists():
        return "an unpacked Keras model: load it with Keras and save it as one .keras file"
    if graphs := sorted(entry for entry in path.iterdir() if entry.suffix in (".meta", ".pb", ".pbtxt", ".keras")):
        return f"a folder without a saved_model.pb; try {graphs[-1]}"
    if any(path.glob("*.index")):
        return f"the folder of {_CHECKPOINT}"
    return "a folder without a saved_model.pb"


def describe_missing(path: Path) -> str | None:
    """TensorFlow names a checkpoint by the start of its files' names."""
    return f"the name of {_CHECKPOINT}" if Path(f"{path}.index").is_file() else None
