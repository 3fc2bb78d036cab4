"""Ship each architecture in each format, and write the table in docs/shipping.md."""

import multiprocessing
import re
import sys
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import tfops
from graph_tests.frontend.architectures import ARCHITECTURES, COMMON
from tfops.base import structure

PAGE = Path(__file__).parents[2] / "docs/shipping.md"
FORMATS = {".tflite": "LiteRT", ".onnx": "ONNX Runtime", ".xml": "OpenVINO"}


def ship(name, folder):
    """The model's input shapes, and a report for each format. The capture sees only the first two calls."""
    module, calls = ARCHITECTURES[name].module(), ARCHITECTURES[name].calls()
    with warnings.catch_warnings(action="ignore"):
        model = tfops.from_torch(module, kwargs=calls[0], dynamic=calls[1:2], check=False)
    reports = {}
    for suffix in FORMATS:
        options = dict(kwargs=calls[0], dynamic=calls[1:], reference=module, locate=False)
        try:
            reports[suffix] = tfops.convert(model, folder / f"model{suffix}", **options)
        except tfops.ConversionError as error:
            reports[suffix] = error.report
    return [spec.shape.as_list() for spec in structure.leaves(model.input_signature).values()], reports


def row_of(name):
    with tempfile.TemporaryDirectory() as folder:
        shapes, reports = ship(name, Path(folder))
    cells = []
    for report in reports.values():
        (result,) = report.results.values()
        cells.append(f"match, {result.largest_error.error:.0e}" if report.ok else result.status)
        if not report.ok:
            print(name, report, sep="\n", file=sys.stderr)
    spelled = ", ".join(str(shape).replace("None", "?") for shape in shapes)
    print(row := f"| {name} | `{spelled}` | {' | '.join(cells)} |", flush=True)
    return row


def main(names):
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        rows = list(pool.map(row_of, names or COMMON))
    if not names:
        table = "\n".join([f"| Architecture | Inputs | {' | '.join(FORMATS.values())} |", "|---" * 5 + "|", *rows, ""])
        text = PAGE.read_text(encoding="utf-8")
        PAGE.write_text(re.sub(r"(?m)^\| Architecture .*\n(\|.*\n)*", lambda _: table, text), encoding="utf-8")
    return 0 if all(row.count("match, ") == len(FORMATS) for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
