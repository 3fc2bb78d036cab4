"""The scores from which greedy decoding picks a token, as the logits processors of `transformers` leave them."""

from collections.abc import Sequence

import numpy as np

from tfops.base.arrays import Array
from tfops.generation.settings import Rules


def scores_for(logits: Array, tokens: list[int], rules: Rules, *, padding: int, new: int, is_last: bool) -> Array:
    """For one row. Of its `tokens`, the first `padding` are masked, and the last `new` were generated."""
    scores = logits.astype(np.float32)
    if rules.repetition_penalty != 1:
        seen, penalty = _in_range(tokens[padding:], scores), np.float32(rules.repetition_penalty)
        scores[seen] = np.where(scores[seen] < 0, scores[seen] * penalty, scores[seen] / penalty)

    banned = [*_repeating(tokens, rules.no_repeat_ngram_size), *_completing_bad_words(tokens, rules)]
    is_too_short = len(tokens) < rules.min_length if rules.min_new_tokens is None else new < rules.min_new_tokens
    if is_too_short:
        banned += rules.eos_token_id
    scores[_in_range(banned, scores)] = -np.inf

    forces_first = rules.forced_bos_token_id is not None and len(tokens) - new == 1
    if forces_first and not new:
        scores[:], scores[rules.forced_bos_token_id] = -np.inf, 0
    if rules.forced_eos_token_id and is_last:
        scores[:], scores[list(rules.forced_eos_token_id)] = -np.inf, 0

    scores[_in_range(rules.suppress_tokens, scores)] = -np.inf
    if new == (1 if forces_first else 0):
        scores[_in_range(rules.begin_suppress_tokens, scores)] = -np.inf
    return scores


def _in_range(tokens: Sequence[int], scores: Array) -> list[int]:
    """A model may read more tokens than it writes."""
    return [token for token in tokens if 0 <= token < len(scores)]


def _repeating(tokens: list[int], size: int) -> list[int]:
    """Those that would repeat a run of this many tokens."""
    if not size:
        return []
    runs = (tokens[start : start + size] for start in range(len(tokens) - size + 1))
    return [run[-1] for run in runs if _ends_with(tokens, run[:-1])]


def _completing_bad_words(tokens: list[int], rules: Rules) -> list[int]:
    words = [word for word in rules.bad_words_ids if len(word) > 1 or word[0] not in rules.eos_token_id]
    return [word[-1] for word in words if _ends_with(tokens, word[:-1])]


def _ends_with(tokens: list[int], end: Sequence[int]) -> bool:
    return not end or tokens[-len(end) :] == list(end)
