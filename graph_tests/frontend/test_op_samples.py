"""A seeded part of op_sweep.py, held to the table that it wrote; and the Core ATen ops that it does not reach."""

import random
import re

import pytest
import torch

import tfops
from graph_tests.frontend.comparing import assert_same, randn
from graph_tests.frontend.op_sweep import PAGE
from tfops.frontend.execute.registry import LOWERINGS

aten = torch.ops.aten

LISTED = re.findall(r"`([\w.]+)`", re.search(r"(?m)^\| They match \|.*", PAGE.read_text(encoding="utf-8"))[0])


@pytest.mark.slow
def test_a_seeded_part_of_the_listed_ops_matches(run_script):
    # In a process of its own, because importing the samples freezes some of PyTorch's settings.
    script = f"""
        from graph_tests.frontend.op_samples import DTYPES, MATCH, try_entry
        for number, name in enumerate({random.Random(0).sample(LISTED, 20)}):
            outcomes = [*try_entry(name, DTYPES[0], 4, seed=1), *try_entry(name, DTYPES[1 + number % 3], 2, seed=1)]
            assert {{outcome.status for outcome in outcomes}} == {{MATCH}}, (name, outcomes)
        print("done")
    """
    assert run_script(script).strip() == "done"


def overloads():
    for name in torch._C._dispatch_get_all_op_names():
        namespace, _, rest = name.partition("::")
        packet, _, overload = rest.partition(".")
        if namespace == "aten" and hasattr(aten, packet):
            yield getattr(getattr(aten, packet), overload or "default")


def test_every_core_op_has_a_lowering_or_is_decomposed():
    decomposed = {*torch.export.default_decompositions().keys(), *torch._decomp.decomposition_table}
    core = [op for op in overloads() if torch.Tag.core in op.tags and not op._schema.is_mutable]
    missing = [str(op) for op in core if str(op) not in LOWERINGS and op not in decomposed]
    assert len(core) > 150
    assert [name for name in missing if not name.startswith("aten.sym_")] == []


def test_every_lowering_names_a_real_overload():
    names = {str(op) for op in overloads()}
    assert [name for name in LOWERINGS if name.startswith("aten.") and name not in names] == []


def backward_ops(image, weight, gradient):
    pooled, positions = aten.max_pool2d_with_indices(image, [2, 2])
    _, mean, rstd = aten.native_layer_norm(image, [4], None, None, 1e-5)
    _, group_mean, group_rstd = aten.native_group_norm(image, None, None, 2, 2, 16, 1, 1e-5)
    only_input = [True, False, False]
    return [
        aten.avg_pool2d_backward(gradient, image, [2, 2], [2, 2], [0, 0], False, True, None),
        aten._adaptive_avg_pool2d_backward(gradient, image),
        aten.max_pool2d_with_indices_backward(pooled, image, [2, 2], [], [0, 0], [1, 1], False, positions),
        aten.convolution_backward(gradient, image, weight, [2], [1, 1], [0, 0], [1, 1], False, [0, 0], 1, [True] * 3),
        aten.native_layer_norm_backward(image.cos(), image, [4], mean, rstd, None, None, only_input)[0],
        aten.native_group_norm_backward(image.cos(), image, group_mean, group_rstd, None, 2, 2, 16, 1, only_input)[0],
        aten.embedding_dense_backward(gradient[0, 0], torch.tensor([1, 1]), 3, -1, False),
        image.clone().resize_(3, 2),
    ]


def test_the_backward_ops_match():
    inputs = randn(2, 2, 4, 4), randn(2, 2, 3, 3), randn(2, 2, 2, 2)
    assert_same(tfops.from_torch(backward_ops, *inputs, check=False)(*inputs), backward_ops(*inputs))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("draw", "mean", "deviation"),
    [
        (lambda x: torch.rand(x.shape), 0.5, 12**-0.5),
        (lambda x: torch.randn_like(x) * 2 + torch.randn(x.shape), 0, 5**0.5),
        (lambda x: torch.empty_like(x).uniform_(1, 3), 2, 3**-0.5),
        (lambda x: torch.normal(x + 1, 2), 1, 2),
        (lambda x: torch.bernoulli(x + 0.2), 0.2, 0.4),
        (lambda x: torch.randint(2, x.shape), 0.5, 0.5),
        (lambda x: torch.randperm(len(x))[:2000] / len(x), 0.5, 12**-0.5),
    ],
)
def test_random_ops_have_pytorchs_distributions(draw, mean, deviation):
    values = tfops.from_torch(draw, torch.zeros(5), dynamic=True)(torch.zeros(20000)).numpy()
    assert (values.mean(), values.std()) == pytest.approx((mean, deviation), abs=0.15 * deviation)
