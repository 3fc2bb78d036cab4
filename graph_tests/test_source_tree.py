"""The shape of the source that docs/architecture.md promises."""

import graphlib
import re
from pathlib import Path

import grimp

ROOT = Path(__file__).parents[1]
SOURCE = ROOT / "tfops"


def test_no_imports_form_a_circle():
    imports = grimp.build_graph("tfops", cache_dir=None)
    order = graphlib.TopologicalSorter(
        {name: imports.find_modules_directly_imported_by(name) for name in imports.modules}
    )
    assert set(order.static_order()) == imports.modules


def test_a_folder_has_at_most_sixteen_modules():
    crowded = {init.parent.name for init in SOURCE.rglob("__init__.py") if len(list(init.parent.glob("*.py"))) > 16}
    assert crowded == {"ops", "lowerings"}  # One module for each family.


def test_the_manual_names_every_folder():
    named = set(re.findall(r"(\w+)/", (ROOT / "docs/architecture.md").read_text(encoding="utf-8")))
    assert {init.parent.name for init in SOURCE.rglob("__init__.py")} <= named
