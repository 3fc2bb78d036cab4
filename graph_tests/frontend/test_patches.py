"""One test for each patch of PyTorch: what PyTorch does without it, and that the patch changes this.

If the first half of a test fails after an upgrade, the patch may be needless. If the second does, it no longer holds.
"""

import ast
import contextlib
import inspect
import sys
import types
from pathlib import Path

import pytest
import sympy
import torch
from torch import nn
from torch.export import Dim
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.utils._python_dispatch import TorchDispatchMode

import tfops
import tfops.frontend.capture.export.interception
from tfops.frontend.capture import patches

aten = torch.ops.aten
X = torch.arange(1.0, 13.0).reshape(4, 3)


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def export(function, x=X, *, unknown=None):
    """`unknown` is an axis."""
    shapes = None if unknown is None else ({unknown: Dim.AUTO},)
    return torch.export.export(Calling(function), (x,), dynamic_shapes=shapes, strict=False)


def calls(program):
    return [node for node in program.graph.nodes if node.op == "call_function"]


def targets(program):
    return [node.target for node in calls(program)]


def first_size(program):
    return next(iter(program.graph.nodes)).meta["val"].shape[0]


def guards(program):
    return [guard.expr for guard in first_size(program).node.shape_env.guards]


def marked(program):
    """The ops that have the mark once the program is decomposed."""
    return [node.target for node in calls(program.run_decompositions()) if "mark" in node.meta.get("custom", {})]


def test_without_fast_attention():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 1).eval()

    @torch.no_grad()
    def at_padding():
        return encoder(torch.eye(4)[None], src_key_padding_mask=torch.tensor([[False, False, False, True]]))[0, -1]

    with patches.without_fast_attention():
        assert at_padding().any()
    assert not at_padding().any()


def test_with_idle_hooks():
    refused = pytest.raises(RuntimeError, match="doesn't require gradient")
    with patches.with_idle_hooks():
        with torch.no_grad():
            X.register_hook(print).remove()
        with refused:  # With gradients on, it is the module's own mistake.
            X.register_hook(print)
        x = X.clone().requires_grad_()
        x.register_hook(torch.neg)
        assert torch.equal(torch.autograd.grad(x.sum(), x)[0], -torch.ones_like(X))
    with torch.no_grad(), refused:
        X.register_hook(print)


def test_watching_hooks():
    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            pytest.fail(f"a hook shows as {op}")

    x, seen = X.clone().requires_grad_(), []
    y = x * 2
    node = y.grad_fn
    with Recorder(), patches.watching_hooks(lambda: seen.append("hook")):
        y.register_hook(torch.neg)
    assert y.grad_fn is node
    assert seen == ["hook"]
    assert torch.equal(torch.autograd.grad(y.sum(), x)[0], torch.full_like(X, -2))


def test_allowing_sizes_below_two():
    def branches(x):
        return x.sin() if x.shape[0] == 1 else x.cos()

    assert guards(export(branches, unknown=0)) == []
    with patches.allowing_sizes_below_two():
        program = export(branches, unknown=0)
    assert guards(program) == [sympy.Ne(first_size(program).node.expr, 1)]


def longer_than_three(x):
    return x.sin() if x.shape[0] > 3 else x.cos()


def test_answering_questions():
    askers = []

    def unguarded(frames, shapes, node, evaluate):
        names = [frame.f_code.co_name for frame in frames]
        if "longer_than_three" not in names or not node.expr.has(3):
            return evaluate()
        askers.append(names[: names.index("longer_than_three")])
        return sympy.sympify(node.hint)

    program = export(longer_than_three, unknown=0)
    assert guards(program) == [first_size(program).node.expr > 3]
    with patches.answering_questions(unguarded):
        program = export(longer_than_three, unknown=0)
    assert (guards(program), targets(program)[-1]) == ([], aten.sin.default)
    # The guards are sorted by who asks, which is the first frame past these.
    assert askers == [["evaluate", "guard_bool", "bool_", "__bool__"]]


def test_watching_fixed_sizes():
    def fixes(x):
        return x * int(x.shape[0])

    assert first_size(export(fixes, unknown=0)) == 4
    seen = []
    with patches.watching_fixed_sizes(lambda frames, names: seen.append(({f.f_code for f in frames}, names))):
        export(longer_than_three, unknown=0)
        assert seen == []
        assert first_size(export(fixes, unknown=0)) == 4
    codes, (name,) = seen[0]
    assert fixes.__code__ in codes
    assert name.endswith(".size()[0]")


def test_with_symbolic_is_causal():
    def attends(x):
        return nn.functional.scaled_dot_product_attention(x, x, x, is_causal=x.shape[1] > 3)

    with pytest.raises(TypeError, match=r"is_causal.*SymBool"):
        export(attends, X[None], unknown=1)
    with patches.with_symbolic_is_causal():
        program = export(attends, X[None], unknown=1)
    torch.testing.assert_close(program.module()(X[None]), attends(X[None]))


def test_without_detecting_causal_masks():
    module = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 1).eval()
    inputs = torch.eye(4)[None], nn.Transformer.generate_square_subsequent_mask(4)
    with pytest.raises(GuardOnDataDependentSymNode):
        torch.export.export(module, inputs, strict=False)
    with patches.without_detecting_causal_masks():
        program = torch.export.export(module, inputs, strict=False)
    for mask in (inputs[1], inputs[1].T.contiguous()):
        torch.testing.assert_close(program.module()(inputs[0], mask), module(inputs[0], mask))


def test_without_validating_distributions(monkeypatch):
    # PyTorch's default, which `torch.compile` in an earlier test turns off for good.
    monkeypatch.setattr(torch.distributions.Distribution, "_validate_args", True)

    def density(x):
        return torch.distributions.Normal(x, x).log_prob(x + 1)

    with pytest.raises(GuardOnDataDependentSymNode):
        export(density)
    with patches.without_validating_distributions():
        program = export(density)
    torch.testing.assert_close(program.module()(X), density(X))


def test_replacing_fake_quantizers():
    quantizer = torch.ao.quantization.FakeQuantize()
    with pytest.raises(GuardOnDataDependentSymNode):
        export(quantizer)
    with patches.replacing_fake_quantizers({type(quantizer): lambda module, own, x: -x}):
        assert targets(export(quantizer)) == [aten.neg.default]
    assert quantizer(X).min() > 0


def test_batched_nms_as_one_op(monkeypatch):
    def batched_nms(boxes, scores, idxs, iou_threshold):
        return torch.cat([torch.where(idxs == category)[0] for category in idxs.unique()])

    def suppressing(x):
        return batched_nms(x, x[:, 0], x[:, 1], 0.5)

    monkeypatch.setitem(sys.modules, "torchvision.ops.boxes", types.SimpleNamespace(batched_nms=batched_nms))
    with pytest.raises(GuardOnDataDependentSymNode):
        export(suppressing)
    with patches.batched_nms_as_one_op():
        assert torch.ops.tfops.batched_nms.default in targets(export(suppressing))
    assert suppressing(X).tolist() == [0, 1, 2, 3]


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x * 2

    @staticmethod
    def backward(context, gradient):
        return -gradient


def test_intercepting_custom_functions():
    bound_before, seen = Reversal.apply, []

    def apply(function, plainly, x):
        seen.append(function)
        return plainly(x).sin()

    assert targets(export(bound_before)) == [aten.mul.Tensor]
    with patches.intercepting_custom_functions(apply):
        assert targets(export(bound_before)) == [aten.mul.Tensor, aten.sin.default]
    assert seen == [Reversal]


def sine_within(mode):
    def function(x):
        with mode():
            y = x.sin()
        return y + x

    return function


def test_inference_mode_as_no_grad():
    plain, stopped = targets(export(sine_within(contextlib.nullcontext))), targets(export(sine_within(torch.no_grad)))
    assert targets(export(sine_within(torch.inference_mode))) == plain != stopped
    with patches.inference_mode_as_no_grad():
        assert targets(export(sine_within(torch.inference_mode))) == stopped
        assert targets(export(sine_within(lambda: torch.inference_mode(False)))) == plain
    assert torch.is_grad_enabled()


def test_choosing_frames():
    def helper(x):
        return x.sin()

    assert "in helper" not in calls(export(helper))[0].meta["stack_trace"]
    with patches.choosing_frames(lambda frames: [frame for frame in frames if frame.filename == __file__]):
        assert "in helper\n    return x.sin()" in calls(export(helper))[0].meta["stack_trace"]


def test_without_stored_guards():
    def stored_guard_runs(patch):
        program, files = export(lambda x: x.sin() if x.shape[0] % 2 == 0 else x.cos(), unknown=0), set()

        def note(frames, shapes, node, evaluate):
            files.update(frame.f_code.co_filename for frame in frames if "Mod" in str(node.expr))
            return evaluate()

        with patch(program), patches.answering_questions(note):
            program.run_decompositions({})
        assert len(program._guards_code) == 1
        return "<string>" in files  # Stored guards are text, which PyTorch compiles.

    assert stored_guard_runs(contextlib.nullcontext)
    assert not stored_guard_runs(patches.without_stored_guards)


def test_with_marks():
    assert targets(export(sine_within(torch.no_grad)).run_decompositions()) == [aten.sin.default, aten.add.Tensor]
    program = export(nn.functional.silu)
    (node,) = calls(program)
    with patches.with_marks(node, ["mark"]):
        assert marked(program) == [aten.sigmoid.default, aten.mul.Tensor]
    assert marked(program) == []


def test_detach_as_alias():
    program = export(lambda x: (x * 2).detach_().sin())
    node = calls(program)[1]
    with patches.with_marks(node, ["mark"]):
        assert marked(program) == []
        with patches.detach_as_alias(node):
            assert marked(program) == [aten.alias.default]
    assert node.target == aten.detach_.default


def test_interpreted():
    program = export(sine_within(torch.no_grad))
    (region,) = program.graph_module.children()
    with patches.with_marks(calls(region)[0], ["mark"]):
        assert marked(program) == []
        with patches.interpreted(region):
            assert marked(program) == [aten.sin.default]


def test_every_patch_has_a_reason_and_a_test():
    for name, patch in inspect.getmembers(patches, inspect.isfunction):
        if patch.__module__ == patches.__name__:
            assert patch.__doc__, name
            assert f"test_{name}" in globals()


NOT_PYTORCHS = {"subject", "builtins", "library"}
"""What other modules give to `mock.patch`: tfops's own `Subject`, and modules of Python and NumPy."""


def patches_in(source):
    """The lines that use `mock.patch` on anything else, or that set something under a name imported from torch."""
    nodes = list(ast.walk(ast.parse(source)))
    from_torch = {"torch"} | {
        alias.asname or alias.name
        for node in nodes
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
        if (getattr(node, "module", None) or alias.name).partition(".")[0] == "torch"
    }

    def is_torchs(node):
        return ast.unparse(node).partition(".")[0] in from_torch

    def is_patch(node):
        if isinstance(node, ast.Attribute | ast.Subscript):
            return not isinstance(node.ctx, ast.Load) and is_torchs(node.value)
        if not isinstance(node, ast.Call):
            return False
        *steps, name = ast.unparse(node.func).split(".")
        if "patch" in (*steps, name):
            return not node.args or ast.unparse(node.args[0]) not in NOT_PYTORCHS
        if name in ("setattr", "delattr"):
            return is_torchs(node.args[0])
        return is_torchs(node.func) and name.lstrip("_").startswith("set_") and name != "set_rng_state"

    return [ast.unparse(node) for node in nodes if is_patch(node)]


def test_no_other_module_patches_pytorch():
    files = set(Path(tfops.__file__).parent.rglob("*.py")) - {Path(patches.__file__)}
    assert {file: found for file in files if (found := patches_in(file.read_text(encoding="utf-8")))} == {}


@pytest.mark.parametrize(
    "source",
    [
        "mock.patch.object(program, '_guards_code', [])",
        "mock.patch('torch.sin')",
        "_config.patch(flag=True)",
        "torch.Tensor.sin = None",
        "from torch.nn import functional as F; setattr(F, 'relu', None)",
        "torch.backends.mha.set_fastpath_enabled(False)",
    ],
)
def test_the_search_for_patches_finds(source):
    assert patches_in(source)
