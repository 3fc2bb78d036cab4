"""`export` and `load` with several signatures."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch

import tfops
from tfops import Signature

SPEC = tf.TensorSpec([2])


def counter():
    total = tf.Variable([0.0, 0.0])
    return {
        "add": Signature(lambda step, unused: {"total": total.assign_add(step["by"])}, {"by": SPEC}, None),
        "read": Signature(lambda: (total + 0, None)),
    }


def size_of_weights(folder):
    return sum(file.stat().st_size for file in (folder / "variables").glob("*.data-*"))


def test_each_signature_keeps_its_nests_and_all_share_their_state(tmp_path):
    tfops.export(counter(), tmp_path)
    model = tfops.load(tmp_path)
    assert (list(model), len(model.variables)) == (["add", "read"], 1)
    assert model["add"]({"by": [1, 2]}, None)["total"].numpy().tolist() == [1, 2]
    model["add"]({"by": [10, 20]}, None)
    total, nothing = model["read"]()
    assert (total.numpy().tolist(), nothing) == ([11, 22], None)
    assert model["add"].input_signature == ({"by": tf.TensorSpec([2], name="step_by")}, None)
    assert json.loads((tmp_path / "assets.extra/tfops_nest.json").read_text())["version"] == 3
    with pytest.raises(TypeError, match=r"has the signatures \['add', 'read'\]: choose one"):
        model()
    with pytest.raises(KeyError, match="no signature 'reset'"):
        model["reset"]


def test_the_default_signature_is_the_one_that_a_call_takes(tmp_path):
    tfops.export({"negate": Signature(lambda x: -x, SPEC), "serving_default": Signature(tf.square, SPEC)}, tmp_path)
    assert tfops.load(tmp_path)([2, 3]).numpy().tolist() == [4, 9]
    assert tfops.run(tfops.graph.Graph.load(tmp_path, signature="negate"), [2, 3]).tolist() == [-2, -3]


def test_the_signatures_share_their_state_in_a_v1_session(tmp_path):
    tfops.export(counter(), tmp_path)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        found = tf.compat.v1.saved_model.load(session, ["serve"], str(tmp_path)).signature_def
        for _ in range(2):
            session.run(found["add"].outputs["total"].name, {found["add"].inputs["step_by"].name: [1, 2]})
        assert session.run(found["read"].outputs["output_0"].name).tolist() == [2, 4]


def test_modules_and_keras_models_store_their_weights_once(tmp_path):
    torch.manual_seed(0)
    body = torch.nn.Sequential(torch.nn.Linear(100, 100), torch.nn.Tanh())
    whole, x = torch.nn.Sequential(body, torch.nn.Linear(100, 2)), torch.randn(3, 100)
    dense = keras.Sequential([keras.Input([100]), keras.layers.Dense(100)])
    signatures = {
        "embed": Signature(body, x[:2], dynamic=True),
        "classify": Signature(whole, x),
        "dense": Signature(dense),
        "twice": Signature(lambda x: dense(dense(x)), x.numpy()),
    }
    tfops.export(signatures, tmp_path)
    assert size_of_weights(tmp_path) < 1.1 * 4 * (2 * 10_100 + 202)
    model, (kernel, bias) = tfops.load(tmp_path), dense.get_weights()
    with torch.no_grad():
        np.testing.assert_allclose(model["embed"](x.numpy()), body(x), atol=1e-5)
        np.testing.assert_allclose(model["classify"](x.numpy()), whole(x), atol=1e-5)
    np.testing.assert_allclose(model["twice"](x.numpy()), (x.numpy() @ kernel + bias) @ kernel + bias, atol=1e-4)


@pytest.mark.parametrize(
    ("signatures", "beside", "message"),
    [
        ({}, (), "is empty"),
        ({"a b": Signature(tf.abs, SPEC)}, (), "key has letters.*'a b'"),
        ({"__saved_model_init_op": Signature(tf.abs, SPEC)}, (), "key has letters"),
        ({"a": tf.abs}, (), "give tfops.Signature"),
        ({"a": Signature("folder")}, (), "must be a module, a Keras model or a function, got str"),
        ({"a": Signature(tf.abs, SPEC)}, (SPEC,), "`inputs` is for one subject"),
        ({"a": Signature(tf.abs, SPEC, calibration=[1])}, (), "calibration is for convert"),
        ({"a": Signature(tf.abs, SPEC), "b": Signature(lambda: None)}, (), "in the signature 'b': .*no tensor"),
    ],
)
def test_a_wrong_dict_is_named_and_nothing_is_written(signatures, beside, message, tmp_path):
    with pytest.raises((TypeError, ValueError), match=message):
        tfops.export(signatures, tmp_path / "model", *beside)
    assert not list(tmp_path.iterdir())
