"""Run a command, and print its result and nothing else."""

import argparse
import contextlib
import json
import logging
import os
import sys
import traceback
import warnings
from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.text import Text

from tfops.cli.arguments import make_parser
from tfops.cli.check import check
from tfops.cli.inspect import as_lines, inspect
from tfops.graph.errors import explain
from tfops.validation.report import FAILURES, printable

OK, NOT_OK, UNUSABLE_INPUT, INTERRUPTED = 0, 1, 2, 130

_COLOURS = {"green": ("match",), "yellow": ("unsupported", "unavailable"), "red": FAILURES}


def main(argv: Sequence[str] | None = None) -> int:
    if sys.stderr.isatty():
        print("\x1b[K", end="", file=sys.stderr, flush=True)  # Erases "loading TensorFlow".
    options = make_parser().parse_args(argv)
    try:
        with _diverting_noise(options.verbose):
            text, status = _check(options) if options.command == "check" else _inspect(options)
    except KeyboardInterrupt:
        return INTERRUPTED
    except Exception as error:  # A damaged graph can fail in any way, deep inside TensorFlow.
        if options.verbose:
            traceback.print_exc()
        message = _message(error)
        print(f"tfops: error: {message}", file=sys.stderr)
        if options.json:
            print(json.dumps({"ok": False, "results": {}, "error": message}, indent=2))
        return UNUSABLE_INPUT
    _print(text, colour=not options.json and sys.stdout.isatty())
    return status


def _check(options: argparse.Namespace) -> tuple[str, int]:
    report = check(options)
    extras = {}
    if options.plot:
        extras["plot"] = str(options.plot) if report.plot(options.plot) else None
    if options.save_failure:
        extras["replay"] = None if report.ok else report.save_failure(options.save_failure)
    status = OK if report.ok else NOT_OK
    if options.json:
        return json.dumps(json.loads(report.to_json()) | extras, indent=2), status
    lines = [printable(f"{name}: {value or 'there is no mismatch to show'}") for name, value in extras.items()]
    return "\n".join([str(report), *lines]), status


def _inspect(options: argparse.Namespace) -> tuple[str, int]:
    description = inspect(options.path)
    return json.dumps(description, indent=2) if options.json else "\n".join(map(printable, as_lines(description))), OK


def _message(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return printable(f"{error.filename}: {error.strerror}")
    is_ours = isinstance(error, ValueError | OSError)
    return printable(str(error) if is_ours and "\n" not in str(error) else explain(error))


def _print(text: str, colour: bool) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    text = text.encode(encoding, "backslashreplace").decode(encoding)
    if not colour:
        print(text)
        return
    styled = Text(text)
    styled.highlight_regex(r"\Aruntime +status|(?m:^signature .*)", "bold")
    for name, statuses in _COLOURS.items():
        styled.highlight_regex(rf"(?m)^\w+  +(?P<{name}>{'|'.join(statuses)})\b")
    styled.highlight_regex(r"(?m)^(?P<green>OK):|^(?P<red>FAILED):")
    Console(soft_wrap=True).print(styled)


@contextlib.contextmanager
def _diverting_noise(verbose: bool) -> Iterator[None]:
    """Keep standard output for the result, even from native code, and show logs only if asked."""
    logger, handler = logging.getLogger("tfops"), logging.StreamHandler(sys.stderr)
    with contextlib.ExitStack() as undo:
        if verbose:
            undo.callback(logger.setLevel, logger.level)
            undo.callback(logger.removeHandler, handler)
            logger.setLevel(logging.DEBUG)
            logger.addHandler(handler)
        else:
            undo.enter_context(warnings.catch_warnings(action="ignore"))
            undo.callback(logging.disable, logging.root.manager.disable)
            logging.disable()
        undo.enter_context(contextlib.redirect_stdout(sys.stderr))
        saved = os.dup(1)
        undo.callback(os.close, saved)
        undo.callback(os.dup2, saved, 1)
        os.dup2(2, 1)
        yield
