"""Find the nodes that OpenVINO cannot convert. Its error names only their ops. Imported in the worker only."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from openvino.frontend import FrontEndManager

from tfops.base.errors import Refusal
from tfops.graph.load.files import main_file, read_message
from tfops.graph.nodes import every_node
from tfops.targets.openvino.passes import extensions, with_bodies


def read(message: str, folder: Path) -> list[Refusal]:
    """`message` is the error for the SavedModel in `folder`."""
    reasons = {op: f"OpenVINO has no conversion rule for {op}" for op in _ops("No conversion rule found for", message)}
    for op in _ops("Conversion is failed for", message):
        reasons[op] = f"OpenVINO cannot convert this use of {op}{_cause(op, message)}"
    if not reasons:
        return []
    left = _unconverted(folder)
    nodes = [node for meta in read_message(main_file(folder)).meta_graphs for node in every_node(meta.graph_def)]
    found = [
        Refusal(reasons[node.op], node.name, node.op) for node in nodes if node.op in reasons and node.name in left
    ]
    unplaced = reasons.keys() - {refusal.op for refusal in found}
    return [*dict.fromkeys(found), *(Refusal(reason, op=op) for op, reason in reasons.items() if op in unplaced)]


def _ops(heading: str, message: str) -> list[str]:
    found = re.search(rf"(?m)^-- {heading}[ \w]*: (.*)", message)
    return re.findall(r"\w+", found[1]) if found else []


def _cause(op: str, message: str) -> str:
    """The last line of its entry in the log, without the name of the one node that the entry is about."""
    entry = re.search(rf"(?ms)^-- {op} with a message:$(.*?)^(?:-- |Summary:)", message)
    lines = entry[1].strip().splitlines() if entry else []
    return ": " + re.sub(r"^\[.*?\] (Internal error: )?| for node \S+ of type \w+", "", lines[-1]) if lines else ""


def _unconverted(folder: Path) -> set[str]:
    front_end = FrontEndManager().load_by_framework("tf")
    for extension in extensions():
        front_end.add_extension(extension)
    try:
        model = front_end.convert_partially(front_end.load(str(folder)))
    except Exception:  # The ops are known all the same.
        return set()
    return {op.get_friendly_name() for op in _all_ops(model) if op.get_type_name().endswith("FrameworkNode")}


def _all_ops(model: Any) -> Iterator[Any]:
    for part in with_bodies(model):
        yield from part.get_ops()
