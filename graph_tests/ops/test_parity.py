"""Every op against eager PyTorch: values, shapes, dtypes, and what is an error."""

import math

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import tfops
from graph_tests.ops.cases import FAILED, REJECTED, data, filled, index, seeded
from graph_tests.ops.catalogue import CATALOGUE, EXAMPLES
from graph_tests.sampling import slow_except

BAD = {f"{entry.name}-{n}": (entry, *bad) for entry in CATALOGUE.values() for n, bad in enumerate(entry.bad)}


def test_every_public_op_has_an_entry():
    assert sorted(CATALOGUE) == sorted(tfops.ops.__all__)


@pytest.mark.parametrize(
    "share", [pytest.param(0.2, id="brief"), pytest.param(1, id="full", marks=pytest.mark.slow(sample=20))]
)
@pytest.mark.parametrize("name", slow_except(CATALOGUE, "pad", "repeat_interleave", "split", "gather", "max_pool2d"))
def test_agrees_with_pytorch(name, share):
    more = settings(seeded, max_examples=math.ceil(share * seeded.max_examples * CATALOGUE[name].draws))
    more(given(drawn=st.data())(agrees_with_pytorch))(name)


def agrees_with_pytorch(name, drawn):
    entry = CATALOGUE[name]
    case = drawn.draw(entry.strategy)
    dtypes = [dtype for dtype in entry.dtypes if dtype != "string" or "value" not in case]
    arguments = entry.filled(case, drawn.draw(st.sampled_from(dtypes)))
    fed = entry.with_fed_amounts(arguments, drawn.draw(st.sampled_from([np.int32, np.int64])))
    try:
        expected = entry.expected(arguments)
    except (RuntimeError, ValueError, IndexError):
        with pytest.raises(REJECTED, match=f"^tfops.{name}: "):
            entry.call(**arguments)
        open_ended = entry.as_function(fed, pieces=1)
        with pytest.raises(FAILED):
            open_ended.traced(open_ended.unknown)(*open_ended.tensors)
        return

    entry.assert_agrees(entry.call(**arguments), arguments)
    pieces = len(expected) if isinstance(expected, tuple) else None
    fixed = entry.as_function(arguments)
    open_ended = entry.as_function(drawn.draw(st.sampled_from([fed, arguments])), pieces)
    entry.assert_agrees(fixed.traced(fixed.known)(*fixed.tensors), arguments)
    entry.assert_agrees(open_ended.traced(open_ended.unknown)(*open_ended.tensors), arguments)


@pytest.mark.parametrize("example", EXAMPLES)
def test_each_example_agrees(example):
    entry, make = EXAMPLES[example]
    arguments = entry.filled(make(4))
    entry.assert_agrees(entry.call(**arguments), arguments)


@pytest.mark.slow(sample=20)
@pytest.mark.parametrize("example", EXAMPLES)
def test_every_dtype_agrees(example):
    entry, make = EXAMPLES[example]
    case = make(4)
    cases = [entry.filled(case, dtype) for dtype in entry.dtypes if dtype != "string" or "value" not in case]
    bound = [entry.as_function(arguments) for arguments in cases]
    all_at_once = tf.function(lambda inputs: [b.ours(*x) for b, x in zip(bound, inputs, strict=True)], autograph=False)
    for actual, arguments in zip(all_at_once([b.tensors for b in bound]), cases, strict=True):
        entry.assert_agrees(actual, arguments)


@pytest.mark.slow(sample=20)
@pytest.mark.parametrize("example", EXAMPLES)
def test_xla_agrees_with_amounts_fed(example):
    entry, make = EXAMPLES[example]
    arguments = entry.filled(make(4))
    expected = entry.expected(arguments)
    bound = entry.as_function(entry.with_fed_amounts(arguments), len(expected))
    entry.assert_agrees(bound.traced(bound.unknown, jit_compile=True)(*bound.tensors), arguments)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["scatter", "scatter_add"])
def test_xla_scatters_every_dtype(name):
    """It has nodes of its own for these two."""
    entry = CATALOGUE[name]
    case = dict(input=data(2, 3), dim=1, index=index(2, 4, below=3), src=data(2, 4))
    cases = [entry.filled(case, dtype) for dtype in entry.dtypes if dtype != "string"]
    bound = [entry.as_function(arguments) for arguments in cases]
    compiled = tf.function(lambda inputs: [b.ours(*x) for b, x in zip(bound, inputs, strict=True)], jit_compile=True)
    for actual, arguments in zip(compiled([b.tensors for b in bound]), cases, strict=True):
        entry.assert_agrees(actual, arguments)


@pytest.mark.slow
@pytest.mark.parametrize("example", EXAMPLES)
def test_what_is_known_of_a_shape_stays_known(example):
    """Whichever sizes are the same for two lengths of the example must be known when only the others are open."""
    entry, make = EXAMPLES[example]
    short, long = (filled(make(n), entry.dtype) for n in (4, 5))
    results = entry.expected(short), entry.expected(long)

    def common(a, b):
        return tf.TensorShape(a.shape).most_specific_compatible_shape(b.shape)

    bound = entry.as_function(short, len(results[0]))
    arrays = zip(bound.known, entry.as_function(long).arrays, strict=True)
    traced = bound.traced([tf.TensorSpec(common(spec, array), spec.dtype) for spec, array in arrays])
    for actual, a, b in zip(*map(tf.nest.flatten, (traced.structured_outputs, *results)), strict=True):
        assert actual.shape.is_compatible_with(a.shape)
        assert actual.shape.is_compatible_with(b.shape)
        if example not in DEPENDS_ON_THE_OPEN_LENGTH:
            assert actual.shape.as_list() == common(a, b).as_list()


DEPENDS_ON_THE_OPEN_LENGTH = {
    "chunk-halves",
    "tensor_split-sections",
    "tensor_split-indices",
    "repeat_interleave-counts",
    "batch_repeat_interleave-longest",
}


@pytest.mark.parametrize("bad", BAD)
def test_a_message_names_the_op_the_argument_and_the_shape(bad):
    entry, case, argument = BAD[bad]
    arguments = filled(case, "float32")
    with pytest.raises((RuntimeError, ValueError, IndexError, TypeError)):
        entry.expected(arguments)
    with pytest.raises(REJECTED) as raised:
        entry.call(**arguments)
    problem, given = str(raised.value).split(". Got ")
    first = tf.nest.flatten(next(iter(arguments.values())))[0]
    assert problem.startswith(f"tfops.{entry.name}: ")
    assert f"`{argument}`" in problem
    assert f"{argument}=" in given
    assert f"shape {first.shape}" in given


@pytest.mark.slow(sample=20)
@pytest.mark.parametrize("bad", BAD)
def test_what_only_run_time_shows_fails_then(bad):
    entry, case, _ = BAD[bad]
    bound = entry.as_function(entry.with_fed_amounts(filled(case, "float32")), pieces=1)
    with pytest.raises(FAILED, match=entry.name):
        bound.traced(bound.unknown)(*bound.tensors)
    try:
        result = bound.traced(bound.unknown, jit_compile=True)(*bound.tensors)
    except FAILED:
        return
    assert {"index", "indices", "start"} & set(case), "XLA must refuse all that decides a shape"
    assert np.isnan(result).all()
