"""Keyword arguments and constants in an export."""

import json
import math

import numpy as np
import pytest
import tensorflow as tf

import tfops

X, SHIFT = np.array([1.0, 2], np.float32), np.array([10.0, 20], np.float32)


def scaled(x, *, shift, limit=0.0, mode="add", nothing=1):
    assert nothing is None
    return tf.minimum(x + shift if mode == "add" else x - shift, limit)


KEYWORDS = {"shift": SHIFT, "limit": math.inf, "mode": "subtract", "nothing": None}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("keywords") / "m"
    tfops.export(scaled, path, X, kwargs=KEYWORDS)
    return path


def test_constants_may_be_repeated_or_left_out(folder):
    model = tfops.load(folder)
    assert model(X, shift=SHIFT).numpy().tolist() == model(X, **KEYWORDS).numpy().tolist() == [-9, -18]
    assert list(tfops.graph.Graph.load(folder).inputs) == ["x", "shift"]


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((X,), {"shift": SHIFT, "mode": "add"}, "is 'add', expected the constant 'subtract'"),
        ((X,), {}, "takes the keywords"),
        ((X, SHIFT), {}, "takes 1 arguments and the keywords"),
    ],
)
def test_another_call_is_refused(folder, args, kwargs, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tfops.load(folder)(*args, **kwargs)


def test_the_nest_file_is_strict_json_of_version_2(folder):
    text = (folder / "assets.extra/tfops_nest.json").read_text()
    assert json.loads(text, parse_constant=pytest.fail)["version"] == 2


def test_a_saved_graph_keeps_its_keywords(folder, tmp_path):
    tfops.graph.Graph.load(folder).save(tmp_path / "again")
    assert tfops.load(tmp_path / "again")(X, shift=SHIFT).numpy().tolist() == [-9, -18]


@pytest.mark.parametrize("kind", ["function", "export", "bare graph"])
def test_the_reference_gets_the_keywords(kind, folder):
    with tfops.graph.GraphBuilder() as builder:
        x, shift = (builder.placeholder(tf.float32, [2], name=name) for name in ("x", "shift"))
        subjects = {"function": scaled, "export": folder, "bare graph": builder.build(x - shift)}

    def reference(x, *, shift, mode, **_):
        return x - shift if mode == "subtract" else x

    keywords = {name: value for name, value in KEYWORDS.items() if value is not None or kind != "bare graph"}
    assert tfops.validate(subjects[kind], X, kwargs=keywords, reference=reference, runtimes="session").ok
    assert not tfops.validate(subjects[kind], X, kwargs=keywords, reference=lambda x, **_: x, runtimes="session").ok
