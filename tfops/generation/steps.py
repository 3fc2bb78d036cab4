"""The steps of `generate` as functions of named tensors. The model prepares its own arguments for each."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import torch
from transformers.exporters.exporter_dynamo import register_cache_pytrees_for_model

from tfops.frontend import ConversionError
from tfops.generation import caches
from tfops.generation.loop import IDS, LENGTH, LOGITS, MASK, TOKEN
from tfops.generation.observing import Observation

Tensors: TypeAlias = dict[str, torch.Tensor]

POSITION = "position"
_ENCODED = "encoder_"


class Steps:
    """Each takes the model first, so that it can be bound as a method of the model, whose names it then keeps."""

    def __init__(self, model: Any, seen: Observation) -> None:
        register_cache_pytrees_for_model(model)
        arguments = seen.arguments
        self._max_length = seen.settings.max_length
        self._has_positions = arguments.get("position_ids") is not None
        self._constants = {name: x for name, x in arguments.items() if isinstance(x, bool | int | float | str)}
        self._encoder_output = type(arguments["encoder_outputs"]) if model.config.is_encoder_decoder else None
        self._empty_cache = caches.flatten(caches.without_windows(arguments.get("cache")))
        self._cache_form: Any = None
        self._unchanged: set[str] = set()

    def learn(self, model: Any, inputs: Tensors, state: Tensors) -> list[str]:
        """The form of the cache, and which of its tensors a step leaves alone. Returns the outputs of `prefill`.

        `inputs` are those of `prefill`, and `state` is all that is known by then.
        """
        outputs, self._cache_form = self._prefill(model, inputs)
        state = {**state, **outputs, TOKEN: outputs[LOGITS].argmax(-1, keepdim=True)}
        cache = caches.unflatten(state, self._cache_form)
        before = {name: (x, x._version) for name, x in caches.flatten(cache)[0].items()}  # noqa: SLF001
        after = self._decode(model, state, cache)
        self._unchanged = {name for name, (x, version) in before.items() if after[name] is x and x._version == version}  # noqa: SLF001
        return list(outputs)

    def encode(self, model: Any, /, **inputs: torch.Tensor) -> Tensors:
        outputs = model.get_encoder()(**inputs, return_dict=True, output_attentions=False, output_hidden_states=False)
        return {f"{_ENCODED}{name}": x for name, x in outputs.items() if torch.is_tensor(x)}

    def prefill(self, model: Any, /, **inputs: torch.Tensor) -> Tensors:
        return self._prefill(model, inputs)[0]

    def decode(self, model: Any, /, **inputs: torch.Tensor) -> Tensors:
        outputs = self._decode(model, inputs, caches.unflatten(inputs, self._cache_form))
        return {name: x for name, x in outputs.items() if name not in self._unchanged}

    def _prefill(self, model: Any, inputs: Tensors) -> tuple[Tensors, Any]:
        arguments = self._arguments(inputs) | {"cache": caches.unflatten(*self._empty_cache)}
        ids = inputs[TOKEN if self._encoder_output else IDS]
        last = inputs[LENGTH] - 1 if LENGTH in inputs else None

        def at_last(x: torch.Tensor, axis: int) -> torch.Tensor:
            return x.narrow(axis, -1, 1) if last is None else x.index_select(axis, last)

        state = {}
        if not self._encoder_output:
            arguments |= {name: x for name, x in inputs.items() if name not in (IDS, LENGTH)}
        if self._has_positions:
            arguments["position_ids"] = model._prepare_position_ids_for_generation(ids, arguments)  # noqa: SLF001
            state[POSITION] = at_last(arguments["position_ids"], -1) + 1
        keeps_one = "logits_to_keep" in arguments
        if keeps_one and last is not None:
            arguments["logits_to_keep"] = last
        outputs = _forward(model, ids, arguments, is_first_iteration=True)

        if self._max_length:
            caches.extend(outputs["cache"], self._max_length)
        cache, form = caches.flatten(outputs["cache"])
        logits = outputs.logits if keeps_one else at_last(outputs.logits, 1)
        return {LOGITS: logits[:, -1], **state, **cache}, form

    def _decode(self, model: Any, inputs: Tensors, cache: Any) -> Tensors:
        arguments, state = self._arguments(inputs) | {"cache": cache, "next_sequence_length": 1}, {}
        mask = None if self._encoder_output else inputs.get(MASK)
        if self._has_positions:
            arguments["position_ids"], state[POSITION] = inputs[POSITION], inputs[POSITION] + 1
        # A model may branch on how many tokens `generate` gives it, though it takes only the last.
        ids = inputs[TOKEN] if mask is None else inputs[TOKEN].expand(-1, self._max_length or mask.shape[1] + 1)
        if self._max_length:
            places = torch.arange(self._max_length)
            length = places.index_select(0, inputs[LENGTH])  # This fails past the end of the cache.
            is_free, state[LENGTH] = (places == length).long(), length + 1
            if mask is not None:
                arguments[MASK] = state[MASK] = torch.maximum(mask, is_free)
            with caches.of_fixed_size(cache, length[0], is_free):
                outputs = _forward(model, ids, arguments, is_first_iteration=False)
        else:
            if mask is not None:
                arguments[MASK] = state[MASK] = torch.nn.functional.pad(mask, (0, 1), value=1)
            outputs = _forward(model, ids, arguments, is_first_iteration=False)

        tensors, form = caches.flatten(outputs["cache"])
        if form != self._cache_form:
            raise ConversionError(
                f"the cache of {type(model).__name__} changes more than its tensors in a step, as by counting in Python"
            )
        return {LOGITS: outputs.logits[:, -1], **state, **tensors}

    def _arguments(self, inputs: Mapping[str, torch.Tensor]) -> dict[str, Any]:
        arguments: dict[str, Any] = {**self._constants, **({MASK: inputs[MASK]} if MASK in inputs else {})}
        if self._encoder_output:
            fields = {name.removeprefix(_ENCODED): x for name, x in inputs.items() if name.startswith(_ENCODED)}
            arguments["encoder_outputs"] = self._encoder_output(**fields)
        return arguments


def _forward(model: Any, ids: torch.Tensor, arguments: Mapping[str, Any], *, is_first_iteration: bool) -> Any:
    prepared = model.prepare_inputs_for_generation(ids, is_first_iteration=is_first_iteration, **arguments)
    outputs = model(**prepared, return_dict=True)
    if outputs.get("cache") is None:
        raise ConversionError(
            f"{type(model).__name__} returns no cache: convert the model itself, and call it for each token"
        )
    return outputs
