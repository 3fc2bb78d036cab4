"""The sample that CI takes of a wide test, seen from outside, in a small project with a history of its own."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from graph_tests.sampling import slow_except

ROOT = Path(__file__).parents[1]
TESTS = """
import os
import pytest

@pytest.mark.slow(sample=5)
@pytest.mark.parametrize("case", [f"it's {number}, of [many]" for number in range(100)])
def test_wide(case):
    assert "FAIL" not in os.environ

@pytest.mark.slow
@pytest.mark.parametrize("case", range(8))
def test_narrow(case):
    assert case < 8
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    options = "-p graph_tests.sampling -p xdist.plugin -q -rp"
    (tmp_path / "pytest.ini").write_text(f"[pytest]\nmarkers = slow\naddopts = {options}\n")
    (tmp_path / "test_it.py").write_text(TESTS)
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith(("GIT_", "PYTEST_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)


def output_of(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=120).stdout


def run(*options):
    return output_of(sys.executable, "-m", "pytest", *options)


def passed(output, test="test_wide"):
    return set(re.findall(rf"(?m)^PASSED test_it.py::{test}(.*)", output))


def commit(message):
    output_of("git", "init")
    output_of("git", "-c", "user.name=A", "-c", "user.email=a@example.com", "commit", "--allow-empty", "-m", message)
    return output_of("git", "rev-parse", "HEAD")[:12]


@pytest.mark.parametrize(
    ("options", "wide", "narrow"),
    [("", 100, 8), ("--sample=1", 5, 8), ("--most-cases=6", 6, 6), ("--sample=0.3 --most-cases=6", 2, 6)],
)
def test_how_many_cases_run(options, wide, narrow):
    output = run(*options.split())
    assert (len(passed(output)), len(passed(output, "test_narrow"))) == (wide, narrow)
    assert ("--sample-seed=no-commit" in output) == bool(options)


@pytest.mark.slow
def test_the_commit_chooses_the_sample_in_every_worker_and_the_printed_seed_repeats_it():
    seed, first = commit("First"), run("--sample=1")
    assert first.startswith(f"sampled with --sample-seed={seed}\n")
    assert len(passed(first)) == 5
    in_workers = run("--sample=1", "-n", "2")
    assert passed(in_workers) == passed(first)
    assert f"--sample-seed={seed}" in in_workers

    commit("Second")
    assert passed(run("--sample=1")) != passed(first)
    assert passed(run("--sample=1", f"--sample-seed={seed}")) == passed(first)


@pytest.mark.slow
def test_a_failure_prints_a_command_that_repeats_it_at_any_commit(monkeypatch):
    monkeypatch.setenv("FAIL", "1")
    commands = re.findall(r"(?m)^.* -m pytest .*", run("--sample=1", "-n", "2"))
    assert len(commands) == 5
    commit("Later")
    assert re.search(r"(?m)^1 failed in", output_of(*shlex.split(commands[0])))


def test_a_quick_case_must_exist():
    quick, other = slow_except(["a", "b"], "a")
    assert (quick, other.values, [mark.name for mark in other.marks]) == ("a", ("b",), ["slow"])
    with pytest.raises(ValueError, match="renamed"):
        slow_except(["a", "b"], "renamed")
