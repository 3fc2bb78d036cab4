"""A `transformers` model as signatures, with the examples that decoding gives each."""

import functools
import types
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
import transformers

from tfops.base.arrays import Arrays, to_numpy, to_torch
from tfops.frontend import ConversionError
from tfops.generation import loop, prompts
from tfops.generation.loop import IDS, LENGTH, LOGITS, MASK, TOKEN, Decoder, Step
from tfops.generation.observing import inferring, observe
from tfops.generation.proof import Generation, GenerationStep, Recording
from tfops.generation.settings import DECODE, ENCODE, GREEDY, PREFILL
from tfops.generation.steps import Steps

_NEW_TOKENS = 24
_SHORT_CACHE = 64
"""One of this size is decoded to its end."""
_EXAMPLES_OF_A_PROMPT = 3
"""So many of its decoding steps serve as examples."""


def split(model: Any, max_length: int | None, arguments: Mapping[str, Any]) -> dict[str, GenerationStep]:
    _check_request(model, max_length, arguments)
    return _Split(model, max_length, arguments).signatures()


def _check_request(model: Any, max_length: int | None, arguments: Mapping[str, Any]) -> None:
    if not isinstance(model, transformers.GenerationMixin):
        raise TypeError(f"expected a transformers model that has `generate`, got {type(model).__name__}")
    if max_length is not None and not (isinstance(max_length, int) and max_length > 1):
        raise ValueError(f"max_length must be a whole number above 1, got {max_length!r}")
    if model.dtype != torch.float32:
        raise ValueError(
            f"the model's weights are {model.dtype}: load it with dtype=torch.float32, or pass model.float()"
        )
    for name in ("do_sample", "num_beams", "num_return_sequences"):
        if arguments.get(name) not in (None, GREEDY[name]):
            raise ValueError(f"a file's loop is greedy, so leave out {name}; a loop of your own can sample its logits")
    if max_length and max_length > (positions := most_positions(model.config)):
        raise ValueError(f"max_length is {max_length}, and the model has {positions} positions")


def most_positions(config: Any) -> float:
    config = config.get_text_config(decoder=True)
    limits = (getattr(config, name, None) for name in ("max_target_positions", "max_position_embeddings"))
    return next((limit for limit in limits if limit and limit > 0), float("inf"))


class _Split(Generation):
    def __init__(self, model: Any, max_length: int | None, arguments: Mapping[str, Any]) -> None:
        self._model = model
        example, options = prompts.read(model, arguments)
        self._options = {name: value for name, value in options.items() if name != "max_new_tokens"}
        seen = observe(model, _as_tensors(example), self._options_for(example), max_length)
        self.settings, self._steps = seen.settings, Steps(model, seen)
        example = prompts.with_mask(model, example, self.settings)
        if max_length and (length := loop.prompt_length(self.settings, example)) + 2 > max_length:
            raise ValueError(
                f"max_length is {max_length}, and the example's prompt of {length} leaves no room to decode"
            )
        self.prompts = [example, prompts.another(model, example, self.settings)]
        if (
            max_length
            and max_length > _SHORT_CACHE
            and not self.settings.start_tokens
            and example.keys() <= {IDS, MASK}
        ):
            self.prompts.append(prompts.repeated(example, max_length - _NEW_TOKENS))  # Float16 is worst at the end.
        with inferring(model):
            self._inputs = self._input_names(example)
        self.keys = list(self._inputs)

    def signatures(self) -> dict[str, GenerationStep]:
        for prompt in self.prompts:
            self._require_same_tokens(prompt)
        examples = {key: list(map(_as_tensors, calls)) for key, calls in self.calibration(self.prompts).items()}
        return {
            key: GenerationStep(self, key, self._bound(key), kwargs=first, dynamic=others)
            for key, (first, *others) in examples.items()
        }

    def read_prompts(self, samples: Iterable[Mapping[str, Any]]) -> list[Arrays]:
        return [prompts.with_mask(self._model, prompts.read(self._model, one)[0], self.settings) for one in samples]

    def calibration(self, samples: Sequence[Arrays]) -> dict[str, list[Arrays]]:
        found: dict[str, list[Arrays]] = {key: [] for key in self.keys}
        for prompt in samples:
            for key, inputs in self._calls(prompt):
                found[key].append(inputs)
        return found

    def record(self, prompt: Arrays) -> Recording:
        recording, count = Recording(self._in_pytorch(), self.settings, prompt), self._new_tokens(prompt)
        loop.greedy(recording, self.settings.with_rules({"min_new_tokens": count}), count)
        return recording

    def _bound(self, key: str) -> Any:
        return types.MethodType(functools.partial(getattr(Steps, key), self._steps), self._model)

    def _input_names(self, example: Arrays) -> dict[str, list[str]]:
        """For each step."""
        model, steps, settings = self._model, self._steps, self.settings
        state, names = _as_tensors(loop.first_arrays(example, settings)), {}
        kept = [name for name in (MASK,) if name in example]
        if settings.start_tokens:
            names[ENCODE] = list(example)
            encoded = steps.encode(model, **{name: state[name] for name in example})
            state |= {**encoded, TOKEN: torch.full((len(state[model.main_input_name]), 1), settings.start_tokens[0][0])}
            kept += encoded
        names[PREFILL] = [TOKEN, *kept] if settings.start_tokens else list(state)
        carried = steps.learn(model, {name: state[name] for name in names[PREFILL]}, state)
        names[DECODE] = [TOKEN, *kept, *([LENGTH] if settings.max_length else []), *(x for x in carried if x != LOGITS)]
        return names

    def _in_pytorch(self, calls: list[tuple[str, Arrays]] | None = None) -> dict[str, Step]:
        def run(key: str, inputs: Arrays) -> Arrays:
            if calls is not None:
                calls.append((key, inputs))
            with inferring(self._model):
                return {name: to_numpy(x) for name, x in self._bound(key)(**_as_tensors(inputs)).items()}

        return {key: Step(dict.fromkeys(names), functools.partial(run, key)) for key, names in self._inputs.items()}

    def _calls(self, prompt: Arrays) -> list[tuple[str, Arrays]]:
        """What each step gets at the start of decoding, whether or not an end token comes."""
        calls: list[tuple[str, Arrays]] = []
        decoder = Decoder(self._in_pytorch(calls), self.settings, prompt)
        count = min(self._new_tokens(prompt), 2 * _EXAMPLES_OF_A_PROMPT)
        loop.greedy(decoder, self.settings.with_rules({"min_new_tokens": count}), count)
        steps = [call for call in calls if call[0] == DECODE]
        return [*(call for call in calls if call[0] != DECODE), *steps[::2][:_EXAMPLES_OF_A_PROMPT]]

    def _new_tokens(self, prompt: Arrays) -> int:
        size = self.settings.max_length or most_positions(self._model.config)
        room = size - loop.prompt_length(self.settings, prompt)
        return int(room if self.settings.max_length and size <= _SHORT_CACHE else min(room, _NEW_TOKENS))

    def _options_for(self, prompt: Arrays) -> dict[str, Any]:
        """A decoder's prompt is the same for every row."""
        options, rows = dict(self._options), len(prompt[self._model.main_input_name])
        if (given := options.get("decoder_input_ids")) is not None:
            options["decoder_input_ids"] = to_torch(to_numpy(given))
            if len(given) != rows:
                options["decoder_input_ids"] = options["decoder_input_ids"][:1].repeat(rows, 1)
        return options

    def _require_same_tokens(self, prompt: Arrays) -> None:
        """The steps and the loop must give what the model's own `generate` does, before anything is converted."""
        recording, count = Recording(self._in_pytorch(), self.settings, prompt), self._new_tokens(prompt)
        ours, options = loop.greedy(recording, self.settings, count).tolist(), {**self._options_for(prompt), **GREEDY}
        with inferring(self._model):
            own = self._model.generate(**_as_tensors(prompt), **options, max_new_tokens=count).tolist()
        if own != ours and not recording.has_a_tie():
            raise ConversionError(
                f"the generate of {type(self._model).__name__} does more than a file's steps and loop can: "
                f"it gives {own}, and they give {ours}"
            )


def _as_tensors(arrays: Arrays) -> dict[str, torch.Tensor]:
    return {name: to_torch(x) for name, x in arrays.items()}
