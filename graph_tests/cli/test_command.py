import argparse
import json
import os
import pty
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import keras
import matplotlib.image
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import tfops
from graph_tests.planted import Truncating
from tfops.cli.arguments import make_parser, parse_shape
from tfops.graph import Graph, GraphBuilder
from tfops.validation import catalogue

ROOT = Path(tfops.__file__).parents[1]
X = np.arange(6, dtype=np.float32).reshape(2, 3)
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """`g.pb` unstacks `x + 1` into `rows`, and negates `other`."""
    monkeypatch.chdir(tmp_path)
    with tf.Graph().as_default() as graph:
        tf.unstack(tf.compat.v1.placeholder(tf.float32, [2, None], "x") + 1, name="rows")
        tf.negative(tf.compat.v1.placeholder(tf.int32, [], "other"), "negated")
    Path("g.pb").write_bytes(graph.as_graph_def().SerializeToString())
    np.savez("in.npz", x=X, other=np.int32(4))
    np.savez("right.npz", **{"rows": X[0] + 1, "rows:1": X[1] + 1})
    np.savez("wrong.npz", **{"rows:1": X[0] + 1})


def test_recorded_outputs_are_reproduced(command):
    status, out, _ = command("check g.pb --inputs in.npz --expected right.npz")
    assert status == 0
    *table, _, inputs, _, verdict = out.splitlines()
    assert [line.split()[:2] for line in table[1:]] == [
        [name, "match"] for name in ("session", "function", "xla", "savedmodel")
    ]
    assert inputs == "inputs: given: x [2, 3] from 0 to 5"
    assert verdict == "OK: 4 runtimes match the expected outputs; not run: litert, onnx, openvino"


def test_a_file_of_inputs_is_no_expected_output(command):
    status, out, _ = command("check g.pb --inputs in.npz --expected in.npz --runtime session")
    assert status == 1
    assert "it is an input, and would be compared with itself" in out


def test_float64_inputs_are_rounded_and_extremes_are_added(command):
    np.savez("wide.npz", x=X.astype(float) / 7)
    status, out, _ = command("check g.pb --inputs wide.npz --runtime function --extremes --json")
    document = json.loads(out)
    assert status == 0
    assert "the values of input 'x' were rounded to float32" in document["notes"]
    assert "extremes: ties" in [one["name"] for one in document["inputs"]]


def test_a_mismatch_in_json(command):
    status, out, _ = command("check g.pb --inputs in.npz --expected wrong.npz --json --runtime session")
    document = json.loads(out)
    assert (status, document["ok"], document["results"]["session"]["status"]) == (1, False, "mismatch")
    (mismatch,) = document["results"]["session"]["mismatches"]
    assert [mismatch[key] for key in ("path", "count", "expected", "actual")] == ["output['rows:1']", 3, 1, 4]
    assert command("check g.pb --inputs in.npz --expected wrong.npz --runtime session --atol 3")[0] == 0


def test_float64_recorded_with_eight_decimals_matches(command):
    Graph.from_function(lambda x: x / 7, X.astype(float)).save("sevenths.pb")
    np.savez("in.npz", x=X)
    np.savez("out.npz", output=np.round(X.astype(float) / 7, 8))
    assert command("check sevenths.pb --inputs in.npz --expected out.npz --runtime session")[0] == 0


def test_lossless_dtypes_and_port_zero_in_npz_files(command):
    np.savez("in.npz", **{"x:0": X.astype(np.int64)})
    np.savez("out.npz", **{"rows:0": [1.0, 2.0, 3.0], "rows:1": [0]})
    assert command("check g.pb --inputs in.npz --expected out.npz --output rows --runtime session")[0] == 0


def test_shapes_and_seeds_drive_generation(command):
    status, out, _ = command("check g.pb --shape 'x=(2, 5)' --shape other= --seed 7 --runtime function")
    assert status == 0
    assert "generated from seed 7: x [2, 5], other []" in out


def test_a_saved_failure_replays(command, monkeypatch):
    monkeypatch.setitem(catalogue._TENSORFLOW, "function", lambda _: Truncating("function"))
    Graph.from_function(lambda x: (x, -1 % tf.shape(x)[0] + 4), tf.TensorSpec([None])).save("model")
    status, out, _ = command("""check model --runtime function --runtime xla --save-failure "it's $here" """)
    assert status == 1
    replay = out.splitlines()[-1].removeprefix("replay: tfops ")
    status, out, _ = command(replay)
    assert status == 1
    assert "expected 6, got 3" in out
    assert "(FloorMod)" in out


def test_a_failure_against_a_reference_replays_too(command):
    report = tfops.validate(lambda file: file * 2, X, reference=lambda x: x * 3, runtimes=["session"])
    status, out, _ = command(report.save_failure("saved").removeprefix("tfops "))
    assert status == 1
    assert "expected 15.0, got 10.0" in out


def test_a_plot_is_drawn_only_for_a_mismatch(command):
    assert "no mismatch to show" in command("check g.pb --runtime function --plot p.png")[1]
    assert not Path("p.png").exists()
    command("check g.pb --inputs in.npz --expected wrong.npz --runtime session --plot p.png")
    assert matplotlib.image.imread("p.png").std() > 0.1


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        (1.0, 2.0),
        (X, X.T),
        (X, X * np.nan),
        (X > 1, X > 2),
        (X * 1j, X * 2j),
        (np.zeros((3, 1, 500, 2)), np.ones((3, 1, 500, 2))),
    ],
    ids=["scalar", "shapes", "NaN", "bool", "complex", "large"],
)
def test_any_numbers_can_be_plotted_under_any_name(actual, expected):
    name = r"$\nonsense$"
    assert tfops.validate(lambda x: {name: x}, actual, expected={name: expected}, runtimes="session").plot("p.png")


def test_names_cannot_reach_the_terminal_as_escapes(command):
    tfops.export(lambda x: {"\x1b[2J[bold]": x}, "model", X)
    assert "\\x1b[2J[bold]" in command("inspect model")[1]


def test_inspect_a_graph(command):
    assert command("inspect g.pb")[1].splitlines() == [
        "GraphDef",
        "  input   x        float32[2, ?]",
        "  input   other    int32[]",
        "  output  rows     float32[?]",
        "  output  rows:1   float32[?]",
        "  output  negated  int32[]",
        "  ops     6 nodes: Placeholder 2, AddV2 1, Const 1, Neg 1, Unpack 1",
    ]


def test_inspect_lists_signatures_and_runs_nothing(command):
    def write(text):
        tf.io.write_file("written.txt", text)
        return {"noise": tf.random.normal([])}

    tf.saved_model.save(tf.Module(), "model", {"write": tf.function(write, [tf.TensorSpec(None, tf.string)])})
    signature = json.loads(command("inspect model --json")[1])["signatures"]["write"]
    assert signature["inputs"] == {"text": {"dtype": "string", "shape": None, "tensor": "write_text:0"}}
    assert signature["ops"]["WriteFile"] == 1
    assert [note.split(":")[0] for note in signature["notes"]] == ["unsafe", "random"]
    status, _, error = command("check model")
    assert (status, "--allow-unsafe" in error, Path("written.txt").exists()) == (2, True, False)


def test_inspect_a_keras_file(command):
    keras.Sequential([keras.Input([3], name="features"), keras.layers.Dense(2)]).save("m.keras")
    description = json.loads(command("inspect m.keras --json")[1])
    assert (description["inputs"]["features"]["shape"], description["ops"]["MatMul"]) == ([None, 3], 1)


BAD_FILES = {
    "empty.pb": (b"", "is empty"),
    "cut.pb": (b"\n\x30\n\x01x\x12\x0bPlaceh", "truncated"),
    "cut.pbtxt": (b'node { name: "x" op: ', "truncated"),
    "cut.keras": (b"PK\x03\x04 and no more", "truncated"),
    "comment.pbtxt": (b"# nothing", "holds no graph"),
    "lfs.pb": (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
    "onnx.pb": (b"\x08\x08\x12\x07tf2onnx", "an ONNX model"),
    "lite.pb": (b"\x1c\0\0\0TFL3\x14\0", "a TFLite model"),
    "model.h5": (b"\x89HDF\r\n\x1a\n", "an HDF5 file"),
    "wide.pbtxt": ("node {}".encode("utf-16"), "give a .pb, .pbtxt"),
    "custom.pbtxt": (b'node { name: "n" op: "Mystery" }', "'n' has the op 'Mystery'"),
    "twice.pbtxt": (b'node { name: "n" op: "NoOp" } node { name: "n" op: "NoOp" }', "two nodes are called 'n'"),
    "saved_model.pb": (b"\x08\x01", "holds no graph"),
}


@pytest.mark.parametrize("verb", ["check", "inspect"])
@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_exits_with_2_and_its_cause(command, verb, name):
    content, cause = BAD_FILES[name]
    Path(name).write_bytes(content)
    status, out, error = command(f"{verb} {name}")
    assert (status, out, len(error.splitlines())) == (2, "", 1)
    assert cause in error


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("absent.pb", "absent.pb: No such file"),
        (".", "a folder without a saved_model.pb"),
        ("g.pb --inputs absent.npz", "absent.npz: No such file"),
        ("g.pb --inputs g.pb", "not an .npz file"),
        ("g.pb --inputs right.npz", "no input 'rows'; its inputs are ['x', 'other']"),
        ("g.pb --inputs shape.npz", "'x' is float32[2, ?], got shape [3, 2]"),
        ("g.pb --inputs pickled.npz", "pickled objects"),
        ("g.pb --inputs in.npz --shape x=2,3", "given twice"),
        ("g.pb --expected unknown.npz", "no node 'row'; similar names are ['rows']"),
        ("g.pb --expected wrong.npz --output negated", "no array for the output 'negated'"),
        ("g.pb --shape x=2,999999999999", "over the limit of 1 GiB"),
        ("g.pb --signature serve", "not a SavedModel"),
        ("g.pb --plot p.txt", "must end in .png"),
        ("g.pb --save-failure .", "give a new or empty folder"),
    ],
)
def test_bad_arguments_exit_with_2_and_their_cause(command, arguments, cause):
    np.savez("shape.npz", x=X.T)
    np.savez("pickled.npz", x=np.array([{}], object))
    np.savez("unknown.npz", row=X)
    status, out, error = command(f"check {arguments} --json")
    assert (status, json.loads(out)["ok"]) == (2, False)
    assert cause in error


def test_missing_weights_are_named(command):
    scale = tf.Variable(2.0)
    tfops.export(lambda x: x * scale, "model", X)
    next(Path("model/variables").glob("*.data-*")).write_bytes(b"")
    status, _, error = command("check model")
    assert (status, "variables and tables cannot be set up" in error) == (2, True)


@pytest.mark.slow
@seeded
@given(name=st.text(min_size=1), sizes=st.lists(st.integers(0, 2**40), max_size=5))
def test_any_shape_reads_back(name, sizes):
    for spelling in (",".join(map(str, sizes)), sizes, tuple(sizes)):
        assert parse_shape(f"{name}={spelling}") == (name, tuple(sizes))


@seeded
@given(text=st.text("0123456789,=x-+._e ()[]²٣\n", max_size=12))
def test_any_text_is_a_shape_or_refused(text):
    try:
        name, sizes = parse_shape(f"x={text}")
    except argparse.ArgumentTypeError:
        return
    written = f"x={text}"[len(name) + 1 :].strip().strip("()[]")
    assert sizes == tuple(int(size) for size in written.split(",") if size.strip())


@seeded
@given(
    option=st.sampled_from(["rtol", "atol", "seed", "timeout"]),
    text=st.text(max_size=8) | st.floats().map(str) | st.integers().map(str),
)
def test_any_number_is_in_range_or_refused(option, text):
    try:
        outcome = getattr(make_parser().parse_args(["check", "g.pb", f"--{option}={text}"]), option)
    except SystemExit as refusal:
        outcome = f"exit {refusal.code}"
    assert outcome == "exit 2" or (outcome >= 0 and outcome in (float(text), int(text) if option == "seed" else None))


def installed_command():
    """What the script does that pip writes for the entry point."""
    module, function = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]["tfops"].split(":")
    return ["-c", f"import sys; from {module} import {function}; sys.exit({function}())"]


def start(arguments, program=None, **streams):
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "TERM": "xterm", "TF_CPP_MIN_LOG_LEVEL": "0"}
    environment.pop("NO_COLOR", None)
    return subprocess.Popen([sys.executable, *(program or installed_command()), *arguments], env=environment, **streams)


@pytest.mark.slow
def test_the_package_runs_as_a_module():
    with start(["inspect", "g.pb", "--json"], ["-m", "tfops"], stdout=subprocess.PIPE) as process:
        assert json.loads(process.communicate()[0])["format"] == "GraphDef"
    assert process.returncode == 0


@pytest.mark.slow
def test_an_import_leaves_alone_a_program_that_is_called_tfops(run_script):
    printed = run_script("""
        import os, signal, sys
        sys.argv[0] = "tfops"
        def state():
            return sys.stderr, os.fstat(2).st_ino, signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)
        before = state()
        import keras, tfops
        print(state() == before, keras.saving.get_registered_object("tfops>OpLayer") is not None)
    """)
    assert printed == "True True\n"


def test_ctrl_c_while_tensorflow_loads_ends_the_command_in_silence():
    Path("tensorflow.py").write_text("import time; print('loading', flush=True); time.sleep(60)")
    # A test run in a background job inherits SIGINT ignored.
    program = [
        "-c",
        f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler); {installed_command()[1]}",
    ]
    with start(["check", "g.pb"], program, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"loading\n"
        process.send_signal(signal.SIGINT)
        assert (process.communicate()[1], process.returncode) == (b"", 130)


@pytest.mark.slow
def test_the_real_command_prints_only_json_even_if_the_graph_prints():
    with GraphBuilder() as b:
        x = b.placeholder(tf.float32, [])
        b.build(tf.tuple([x], control_inputs=[tf.print("chatter", output_stream=sys.stdout)])).save("noisy.pb")
    with start(["check", "noisy.pb", "--json"], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        out, error = process.communicate()
    assert (process.returncode, json.loads(out)["ok"], error) == (0, True, b"")


@pytest.mark.slow
def test_a_terminal_gets_progress_and_colour():
    ours, theirs = pty.openpty()
    with start(["check", "g.pb"], stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        shown = b""
        while process.poll() is None and b"OK" not in shown:
            shown += os.read(ours, 4096)
    os.close(ours)
    assert b"running xla" in shown
    assert b"\x1b[32mmatch" in shown
