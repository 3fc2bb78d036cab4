"""The pytest plugin that samples wide tests, which are those marked `slow(sample=N)`.

The commit seeds the sample, so that CI tries other cases for each commit, and the same ones when it is run again.
"""

import collections
import hashlib
import math
import os
import shlex
import subprocess
import sys

import pytest

SEED = pytest.StashKey[str]()


def slow_except(cases, *quick):
    """Parameters for `parametrize`, of which only the named ones stay in `make test`."""
    if unknown := set(quick) - set(cases):
        raise ValueError(f"no such cases: {sorted(unknown)}")
    return [case if case in quick else pytest.param(case, marks=pytest.mark.slow) for case in cases]


def pytest_addoption(parser):
    group = parser.getgroup("sampling")
    group.addoption("--sample", type=float, metavar="SCALE", help="run SCALE * N cases of a test marked slow(sample=N)")
    group.addoption("--most-cases", type=int, metavar="N", help="run at most N cases of any test")
    group.addoption("--sample-seed", metavar="TEXT", help="what chooses those cases (default: the commit)")


def pytest_configure(config):
    if config.getoption("--sample") is None and config.getoption("--most-cases") is None:
        return
    if hasattr(config, "workerinput"):
        config.stash[SEED] = config.workerinput["sample_seed"]
    else:
        config.stash[SEED] = config.getoption("--sample-seed") or commit_of(config.rootpath)


def commit_of(folder):
    try:
        return subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=folder, text=True, stderr=subprocess.PIPE)[:12]
    except (OSError, subprocess.CalledProcessError):  # An unpacked archive, or no git.
        return "no-commit"


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    """xdist needs the same sample in every worker, even if a commit is made while they start."""
    node.workerinput["sample_seed"] = node.config.stash.get(SEED, None)


def pytest_sessionstart(session):
    # Not in the header, which `-q` hides; and not only at the end, which a killed run never reaches.
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if reporter and SEED in session.config.stash:
        reporter.write_line(f"sampled with --sample-seed={session.config.stash[SEED]}")


def most_cases(item):
    scale, most = item.config.getoption("--sample"), item.config.getoption("--most-cases")
    limits = [] if most is None else [most]
    if scale is not None:
        counts = (mark.kwargs["sample"] for mark in item.iter_markers("slow") if "sample" in mark.kwargs)
        limits += [math.ceil(scale * count) for count in counts]
    return min(limits, default=None)


@pytest.hookimpl(trylast=True)  # After the choice by marker and by name.
def pytest_collection_modifyitems(config, items):
    if SEED not in config.stash:
        return
    by_test = collections.defaultdict(list)
    for item in items:
        if (most := most_cases(item)) is not None:
            by_test[item.nodeid.partition("[")[0], most].append(item)

    def rank(item):
        return hashlib.sha256(f"{config.stash[SEED]} {item.nodeid}".encode()).digest()

    left_out = {item for (_, most), cases in by_test.items() for item in sorted(cases, key=rank)[most:]}
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


def pytest_terminal_summary(terminalreporter, config):
    failed = [report.nodeid for outcome in ("failed", "error") for report in terminalreporter.stats.get(outcome, [])]
    if not failed or SEED not in config.stash:
        return
    terminalreporter.section("to repeat")
    terminalreporter.write_line(f"The same sample: add --sample-seed={config.stash[SEED]}. One case by itself:")
    for name in dict.fromkeys(failed):
        command = [os.path.relpath(sys.executable), "-m", "pytest", config.cwd_relative_nodeid(name)]
        terminalreporter.write_line(shlex.join(command))
