"""Which files in a SavedModel's folder are the model's, and which the user added."""

import re
from pathlib import Path

from google.protobuf import message, text_format
from tensorflow.core.protobuf import saved_model_pb2

from tfops.savedmodel import nest_file

MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
GENERATION = "tfops_generation"
METADATA = {GENERATION: Path("assets.extra", f"{GENERATION}.json")}
"""Where a SavedModel has what a .tflite file holds under that name."""
_FOLDERS = ("variables", "assets", "assets.extra", "debug")
OWN_ENTRIES = frozenset({*MODEL_FILES, *_FOLDERS, "fingerprint.pb", "keras_metadata.pb", ".DS_Store"})
_OWN_FILES = re.compile(r"variables/variables\.(index|data-\d+-of-\d+)|debug/saved_model_debug_info\.pb")


def added_files(folder: Path) -> list[Path]:
    """The files in the model's subfolders that saving it did not write, such as a server's warm-up requests."""
    files = [
        file.relative_to(folder)
        for name in _FOLDERS
        for file in (folder / name).rglob("*")
        if file.is_symlink() or not file.is_dir()
    ]
    ours = {nest_file.LOCATION, *METADATA.values()}
    others = [file for file in files if file not in ours and not _OWN_FILES.fullmatch(file.as_posix())]
    assets = _assets(folder) if others else set()
    return [file for file in others if file not in assets]


def _assets(folder: Path) -> set[Path]:
    model = saved_model_pb2.SavedModel()
    binary, text = (folder / name for name in MODEL_FILES)
    try:
        if binary.exists():
            model.ParseFromString(binary.read_bytes())
        else:
            text_format.Parse(text.read_bytes(), model)
    except (message.DecodeError, text_format.ParseError):
        return set()  # A damaged model does not say which are its own, so all are kept.
    return {Path("assets", asset.filename) for meta in model.meta_graphs for asset in meta.asset_file_def}
