"""One folder for each format, which writes its file, opens it, and holds its own workarounds."""

from pathlib import Path

from tfops.targets.converter import Converter
from tfops.targets.formats import Format
from tfops.targets.litert.converter import LiteRT
from tfops.targets.litert.devices.converters import FOR_DEVICES
from tfops.targets.onnx.converter import Onnx
from tfops.targets.openvino.converter import OpenVino
from tfops.targets.tensorflow.formats import GraphDefFormat, KerasFormat, SavedModelFormat

CONVERTERS: tuple[type[Converter], ...] = (LiteRT, Onnx, OpenVino)
TARGETS = ("cpu", *FOR_DEVICES)
"""What a .tflite file can be made for and proved on."""
_FORMATS: tuple[type[Format], ...] = (*CONVERTERS, KerasFormat, GraphDefFormat)


def litert_for(target: str) -> type[LiteRT]:
    if target not in TARGETS:
        raise ValueError(f"target must be one of {', '.join(TARGETS)}, got {target!r}")
    return FOR_DEVICES.get(target, LiteRT)


def format_of(path: Path, target: str = "cpu") -> type[Format]:
    suffix = path.suffix.lower()
    if suffix in LiteRT.suffixes:
        return litert_for(target)
    if target != "cpu":
        raise ValueError(f'target="{target}" is for .tflite files, and {path} is none')
    for kind in _FORMATS:
        if suffix in kind.suffixes:
            return kind
    if suffix[1:2].isalpha():  # The end of `model-v1.2` is no suffix.
        *some, last = (kind.suffixes[0] for kind in _FORMATS)
        choices = f"{', '.join(some)} or {last}, or none for a SavedModel"
        raise ValueError(f"tfops writes no {suffix} files; choose {choices}")
    return SavedModelFormat
