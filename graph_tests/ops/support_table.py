"""Writes the op-by-runtime table into the docs."""

import re
from pathlib import Path

from graph_tests.ops.catalogue import CATALOGUE

CONVERTERS = {"litert": "LiteRT", "onnx": "ONNX Runtime", "openvino": "OpenVINO"}
PAGE = Path(__file__).parents[2] / "docs" / "support.md"


def table():
    reasons = list(dict.fromkeys(reason for entry in CATALOGUE.values() for reason in entry.gaps.values()))
    rows = [["Op", "TensorFlow (five runtimes)", *CONVERTERS.values()], ["---"] * (2 + len(CONVERTERS))]
    for name, entry in sorted(CATALOGUE.items()):
        gaps = (entry.gaps.get(converter) for converter in CONVERTERS)
        rows.append([f"`{name}`", "yes", *(f"no ({reasons.index(gap) + 1})" if gap else "yes" for gap in gaps)])
    notes = [f"{number}. {reason}" for number, reason in enumerate(reasons, 1)]
    return "\n".join([*(f"| {' | '.join(row)} |" for row in rows), "", *notes])


def with_current_table(page):
    return re.sub(r"(?<=<!-- generated -->\n).*(?=\n<!-- end -->)", lambda _: table(), page, flags=re.DOTALL)


if __name__ == "__main__":
    PAGE.write_text(with_current_table(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
