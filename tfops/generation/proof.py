"""Prove a file by decoding with it. Each step then gets what the file's own last step gave, so errors can add up."""

import abc
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfops.base.arrays import Array, Arrays
from tfops.base.progress import counted
from tfops.compare import snr
from tfops.generation.loop import Decoder, Step
from tfops.generation.settings import Settings
from tfops.savedmodel.contents import GENERATION
from tfops.savedmodel.signatures import Signature

_TIE = 1e-5
"""Two logits that differ by this share of the largest may change places by rounding."""


class Recording(Decoder):
    """It keeps the tokens that it was given, and the logits that followed."""

    def __init__(self, steps: Mapping[str, Step], settings: Settings, inputs: Arrays) -> None:
        super().__init__(steps, settings, inputs)
        self.tokens: list[Array | None] = []
        self.logits: list[Array] = []

    def logits_after(self, tokens: Array | None) -> Array:
        self.tokens.append(tokens)
        self.logits.append(super().logits_after(tokens))
        return self.logits[-1]

    def has_a_tie(self) -> bool:
        logits = np.concatenate(self.logits)
        second, best = np.sort(logits, axis=1)[:, -2:].T
        return bool(np.any(best - second <= _TIE * np.abs(best)))


class Generation(abc.ABC):
    """What the signatures of one model have in common."""

    settings: Settings
    keys: Sequence[str]
    prompts: Sequence[Arrays]

    @property
    def metadata(self) -> dict[str, bytes]:
        return {GENERATION: self.settings.to_json().encode()}

    @abc.abstractmethod
    def read_prompts(self, samples: Iterable[Mapping[str, Any]]) -> list[Arrays]:
        """Each sample has the inputs of `generate`."""

    @abc.abstractmethod
    def calibration(self, samples: Sequence[Arrays]) -> dict[str, list[Arrays]]:
        """What each step gets when these prompts are decoded."""

    @abc.abstractmethod
    def record(self, prompt: Arrays) -> Recording:
        """Decode it in PyTorch, with no end token, so that there is enough to compare."""


class GenerationStep(Signature):
    def __init__(self, generation: Generation, key: str, subject: Any, **examples: Any) -> None:
        super().__init__(subject, **examples)
        self.generation, self.key = generation, key


def generation_among(signatures: Mapping[str, Signature]) -> Generation | None:
    """That whose steps are all there, under their own keys."""
    steps = [one for key, one in signatures.items() if isinstance(one, GenerationStep) and one.key == key]
    is_whole = bool(steps) and sum(one.generation is steps[0].generation for one in steps) == len(
        steps[0].generation.keys
    )
    return steps[0].generation if is_whole else None


@dataclass(frozen=True)
class Agreement:
    decibels: float
    """Of the logits. The signal is what varies from one token to the next, without each row's offset."""
    equal_tokens: float
    """The share of the steps at which the best token is the same."""
    count: int
    margin: float
    """By how many decibels the ratio may well be lower for other prompts."""


def compare(recordings: Sequence[Recording], steps: Mapping[str, Step], settings: Settings) -> Agreement:
    """The file is given PyTorch's tokens, so that one tie does not spoil all that follows."""
    found = []
    for recording in counted(recordings, "prompts"):
        decoder = Decoder(steps, settings, recording.inputs)
        found += [decoder.logits_after(tokens) for tokens in recording.tokens]
    expected, actual = np.concatenate([x for one in recordings for x in one.logits]), np.concatenate(found)
    equal = float(np.mean(expected.argmax(1) == actual.argmax(1)))

    is_number = np.isfinite(expected).all(0)  # A model may rule a token out by itself.
    expected, actual = (x[:, is_number] - x[:, is_number].mean(1, keepdims=True) for x in (expected, actual))
    noises = np.square(actual - expected, dtype=np.float64).mean(1)
    ratio = float(snr.decibels(expected.var(0, dtype=np.float64).mean(), noises.mean()))
    return Agreement(-np.inf if np.isnan(ratio) else ratio, equal, len(expected), snr.margin(noises))
