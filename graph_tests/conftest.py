"""Fixtures that tests in several folders share, and the sampling of wide matrices."""

import collections
import os
import random
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import tfops


def pytest_addoption(parser):
    parser.addoption("--most-cases", type=int, help="run a seeded sample of each test that has more cases than this")


@pytest.hookimpl(trylast=True)  # After the choice by marker.
def pytest_collection_modifyitems(config, items):
    most = config.getoption("--most-cases")
    if most is None:
        return
    by_test = collections.defaultdict(list)
    for item in items:
        by_test[item.nodeid.partition("[")[0]].append(item)
    left_out = {
        item for name, cases in by_test.items() for item in random.Random(name).sample(cases, max(len(cases) - most, 0))
    }
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


@pytest.fixture
def run_script(tmp_path):
    """Run Python source as a script in a fresh process, in `tmp_path`, and return its standard output."""

    def run(source):
        script = tmp_path / "script.py"
        script.write_text(textwrap.dedent(source), encoding="utf-8")
        environment = {**os.environ, "PYTHONPATH": str(Path(tfops.__file__).parents[1])}
        done = subprocess.run(
            [sys.executable, script], cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=240
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run
