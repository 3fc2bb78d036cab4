"""Fixtures that tests in several folders share."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import tfops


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
