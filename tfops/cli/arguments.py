"""The command line's grammar."""

import argparse
import functools
import math
import re
import typing
from collections.abc import Callable
from pathlib import Path

from tfops.runtimes.protocol import DEFAULT_TIMEOUT
from tfops.shipping import api as shipping
from tfops.targets import TARGETS
from tfops.targets.onnx.converter import DEFAULT_OPSET
from tfops.targets.open_file import Quantization
from tfops.validation.catalogue import NAMES, is_converted_file

_GRAPH_FILES = "a .pb, .pbtxt, .meta or .keras file, or a SavedModel"
_EXIT_STATUS = "Exit status: 0 ok, 1 not ok, 2 unusable input."


def parse_shape(text: str) -> tuple[str, tuple[int, ...]]:
    """`x=2,3`, or `x=` for a scalar. Brackets and spaces may come along from a pasted shape."""
    name, _, sizes = text.rpartition("=")
    if not name or not re.fullmatch(r"[\[(]?(\s*\d{1,18}\s*,)*(\s*\d{1,18})?\s*[\])]?", sizes.strip(), re.ASCII):
        raise argparse.ArgumentTypeError(f"expected NAME=2,3 with whole sizes of 0 or more, got {text!r}")
    return name, tuple(map(int, re.findall(r"\d+", sizes)))


def _number(kind: Callable[[str], float], what: str, accepts: Callable[[float], bool]) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            if accepts(value := kind(text)):
                return value
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"expected {what}, got {text!r}")

    return parse


def _runtime(text: str) -> str:
    if text not in (*NAMES, "all") and not is_converted_file(text):
        raise argparse.ArgumentTypeError(
            f"invalid choice: {text!r} (choose from {', '.join(NAMES)}, all, or a .tflite, .onnx or .xml file)"
        )
    return text


def make_parser() -> argparse.ArgumentParser:
    shared = argparse.ArgumentParser(add_help=False)
    shared.add_argument(
        "--tag",
        dest="tags",
        action="extend",
        type=lambda text: text.split(","),
        metavar="TAG",
        help="a tag of the SavedModel's graph; may be repeated (default: serve)",
    )
    shared.add_argument(
        "--import",
        dest="imports",
        action="append",
        default=[],
        metavar="MODULE",
        help="first import this module or .py file, for its Keras layers or op libraries; may be repeated",
    )
    shared.add_argument("--allow-unsafe", action="store_true", help="go on even if it touches files or calls Python")
    shared.add_argument("--json", action="store_true", help="print only JSON")
    shared.add_argument("--verbose", action="store_true", help="show the logs of TensorFlow and the converters")

    parser = argparse.ArgumentParser(prog="tfops", description="Convert a model, and prove that it computes the same.")
    commands = parser.add_subparsers(dest="command", required=True)
    command = functools.partial(commands.add_parser, parents=[shared], allow_abbrev=False)

    check = command("check", help="run a graph in several runtimes and compare", epilog=_EXIT_STATUS)
    check.add_argument("path", type=Path, metavar="PATH", help=_GRAPH_FILES)
    _add_verdict_options(check, "those of TensorFlow", DEFAULT_TIMEOUT)

    convert = command("convert", help="write a file to ship, once it has been run and compared", epilog=_EXIT_STATUS)
    option = convert.add_argument
    option(
        "path",
        type=Path,
        metavar="SOURCE",
        help=f"{_GRAPH_FILES}; a .pt2 file, with --allow-unsafe; or hf:NAME or a folder, for a transformers model",
    )
    option(
        "destination", metavar="OUT", help="a .tflite, .onnx, .xml, .keras or .pb file, or a folder for a SavedModel"
    )
    option("--quantize", choices=typing.get_args(Quantization), help="for .tflite")
    option(
        "--calibration",
        type=Path,
        metavar="F.npz",
        help="real inputs, counted by the first axis; int8 and int16 need it",
    )
    option(
        "--samples",
        type=Path,
        metavar="PATH",
        help="for hf: a text file of one sample a line, or a folder of images or sound files; int8 and int16 need it",
    )
    length = _number(int, "a whole number above 1", lambda value: value > 1)
    option(
        "--max-length", type=length, metavar="N", help="for hf: fix all sizes, at N tokens (default for a device: 128)"
    )
    option("--keep-float", action="append", default=[], metavar="NAME", help="a layer not to quantise; may be repeated")
    option("--integer-only", action="store_true", help="allow no float tensor, in the inputs and outputs either")
    option("--save-best", type=Path, metavar="F.tflite", help="if no file is accurate enough, keep the best one here")
    option("--opset", type=int, metavar="N", help=f"for .onnx (default: {DEFAULT_OPSET})")
    option("--overwrite", action="store_true", help="replace the file that is there")
    option("--no-check", action="store_true", help="write the file unproved")
    _add_verdict_options(convert, "none beside the file", shipping.DEFAULT_TIMEOUT)

    inspect = command("inspect", help="show signatures, inputs, outputs and ops")
    inspect.add_argument("path", type=Path, metavar="PATH", help=f"{_GRAPH_FILES}; or a .tflite, .onnx or .xml file")
    return parser


def _add_verdict_options(command: argparse.ArgumentParser, default_runtimes: str, default_timeout: float) -> None:
    tolerance = _number(float, "a number of 0 or more", lambda value: 0 <= value < math.inf)
    seed = _number(int, "a whole number of 0 or more", lambda value: value >= 0)
    seconds = _number(float, "more than 0 seconds", lambda value: value > 0)
    decibels = _number(float, "a number of decibels", math.isfinite)
    option = command.add_argument
    option("--inputs", type=Path, metavar="F.npz", help="arrays by signature key or node name; the rest are generated")
    option("--expected", type=Path, metavar="F.npz", help="the right outputs, which also selects them")
    option(
        "--runtime",
        dest="runtimes",
        action="append",
        type=_runtime,
        metavar="NAME",
        help=f"{', '.join(NAMES)}, all, or a converted file; may be repeated (default: {default_runtimes})",
    )
    option("--target", choices=TARGETS, default="cpu", help="where a .tflite file is to run (default: cpu)")
    option(
        "--signature", metavar="KEY", help="a SavedModel's signature, or all (default: serving_default, or else all)"
    )
    option("--output", action="append", metavar="NAME", help="an output key or any tensor; may be repeated")
    option("--shape", action="append", type=parse_shape, metavar="NAME=2,3", help="the shape of a generated input")
    option("--rtol", type=tolerance, metavar="X", help="relative tolerance for floats")
    option("--atol", type=tolerance, metavar="X", help="absolute tolerance for floats")
    option(
        "--min-snr",
        type=decibels,
        metavar="DB",
        help="for each output of a quantised file (default: 15 to write one, 6 to check one; float16: 30)",
    )
    option("--seed", type=seed, default=0, metavar="N", help="seeds the generated inputs (default: 0)")
    option("--extremes", action="store_true", help="also generate NaN, infinities, ties and integer limits")
    option("--timeout", type=seconds, default=default_timeout, metavar="S", help="per run (default: %(default)g)")
    option(
        "--plot", type=Path, metavar="F.png", help="draw a mismatch, and the layers of a file that is quantised here"
    )
    option("--save-failure", type=Path, metavar="DIR", help="save a failure and print the command that repeats it")
    option("--no-locate", dest="locate", action="store_false", help="do not bisect the graph for the node at fault")
