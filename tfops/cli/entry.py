"""Run a command, and print its result and nothing else."""

import argparse
import contextlib
import json
import logging
import os
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence

from rich.console import Console
from rich.text import Text

from tfops.base.errors import explain
from tfops.base.paths import with_home
from tfops.base.text import printable
from tfops.cli.arguments import make_parser
from tfops.cli.check import check
from tfops.cli.convert import convert
from tfops.cli.destinations import require_new_file, require_writable, write_best, write_plot
from tfops.cli.imports import importing
from tfops.cli.inspect import as_lines, inspect
from tfops.cli.signals import ending_on_signals
from tfops.validation.report.report import Report
from tfops.validation.report.reproduction import NOTES
from tfops.validation.report.result import FAILURES

OK, NOT_OK, UNUSABLE_INPUT, INTERRUPTED = 0, 1, 2, 130

_COLOURS = {"green": ("match",), "yellow": ("unsupported", "unavailable"), "red": FAILURES}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line. Without `argv` this process is the command, and a signal ends it."""
    options = make_parser().parse_args(argv)
    try:
        with ending_on_signals() if argv is None else contextlib.nullcontext():
            return _run(options)
    except KeyboardInterrupt:
        return INTERRUPTED


def _run(options: argparse.Namespace) -> int:
    try:
        with _diverting_noise(options.verbose), importing(options.imports):
            text, status = _inspect(options) if options.command == "inspect" else _judge(options)
    except Exception as error:  # A damaged graph can fail in any way, deep inside TensorFlow.
        message = _complain(error, options)
        if options.json:
            print(json.dumps({"ok": False, "results": {}, "error": message}, indent=2))
        return UNUSABLE_INPUT
    _print(text, colour=not options.json and sys.stdout.isatty())
    return status


def _judge(options: argparse.Namespace) -> tuple[str, int]:
    # Check the destinations now, rather than after minutes of converting.
    require_writable(options.plot, options.save_failure, inputs=[options.path, options.inputs, options.expected])
    if best := getattr(options, "save_best", None):
        require_new_file(best, overwrite=options.overwrite, inputs=[options.path, options.destination])
    report = check(options) if options.command == "check" else convert(options)
    written, errors = _write_extras(report, options)
    status = OK if report.ok or report.file else NOT_OK
    if options.json:
        document = json.loads(report.to_json()) | written | dict.fromkeys(errors)
        if errors:
            document["write_errors"] = errors
        return json.dumps(document, indent=2), status
    lines = [f"{name}: not written: {message}" for name, message in errors.items()]
    if written.get("replay"):
        _, *by_runtime = (with_home(options.save_failure) / NOTES).read_text("utf-8").splitlines()
        lines += [f"saved: {line}" for line in by_runtime]
    lines += [f"{name}: {written[name] or 'there is no mismatch to show'}" for name in sorted(written)]
    return "\n".join([str(report), *map(printable, lines)]), status


def _write_extras(report: Report, options: argparse.Namespace) -> tuple[dict[str, str | None], dict[str, str]]:
    """What was written, and why the rest could not be. No failure here may cost the report."""
    writers: dict[str, Callable[[], str | None]] = {}
    if options.save_failure:  # First, because its folder must be empty, and the plot may go there too.
        writers["replay"] = lambda: None if report.ok or report.file else report.save_failure(options.save_failure)
    if options.plot:
        writers["plot"] = lambda: write_plot(report, options.plot)
    if getattr(options, "save_best", None) and report.quantization and not report.file:
        writers["best"] = lambda: write_best(report, options.save_best, overwrite=options.overwrite)
    written, errors = {}, {}
    for name, write in writers.items():
        try:
            written[name] = write()
        except Exception as error:
            errors[name] = _complain(error, options)
    return written, errors


def _inspect(options: argparse.Namespace) -> tuple[str, int]:
    description = inspect(options.path, options.tags, options.allow_unsafe)
    if options.json:
        return json.dumps(description, indent=2), OK
    return "\n".join(map(printable, as_lines(description))), OK


def _complain(error: Exception, options: argparse.Namespace) -> str:
    if options.verbose:
        traceback.print_exc()
    message = _message(error)
    print(f"tfops: error: {message}", file=sys.stderr)
    return message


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
        styled.highlight_regex(rf"(?m)^\S.*?  +(?P<{name}>{'|'.join(statuses)})\b")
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
