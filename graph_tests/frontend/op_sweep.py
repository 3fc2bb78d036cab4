"""Try every entry of PyTorch's `op_db`, and write the table of supported ops."""

import collections
import multiprocessing
import re
import sys
from pathlib import Path

import torch

from graph_tests.frontend.op_samples import DTYPES, MATCH, NOT_CAPTURED, REFUSED, WRONG, entries, try_entry, verdict
from tfops.frontend.execute.registry import LOWERINGS

PAGE = Path(__file__).parents[2] / "docs" / "torch_ops.md"
SAMPLES = {dtype: 20 if dtype.is_floating_point else 6 for dtype in DTYPES}
LEAST_SHARE = 0.8


def sweep(name):
    torch.set_num_threads(1)
    outcomes = {dtype: try_entry(name, dtype, SAMPLES[dtype]) for dtype in DTYPES}
    for dtype, found in outcomes.items():
        for outcome in found:
            if outcome.status == WRONG:
                print(f"{name} is wrong in {dtype}: {outcome.detail}", flush=True)
    return outcomes


def words(names):
    return ", ".join(f"`{name}`" for name in sorted(names))


def summary(results):
    rows = ["| Input | Entries that can be captured | Match | Refused, in some or all samples | Wrong |"]
    rows.append("|---|--:|--:|--:|--:|")
    for dtype in DTYPES:
        counts = collections.Counter(verdict(outcomes[dtype]) for outcomes in results.values())
        total = counts.total() - counts[NOT_CAPTURED]
        matches = f"{counts[MATCH]} ({counts[MATCH] / total:.0%})"
        rows.append(
            f"| {str(dtype).removeprefix('torch.')} | {total} | {matches} | {counts[REFUSED]} | {counts[WRONG]} |"
        )
    return "\n".join(rows)


def group_of(outcomes):
    in_floats = {outcome.status for outcome in outcomes[torch.float32]} - {NOT_CAPTURED}
    if not outcomes[torch.float32]:
        return "Not tried, as their samples are random, sparse or without defined values"
    if not in_floats:
        return "`torch.export` cannot capture them"
    if in_floats != {MATCH}:
        return "Some arguments are refused" if MATCH in in_floats else "Refused"
    is_everywhere = all(verdict(found) in (MATCH, NOT_CAPTURED) for found in outcomes.values())
    return "They match" if is_everywhere else "They match in float32, and some integer or bool inputs are refused"


def tables(results):
    groups = collections.defaultdict(list)
    for name, outcomes in results.items():
        groups[group_of(outcomes)].append(name)
    ordered = sorted(groups.items(), key=lambda group: -len(group[1]))
    rows = ["| Result | Entries |", "|---|---|", *(f"| {title} | {words(names)} |" for title, names in ordered)]
    return f"{summary(results)}\n\n" + "\n".join(rows)


def main():
    names = list(entries())
    with multiprocessing.get_context("spawn").Pool(2, maxtasksperchild=20) as pool:
        results = dict(zip(names, pool.map(sweep, names, chunksize=5), strict=True))
    page = PAGE.read_text(encoding="utf-8")
    generated = r"(?s)(?<=<!-- generated -->\n).*(?=\n<!-- end -->)"
    PAGE.write_text(re.sub(generated, lambda _: tables(results), page), encoding="utf-8")
    print(summary(results), f"{len(LOWERINGS)} overloads have a lowering", sep="\n")

    in_floats = collections.Counter(verdict(outcomes[torch.float32]) for outcomes in results.values())
    is_any_wrong = any(verdict(found) == WRONG for outcomes in results.values() for found in outcomes.values())
    return is_any_wrong or in_floats[MATCH] < LEAST_SHARE * (in_floats.total() - in_floats[NOT_CAPTURED])


if __name__ == "__main__":
    sys.exit(main())
