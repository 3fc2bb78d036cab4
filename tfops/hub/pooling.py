"""The steps after the transformer in a model of Sentence Transformers, from the files that describe them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from safetensors.torch import load_file

from tfops.hub.loading import file_of, read_json

Pool = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
"""From the tokens' states, and a mask of [batch, length, 1], to one state for each row."""


def _places(mask: torch.Tensor) -> torch.Tensor:
    return torch.arange(1, mask.shape[1] + 1, dtype=mask.dtype)[:, None]


def _mean(states: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    return (states * weights).sum(1) / weights.sum(1).clamp(min=1)


def _last(states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    places = _places(mask) * mask
    return (states * mask * (places == places.amax(1, keepdim=True))).sum(1)


# Each has two names: that of its flag in older files, and its own. Several are joined in this order.
_POOLS: Mapping[tuple[str, str], Pool] = {
    ("cls_token", "cls"): lambda states, mask: states[:, 0],
    ("max_tokens", "max"): lambda states, mask: states.masked_fill(mask == 0, -1e9).amax(1),
    ("mean_tokens", "mean"): _mean,
    ("mean_sqrt_len_tokens", "mean_sqrt_len_tokens"): lambda x, mask: (
        (x * mask).sum(1) / mask.sum(1).clamp(min=1).sqrt()
    ),
    ("weightedmean_tokens", "weightedmean"): lambda states, mask: _mean(states, mask * _places(mask)),
    ("lasttoken", "lasttoken"): _last,
}


@dataclass(frozen=True)
class Pooling:
    pools: Sequence[Pool]
    after: torch.nn.Sequential
    description: str

    def __call__(self, states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return self.after(torch.cat([pool(states, mask[..., None].to(states.dtype)) for pool in self.pools], dim=1))


class _Normalize(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.normalize(x, dim=1)


def pooling_of(name: str) -> Pooling | None:
    """None unless it is an embedding model."""
    try:
        steps = [(one["type"].rpartition(".")[2], one["path"]) for one in read_json(name, "modules.json") or ()]
    except (AttributeError, KeyError, TypeError):
        raise ValueError(f"the modules.json of {name} is damaged: each entry needs a type and a path") from None
    kinds = [kind for kind, _ in steps]
    if "Pooling" not in kinds:
        return None
    if steps[0] != ("Transformer", "") or kinds[1] != "Pooling" or set(kinds[2:]) - {"Dense", "Normalize"}:
        raise ValueError(f"{name} has the steps {kinds}; tfops knows a Transformer, its Pooling, Dense and Normalize")
    modes = _modes(_config(name, steps[1][1]))
    pools = {own: pool for (_, own), pool in _POOLS.items()}
    if not modes or set(modes) - pools.keys():
        raise ValueError(f"{name} pools by {modes}; tfops knows {', '.join(pools)}")
    after = [_dense(name, folder) if kind == "Dense" else _Normalize() for kind, folder in steps[2:]]
    description = ", then ".join([f"{' and '.join(modes)} pooling", *kinds[2:]])
    return Pooling([pools[mode] for mode in modes], torch.nn.Sequential(*after).eval(), description)


def _config(name: str, folder: str) -> Mapping[str, Any]:
    if (config := read_json(name, f"{folder}/config.json")) is None:
        raise ValueError(f"{name} lacks {folder}/config.json, which its modules.json names")
    return config


def _modes(config: Mapping[str, Any]) -> list[str]:
    if given := config.get("pooling_mode"):
        return [given] if isinstance(given, str) else list(given)
    return [own for flag, own in _POOLS if config.get(f"pooling_mode_{flag}")]


def _dense(name: str, folder: str) -> torch.nn.Module:
    config, weights = _config(name, folder), file_of(name, f"{folder}/model.safetensors")
    package, _, activation = config["activation_function"].rpartition(".")
    if weights is None or not package.startswith("torch.nn") or config.get("use_residual"):
        raise ValueError(f"tfops takes the step {folder} of {name} only as a plain layer, with safetensors weights")
    linear = torch.nn.Linear(config["in_features"], config["out_features"], config.get("bias", True))
    linear.load_state_dict({key.removeprefix("linear."): x for key, x in load_file(weights).items()})
    return torch.nn.Sequential(linear, getattr(torch.nn, activation)())
