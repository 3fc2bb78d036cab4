import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tfops
from tfops.graph import Graph

# Stands in for a check that has a worker and a temporary folder, and is then stuck: in TensorFlow, or in Python.
STUCK = """
import os, signal, sys, tempfile, threading
signal.signal(signal.SIGINT, signal.default_int_handler)  # A test run in a background job inherits it ignored.
import tensorflow as tf
from tfops.cli import entry, main
from tfops.graph import Graph
from tfops.targets import worker

def check(options):
    tempfile.mkdtemp()
    stand_in = worker._workers[os.getpid()] = worker._Worker()
    print("worker", stand_in.process.pid, file=sys.stderr, flush=True)
    if options.path.exists():
        return real_check(options)
    print("stuck", file=sys.stderr, flush=True)
    threading.Event().wait()

real_check, entry.check = entry.check, check
sys.exit(main())
"""


def endless(x):
    """It says so once it is in its loop, from where only TensorFlow's own threads run."""

    def body(n):
        tf.cond(n == 0, lambda: tf.print("stuck", output_stream=sys.stderr), tf.no_op)
        return [tf.constant(1)]

    return tf.while_loop(lambda n: n < 2, body, [x * 0])[0]


@pytest.mark.parametrize(
    ("model", "number", "status"), [("endless.pb", signal.SIGINT, 130), ("none.pb", signal.SIGTERM, 143)]
)
@pytest.mark.slow
def test_a_signal_ends_the_command_and_leaves_nothing(tmp_path, model, number, status):
    Graph.from_function(endless, tf.TensorSpec([], tf.int32)).save(tmp_path / "endless.pb")
    np.savez(tmp_path / "in.npz", x=np.int32(0))
    np.savez(tmp_path / "out.npz", output=np.int32(0))
    (tmp_path / "temporary").mkdir()
    environment = {**os.environ, "PYTHONPATH": str(Path(tfops.__file__).parents[1]), "TMPDIR": f"{tmp_path}/temporary"}
    arguments = ["check", model, "--runtime", "function", "--inputs", "in.npz", "--expected", "out.npz"]
    with subprocess.Popen(
        [sys.executable, "-c", STUCK, *arguments], cwd=tmp_path, env=environment, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            worker = int(next(line for line in process.stderr if line.startswith("worker")).split()[1])
            next(line for line in process.stderr if line.startswith("stuck"))
            assert list((tmp_path / "temporary").iterdir())
            process.send_signal(number)
            assert process.wait(120) == status
        finally:
            process.kill()
        assert "Traceback" not in process.stderr.read()
    assert list((tmp_path / "temporary").iterdir()) == []
    with pytest.raises(ProcessLookupError):
        os.kill(worker, 0)
