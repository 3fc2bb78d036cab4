"""`fit` and `predict` go over to XLA by themselves, and still give PyTorch's results and the plain errors."""

import copy
import itertools
import logging

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from torch import nn

import tfops
from graph_tests.frontend.comparing import assert_same, in_pytorch, randn, tensors
from tfops.frontend import choosing_xla

TOKENS = torch.randint(7, (24, 5), generator=torch.Generator().manual_seed(0))
LABELS = TOKENS[:, 0] % 3


class Clock:
    """Each step takes a second, but for the compiled ones."""

    def __init__(self):
        self.ticks, self.compiled_seconds, self.compiled_steps = itertools.count(), 0.5, 0

    def perf_counter(self):
        return next(self.ticks) + self.compiled_steps * (self.compiled_seconds - 1)


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    clock, check = Clock(), choosing_xla._check

    def counting(shape, batch):
        check(shape, batch)
        clock.compiled_steps += 1

    monkeypatch.setattr(choosing_xla, "time", clock)
    monkeypatch.setattr(choosing_xla, "_check", counting)
    tf.random.set_seed(None)
    return clock


def classifier():
    torch.manual_seed(0)
    return nn.Sequential(nn.Embedding(7, 4), nn.Flatten(), nn.Linear(20, 6), nn.Tanh(), nn.Linear(6, 3))


def compiled(module, loss=None, **options):
    model = tfops.from_torch(module, TOKENS[:2], dynamic=[TOKENS[:3]], check=False, training=True)
    loss = loss or keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.SGD(0.1), loss, metrics=["accuracy"], **options)
    return model


def fit(model, tokens=TOKENS, labels=LABELS, batch_size=2):
    return model.fit(tokens.numpy(), labels.numpy(), batch_size, shuffle=False, verbose=0)


def test_fit_goes_over_to_xla_and_trains_as_pytorch_does(clock):
    module = classifier()
    model = compiled(module)
    history = fit(model, TOKENS[:23], LABELS[:23])
    assert clock.compiled_steps == 5  # Not the first six, nor the last batch, which is smaller.

    optimizer, losses = torch.optim.SGD(module.parameters(), 0.1), []
    for tokens, labels in zip(TOKENS[:23].split(2), LABELS[:23].split(2), strict=True):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(module(tokens), labels)
        loss.backward()
        optimizer.step()
        losses += [loss.item()] * len(tokens)
    assert_same(dict(model.state_dict()), dict(module.state_dict()))
    assert history.history["loss"] == pytest.approx([np.mean(losses)], rel=1e-5)


def test_predict_goes_over_to_xla_and_still_refuses_a_bad_index(clock):
    module = classifier()
    model = tfops.from_torch(module, TOKENS[:2], check=False)
    assert_same(model.predict(TOKENS.numpy(), 2, verbose=0), in_pytorch(module, TOKENS))
    assert clock.compiled_steps == 6
    with pytest.raises(tf.errors.InvalidArgumentError, match="index"):
        model.predict(TOKENS.numpy() + 7, 2, verbose=0)


@pytest.mark.parametrize(("tokens", "labels"), [(TOKENS + 7, LABELS), (TOKENS, LABELS + 3)], ids=["token", "label"])
def test_bad_data_still_raises_and_leaves_the_weights_as_they_were(tokens, labels, clock):
    model = compiled(classifier())
    fit(model)
    assert clock.compiled_steps
    before = copy.deepcopy(dict(model.state_dict()))
    with pytest.raises(tf.errors.InvalidArgumentError):
        fit(model, tokens, labels)
    assert_same(dict(model.state_dict()), before, tolerance=0)


def test_it_goes_back_if_xla_is_slower(clock):
    clock.compiled_seconds = 2
    fit(compiled(classifier()), batch_size=1)
    assert clock.compiled_steps == 5


def checked_loss(labels, logits):
    return tf.debugging.check_numerics(tf.reduce_sum(logits, -1), "logits")


def asserting_loss(labels, logits):
    with tf.control_dependencies([tf.raw_ops.Assert(condition=tf.reduce_all(logits < 100), data=[logits])]):
        return tf.reduce_sum(logits, -1)


def masking_loss(labels, logits):
    return tf.reduce_sum(tf.boolean_mask(logits, labels > 0))


@pytest.mark.parametrize(
    ("loss", "why"),
    [(checked_loss, "CheckNumerics"), (asserting_loss, "may fail on values"), (masking_loss, "depend on the data")],
)
def test_a_step_that_xla_would_change_stays_plain(loss, why, clock, caplog):
    with caplog.at_level(logging.INFO, "tfops"):
        fit(compiled(classifier(), loss))
    assert clock.compiled_steps == 0
    assert why in caplog.text


@pytest.mark.parametrize("options", [{"jit_compile": False}, {"run_eagerly": True}, {"steps_per_execution": 2}])
def test_the_users_choice_holds(options, clock):
    fit(compiled(classifier(), **options))
    assert clock.compiled_steps == 0


def test_a_seeded_run_stays_plain(clock):
    keras.utils.set_random_seed(0)
    fit(compiled(classifier()))
    assert clock.compiled_steps == 0


@pytest.mark.parametrize(("options", "steps"), [({}, 6), ({"jit_compile": False}, 0)])
def test_a_saved_model_remembers_who_chooses(options, steps, clock, tmp_path):
    model = compiled(classifier(), **options)
    fit(model, TOKENS[:2], LABELS[:2])
    model.save(tmp_path / "model.keras")
    fit(keras.models.load_model(tmp_path / "model.keras"))
    assert clock.compiled_steps == steps


def test_dropout_and_batch_statistics_go_on_under_xla(clock):
    module = nn.Sequential(classifier(), nn.BatchNorm1d(3), nn.Dropout(0.5))
    model = compiled(module)
    fit(model)
    assert clock.compiled_steps == 6
    assert model.state_dict()["1.num_batches_tracked"] == 12


@pytest.mark.parametrize(
    "layer",
    [
        lambda: nn.Conv2d(4, 8, 3, padding=1),
        lambda: nn.Conv2d(4, 8, 3, (2, 3), (1, 0)),
        lambda: nn.Conv2d(4, 4, 3, padding=1, groups=4),
        lambda: nn.Conv2d(4, 4, (5, 3), padding=(2, 1), groups=4),
    ],
    ids=["dense", "strided", "depthwise", "wide depthwise"],
)
def test_the_gradients_of_convolutions_under_xla(layer):
    torch.manual_seed(0)
    module, x = layer(), randn(2, 4, 6, 7).requires_grad_()
    model = tfops.from_torch(module, x.detach(), check=False)

    @tf.function(jit_compile=True)
    def gradients(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            loss = tf.reduce_sum(tf.sin(model(x)))
        of_image, of_kernel = tape.gradient(loss, [x, model.trainable_weights[0]])
        return of_image, tf.transpose(of_kernel, [3, 2, 0, 1])

    assert_same(gradients(tensors(x.detach())), torch.autograd.grad(module(x).sin().sum(), [x, module.weight]))
