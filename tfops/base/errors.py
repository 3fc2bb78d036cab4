"""Errors that every runtime shares, and their wording."""

import re


class UnsupportedError(Exception):
    """A runtime cannot take this graph. The message says why."""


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
