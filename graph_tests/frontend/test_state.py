"""What a module holds, reaches and changes: it is converted or refused, and the module is left as it was."""

import collections
import copy
import functools
import queue
import random

import numpy as np
import pytest
import torch
from torch import nn

import tfops
from graph_tests.frontend.comparing import assert_same, in_pytorch, randn

X = randn(4, 3)


class Holding(nn.Module):
    """A module made of a function of itself and its input, and of buffers and attributes."""

    def __init__(self, step, buffers=None, **attributes):
        super().__init__()
        self.step = step
        for name, value in (buffers or {}).items():
            self.register_buffer(name, value.clone())
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, x):
        return self.step(self, x)


def failure(module, *inputs, **options):
    with pytest.raises(tfops.ConversionError) as raised:
        tfops.from_torch(module, *inputs, **options)
    return str(raised.value)


@pytest.mark.parametrize("name", ["mean", "sub", "x"])
def test_a_weight_may_have_the_name_of_a_result_or_an_input(name):
    module = Holding(lambda self, x: x.mean(0) - getattr(self, name), {name: torch.tensor([10.0, 20, 30])})
    assert tfops.from_torch(module, torch.ones(2, 3))(np.ones((2, 3), np.float32)).numpy().tolist() == [-9, -19, -29]


def block():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Dropout())


def through_a_cache(inner):
    get = functools.cache(lambda: inner)
    return lambda x: get()(x)


WAYS = {
    "partial": lambda inner: functools.partial(lambda module, x: module(x), inner),
    "list": lambda inner: Holding(lambda self, x: self.parts[0](x), parts=[inner]),
    "dict of tuples": lambda inner: Holding(lambda self, x: self.parts["a"][0](x), parts={"a": (inner,)}),
    "comprehension": lambda inner: lambda x: sum([inner(x) for _ in range(1)]),
    "bound method": lambda inner: Holding(lambda self, x: self.run(x), run=inner.forward),
    "cache": through_a_cache,
}


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS)
def test_a_module_is_found_however_it_is_reached(way):
    inner = block()
    before = copy.deepcopy(inner)
    model = tfops.from_torch(WAYS[way](inner), X)
    assert len(model.trainable_weights) == 4
    assert inner.training
    assert_same(dict(inner.state_dict()), dict(before.state_dict()), 0)
    assert_same(model(randn(4, 3, seed=1)), in_pytorch(before.eval(), randn(4, 3, seed=1)))


def test_a_failed_call_leaves_a_hidden_module_as_it_was():
    inner = block()
    module = Holding(lambda self, x: self.parts[0](x).view(7), parts=[inner])
    assert "fails in PyTorch" in failure(module, X, training=True)
    assert inner.training
    assert_same(dict(inner.state_dict()), dict(block().state_dict()), 0)


def peak_through_data(self, x):
    self.peak.data = torch.maximum(self.peak, x.abs())
    return x / self.peak


def total_by_assignment(self, x):
    self.peak = self.peak + x
    return self.peak * 2


def in_place_through_data(self, x):
    self.peak.data.add_(x)
    return self.peak * 2


@pytest.mark.parametrize("step", [peak_through_data, total_by_assignment, in_place_through_data])
def test_a_buffer_is_carried_from_call_to_call(step):
    module = Holding(step, {"peak": torch.zeros(4, 3)})
    model = tfops.from_torch(module, X)
    assert not module.peak.any()
    for seed in range(3):
        assert_same(model(randn(4, 3, seed=seed)), in_pytorch(module, randn(4, 3, seed=seed)))


def growing(self, x):
    self.seen = torch.cat([self.seen, x])
    return self.seen.mean(0)


def moving_average(self, x):
    self.average = x if self.average is None else 0.9 * self.average + 0.1 * x
    return self.average + 0


def counting_beside_a_draw(self, x):
    torch.rand([])
    self.calls += 1
    return x * self.calls


def late_switch(self, x):
    self.calls += 1
    return x * 2 if self.calls > 1000 else x + 0


def delayed(self, x):
    self.history.append(x)
    return self.history[0] + 0


def seeded(self, x):
    torch.manual_seed(0)
    return x + torch.randn(3)


REFUSED = {
    "a buffer that grows": (lambda: Holding(growing, {"seen": torch.zeros(0, 3)}), "seen|buffers"),
    "an attribute that starts as None": (lambda: Holding(moving_average, average=None), "buffers"),
    "a counter beside a draw": (lambda: Holding(counting_beside_a_draw, calls=0), "buffers"),
    "a counter that matters late": (lambda: Holding(late_switch, calls=0), "changes calls"),
    "a deque that is read": (lambda: Holding(delayed, history=collections.deque(maxlen=3)), "buffers"),
    "a seed of its own": (lambda: Holding(seeded), "seeds PyTorch's random generator"),
    "Python's random numbers": (lambda: Holding(lambda _, x: x * 2 if random.random() < 1e-9 else x + 0), "random"),
    "NumPy's random numbers": (lambda: Holding(lambda _, x: x * np.random.rand()), "buffers|random"),
    "a change of its input": (lambda: Holding(lambda _, x: x.add_(1) * 2), "changes its input x in place"),
    "a change of a view of its input": (lambda: Holding(lambda _, x: x[0].relu_() * 2), "changes its input x"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_no_capture_holds_is_refused_and_nothing_is_changed(case):
    make, cause = REFUSED[case]
    module, x, random_state = make(), X.abs(), torch.get_rng_state()
    with pytest.raises(tfops.ConversionError, match=cause):
        tfops.from_torch(module, x)
    fresh = make()
    for name in ("calls", "average", "history"):
        assert getattr(module, name, None) == getattr(fresh, name, None)
    assert_same(dict(module.state_dict()), dict(fresh.state_dict()), 0)
    assert torch.equal(torch.get_rng_state(), random_state)
    assert torch.equal(x, X.abs())


def test_a_record_that_no_result_depends_on_is_no_obstacle():
    def logging(self, x):
        self.history.append(x)
        self.calls += 1
        self.last = x.sin()
        return self.last * 2

    module = Holding(logging, history=collections.deque(maxlen=3), calls=0, last=None)
    assert_same(tfops.from_torch(module, X)(X + 1), (X + 1).sin() * 2)
    assert (list(module.history), module.calls, module.last) == ([], 0, None)


def test_a_draw_exempts_only_the_outputs_that_depend_on_it():
    def function(x):
        return x + torch.randn_like(x), x * (2 if torch.compiler.is_exporting() else 3)

    assert "output[1]" in failure(function, X)
    assert_same(tfops.from_torch(lambda x: (x + torch.randn_like(x), x * 3), X)(X)[1], X * 3)


def test_an_example_of_zeros_does_not_hide_a_wrong_lowering():
    assert "tanh" in failure(torch.tanh, torch.zeros(3), lowerings={"aten.tanh.default": lambda x: 7 * x})


def test_a_branch_on_the_type_of_a_size_is_refused():
    assert "whether a size is an int" in failure(
        lambda x: x * (2 if isinstance(x.shape[0], int) else 3), X, dynamic=True
    )


def test_a_copy_that_is_a_view_at_another_size_is_one_there():
    def function(x):
        y = x * 2
        y.t().contiguous().add_(1)
        return y

    model = tfops.from_torch(function, randn(2, 3), dynamic=[randn(4, 3)])
    for x in (randn(5, 3), randn(1, 3)):
        assert_same(model(x), function(x))


@pytest.mark.slow
def test_rounding_after_a_recurrent_layer_is_measured():
    torch.manual_seed(0)
    gru = nn.GRU(3, 8)

    def function(x):
        return nn.functional.layer_norm(gru(x)[0] + 100, [8])

    assert_same(tfops.from_torch(function, X)(X * 2), in_pytorch(function, X * 2), 1e-3)


@pytest.mark.parametrize("length", [2, 4, 6, 9])
def test_a_slice_from_an_unknown_length(length):
    def last_six(x):
        return x[x.shape[0] - 6 :]

    assert_same(tfops.from_torch(last_six, randn(8), dynamic=[randn(11)])(randn(length)), last_six(randn(length)))


def logging_now_and_then(self, x):
    self.calls += 1
    self.sizes.append(len(x))
    if len(self.sizes) > 100:
        self.sizes.pop(0)
    if self.calls % 100 == 0:
        print(self.calls, x.mean())
    return 2 * x


def clipping_later(self, x):
    self.calls += 1
    return x.clamp(-100, 100) if self.calls > 1000 else x * 1


def test_a_branch_on_a_counter_is_refused_only_if_it_changes_how_the_result_is_computed(capsys):
    module = Holding(logging_now_and_then, calls=0, sizes=[])
    assert_same(tfops.from_torch(module, X)(X), (2 * X).numpy())
    assert (module.calls, module.sizes, capsys.readouterr().out) == (0, [], "")
    with pytest.raises(tfops.ConversionError, match="each call changes calls"):
        tfops.from_torch(Holding(clipping_later, calls=0), X)


def test_the_containers_of_the_standard_library_are_put_back():
    def keeping(self, x):
        self.waiting.put(x)
        self.seen.append(x)
        self.counts["calls"] += 1
        return 2 * x

    held = {"waiting": queue.Queue(), "seen": collections.UserList(), "counts": collections.UserDict(calls=0)}
    tfops.from_torch(Holding(keeping, **held), X)
    assert (held["waiting"].empty(), held["seen"], held["counts"]) == (True, [], {"calls": 0})


def test_a_delay_line_in_a_queue_is_refused():
    def delayed(self, x):
        self.waiting.put(x)
        return self.waiting.get() if self.waiting.qsize() > 30 else x

    with pytest.raises(tfops.ConversionError, match="each call changes waiting"):
        tfops.from_torch(Holding(delayed, waiting=queue.Queue()), X)


def test_the_largest_size_so_far_is_refused_only_if_the_result_depends_on_it():
    def scaled(self, x):
        self.longest = max(self.longest, x.shape[0])
        return x / self.longest if self.divides else x + 1

    with pytest.raises(tfops.ConversionError, match="each call changes longest"):
        tfops.from_torch(Holding(scaled, longest=10**6, divides=True), X, dynamic=[(X[:2],)])
    model = tfops.from_torch(Holding(scaled, longest=10**6, divides=False), X, dynamic=[(X[:2],)])
    assert_same(model(X), (X + 1).numpy())


def test_a_branch_on_a_value_that_hides_from_the_export_is_refused():
    def normalized(x):
        return x / 255 if not torch.compiler.is_exporting() and x.max() > 10 else x * 1

    with pytest.raises(tfops.ConversionError, match="1000 times as large"):
        tfops.from_torch(normalized, X)


def without_gradient_in_training(self, x):
    with torch.set_grad_enabled(not self.training):
        return self.first(x)


def hooked_in_training(self, x):
    y = self.first(x)
    if self.training and y.requires_grad:
        y.register_hook(torch.neg)
    return y


def warming_up(self, x):
    self.steps += self.training
    return 2 * x if self.steps > 5 else x


OTHER_IN_TRAINING = {
    "weights": lambda self, x: (self.first if self.training else self.second)(x),
    "result": lambda self, x: [self.first(x), self.second(x)][self.training],
    "gradient mode": without_gradient_in_training,
    "hook": hooked_in_training,
    "counter": warming_up,
    "second example": lambda self, x: x - x.mean(0) if self.training and x.shape[0] > 1 else x,
}


@pytest.mark.parametrize("name", OTHER_IN_TRAINING)
def test_a_training_mode_is_noticed_though_it_runs_the_same_ops(name):
    module = Holding(OTHER_IN_TRAINING[name], first=nn.Linear(3, 3), second=nn.Linear(3, 3), steps=0)
    model = tfops.from_torch(module, X[:1], dynamic=[(X,)], check=False)
    with pytest.raises(ValueError, match="converted in eval mode only"):
        model(X, training=True)


def test_the_look_at_the_backward_pass_leaves_a_buffer_without_one():
    def averaging(self, x):
        return self.mean.add_(self.linear(x).mean(0)) * x

    module = Holding(averaging, {"mean": torch.zeros(3)}, linear=nn.Linear(3, 3))
    tfops.from_torch(module, X)
    assert (module.mean.tolist(), module.mean.requires_grad) == ([0, 0, 0], False)
