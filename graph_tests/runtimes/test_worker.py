import logging
import os
import signal
import sys
import time

import numpy as np
import pytest
import tensorflow as tf

import tfops
from tfops.runtimes.converter import Converter

X = np.arange(3, dtype=np.float32)


def segfault(folder):
    os.kill(os.getpid(), signal.SIGSEGV)


def hang(folder):
    time.sleep(1000)


def report_on_the_process(folder):
    import openvino  # noqa: F401

    print("noise from a converter")
    is_quiet = os.environ["ORT_DISABLE_TELEMETRY"] == "1" and sys.modules["openvino_telemetry"] is None
    return lambda inputs: {"output_0": np.array([os.getpid(), is_quiet])}


def ask_the_worker():
    return tfops.run(tf.identity, X, runtime=Converter("probe", (), report_on_the_process, 60)).tolist()


def test_the_worker_is_reused_and_keeps_its_noise_and_telemetry_off(capfd, caplog):
    with caplog.at_level(logging.DEBUG, "tfops"):
        (first, is_quiet), (second, _) = ask_the_worker(), ask_the_worker()
    assert first == second != os.getpid()
    assert is_quiet
    assert "noise from a converter" not in "".join(capfd.readouterr())
    assert "noise from a converter" in caplog.text


def test_a_segfault_and_a_hang_cost_only_their_own_rows():
    first_worker, _ = ask_the_worker()
    faulty = [Converter("falls", (), segfault, 60), Converter("sleeps", (), hang, 1)]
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
        from tfops.runtimes import worker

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
