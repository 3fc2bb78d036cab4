"""Two architectures in all three converters. matrix.py runs the others."""

import pytest

from graph_tests.frontend.architectures import ARCHITECTURES
from graph_tests.frontend.comparing import assert_same, in_pytorch
from graph_tests.shipping.matrix import ship
from graph_tests.shipping.standalone import run_alone


@pytest.mark.slow
@pytest.mark.parametrize(("name", "sizes"), [("Llama", (4, 13)), ("DINOv2", (4, 40, 56))], ids=["Llama", "DINOv2"])
def test_ships_with_unknown_sizes(name, sizes, tmp_path):
    shapes, reports = ship(name, tmp_path)
    assert all(shape.count(None) >= 2 for shape in shapes)

    # With a size that none of the conversion's examples has.
    architecture = ARCHITECTURES[name]
    call = architecture.call(*sizes)
    expected = dict(in_pytorch(architecture.module(), **call, **architecture.constants))
    for suffix, report in reports.items():
        assert report.ok, report
        assert_same(run_alone(tmp_path / f"model{suffix}", **call), expected, 1e-4)
