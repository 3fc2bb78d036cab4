"""`generation_signatures` and `generate`."""

import numbers
import os
import threading
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tfops._internals import eager_mode
from tfops.base.arrays import Array, to_numpy
from tfops.base.errors import needing_extra
from tfops.base.paths import with_home
from tfops.base.progress import showing
from tfops.generation import files
from tfops.generation.loop import Decoder, greedy
from tfops.generation.settings import GREEDY, RULE_NAMES, Settings
from tfops.savedmodel.signatures import Signature

_FOR_SAMPLING = ("temperature", "top_k", "top_p")
"""Greedy decoding ignores these, in `transformers` too."""
_lock = threading.Lock()
"""An open file runs one call at a time."""


def generation_signatures(model: Any, max_length: int | None = None, **generate_kwargs: Any) -> dict[str, Signature]:
    """Split a `transformers` model into the steps of its `generate`, for `convert` or `export`.

    The keys are "prefill" and "decode", after "encode" if the model has an encoder. The cache goes from step to step
    as tensors. The file also gets what a loop needs to know, and `convert` proves it by decoding too.

    Args:
        model: A model that has `generate`, in float32. It is left as it was.
        max_length: The tokens that the cache holds, the prompt's among them. With it every size is fixed, as
            accelerators need, and the batch is the example's. Without it, batch and lengths are free.
        generate_kwargs: An example of the inputs of `generate`, and any of its options, such as a language.

    >>> import transformers
    >>> config = transformers.GPT2Config(vocab_size=50, n_embd=8, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
    >>> list(tfops.generation_signatures(transformers.GPT2LMHeadModel(config), input_ids=torch.tensor([[5, 6, 7]])))
    ['prefill', 'decode']
    """
    with needing_extra("transformers", "tfops.generation_signatures"):
        from tfops.generation.splitting import split

    with showing("following the model's generate"):
        return dict(split(model, max_length, generate_kwargs))


@eager_mode()
def generate(
    path: str | os.PathLike[str],
    /,
    max_new_tokens: int = 20,
    *,
    target: str = "cpu",
    threads: int | None = None,
    **inputs: Any,
) -> Array:
    """Decode greedily with a file that was made from `generation_signatures`. Returns what `model.generate` does.

    It needs neither PyTorch nor `transformers`.

    Args:
        path: A .tflite file or a SavedModel.
        max_new_tokens: It stops earlier if every row has had an end token.
        target: Where a .tflite file runs: "cpu", "gpu" or "web".
        threads: For a .tflite file on the CPU. By default, one for each core.
        inputs: Those of `model.generate`, as arrays or tensors. Options such as `min_new_tokens` may be among them.

    >>> tfops.generate(".", input_ids=[[5, 6, 7]])
    Traceback (most recent call last):
    ValueError: . was not made from tfops.generation_signatures, so it does not say how to decode
    """
    if not (isinstance(max_new_tokens, numbers.Integral) and max_new_tokens > 0):
        raise ValueError(f"max_new_tokens must be a whole number above 0, got {max_new_tokens!r}")
    with _lock:
        file = files.opened(with_home(path), target, threads)
        settings, arrays = _read(file.settings, inputs)
        return greedy(Decoder(file.steps, settings, arrays), settings, max_new_tokens)


def _read(settings: Settings, given: Mapping[str, Any]) -> tuple[Settings, dict[str, Array]]:
    """The settings with the caller's options, and the inputs."""
    arrays, fixed = {}, {**settings.built_in, **GREEDY, "return_dict_in_generate": False}
    for name, value in given.items():
        if name in RULE_NAMES:
            ends, settings = list(settings.rules.eos_token_id), settings.with_rules({name: value})
            if list(settings.rules.eos_token_id) != ends and not settings.returns_end_token:
                raise ValueError(
                    "this model's generate treats its end token in a way of its own, so that cannot change"
                )
        elif name == "decoder_input_ids" and settings.start_tokens:
            settings = replace(settings, start_tokens=_start_tokens(to_numpy(value), settings))
        elif name in fixed:
            if value != fixed[name]:
                raise ValueError(f"the file was made for {name}={fixed[name]!r}, and cannot decode with {value!r}")
        elif value is not None and name not in _FOR_SAMPLING:
            arrays[name] = to_numpy(value)
    return settings, arrays


def _start_tokens(prompt: Array, settings: Settings) -> list[list[int]]:
    first = settings.start_tokens[0][0]
    if prompt.ndim != 2 or not prompt.size or (prompt != prompt[:1]).any() or prompt[0, 0] != first:
        raise ValueError(f"decoder_input_ids must be [batch, length], with equal rows that start with {first}")
    return [[token] for token in prompt[0].tolist()]
