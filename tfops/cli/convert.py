"""`tfops convert`."""

import argparse
import functools
from dataclasses import replace
from typing import Any

from tfops import shipping
from tfops.cli import hub
from tfops.cli.check import Request, read_request, shared_options
from tfops.frontend import ConversionError
from tfops.shipping.sources import is_program_file
from tfops.validation import Report
from tfops.validation.inputs.npz import read_arrays


def convert(options: argparse.Namespace) -> Report:
    if name := hub.name_in(options.path):
        return hub.convert(name, options, functools.partial(_write, options, Request(options.path, {})))
    if options.samples or options.max_length:
        raise ValueError(f"--samples and --max-length are for a transformers model ({hub.PREFIX}NAME, or its folder)")
    request = _program_request(options) if is_program_file(options.path) else read_request(options)
    inputs = [request.inputs] if request.inputs else []
    return _write(options, request, request.subject, *inputs, calibration=options.calibration)


def _write(options: argparse.Namespace, request: Request, subject: Any, *inputs: Any, **examples: Any) -> Report:
    try:
        report = shipping.convert(
            subject,
            options.destination,
            *inputs,
            quantize=options.quantize,
            keep_float=options.keep_float,
            integer_only=options.integer_only,
            opset=options.opset,
            overwrite=options.overwrite,
            check=not options.no_check,
            **examples,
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
