"""What can be converted, and how the result is called."""

import collections
import copy
import dataclasses
import doctest
import functools

import numpy as np
import pytest
import tensorflow as tf
import torch
from torch import nn

import tfops
from graph_tests.frontend.comparing import arrays, assert_same, in_pytorch, randn

X, Y = randn(2, 3), randn(2, 3, seed=1)


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 3)

    def forward(self, x, mask=None, scale=1.0, *, mode="sum"):
        y = self.linear(x) * mask * scale
        return {"result": y.sum(1) if mode == "sum" else y.mean(1), "nothing": None}


@pytest.fixture(scope="module")
def masked():
    module = Masked()
    more = [((randn(4, 3),), {"mask": randn(4, 3)})]
    return module, tfops.from_torch(module, X, kwargs={"mask": Y, "scale": 2.0, "mode": "mean"}, dynamic=more)


def test_nests_go_in_and_come_out():
    def function(pair, nothing, named):
        return [pair[0] + named["a"], None], (pair[1][0], (), {"b": named["a"], 3: None})

    inputs = ((X, [Y, None]), None, {"a": X})
    outputs = tfops.from_torch(function, *inputs)(*arrays(inputs))
    assert_same(outputs, function(*inputs))
    assert (type(outputs), type(outputs[0]), type(outputs[1][2])) == (tuple, list, dict)


def test_named_results_keep_their_names():
    @dataclasses.dataclass
    class Box:
        low: torch.Tensor
        label: str

    point = collections.namedtuple("Point", "x y")
    largest, moved, box = tfops.from_torch(lambda x: (x.max(0), point(x, -x), Box(x, "cat")), X)(X)
    assert_same([largest.indices, moved.y, box["low"]], [X.argmax(0), -X, X])
    assert box["label"] == "cat"


def test_one_tensor_given_twice_is_two_inputs():
    assert_same(tfops.from_torch(lambda a, b: a - b, X, X)(X, Y), X - Y)


def test_arguments_go_by_position_by_name_or_packed(masked):
    module, model = masked
    expected = in_pytorch(module, X, Y, 2.0, mode="mean")
    x, y = X.numpy(), Y.numpy()
    for outputs in (model(x, y), model(x, y, 2.0, mode="mean"), model(mask=y, x=x), model(((x,), {"mask": y}))):
        assert_same(outputs, expected)


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((X, Y), {"scale": 3.0}, "scale is 3.0, expected the constant 2.0"),
        ((X, Y), {"mode": "sum"}, "mode is 'sum', expected the constant 'mean'"),
        ((X,), {}, "needs the argument 'mask'"),
        ((X, None), {}, "mask is None, expected a tensor"),
        ((X, Y), {"other": X}, "got the argument 'other', but it was converted with x, mask, scale, mode"),
        ((X, Y), {"mask": Y}, "'mask' twice"),
        ((X, Y > 0), {}, "input 'mask' must be float32, got bool"),
        ((X, Y[0]), {}, "input 'mask' must have 2 axes"),
    ],
)
def test_another_call_is_refused(masked, args, kwargs, message):
    with pytest.raises((TypeError, ValueError), match=message):
        masked[1](*args, **kwargs)


def test_inputs_are_cast_only_where_nothing_is_lost():
    model = tfops.from_torch(lambda x, index: x[index], X, torch.tensor([1]))
    assert_same(model(X.double().numpy(), np.array([1], np.int32)), X[1:])
    assert_same(model(X.tolist(), [1]), X[1:])
    with pytest.raises(TypeError, match="must be int64, got float64"):
        model(X, np.array([0.5]))


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16])
def test_other_float_dtypes_stay(dtype):
    module = nn.Sequential(nn.Linear(3, 4), nn.LayerNorm(4), nn.GELU()).to(dtype)
    model = tfops.from_torch(module, X.to(dtype))
    result = model(X.to(dtype))
    assert f"torch.{result.dtype.name}" == str(dtype)
    np.testing.assert_allclose(tf.cast(result, tf.float64), in_pytorch(module, X.to(dtype)).double(), atol=0.02)
    assert all(torch.equal(x, module.state_dict()[key]) for key, x in model.state_dict().items())


def test_a_function_brings_the_modules_that_it_names():
    block = nn.Sequential(nn.Linear(3, 3), nn.Dropout(0.5))
    model = tfops.from_torch(lambda x: block(x) + 1, X)
    assert list(model.state_dict()) == ["block.0.weight", "block.0.bias"]
    assert block.training
    assert_same(model(X), in_pytorch(block.eval(), X) + 1)


def test_a_method_and_a_partial_bring_their_module():
    module = Masked()
    model = tfops.from_torch(functools.partial(module.forward, mask=2.0), X)
    assert module.load_state_dict(model.state_dict()).missing_keys == []


def test_the_module_is_left_as_it_was():
    module = nn.Sequential(nn.BatchNorm1d(3), nn.Dropout().eval())
    before, random_state = copy.deepcopy(module.state_dict()), torch.get_rng_state()
    example = X.clone()
    tfops.from_torch(module, example, training=True)
    assert [each.training for each in module.modules()] == [True, True, False]
    assert all(torch.equal(x, before[key]) for key, x in module.state_dict().items())
    assert torch.equal(random_state, torch.get_rng_state())


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_callers_grad_mode_does_not_matter(mode):
    module = nn.Linear(3, 2)
    with mode():
        model = tfops.from_torch(module, X * 1)
    with tf.GradientTape() as tape:
        total = tf.reduce_sum(model(X))
    assert_same(tape.gradient(total, model.trainable_weights[1]), torch.full([2], 2.0))


def test_a_buffer_that_the_module_changes_changes():
    class Running(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(3))
            self.register_buffer("calls", torch.tensor(0), persistent=False)

        def forward(self, x):
            self.total += x.sum(0)
            self.calls = self.calls + 1
            return self.total / self.calls

    module = Running()
    model = tfops.from_torch(module, X)
    for x in (X, Y, X):
        assert_same(model(x), in_pytorch(module, x))
    assert list(model.state_dict()) == ["total"]


@pytest.mark.parametrize("is_saved", [False, True])
def test_an_exported_program_keeps_its_sizes_and_guards(is_saved, tmp_path):
    class Halves(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = nn.Linear(3, 2)

        def forward(self, x, scale, *, extra):
            return self.linear(x).detach() * scale + extra if x.shape[0] % 2 == 0 else x

    module, sizes = Halves(), {0: torch.export.Dim.AUTO(max=8)}
    shapes = {"x": sizes, "scale": None, "extra": None}
    program = torch.export.export(module, (randn(4, 3), 2), {"extra": randn(2)}, dynamic_shapes=shapes)
    if is_saved:
        torch.export.save(program, tmp_path / "m.pt2")
        program = torch.export.load(tmp_path / "m.pt2")
    nodes = str(program.graph)
    model = tfops.from_torch(program)
    assert str(program.graph) == nodes
    assert list(model.state_dict()) == ["linear.weight", "linear.bias"]
    assert_same(model(randn(6, 3), extra=randn(2)), in_pytorch(module, randn(6, 3), 2, extra=randn(2)))
    for rows in (5, 10):
        with pytest.raises(ValueError, match=r"x\.shape\[0\]"):
            model(randn(rows, 3), extra=randn(2))


@pytest.mark.slow
def test_export_validate_and_run_take_keywords(masked, tmp_path):
    module, model = masked
    x, y = arrays((randn(5, 3), randn(5, 3, seed=1)))
    expected = in_pytorch(module, *map(torch.from_numpy, (x, y)), 2.0, mode="mean")
    tfops.export(model, tmp_path / "m")
    assert_same(tfops.load(tmp_path / "m")(x, mask=y, scale=2.0), expected)
    assert_same(tfops.run(model, x, kwargs={"mask": y}), expected)
    more = [((x[:1],), {"mask": y[:1]})]
    for subject in (model, tmp_path / "m"):
        report = tfops.validate(subject, x, kwargs={"mask": y}, reference=module, dynamic=more, gradients=True)
        assert report.ok, report
    assert tfops.validate(model, reference=module, runtimes="session").ok


def test_name_scopes_follow_the_submodules():
    block = nn.Sequential(collections.OrderedDict([("first layer", nn.Linear(3, 3)), ("last", nn.Linear(3, 3))]))
    model = tfops.from_torch(nn.Sequential(collections.OrderedDict(block=block)), X)
    products = [node.name for node in tfops.graph.Graph.from_function(model).graph_def.node if node.op == "MatMul"]
    assert [name.split("/")[-3:-1] for name in products] == [["block", "first_layer"], ["block", "last"]]
    assert [weight.path for weight in model.weights][-1] == "Sequential/block/last/bias"


@pytest.mark.slow
def test_without_torch_the_error_gives_the_install_command(run_script):
    script = """
        import sys
        import tfops
        assert "torch" not in sys.modules
        sys.modules["torch"] = None
        try:
            tfops.from_torch(print, 1.0)
        except ImportError as error:
            print(error)
    """
    assert 'pip install "tfops-graph[torch]"' in run_script(script)


@pytest.mark.parametrize("name", ["from_torch", "ConversionError"])
def test_the_example_in_the_docstring_runs(name):
    names = {"tf": tf, "tfops": tfops, "torch": torch}
    example = doctest.DocTestParser().get_doctest(getattr(tfops, name).__doc__, names, name, None, None)
    assert example.examples
    assert doctest.DocTestRunner().run(example).failed == 0
