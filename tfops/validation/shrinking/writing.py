"""Write the smallest graph of a fault, its arrays, and a pytest file that validates it."""

import contextlib
import platform
import re
import textwrap
from pathlib import Path

from tfops.base import structure
from tfops.base.errors import explain
from tfops.base.progress import showing
from tfops.base.text import printable
from tfops.graph import Graph
from tfops.graph.graph import write_graph_def
from tfops.targets.converter import Converter
from tfops.validation import catalogue
from tfops.validation.locate.blame import as_given
from tfops.validation.report.arrays_file import with_numpy_floats, write_arrays
from tfops.validation.shrinking.fault import Fault
from tfops.validation.shrinking.own_runtimes import construction_of
from tfops.validation.shrinking.search import Smallest, shrink

_LARGEST_AS_TEXT = 2**16
_OPS_SHOWN = 8

# All text that is not ours goes in as a literal, or as a comment of printable characters.
_TEST = '''\
"""A runtime must compute what TensorFlow's session does for this graph."""

{comments}

{imports}from pathlib import Path

import numpy as np
{pytest}
from tfops.graph import Graph
from tfops.testing import assert_valid

FOLDER = Path(__file__).resolve().parent / {folder!a}


def test_the_runtime_agrees_with_a_session():
    graph = Graph.load(FOLDER / {graph!a}, outputs={outputs!a}{unsafe})
    inputs = dict(np.load(FOLDER / "inputs.npz"))
{runtime}
    assert_valid(graph, inputs, runtimes=["session", runtime], locate=False{tolerances})
'''


def write_test(graph: Graph, fault: Fault, folder: Path) -> str:
    """Returns a sentence on what was written, or on why nothing was."""
    try:
        with showing(f"shrinking the graph that {fault.runtime.name} fails on"):
            smallest = shrink(as_given(graph, fault.runtime), fault)
    except Exception as error:  # The whole graph is saved by now, and its command must not be lost.
        return f"not shrunk, because the search failed: {explain(error)}"
    if smallest is None:
        return f"not shrunk: it does not fail so against a session when it gets the graph again. {fault.if_not_seen}"
    taken = {path.stem.removeprefix("test_") for path in folder.glob("test_*.py")}
    name = structure.unique(re.sub(r"[^a-z0-9]+", "_", fault.runtime.name.lower()).strip("_")[:40] or "runtime", taken)
    data, test = folder / f"smallest_{name}", folder / f"test_{name}.py"
    data.mkdir()
    graph_file = _write_data(smallest, fault, data)
    making = _making(fault, folder)
    test.write_text(_test(smallest, fault, graph_file, making), encoding="utf-8")
    sentence = f"shrunk to {_described(smallest)} in {data.name}. Run `pytest {test.name}`"
    return sentence if making else f"{sentence}, once you have put the runtime into it: tfops cannot make it again"


def _write_data(smallest: Smallest, fault: Fault, folder: Path) -> Path:
    graph, runtime, runs = smallest.graph, fault.runtime, smallest.outcome.runs
    file = folder / ("graph.pbtxt" if graph.graph_def.ByteSize() <= _LARGEST_AS_TEXT else "graph.pb")
    write_graph_def(graph.graph_def, file)
    write_arrays(folder / "inputs.npz", with_numpy_floats(smallest.inputs))
    call = smallest.outcome.findings[runtime.name].call
    for name, run in (("expected", runs["session"]), ("actual", runs[runtime.name])):
        if call < len(run.outputs):
            write_arrays(folder / f"{name}.npz", with_numpy_floats(run.outputs[call]))
    if isinstance(runtime, Converter):
        with contextlib.suppress(Exception):  # Converting may be the very thing that fails.
            runtime.write([graph], folder / f"model{runtime.suffixes[0]}", runtime.name)
    return file


def _described(smallest: Smallest) -> str:
    ops = smallest.ops
    shown = ", ".join(ops[:_OPS_SHOWN]) + (", ..." if len(ops) > _OPS_SHOWN else "")
    count = "one node" if len(ops) == 1 else f"{len(ops)} nodes"
    return f"{count} ({shown})" + ("" if smallest.is_minimal else ", where the search gave up,")


def _making(fault: Fault, folder: Path) -> list[str] | None:
    """The statements that set `runtime`."""
    if fault.runtime.name in catalogue.NAMES:
        return [f"runtime = {fault.runtime.name!a}"]
    if (own := construction_of(fault.runtime, folder)) is None:
        return None
    finding = [] if own.folder is None else [f"sys.path.append(str((FOLDER.parent / {own.folder!a}).resolve()))"]
    return [*finding, f"runtime = importlib.import_module({own.module!a}){own.call}"]


def _test(smallest: Smallest, fault: Fault, graph_file: Path, making: list[str] | None) -> str:
    options = fault.options
    placeholder = f"Replace this call by the runtime {fault.runtime.name}, which tfops cannot make again."
    statements = making or [f"runtime = pytest.fail({placeholder!a})"]
    modules = [
        name for name, start in (("importlib", "runtime = importlib"), ("sys", "sys.")) if _has(statements, start)
    ]
    tolerances = {"rtol": options.rtol, "atol": options.atol}
    return _TEST.format(
        comments="\n".join(f"# {line}" for text in _remarks(smallest, fault) for line in textwrap.wrap(text, 116)),
        imports="".join(f"import {module}\n" for module in modules),
        pytest="" if making else "import pytest\n",
        folder=graph_file.parent.name,
        graph=graph_file.name,
        outputs={name: name for name in smallest.graph.outputs},
        unsafe=", allow_unsafe=True" if options.allow_unsafe else "",
        runtime="\n".join(f"    {statement}" for statement in statements),
        tolerances="".join(f", {key}={float(value)}" for key, value in tolerances.items() if value is not None),
    )


def _has(statements: list[str], start: str) -> bool:
    return any(statement.startswith(start) for statement in statements)


def _remarks(smallest: Smallest, fault: Fault) -> list[str]:
    name = fault.runtime.name
    result = smallest.outcome.findings[name].result
    remarks = [
        f"On {_described(smallest)}, {name} gave the status {result.status}:",
        *([str(mismatch) for mismatch in result.mismatches] or [str(result.reason)]),
        f"Versions: {', '.join(f'{package} {version}' for package, version in fault.versions.items())}",
        f"Platform: Python {platform.python_version()} on {platform.system()} {platform.machine()}",
        "Beside the graph lie its inputs, the session's outputs (expected.npz) and any of the runtime's (actual.npz).",
    ]
    if isinstance(fault.runtime, Converter):
        remarks.append(
            f"model{fault.runtime.suffixes[0]} is the converted graph, if it converts. It runs without tfops, but has "
            "the corrections that tfops makes to the converter's input and output."
        )
    return list(map(printable, remarks))
