"""The inputs among the arguments of `generate`, and others of other sizes that are made from them."""

import contextlib
import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfops.base.arrays import Arrays, is_inexact, to_numpy, to_torch
from tfops.generation.loop import IDS, MASK, default_mask
from tfops.generation.observing import inferring
from tfops.generation.settings import Settings

_USUAL_LENGTH = 6


def read(model: Any, arguments: Mapping[str, Any]) -> tuple[Arrays, dict[str, Any]]:
    """The inputs, and the options. A decoder's prompt is an option, since a file holds it."""
    given = {model.main_input_name if name == "inputs" else name: x for name, x in arguments.items()}
    parameters = {model.main_input_name, *inspect.signature(model.forward).parameters}
    names = [
        name
        for name, x in given.items()
        if name in parameters and not name.startswith("decoder_") and (hasattr(x, "shape") or isinstance(x, list))
    ]
    inputs = {name: to_numpy(given.pop(name)) for name in names}
    if not inputs and model.main_input_name == IDS:
        inputs = {IDS: np.arange(3, 3 + _USUAL_LENGTH)[None] % model.config.get_text_config().vocab_size}
    if model.main_input_name not in inputs:
        raise ValueError(f"give an example of {model.main_input_name}, as you would to generate")
    if IDS in inputs:
        if inputs[IDS].ndim != 2 or not inputs[IDS].size:
            raise ValueError(f"{IDS} must be [batch, length], got {list(inputs[IDS].shape)}")
        for name in sorted(inputs.keys() - {IDS, MASK}):
            if inputs[name].shape[:2] == inputs[IDS].shape:
                raise ValueError(f"{name} has a value for each token, which the steps cannot carry on: leave it out")
    return {name: _in_usual_dtype(x) for name, x in inputs.items()}, given


def _in_usual_dtype(x: Any) -> Any:
    return x.astype(np.float32 if is_inexact(x) else np.int64)


def with_mask(model: Any, inputs: Arrays, settings: Settings) -> Arrays:
    """So that the file takes padded batches, though the example had no need of that."""
    if IDS in inputs and MASK not in inputs and MASK in inspect.signature(model.forward).parameters:
        return {**inputs, MASK: default_mask(inputs[IDS], settings)}
    return inputs


def another(model: Any, inputs: Arrays, settings: Settings) -> Arrays:
    """With another batch and another length, as far as the file is to take those, and with padding."""
    rows = len(inputs[model.main_input_name])
    batch = rows if settings.max_length else 3 if rows == 2 else 2
    other = {name: np.resize(x, (len(x) * batch // rows, *x.shape[1:])) for name, x in inputs.items()}
    if IDS not in inputs:
        main = other[model.main_input_name]
        other[model.main_input_name] = np.stack([np.roll(row, 7 * (n + 1), -1) for n, row in enumerate(main)])
        return other if settings.max_length else _shortened(model, other)
    if inputs.keys() - {IDS, MASK}:  # Some of its tokens stand for those inputs, so they all stay.
        return _padded_further(other)

    length = inputs[IDS].shape[1]
    length += -3 if length > 7 else 4
    if settings.max_length:
        length = max(min(length, settings.max_length - 2), 1)
    other[IDS] = np.resize(inputs[IDS].ravel()[::-1], (batch, length))
    if MASK in inputs:
        other[MASK] = np.ones((batch, length), np.int64)
        padding = length // 3
        other[MASK][-1, slice(length - padding, None) if settings.start_tokens else slice(padding)] = 0
    return other


def repeated(inputs: Arrays, length: int) -> Arrays:
    return {name: x.take(range(length), axis=1, mode="wrap") for name, x in inputs.items()}


def _padded_further(inputs: Arrays) -> Arrays:
    widths = [(0, 0), (3, 0)]
    return {**inputs, **{name: np.pad(inputs[name], widths) for name in (IDS, MASK) if name in inputs}}


def _shortened(model: Any, inputs: Arrays) -> Arrays:
    """Along the first axis on which the encoder takes another size. An image keeps its size."""
    main = inputs[model.main_input_name]
    for size in main.shape[1:] if main.ndim < 4 else ():
        shorter = {
            name: x[:, *(slice(size * 3 // 4 if own == size else None) for own in x.shape[1:])]
            for name, x in inputs.items()
        }
        with contextlib.suppress(Exception), inferring(model):
            model.get_encoder()(**{name: to_torch(x) for name, x in shorter.items()})
            return shorter
    return inputs
