"""The user states the accuracy, and gets a file that has it on fresh inputs, or a refusal."""

import json
import logging

import keras
import numpy as np
import pytest
import torch
from torch import nn

import tfops
from graph_tests.quantizing.files import dense, dtypes_in, fresh_decibels, inputs_of, outputs, quantize, raised, rows
from graph_tests.shipping.standalone import decibels, run_alone
from tfops.cli import main
from tfops.targets.litert.quantizing.remote import RemoteQuantizer

pytestmark = pytest.mark.slow

EXAMPLES, FRESH = rows(100, 64), rows(200, 64, seed=1)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.tflite"


@pytest.mark.parametrize(
    ("kind", "least", "share", "operands"),
    [
        ("int8", 28, 0.36, ["int8", "int8"]),
        ("int16", 38, 0.36, ["int16", "int8"]),
        ("dynamic", 35, 0.33, ["float32", "int8"]),
        ("int4", 15, 0.2, None),
    ],
)
def test_each_kind_has_its_kernels_its_size_and_its_accuracy(kind, least, share, operands, path):
    module = dense(64, 128, 128, 32)
    report = quantize(module, path, EXAMPLES, quantize=kind)
    assert not raised(report)
    assert fresh_decibels(path, module, FRESH) > least
    assert path.stat().st_size < share * 4 * sum(map(torch.numel, module.parameters()))
    assert not operands or [dtypes[:2] for dtypes in inputs_of(path, "FULLY_CONNECTED")] == [operands] * 3
    assert (report.quantization.integer_weights, report.quantization.integer_products) == (1, 1)
    assert report.results[str(path)].snr[0].needed == 15
    (result,) = tfops.validate(tfops.from_torch(module, FRESH[0]), FRESH[0].numpy(), runtimes=[path]).results.values()
    assert (result.quantization, result.snr[0].needed) == (kind, 6)


@pytest.mark.parametrize(("kind", "min_snr"), [("int8", 36), ("int8", 55), ("int4", 22), ("dynamic", 42)])
def test_a_higher_demand_holds_on_fresh_inputs(kind, min_snr, path):
    module = dense(64, 128, 128, 32)
    report = quantize(module, path, EXAMPLES, quantize=kind, min_snr=min_snr)
    assert raised(report)
    assert fresh_decibels(path, module, FRESH) > min_snr
    assert report.file_size < 0.6 * report.quantization.float_size


class Outliers(nn.Module):
    """A few features are huge on both sides of a GELU, through which no factor for a channel can be moved."""

    def __init__(self):
        super().__init__()
        self.before, self.after = dense(64, 96, 64), dense(64, 80, 16)
        self.up, self.down = nn.Linear(64, 64), nn.Linear(64, 64)
        self.up.weight.data[:3] *= 500
        self.down.weight.data[:, :3] /= 500

    def forward(self, x):
        return self.after(self.down(nn.functional.gelu(self.up(self.before(x)))))


def test_only_the_harmful_layers_are_raised_and_the_report_shows_them(path, tmp_path, caplog):
    module = Outliers()
    with caplog.at_level(logging.INFO, "tfops"):
        report = quantize(module, path, EXAMPLES)
    assert fresh_decibels(path, module, FRESH) > 15
    assert set(raised(report)) - {""} == {"up", "down"}
    assert sum(dtypes[0] == "int8" for dtypes in inputs_of(path, "FULLY_CONNECTED")) >= 4
    assert "with no layer raised: output: signal-to-noise ratio" in str(report)
    assert "raised to" in str(report)
    assert "layers raised" in caplog.text
    layers = json.loads(report.to_json())["quantization"]["layers"]
    assert [layer["name"] for layer in layers if layer["is_raised"]] == raised(report) != []
    assert report.plot(tmp_path / "layers.svg")
    assert "before.0" in (tmp_path / "layers.svg").read_text()


def test_the_figure_comes_from_examples_that_the_calibration_has_not_seen(path, monkeypatch):
    module, seen, calibrate = dense(64, 128, 32), [], RemoteQuantizer.calibrate

    def watching(self, examples, example):
        seen.extend(one["input"].tobytes() for one in examples[0].values())
        return calibrate(self, examples, example)

    monkeypatch.setattr(RemoteQuantizer, "calibrate", watching)
    report = quantize(module, path, EXAMPLES + EXAMPLES[:50])
    unseen = [x for x in EXAMPLES if x.numpy().tobytes() not in seen]
    found, right = outputs(path, module, unseen)
    signal = outputs(path, module, EXAMPLES)[1].var(0).mean()
    assert len(unseen) == 25
    figure = report.results[str(path)].snr[0].decibels
    assert figure == pytest.approx(10 * np.log10(signal / np.mean((found - right) ** 2)), abs=0.01)


@pytest.mark.parametrize(("factor", "batch", "seed"), [(30, 1, 0), (1e4, 1, 2), (100, 25, 0), (100, 25, 1)])
def test_an_outlier_among_the_examples_does_not_pass_for_signal(factor, batch, seed, path):
    module, x = dense(64, 64, 32), torch.cat(EXAMPLES)
    x[7] *= factor
    quantize(module, path, list(x.split(batch)), seed=seed)
    assert fresh_decibels(path, module, list(torch.cat(FRESH).split(batch))) > 15


@pytest.mark.parametrize("examples", [[torch.zeros(1, 64)] * 50, [torch.ones(8, 64)], EXAMPLES[:1], EXAMPLES[:2]])
def test_examples_that_show_too_little_do_not_give_a_file_that_ignores_its_input(examples, path):
    module = dense(64, 64, 32)
    report = quantize(module, path, examples)
    assert fresh_decibels(path, module, list(torch.cat(FRESH).split(len(examples[0])))) > 15
    assert report.quantization.integer_weights == 1


def test_an_example_on_which_the_model_fails_is_named(path):
    examples = list(torch.randint(50, (20, 1, 4), generator=torch.Generator().manual_seed(0)))
    for number in (1, 2):
        with pytest.raises(tfops.ConversionError, match=rf"calibration\[{number}\]: "):
            quantize(nn.Embedding(50, 32), path, [x + 50 * (n == number) for n, x in enumerate(examples)])


def test_the_share_of_equal_labels_is_the_files(path):
    module, x = dense(64, 128, 10), torch.cat(FRESH)
    tfops.convert(module, path, x, quantize="int4")
    (result,) = tfops.validate(tfops.from_torch(module, x), x.numpy(), runtimes=[path]).results.values()
    equal = np.mean(run_alone(path, input=x)["output"].argmax(1) == module(x).argmax(1).numpy())
    assert result.snr[0].equal_labels == equal < 1


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = dense(64, 128, 10)

    def forward(self, x, *, shift):
        return {"scores": self.body(x + shift), "more": (x[:, :2], None)}


def test_a_metric_is_the_demand_and_runs_in_the_modules_structure(path):
    module, x, shift = Classifier(), torch.cat(FRESH), torch.zeros(64)
    labels = module(x, shift=shift)["scores"].argmax(1).numpy()

    def accuracy(run):
        result = run(x.numpy(), shift=shift.numpy())
        assert isinstance(result["more"][0], np.ndarray)
        assert result["more"][1] is None
        return np.mean(result["scores"].argmax(1) == labels)

    options = dict(kwargs={"shift": shift}, quantize="int4", metric=accuracy, overwrite=True)
    assert not raised(tfops.convert(module, path, x, max_drop=0.5, **options))
    report = tfops.convert(module, path, x, max_drop=0.02, **options)
    found = np.mean(run_alone(path, x=x, shift=shift)["scores"].argmax(1) == labels)
    assert raised(report)
    assert (report.quantization.original_score, report.quantization.score) == (1, found)
    assert found >= 0.98


def test_a_metric_takes_the_place_of_the_default_ratio_but_not_of_a_stated_one(path):
    options = dict(metric=lambda run: 1.0, max_drop=0, overwrite=True)
    assert not raised(quantize(Outliers(), path, EXAMPLES, **options))
    assert raised(quantize(Outliers(), path, EXAMPLES, min_snr=15, **options))


@pytest.mark.parametrize(
    ("metric", "error", "message"),
    [
        (lambda run: run(np.zeros((9, 64))), ValueError, r"call of `run`.*\[9, 64\].*`dynamic`"),
        (lambda run: run(np.zeros((1, 64))), TypeError, "one number"),
        (lambda run: np.nan, ValueError, "no finite score"),
        (lambda run: 1 / 0, ZeroDivisionError, "division"),
    ],
)
def test_a_faulty_metric_is_named(metric, error, message, path):
    with pytest.raises(error, match=message):
        quantize(dense(64, 8), path, EXAMPLES, metric=metric, max_drop=0.1)
    assert not path.exists()


def test_keep_float_takes_submodules_with_all_that_is_in_them(path):
    module = nn.Sequential(
        *(nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64)) for _ in range(11)), nn.Linear(64, 8)
    )
    report = quantize(module, path, EXAMPLES[:20], keep_float=["1", "3.2", "11"], check=False)
    in_float = [n for n, dtypes in enumerate(inputs_of(path, "FULLY_CONNECTED")) if set(dtypes) == {"float32"}]
    assert in_float == [2, 3, 7, 22]
    assert [layer.name for layer in report.quantization.layers if layer.is_kept] == ["1.0", "1.2", "3.2", "11"]
    with pytest.raises(ValueError, match=r"'befor'.*'before'"):
        quantize(Outliers(), path, EXAMPLES, keep_float="befor", overwrite=True)


def test_keeping_a_norm_does_not_keep_the_layer_that_has_taken_its_weights(path):
    module = nn.Sequential(nn.Linear(64, 64), nn.LayerNorm(64), nn.Linear(64, 64), nn.BatchNorm1d(64), nn.Tanh()).eval()
    nn.init.normal_(module[1].weight)
    nn.init.normal_(module[3].weight)
    quantize(module, path, EXAMPLES, keep_float="1")
    assert [dtypes[1] for dtypes in inputs_of(path, "FULLY_CONNECTED")] == ["int8", "int8"]
    quantize(module, path, EXAMPLES, keep_float="3", overwrite=True)
    assert [dtypes[1] for dtypes in inputs_of(path, "FULLY_CONNECTED")] == ["int8", "float32"]


class OddNames(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleDict({name: nn.Linear(64, 64) for name in ("é", "ü", "a b", "a_b")})
        self.again = self.layers["a_b"]

    def forward(self, x):
        for layer in self.layers.values():
            x = layer(x).tanh()
        return x


@pytest.mark.parametrize(("name", "place"), [("layers.ü", 1), ("layers.a b", 2), ("again", 3)])
def test_keep_float_takes_any_name_that_a_submodule_has(name, place, path):
    quantize(OddNames(), path, EXAMPLES[:20], keep_float=name, check=False)
    assert [dtypes[1] == "float32" for dtypes in inputs_of(path, "FULLY_CONNECTED")] == [n == place for n in range(4)]


@pytest.mark.parametrize(("name", "kept"), [("dense", [True, True, False]), ("dense_1", [False, False, True])])
def test_the_second_call_of_a_keras_layer_is_not_the_layer_with_that_number(name, kept, path):
    x, (twice, last) = keras.Input([64]), (keras.layers.Dense(64, "tanh", name=one) for one in ("dense", "dense_1"))
    model, examples = keras.Model(x, last(twice(twice(x)))), [one.numpy() for one in EXAMPLES[:20]]
    report = quantize(model, path, examples, keep_float=name, check=False)
    assert [dtypes[1] == "float32" for dtypes in inputs_of(path, "FULLY_CONNECTED")] == kept
    assert {layer.name.rpartition("/")[2] for layer in report.quantization.layers} == {"dense", "dense_1"}


def keras_network():
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Dense(64, "relu", name=name) for name in ("dense", "dense_1", "last")]
    return keras.Sequential([keras.Input([64], name="x"), *layers])


@pytest.mark.parametrize("source", ["model", "m.keras", "m.pb", "saved"])
def test_keras_models_and_stored_graphs_are_searched_and_have_names(source, path, tmp_path):
    model, examples, x = keras_network(), [one.numpy() for one in EXAMPLES], torch.cat(FRESH).numpy()
    if source != "model":
        tfops.convert(model, tmp_path / source, check=False)
    subject = model if source == "model" else tmp_path / source
    options = dict(quantize="int8", calibration=examples, keep_float=["dense", "last"])
    tfops.convert(subject, path, **options)
    assert [dtypes[1] for dtypes in inputs_of(path, "FULLY_CONNECTED")] == ["float32", "int8", "float32"]
    report = tfops.convert(subject, path, min_snr=50, overwrite=True, **options)
    assert [name.rpartition("/")[2] for name in raised(report)] == ["dense_1"]
    assert decibels(*run_alone(path, x=x).values(), model(x)) > 50


def test_after_a_refusal_the_best_file_can_be_kept(path, tmp_path):
    module, best = dense(64, 128, 32), tmp_path / "best.tflite"
    with pytest.raises(tfops.ConversionError, match=r"(?s)dB, needed 80.*save_best") as caught:
        quantize(module, path, EXAMPLES, integer_only=True, min_snr=80)
    assert not path.exists()
    report = caught.value.report
    report.save_best(best)
    assert fresh_decibels(best, module, FRESH) == pytest.approx(report.results[str(path)].snr[0].decibels, abs=1.5)
    assert "int16" in dtypes_in(best)
    with pytest.raises(FileExistsError):
        report.save_best(best)
    with pytest.raises(ValueError, match="no file to keep"):
        quantize(module, path, EXAMPLES).save_best(tmp_path / "other.tflite")


def test_the_command_line(path, tmp_path, capsys):
    model, best = keras_network(), tmp_path / "best.tflite"
    model.save(tmp_path / "m.keras")
    np.savez(tmp_path / "rows.npz", torch.cat(EXAMPLES))
    command = ["convert", str(tmp_path / "m.keras"), str(path), f"--calibration={tmp_path / 'rows.npz'}"]
    refused = [*command, "--quantize=int16", "--integer-only", "--min-snr=90", f"--save-best={best}"]
    assert main(refused) == 1
    assert (path.exists(), "float32" in dtypes_in(best)) == (False, False)
    assert main(refused) == 2
    assert "exists already" in capsys.readouterr().err
    assert main([*command, "--quantize=int8", "--keep-float=last", f"--plot={tmp_path / 'p.png'}", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["quantization"]["float_ops"][0]["op"] == "FULLY_CONNECTED"
    assert (tmp_path / "p.png").exists()
    found, right = outputs(path, lambda x: model(x.numpy()), FRESH)
    assert decibels(found, right) > 30
