"""Writes the op-by-runtime table into the docs."""

import re
from pathlib import Path

from graph_tests.ops.catalogue import CATALOGUE

CONVERTERS = {"litert": "LiteRT", "onnx": "ONNX Runtime", "openvino": "OpenVINO"}
DEVICES = {"gpu": "GPU", "web": "Web", "micro": "Micro"}
PAGE = Path(__file__).parents[2] / "docs" / "support.md"


# A pattern for the examples, the devices, and why those cannot run there.
GAPS_ON_DEVICES = [
    (
        "repeat_interleave-counts|batch_repeat_interleave-longest",
        DEVICES,
        "The result's size depends on the counts, unless you give `output_size`.",
    ),
    (
        r"pad-constant_rank6|interpolate-(nearest_exact|trilinear)|grid_sample-volume|\w+3d-(causal|padded)|adaptive_avg_pool3d-uneven",
        ["gpu", "web"],
        "An input or an output has more than four axes. Inside a model, the op works on such tensors.",
    ),
]


def gap_on(device, example):
    return next(
        (why for names, devices, why in GAPS_ON_DEVICES if device in devices and re.fullmatch(names, example)), None
    )


def table():
    reasons = list(dict.fromkeys(reason for _, _, reason in GAPS_ON_DEVICES))
    columns = ["TensorFlow (five runtimes)", *CONVERTERS.values(), *DEVICES.values()]
    rows = [["Op", *columns], ["---"] * (1 + len(columns))]
    for name, entry in sorted(CATALOGUE.items()):
        cells = ["yes"] * (1 + len(CONVERTERS))
        for device in DEVICES:
            gaps = [gap_on(device, f"{name}-{example}") for example in entry.examples]
            numbers = ", ".join(str(number) for number, reason in enumerate(reasons, 1) if reason in gaps)
            cells.append(f"{'no' if all(gaps) else 'partly'} ({numbers})" if numbers else "yes")
        rows.append([f"`{name}`", *cells])
    notes = [f"{number}. {reason}" for number, reason in enumerate(reasons, 1)]
    return "\n".join([*(f"| {' | '.join(row)} |" for row in rows), "", *notes])


def with_current_table(page):
    return re.sub(r"(?<=<!-- generated -->\n).*(?=\n<!-- end -->)", lambda _: table(), page, flags=re.DOTALL)


if __name__ == "__main__":
    PAGE.write_text(with_current_table(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
