import importlib
import json
import runpy
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from tfops.graph import Graph
from tfops.validation import Report

X = np.float32([1, 2, 3])
WRONG = "check g.pb --inputs in.npz --expected wrong.npz --runtime session"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """`g.pb` divides `x` by 8."""
    monkeypatch.chdir(tmp_path)
    Graph.from_function(lambda x: x / 8, X).save("g.pb")
    np.savez("in.npz", x=X)
    np.savez("wrong.npz", output=X)


def test_tags_choose_the_graph_to_check_or_inspect(command):
    builder = tf.compat.v1.saved_model.Builder("model")
    for tags, key in [(["serve"], "served"), (["train", "gpu"], "trained")]:
        with tf.compat.v1.Session(graph=tf.Graph()) as session:
            x = tf.compat.v1.placeholder(tf.float32, [3])
            signatures = {"only": tf.compat.v1.saved_model.predict_signature_def({"x": x}, {key: x + 0})}
            if key == "served":
                builder.add_meta_graph_and_variables(session, tags, signatures)
            else:
                builder.add_meta_graph(tags, signatures)
    builder.save()
    np.savez("out.npz", trained=X)
    assert command("check model --inputs in.npz --expected out.npz --tag gpu --tag train --runtime session")[0] == 0
    assert "its outputs are ['served']" in command("check model --expected out.npz")[2]
    assert list(json.loads(command("inspect model --tag train,gpu --json")[1])["outputs"]) == ["trained"]
    assert "tags serve (--tag chooses: train,gpu)" in command("inspect model")[1]
    assert "no graph with the tags ['eval']; choose one of [['serve'], [" in command("inspect model --tag eval")[2]
    assert "not a SavedModel, so it has no tags" in command("check g.pb --tag serve")[2]


OWN_LAYERS = """
from shutil import rmtree

import keras

def triple(x):
    return 3 * x

class Shift(keras.layers.Layer):
    def call(self, x):
        return x + 1
"""


class TestImport:
    @pytest.fixture(autouse=True)
    def model(self, folder):
        Path("lib").mkdir()
        for place in ("own_layers.py", "lib/own_layers.py"):
            Path(place).write_text(OWN_LAYERS)
        importlib.invalidate_caches()
        own = runpy.run_path("own_layers.py", run_name="own_layers")
        inner = keras.Sequential([own["Shift"](), keras.layers.Activation(own["triple"])])
        keras.Sequential([keras.Input([], name="x"), inner]).save("m.keras")
        np.savez("out.npz", output=np.float32([6, 9, 12]))
        yield
        sys.modules.pop("own_layers", None)

    def test_without_it_the_cause_is_short(self, command):
        status, _, error = command("check m.keras")
        assert status == 2
        assert "it uses the class 'Shift', which is not part of Keras. Name the module" in error
        assert len(error) < 300

    @pytest.mark.parametrize("module", ["own_layers", "lib/own_layers.py"])
    def test_a_module_or_a_file(self, command, module):
        options = f"--import json --import {module}"
        assert command(f"check m.keras --inputs in.npz --expected out.npz --runtime session {options}")[0] == 0
        assert command(f"inspect m.keras {options}")[0] == 0

    def test_a_function_that_the_module_only_imported_stays_out_of_reach(self, command):
        def rmtree(x):
            return x

        keras.Sequential([keras.Input([]), keras.layers.Activation(rmtree)]).save("m.keras")
        assert "it uses the function 'rmtree'" in command("check m.keras --import own_layers")[2]

    @pytest.mark.parametrize(
        ("module", "cause"), [("absent", "ModuleNotFound"), ("absent.py", "FileNotFound"), ("exits.py", "SystemExit")]
    )
    def test_one_that_fails(self, command, module, cause):
        Path("exits.py").write_text("raise SystemExit(0)")
        status, _, error = command(f"check g.pb --import {module}")
        assert (status, f"cannot import {module}: {cause}" in error) == (2, True)


@pytest.mark.parametrize(("error", "status"), [(1e-12, 0), (1e-2, 1)])
def test_float64_expected_values_are_rounded_with_a_note(command, error, status):
    np.savez("out.npz", output=np.float64([0.125, 0.25, 0.375]) + error)
    found, out, _ = command("check g.pb --inputs in.npz --expected out.npz --runtime session --json")
    assert found == status
    assert "the expected values of 'output' were rounded from float64 to float32" in json.loads(out)["notes"]


def test_values_that_fit_get_no_note(command):
    np.savez("out.npz", output=np.float64([0.125, 0.25, 0.375]))
    status, out, _ = command("check g.pb --inputs in.npz --expected out.npz --runtime session")
    assert (status, "were rounded" in out) == (0, False)


@pytest.mark.parametrize(("plot", "exists"), [("out/d.png", True), ("out/d.png", False), ("out/plots/d.png", False)])
def test_the_plot_may_go_with_the_failure(command, plot, exists):
    if exists:
        Path("out").mkdir()
    status, out, error = command(f"{WRONG} --plot {plot} --save-failure out")
    assert (status, "mismatch" in out, error) == (1, True, "")
    assert Path(plot).read_bytes().startswith(b"\x89PNG")
    assert command(out.splitlines()[-1].removeprefix("replay: tfops "))[0] == 1


def test_a_match_leaves_nothing(command):
    assert command("check g.pb --runtime function --plot out/d.png --save-failure out")[0] == 0
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--plot absent/d.png", "there is no folder absent"),
        ("--plot folder.png", "it is a folder"),
        ("--plot same.png --save-failure same.png", "needs it to be a folder"),
        ("--plot same.png --save-failure same.png/inner", "needs it to be a folder"),
        ("--plot link.png --inputs in.npz", "it is one of the inputs"),
        ("--save-failure g.pb/inner", "nothing can be written in"),
        ("--plot g.pb/out/d.png --save-failure g.pb/out", "nothing can be written in"),
    ],
)
def test_a_bad_destination_is_refused_before_the_model_is_read(command, options, cause):
    Path("folder.png").mkdir()
    Path("link.png").symlink_to("in.npz")
    status, _, error = command(f"check absent.pb {options}")
    assert (status, cause in error) == (2, True)


def test_a_failed_write_does_not_cost_the_report(command, monkeypatch):
    def fail(report, folder):
        raise OSError(28, "No space left on device", str(folder))

    monkeypatch.setattr(Report, "save_failure", fail)
    status, out, _ = command(f"{WRONG} --save-failure out --plot d.png")
    assert (status, "mismatch" in out) == (1, True)
    assert out.splitlines()[-2:] == ["replay: not written: out: No space left on device", "plot: d.png"]
    document = json.loads(command(f"{WRONG} --save-failure out --json")[1])
    assert (document["results"]["session"]["status"], document["replay"]) == ("mismatch", None)
    assert document["write_errors"] == {"replay": "out: No space left on device"}
