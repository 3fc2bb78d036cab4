"""Two architectures in all three converters. matrix.py runs the others."""

import pytest

from graph_tests.shipping.matrix import ship


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Llama", "DINOv2"])
def test_ships_with_unknown_sizes(name, tmp_path):
    shapes, reports = ship(name, tmp_path)
    assert all(shape.count(None) >= 2 for shape in shapes)
    for report in reports.values():
        assert report.ok, report
