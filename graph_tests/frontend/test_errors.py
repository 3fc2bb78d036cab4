"""Each failure says where it is and what to do; and lowerings of the user's own."""

import itertools

import keras
import pytest
import tensorflow as tf
import torch
from torch import nn

import tfops
from graph_tests.frontend.comparing import assert_same, randn

X = randn(3, 3)


@torch.library.custom_op("mylib::twice", mutates_args=())
def twice(x: torch.Tensor, factor: float = 2.0) -> torch.Tensor:
    return x * factor


twice.register_fake(lambda x, factor=2.0: torch.empty_like(x))


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def failure(module, *inputs, **options):
    with pytest.raises(tfops.ConversionError) as caught:
        tfops.from_torch(module, *inputs, **options)
    return str(caught.value)


def test_every_op_without_a_lowering_is_listed_with_its_place():
    module = nn.Sequential(Apply(lambda x: twice(x)), nn.ReLU(), Apply(lambda x: torch.linalg.qr(x).Q))
    message = failure(module, X)
    for part in ("mylib.twice.default", "submodule '0'", "aten.linalg_qr.default", "submodule '2'", "lowerings={"):
        assert part in message
    assert message.count("test_errors.py:") == 2
    assert "torch.linalg.qr(x).Q" in message


def refusing_a_factor(x, factor):
    if factor != 2:
        raise NotImplementedError(f"a factor of {factor:g}")
    return x * 2


class Several(nn.Module):
    def forward(self, x):
        x = twice(twice(x), 3.0)
        x = x[x[:, 0] > 0]
        return torch.cond(x.sum() > 0, lambda x: twice(x, 4.0), torch.sin, (x,))


@pytest.mark.parametrize("first", [nn.Identity(), Apply(lambda x: torch.linalg.qr(x).Q)], ids=["alone", "after_qr"])
def test_every_argument_that_a_lowering_refuses_is_listed_at_once(first):
    module = nn.Sequential(first, nn.Linear(3, 3), Apply(lambda x: twice(x, 5.0)), Several())
    with pytest.raises(tfops.ConversionError) as caught:
        tfops.from_torch(module, X, dynamic=True, lowerings={"mylib.twice.default": refusing_a_factor})
    lacking = [] if isinstance(first, nn.Identity) else ["aten.linalg_qr.default: it has no lowering"]
    refusals = caught.value.refusals
    assert [one.reason for one in refusals] == [*lacking, *(f"mylib.twice.default: a factor of {n}" for n in (5, 3, 4))]
    assert [one.submodule for one in refusals[-3:]] == ["2", "3", "3"]
    for code in ("twice(x, 5.0)", "twice(twice(x), 3.0)", "twice(x, 4.0)"):
        assert code in str(caught.value)


def test_no_line_is_left_out_of_a_long_list():
    class Lines(nn.Module):
        def forward(self, x):
            x = twice(x, 1.0)
            x = twice(x, 2.0)
            x = twice(x, 3.0)
            x = twice(x, 4.0)
            return twice(x, 5.0)

    message = failure(nn.Sequential(*(Lines() for _ in range(6))), X)
    assert all(f"twice(x, {n}.0)" in message for n in range(1, 6))
    assert message.count("and in 2 more such places") == 5


def test_a_lowering_is_not_suggested_where_it_would_not_help():
    message = failure(lambda x: x.t().as_strided((2, 2), (1, 2)), X)
    assert "call clone()" in message
    assert "lowerings=" not in message


def test_a_lowering_is_supplied_again_when_the_model_is_loaded(tmp_path):
    lowerings = {"mylib.twice.default": lambda x, factor: x * factor, "aten.cos.default": tf.cos}
    tfops.from_torch(Apply(twice), X, lowerings=lowerings).save(tmp_path / "m.keras")
    with pytest.raises(ValueError, match=r"custom_objects=\{'mylib.twice.default': \.\.\.\}"):
        keras.models.load_model(tmp_path / "m.keras")
    assert_same(keras.models.load_model(tmp_path / "m.keras", custom_objects=lowerings)(X), X * 2)


def test_a_lowering_may_replace_a_decomposition_or_one_of_ours():
    lowerings = {"aten.mish.default": lambda x: x * 10, torch.ops.aten.relu.default: lambda x: x + 1}
    model = tfops.from_torch(nn.Sequential(nn.Mish(), nn.ReLU()), X, lowerings=lowerings, check=False)
    assert_same(model(X), X * 10 + 1)


def test_an_argument_that_the_lowering_does_not_take_is_refused_unless_it_is_the_default():
    lowerings = {"mylib.twice.default": lambda x: x * 2}
    assert_same(tfops.from_torch(twice, X, lowerings=lowerings)(X), X * 2)
    assert "the argument factor=3.0" in failure(lambda x: twice(x, 3.0), X, lowerings=lowerings, check=False)


@pytest.mark.parametrize(
    ("lowering", "detail"),
    [
        (lambda x: x * 2.001, "is the first op that differs from PyTorch"),
        (lambda x: x[:1], "the lowering gives shape (1, 3), and PyTorch (3, 3)"),
        (lambda x: x.missing, "has no attribute 'missing'"),
    ],
)
def test_a_wrong_lowering_is_named(lowering, detail):
    module = nn.Sequential(nn.Linear(3, 3), Apply(lambda x: twice(x)), nn.Linear(3, 3))
    message = failure(module, X, lowerings={"mylib.twice.default": lowering})
    for part in ("mylib.twice.default", "submodule '1'", "test_errors.py:", detail):
        assert part in message


def test_a_later_example_is_checked_too():
    lowerings = {"mylib.twice.default": lambda x: x * tf.cast(tf.shape(x)[0], tf.float32)}
    assert "mylib.twice" in failure(twice, randn(2, 3), dynamic=[(randn(3, 3),)], lowerings=lowerings)


def test_training_mode_is_checked_beside_dropout():
    class Trained(nn.Dropout):
        def forward(self, x):
            return twice(super().forward(x)) if self.training else x

    assert "mylib.twice" in failure(Trained(), X, training=True, lowerings={"mylib.twice.default": lambda x: x})


@pytest.mark.slow
def test_rounding_that_a_module_magnifies_is_no_error():
    def chaotic(x):
        for _ in range(30):
            x = torch.sin(torch.erf(x) * 9)
        return x

    assert abs(tfops.from_torch(chaotic, randn(20, 20))(randn(20, 20)).numpy()).max() <= 1


def test_state_in_python_is_found():
    class Counting(nn.Module):
        calls = 0

        def forward(self, x):
            self.calls += 1
            return x * self.calls

    assert "Keep state in buffers" in failure(Counting(), X)


def test_a_branch_on_data_gives_its_line_and_the_remedy(capfd):
    message = failure(nn.Sequential(Apply(lambda x: x if x.sum() > 0 else -x)), X)
    for part in ("submodule '0'", "test_errors.py:", "x if x.sum() > 0 else -x", "torch.cond"):
        assert part in message
    assert "def forward" not in "".join(capfd.readouterr())


class DynamicCache:
    pass


@pytest.mark.parametrize(
    ("module", "inputs", "advice"),
    [
        (lambda x: {"past": DynamicCache(), "y": x}, [X], '"use_cache": False'),
        (lambda x: itertools.count(), [X], "output is a count"),
        (lambda x: None, [X], "returns no tensor"),
        (lambda x, other: x, [X, object()], "the argument other is a object"),
        (nn.LazyLinear(2), [X], "call the module once"),
        (torch.sin, [X.to_sparse()], "to_dense()"),
        (lambda x: x.t().as_strided([2], [1]), [X], "call clone()"),
        (lambda x: torch.from_numpy(x.numpy()), [X], "Rewrite that step"),
    ],
)
def test_what_cannot_be_converted_gets_advice(module, inputs, advice):
    assert advice in failure(module, *inputs)


@pytest.mark.parametrize(
    ("options", "message"), [({"dynamic": X}, "dynamic must be"), ({"lowerings": {"relu": abs}}, "name of an overload")]
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(TypeError, match=message):
        tfops.from_torch(torch.sin, X, **options)


def test_the_rounding_of_an_op_that_export_breaks_down_is_no_fault_of_the_capture():
    torch.manual_seed(0)
    layer, x = nn.utils.parametrizations.weight_norm(nn.Linear(64, 64)), randn(8, 64)

    def magnified(x):
        return torch.sin(100 * layer(x))

    assert_same(tfops.from_torch(magnified, x)(x.numpy()), magnified(x).detach(), 1e-3)


def test_state_in_python_is_found_even_where_rounding_adds_up():
    layer, calls = nn.utils.parametrizations.weight_norm(nn.Linear(64, 64)), []

    def drifting(x):
        calls.append(None)
        return torch.sin(100 * layer(x)) + 0.01 * len(calls)

    with pytest.raises(tfops.ConversionError, match="is not what the module computes"):
        tfops.from_torch(drifting, randn(8, 64))


@pytest.mark.parametrize(("error", "message"), [(1e-3, "Each op agrees"), (0.1, "is the first op that differs")])
def test_a_product_is_rounded_at_the_size_of_its_terms(error, message):
    """The last place of 4096 is 5e-4, and a kernel may add the small term first."""

    def linear(x, weight, bias=None):
        return tf.matmul(x, weight, transpose_b=True) + error

    x, layer = torch.tensor([[4096.0, -4096.0, 1.0]]), nn.Linear(3, 2, bias=False)
    nn.init.ones_(layer.weight)
    with pytest.raises(tfops.ConversionError, match=message):
        tfops.from_torch(layer, x, lowerings={"aten.linear.default": linear})
