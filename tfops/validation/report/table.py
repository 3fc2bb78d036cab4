"""The lines of a printed report. They are cut to be read at a glance; the JSON holds everything."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tfops.base.errors import summary
from tfops.compare.snr import SignalToNoise
from tfops.frontend.errors import refusal_lines
from tfops.validation.report.result import Result

_SHOWN = 4
_SETS_SHOWN = 6
_REASON_LENGTH = 400


def result_lines(results: Mapping[str, Result]) -> list[str]:
    rows = [("runtime", "status", "")]
    first_to_say: dict[Any, str] = {}
    for name, result in results.items():
        details = list(_details(result))
        earlier = first_to_say.setdefault(_gist(result), name)
        if details and earlier != name and result.status != "match":
            details = [f"as in {earlier}"]
        first, *rest = details or [""]
        rows += [(name, result.status, first), *(("", "", detail) for detail in rest)]
    name_width, status_width = (max(len(row[column]) for row in rows) for column in (0, 1))
    return [f"{name:{name_width}}  {status:{status_width}}  {detail}".rstrip() for name, status, detail in rows]


def _gist(result: Result) -> Any:
    """What two runtimes share if they went wrong alike, though their last digits differ."""
    faults = tuple((m.path, m.message if m.index is None else m.index, m.hint) for m in result.mismatches)
    error = result.largest_error and f"{result.largest_error.error:.1g}"
    return result.status, result.reason, faults, error, result.node


def _details(result: Result) -> Iterator[str]:
    if result.is_reference:
        yield "the reference"
    elif result.status == "match" and result.snr:
        yield f"{result.quantization}: {_format_ratios(result.snr)}"
    elif result.status == "match" and (largest := result.largest_error):
        yield f"largest error {largest.error:.2g}, allowed {largest.allowed:.2g}, in {largest.path}"
    if result.reason and result.reason != summary(result.refusals):
        yield _shortened(result.reason)
    yield from refusal_lines([replace(refusal, reason=_shortened(refusal.reason)) for refusal in result.refusals])
    for mismatch in result.mismatches[:_SHOWN]:
        yield str(mismatch)
        if mismatch.hint:
            yield f"  hint: {mismatch.hint}"
    if len(result.mismatches) > _SHOWN:
        yield f"and {len(result.mismatches) - _SHOWN} more"
    if result.node and not result.refusals:
        if result.snr:
            what = "first tensor that collapses"
        elif result.mismatches:
            what = "first wrong node"
        else:
            what = "at node"
        where = f", in submodule {result.submodule!r}" if result.submodule else ""
        yield f"{what}: {result.node!r} ({result.op}){where}"


def _shortened(reason: str) -> str:
    return reason if len(reason) <= _REASON_LENGTH else f"{reason[:_REASON_LENGTH]}..."


def _format_ratios(ratios: Sequence[SignalToNoise]) -> str:
    lowest = min(ratios, key=lambda ratio: ratio.decibels)
    channels = [ratio.worst_channel for ratio in ratios if ratio.worst_channel is not None]
    of_channels = f"worst channel {min(channels):.1f} dB" if channels else "too few values to judge channels"
    needed = f", needed {lowest.needed:g}" if math.isfinite(lowest.needed) else ""
    labels = [ratio.equal_labels for ratio in ratios if ratio.equal_labels is not None]
    of_labels = f"; {min(labels):.0%} equal labels" if labels else ""
    return f"signal-to-noise ratio {lowest.decibels:.1f} dB{needed}, in {lowest.path}; {of_channels}{of_labels}"


def submodule_lines(first_wrong: str | None, last_right: str | None) -> Iterator[str]:
    if first_wrong:
        yield f"first submodule that differs: {first_wrong}"
        yield f"last submodule that agrees: {last_right or 'none'}"
    elif last_right:
        yield f"no submodule differs, so look after the last one: {last_right}"


def input_lines(extra: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    extra = [one for one in extra if one["arrays"]]
    for number, one in enumerate(extra[:_SETS_SHOWN]):
        arrays = [_format_array(key, summary) for key, summary in list(one["arrays"].items())[:_SHOWN]]
        if len(one["arrays"]) > _SHOWN:
            arrays.append(f"and {len(one['arrays']) - _SHOWN} more")
        heading = "inputs:" if number == 0 else ""
        yield f"{heading:8}{one['name']}: {'; '.join(arrays)}"
    if len(extra) > _SETS_SHOWN:
        yield f"{'':8}and {len(extra) - _SETS_SHOWN} more sets"


def _format_array(key: str, summary: Mapping[str, Any]) -> str:
    if summary["min"] is None:
        return f"{key} {summary['shape']}"
    low, high = (f"{end:.3g}" if isinstance(end, float) else str(end) for end in (summary["min"], summary["max"]))
    values = f"= {low}" if low == high else f"from {low} to {high}"
    return f"{key} {summary['shape']} {values}"


def not_compared_lines(reasons: Mapping[str, str]) -> Iterator[str]:
    yield from (f"not compared: {path}: {reason}" for path, reason in list(reasons.items())[:_SHOWN])
    if len(reasons) > _SHOWN:
        yield f"not compared: {len(reasons) - _SHOWN} more"
