"""Say what a file or folder is that holds no graph, and what to give in its place."""

import re
import zipfile
from pathlib import Path

from tfops.savedmodel.contents import MODEL_FILES

FORMATS = "give a .pb, .pbtxt, .meta or .keras file, or a SavedModel"

_CONVERTED = "give the TensorFlow graph that it was converted from, and this file as a runtime (--runtime)"
_UNPACK = "unpack it, and give the model inside"
_CHECKPOINT = "a checkpoint, which holds weights but no graph: give its .meta file, or the SavedModel"
_PYTORCH = "tfops.convert takes a torch module or a .pt2 file; all else reads TensorFlow and Keras models"
_ARRAYS = "it holds arrays but no graph; an .npz file goes after --inputs or --expected"

_BY_START = {
    rb"\Z": "empty",
    rb"version https://git-lfs": "a Git LFS pointer, not the file itself: run `git lfs pull`",
    rb"....TFL3": f"a TFLite model: {_CONVERTED}",
    # An ONNX file opens with its IR version, 3 or more, where a SavedModel has 1.
    rb"\x08[\x03-\x1f][\x12\x1a\x22\x28\x32\x3a]": f"an ONNX model: {_CONVERTED}",
    rb"(<\?xml[^>]*>)?\s*<net ": f"an OpenVINO model: {_CONVERTED}",
    rb"\x89HDF": "an HDF5 file: load it with Keras and save it as .keras",
    rb"\x1f\x8b": f"a gzip archive: {_UNPACK}",
    rb".{257}ustar": f"a tar archive: {_UNPACK}",
    rb"BZh[1-9]|\xfd7zXZ|7z\xbc\xaf|\x28\xb5\x2f\xfd|Rar!": f"a compressed archive: {_UNPACK}",
    rb"PK\x03\x04": "a truncated or damaged zip archive",
    rb"\x93NUMPY": f"a NumPy .npy file: {_ARRAYS}",
    rb"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46": f"a PyTorch file: {_PYTORCH}",
    rb"\x80[\x02-\x05]": f"a Python pickle, which could run code: {FORMATS}",
    rb'.{4}\0{4}\{\s*"': f"a safetensors file, which holds weights but no graph: {FORMATS}",
    rb"GGUF": f"a GGUF model: {FORMATS}",
    rb"model_checkpoint_path:": f"the list of a folder's checkpoints: {FORMATS}",
    rb".{12,40}brain\.Event": f"a TensorBoard log: {FORMATS}",
    rb"\x89PNG|\xff\xd8\xff|GIF8": f"an image: {FORMATS}",
    rb"(?i:\s*<(!doctype html|html))": "a web page, not the file itself: download it again by its direct link",
    rb'\s*\{\s*"': f"a JSON file, such as TensorFlow.js and Keras describe models with: {FORMATS}",
    rb"\xff\xfe|\xfe\xff": "not UTF-8 text: save it as UTF-8",
}

_BY_NAME = {
    r".*\.(index|data-\d+-of-\d+)|.*\.ckpt(-\d+)?": f"part of {_CHECKPOINT}",
    r"(fingerprint|keras_metadata)\.pb": "only a part of a SavedModel: give its folder",
    r".*\.py": f"Python source: {FORMATS}; a module with your own layers goes after --import",
}

_BY_ZIP_ENTRY = {
    r"(.*/)?data\.pkl|.*/archive_format|(.*/)?serialized_exported_program\.json": f"a PyTorch file: {_PYTORCH}",
    r"[^/]*\.npy": f"a NumPy .npz file: {_ARRAYS}",
    r".*": f"a zip archive: {_UNPACK}",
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
    entries = zip_entries(path)
    for pattern, description in _BY_ZIP_ENTRY.items():
        if any(re.fullmatch(pattern, entry) for entry in entries):
            return description
    with path.open("rb") as file:
        head = file.read(512)

    # A checkpoint's data can start with any bytes, but a PyTorch file may also be called .ckpt.
    if not re.search(r"\.data-\d+-of-\d+$", path.name):
        for pattern_of_start, description in _BY_START.items():
            if re.match(pattern_of_start, head, re.DOTALL):
                return description
    for pattern, description in _BY_NAME.items():
        if re.fullmatch(pattern, path.name):
            return description
    return None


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
