"""Scopes for checks that a caller opens, and what each policy checks."""

import contextlib
import doctest

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfops
from graph_tests.ops.cases import FAILED, filled
from graph_tests.ops.catalogue import EXAMPLES
from tfops._internals import keras_mask
from tfops.core.checks import Policy, check, checking
from tfops.core.sizes import sizes_of


def trusting(function):
    def trusted(*inputs):
        with checking("lowering", policy=Policy.TRUST_SIZES):
            return function(*inputs)

    return trusted


def traced(function, *specs, **options):
    return tf.function(function, autograph=False, **options).get_concrete_function(*specs)


def nodes(function, *specs):
    plumbing = ("Placeholder", "Const", "Identity", "NoOp")
    return [node.type for node in traced(function, *specs).graph.get_operations() if node.type not in plumbing]


def test_a_caller_checks_in_a_scope_of_its_own():
    def even(x):
        with checking("model.pairs", {"x": x}) as scope:
            check(sizes_of(x)[0] % 2 == 0, "the length must be even")
            return scope.trapped(x + 1)

    with pytest.raises(ValueError, match=r"^model.pairs: the length must be even. Got x=<float32 of shape \(3,\)>.$"):
        even(tf.ones([3]))
    open_ended = traced(even, tf.TensorSpec([None]))
    assert open_ended(tf.ones([2])).numpy().tolist() == [2, 2]
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"model\.pairs: the length must be even"):
        open_ended(tf.ones([3]))


def test_a_check_outside_any_scope_says_so():
    with pytest.raises(RuntimeError, match="needs a scope"):
        check(False, "anything")


def test_a_policy_ends_with_its_scope_and_an_inner_one_can_replace_it():
    def narrow(x):
        return tfops.narrow(x, 0, 0, 2)

    def after_a_scope(x):
        trusting(narrow)(x)
        return narrow(x)

    def within(x):
        with checking("careful", policy=Policy.CHECK_ALL):
            return narrow(x)

    spec = tf.TensorSpec([None])
    assert "Assert" not in nodes(trusting(narrow), spec)
    assert "Assert" in nodes(after_a_scope, spec)
    assert "Assert" in nodes(trusting(within), spec)


def test_inside_a_scope_an_op_leaves_masks_alone():
    steps = keras.layers.Embedding(3, 2, mask_zero=True)(tf.constant([[1, 0]]))
    assert keras_mask(tfops.roll(steps, 1, 1)) is not None
    assert keras_mask(trusting(tfops.roll)(steps, 1, 1)) is None


@pytest.mark.slow
@pytest.mark.parametrize("example", EXAMPLES)
def test_trusted_sizes_give_the_same_result_and_only_data_is_checked(example):
    entry, make = EXAMPLES[example]
    arguments = filled(make(4), entry.dtype, extremes=False)
    bound = entry.as_function(arguments, len(entry.expected(arguments)))
    concrete = traced(trusting(bound.ours), *bound.unknown)
    entry.assert_agrees(concrete(*bound.tensors), arguments)
    looks_for_infinity = example == "interpolate-bilinear"
    has_data_to_check = {"index", "indices", "repeats", "boxes"} & set(arguments) or entry.name == "istft"
    if not (has_data_to_check or looks_for_infinity):
        assert "Assert" not in {node.type for node in concrete.graph.get_operations()}


def test_a_trusted_expand_is_the_stock_node_and_its_sizes():
    def expand(x, batch):
        return tfops.expand(x, batch, -1, -1)

    specs = tf.TensorSpec([1, 1, 8]), tf.TensorSpec([], tf.int32)
    assert nodes(trusting(expand), *specs) == ["Less", "SelectV2", "Pack", "BroadcastTo"]


def test_a_trusted_index_select_is_one_gather_if_its_indices_are_proved():
    def reverse(x, index):
        with checking("lowering", policy=Policy.TRUST_SIZES) as scope:
            return tfops.index_select(x, 1, scope.trust_indices(index))

    assert nodes(reverse, tf.TensorSpec([None] * 3), tf.TensorSpec([None], tf.int32)) == ["GatherV2"]
    constant = trusting(lambda x: tfops.index_select(x, 1, np.int32([2, 0])))
    assert nodes(constant, tf.TensorSpec([None, 3, None])) == ["GatherV2"]


WRONG_DATA = {
    "index_select": (lambda x, index: tfops.index_select(x, 0, index), [-1]),
    "gather": (lambda x, index: tfops.gather(x, 0, index), [3]),
    "scatter": (lambda x, index: tfops.scatter(x, 0, index, x), [3]),
    "scatter_add": (lambda x, index: tfops.scatter_add(x, 0, index, x), [2**32]),
    "counts": (tfops.repeat_interleave, [2, -1, 1]),
    "count": (lambda x, counts: tfops.repeat_interleave(x, counts[0]), [2**32 + 1]),
    "total": (lambda x, counts: tfops.repeat_interleave(x, counts, output_size=3), [1, 1, 2]),
    "rows": (lambda x, counts: tfops.batch_repeat_interleave(x[None], counts[None])[0], [2, -1, 1]),
    "start": (lambda x, start: tfops.narrow(x, 0, start[0], 2), [2**32]),
}


@pytest.mark.parametrize("case", WRONG_DATA)
def test_data_is_checked_where_sizes_are_trusted(case):
    function, wrong = WRONG_DATA[case]
    inputs, specs = (
        (tf.ones([3]), tf.constant(wrong, tf.int64)),
        (tf.TensorSpec([None]), tf.TensorSpec([None], tf.int64)),
    )
    with pytest.raises((ValueError, IndexError), match=r"^tfops\."):
        trusting(function)(*inputs)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"tfops\."):
        traced(trusting(function), *specs)(*inputs)
    traced_before = traced(trusting(function), *specs)
    for callee in (trusting(function), lambda x, data: traced_before(x, data)):
        with contextlib.suppress(*FAILED):
            assert np.isnan(traced(callee, *specs, jit_compile=True)(*inputs)).all()


def test_the_example_of_checking_runs():
    names = {"check": check, "checking": checking}
    example = doctest.DocTestParser().get_doctest(checking.__doc__, names, "checking", None, None)
    assert example.examples
    assert doctest.DocTestRunner().run(example).failed == 0
