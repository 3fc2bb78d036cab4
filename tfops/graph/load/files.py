"""Read the protocol buffer in a file, going by its content and not by its name."""

import re
from pathlib import Path
from typing import Any

from google.protobuf import message, text_format

# A SavedModel's message class has no name under `tf`; tools that read one all import it from here.
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from tfops.graph.frozen import PROTOBUF_LIMIT
from tfops.graph.load.other_files import FORMATS, describe_file, describe_folder, describe_missing
from tfops.graph.nodes import GraphDef
from tfops.savedmodel.contents import MODEL_FILES

_KINDS = (GraphDef, SavedModel, MetaGraphDef)


def main_file(path: Path) -> Path:
    """`path` itself, or the main file of the SavedModel in that folder."""
    if path.is_dir():
        # An exact name comes before one that differs in case.
        for entry in sorted(path.iterdir(), key=lambda entry: (entry.name not in MODEL_FILES, entry.name)):
            if entry.name.lower() in MODEL_FILES:
                return entry
        raise ValueError(f"{path} is {describe_folder(path)}")
    if not path.exists() and (description := describe_missing(path)):
        raise ValueError(f"{path} is {description}")
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is a pipe or a device; {FORMATS}")
    return path


def is_text(path: Path) -> bool:
    """A binary graph has a control character right after its first name."""
    with path.open("rb") as file:
        return not re.search(rb"[\x00-\x08\x0e-\x1f]", file.read(4096))


def read_message(path: Path) -> Any:
    """The GraphDef, SavedModel or MetaGraphDef that a binary or text file holds."""
    try:
        if path.stat().st_size >= PROTOBUF_LIMIT:
            raise ValueError(f"{path} is past protobuf's limit of 2 GiB; keep the weights in a SavedModel's variables")
        return _read_text(path) if is_text(path) else _read_binary(path)
    except ValueError:
        if description := describe_file(path):
            raise ValueError(f"{path} is {description}") from None
        raise


def _read_binary(path: Path) -> Any:
    content = path.read_bytes()
    is_whole = False
    for kind in _KINDS:
        try:
            parsed = kind.FromString(content)
        except (message.DecodeError, UnicodeDecodeError):
            continue
        if _holds_graph(parsed):
            return parsed
        is_whole = True
    if is_whole:
        raise ValueError(f"{path} holds no graph; {FORMATS}")
    if content.startswith((b"\x0a", b"\x08\x01\x12")):  # A first node, or a SavedModel's version and first graph.
        raise ValueError(f"{path} starts like a graph, but is truncated or damaged; {FORMATS}")
    raise ValueError(f"{path} is a binary file of an unknown kind; {FORMATS}")


def _read_text(path: Path) -> Any:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is neither a binary graph nor UTF-8 text; {FORMATS}") from error
    first = re.search(r"(?m)^[ \t]*([^#\s]\w*)", text)
    kind = next((kind for kind in _KINDS if first and first[1] in kind.DESCRIPTOR.fields_by_name), None)
    if kind is None:
        raise ValueError(f"{path} is text that holds no graph; {FORMATS}")
    try:
        parsed = text_format.Merge(text, kind())
    except (text_format.ParseError, RecursionError) as error:
        raise ValueError(f"{path} is truncated or is not a {kind.__name__} in text form: {error}") from error
    if not _holds_graph(parsed):
        raise ValueError(f"{path} holds no graph; {FORMATS}")
    return parsed


def _holds_graph(parsed: Any) -> bool:
    """Protocol buffers do not say what they are, and one kind often parses as another, with nonsense in its fields."""
    if isinstance(parsed, SavedModel):
        return any(map(_holds_graph, parsed.meta_graphs))
    nodes = parsed.graph_def.node if isinstance(parsed, MetaGraphDef) else parsed.node
    return bool(nodes) and all(node.op and node.op.isprintable() for node in nodes)
