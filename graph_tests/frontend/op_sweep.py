"""Try every entry of PyTorch's `op_db` in TensorFlow, and write the manual's count of those that convert."""

import collections
import multiprocessing
import re
import sys
from pathlib import Path

import torch

from graph_tests.frontend import op_gaps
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


def gaps_of(outcomes):
    """The list in `op_gaps` that the entry belongs in, if any."""
    in_floats = {outcome.status for outcome in outcomes[torch.float32]} - {NOT_CAPTURED}
    if not outcomes[torch.float32]:
        return op_gaps.NOT_TRIED
    if not in_floats:
        return op_gaps.NOT_CAPTURED
    if in_floats != {MATCH}:
        return op_gaps.PARTLY_REFUSED if MATCH in in_floats else op_gaps.REFUSED
    is_everywhere = all(verdict(found) in (MATCH, NOT_CAPTURED) for found in outcomes.values())
    return None if is_everywhere else op_gaps.FLOATS_ONLY


def write_part(title, text):
    generated = rf"(?s)(?<=<!-- generated: {title} -->\n).*?(?=\n<!-- end -->)"
    page = PAGE.read_text(encoding="utf-8")
    PAGE.write_text(re.sub(generated, lambda _: text, page, count=1), encoding="utf-8")


def surprises(results):
    for name, outcomes in results.items():
        verdicts = [verdict(found) for found in outcomes.values()]
        listed = next((gaps for gaps in op_gaps.NOTES if name in gaps), None)
        if WRONG in verdicts or gaps_of(outcomes) != listed:
            yield f"{name}: {', '.join(verdicts)}"
    in_floats = collections.Counter(verdict(outcomes[torch.float32]) for outcomes in results.values())
    if in_floats[MATCH] < LEAST_SHARE * (in_floats.total() - in_floats[NOT_CAPTURED]):
        yield f"only {in_floats[MATCH]} entries match in float32"


def main():
    names = list(entries())
    with multiprocessing.get_context("spawn").Pool(2, maxtasksperchild=20) as pool:
        results = dict(zip(names, pool.map(sweep, names, chunksize=5), strict=True))
    write_part("from_torch", summary(results))
    print(summary(results), f"{len(LOWERINGS)} overloads have a lowering", sep="\n")
    return "\n".join(surprises(results)) or None


if __name__ == "__main__":
    sys.exit(main())
