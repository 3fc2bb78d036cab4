"""One report for the signatures of a file."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from tfops.savedmodel.signatures import SIGNATURE
from tfops.validation.report.report import Report
from tfops.validation.report.result import Result

Value = TypeVar("Value")


def row(runtime: str, key: str | None) -> str:
    """The default signature has the rows that it would have alone."""
    return runtime if key in (None, SIGNATURE) else f"{runtime}[{key}]"


def combined(reports: Mapping[str | None, Report], joint: Mapping[str, Result]) -> Report:
    """`reports` are by a signature's key, or by None for a single subject. `joint` are rows on several at once."""
    if None in reports:
        return reports[None]
    by_key = {str(key): report for key, report in reports.items()}
    every = list(by_key.values())
    failed = next((report for report in every if not report), every[0])

    def rows(of: Callable[[Report], Mapping[str, Value]]) -> dict[str, Value]:
        return {row(name, key): value for key, report in by_key.items() for name, value in of(report).items()}

    def remarks(of: Callable[[Report], Sequence[str]]) -> list[str]:
        common = [text for text in of(every[0]) if all(text in of(report) for report in every)]
        return [*common, *(f"{key}: {text}" for key, one in by_key.items() for text in of(one) if text not in common)]

    return Report(
        rows(lambda report: report.results) | dict(joint),
        " and ".join(dict.fromkeys(report.reference for report in every)),
        remarks(lambda report: report.notes),
        [op for op in every[0].missing_ops if all(op in report.missing_ops for report in every)],
        frozenset({*rows(lambda report: dict.fromkeys(report.required)), *joint}),
        [{**one, "name": f"{key}, {one['name']}"} for key, report in by_key.items() for one in report.inputs],
        {f"{key}: {path}": why for key, report in by_key.items() for path, why in report.not_compared.items()},
        _not_run(by_key),
        every[0].unchecked_signatures,
        remarks(lambda report: report.repairs),
        rows(lambda report: report.devices),
        {name: version for report in every for name, version in report.versions.items()},
        failed.first_wrong_submodule,
        failed.last_right_submodule,
        signatures=list(by_key),
        _doubts=[f"{key}: {doubt}" for key, report in by_key.items() for doubt in report._doubted()],  # noqa: SLF001
        _to_save=failed,
    )


def _not_run(reports: Mapping[str, Report]) -> dict[str, str]:
    """A runtime that ran no signature stands once."""
    return {
        name if all(name in other.not_run for other in reports.values()) else row(name, key): why
        for key, report in reports.items()
        for name, why in report.not_run.items()
    }
