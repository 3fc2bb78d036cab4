import errno
import functools
import json
import os
import shutil
import stat
from pathlib import Path

import pytest
import tensorflow as tf

import tfops
from tfops.base import atomic
from tfops.savedmodel import nest_file


def export_adder(path, amount, **options):
    variable = tf.Variable(float(amount))
    tfops.export(lambda x: x + variable + amount, path, 0.0, **options)


def amount_in(path):
    """Half comes from the graph and half from the weights, so a mixture of two models shows."""
    return float(tfops.load(path)(0.0)) / 2


@pytest.mark.parametrize("can_exchange", [True, False])
def test_overwrite_must_be_asked_for(tmp_path, monkeypatch, can_exchange):
    if not can_exchange:
        monkeypatch.setattr(atomic, "exchange", lambda first, second: False)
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
    notes = notes.rename(notes.with_name("saved_model.pbtxt"))
    with pytest.raises(FileExistsError, match="pbtxt"):
        export_adder(notes.parent, 2, overwrite=True)
    assert notes.read_text() == "mine"


ADDED = ["assets.extra/tf_serving_warmup_requests", "assets/labels.txt", "assets/more/a.txt", "variables/notes.txt"]


def export_reader(path, file, **options):
    asset = tf.saved_model.Asset(file)
    tfops.export(lambda x: tf.strings.join([x, tf.io.read_file(asset)]), path, tf.TensorSpec([], tf.string), **options)


def test_overwrite_keeps_what_the_user_added_and_drops_the_old_models_assets(tmp_path):
    (tmp_path / "old.txt").write_text("old")
    model = tmp_path / "model"
    export_reader(model, tmp_path / "old.txt")
    for name in ADDED:
        (model / name).parent.mkdir(exist_ok=True)
        (model / name).write_text(name)
    export_adder(model, 2, overwrite=True)
    assert amount_in(model) == 2
    assert [(model / name).read_text() for name in ADDED] == ADDED
    assert not (model / "assets/old.txt").exists()

    (tmp_path / "labels.txt").write_text("other labels")
    with pytest.raises(FileExistsError, match=r"labels\.txt is not part of the old model"):
        export_reader(model, tmp_path / "labels.txt", overwrite=True)
    assert (model / "assets/labels.txt").read_text() == "assets/labels.txt"


def test_an_asset_is_copied_by_an_export_and_again_by_a_graph(tmp_path):
    (tmp_path / "words.txt").write_text("b")
    export_reader(tmp_path / "first", tmp_path / "words.txt")
    (tmp_path / "words.txt").unlink()
    tfops.graph.Graph.load(tmp_path / "first").save(tmp_path / "second")
    assert tfops.load(tmp_path / "first")("a").numpy() == b"ab"
    shutil.rmtree(tmp_path / "first")
    assert (tmp_path / "second/assets/words.txt").read_text() == "b"
    assert tfops.load(tmp_path / "second")("a").numpy() == b"ab"


@pytest.mark.parametrize("path", ["ram://m/1", "gs://bucket/m.pb", Path("s3://bucket/m")])
def test_a_path_with_a_scheme_is_refused(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="local paths only"):
        export_adder(path, 1)
    with pytest.raises(ValueError, match="local paths only"):
        tfops.graph.Graph.from_function(tf.negative, 1.0).save(path)
    assert list(tmp_path.iterdir()) == []


def test_the_working_folder_stays_the_same_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = tmp_path.stat()
    export_adder(".", 1)
    Path("assets/labels.txt").write_text("mine")
    export_adder(".", 2, overwrite=True)
    assert amount_in(".") == 2
    assert Path("assets/labels.txt").read_text() == "mine"
    assert tmp_path.stat().st_ino == before.st_ino
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("failing", range(4))
def test_a_file_and_its_companion_are_replaced_together_or_not_at_all(failing, tmp_path, monkeypatch):
    def write(text):
        with atomic.publishing_file(tmp_path / "m.xml", True, [".bin"]) as draft:
            draft.write_text(text)
            draft.with_suffix(".bin").write_text(text)

    def rename(source, target, count=iter(range(99)), rename=Path.rename):  # noqa: B008
        if (tmp_path / "m.xml").exists():  # What a kill at this moment would leave.
            assert (tmp_path / "m.xml").read_text() == (tmp_path / "m.bin").read_text()
        if next(count) == failing:
            raise KeyboardInterrupt
        rename(source, target)

    write("old")
    monkeypatch.setattr(Path, "rename", rename)
    with pytest.raises(KeyboardInterrupt):
        write("new")
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"m.xml": "old", "m.bin": "old"}
    write("new")
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"m.xml": "new", "m.bin": "new"}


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


@pytest.mark.slow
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


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def write_pair(path, text):
    with atomic.publishing_file(path, True, [".bin"]) as draft:
        draft.write_text(f"graph {text}")
        draft.with_suffix(".bin").write_text(f"weights {text}")


@pytest.mark.parametrize("can_exchange", [True, False])
def test_a_replaced_model_keeps_its_modes(can_exchange, tmp_path, monkeypatch):
    if not can_exchange:
        monkeypatch.setattr(atomic, "exchange", lambda first, second: False)
    modes = {"model": 0o700, "model/variables": 0o750, "model/saved_model.pb": 0o600, "m.xml": 0o640, "m.bin": 0o600}
    (tmp_path / "model").mkdir(0o700)
    export_adder(tmp_path / "model", 1)
    assert mode_of(tmp_path / "model") == 0o700
    write_pair(tmp_path / "m.xml", "old")
    for name, mode in modes.items():
        (tmp_path / name).chmod(mode)
        os.utime(tmp_path / name, (0, 0))
    export_adder(tmp_path / "model", 2, overwrite=True)
    write_pair(tmp_path / "m.xml", "new")
    assert {name: mode_of(tmp_path / name) for name in modes} == modes
    assert all((tmp_path / name).stat().st_mtime > 0 for name in modes)


@pytest.mark.parametrize("weights", ["a link", "a file", "absent", "a link to another name"])
def test_a_linked_file_gets_its_weights_wherever_a_runtime_looks(weights, tmp_path):
    write_pair(tmp_path / "store/v1.xml", "old")
    (tmp_path / "m.xml").symlink_to("store/v1.xml")
    if weights == "a file":
        (tmp_path / "m.bin").write_text("weights old")
    elif weights == "a link":
        (tmp_path / "m.bin").symlink_to("store/v1.bin")
    elif weights != "absent":
        (tmp_path / "store/v1.bin").rename(tmp_path / "store/blob")
        (tmp_path / "m.bin").symlink_to("store/blob")
    write_pair(tmp_path / "m.xml", "new")
    assert [(tmp_path / name).read_text() for name in ("m.xml", "m.bin")] == ["graph new", "weights new"]
    assert {file.read_text() for file in (tmp_path / "store").iterdir()} == {"graph new", "weights new"}
    assert (tmp_path / "m.xml").is_symlink()
    assert (tmp_path / "m.bin").is_symlink() == weights.startswith("a link")


@pytest.mark.parametrize("can_exchange", [True, False])
def test_the_new_model_is_on_the_disk_before_the_old_one_is_deleted(can_exchange, tmp_path, monkeypatch):
    path, synced, fsync, rmtree = tmp_path / "model", set(), os.fsync, shutil.rmtree
    export_adder(path, 1)
    synced_at_deletion = []
    if not can_exchange:
        monkeypatch.setattr(atomic, "exchange", lambda first, second: False)
    monkeypatch.setattr(os, "fsync", lambda file: (synced.add(os.fstat(file).st_ino), fsync(file)))
    monkeypatch.setattr(shutil, "rmtree", lambda *a, **k: (synced_at_deletion.append(set(synced)), rmtree(*a, **k)))
    export_adder(path, 2, overwrite=True)
    assert {entry.stat().st_ino for entry in (tmp_path, path, *path.rglob("*"))} <= synced_at_deletion[0]


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    export_adder("~/model", 1)
    tfops.graph.Graph.load("~/model").save("~/m.pb")
    assert amount_in("~/model") == 1
    assert tfops.run("~/m.pb", 1.0)["output"] == 3
    assert [entry.name for entry in tmp_path.iterdir()] == ["home"]


@pytest.mark.parametrize("name", ["run[1]", "run[1]/model", "a\\b"])
def test_a_path_that_tensorflow_could_not_load_is_refused(name, tmp_path):
    with pytest.raises(ValueError, match="TensorFlow cannot load a SavedModel from"):
        export_adder(tmp_path / name, 1)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", ["run[1", "what?", "a*"])
def test_other_odd_names_load(name, tmp_path):
    export_adder(tmp_path / name, 1)
    assert amount_in(tmp_path / name) == 1


def test_export_needs_nothing_that_windows_lacks(tmp_path, monkeypatch):
    monkeypatch.delattr(Path, "is_mount")
    monkeypatch.delattr(os, "chown")
    monkeypatch.setattr(atomic, "_IS_WINDOWS", True)
    monkeypatch.setattr(atomic, "exchange", lambda first, second: False)
    for amount in (1, 2):
        export_adder(tmp_path / "model", amount, overwrite=True)
    assert amount_in(tmp_path / "model") == 2


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("sm/saved_model.pb", "sm"),
        ("sm", "sm/saved_model.pb"),
        ("sm", "sm/variables/m.pb"),
        ("link", "sm"),
        ("m.pb", "sm/../m.pb"),
    ],
)
def test_the_source_is_never_written_to(source, target, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    export_adder("sm", 1)
    Path("link").symlink_to("sm")
    tfops.graph.Graph.load("sm").save("m.pb")
    graph = tfops.graph.Graph.load(source)
    for write in (functools.partial(tfops.convert, source), functools.partial(tfops.convert, graph), graph.save):
        with pytest.raises(ValueError, match="is the source itself"):
            write(target, overwrite=True)
    assert tfops.convert(source, "sm/beside.pb")
