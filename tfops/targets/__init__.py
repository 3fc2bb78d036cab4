"""One folder for each format, which writes its file, opens it, and holds its own workarounds."""

from pathlib import Path

from tfops.targets.converter import Converter
from tfops.targets.formats import Format
from tfops.targets.litert.converter import LiteRT
from tfops.targets.onnx.converter import Onnx
from tfops.targets.openvino.converter import OpenVino
from tfops.targets.tensorflow.formats import GraphDefFormat, KerasFormat, SavedModelFormat

CONVERTERS: tuple[type[Converter], ...] = (LiteRT, Onnx, OpenVino)
_FORMATS: tuple[type[Format], ...] = (*CONVERTERS, KerasFormat, GraphDefFormat)


def format_of(path: Path) -> type[Format]:
    suffix = path.suffix.lower()
    for kind in _FORMATS:
        if suffix in kind.suffixes:
            return kind
    if suffix[1:2].isalpha():  # The end of `model-v1.2` is no suffix.
        *some, last = (kind.suffixes[0] for kind in _FORMATS)
        choices = f"{', '.join(some)} or {last}, or none for a SavedModel"
        raise ValueError(f"tfops writes no {suffix} files; choose {choices}")
    return SavedModelFormat
