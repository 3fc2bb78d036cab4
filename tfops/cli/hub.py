"""A source of `tfops convert` that is a `transformers` model."""

import argparse
import contextlib
import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from tfops.base.errors import needing_extra
from tfops.base.paths import local_path, with_home
from tfops.savedmodel.contents import MODEL_FILES
from tfops.targets import format_of
from tfops.targets.open_file import CALIBRATED_KINDS
from tfops.validation import Report

PREFIX = "hf:"
_FOR_GRAPHS = ("inputs", "expected", "output", "shape", "signature", "calibration")


def name_in(source: Path) -> str | None:
    """The hub name or the folder. None for any other source."""
    if str(source).startswith(PREFIX) and not source.exists():
        name = source.as_posix().removeprefix(PREFIX)
        if not name:
            raise ValueError(f"{PREFIX} needs a name, as in {PREFIX}openai/whisper-tiny")
        return str(with_home(name)) if name.startswith("~") else name
    folder = with_home(source)
    if not any((folder / name).exists() for name in MODEL_FILES):
        with contextlib.suppress(OSError, TypeError, ValueError):
            if {"model_type", "auto_map"}.intersection(json.loads((folder / "config.json").read_bytes())):
                return str(folder)
    return None


def convert(name: str, options: argparse.Namespace, write: Callable[..., Report]) -> Report:
    """`write` converts a subject with its examples."""
    for flag in _FOR_GRAPHS:
        if getattr(options, flag):
            raise ValueError(f"--{flag} is not for a transformers model, whose processor makes inputs of --samples")
    if options.quantize in CALIBRATED_KINDS and not options.samples:
        raise ValueError(
            f"--quantize {options.quantize} needs --samples: a hundred or so real ones. dynamic needs none"
        )
    samples = with_home(options.samples) if options.samples else None
    if samples:
        samples.stat()
    destination = local_path(options.destination)
    format_of(destination, options.target)
    with needing_extra("transformers", "converting a transformers model"):
        from tfops.hub.companions import Companions
        from tfops.hub.loading import quietly
        from tfops.hub.preparing import HubModel, Request

    is_for_device = options.target != "cpu"
    is_calibrated = options.quantize is not None and not (is_for_device and options.quantize == "float16")
    with quietly():
        model = HubModel(name)
        companions = Companions(destination, model.processor, model.config, model.labels, options.overwrite)
        prepared = model.prepared(Request(samples, options.max_length, is_for_device, is_calibrated))
        report = write(prepared.subject, **prepared.arguments)
    if not report.file:
        return report
    companions.publish()
    beside = f"{companions.folder} has what prepares its inputs: {', '.join(companions.names)}"
    return replace(report, notes=[*report.notes, *prepared.notes, beside])
