"""`from_torch` and each format on PyTorch's samples of its ops, and the Core ATen ops that those do not reach."""

import json
import re

import pytest
import torch

import tfops
from graph_tests.frontend import file_gaps, op_gaps
from graph_tests.frontend.comparing import assert_same, randn
from graph_tests.frontend.file_sweep import is_surprise, table
from graph_tests.frontend.op_files import FORMATS, VARIANTS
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


def in_files(run_script, names, variant):
    """The sweep's records, by name and format. `names` is source code, since only the script imports the entries."""
    script = f"""
        import json
        from graph_tests.frontend.file_sweep import names_to_try, sweep
        print(json.dumps(sweep({names}, {variant!r})))
    """
    return {(one["name"], one["format"]): one for one in json.loads(run_script(script).splitlines()[-1])}


@pytest.mark.slow(sample=1)
@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("part", range(PARTS))
def test_pytorchs_own_samples_match_in_each_file_but_for_the_known_gaps(part, variant, run_script):
    records = in_files(run_script, f"names_to_try({variant!r})[{part}::{PARTS}]", variant)
    assert len(records) >= 12 * len(FORMATS)
    assert [one for key, one in records.items() if is_surprise(*key, variant, one["status"])] == []


@pytest.mark.slow(sample=1)
@pytest.mark.parametrize(
    ("name", "format", "variant"),
    [
        pytest.param(*case, marks=pytest.mark.xfail(strict=True, raises=NotImplementedError, reason=reason))
        for case, reason in file_gaps.REASONS.items()
    ],
)
def test_a_gap_in_a_file(name, format, variant, run_script):
    record = in_files(run_script, [name], variant)[name, format]
    if record["status"] == REFUSED:
        raise NotImplementedError(record["detail"])
    assert record["status"] == MATCH


def test_the_manuals_table_shows_just_the_known_gaps():
    page = PAGE.read_text(encoding="utf-8")
    names = re.findall(r"(?m)^\| `([\w.-]+)` \|", page)
    assert set(names) >= {name for name, _, _ in file_gaps.REASONS}.union(*op_gaps.NOTES)
    assert len(names) > 600
    assert table(names) in page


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
