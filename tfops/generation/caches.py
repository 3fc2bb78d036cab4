"""A cache of `transformers` as named tensors."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.utils import _pytree as pytree
from transformers.cache_utils import CacheLayerMixin, DynamicLayer, DynamicSlidingWindowLayer, EncoderDecoderCache

from tfops.base import structure
from tfops.frontend import ConversionError


def flatten(cache: Any) -> tuple[dict[str, torch.Tensor], pytree.TreeSpec]:
    tensors, form = pytree.tree_flatten(cache)
    return dict(zip(_names(form), tensors, strict=True)), form


def unflatten(tensors: Mapping[str, torch.Tensor], form: pytree.TreeSpec) -> Any:
    """With copies, since some layers work in place. A copy costs nothing in a graph."""
    return pytree.tree_unflatten([x if (x := tensors[name]) is None else x.clone() for name in _names(form)], form)


def _names(form: pytree.TreeSpec) -> list[str]:
    return [f"cache_{number}" for number in structure.numbered(form.num_leaves)]


def without_windows(cache: Any) -> Any:
    """A sliding window counts its tokens in Python. A plain layer keeps them all, and the mask hides the old ones."""
    parts = (
        [cache.self_attention_cache, cache.cross_attention_cache] if isinstance(cache, EncoderDecoderCache) else [cache]
    )
    for part in parts:
        if hasattr(part, "layers"):
            part.layers = [DynamicLayer() if type(one) is DynamicSlidingWindowLayer else one for one in part.layers]
    return cache


def _growing(cache: Any) -> Any:
    """The part that gets longer with each token."""
    own = cache.self_attention_cache if isinstance(cache, EncoderDecoderCache) else cache
    if others := {type(layer).__name__ for layer in getattr(own, "layers", [own]) if type(layer) is not DynamicLayer}:
        raise ConversionError(
            f"max_length is for caches of keys and values, and this model has {', '.join(sorted(others))}"
        )
    return own


def extend(cache: Any, size: int) -> None:
    """With zeros, to this many places."""
    for layer in _growing(cache).layers:
        if layer.is_initialized:
            widths = (0, 0, 0, size - layer.keys.shape[-2])
            layer.keys, layer.values = (torch.nn.functional.pad(x, widths) for x in (layer.keys, layer.values))


@contextlib.contextmanager
def of_fixed_size(cache: Any, length: torch.Tensor, is_free: torch.Tensor) -> Iterator[None]:
    """Inside, a token goes to the place where `is_free` is 1, which follows the `length` that are taken."""
    own = _growing(cache)
    layers = own.layers
    own.layers = [_FixedLayer(one, length, is_free[:, None].float()) if one.is_initialized else one for one in layers]
    yield
    for layer, fixed in zip(layers, own.layers, strict=True):
        layer.keys, layer.values = fixed.keys, fixed.values
    own.layers = layers


class _FixedLayer(CacheLayerMixin):
    """The static layer of `transformers` scatters, which no accelerator does. This one multiplies and adds."""

    is_compileable = True
    is_sliding = False

    def __init__(self, layer: Any, length: torch.Tensor, is_free: torch.Tensor) -> None:
        self.keys, self.values, self.is_initialized = layer.keys, layer.values, True
        self._length, self._is_free = length, is_free

    def lazy_initialization(self, key_states: torch.Tensor, value_states: torch.Tensor) -> None:
        """It has its tensors from the start."""

    def update(self, key_states: torch.Tensor, value_states: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        self.keys = self.keys * (1 - self._is_free) + key_states * self._is_free
        self.values = self.values * (1 - self._is_free) + value_states * self._is_free
        self._length = self._length + 1
        return self.keys, self.values

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        return self.get_max_length(), 0

    def get_seq_length(self) -> Any:
        return self._length

    def get_max_length(self) -> int:
        return len(self._is_free)
