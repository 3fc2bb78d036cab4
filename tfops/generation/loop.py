"""Greedy decoding, in NumPy, with the steps of any runtime."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from tfops.base.arrays import Array, Arrays
from tfops.base.errors import explain
from tfops.generation.rules import scores_for
from tfops.generation.settings import DECODE, ENCODE, PREFILL, Settings

TOKEN, LENGTH, LOGITS = "token", "length", "logits"
IDS, MASK = "input_ids", "attention_mask"


@dataclass(frozen=True)
class Step:
    """A signature, open in some runtime."""

    shapes: Mapping[str, Sequence[int | None] | None]
    """Those of its inputs, as far as they are known."""
    run: Callable[[Arrays], Arrays]


class Decoder:
    """One batch on its way through the steps. Each input of a step is the latest array of that name."""

    def __init__(self, steps: Mapping[str, Step], settings: Settings, inputs: Arrays) -> None:
        self._steps = steps
        first = steps.get(ENCODE) or steps[PREFILL]
        self.inputs = _checked(inputs, first.shapes.keys() - {LENGTH}, settings)
        self._arrays = first_arrays(self.inputs, settings)
        for name, shape in first.shapes.items():
            _require_shape(name, self._arrays[name], shape)
        self._next = PREFILL

    def logits_after(self, tokens: Array | None) -> Array:
        """`tokens` has one for each row. It is None for the first call, unless the model has an encoder."""
        if self._next == PREFILL and ENCODE in self._steps:
            self._run(ENCODE)
        if tokens is not None:
            self._arrays[TOKEN] = tokens[:, None]
        self._run(self._next)
        self._next = DECODE
        return self._arrays[LOGITS]

    def _run(self, key: str) -> None:
        step = self._steps[key]
        try:
            self._arrays |= step.run({name: self._arrays[name] for name in step.shapes})
        except (RuntimeError, tf.errors.OpError) as error:
            likely = "a token is out of range, or there are more tokens than the model can take"
            raise RuntimeError(f"the step {key!r} fails, most likely because {likely}: {explain(error)}") from error


def first_arrays(inputs: Arrays, settings: Settings) -> dict[str, Array]:
    """With `max_length`, text is padded on the right, and `length` counts the places that prefill takes."""
    arrays, size = dict(inputs), settings.max_length
    if not size:
        return arrays
    if IDS in inputs:
        if (length := inputs[IDS].shape[1]) > size:
            raise ValueError(f"the prompt has {length} tokens, and the file was made with a max_length of {size}")
        for name, fill in {IDS: settings.rules.pad_token_id or 0, MASK: 0}.items():
            if name in inputs:
                arrays[name] = np.pad(inputs[name], [(0, 0), (0, size - length)], constant_values=fill)
    return arrays | {LENGTH: np.array([1 if settings.start_tokens else inputs[IDS].shape[1]], np.int64)}


def _checked(inputs: Arrays, names: Collection[str], settings: Settings) -> dict[str, Array]:
    arrays, taken = dict(inputs), f"the file takes {', '.join(sorted(names))}"
    if "inputs" in arrays and len(main := set(names) - {MASK}) == 1:  # The name that `generate` has for its first.
        arrays[main.pop()] = arrays.pop("inputs")
    if unknown := sorted(arrays.keys() - set(names)):
        raise TypeError(f"{unknown[0]!r} is no input or option: {taken}")
    if IDS in arrays:
        ids = arrays[IDS]
        if ids.ndim != 2 or not ids.size or ids.dtype.kind not in "iu":
            raise ValueError(f"{IDS} must be integers of [batch, length], got {ids.dtype}{list(ids.shape)}")
        if MASK in names and MASK not in arrays:
            arrays[MASK] = default_mask(ids, settings)
        if MASK in arrays and arrays[MASK].shape != ids.shape:
            raise ValueError(f"{MASK} is {list(arrays[MASK].shape)}, and {IDS} is {list(ids.shape)}")
    if missing := sorted(set(names) - arrays.keys()):
        raise TypeError(f"{missing[0]} is missing: {taken}")
    return arrays


def default_mask(ids: Array, settings: Settings) -> Array:
    """`transformers` masks the pad token in a decoder's prompt, unless that is an end token too."""
    rules = settings.rules
    if settings.start_tokens or rules.pad_token_id is None or rules.pad_token_id in rules.eos_token_id:
        return np.ones(ids.shape, np.int64)
    return (ids != rules.pad_token_id).astype(np.int64)


def _require_shape(name: str, array: Array, shape: Sequence[int | None] | None) -> None:
    if shape is not None and not tf.TensorShape(shape).is_compatible_with(array.shape):
        raise ValueError(f"the file takes {name} as {list(shape)}, got {list(array.shape)}")


def prompt_length(settings: Settings, inputs: Arrays) -> int:
    return len(settings.start_tokens) or inputs[IDS].shape[1]


def greedy(decoder: Decoder, settings: Settings, max_new_tokens: int) -> Array:
    """What `model.generate` returns."""
    rules, length = settings.rules, prompt_length(settings, decoder.inputs)
    if settings.max_length and length + max_new_tokens > settings.max_length:
        raise ValueError(
            f"a prompt of {length} tokens and {max_new_tokens} new ones would pass the end of the cache, "
            f"which holds {settings.max_length}; ask for fewer, or make the file with a larger max_length"
        )
    prompt = _start_tokens(decoder, settings) if settings.start_tokens else decoder.inputs[IDS]
    rows: list[list[int]] = prompt.tolist()
    has_mask = MASK in decoder.inputs and not settings.start_tokens
    paddings = np.argmax(decoder.inputs[MASK] != 0, axis=1).tolist() if has_mask else [0] * len(rows)
    pad_token = next(iter(rules.eos_token_id), 0) if rules.pad_token_id is None else rules.pad_token_id

    last = prompt[:, -1] if settings.start_tokens else None
    open_rows = set(range(len(rows)))
    for new in range(max_new_tokens):
        logits, last = decoder.logits_after(last), np.full(len(rows), pad_token, np.int64)
        for n in sorted(open_rows):
            scores = scores_for(
                logits[n], rows[n], rules, padding=paddings[n], new=new, is_last=new + 1 == max_new_tokens
            )
            last[n] = _best(scores)
            rows[n].append(int(last[n]))
            if last[n] in rules.eos_token_id:
                open_rows.remove(n)
                rows[n] = rows[n] if settings.returns_end_token else rows[n][:-1]
        if not open_rows:
            break

    result = np.full((len(rows), max(map(len, rows))), pad_token, np.int64)
    for n, row in enumerate(rows):
        result[n, : len(row)] = row
    return result if settings.returns_prompt else result[:, length:]


def _start_tokens(decoder: Decoder, settings: Settings) -> Array:
    """The decoder is given all but the last."""
    batch = len(next(iter(decoder.inputs.values())))
    columns = [np.full(batch, settings.start_tokens[0][0], np.int64)]
    for candidates in map(np.array, settings.start_tokens[1:]):
        logits = decoder.logits_after(columns[-1])
        columns.append(np.array([candidates[_best(row[candidates])] for row in logits]))
    return np.stack(columns, axis=1)


def _best(scores: Array) -> int:
    best = int(scores.argmax())
    if np.isnan(scores[best]):
        raise RuntimeError("the logits are NaN: an input holds NaN, or a token or a position is out of range")
    return best
