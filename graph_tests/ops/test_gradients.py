"""Gradients against PyTorch's. Where data is only moved, it is whole numbers, whose sums are exact in any order."""

import numpy as np
import pytest
import tensorflow as tf
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import tfops
from graph_tests.ops.cases import assert_close, data, filled, seeded, to_numpy, to_torch
from graph_tests.ops.catalogue import CATALOGUE, EXAMPLES
from graph_tests.sampling import slow_except

IS_OLDEST = tf.__version__.startswith("2.16.")
NOTHING_GATHERED = "does not start with segment_ids.shape = [0]"


def is_inexact(dtype):
    return dtype.is_floating or dtype.is_complex


class Problem:
    """One case, and the derivatives of `sum(weights * op(x) ** power)` in both libraries."""

    def __init__(self, entry, case, *, fed=False):
        self.is_exact = entry.is_exact(case)
        # Ops that round take float32, because TensorFlow's kernel for resizing serves no other dtype.
        exact_dtype = "float64" if "float64" in entry.dtypes else "complex128"
        arguments = filled(case, exact_dtype if self.is_exact else entry.dtype, extremes=False)
        expected = entry.expected(arguments)
        pieces = len(expected) if isinstance(expected, tuple) else None
        self.bound = entry.as_function(entry.with_fed_amounts(arguments) if fed else arguments, pieces)
        self.places = [place for place, spec in enumerate(self.bound.known) if is_inexact(spec.dtype)]
        self.weights = [self.whole_numbers(y) for y in tf.nest.flatten(expected) if y.dtype.kind in "fc"]

    @staticmethod
    def whole_numbers(like):
        return (np.arange(like.size) % 5 + 1).astype(like.dtype).reshape(like.shape)

    def ours(self, op, tensors, order=1):
        sources = [tensors[place] for place in self.places]
        with tf.GradientTape() as tape:
            tape.watch(sources)
            if order == 1:
                outputs = [y for y in tf.nest.flatten(op(*tensors)) if is_inexact(y.dtype)]
                terms = [y * y * weight for y, weight in zip(outputs, self.weights, strict=True)]
            else:
                terms = [gradient * gradient for gradient in self.ours(op, tensors)]
            loss = tf.add_n([tf.math.real(tf.reduce_sum(term)) for term in terms])
        gradients = tape.gradient(loss, sources, unconnected_gradients="zero")
        assert not any(isinstance(gradient, tf.IndexedSlices) for gradient in gradients)
        return gradients

    def theirs(self, order=1):
        tensors = [to_torch(array) for array in self.bound.arrays]
        sources = [tensors[place].requires_grad_() for place in self.places]
        outputs = [y for y in tf.nest.flatten(self.bound.theirs(*tensors)) if y.is_floating_point() or y.is_complex()]
        terms = [y * y * to_torch(weight) for y, weight in zip(outputs, self.weights, strict=True)]
        for _ in range(order):
            loss = sum(term.sum().real for term in [*terms, *(0 * source for source in sources)])
            gradients = torch.autograd.grad(loss, sources, create_graph=True)
            terms = [gradient * gradient for gradient in gradients]
        return [to_numpy(gradient) for gradient in gradients]

    def assert_equal(self, actual, expected):
        for ours, theirs in zip(actual, expected, strict=True):
            if self.is_exact:
                np.testing.assert_array_equal(ours.numpy(), theirs, strict=True)
            else:
                assert_close(ours, theirs, steps=64)

    def traced(self, specs, order=1, **options):
        function = tf.function(lambda *x: self.ours(self.bound.ours, x, order), autograph=False, **options)
        return function.get_concrete_function(*specs)(*self.bound.tensors)


@pytest.mark.slow(sample=20)
@pytest.mark.parametrize("name", [name for name, entry in CATALOGUE.items() if entry.has_gradient])
@settings(seeded, max_examples=seeded.max_examples // 5)
@given(data=st.data())
def test_traced_gradients_agree_with_pytorch(name, data):
    entry = CATALOGUE[name]
    case, unknown = data.draw(entry.strategy), data.draw(st.booleans())
    try:
        problem = Problem(entry, case, fed=unknown)
        assume(problem.weights and entry.has_right_gradient(case))
        expected = problem.theirs()
    except (RuntimeError, ValueError, IndexError):
        assume(False)
    try:
        actual = problem.traced(problem.bound.unknown if unknown else problem.bound.known)
    except tf.errors.InvalidArgumentError as error:
        assume(not (IS_OLDEST and NOTHING_GATHERED in str(error)))  # The next test holds that known gap.
        raise
    problem.assert_equal(actual, expected)


@pytest.mark.xfail(
    IS_OLDEST, reason="TensorFlow 2.16's own gradient of a gather fails", raises=tf.errors.InvalidArgumentError
)
def test_no_slices_of_an_empty_batch_have_a_gradient():
    problem = Problem(CATALOGUE["index_select"], dict(input=data(0, 2, 3), dim=2, index=np.int32([])))
    problem.assert_equal(problem.traced(problem.bound.unknown), problem.theirs())


@pytest.fixture(params=EXAMPLES)
def problem(request):
    entry, make = EXAMPLES[request.param]
    return Problem(entry, make(4))


@pytest.mark.parametrize(
    "problem", slow_except(EXAMPLES, "pad-reflect", "gather-last_axis", "interpolate-bilinear"), indirect=True
)
def test_eager(problem):
    problem.assert_equal(problem.ours(problem.bound.ours, problem.bound.tensors), problem.theirs())


@pytest.mark.slow(sample=20)
def test_second_order(problem):
    problem.assert_equal(problem.traced(problem.bound.known, order=2), problem.theirs(order=2))


@pytest.mark.slow(sample=20)
def test_under_xla_with_unknown_sizes(problem):
    problem.assert_equal(problem.traced(problem.bound.unknown, jit_compile=True), problem.theirs())


@pytest.mark.slow(sample=20)
def test_after_a_reload(problem, tmp_path):
    tfops.export(problem.bound.ours, tmp_path / "model", *problem.bound.unknown)
    problem.assert_equal(problem.ours(tfops.load(tmp_path / "model"), problem.bound.tensors), problem.theirs())


@pytest.mark.slow(sample=20)
def test_forward_mode(problem):
    bound, places = problem.bound, problem.places
    tangents = [problem.whole_numbers(bound.arrays[place]) for place in places]

    @tf.function(autograph=False)
    def ours(*tensors):
        with tf.autodiff.ForwardAccumulator([tensors[place] for place in places], tangents) as accumulator:
            outputs = [y for y in tf.nest.flatten(bound.ours(*tensors)) if is_inexact(y.dtype)]
        return accumulator.jvp(outputs)

    def theirs(*sources):
        given = dict(zip(places, sources, strict=True))
        outputs = bound.theirs(*(given.get(place, to_torch(array)) for place, array in enumerate(bound.arrays)))
        return tuple(y for y in tf.nest.flatten(outputs) if y.is_floating_point() or y.is_complex())

    sources = tuple(to_torch(bound.arrays[place]) for place in places)
    _, expected = torch.autograd.functional.jvp(theirs, sources, tuple(map(to_torch, tangents)))
    problem.assert_equal(ours(*bound.tensors), list(map(to_numpy, expected)))


@pytest.mark.slow
@pytest.mark.parametrize("example", ["replication_pad2d-rows", "repeat_interleave-counts", "interpolate-bicubic"])
def test_second_order_eagerly_and_after_a_reload(example, tmp_path):
    entry, make = EXAMPLES[example]
    problem = Problem(entry, make(4))
    tfops.export(problem.bound.ours, tmp_path / "model", *problem.bound.unknown)
    for op in (problem.bound.ours, tfops.load(tmp_path / "model")):
        problem.assert_equal(problem.ours(op, problem.bound.tensors, order=2), problem.theirs(order=2))


@pytest.mark.parametrize("example", ["interpolate-nearest_twice", "interpolate-bilinear", "max_pool2d-ceil_mode"])
def test_second_order_eagerly(example):
    entry, make = EXAMPLES[example]
    problem = Problem(entry, make(4))
    problem.assert_equal(problem.ours(problem.bound.ours, problem.bound.tensors, order=2), problem.theirs(order=2))


def test_forward_mode_eagerly():
    x = tf.constant([1.0, 2.0])
    with tf.autodiff.ForwardAccumulator(x, tf.constant([10.0, 20.0])) as accumulator:
        y = tfops.replication_pad1d(x, (2, 1))
    assert accumulator.jvp(y).numpy().tolist() == [10, 10, 10, 20, 20]
    with tf.autodiff.ForwardAccumulator(x, tf.constant([0.0, 4.0])) as accumulator:
        y = tfops.interpolate(x[None, None], 4, mode="linear")
    assert accumulator.jvp(y).numpy().tolist() == [[[0, 1, 3, 4]]]


MANY_COPIES = {
    "one_count": lambda x: tfops.repeat_interleave(x, 4096, 0),
    "counts": lambda x: tfops.repeat_interleave(x, [4096, 4096], 0),
    "replicate": lambda x: tfops.pad(x, (0, 0, 4095, 4095), "replicate"),
    "tile": lambda x: tfops.tile(x, (4096, 1)),
    "index_select": lambda x: tfops.index_select(x, 0, [0, 1] * 4096),
}


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16])
@pytest.mark.parametrize("op", MANY_COPIES)
def test_a_sum_in_half_precision_does_not_stall(op, dtype):
    x = tf.ones([2, 4], dtype)

    def gradient(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = MANY_COPIES[op](x)
        return tape.gradient(y, x)

    assert (gradient(x).numpy() == 4096).all()
    assert (tf.function(gradient)(x).numpy() == 4096).all()


@pytest.mark.parametrize("batch", [None, 0])
def test_an_empty_batch_has_a_gradient(batch):
    @tf.function(input_signature=[tf.TensorSpec([batch, 2, 3, 3])])
    def gradients(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tfops.replication_pad2d(x, 1)
        return tape.gradient(y, x), tf.gradients(y, x)[0]

    assert [gradient.shape for gradient in gradients(tf.zeros([0, 2, 3, 3]))] == [(0, 2, 3, 3)] * 2


SHORTCUTS = {
    "rows": ("pad", dict(input=data(2, 3, 1, 8), pad=(2, 0, 4, 1), mode="replicate", data_format="channels_last")),
    "lone_edge": ("pad", dict(input=data(2, 3, 1), pad=(2, 3), mode="replicate")),
    "mirror": ("pad", dict(input=data(2, 3, 4), pad=(2, 3, 1, 0), mode="reflect")),
    "columns": ("repeat_interleave", dict(input=data(2, 3), repeats=3, dim=1)),
    "roll": ("roll", dict(input=data(3, 8), shifts=(1, 3), dims=(0, 1))),
}


@pytest.mark.slow
@pytest.mark.parametrize("shortcut", SHORTCUTS)
def test_a_tapes_shortcut_composes_and_leaves_the_graph_alone(shortcut):
    name, case = SHORTCUTS[shortcut]
    problem = Problem(CATALOGUE[name], case)
    bound, (x,) = problem.bound, problem.bound.tensors
    problem.assert_equal(problem.traced(bound.unknown, order=2), problem.theirs(order=2))

    @tf.function(input_signature=bound.unknown, autograph=False)
    def derivatives(x):
        with tf.autodiff.ForwardAccumulator(x, x) as accumulator:
            (gradient,) = problem.ours(bound.ours, [x])
        (each,) = tf.vectorized_map(lambda x: problem.ours(bound.ours, [x]), tf.stack([x, x]))
        return accumulator.jvp(gradient), each[1]

    # The loss is quadratic, so its Hessian times x is its gradient.
    problem.assert_equal(derivatives(x), problem.theirs() * 2)
    assert "_gradient_op_type" not in str(derivatives.get_concrete_function().graph.as_graph_def())


@pytest.mark.parametrize("jit_compile", [False, True])
def test_only_the_last_writer_of_a_scatter_gets_a_gradient(jit_compile):
    x, src = tf.ones([3]), tf.constant([5.0, 7.0])
    with tf.GradientTape() as tape:
        tape.watch([x, src])
        y = tf.function(tfops.scatter, jit_compile=jit_compile)(x, 0, tf.constant([1, 1]), src)
    assert y.numpy().tolist() == [1, 7, 1]
    assert [gradient.numpy().tolist() for gradient in tape.gradient(y, [x, src])] == [[1, 0, 1], [0, 1]]
