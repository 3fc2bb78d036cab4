"""Ship each architecture in each format and to each device, and write its row in docs/shipping.md."""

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
DEVICES = {"gpu": "GPU", "web": "Web", "micro": "Micro"}
LEAST_SNR = 25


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


def ship_to_devices(name, folder):
    """At the sizes of the first call."""
    architecture, reports = ARCHITECTURES[name], {}
    for device in DEVICES:
        try:
            call = architecture.calls()[0]
            reports[device] = tfops.convert(
                architecture.module(), folder / f"{device}.tflite", kwargs=call, target=device, min_snr=LEAST_SNR
            )
        except tfops.ConversionError as error:
            reports[device] = error.report
    return reports


def cell_of(report):
    (result,) = report.results.values()
    if not report.ok:
        return result.status
    figure = f"{min(one.decibels for one in result.snr):.0f} dB" if result.snr else f"{result.largest_error.error:.0e}"
    return f"match, {figure}"


def row_of(name):
    with tempfile.TemporaryDirectory() as folder:
        shapes, reports = ship(name, Path(folder))
        reports |= ship_to_devices(name, Path(folder))
    cells = list(map(cell_of, reports.values()))
    for report in reports.values():
        if not report.ok:
            print(name, report, sep="\n", file=sys.stderr)
    spelled = ", ".join(str(shape).replace("None", "?") for shape in shapes)
    print(row := f"| {name} | `{spelled}` | {' | '.join(cells)} |", flush=True)
    return row


def main(names):
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        rows = list(pool.map(row_of, names or COMMON))
    text = PAGE.read_text(encoding="utf-8")
    for name, row in zip(names or COMMON, rows, strict=True):
        text = re.sub(rf"(?m)^\| {re.escape(name)} \| .*", lambda _, row=row: row, text)
    PAGE.write_text(text, encoding="utf-8")
    return 0 if all(row.count("match, ") == len(FORMATS | DEVICES) - ("RT-DETR" in row) for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
