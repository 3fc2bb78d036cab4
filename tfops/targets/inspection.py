"""What a .tflite, .onnx or .xml file holds. It is opened in the worker, and given no input."""

import collections
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tfops.base.errors import CrashError, UnavailableError
from tfops.runtimes.protocol import DEFAULT_TIMEOUT
from tfops.savedmodel.signatures import SIGNATURE
from tfops.targets import worker
from tfops.targets.converted_file import open_file
from tfops.targets.litert.devices.files import GpuFile
from tfops.targets.litert.file import LiteRTFile
from tfops.targets.open_file import Contents, OpenFile, Port, require_installed


def inspect_file(path: Path, file_type: type[OpenFile]) -> dict[str, Any]:
    """The top level describes the default signature, or else the first."""
    require_installed(file_type.modules, file_type.extra)
    path.open("rb").close()  # For the usual error.

    def opened(kind: type[OpenFile], signature: str) -> worker.Model:
        opener = functools.partial(open_file, kind, path.absolute(), signature)
        return worker.Model(kind.modules, opener, DEFAULT_TIMEOUT, stateful=())

    main = opened(file_type, SIGNATURE)
    contents: Contents = main.call("contents")
    summary = _summary(main)
    signatures = {contents.signature: summary} if contents.signature else {}
    signatures |= {key: _summary(opened(file_type, key)) for key in contents.other_signatures}
    found = {"format": file_type.title, **summary, "signatures": signatures, "size": path.stat().st_size}
    found["quantization"] = contents.quantization or ("dynamic" if contents.integer_weights else None)
    if file_type is LiteRTFile:
        found |= {"xnnpack": _in_xnnpack(main), "gpu": _on_gpu(opened(GpuFile, SIGNATURE))}
    return found


def _summary(file: worker.Model) -> dict[str, Any]:
    contents: Contents = file.call("contents")
    ops = dict(collections.Counter(sorted(file.call("ops"))).most_common())
    return {"inputs": _ports(contents.inputs), "outputs": _ports(contents.outputs), "ops": ops, "notes": []}


def _ports(ports: Sequence[Port]) -> dict[str, Any]:
    found: dict[str, dict[str, Any]] = {}
    for position, port in enumerate(ports):
        names = port.names or (str(position),)
        dtype = "string" if port.dtype == object else str(port.dtype or "unknown")
        found[names[0]] = {"dtype": dtype, "shape": port.shape and list(port.shape), "tensor": names[-1]}
        found[names[0]] |= {"scale": port.scale, "zero_point": port.zero_point} if port.scale else {}
    return found


def _in_xnnpack(file: worker.Model) -> dict[str, Any]:
    try:
        return file.call("in_xnnpack")
    except Exception as error:  # The rest of the description is worth having, above all for such a file.
        return {"error": str(error)}


def _on_gpu(file: worker.Model) -> dict[str, Any]:
    try:
        obstacles, not_asked = file.call("obstacles"), None
    except (UnavailableError, CrashError, TimeoutError) as error:
        obstacles, not_asked = file.call("plain_obstacles"), str(error)
    listed = [{"op": one.op, "tensor": one.node, "reason": one.reason} for one in obstacles]
    return {"takes_all": False if listed else None if not_asked else True, "obstacles": listed, "not_asked": not_asked}
