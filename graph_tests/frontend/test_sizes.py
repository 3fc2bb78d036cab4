"""Unknown sizes: a valid one is taken, and a call that breaks what the capture assumed fails."""

import numpy as np
import pytest
import tensorflow as tf
import torch
from torch import nn

import tfops
from graph_tests.frontend.comparing import assert_same, in_pytorch, randn
from tfops.validation import catalogue

CONVERTERS = [pytest.param(name, marks=pytest.mark.slow) for name in ("litert", "onnx", "openvino")]
RUNTIMES = ["session", "function", "xla", "savedmodel", *CONVERTERS]


def shapes(model):
    return [spec.shape.as_list() for spec in model.input_signature]


def by_count(x):
    return x * 2 if x.numel() > 10 else x - 1


def test_only_the_sizes_that_differ_become_unknown():
    model = tfops.from_torch(torch.sin, randn(2, 3, 4), dynamic=[(randn(2, 5, 4),)])
    assert shapes(model) == [[2, None, 4]]
    with pytest.raises(ValueError, match=r"input_0\.shape\[0\] must be 2"):
        model(randn(3, 3, 4))


def test_true_frees_all_that_the_module_allows_even_from_sizes_of_one():
    module = nn.Conv2d(1, 2, 3)
    model = tfops.from_torch(module, randn(1, 1, 3, 8), dynamic=True)
    assert shapes(model) == [[None, 1, None, None]]
    for sizes in ((1, 1, 3, 3), (4, 1, 9, 5)):
        assert_same(model(randn(*sizes)), in_pytorch(module, randn(*sizes)))
    with pytest.raises(ValueError, match=r"input\.shape\[2\] >= 3"):
        model(randn(1, 1, 2, 8))


def test_a_convolution_takes_an_empty_batch(request):
    stock = tf.function(lambda x: tf.nn.conv2d(x, tf.ones([3, 3, 4, 8]), 1, "VALID"))
    traced = stock.get_concrete_function(tf.TensorSpec([None, 8, 8, 4]))
    is_faulty = traced(tf.zeros([0, 8, 8, 4])).shape != (0, 6, 6, 8)
    reason = "for an empty batch oneDNN gives the shape of the image, so the call is refused"
    request.applymarker(pytest.mark.xfail(is_faulty, reason=reason, raises=tf.errors.InvalidArgumentError))
    module = nn.Conv2d(4, 8, 3)
    model = tfops.from_torch(module, randn(2, 4, 8, 8), dynamic=[(randn(3, 4, 8, 8),)])
    assert_same(model(randn(0, 4, 8, 8)), in_pytorch(module, randn(0, 4, 8, 8)))


def test_an_axis_that_broadcasts_stays_1_and_equal_sizes_stay_equal():
    model = tfops.from_torch(torch.add, randn(1, 4, 3), randn(1, 1, 3), dynamic=True)
    assert shapes(model) == [[None, None, None], [None, 1, None]]
    assert_same(model(randn(2, 1, 5), randn(2, 1, 5)), randn(2, 1, 5) * 2)
    with pytest.raises(ValueError, match=r"input_1\.shape\[2\] == input_0\.shape\[2\]"):
        model(randn(2, 4, 5), randn(2, 1, 4))


def test_len_and_int_leave_a_size_unknown():
    def function(x):
        assert isinstance(3, int)
        return x.reshape(len(x), -1)[:, : int(x.shape[1] * 0.5)]

    model = tfops.from_torch(function, randn(2, 4, 2), dynamic=[(randn(3, 6, 2),)])
    assert_same(model(randn(5, 9, 2)), function(randn(5, 9, 2)))
    assert "int" not in globals()


def test_true_leaves_the_groups_of_a_convolution_fixed():
    def blur(x):
        return nn.functional.conv2d(x, x.new_ones(x.shape[1], 1, 3, 3), groups=x.shape[1])

    assert shapes(tfops.from_torch(blur, randn(2, 3, 5, 5), dynamic=True)) == [[None, 3, None, None]]


@pytest.mark.filterwarnings("ignore:Using torch.cross")
def test_a_branch_inside_one_of_pytorchs_ops_is_never_taken_wrongly():
    model = tfops.from_torch(lambda x: torch.cross(x, x.cos()), randn(4, 3), dynamic=[(randn(5, 3),)])
    with pytest.raises(ValueError, match=r"x\.shape\[0\] != 3"):  # Then it would work along the other axis.
        model(randn(3, 3))


def test_a_size_that_the_module_fixes_is_an_error_with_its_line():
    def function(x):
        return sum(x[row] for row in range(x.shape[0]))

    with pytest.raises(tfops.ConversionError, match=r"x\.shape\[0\] differs.*fixes it at 2.*test_sizes\.py.*range"):
        tfops.from_torch(function, randn(2, 3), dynamic=[(randn(4, 3),)])


def test_an_example_on_which_the_module_fails_is_named():
    with pytest.raises(tfops.ConversionError, match=r"(?s)fails in PyTorch on dynamic\[0\].*cannot be multiplied"):
        tfops.from_torch(nn.Linear(3, 2), randn(2, 3), dynamic=[(randn(2, 4),)])


@pytest.mark.parametrize(
    ("example", "message"),
    [((randn(2),), r"float32\[2\] in dynamic\[0\]"), ((randn(2, 3), 1), r"dynamic\[0\] is not a call like the first")],
)
def test_an_example_of_another_kind_is_refused(example, message):
    with pytest.raises(tfops.ConversionError, match=message):
        tfops.from_torch(by_count, randn(2, 3), dynamic=[example])


@pytest.fixture(scope="module")
def one_side():
    return tfops.from_torch(by_count, randn(4, 3), dynamic=[(randn(5, 3),)])


def test_the_other_side_of_a_branch_is_refused_with_its_condition(one_side, tmp_path):
    message = r"must have \(3 \* x\.shape\[0\]\) > 10, as in the branch taken at test_sizes\.py:\d+"
    with pytest.raises(ValueError, match=message):
        one_side(randn(3, 3))
    tfops.export(one_side, tmp_path / "m")
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        tf.saved_model.load(str(tmp_path / "m")).signatures["serving_default"](x=tf.zeros([3, 3]))


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_the_other_side_fails_in_every_runtime(one_side, runtime):
    run = catalogue.resolve(runtime, 120).load(tfops.graph.Graph.from_function(one_side))
    assert_same(run({"x": randn(7, 3).numpy()})["output"], randn(7, 3) * 2)
    with pytest.raises(Exception, match=r"."):
        run({"x": randn(3, 3).numpy()})


def test_an_example_on_each_side_converts_both():
    model = tfops.from_torch(by_count, randn(4, 3), dynamic=[(randn(2, 3),)])
    traced = tf.function(model, input_signature=model.input_signature)
    for rows in range(1, 7):
        for call in (model, traced, tf.function(traced, jit_compile=True)):
            assert_same(call(randn(rows, 3).numpy()), by_count(randn(rows, 3)))


@pytest.mark.slow
@pytest.mark.parametrize("runtime", RUNTIMES)
def test_a_branch_that_is_not_taken_need_not_fit_the_input(runtime):
    def function(x):
        return x.view(2, 2) * 2 if x.shape[0] == 4 else x[None] + 1

    model = tfops.from_torch(function, randn(4), dynamic=[(randn(3),)])
    run = catalogue.resolve(runtime, 120).load(tfops.graph.Graph.from_function(model))
    for length in (3, 4, 9):
        assert_same(run({"x": randn(length).numpy()})["output"], function(randn(length)))


@pytest.mark.slow
@pytest.mark.parametrize("examples", [(1, 3), (3, 1), (2, 3), (1,), (4,)])
def test_a_branch_on_a_size_of_one_is_right_on_both_sides(examples):
    def function(x):
        return x.clamp(max=100) if x.shape[0] == 1 else x  # Ordinary values cannot tell the two apart.

    first, *others = [(randn(rows, 3),) for rows in examples]
    model = tfops.from_torch(function, *first, dynamic=others or True)
    for rows in (1, 2, 6):
        assert_same(model(randn(rows, 3) * 1000), function(randn(rows, 3) * 1000))


def test_a_branch_that_only_skips_needless_work_costs_no_second_graph():
    def function(x):
        steps = torch.arange(3).unsqueeze(0)
        return x + (steps.expand(x.shape[0], -1) if x.shape[0] != 1 else steps)

    model = tfops.from_torch(function, randn(2, 3), dynamic=[(randn(3, 3),)])
    assert_same(model(randn(1, 3)), function(randn(1, 3)))
    assert not {"If", "StatelessIf"} & tfops.graph.Graph.from_function(model).op_types


def test_a_bare_squeeze_is_refused_where_it_would_drop_an_unknown_axis():
    model = tfops.from_torch(lambda x: x.squeeze(), randn(2, 1, 3), dynamic=[(randn(4, 1, 3),)])
    assert model(randn(5, 1, 3)).shape == (5, 3)
    with pytest.raises(ValueError, match=r"x\.shape\[0\] != 1.*squeeze"):
        model(randn(1, 1, 3))
    with pytest.raises(tfops.ConversionError, match="another structure, dtype or number of axes"):
        tfops.from_torch(lambda x: x.squeeze(), randn(2, 3), dynamic=[(randn(1, 3),)])


def test_a_squeeze_that_is_undone_takes_a_size_of_one():
    def function(x):
        return x.squeeze().reshape(-1, 3).cumsum(0)

    model = tfops.from_torch(function, randn(2, 1, 3), dynamic=[(randn(4, 1, 3),)])
    assert_same(model(randn(1, 1, 3)), function(randn(1, 1, 3)))


def test_a_squeeze_of_a_size_that_depends_on_data_fails_at_one():
    model = tfops.from_torch(lambda x: x.nonzero().squeeze(), torch.tensor([1, 0, 1]))
    assert_same(model([1, 1, 1]), torch.arange(3))
    with pytest.raises(tf.errors.InvalidArgumentError, match="must not have size 1"):
        model([0, 1, 0])


def test_an_assumption_about_data_is_checked():
    def function(x):
        kept = x[x > 0]
        torch._check(kept.shape[0] >= 2)
        return kept * 2

    model = tfops.from_torch(function, torch.tensor([1.0, -1, 2]))
    with pytest.raises(tf.errors.InvalidArgumentError, match=">= 2"):
        model([1.0, -1, -1])


@pytest.mark.parametrize(
    "function", [lambda x, i: x[i], lambda x, i: nn.functional.embedding(i, x), lambda x, i: x.index_put((i,), x[0])]
)
def test_an_index_out_of_range_fails(function):
    model = tfops.from_torch(function, randn(4, 3), torch.tensor([1, 2]))
    for index in ([4, 0], [-5, 0], [2**32, 0]):
        with pytest.raises(tf.errors.InvalidArgumentError):
            model(randn(4, 3), np.array(index))


def test_a_cache_of_unknown_length_may_be_empty():
    def step(x, cache):
        keys = torch.cat([cache, x], 1)
        return nn.functional.scaled_dot_product_attention(x, keys, keys), keys

    model = tfops.from_torch(step, randn(1, 3, 4), randn(1, 0, 4), dynamic=[(randn(1, 1, 4), randn(1, 3, 4))])
    for new, old in ((1, 0), (5, 0), (1, 1), (2, 7)):
        assert_same(model(randn(1, new, 4), randn(1, old, 4)), step(randn(1, new, 4), randn(1, old, 4)))


def test_a_failure_on_a_tokenizers_result_says_how_to_pass_it():
    with pytest.raises(tfops.ConversionError, match=r"(?s)not dict.*keyword arguments go in `kwargs`"):
        tfops.from_torch(nn.Embedding(4, 2), {"input": torch.ones(2, dtype=torch.int64)})


@pytest.mark.parametrize("options", [{}, {"stride": 1, "padding": 1, "dilation": 2, "ceil_mode": True}])
def test_a_max_pool_of_one_axis_takes_an_unknown_length(options):
    module = nn.MaxPool1d(2, **options)
    model = tfops.from_torch(module, randn(2, 3, 12), dynamic=[(randn(2, 3, 17),)])
    assert_same(model(randn(2, 3, 21)), in_pytorch(module, randn(2, 3, 21)))


def test_a_branch_that_hides_from_the_export_shows_at_a_larger_size():
    with pytest.raises(tfops.ConversionError, match="for a larger size"):
        tfops.from_torch(lambda x: x[:64] if np.isscalar(x.shape[0]) else x, randn(2), dynamic=[(randn(3),)])
