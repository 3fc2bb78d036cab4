"""Learn what a model's own `generate` does around its loop, by standing in for that loop."""

import contextlib
import copy
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
import transformers

from tfops.base.errors import explain
from tfops.frontend import ConversionError
from tfops.generation.settings import GREEDY, RULE_NAMES, Rules, Settings

_FOLLOWED = (
    transformers.EosTokenCriteria,
    transformers.ForcedBOSTokenLogitsProcessor,
    transformers.ForcedEOSTokenLogitsProcessor,
    transformers.LogitNormalization,  # It changes no row's best token.
    transformers.MaxLengthCriteria,
    transformers.MinLengthLogitsProcessor,
    transformers.MinNewTokensLengthLogitsProcessor,
    transformers.NoBadWordsLogitsProcessor,
    transformers.NoRepeatNGramLogitsProcessor,
    transformers.RepetitionPenaltyLogitsProcessor,
    transformers.SuppressTokensAtBeginLogitsProcessor,
    transformers.SuppressTokensLogitsProcessor,
)


@dataclass(frozen=True)
class Observation:
    settings: Settings
    arguments: Mapping[str, Any]
    """Those that `generate` has prepared for the model, with an empty cache."""


@contextlib.contextmanager
def inferring(model: Any) -> Iterator[None]:
    """In eval mode, and without the advice that `generate` gives on calls that are not the user's."""
    modes, verbosity = {module: module.training for module in model.modules()}, transformers.logging.get_verbosity()
    try:
        transformers.logging.set_verbosity_error()
        with torch.no_grad():
            model.eval()
            yield
    finally:
        transformers.logging.set_verbosity(verbosity)
        for module, was_training in modes.items():
            module.training = was_training


def observe(
    model: Any, inputs: Mapping[str, torch.Tensor], options: Mapping[str, Any], max_length: int | None
) -> Observation:
    loop, earlier_calls = _StandIn(), []

    def on_call(_: Any, args: Any, kwargs: Mapping[str, Any]) -> None:
        earlier_calls.append(kwargs)

    options = {**options, **GREEDY}
    try:
        with inferring(model):
            with model.register_forward_pre_hook(on_call, with_kwargs=True):
                returned = model.generate(**inputs, **options, max_new_tokens=2, custom_generate=loop)
            model.generate(**inputs, **options, max_new_tokens=2)  # A later failure is then not the example's.
    except Exception as error:
        raise ConversionError(f"the model's own generate fails on this example: {explain(error)}") from error
    if loop.calls != 1:
        raise ConversionError(
            f"the model's generate decodes {loop.calls} times for this example, and a file's loop once"
        )

    rules = _rules(loop)
    start_tokens = _start_tokens(loop, earlier_calls) if model.config.is_encoder_decoder else []
    built_in = {
        name: value for name, value in options.items() if name not in (*RULE_NAMES, *GREEDY) and _is_json(value)
    }
    return Observation(Settings(start_tokens, max_length, *_form_of(returned, loop), rules, built_in), loop.arguments)


class _StandIn:
    """It answers every prompt with one ordinary token, and an end token if there is any."""

    calls = 0

    def __call__(
        self,
        model: Any,
        input_ids: torch.Tensor,
        logits_processor: Any,
        stopping_criteria: Any,
        generation_config: Any,
        **arguments: Any,
    ) -> torch.Tensor:
        self.calls += 1
        self.prompt, self.config, self.arguments = input_ids, copy.deepcopy(generation_config), arguments
        self.processors = [*logits_processor, *stopping_criteria]
        ends = list(Rules().updated({"eos_token_id": generation_config.eos_token_id}).eos_token_id)
        ordinary = min(set(range(len(ends) + 2)) - {*ends, generation_config.pad_token_id})
        self.answer = [ordinary, *ends[:1]]
        return torch.cat([input_ids, torch.tensor([self.answer] * len(input_ids))], dim=1)


def _rules(loop: _StandIn) -> Rules:
    if others := [type(one).__name__ for one in loop.processors if type(one) not in _FOLLOWED]:
        raise ConversionError(
            f"generate would use {', '.join(others)}, which a file's loop does not know. Turn that option off in "
            "generation_signatures, and apply it to the logits in a loop of your own."
        )
    options = {name: getattr(loop.config, name, None) for name in RULE_NAMES}
    for processor in loop.processors:  # A model may have made these itself, and taken them out of the config.
        options |= {
            name: getattr(processor, name)
            for name in ("suppress_tokens", "begin_suppress_tokens")
            if hasattr(processor, name)
        }
    if options["min_new_tokens"] is not None:  # Then generate has counted this one for the example's prompt.
        options["min_length"] = None
    return Rules().updated(options)


def _start_tokens(loop: _StandIn, earlier_calls: list[Mapping[str, Any]]) -> list[list[int]]:
    """Where `generate` has asked the model before the loop, it has chosen among the languages of its config."""
    places = [sorted(set(column)) for column in loop.prompt.T.tolist()]
    languages = sorted(getattr(loop.config, "lang_to_id", {}).values())
    chosen = {call["decoder_input_ids"].shape[1] for call in earlier_calls if "decoder_input_ids" in call}
    for place, tokens in enumerate(places):
        if place in chosen and set(tokens) <= set(languages):
            places[place] = languages
        elif place in chosen or len(tokens) > 1:
            raise ConversionError("the decoder's prompt depends on the example, and a file holds one prompt for all")
    return places


def _form_of(returned: Any, loop: _StandIn) -> tuple[bool, bool]:
    """Whether `generate` returns the prompt, and whether the end token."""
    for has_prompt in (True, False):
        for has_end in (True, False):
            row = [*(loop.prompt[0].tolist() if has_prompt else ()), *(loop.answer if has_end else loop.answer[:1])]
            if torch.is_tensor(returned) and returned[0].tolist() == row:
                return has_prompt, has_end
    raise ConversionError("with these options generate returns something other than tokens, which a file cannot")


def _is_json(value: Any) -> bool:
    with contextlib.suppress(TypeError, ValueError):
        return bool(json.dumps(value, allow_nan=False))
    return False
