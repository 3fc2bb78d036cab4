"""What a file holds for the loop that decodes with it. docs/generating.md gives the format."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

VERSION = 1

ENCODE, PREFILL, DECODE = "encode", "prefill", "decode"
"""The keys of the signatures."""


@dataclass(frozen=True)
class Rules:
    """The options of `transformers` that steer greedy decoding, under their names there."""

    eos_token_id: Sequence[int] = ()
    pad_token_id: int | None = None
    suppress_tokens: Sequence[int] = ()
    begin_suppress_tokens: Sequence[int] = ()
    bad_words_ids: Sequence[Sequence[int]] = ()
    forced_bos_token_id: int | None = None
    forced_eos_token_id: Sequence[int] = ()
    min_length: int = 0
    min_new_tokens: int | None = None
    no_repeat_ngram_size: int = 0
    repetition_penalty: float = 1.0

    def updated(self, options: Mapping[str, Any]) -> "Rules":
        """As in `transformers`, None turns a rule off, and one token may stand for a list."""
        changes = {}
        for name, value in options.items():
            default, value = getattr(Rules(), name), value.tolist() if hasattr(value, "tolist") else value
            if isinstance(default, tuple) and isinstance(value, int):
                value = [value]
            if value is not None and not _is_valid(name, value):
                raise ValueError(f"{name} cannot be {value!r}")
            changes[name] = default if value is None else value
        return dataclasses.replace(self, **changes)


def _is_valid(name: str, value: Any) -> bool:
    def are_tokens(tokens: Any) -> bool:
        return isinstance(tokens, list | tuple) and all(isinstance(token, int) for token in tokens)

    if name == "repetition_penalty":
        return isinstance(value, int | float) and value > 0
    if name == "bad_words_ids":
        return isinstance(value, list | tuple) and all(word and are_tokens(word) for word in value)
    return are_tokens(value) if isinstance(getattr(Rules(), name), tuple) else isinstance(value, int)


GREEDY = {
    "do_sample": False,
    "num_beams": 1,
    "num_return_sequences": 1,
    "use_cache": True,
    "cache_implementation": None,
}
"""The options that every file is made with."""
RULE_NAMES = tuple(one.name for one in dataclasses.fields(Rules))


@dataclass(frozen=True)
class Settings:
    start_tokens: Sequence[Sequence[int]]
    """The decoder's prompt, if the model has an encoder. Each place has its candidates, of which the best is taken."""
    max_length: int | None
    returns_prompt: bool
    returns_end_token: bool
    rules: Rules
    built_in: Mapping[str, Any] = field(default_factory=dict)
    """The other options that the file was made with, such as a language."""

    def with_rules(self, options: Mapping[str, Any]) -> "Settings":
        return dataclasses.replace(self, rules=self.rules.updated(options))

    def to_json(self) -> str:
        fields = dataclasses.asdict(self)
        return json.dumps({"version": VERSION, **fields.pop("rules"), **fields})

    @classmethod
    def from_json(cls, text: bytes, source: str) -> "Settings":
        try:
            fields = dict(json.loads(text))
            if (version := fields.pop("version")) > VERSION:
                problem = f"have format version {version}, and this tfops reads up to {VERSION}: upgrade tfops"
            else:
                return cls(rules=Rules(**{name: fields.pop(name) for name in RULE_NAMES}), **fields)
        except (KeyError, TypeError, ValueError) as error:
            problem = f"are damaged: {error!r}"
        raise ValueError(f"the generation settings of {source} {problem}")
