import errno
import json
from pathlib import Path

import pytest
import tensorflow as tf

import tfops
from tfops.savedmodel import nest_file, publish


def export_adder(path, amount, **options):
    variable = tf.Variable(float(amount))
    tfops.export(lambda x: x + variable + amount, path, 0.0, **options)


def amount_in(path):
    """Half comes from the graph and half from the weights, so a mixture of two models shows."""
    return float(tfops.load(path)(0.0)) / 2


@pytest.mark.parametrize("can_exchange", [True, False])
def test_overwrite_must_be_asked_for(tmp_path, monkeypatch, can_exchange):
    if not can_exchange:
        monkeypatch.setattr(publish, "_exchange", lambda first, second: False)
    path = tmp_path / "new folder" / "modèle"
    export_adder(path, 1)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        export_adder(path, 2)
    assert amount_in(path) == 1
    export_adder(path, 2, overwrite=True)
    assert amount_in(path) == 2
    assert list(path.parent.iterdir()) == [path]


def test_overwrite_deletes_nothing_but_a_savedmodel(tmp_path):
    export_adder(tmp_path / "model", 1)
    notes = tmp_path / "model" / "notes.txt"
    notes.write_text("mine")
    for path, message in [(notes, "not a SavedModel"), (tmp_path, "not a SavedModel"), (notes.parent, "notes.txt")]:
        with pytest.raises(FileExistsError, match=message):
            export_adder(path, 2, overwrite=True)
    assert notes.read_text() == "mine"


def test_a_link_keeps_pointing_at_the_model(tmp_path):
    export_adder(tmp_path / "model", 1)
    (tmp_path / "latest").symlink_to("model")
    export_adder(tmp_path / "latest", 2, overwrite=True)
    assert (tmp_path / "latest").readlink() == Path("model")
    assert amount_in(tmp_path / "model") == 2


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_write_keeps_the_old_model(tmp_path, monkeypatch, failure):
    def fail(*_):
        raise failure

    export_adder(tmp_path / "model", 1)
    monkeypatch.setattr(nest_file, "write", fail)
    with pytest.raises(type(failure)):
        export_adder(tmp_path / "model", 2, overwrite=True)
    assert amount_in(tmp_path / "model") == 1
    assert list(tmp_path.iterdir()) == [tmp_path / "model"]


def test_a_model_replaced_while_it_loads_is_loaded_again(tmp_path, monkeypatch):
    read = nest_file.read

    def replace_then_read(*arguments):
        monkeypatch.undo()
        export_adder(tmp_path / "model", 2, overwrite=True)
        return read(*arguments)

    export_adder(tmp_path / "model", 1)
    monkeypatch.setattr(nest_file, "read", replace_then_read)
    assert amount_in(tmp_path / "model") == 2


@pytest.mark.processes
def test_killed_and_simultaneous_exports_leave_a_whole_model(tmp_path, run_script):
    moments = ["open", "os.rename", "ctypes.dlsym", "shutil.rmtree"]
    for name in [*moments, "race"]:
        export_adder(tmp_path / name, 1)
    # The script forks before TensorFlow has run anything, which spares an import for each process.
    printed = run_script(f"""
        import json, multiprocessing, os, signal, sys
        import tensorflow as tf
        import tfops

        def export(path, amount, overwrite, moment, action):
            def hook(event, arguments):
                if event == moment and (event != "open" or str(arguments[0]).endswith("nest.json")):
                    action()

            variable = tf.Variable(float(amount))
            sys.addaudithook(hook)
            tfops.export(lambda x: x + variable + amount, path, 0.0, overwrite=overwrite)

        def exit_codes(*jobs):
            processes = [forking.Process(target=export, args=job) for job in jobs]
            [process.start() for process in processes]
            [process.join() for process in processes]
            return [process.exitcode for process in processes]

        def die():
            os.kill(os.getpid(), signal.SIGKILL)

        forking = multiprocessing.get_context("fork")
        meet = forking.Barrier(2, timeout=100).wait
        print(json.dumps([
            exit_codes(*[(moment, 2, True, moment, die) for moment in {moments}]),
            exit_codes(*[("race", amount, True, "os.rename", meet) for amount in (10, 100)]),
            exit_codes(*[("first", amount, False, "os.rename", meet) for amount in (10, 100)]),
        ]))
    """)
    killed, overwriting, creating = json.loads(printed)
    assert killed == [-9] * 4
    assert [amount_in(tmp_path / moment) for moment in moments] == [1, 1, 1, 2]
    assert overwriting == [0, 0]
    assert amount_in(tmp_path / "race") in (10, 100)
    assert sorted(creating) == [0, 1]
    assert amount_in(tmp_path / "first") == (10, 100)[creating.index(0)]
