"""The search, on made-up layers whose noises add up."""

import math

import numpy as np
import pytest

from tfops.shipping.quantizing.search import Verdict, find
from tfops.targets.litert.quantizing.plans import Precision

INT8, INT16, DYNAMIC, FLOAT32 = Precision.INT8, Precision.INT16, Precision.DYNAMIC, Precision.FLOAT32


class Layers:
    def __init__(self, noises, allowed, *, margin=0.0, is_late=False, by_metric=False):
        """Each of `noises` is by precision."""
        self.noises, self.allowed, self.margin, self.by_metric = noises, allowed, margin, by_metric
        self.ladders = [tuple(one) for one in noises]
        self.is_late = lambda: is_late
        self.verdicts = self.trials = 0

    def noise(self, plan, chosen=None):
        return sum(self.noises[n][plan[n]] for n in (range(len(plan)) if chosen is None else chosen))

    def judge(self, plan):
        self.verdicts += 1
        spare = 10 * math.log10(self.allowed / max(self.noise(plan), 1e-30))
        return Verdict(spare >= 0, None if self.by_metric else spare - self.margin, score=spare, worst_calls=[0])

    def focus(self, verdict, *, only_if_new):
        return not only_if_new

    def harm(self, plan, chosen):
        self.trials += 1
        return self.noise(plan, chosen)


def raised(plan):
    return {number: precision for number, precision in enumerate(plan) if precision != INT8}


def test_a_plan_that_is_good_enough_costs_one_verdict():
    layers = Layers([{INT8: 1, FLOAT32: 0}] * 9, allowed=10)
    assert not raised(find(layers.ladders, layers))
    assert (layers.verdicts, layers.trials) == (1, 0)


@pytest.mark.parametrize("by_metric", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_as_few_layers_are_raised_as_can_be(seed, by_metric):
    noises = np.random.default_rng(seed).lognormal(0, 2.5, 200)
    layers = Layers([{INT8: noise, FLOAT32: 0} for noise in noises], noises.sum() / 5, by_metric=by_metric)
    fewest = np.count_nonzero(np.cumsum(np.sort(noises)) > layers.allowed)
    assert set(raised(find(layers.ladders, layers))) == set(np.argsort(-noises)[:fewest])
    assert layers.verdicts < 25


def test_a_few_harmful_layers_among_many_are_found_without_trying_each():
    layers = Layers([{INT8: 100 if n in (7, 311) else 0.01, FLOAT32: 0} for n in range(400)], allowed=5)
    assert set(raised(find(layers.ladders, layers))) == {7, 311}
    assert layers.trials < 80


def test_a_layer_passes_over_a_precision_that_does_not_help_it():
    noises = [{INT8: 50, DYNAMIC: 1, FLOAT32: 0}, {INT8: 50, DYNAMIC: 49, FLOAT32: 0}, {INT8: 1, FLOAT32: 0}]
    layers = Layers(noises, allowed=3)
    assert raised(find(layers.ladders, layers)) == {0: DYNAMIC, 1: FLOAT32}


def test_the_margin_is_kept_where_it_can_be_and_neared_where_it_cannot():
    layers = Layers([{INT8: 4, FLOAT32: 0}, {INT8: 1, FLOAT32: 0}], allowed=6, margin=3)
    assert raised(find(layers.ladders, layers)) == {0: FLOAT32}
    layers = Layers([{INT8: 5.5, INT16: 4}, {INT8: 0.2, INT16: 0.1}], allowed=6, margin=3)
    assert raised(find(layers.ladders, layers)) == {0: INT16}


def test_a_demand_that_cannot_be_met_gives_the_best_plan_at_once():
    layers = Layers([{INT8: 9, INT16: 2}] * 30, allowed=1)
    assert set(find(layers.ladders, layers)) == {INT16}
    assert (layers.verdicts, layers.trials) == (2, 0)


def test_a_search_that_is_late_still_meets_the_demand_and_soon():
    noises = np.random.default_rng(0).lognormal(0, 2, 400)
    layers = Layers([{INT8: n, DYNAMIC: n / 1.5, FLOAT32: 0} for n in noises], noises.sum() / 20, is_late=True)
    plan = find(layers.ladders, layers)
    assert layers.noise(plan) <= layers.allowed
    assert INT8 in plan or DYNAMIC in plan
    assert layers.trials <= 40
    assert layers.verdicts <= 10
