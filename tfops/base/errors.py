"""Errors that every runtime shares, and their wording."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

_PACKAGES = {
    "torch": ("torch",),
    "transformers": ("torch", "transformers", "huggingface_hub", "PIL", "soundfile", "soxr"),
}


@dataclass(frozen=True)
class Refusal:
    """One node, or one call of PyTorch's, that cannot be converted."""

    reason: str
    node: str | None = None
    """TensorFlow's node. None for a call that could not be made into nodes."""
    op: str | None = None
    torch_op: str | None = None
    submodule: str | None = None
    source: str | None = None
    """The user's file, line and code."""
    remedy: str | None = None

    def __str__(self) -> str:
        return f"{self.reason}. Remedy: {self.remedy}" if self.remedy else self.reason


class UnsupportedError(Exception):
    """A runtime cannot take this graph. The message says why."""

    refusals: Sequence[Refusal] = ()
    """The nodes that are the cause, as the runtime calls them."""


class TooLargeError(UnsupportedError):
    """A format cannot hold a model of this size."""


def refusing(refusals: Sequence[Refusal], message: str | None = None) -> UnsupportedError:
    error = UnsupportedError(message or summary(refusals))
    error.refusals = tuple(refusals)
    return error


def summary(refusals: Sequence[Refusal]) -> str:
    return "; ".join(dict.fromkeys(map(str, refusals)))


class UnavailableError(Exception):
    """A runtime is not installed. The message gives the command that installs it."""


class CrashError(Exception):
    """A runtime's process died."""


def explain(error: BaseException) -> str:
    """An error's cause on one line, without the stack traces that TensorFlow and the converters put in messages."""
    text = getattr(error, "message", None) or str(error) or type(error).__name__
    text = re.sub(r"(?m)^Detected at node .*|^Node: '.*|<stack traces unavailable>|\[\[[\w/]+\]\]", "", str(text))
    text = re.split(
        r"Original stack trace|The op is created at|Stack trace for op definition|Arguments received by", text
    )[0]
    text = re.sub(r'(?m)^ *File ".*", line \d+.*\n(     .*)?|in user code:|Graph execution error:|\x1b\[\d*m', "", text)
    text = re.sub(r"tf2xla conversion failed while converting .*", "", text)
    text = re.sub(r"Exception from src/\S+:\d+:", "", text)  # OpenVINO adds one for each level of its stack.
    text = re.sub(r"\{\{function_node [^}]*\}\}|\[Op:\w+\]( name: \S*)?", "", text)
    text = re.sub(r"(?:\[\[)?\{\{node ([^}]*)\}\}(?:\]\])?", r"(node '\1')", text)
    return " ".join(text.split())


@contextlib.contextmanager
def needing_extra(extra: str, feature: str) -> Iterator[None]:
    """Around the import of what needs the packages of that extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        if package not in _PACKAGES[extra]:
            raise
        title = "PyTorch" if package == "torch" else package
        raise ModuleNotFoundError(
            f'{feature} needs {title}: pip install "tfops-graph[{extra}]"', name=package
        ) from None
