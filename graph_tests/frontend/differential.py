"""Convert random modules on one example, and compare them with PyTorch on other inputs.

Nothing is checked during the conversion, so that no fault can hide behind a refusal.
"""

import argparse
import collections
import multiprocessing
import sys
import tempfile
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tensorflow as tf
import torch
from torch.overrides import TorchFunctionMode

import tfops
from graph_tests.frontend.random_modules import EVERY_STEP, Recipe, inputs
from graph_tests.shipping.standalone import load_alone

PLACES = ("tensorflow", "xla", "m.tflite", "m.onnx", "m.xml")
CALLS = [("signed", 2, 6), ("ties", 3, 7), ("wide", 1, 13), ("ties", 2, 1), ("signed", 1, 150), ("not finite", 2, 5)]
STEPS = 6
MATCH, REFUSED, WRONG, CRASH = "match", "refused", "wrong", "crash"


@dataclass(frozen=True)
class Outcome:
    place: str
    status: str
    detail: str = ""


class Jitter(TorchFunctionMode):
    """Moves each float that is not round by a few roundings, to see which results another order of sums could move."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if function is torch.nn.functional.interpolate and "linear" in kwargs["mode"] and result.is_floating_point():
            # It also rounds the positions that it reads at, which no change in its result would show.
            result = function(args[0].double(), *args[1:], **kwargs).to(result.dtype)
        if not (torch.is_tensor(result) and result.is_floating_point()) or result._base is not None:
            return result
        is_round = (result * 256).frac() == 0
        return torch.where(is_round, result, result * (1 + 1e-6 * torch.randn(result.shape)))


def in_pytorch(module, call):
    """For each step its value, and how far rounding can move it. None if PyTorch refuses the call."""
    # oneDNN's GELU of an infinity is NaN, and that of PyTorch's own kernel is not.
    with torch.no_grad(), torch.random.fork_rng(), torch.backends.mkldnn.flags(False, allow_tf32=None):
        torch.manual_seed(0)
        try:
            right = module(**call)
        except (RuntimeError, ValueError, IndexError):
            return None
        with Jitter():
            moved = [module(**call) for _ in range(12)]
    spreads = {name: torch.stack([distance(one[name], x) for one in moved]).amax(0) for name, x in right.items()}
    return {name: (x, spreads[name]) for name, x in right.items()}


def distance(first, second):
    is_same = (first == second) | (first.isnan() & second.isnan())
    return torch.where(is_same, 0, (first.double() - second.double()).abs().nan_to_num(torch.inf, torch.inf))


def first_fault(expected, actual, is_file):
    """The first step that is wrong. The comparison ends at one that rounding has changed by a jump."""
    for name, (right, spread) in expected.items():
        found = torch.from_numpy(np.array(actual[name]))
        if (found.dtype, found.shape) != (right.dtype, right.shape):
            return f"{name} is {found.dtype} {list(found.shape)}, not {right.dtype} {list(right.shape)}"
        if is_file and right.isnan().any():  # What a file does with PyTorch's own NaN is not promised.
            return None
        errors, allowed = distance(found, right), torch.zeros(right.shape)
        if right.is_floating_point():
            finite = right.nan_to_num(0, 0, 0).abs()
            allowed = 5e-5 * (finite + finite.median()) + 1e-6
        is_wrong = errors > allowed + 4 * torch.maximum(spread, spread.median())
        if is_wrong.any():
            at = tuple(is_wrong.nonzero()[0].tolist())
            return f"{name}{list(at)} is {found[at].item()}, not {right[at].item()} ({int(is_wrong.sum())} are wrong)"
        if (errors > 50 * allowed).any():
            return None
    return None


def runner(model, place, folder):
    if place == "tensorflow":
        return lambda call: model(**call)
    if place == "xla":
        return tf.function(lambda call: model(**call), jit_compile=True)
    tfops.convert(model, folder / place, check=False, locate=False)
    return load_alone(folder / place)


def compare(recipe, places, folder):
    """An outcome for each place. A refusal is no fault, whether of the module or of one call."""
    module = recipe.module()
    try:
        model = tfops.from_torch(module, *inputs("plain", 2, 6, recipe.seed).values(), dynamic=True, check=False)
    except tfops.ConversionError as error:
        return [Outcome(place, REFUSED, str(error)) for place in places]
    calls = {call: inputs(*call, recipe.seed + 1) for call in CALLS}
    answers = {call: answer for call, arrays in calls.items() if (answer := in_pytorch(module, arrays))}

    def outcome_in(place):
        is_file, refusals = "." in place, []
        try:
            run = runner(model, place, folder)
        except Exception as error:
            return Outcome(place, REFUSED, str(error))
        for call, expected in answers.items():
            if is_file and call[0] == "not finite":
                continue
            try:
                actual = run({name: x.numpy() for name, x in calls[call].items()})
            except Exception as error:
                refusals.append(f"{call}: {error}")
                continue
            if fault := first_fault(expected, actual, is_file):
                return Outcome(place, WRONG, f"{call}: {fault}")
        return Outcome(place, REFUSED, refusals[0]) if refusals else Outcome(place, MATCH)

    return list(map(outcome_in, places))


def _outcomes(recipe, places):
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        return compare(recipe, places, Path(folder))


class Worker(threading.local):
    """A process for each thread, so that a runtime that crashes costs one module only."""

    pool = None

    def outcomes(self, recipe, places):
        # TensorFlow keeps some memory for each graph, so the process is replaced now and then.
        self.pool = self.pool or ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=150)
        try:
            return self.pool.submit(_outcomes, recipe, places).result()
        except BrokenProcessPool:
            self.pool = None
        if len(places) == 1:
            return [Outcome(places[0], CRASH)]
        return [outcome for place in places for outcome in self.outcomes(recipe, [place])]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int, nargs="?", default=0, help="the first seed")
    parser.add_argument("count", type=int, nargs="?", default=2000)
    parser.add_argument("--places", nargs="+", choices=PLACES, default=PLACES)
    parser.add_argument("--each-step", action="store_true", help="try each step by itself instead")
    parser.add_argument("--refusals", action="store_true", help="print those too")
    options = parser.parse_args()
    seeds, counts, worker = range(options.first, options.first + options.count), collections.Counter(), Worker()
    if options.each_step:
        recipes = [Recipe.of_one_step(number) for number in seeds if number < len(EVERY_STEP)]
    else:
        recipes = [Recipe.draw(seed, STEPS) for seed in seeds]
    with ThreadPoolExecutor(2) as threads:
        found = threads.map(lambda recipe: worker.outcomes(recipe, options.places), recipes)
        for recipe, outcomes in zip(recipes, found, strict=True):
            counts.update((outcome.place, outcome.status) for outcome in outcomes)
            shown = [one for one in outcomes if one.status != MATCH and (options.refusals or one.status != REFUSED)]
            for one in shown:
                print(f"seed {recipe.seed}, {one.place}, {one.status}: {' '.join(one.detail.split()):.400}")
            if shown:
                print(recipe.source, flush=True)
    for place in options.places:
        print(place, {status: counts[place, status] for status in (MATCH, REFUSED, WRONG, CRASH)})
    return any(status in (WRONG, CRASH) for _, status in counts)


if __name__ == "__main__":
    sys.exit(main())
