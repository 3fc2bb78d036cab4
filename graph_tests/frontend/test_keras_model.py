"""The result is a real Keras model."""

import copy
import json

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from torch import nn

import tfops
from graph_tests.frontend.comparing import assert_same, in_pytorch, randn

IMAGES, TARGETS = randn(4, 2, 6, 6), randn(4, 3)


def network():
    torch.manual_seed(0)
    layers = [nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 4, 3, groups=4), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(16, 3))


def convert(module, **options):
    return tfops.from_torch(module, IMAGES, dynamic=[(IMAGES[:2],)], **options)


class Language(nn.Module):
    """With tied, frozen and unused weights, a padding index, a loop and a None among its outputs."""

    def __init__(self):
        super().__init__()
        self.embedding, self.gru = nn.Embedding(7, 4, padding_idx=0), nn.GRU(4, 4, batch_first=True)
        self.frozen, self.head = nn.LayerNorm(4).requires_grad_(False), nn.Linear(4, 7, bias=False)
        self.head.weight = self.embedding.weight

    def forward(self, tokens, mask):
        return self.head(self.frozen(self.gru(self.embedding(tokens) * mask[..., None])[0])), None


TOKENS, MASK = torch.tensor([[1, 0, 3], [2, 2, 6]]), torch.tensor([[1.0, 1, 0], [1, 1, 1]])


def step_in_pytorch(module, loss):
    loss.backward()
    torch.optim.SGD(module.parameters(), 0.1).step()
    return dict(module.state_dict())


def assert_same_state(model, expected):
    found = model.state_dict()
    assert found.keys() == expected.keys()
    for key, x in expected.items():
        np.testing.assert_allclose(found[key], x, rtol=1e-4, atol=1e-6, err_msg=key)


@pytest.mark.parametrize("jit_compile", [False, True])
def test_a_step_of_fit_is_pytorchs_with_batch_statistics(jit_compile):
    module = network()
    model = convert(module, training=True)
    model.compile(keras.optimizers.SGD(0.1), "mse", jit_compile=jit_compile)
    model.fit(IMAGES.numpy(), TARGETS.numpy(), batch_size=4, verbose=0)
    assert_same_state(model, step_in_pytorch(module, nn.functional.mse_loss(module(IMAGES), TARGETS)))
    fresh = network().eval()
    fresh.load_state_dict(model.state_dict())
    assert_same(model(IMAGES), in_pytorch(fresh, IMAGES))


@pytest.mark.slow
@pytest.mark.parametrize("by_name", [False, True])
def test_tied_and_frozen_weights_stay_so_and_none_is_no_obstacle(by_name):
    module, targets = Language(), randn(2, 3, 7)
    named = {"tokens": TOKENS, "mask": MASK}
    model = (
        tfops.from_torch(module, kwargs=named, dynamic=True)
        if by_name
        else tfops.from_torch(module, TOKENS, MASK, dynamic=True)
    )
    assert (len(model.trainable_weights), len(model.non_trainable_weights)) == (5, 2)
    x = {name: x.numpy() for name, x in named.items()} if by_name else (TOKENS.numpy(), MASK.numpy())
    assert_same(model.predict(x, batch_size=1, verbose=0), in_pytorch(module, TOKENS, MASK))
    assert_same(model.predict_on_batch(x), in_pytorch(module, TOKENS, MASK))
    model.compile(keras.optimizers.SGD(0.1), "mse", metrics=["mae"])
    model.fit(x, targets.numpy(), verbose=0)
    assert_same_state(model, step_in_pytorch(module, nn.functional.mse_loss(module(TOKENS, MASK)[0], targets)))


def test_only_the_outputs_with_a_target_are_trained():
    linear = nn.Linear(3, 3)
    model = tfops.from_torch(lambda x: {"hidden": x, "logits": linear(x)}, TARGETS)
    model.compile("sgd", {"logits": "mse"})
    loss = model.evaluate(TARGETS.numpy(), {"logits": TARGETS.numpy()}, verbose=0, return_dict=True)["loss"]
    assert loss == pytest.approx(nn.functional.mse_loss(linear(TARGETS), TARGETS).item(), rel=1e-5)


def test_dropout_acts_in_training_only():
    model = tfops.from_torch(nn.Dropout(0.25), torch.ones(100, 100), training=True)
    ones = np.ones((100, 100), np.float32)
    first, second = (model(ones, training=True).numpy() for _ in range(2))
    np.testing.assert_allclose(np.unique(first), [0, 4 / 3], rtol=1e-6)
    assert np.mean(first == 0) == pytest.approx(0.25, abs=0.03)
    assert (first != second).any()
    np.testing.assert_array_equal(model(ones), ones)


def test_summary_lists_submodules_and_each_can_be_frozen():
    model, lines = convert(network()), []
    model.summary(print_fn=lines.append)
    assert "Trainable params: 175" in "".join(lines)
    model.get_layer("0").trainable = False
    assert len(model.trainable_weights) == 6


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["functional", "sequential"])
def test_it_is_a_layer_in_a_larger_model(kind, tmp_path):
    module = network()
    backbone, head = convert(module, training=True), keras.layers.Dense(1, kernel_initializer="ones")
    images = keras.Input((2, 6, 6))
    larger = (
        keras.Model(images, head(backbone(images)))
        if kind == "functional"
        else keras.Sequential([images, backbone, head])
    )
    assert larger.output_shape == (None, 1)
    assert_same(larger(IMAGES.numpy()), in_pytorch(copy.deepcopy(module).eval(), IMAGES).sum(1, keepdim=True))
    larger.compile("sgd", "mse")
    larger.fit(IMAGES.numpy(), TARGETS[:, :1].numpy(), verbose=0)
    assert backbone.state_dict()["1.num_batches_tracked"] == 1
    larger.save(tmp_path / "m.keras")
    assert_same(keras.models.load_model(tmp_path / "m.keras")(IMAGES.numpy()), larger(IMAGES.numpy()).numpy())
    backbone.trainable = False
    larger(IMAGES.numpy(), training=True)
    assert backbone.state_dict()["1.num_batches_tracked"] == 1


def test_nests_pass_through_a_functional_model():
    module = Language()
    tokens, mask = keras.Input((None,), dtype="int64"), keras.Input((None,))
    logits, nothing = tfops.from_torch(module, TOKENS, MASK, dynamic=True)(tokens, mask=mask)
    assert (nothing, logits.shape) == (None, (None, None, 7))
    larger = keras.Model([tokens, mask], logits)
    assert_same(larger([TOKENS.numpy(), MASK.numpy()]), in_pytorch(module, TOKENS, MASK)[0])


@pytest.mark.slow
@pytest.mark.parametrize(("policy", "half"), [("mixed_float16", tf.float16), ("mixed_bfloat16", tf.bfloat16)])
def test_mixed_precision_computes_products_in_half_precision(policy, half):
    module = network().eval()
    keras.mixed_precision.set_global_policy(policy)
    try:
        model = convert(module, training=True)
    finally:
        keras.mixed_precision.set_global_policy("float32")
    nodes = tfops.graph.Graph.from_function(model).graph_def.node
    assert {node.attr["T"].type for node in nodes if node.op in ("Conv2D", "MatMul")} == {half.as_datatype_enum}
    assert {weight.dtype for weight in model.trainable_weights} == {"float32"}
    assert_same(model(IMAGES), in_pytorch(module, IMAGES), 0.03)
    model.compile("sgd", "mse")
    losses = model.fit(IMAGES.numpy(), TARGETS.numpy(), epochs=8, verbose=0).history["loss"]
    assert losses[-1] < losses[0]


def test_a_stateless_call_uses_the_values_given():
    model = tfops.from_torch(nn.Linear(3, 2), TARGETS)
    outputs, _ = model.stateless_call([np.ones((3, 2), np.float32), np.zeros(2, np.float32)], [], TARGETS.numpy())
    assert_same(outputs, TARGETS.sum(1, keepdim=True).expand(4, 2))


@pytest.mark.slow
def test_it_trains_on_two_devices(run_script):
    script = """
        import keras, numpy as np, tensorflow as tf, torch, tfops
        cpu = tf.config.list_physical_devices("CPU")[0]
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
        module = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2))
        x, y = torch.randn(8, 3), torch.randn(8, 2)
        with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
            model = tfops.from_torch(module, x, dynamic=True, training=True)
            model.compile(keras.optimizers.SGD(0.1), "mse")
        model.fit(x.numpy(), y.numpy(), batch_size=8, shuffle=False, verbose=0)

        mean = 0.1 * module[0](x).mean(0).detach()
        torch.nn.functional.mse_loss(torch.cat([module(x[:4]), module(x[4:])]), y).backward()
        torch.optim.SGD(module.parameters(), 0.1).step()
        state = model.state_dict()
        for name, parameter in module.named_parameters():
            np.testing.assert_allclose(state[name], parameter.detach(), rtol=1e-3, atol=1e-5)
        np.testing.assert_allclose(state["1.running_mean"], mean, rtol=1e-4)
        print(state["1.num_batches_tracked"].item())
    """
    assert run_script(script).strip() == "1"


@pytest.mark.slow
def test_the_files_load_without_torch_and_the_export_without_tfops(run_script, tmp_path):
    module = nn.Sequential(nn.Linear(3, 2000), nn.Linear(2000, 200))
    model = tfops.from_torch(module, TARGETS, dynamic=True)
    model.save(tmp_path / "m.keras")
    tfops.export(model, tmp_path / "m")
    np.savez(tmp_path / "data.npz", x=TARGETS, y=in_pytorch(module, TARGETS))
    stored = sum(file.stat().st_size for file in (tmp_path / "m").rglob("*") if file.is_file())
    assert stored < 1.05 * 4 * model.count_params()
    script = """
        import sys
        import keras, numpy as np, tensorflow as tf
        assert "torch" not in sys.modules
        sys.modules["torch"] = None  # Not sooner: Keras may load SciPy, which trips over this.
        data = np.load("data.npz")
        loaded = tf.saved_model.load("m")
        serve = loaded.signatures["serving_default"]
        np.testing.assert_allclose(serve(input=tf.constant(data["x"]))["output"], data["y"], atol=1e-5)
        assert "tfops" not in sys.modules
        import tfops
        np.testing.assert_allclose(keras.models.load_model("m.keras", safe_mode=True)(data["x"]), data["y"], atol=1e-5)
        print(len(serve.variables))
    """
    assert run_script(script).strip() == "4"


def test_images_stay_channels_last_between_convolutions():
    module = nn.Sequential(
        *network()[:4], nn.ZeroPad2d(1), nn.MaxPool2d(2), nn.Upsample(scale_factor=2), nn.Conv2d(4, 2, 1)
    )
    assert [node.op for node in nodes_of(convert(module))].count("Transpose") == 2


def nodes_of(model):
    return tfops.graph.Graph.from_function(model).graph_def.node


def test_no_call_transposes_the_weight_of_a_linear_layer():
    module, x = nn.Sequential(nn.Linear(6, 5), nn.ReLU(), nn.Linear(5, 5)), randn(2, 3, 6)
    model = tfops.from_torch(module, x)
    assert "Transpose" not in [node.op for node in nodes_of(model)]
    assert [node.attr["transpose_b"].b for node in nodes_of(model) if node.op == "MatMul"] == [False, False]
    assert all(torch.equal(value, model.state_dict()[key]) for key, value in module.state_dict().items())


@pytest.mark.parametrize("embeds_first", [True, False])
def test_a_weight_that_is_also_an_embedding_keeps_its_order(embeds_first):
    head, ids, x = nn.Linear(3, 7), torch.tensor([1, 6]), randn(2, 3)

    def tied(ids, x):
        if embeds_first:
            return nn.functional.embedding(ids, head.weight), head(x)
        return head(x), nn.functional.embedding(ids, head.weight)

    model = tfops.from_torch(tied, ids, x)
    assert "Transpose" not in [node.op for node in nodes_of(model)]
    assert_same(model(ids.numpy(), x.numpy()), in_pytorch(tied, ids, x))


class Doubling(nn.Linear):
    def forward(self, x):
        return super().forward(x) * (2 if self.training else 1)


@pytest.mark.slow
@pytest.mark.parametrize("make", [lambda: nn.Sequential(nn.Linear(3, 3), nn.Dropout()), lambda: Doubling(3, 3)])
def test_fit_refuses_to_train_the_eval_mode_unasked(make):
    def fit(**options):
        model = tfops.from_torch(make(), TARGETS, dynamic=True, **options)
        model.compile("sgd", "mse")
        return model.fit(TARGETS.numpy(), TARGETS.numpy(), verbose=0).history["loss"]

    with pytest.raises(ValueError, match="Pass training=True to from_torch"):
        fit()
    assert fit(training=False)


def test_a_module_with_one_mode_trains_as_it_is():
    module = nn.Linear(3, 3)
    assert_same(tfops.from_torch(module, TARGETS)(TARGETS, training=True), in_pytorch(module, TARGETS))


def test_a_frozen_submodule_stays_frozen_in_a_file(tmp_path):
    model = tfops.from_torch(nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3)), TARGETS, dynamic=True)
    model.get_layer("0").trainable = False
    model.compile("adam", "mse")
    model.fit(TARGETS.numpy(), TARGETS.numpy(), verbose=0)
    model.save(tmp_path / "m.keras")
    loaded = keras.saving.load_model(tmp_path / "m.keras")
    assert (loaded.get_layer("0").trainable, len(loaded.trainable_weights)) == (False, 2)
    assert_same([x.numpy() for x in loaded.optimizer.variables], [x.numpy() for x in model.optimizer.variables], 0)


def test_predict_keeps_float64():
    x = 1e9 + randn(4, 3).double()
    model = tfops.from_torch(lambda x: x - 1e9, x, dynamic=True)
    assert_same(model.predict(x.numpy(), verbose=0), x - 1e9, 0)
    assert_same(model.predict_on_batch(x.numpy()), x - 1e9, 0)
    assert keras.config.floatx() == "float32"


def test_a_modules_own_argument_named_training_is_not_swallowed():
    def function(x, training=False):
        return x * (2 if training else 3)

    assert_same(tfops.from_torch(function, TARGETS, kwargs={"training": True})(TARGETS, training=True), TARGETS * 2)
    model = tfops.from_torch(function, TARGETS)
    assert_same(model(TARGETS), TARGETS * 3)
    with pytest.raises((TypeError, ValueError), match="training"):
        model(TARGETS, training=True)


def test_a_clone_has_weights_of_its_own_with_the_same_values():
    module = nn.Linear(3, 3)
    model = tfops.from_torch(module, TARGETS)
    clone = keras.models.clone_model(model)
    model.set_weights([np.zeros_like(weight) for weight in model.get_weights()])
    assert_same(clone(TARGETS), in_pytorch(module, TARGETS))
    blank = type(clone).from_config(json.loads(json.dumps(clone.get_config())))
    with pytest.raises(ValueError, match="holds no weights"):
        blank(TARGETS)


def test_mixed_precision_spares_what_is_outside_autocast():
    frequencies = torch.linspace(0.1, 1, 4)[None]

    def rotary(positions):
        with torch.autocast("cpu", enabled=False):
            return (positions @ frequencies).sin()

    positions = torch.arange(3000.0, 3008)[:, None]
    model = tfops.from_torch(rotary, positions)
    model.dtype_policy = "mixed_float16"
    assert_same(model(positions), rotary(positions), 1e-3)


def test_keras_exports_it_by_itself(tmp_path):
    module = nn.Linear(3, 3)
    tfops.from_torch(module, TARGETS, dynamic=True).export(str(tmp_path / "m"), verbose=False)
    loaded = tf.saved_model.load(str(tmp_path / "m"))
    assert_same(loaded.serve(TARGETS[:2].numpy()), in_pytorch(module, TARGETS[:2]))
