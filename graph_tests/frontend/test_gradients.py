"""Where autograd does more or less than the ops say, the gradient is PyTorch's, or asking for it raises."""

import keras
import pytest
import tensorflow as tf
import torch
from torch import nn
from torch.nn import functional as F

import tfops
from graph_tests.frontend.comparing import assert_same, randn
from graph_tests.shipping.standalone import run_alone

X = randn(4, 3)


class Reversed(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x.view_as(x))
    backward = staticmethod(lambda _, gradient: -gradient)


class ClippedSign(torch.autograd.Function):
    @staticmethod
    def forward(context, x, limit):
        context.save_for_backward(x)
        context.limit = limit
        return x.sign()

    @staticmethod
    def backward(context, gradient):
        return gradient * (context.saved_tensors[0].abs() < context.limit), None


class Both(torch.autograd.Function):
    forward = staticmethod(lambda x, y: (x.exp(), x * y))
    setup_context = staticmethod(lambda context, inputs, outputs: context.save_for_backward(inputs[1], outputs[0]))

    @staticmethod
    def backward(context, first, second):
        y, power = context.saved_tensors
        return first * power * 2 + second * y, second * 3


class ThroughNumPy(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x * 2)
    backward = staticmethod(lambda _, gradient: torch.from_numpy(-gradient.numpy()))


def from_inference_mode(x):
    with torch.inference_mode():
        scale = x * 3
    return x + scale.clone()


def clamped_unseen(x):
    y = x * 2
    with torch.no_grad():
        y.clamp_(-1, 1)
    return y * 3


def changed_through_detach(x):
    y = x * 2
    y.detach().round_()
    return y * 3


def with_tensor_hook(x):
    y = x * 2
    if y.requires_grad:
        y.register_hook(torch.neg)
    return y * 3


def with_module_hook():
    module = nn.Tanh()
    module.register_full_backward_hook(lambda _, gradients, __: (-gradients[0],))
    return module


def in_pytorch(function, x):
    x = x.clone().requires_grad_()
    y = function(x)
    return y, torch.autograd.grad((y * y + y).sum(), x)[0]


def in_tensorflow(model, x):
    x = tf.constant(x.numpy())
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = model(x)
        loss = tf.reduce_sum(y * y + y)
    return y, tape.gradient(loss, x)


def each_form(model, folder):
    tfops.export(model, folder / "exported")
    model.save(folder / "model.keras")
    return [model, tfops.load(folder / "exported"), keras.saving.load_model(folder / "model.keras")]


CONVERTED = {
    "reversed": lambda x: Reversed.apply(x * 2).sin(),
    "straight through": lambda x: ClippedSign.apply(x, 0.7) + x,
    "two results": lambda x: sum(Both.apply(x, x.sin())),
    "inference mode": from_inference_mode,
    "in place under no_grad": clamped_unseen,
    "in place through detach": changed_through_detach,
}


@pytest.mark.parametrize("case", CONVERTED)
def test_the_gradient_is_pytorchs(case, tmp_path):
    function, x = CONVERTED[case], randn(5, 3)
    for model in each_form(tfops.from_torch(function, X, dynamic=[X[:2]]), tmp_path):
        assert_same(in_tensorflow(model, x), in_pytorch(function, x))


@pytest.mark.parametrize(
    ("make", "cause"),
    [(lambda: with_tensor_hook, "hook"), (with_module_hook, "hook"), (lambda: ThroughNumPy.apply, "ThroughNumPy")],
)
def test_inference_works_and_the_gradient_raises(make, cause, tmp_path):
    function = make()
    for model in each_form(tfops.from_torch(function, X), tmp_path):
        assert_same(model(X.numpy()), function(X))
        with pytest.raises((LookupError, tf.errors.OpError), match=cause):
            in_tensorflow(model, X)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["m.tflite", "m.onnx", "m.xml"])
def test_an_export_without_a_gradient_still_ships(name, tmp_path):
    tfops.export(tfops.from_torch(with_tensor_hook, X), tmp_path / "exported")
    tfops.convert(tmp_path / "exported", tmp_path / name)
    assert_same(run_alone(tmp_path / name, x=X)["output"], X * 6)


def test_a_weight_that_is_clipped_in_each_call_keeps_its_gradient():
    torch.manual_seed(0)
    linear = nn.Linear(3, 3)

    def clipping(x):
        linear.weight.data.clamp_(-0.2, 0.2)
        return linear(x)

    model = tfops.from_torch(clipping, X)
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(model(X.numpy()) ** 2)
    (kernel,) = (weight for weight in model.trainable_weights if weight.ndim == 2)
    expected = torch.autograd.grad(clipping(X).square().sum(), linear.weight)[0]
    assert_same(tape.gradient(loss, kernel), expected)


def test_a_gradient_penalty_through_bilinear_resizing():
    def critic(x):
        return F.interpolate(x, scale_factor=2, mode="bilinear").square()

    image = randn(1, 2, 3, 3).requires_grad_()
    slope = torch.autograd.grad(critic(image).sum(), image, create_graph=True)[0]
    expected = torch.autograd.grad(slope.square().sum() + image.sum(), image)[0]

    model, x = tfops.from_torch(critic, image.detach()), tf.constant(image.detach().numpy())
    with tf.GradientTape() as outer:
        outer.watch(x)
        with tf.GradientTape() as inner:
            inner.watch(x)
            score = tf.reduce_sum(model(x))
        penalty = tf.reduce_sum(inner.gradient(score, x) ** 2) + tf.reduce_sum(x)
    assert_same(outer.gradient(penalty, x), expected)


class Scaled(torch.autograd.Function):
    calls = 0

    @staticmethod
    def forward(context, x, scale):
        context.scale = scale
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        if context.scale is None:
            Scaled.calls += 1
        return gradient * (context.scale or Scaled.calls), None


class Unusual(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.kind, self.calls, self.linear = kind, 0, nn.Linear(3, 3)
        self.doubled = 2 * self.linear.bias

    def forward(self, x):
        if self.kind == "requires_grad":
            self.linear.requires_grad_(False)
        y = self.linear(x)
        self.linear.requires_grad_(True)
        if self.kind == "grad_fn" and y.grad_fn is not None:
            y.grad_fn.register_prehook(lambda gradients: (-gradients[0],))
        if self.kind == "schedule":
            self.calls += 1
            y = Scaled.apply(y, self.calls / 10)
        if self.kind == "counting backward":
            y = Scaled.apply(y, None)
        return y + self.doubled if self.kind == "doubled" else y


@pytest.mark.parametrize("kind", ["requires_grad", "grad_fn", "schedule", "counting backward", "doubled"])
def test_what_only_the_backward_pass_would_show_makes_the_gradient_raise(kind):
    module, x = Unusual(kind), tf.constant(X.numpy())
    model = tfops.from_torch(module, X)
    assert_same(model(x), module(X).detach().numpy())
    assert Scaled.calls == 0
    with pytest.raises(LookupError, match="has no gradient"), tf.GradientTape() as tape:
        tape.gradient(model(x), model.trainable_weights)
