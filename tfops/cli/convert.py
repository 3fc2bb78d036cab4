"""`tfops convert`."""

import argparse
from dataclasses import replace

from tfops import shipping
from tfops.cli.check import Request, read_request, shared_options
from tfops.frontend import ConversionError
from tfops.shipping.sources import is_program_file
from tfops.validation import Report
from tfops.validation.inputs.npz import read_arrays


def convert(options: argparse.Namespace) -> Report:
    request = _program_request(options) if is_program_file(options.path) else read_request(options)
    inputs = [request.inputs] if request.inputs else []
    try:
        report = shipping.convert(
            request.subject,
            options.destination,
            *inputs,
            quantize=options.quantize,
            calibration=options.calibration,
            keep_float=options.keep_float,
            integer_only=options.integer_only,
            opset=options.opset,
            overwrite=options.overwrite,
            check=not options.no_check,
            **shared_options(options, request),
        )
    except ConversionError as error:
        if error.report is None:
            raise
        report = replace(error.report, notes=[*error.report.notes, f"{options.destination} was not written"])
    return replace(report, notes=[*report.notes, *request.notes])


def _program_request(options: argparse.Namespace) -> Request:
    for flag in ("expected", "output", "shape", "signature"):
        if getattr(options, flag):
            raise ValueError(f"--{flag} is not for a .pt2 file, which has its own example and is its own reference")
    return Request(options.path, read_arrays(options.inputs) if options.inputs else {})
