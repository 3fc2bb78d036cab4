"""Small modules made at random from a seed, as source text, with their inputs.

Every tensor is `[batch, length, 4]`, so that any step can follow any other. A step is one expression, in which `{f}` is
an earlier tensor of floats, `{i}` one of integers and `{b}` one of booleans; `{d}` is an axis, `{k}` a small whole
number, `{c}` a constant, and `n` the length.
"""

import math
import random
import re
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional as F

WIDTH = 4

# Linear resizing gets finite values only: test_differential.py has its expected failure at an infinity.
FLOATS = """
{f} + {f}; {f} - {f} * {c}; {f} * {f}; {f} / ({f}.abs() + 1); {f} / {c}; {c} / ({f} * {f} + 1); -{f}; {f}.abs()
{f}.clamp(-5, 5).exp(); {f}.abs().sqrt(); ({f}.abs() + 0.5).rsqrt(); ({f}.abs() + 0.5).log(); {f}.abs().log1p()
{f}.clamp(-5, 5).expm1(); {f}.clamp(-9, 9).sin(); {f}.clamp(-9, 9).cos(); {f}.tanh(); {f}.sigmoid(); {f}.erf()
{f}.atan(); {f}.asinh(); {f}.clamp(-5, 5).cosh(); torch.atan2({f}, {f}.abs() + 1); torch.hypot({f}, {f}); {f} ** 2
{f}.clamp(-9, 9) ** 3; ({f}.abs() + 1) ** 0.3; 2 ** {f}.clamp(-9, 9); {f}.sign(); torch.copysign({f}, {f} + 0.01)
{f}.floor(); {f}.ceil(); {f}.round(); {f}.trunc(); {f}.frac(); ({f} / {c}).floor(); {f} % {c}; {f}.fmod({c}); {f} // {c}
F.relu({f}); F.relu6({f}); F.leaky_relu({f}); F.elu({f}); F.selu({f}); F.gelu({f}); F.gelu({f}, approximate="tanh")
F.silu({f}); F.mish({f}); F.softplus({f}); F.hardswish({f}); F.hardsigmoid({f}); F.hardtanh({f}); F.logsigmoid({f})
F.softsign({f}); F.hardshrink({f}); F.softshrink({f}); F.threshold({f}, 0.5, {c}); F.prelu({f}, self.bias[:1])
{f}.clamp(min={c}); {f}.clamp({f}, {f}); torch.maximum({f}, {f}); torch.minimum({f}, {f}); torch.fmax({f}, {f})
torch.lerp({f}, {f}, 0.3); torch.logaddexp({f}, {f}); {f}.nan_to_num(1.0, 2.0, -2.0); torch.addcmul({f}, {f}, {f})
torch.where({b}, {f}, {f}); {f}.masked_fill({b}, {c}); {f} * {b}; {b}.float(); ({i} % 100).float(); ({i} % 100) / {k}
torch.where({f0} > 0, {f0}.log(), 0); torch.where({f0} != 0, {f} / {f0}, 0); torch.where({f0} >= 0, {f0}.sqrt(), {f})
torch.where({b0}.any(1, True), ({f} * {b0}).sum(1, True) / {b0}.sum(1, True), 0) + x
{f}.masked_fill({b}, -math.inf).softmax({d}).nan_to_num(0.0); {f}.masked_fill({b}, -math.inf).amax({d}, True).exp() * x
({f} + {b} * torch.finfo(torch.float32).min).softmax({d}); {f}.masked_fill({b}, math.inf).clamp(max=3)
{f}.masked_fill({b}, math.nan).nansum({d}, True) + x; {f}.masked_fill({b}, -math.inf).sigmoid()
{f}.softmax({d}); {f}.log_softmax({d}); {f}.logsumexp({d}, True) - x; {f}.cumsum({d}); {f}.tanh().cumprod({d})
{f}.logcumsumexp({d}); {f}.cummax({d})[0]; {f}.sum({d}, True) + x; {f}.mean({d}, True) * x; {f}.amax({d}, True) - x
{f}.min({d}, True)[0] + x; {f}.tanh().prod({d}, True) + x; {f}.var({d}, False, True) + x; {f}.std(2, True, True) + x
{f}.norm(2, {d}, True) + x; {f}.norm(1, {d}, True) + x; {f}.median({d}, True)[0] + x; {f}.sum() / {f}.numel() + x
F.normalize({f}, dim={d}); F.layer_norm({f}, [4], self.bias); F.rms_norm({f}, [4], eps=1e-3); self.norm({f}.mT).mT
F.group_norm({f}.mT.repeat(1, 1, 2), 2, eps=1e-2)[..., :n].mT; F.cosine_similarity({f}, {f}, 2)[..., None] + x
{f}.sort({d})[0]; {f}.topk(2)[0].repeat(1, 1, 2); {f}.flip({d}); {f}.roll({k}, {d}); {f}.roll(n // 2, 1); {f}.tril()
{f}.triu({k} - 3); {f}.gather(1, {i} % n); {f}.gather(2, {i} % 4); {f}[:, {i}[0, :, 0] % n - n]; {f}[..., [3, -4, 1, 1]]
{f}.scatter_add(1, {i} % n, {f}); {f}.scatter(2, {i}[..., :1] % 4, {c}); {f}.index_add(1, {i}[0, :, 0] % n, {f})
{f}.scatter_reduce(1, {i} % n, {f}, "amax", include_self=False); {f}.scatter_reduce(2, {i} % 4, {f}, "amin")
torch.zeros_like(x).scatter_reduce(1, {i} % n, {f}, "mean", include_self=False); {f}.masked_scatter({b}, {f})
x + {f}[{b}].sum(); self.table({i}[..., 0] % 7); F.one_hot({i}[..., 0] % 4, 4) * {f}
torch.cat([{f}, {f}], 1)[:, 1 : n + 1]
torch.cat([{f}[:, n // 2 :], {f}[:, : n // 2]], 1); torch.stack([{f}, {f}], 2).flatten(2)[..., ::2]
{f}.mT.reshape(-1, n, 4); {f}.repeat_interleave(2, 1)[:, 1 : n + 1]; {f}.repeat(1, 2, 1)[:, -n:]; {f}[:, -1:] + x
F.pad({f}, (0, 0, 0, -n % 8)).mean(1, True) + x; F.pad({f}, (1, -1, {k}, 0), value={c})[:, :n]
F.pad({f}, (2, 1), "reflect")[..., :4]; F.pad({f}.mT, (2, 0), "replicate")[..., :n].mT
F.pad({f}, (1, 0), "circular")[..., :4]; {f}.diff(dim=1, prepend=x[:, :1]); F.glu(torch.cat([{f}, {f}], 2))
{f}[:, : int(n * 0.7) + 1].sum(1, True) + x; {f}[:, n - 3 :].sum(1, True) + x; {f}[:, ::3].mean(1, True) + x
{f} * n; {f} / math.sqrt(n); {f} + torch.arange(n)[:, None] / n; {f} + torch.linspace(0, 1, n)[:, None]
self.linear({f}); self.conv({f}.mT).mT; self.depthwise({f}.mT).mT; self.up({f}.mT)[..., :n].mT; self.gru({f})[0]
self.image({f}[:, None])[:, 0]; {f} @ ({f}.mT @ {f}).tanh(); torch.einsum("bnc,bmc->bn", {f}, {f})[..., None] + x
F.scaled_dot_product_attention({f}.tanh(), {f}.tanh(), {f}, is_causal=True); torch.cdist({f}, {f}, 1).mean(2, True) + x
F.scaled_dot_product_attention({f}.tanh(), {f}.tanh(), {f}, {b}[:, None, :, 0])
F.max_pool1d({f}.mT, 3, 1, 1).mT; F.avg_pool1d({f}.mT, 3, 1, 1, count_include_pad=False).mT
F.max_pool2d({f}, 3, 1, 1); F.avg_pool2d({f}, 3, 1, 1); F.adaptive_avg_pool1d({f}.mT, 3).mean(2)[:, None] + x
F.interpolate(F.max_pool1d({f}.mT, 2, ceil_mode=True), n).mT; F.interpolate({f}.mT, scale_factor=1.5)[..., :n].mT
F.adaptive_max_pool1d({f}.mT, 2)[..., :1].mT + x
F.interpolate({f}.nan_to_num(0, 0, 0).mT, 2 * n + 1, mode="linear")[..., :n].mT
F.interpolate({f}.nan_to_num(0, 0, 0)[:, None], (n, 7), mode="bilinear", align_corners=True)[:, 0, :, :4]
"""
INTEGERS = """
{i} + {i}; {i} - {k}; {i} * {k}; {i} % 999 * ({i} % 999); -{i}; {i}.abs(); {i}.sign(); {i} // {k}; {i} // -{k}
{i} % {k}; {i} % -{k}; {i}.fmod({k}); {i}.div({k}, rounding_mode="trunc"); {i} // ({i}.abs() + 1); {i} % n
{i} % ({i}.abs() + 1); {i} >> 1; {i} % 999 << 2; {i} & 5; {i} ^ {i}; {i}.clamp(-{k}, 50); torch.maximum({i}, {i})
({i} % 9) ** 2; ({i} % 999 / {k}).long(); {f}.nan_to_num(0, 0, 0).clamp(-999, 999).long(); {b}.long(); {b}.cumsum({d})
torch.where({b}, {i}, {i}); {i}.masked_fill({b}, -1); ({i} % 999).cumsum({d}); ({i} % 999).sum({d}, True) + ids
{i}.amax({d}, True) - ids; {i}.sort({d})[0]; {i}.flip({d}); {i}.roll({k}, {d}); {i}.tril(); {i}.gather(1, {i} % n)
{f}.argmax({d}, True) + ids; {f}.argmin({d}, True) + ids; {i}.argmax({d}, True) + ids; {f}.max({d}, True)[1] + ids
{f}.argsort(dim={d}, stable=True); {i}.argsort(dim={d}, descending=True, stable=True); {f}.cummin({d})[1]
torch.bucketize({f}.contiguous(), torch.tensor([-1.0, 0, 0.5])); {b}.sum({d}, True) + ids; {i} + n * n // 7
{i}.int().long() - torch.arange(n)[:, None]; {i}.to(torch.uint8).long(); F.pad({i}, (1, -1), value=7)
torch.zeros_like(ids).scatter_add(1, {i} % n, {i} % 999); {f}.count_nonzero({d}).unsqueeze({d0}) + ids
"""
BOOLEANS = """
{f} > {f}; {f} >= 0; {f} < {c}; {f} == {f}; {f} != 0; {i} > {i}; {i} == {k}; {i} <= 0; {i} % 2 == 1; {i} > {f}
{b} & {b}; {b} | {b}; {b} ^ {b}; ~{b}; {i}.bool(); {f}.bool(); {f}.isnan(); {f}.isinf(); {f}.isfinite(); {b}.tril()
{b}.any({d}, True) & mask; {b}.all({d}, True) | mask; {b}.flip({d}); torch.isin({i}, torch.tensor([0, 3, -2]))
{f0} == {f0}.amax({d}, True); torch.where({b}, {b}, {b}); (torch.arange(n)[:, None] < {i} % 9) & {b}
"""
STEPS = {
    kind: [step.strip() for step in re.split(r"[;\n]", text) if step.strip()]
    for kind, text in {"f": FLOATS, "i": INTEGERS, "b": BOOLEANS}.items()
}
EVERY_STEP = [(kind, step) for kind, steps in STEPS.items() for step in steps]


class Layers(nn.Module):
    """What the steps may call."""

    def __init__(self):
        super().__init__()
        self.linear, self.table = nn.Linear(WIDTH, WIDTH), nn.Embedding(7, WIDTH)
        self.conv = nn.Conv1d(WIDTH, WIDTH, 3, padding=2, dilation=2)
        self.depthwise = nn.Conv1d(WIDTH, WIDTH, 3, padding=1, groups=WIDTH)
        self.up, self.image = nn.ConvTranspose1d(WIDTH, WIDTH, 3, 2), nn.Conv2d(1, 1, 3, padding=1)
        self.norm, self.gru = nn.BatchNorm1d(WIDTH), nn.GRU(WIDTH, WIDTH, batch_first=True)
        self.bias = nn.Parameter(torch.randn(WIDTH))


@dataclass(frozen=True)
class Recipe:
    seed: int
    steps: tuple[tuple[str, str], ...]
    """The name and the expression of each. The module returns them all, so that no fault hides behind a later step."""

    @classmethod
    def draw(cls, seed, count):
        rng, steps = random.Random(seed), []
        names = _input_names()
        for number in range(count):
            kind = rng.choices("fib", [6, 3, 1])[0]
            steps.append((f"{kind}{number}", _filled(rng.choice(STEPS[kind]), names, rng)))
            names[kind].append(steps[-1][0])
        return cls(seed, tuple(steps))

    @classmethod
    def of_one_step(cls, number):
        """The step three times over, each with its own operands and axes."""
        rng, (kind, step) = random.Random(number), EVERY_STEP[number]
        return cls(number, tuple((f"{kind}{n}", _filled(step, _input_names(), rng)) for n in range(3)))

    @property
    def source(self):
        lines = [
            "n = x.shape[1]",
            *(f"{name} = {expression}" for name, expression in self.steps),
            f"return dict({', '.join(f'{name}={name}' for name, _ in self.steps)})",
        ]
        return "def forward(self, x, y, ids, mask):\n" + "".join(f"    {line}\n" for line in lines)

    def module(self):
        scope = {"torch": torch, "F": F, "math": math}
        exec(self.source, scope)
        with torch.random.fork_rng():
            torch.manual_seed(self.seed)
            return type("Random", (Layers,), {"forward": scope["forward"]})().eval()


def _input_names():
    return {"f": ["y", "x"], "i": ["ids"], "b": ["mask"]}


def _filled(step, names, rng):
    """`{f0}` and the like stand for one choice throughout the step."""
    chosen = {}

    def choose(match):
        kind = match[1]
        if match[2] and kind in chosen:
            return chosen[kind]
        if kind in names:
            choice = names[kind][-1] if rng.random() < 0.5 else rng.choice(names[kind])
        else:
            choice = str(rng.choice({"d": [0, 1, 1, 2, 2], "k": [2, 3, 4, 7], "c": [0.1, 0.5, 3, 41, -2.5]}[kind]))
        if match[2] or kind == "d":
            chosen[kind] = choice
        return choice

    return re.sub(r"\{(\w)(0?)\}", choose, step)


def inputs(kind, batch, length, seed):
    """`x`, `y`, `ids` and `mask`, with values of one kind."""
    generator, shape = torch.Generator().manual_seed(seed), (batch, length, WIDTH)

    def whole(low, high):
        return torch.randint(low, high, shape, generator=generator)

    x, y = (torch.randn(shape, generator=generator) for _ in range(2))
    ids, mask = whole(-50, 50), whole(0, 2).bool()
    if kind == "plain":
        ids, mask = whole(1, 9), torch.ones(shape, dtype=torch.bool)
    elif kind == "ties":
        x, y, ids = whole(-6, 7) / 2, whole(-1, 2) * 41.0, whole(-2, 3)
        x[0, 0], mask[0], mask[-1, 0] = 0, False, True
    elif kind == "wide":
        x, y, ids = x * 30, y * 1e-3, whole(-(2**25), 2**25)
    elif kind == "not finite":
        for value in (math.nan, math.inf, -math.inf):
            x[whole(0, 16) == 0] = value
    return dict(x=x, y=y, ids=ids, mask=mask)
