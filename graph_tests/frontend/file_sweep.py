"""Try every entry of PyTorch's `op_db` in every format, and write the manual's table of which op reaches which file.

What was tried is kept in `build/`, so a sweep that stops goes on where it was. Delete that file to start anew.
"""

import argparse
import collections
import concurrent.futures
import json
import math
import multiprocessing
import re
import sys

import torch

from graph_tests.frontend import file_gaps, op_gaps
from graph_tests.frontend.op_files import FORMATS, VARIANTS, try_entries
from graph_tests.frontend.op_samples import MATCH, NOT_CAPTURED, REFUSED, WRONG, entries
from graph_tests.frontend.op_sweep import LEAST_SHARE, PAGE, write_part

RECORDS = PAGE.parents[1] / "build" / "file_sweep.jsonl"
ENTRIES_IN_A_FILE = 24


def names_with(dtype):
    """Those that PyTorch can capture and has defined samples for."""
    names = entries().keys() - op_gaps.NOT_CAPTURED - op_gaps.NOT_TRIED
    return sorted(name for name in names if dtype in entries()[name].supported_dtypes("cpu"))


def names_to_try(variant):
    return [name for name in names_with(VARIANTS[variant][0]) if name not in op_gaps.REFUSED]


def sweep(names, variant):
    torch.set_num_threads(1)
    apart = {format: [name for name in names if (name, format, variant) in file_gaps.REASONS] for format in FORMATS}
    return [
        {"name": name, "format": format, "variant": variant, **vars(outcome)}
        for format, outcomes in try_entries(names, variant, apart).items()
        for name, outcome in outcomes.items()
    ]


def statuses():
    """By name, format and variant. The last record counts."""
    records = map(json.loads, RECORDS.read_text(encoding="utf-8").splitlines())
    return {(record["name"], record["format"], record["variant"]): record["status"] for record in records}


def record(names, variant):
    count = math.ceil(len(names) / ENTRIES_IN_A_FILE)
    batches = [names[start::count] for start in range(count)]  # Neighbours, such as the FFTs, make large graphs alike.
    with concurrent.futures.ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        for done in concurrent.futures.as_completed([pool.submit(sweep, batch, variant) for batch in batches]):
            with RECORDS.open("a", encoding="utf-8") as file:
                file.writelines(json.dumps(one) + "\n" for one in done.result())


def counts_of(found, format, variant):
    names = names_with(VARIANTS[variant][0])
    counts = collections.Counter(REFUSED if name in op_gaps.REFUSED else found[name, format, variant] for name in names)
    del counts[NOT_CAPTURED]
    return counts


def summary(found):
    rows = [f"| Input | Entries that can be captured | {' | '.join(FORMATS)} | Wrong |", "|---|--:|--:|--:|--:|--:|"]
    for variant in VARIANTS:
        counts = [counts_of(found, format, variant) for format in FORMATS]
        matches = " | ".join(f"{one[MATCH]} ({one[MATCH] / one.total():.0%})" for one in counts)
        rows.append(f"| {variant} | {counts[0].total()} | {matches} | {sum(one[WRONG] for one in counts)} |")
    return "\n".join(rows)


def table(names):
    rows = [f"| Op | `from_torch` | {' | '.join(FORMATS)} | Limits |", "|---|---|---|---|---|---|"]
    for name in sorted(names, key=str.lower):
        converts, *notes = next((note for gaps, note in op_gaps.NOTES.items() if name in gaps), ["yes"])
        cells = []
        for format in FORMATS:
            gaps = [file_gaps.REASONS.get((name, format, variant)) for variant in VARIANTS]
            notes += filter(None, gaps)
            cells.append("no" if name in file_gaps.NEVER[format] else "partly" if any(gaps) else converts)
        rows.append(f"| `{name}` | {converts} | {' | '.join(cells)} | {' '.join(dict.fromkeys(notes))} |")
    return "\n".join(rows)


def is_surprise(name, format, variant, status):
    return status not in ((REFUSED,) if (name, format, variant) in file_gaps.REASONS else (MATCH, NOT_CAPTURED))


def surprises(found):
    for (name, format, variant), status in found.items():
        if is_surprise(name, format, variant, status):
            yield f"{name} in {format}, {variant}: {status}"
    for format in FORMATS:
        counts = counts_of(found, format, "float32")
        if counts[MATCH] < LEAST_SHARE * counts.total():
            yield f"only {counts[MATCH]} of {counts.total()} entries match in {format}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("again", nargs="*", help="entries to try again, as regular expressions")
    again = re.compile("|".join(parser.parse_args().again))
    RECORDS.parent.mkdir(exist_ok=True)
    RECORDS.touch()
    for variant in VARIANTS:
        tried = {name for name, _, its_variant in statuses() if its_variant == variant and not again.fullmatch(name)}
        record([name for name in names_to_try(variant) if name not in tried], variant)
    found = statuses()
    write_part("files", summary(found))
    write_part("entries", table(entries()))
    print(summary(found))
    return "\n".join(surprises(found)) or None


if __name__ == "__main__":
    sys.exit(main())
