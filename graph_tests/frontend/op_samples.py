"""Convert PyTorch's own samples of its ops (`op_db`), with `check=False`, and compare each with eager PyTorch."""

import functools
import itertools
import random
import warnings
from dataclasses import dataclass

import numpy as np
import tensorflow as tf
import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

import tfops

DTYPES = (torch.float32, torch.int64, torch.uint8, torch.bool)
MATCH, REFUSED, WRONG, NOT_CAPTURED = "match", "refused", "wrong", "not captured"

# What these return is not defined by their inputs.
UNDEFINED = ("empty", "new_empty", "resize_", "resize_as_")
# Which of several equal values these point to is not defined, so the position is replaced by the value there.
BREAK_TIES_FREELY = ("topk", "kthvalue", "median", "nanmedian")


@dataclass(frozen=True)
class Outcome:
    status: str
    detail: str = ""


@functools.cache
def entries():
    """By name, those with float32 on a CPU. Importing them takes seconds, and sets flags in PyTorch."""
    from torch.testing._internal.common_methods_invocations import op_db

    return {op.full_name: op for op in op_db if torch.float32 in op.supported_dtypes("cpu")}


class RandomWatch(TorchDispatchMode):
    is_random = False

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        before = torch.get_rng_state()
        result = op(*args, **kwargs or {})
        self.is_random |= not torch.equal(before, torch.get_rng_state())
        return result


@dataclass
class Call:
    """A sample, with its tensors apart from its other arguments."""

    entry: object
    sample: object

    def __post_init__(self):
        self.leaves, self.spec = pytree.tree_flatten((self.sample.input, self.sample.args, self.sample.kwargs))
        self.tensors = [x.detach().clone() for x in self.leaves if torch.is_tensor(x)]

    def __call__(self, tensors):
        given = iter(tensors)
        leaves = [next(given).clone() if torch.is_tensor(x) else x for x in self.leaves]
        first, args, kwargs = self.spec.unflatten(leaves)
        result = self.entry.op(first, *args, **kwargs)
        if self.entry.name in BREAK_TIES_FREELY and isinstance(result, tuple) and first.ndim:
            positions = args[1:] if self.entry.name in ("topk", "kthvalue") else args
            dim = positions[0] if positions else kwargs.get("dim", -1)
            index = result[1] if result[1].ndim == first.ndim else result[1].unsqueeze(dim)
            return [result[0], first.gather(dim, index)]
        return pytree.tree_leaves(result)


def calls_of(entry, dtype, most, seed):
    """Up to so many of the samples that run in PyTorch, have dense tensors and draw no random numbers."""
    if entry.name.startswith(UNDEFINED) or dtype not in entry.supported_dtypes("cpu"):
        return []
    samples = list(itertools.islice(entry.sample_inputs("cpu", dtype, requires_grad=False), 500))
    random.Random(seed).shuffle(samples)
    calls = []
    for sample in samples:
        call = Call(entry, sample)
        try:
            with RandomWatch() as watch:
                results = call(call.tensors)
        except Exception:
            continue
        tensors = [x for x in (*call.tensors, *results) if torch.is_tensor(x)]
        if not watch.is_random and all(x.layout == torch.strided for x in tensors):
            calls.append(call)
        if len(calls) == most:
            break
    return calls


def try_entry(name, dtype, most=12, seed=0):
    """One outcome for each sample tried."""
    with warnings.catch_warnings(action="ignore"):
        return try_calls(calls_of(entries()[name], dtype, most, seed))


def try_calls(calls):
    """All in one conversion, which is much quicker; and if that fails, in halves."""
    if not calls:
        return []
    inputs = [call.tensors for call in calls]

    def together(inputs):
        return [call(tensors) for call, tensors in zip(calls, inputs, strict=True)]

    try:
        actual = tfops.from_torch(together, inputs, check=False)(inputs)
    except (tfops.ConversionError, tf.errors.OpError) as error:
        if len(calls) > 1:
            return try_calls(calls[::2]) + try_calls(calls[1::2])
        return [outcome_of(error)]
    return [judge(call, results) for call, results in zip(calls, actual, strict=True)]


def outcome_of(error):
    not_captured = str(error).startswith(("torch.export could not", "the module returns no tensor"))
    return Outcome(NOT_CAPTURED if not_captured else REFUSED, str(error))


def judge(call, results):
    try:
        for right, found in zip(call(call.tensors), results, strict=True):
            assert_close(found, right)
    except AssertionError as error:
        return Outcome(WRONG, f"{call.sample.summary()}\n{error}")
    return Outcome(MATCH)


def assert_close(found, right):
    if right is None:
        assert found is None
        return
    found = np.asarray(found.numpy() if tf.is_tensor(found) else found)
    if torch.is_tensor(right):
        assert found.dtype.name == str(right.dtype).removeprefix("torch."), f"{found.dtype} for {right.dtype}"
        if right.dtype == torch.bfloat16:
            right, found = right.float(), found.astype(np.float32)
        right = right.numpy(force=True)
    right = np.asarray(right)
    assert found.shape == right.shape, f"shape {found.shape} for {right.shape}"
    if right.dtype.kind in "fc":
        finite = np.abs(right[np.isfinite(right)])
        scale = float(np.median(finite)) if finite.size else 0.0
        np.testing.assert_allclose(found, right, rtol=1e-4, atol=1e-5 * max(scale, 1))
    else:
        np.testing.assert_array_equal(found, right)


def verdict(outcomes):
    """That of an entry: it matches only if every sample that can be captured does."""
    statuses = {outcome.status for outcome in outcomes}
    return next((status for status in (WRONG, REFUSED, MATCH) if status in statuses), NOT_CAPTURED)


def brief_verdicts(name, number):
    """In float32 and in the other dtype that the number picks, on the first few of the samples that the sweep tries."""
    in_floats = try_entry(name, DTYPES[0], 4)
    if verdict(in_floats) == NOT_CAPTURED:  # Later samples may be.
        in_floats = try_entry(name, DTYPES[0], 20)
    return verdict(in_floats), verdict(try_entry(name, DTYPES[1 + number % 3], 2))
