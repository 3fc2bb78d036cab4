"""`from_torch` on PyTorch's samples of its ops, and the Core ATen ops that those do not reach."""

import json
import re

import pytest
import torch

import tfops
from graph_tests.frontend import op_gaps
from graph_tests.frontend.comparing import assert_same, randn
from graph_tests.frontend.op_samples import MATCH, REFUSED, WRONG
from graph_tests.frontend.op_sweep import PAGE
from tfops.frontend.execute.registry import LOWERINGS

aten = torch.ops.aten

PARTS = 32


@pytest.mark.slow(sample=1)
@pytest.mark.parametrize("part", range(PARTS))
def test_pytorchs_own_samples_match_but_for_the_known_gaps(part, run_script):
    # In a process of its own, because importing the samples freezes some of PyTorch's settings.
    script = f"""
        import json
        from graph_tests.frontend.op_samples import brief_verdicts, entries
        names = sorted(entries())[{part}::{PARTS}]
        print(json.dumps({{name: brief_verdicts(name, number) for number, name in enumerate(names)}}))
    """
    verdicts = json.loads(run_script(script).splitlines()[-1])
    assert len(verdicts) >= 20
    refused = op_gaps.REFUSED | op_gaps.PARTLY_REFUSED
    for name, (in_floats, in_another_dtype) in verdicts.items():
        assert WRONG not in (in_floats, in_another_dtype), name
        if name not in refused | op_gaps.NOT_CAPTURED | op_gaps.NOT_TRIED:
            assert in_floats == MATCH, name
            assert in_another_dtype != REFUSED or name in op_gaps.FLOATS_ONLY, name


@pytest.mark.parametrize(
    ("title", "gaps"),
    [
        ("Refused", op_gaps.REFUSED),
        ("Some arguments are refused", op_gaps.PARTLY_REFUSED),
        ("They match in float32", op_gaps.FLOATS_ONLY),
        ("`torch.export` cannot", op_gaps.NOT_CAPTURED),
        ("Not tried", op_gaps.NOT_TRIED),
    ],
    ids=["refused", "partly refused", "floats only", "not captured", "not tried"],
)
def test_the_manuals_table_shows_just_the_known_gaps(title, gaps):
    (row,) = (line for line in PAGE.read_text(encoding="utf-8").splitlines() if line.startswith(f"| {title}"))
    assert set(re.findall(r"`([\w.]+)`", row.split("|")[2])) == gaps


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
