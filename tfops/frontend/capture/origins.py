"""Whose code a frame belongs to, and so which line of the user's caused something."""

import functools
import re
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import FrameType

import torch

ROOT, OTHERS = "root", "others"
"""The attributes of `Subject` that hold the user's modules, and so the first step of each path in an export."""

_TORCH = Path(torch.__file__).parent
_TFOPS = Path(__file__).parents[2]
_STANDARD_LIBRARY = Path(traceback.__file__).parent


@functools.cache
def is_users(file: str) -> bool:
    """Packages such as `transformers` count as the user's."""
    path = Path(file)
    is_generated = file.startswith(("<eval_with_key>", "<frozen"))
    is_ours = path.is_relative_to(_TORCH) or path.is_relative_to(_TFOPS)
    return not (is_generated or is_ours or path.parent == _STANDARD_LIBRARY)


@functools.cache
def is_model_code(file: str) -> bool:
    """The user's code, or that of `torch.nn`: what runs as it is in an eager call too."""
    return is_users(file) or Path(file).is_relative_to(_TORCH / "nn") or Path(file) == _TORCH / "functional.py"


def callers() -> list[FrameType]:
    """The frames outside the calling function, innermost first.

    With its own frame they would form a cycle, which keeps tensors alive; and an export loses track of those.
    """
    return [frame for frame, _ in traceback.walk_stack(sys._getframe(2))]


def _frames_of_module(frames: Iterable[tuple[FrameType, int]]) -> list[tuple[FrameType, int]]:
    """Of frames that run from the outermost inwards, those inside the call of the user's module."""
    frames = list(frames)
    starts = [i for i, (frame, _) in enumerate(frames) if frame.f_code.co_qualname == "Subject.forward"]
    return frames[starts[-1] :] if starts else []


def locate(frames: Iterable[tuple[FrameType, int]], root: torch.nn.Module) -> tuple[str, str]:
    """The path of the innermost submodule that these frames are in, and the innermost line of the user's."""
    paths = {id(module): without_root(path) for path, module in root.named_modules()}
    module, summaries = "", []
    for frame, line in _frames_of_module(frames):
        module = paths.get(id(frame.f_locals.get("self")), module)
        summaries.append(traceback.FrameSummary(frame.f_code.co_filename, line, frame.f_code.co_name))
    return module, _innermost([(each.filename, each.lineno or 0, each.line or "") for each in summaries])


def present_line() -> str:
    """The innermost line of the user's that is running."""
    return locate([(frame, frame.f_lineno) for frame in reversed(callers())], torch.nn.Module())[1]


def is_users_call() -> bool:
    """Whether the call that tfops has just intercepted was made by the user's own code."""
    files = (frame.f_code.co_filename for frame in callers() if frame.f_code.co_name != "__torch_function__")
    return is_users(next(file for file in files if not Path(file).is_relative_to(_TFOPS)))


def source_of(node: torch.fx.Node) -> str:
    trace = node.meta.get("stack_trace") or ""
    found = re.findall(r'File "(.*)", line (\d+), in .*(?:\n    (.*))?', trace)
    return _innermost([(file, int(line), code) for file, line, code in found])


def module_of(node: torch.fx.Node) -> str:
    paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
    return without_root(paths[-1]) if paths else ""


def without_root(path: str) -> str:
    first, _, rest = path.partition(".")
    return rest if first in (ROOT, OTHERS) else path


def _innermost(lines: list[tuple[str, int, str]]) -> str:
    candidates = [each for each in lines if is_users(each[0])] or [each for each in lines if is_model_code(each[0])]
    if not candidates:
        return ""
    file, line, code = candidates[-1]
    return f"{file}:{line}: {code.strip()}" if code.strip() else f"{file}:{line}"


def file_and_line(source: str) -> str:
    """Without the folder and the code, which a stored model should not give away."""
    found = re.match(r"(.*?):(\d+)(: |$)", source)
    return f"{Path(found[1]).name}:{found[2]}" if found else "the module"
