import functools
import logging
import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
import types
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tfops
from tfops.base import scratch
from tfops.graph import Graph
from tfops.runtimes import CrashError, UnavailableError
from tfops.targets import worker

pytestmark = pytest.mark.slow

X = np.arange(3, dtype=np.float32)


@dataclass(frozen=True)
class InWorker:
    """A runtime for a graph of one input and one output. In the worker, `start()` gives a function of arrays."""

    name: str
    modules: tuple
    start: object
    timeout: float

    def load(self, graph):
        make = functools.partial(started, self.start)
        model = worker.Model(self.modules, make, self.timeout, ["run"] * graph.frozen.is_stateful)
        return lambda inputs: dict.fromkeys(graph.outputs, model.call("run", *inputs.values()))


def started(start):
    return types.SimpleNamespace(run=start())


def segfault():
    os.kill(os.getpid(), signal.SIGSEGV)


def hang():
    time.sleep(1000)


def report_on_the_process():
    import openvino  # noqa: F401

    print("noise from a converter")
    is_quiet = os.environ["ORT_DISABLE_TELEMETRY"] == "1" and sys.modules["openvino_telemetry"] is None
    return lambda x: np.array([os.getpid(), is_quiet])


def ask_the_worker():
    return tfops.run(tf.identity, X, runtime=InWorker("probe", (), report_on_the_process, 60)).tolist()


def test_the_worker_is_reused_and_keeps_its_noise_and_telemetry_off(capfd, caplog):
    with caplog.at_level(logging.DEBUG, "tfops"):
        (first, is_quiet), (second, _) = ask_the_worker(), ask_the_worker()
    assert first == second != os.getpid()
    assert is_quiet
    assert "noise from a converter" not in "".join(capfd.readouterr())
    assert "noise from a converter" in caplog.text


def test_a_segfault_and_a_hang_cost_only_their_own_rows():
    first_worker, _ = ask_the_worker()
    faulty = [InWorker("falls", (), segfault, 60), InWorker("sleeps", (), hang, 1)]
    report = tfops.validate(tf.negative, X, runtimes=[*faulty, "onnx", "function"])
    assert [result.status for result in report.results.values()] == ["crash", "timeout", "match", "match"]
    assert "Segmentation fault" in report.results["falls"].reason
    assert not report.ok
    with pytest.raises(ProcessLookupError):
        os.kill(first_worker, 0)


def test_an_endless_loop_times_out():
    def endless(x):
        return tf.while_loop(lambda x: x >= 0, lambda x: x * 1.0001, [x])[0]

    report = tfops.validate(endless, 1.0, timeout=0.3)
    assert {result.status for result in report.results.values()} == {"timeout"}


def test_a_script_without_a_main_guard_and_ctrl_c(run_script):
    printed = run_script("""
        import os, pathlib, signal, sys, tempfile, threading
        os.mkdir("scratch")
        tempfile.tempdir = os.path.abspath("scratch")
        import tensorflow as tf
        import tfops
        from tfops.targets import worker

        print(sorted({"torch", "pytest", "onnxruntime", "tf2onnx", "openvino", "ai_edge_litert"} & set(sys.modules)))
        print(tfops.testing.assert_valid(tf.negative, 1.0, runtimes=["onnx"]).ok)
        process = worker._workers[os.getpid()].process

        def endless(x):
            return tf.while_loop(lambda x: x >= 0, lambda x: x * 1.0001, [x])[0]

        # A test run that a shell started in the background inherits an ignored SIGINT.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for runtime in ["onnx", "session"]:
            threading.Timer(2, os.kill, [os.getpid(), signal.SIGINT]).start()
            try:
                tfops.run(endless, 1.0, runtime=runtime)
            except KeyboardInterrupt:
                print("interrupted")
        print(process.poll() is not None, list(pathlib.Path("scratch").glob("tfops*")))
    """)
    assert printed.splitlines() == ["[]", "True", "interrupted", "interrupted", "True []"]


def is_killed():
    os.kill(os.getpid(), signal.SIGKILL)


def counts_calls():
    calls = []

    def run(x):
        calls.append(x)
        if calls[-1] < 0:
            raise ValueError("negative")
        return np.float32(len(calls))

    return run


def test_a_model_is_opened_once_and_a_kill_is_blamed_on_memory():
    total = tf.Variable(0.0)
    graph = Graph.from_function(lambda x: total.assign_add(x) + 0, 1.0)
    run = InWorker("counts", (), counts_calls, 60).load(graph)
    with pytest.raises(RuntimeError, match="negative"):
        run({"x": np.float32(-1)})
    assert run({"x": np.float32(1)}) == {"output": 2}

    with pytest.raises(CrashError, match="likely cause is that memory ran out"):
        InWorker("killed", (), is_killed, 60).load(graph)({"x": np.float32(1)})
    with pytest.raises(CrashError, match="its state is lost"):
        run({"x": np.float32(1)})


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import os; os.no_such_thing", "AttributeError: module 'os' has no attribute 'no_such_thing'"),
        ("raise SystemExit('too old')", "SystemExit: too old"),
        ("import os; os._exit(3)", "exit status 3"),
    ],
    ids=["raises", "exits", "dies"],
)
def test_a_converter_that_fails_on_import_is_unavailable(source, cause, tmp_path, monkeypatch):
    (tmp_path / f"{tmp_path.name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    tfops.run(tf.identity, X, runtime=InWorker("finder", (), functools.partial(look_in, str(tmp_path)), 60))
    with pytest.raises(UnavailableError, match=f"cannot be imported: .*{cause}"):
        tfops.run(tf.identity, X, runtime=InWorker("broken", (tmp_path.name,), hang, 60))


def look_in(path):
    sys.path.append(path)
    return lambda x: X


def stays_busy(signal_file):
    """Holds the interpreter's lock, as a converter's native code may, so the worker cannot notice anything."""
    Path(signal_file).write_text(str(os.getpid()))
    sum(range(10**15))


def wait_for(condition):
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.1)
    pytest.fail("it never happened")


def test_stop_from_another_thread_ends_a_call(tmp_path):
    busy = InWorker("busy", (), functools.partial(stays_busy, tmp_path / "pid"), 120)
    stopper = threading.Thread(target=lambda: (wait_for((tmp_path / "pid").exists), worker.stop()))
    stopper.start()
    with pytest.raises(CrashError, match="was stopped"):
        tfops.run(tf.identity, X, runtime=busy)
    stopper.join()


@pytest.fixture
def start_with_scratch(tmp_path):
    """With the plain module alone, so that no process needs to import TensorFlow."""
    start = "import os, runpy, subprocess, sys, time\nScratch = runpy.run_path(sys.argv[1])['Scratch']\n"
    return lambda script: subprocess.Popen(
        [sys.executable, "-W", "error", "-c", start + textwrap.dedent(script), scratch.__file__],
        env={**os.environ, "TMPDIR": str(tmp_path)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_nothing_outlives_a_parent_that_is_killed(number, start_with_scratch, tmp_path):
    script = """
        first, second, third = Scratch(), Scratch(prefix="new\\nline é"), Scratch()
        child = subprocess.Popen([sys.executable, "-c", "sum(range(10**15))"], start_new_session=True)
        second.kill_if_orphaned(child.pid)
        third.remove()
        third.path.mkdir()  # No longer ours.
        print(third.path, flush=True)
        time.sleep(120)
    """
    with start_with_scratch(script) as parent:
        other = Path(parent.stdout.readline().decode().strip())
        assert len(list(tmp_path.iterdir())) == 3
        parent.send_signal(number)
        parent.communicate(timeout=60)  # The pipes stay open for as long as the child or the cleanup process lives.
    assert list(tmp_path.iterdir()) == [other]


def test_one_helper_serves_all_folders_and_is_replaced_if_it_dies(start_with_scratch, tmp_path):
    script = """
        started, popen = [], subprocess.Popen
        subprocess.Popen = lambda *args, **options: started.append(popen(*args, **options)) or started[-1]
        folders = [Scratch() for _ in range(20)]
        print(len(started))
        started[0].kill()
        started[0].wait()
        folders.append(Scratch())
        print(len(started))
    """
    with start_with_scratch(script) as parent:
        assert parent.communicate(timeout=60) == (b"1\n2\n", b"")
    assert list(tmp_path.iterdir()) == []


def test_a_forked_child_neither_takes_nor_keeps_its_parents_folder(start_with_scratch, tmp_path):
    script = """
        folder = Scratch(prefix="parent")
        if os.fork() == 0:
            sys.exit()
        os.wait()
        if os.fork() == 0:
            own = Scratch(prefix="child")
            print(folder.path.exists(), flush=True)
            sys.stdin.read()
            os._exit(0)
        time.sleep(120)
    """
    with start_with_scratch(script) as parent:
        assert parent.stdout.readline() == b"True\n"
        parent.kill()
        wait_for(lambda: not list(tmp_path.glob("parent*")))
        assert list(tmp_path.glob("child*"))
        parent.communicate(timeout=60)
    assert list(tmp_path.iterdir()) == []
