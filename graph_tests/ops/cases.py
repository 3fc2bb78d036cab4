"""A case is an op's keyword arguments, with `Blank` where data of any dtype goes. This module fills and runs one."""

import functools
import math
import os
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np
import tensorflow as tf
import torch
from hypothesis import HealthCheck, Phase, settings

import tfops

FLOATS = ["float16", "bfloat16", "float32", "float64"]
HALVES = [np.dtype("float16"), np.dtype(ml_dtypes.bfloat16)]
INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
NUMBERS = ["bool", *INTEGERS, *FLOATS, "complex64", "complex128"]
DTYPES = [*NUMBERS, "string"]

REJECTED = (ValueError, TypeError, IndexError)
FAILED = (*REJECTED, tf.errors.InvalidArgumentError)

seeded = settings(
    max_examples=int(os.environ.get("TFOPS_TEST_EXAMPLES", "30")),
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],  # The cases are small already, and each step of shrinking would trace anew.
    suppress_health_check=list(HealthCheck),
)


@dataclass(frozen=True)
class Blank:
    shape: tuple
    numbers: object = None
    """From a random generator and a count to the values, if not just any will do."""


def data(*shape, numbers=None):
    return Blank(shape, numbers)


def index(*shape, below):
    """Indices in `[0, below)` that are scattered, and repeat only when they must."""
    return (np.arange(math.prod(shape), dtype=np.int32)[::-1] * 7 % below).reshape(shape)


@dataclass
class Entry:
    """All that the tests know about one op."""

    name: str
    oracle: object
    """The op in PyTorch, with the same keyword arguments."""
    strategy: object
    """Draws cases, right and wrong."""
    examples: dict
    """By name, a function from a length to a case. Two lengths must give cases that one graph can serve."""
    bad: list
    """Pairs of a wrong case and the argument that the message must blame."""
    amounts: tuple = ()
    """The arguments that may be fed as tensors."""
    dtypes: list = field(default_factory=lambda: DTYPES)
    takes_num: bool = False
    rounds: object = False
    """Whether the op computes, so that its result may differ from PyTorch's by rounding. Or a function of the case."""
    extremes: bool = True
    """Whether NaN, infinities and subnormal numbers must keep their bits where it does not round."""
    has_gradient: bool = True
    has_right_gradient: object = lambda case: True
    """Whether PyTorch's own gradient is right for a drawn case."""
    draws: float = 1
    """A factor on the number of cases to draw: more for an op with many modes, fewer for ops that share their code."""

    @property
    def dtype(self):
        """The one to use where a test tries only one."""
        return "float32" if "float32" in self.dtypes else self.dtypes[0]

    def is_exact(self, case):
        return not (self.rounds(case) if callable(self.rounds) else self.rounds)

    def filled(self, case, dtype=None):
        return filled(case, dtype or self.dtype, extremes=self.extremes and self.is_exact(case))

    def assert_agrees(self, actual, arguments):
        compare = assert_identical if self.is_exact(arguments) else assert_close
        compare(actual, self.expected(arguments))

    def call(self, **arguments):
        return getattr(tfops, self.name)(**arguments)

    def expected(self, arguments):
        """PyTorch's result. Where it lacks the dtype, it moves the elements' numbers instead."""
        halves = [leaf.dtype for leaf in tf.nest.flatten(arguments) if getattr(leaf, "dtype", None) in HALVES]
        if halves and self.rounds:  # Some of PyTorch's kernels round each step to half precision. We round once.
            full = self.expected(map_arrays(lambda x: x.astype("float32") if x.dtype in HALVES else x, arguments))
            return map_arrays(lambda y: y.astype(halves[0]), full)
        try:
            return tf.nest.map_structure(to_numpy, self.oracle(**map_arrays(to_torch, arguments)))
        except (NotImplementedError, TypeError):
            pool = []

            def number(array):
                first = 1 + sum(map(len, pool))
                pool.append(array.reshape(-1))
                return np.arange(first, first + array.size, dtype=np.float64).reshape(array.shape)

            numbered = {name: map_arrays(number, v) if name in DATA_ARGUMENTS else v for name, v in arguments.items()}
            if "value" in arguments:
                numbered["value"] = number(np.array(arguments["value"], pool[0].dtype)).item()
            moved = self.oracle(**map_arrays(to_torch, numbered))
            values = np.concatenate([np.full(1, b"" if pool[0].dtype == object else 0, pool[0].dtype), *pool])

            def restore(tensor):
                if not tensor.is_floating_point():
                    return tensor.numpy()
                return np.asarray(values[tensor.numpy().astype(int)], values.dtype)

            return tf.nest.map_structure(restore, moved)

    def with_fed_amounts(self, arguments, dtype=np.int32):
        fed = {name for name in self.amounts if isinstance(arguments.get(name), int | list | tuple)}
        fed = {name for name in fed if None not in tf.nest.flatten(arguments[name])}
        return {name: np.array(value, dtype) if name in fed else value for name, value in arguments.items()}

    def as_function(self, arguments, pieces=None):
        """The case as a function of its arrays, and those arrays."""
        leaves = tf.nest.flatten(arguments)
        places = [place for place, leaf in enumerate(leaves) if isinstance(leaf, np.ndarray)]
        extra = {"num": pieces} if self.takes_num and pieces is not None else {}

        def rebuilt(tensors):
            given = dict(zip(places, tensors, strict=True))
            return tf.nest.pack_sequence_as(arguments, [given.get(place, leaf) for place, leaf in enumerate(leaves)])

        def ours(*tensors):
            return self.call(**rebuilt(tensors), **extra)

        def theirs(*tensors):
            return self.oracle(**rebuilt(tensors))

        named = tf.nest.flatten({name: tf.nest.map_structure(lambda _, n=name: n, v) for name, v in arguments.items()})
        arrays = [leaves[place] for place in places]
        unknown = [
            tf.TensorSpec(array.shape if named[place] in self.amounts else [None] * array.ndim, dtype_of(array))
            for place, array in zip(places, arrays, strict=True)
        ]
        return Bound(ours, theirs, arrays, unknown)


DATA_ARGUMENTS = ("input", "tensor", "tensors", "values", "src")


@dataclass
class Bound:
    ours: object
    theirs: object
    arrays: list
    unknown: list
    """Specs of the arrays that leave open every size that may be open."""

    @property
    def known(self):
        return [tf.TensorSpec(array.shape, dtype_of(array)) for array in self.arrays]

    @property
    def tensors(self):
        return [tf.constant(array, dtype_of(array)) for array in self.arrays]

    def traced(self, specs, **options):
        return tf.function(self.ours, autograph=False, **options).get_concrete_function(*specs)


def dtype_of(array):
    return tf.string if array.dtype == object else tf.as_dtype(array.dtype)


def filled(case, dtype, *, extremes=True):
    """The case with its blanks filled. Without `extremes`, with small whole numbers, whose sums are exact."""
    random = np.random.default_rng(0)

    def fill(leaf):
        if not isinstance(leaf, Blank):
            return leaf
        if leaf.numbers:
            return leaf.numbers(random, math.prod(leaf.shape)).astype(dtype).reshape(leaf.shape)
        return np.asarray(values(random, math.prod(leaf.shape), dtype, extremes)).reshape(leaf.shape)

    return tf.nest.map_structure(fill, case)


@functools.cache
def transpose_flushes_bfloat16():
    """Whether the stock node turns subnormal numbers into 0, as oneDNN's does on a CPU with bfloat16 instructions."""
    tiny = np.ones((1, 8, 2, 9, 12), np.uint16).view(ml_dtypes.bfloat16)
    return not tf.transpose(tiny, [0, 2, 3, 4, 1]).numpy().view(np.uint16).all()


def values(random, count, dtype, extremes):
    if dtype == "string":
        return np.array([f"é{number}".encode() for number in random.permutation(count)], object)
    kind = np.dtype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)
    if dtype == "bool":
        return random.random(count) < 0.5
    if kind.kind == "c":
        return values(random, 2 * count, np.finfo(kind).dtype.name, extremes).view(kind)
    if not extremes:
        return (random.permutation(count) + 1).astype(kind)
    if dtype in INTEGERS:
        return random.integers(np.iinfo(kind).min, np.iinfo(kind).max, count, kind, endpoint=True)
    limits = ml_dtypes.finfo(kind)
    special = np.array([-0.0, np.nan, np.inf, -np.inf, limits.max, limits.smallest_subnormal], kind)
    if dtype == "bfloat16" and transpose_flushes_bfloat16():  # A known gap, with its own test in test_spatial.py.
        special[-1] = limits.smallest_normal
    ordinary = random.standard_normal(count).astype(kind)
    return np.where(random.random(count) < 0.3, special[random.integers(0, len(special), count)], ordinary)


def map_arrays(function, nest):
    return tf.nest.map_structure(lambda leaf: function(leaf) if isinstance(leaf, np.ndarray) else leaf, nest)


def to_torch(array):
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16).copy()).view(torch.bfloat16)
    return torch.from_numpy(array.copy()).clone(memory_format=torch.contiguous_format)


def to_numpy(tensor):
    tensor = tensor.detach().resolve_conj()
    if tensor.dtype == torch.bfloat16:
        return tensor.contiguous().view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return tensor.numpy()


def assert_identical(actual, expected):
    """The same pieces, dtypes, shapes and bits."""
    assert isinstance(actual, tuple) == isinstance(expected, tuple)
    for ours, theirs in zip(tf.nest.flatten(actual), tf.nest.flatten(expected), strict=True):
        theirs = np.asarray(theirs)
        ours = np.asarray(ours.numpy() if tf.is_tensor(ours) else ours, object if theirs.dtype == object else None)
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if theirs.dtype == ml_dtypes.bfloat16:  # PyTorch's own gather and scatter rewrite the bits of such a NaN.
            ours, theirs = (np.where(np.isnan(array), array.dtype.type("nan"), array) for array in (ours, theirs))
        same = ours.tolist() == theirs.tolist() if theirs.dtype == object else ours.tobytes() == theirs.tobytes()
        assert same, f"{ours} is not {theirs}"


def assert_close(actual, expected, steps=16):
    """The same dtypes and shapes, and values that differ by so many steps of rounding at the scale of their tensor."""
    for ours, theirs in zip(tf.nest.flatten(actual), tf.nest.flatten(expected), strict=True):
        ours = np.asarray(ours)
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        step = float(ml_dtypes.finfo(theirs.dtype).eps) * (1 if theirs.dtype in HALVES else steps)
        ours, theirs = ours.astype(complex), theirs.astype(complex)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=step * np.abs(theirs[np.isfinite(theirs)]).max(initial=1))
