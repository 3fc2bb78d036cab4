"""From a model's name to the arguments of `convert`."""

import functools
import inspect
import types
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers

from tfops.base.errors import explain
from tfops.base.progress import showing
from tfops.frontend.capture.discovery import observe
from tfops.generation.api import generation_signatures
from tfops.generation.splitting import most_positions
from tfops.hub import loading
from tfops.hub.pooling import Pooling, pooling_of
from tfops.hub.samples import MEDIA, Medium

_RESULTS = ("logits", "start_logits", "end_logits", "pred_boxes", "pred_masks")
"""Beside these, a model for a task returns only what it has computed on the way."""
_ROUNDING = 1e-2
_MOST_TOKENS = 512
_LENGTH_FOR_A_DEVICE = 128
_SAMPLES_AS_EXAMPLES = 8


@dataclass(frozen=True)
class Prepared:
    subject: Any
    arguments: Mapping[str, Any]
    """The examples, as keyword arguments of `convert`."""
    notes: Sequence[str]


@dataclass(frozen=True)
class Request:
    samples: Path | None
    max_length: int | None
    is_for_device: bool
    is_quantized: bool


class HubModel:
    """All that can be found wrong without the weights is found before they are loaded."""

    def __init__(self, name: str) -> None:
        self._name = name
        with showing(f"loading {name}"):
            saved_from = loading.model_class(name)
            self._pooling = pooling_of(name)
            self.processor = loading.processor_of(name, saved_from)
            self.config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        is_bare = saved_from and saved_from.__name__.endswith("Model") and not saved_from.can_generate()
        self._class = saved_from if saved_from and (is_bare or not self._pooling) else self._bare_class()
        if self._class.main_input_name not in MEDIA:
            raise ValueError(f"{name} takes {self._class.main_input_name}, and tfops makes text, images and sound only")
        self._agree_on_padding()

    def _agree_on_padding(self) -> None:
        """A decoder often has no pad token, and as a classifier finds the end of its text by that."""
        tokenizer = self.processor
        if not isinstance(tokenizer, transformers.PreTrainedTokenizerBase) or self._class.can_generate():
            return
        own = getattr(self.config, "pad_token_id", None)
        if tokenizer.pad_token is None:
            tokenizer.pad_token = tokenizer.eos_token if own is None else tokenizer.convert_ids_to_tokens(own)
        if own is None:
            self.config.pad_token_id = tokenizer.pad_token_id

    def _bare_class(self) -> Any:
        return transformers.MODEL_MAPPING[type(self.config)]

    @property
    def labels(self) -> list[str]:
        """In the order of the logits, if those are for classes."""
        has_classes = any(task in self._class.__name__ for task in ("Classification", "Detection", "Segmentation"))
        return [str(self.config.id2label[n]) for n in sorted(self.config.id2label)] if has_classes else []

    def prepared(self, request: Request) -> Prepared:
        limit = min(most_positions(self.config), self._most_tokens())
        length = request.max_length or (int(min(_LENGTH_FOR_A_DEVICE, limit)) if request.is_for_device else None)
        kind, generates = MEDIA[self._class.main_input_name], self._class.can_generate()
        if (
            request.max_length
            and not generates
            and (self._class.main_input_name != "input_ids" or request.max_length > limit)
        ):
            raise ValueError(f"--max-length is for a model of text, up to its positions; {self._name} cannot take it")
        most_tokens = int(min(limit, _MOST_TOKENS)) if length is None else length
        if generates:  # A prompt must leave room, and is padded for the steps.
            medium = kind(self.processor, max(most_tokens // 2, 1), has_fixed_sizes=False)
        else:
            medium = kind(self.processor, most_tokens, has_fixed_sizes=length is not None)
        samples = medium.read(request.samples) if request.samples else []

        with showing(f"loading the weights of {self._name}"):
            may_lack = "pooler" if self._pooling else None
            model, missing = loading.model_of(self._name, self._class, self.config, may_lack=may_lack)
        if generates:
            loading.require_weights(self._name, missing)
            return _generative(model, medium, samples, request, length)
        prepared = _single_call(model, self._pooling, medium, samples, request, has_fixed_sizes=length is not None)
        loading.require_weights(self._name, _used_among(missing, model, prepared))
        return prepared

    def _most_tokens(self) -> float:
        """Some models have more positions than they can use."""
        return getattr(getattr(self.processor, "tokenizer", self.processor), "model_max_length", float("inf"))


def _used_among(names: Sequence[str], model: Any, prepared: Prepared) -> list[str]:
    """A checkpoint may leave out what only training reads, as wav2vec2's do with the embedding of a masked frame."""
    if not names:
        return []
    seen = observe(lambda: list(prepared.subject(**prepared.arguments["kwargs"]).values()), ())
    weights = model.state_dict(keep_vars=True)
    return [name for name in names if seen.error or name not in weights or id(weights[name]) in seen.tensor_ids]


def _generative(model: Any, medium: Medium, samples: Sequence[Any], request: Request, length: int | None) -> Prepared:
    def inputs(sample: Any) -> dict[str, Any]:
        return {name: x for name, x in medium.inputs([sample]).items() if name != "token_type_ids"}

    signatures = generation_signatures(model, length, **inputs((samples or medium.built_in())[0]))
    calibration = list(map(inputs, samples)) if request.is_quantized and samples else None
    return Prepared(
        signatures, {"calibration": calibration}, ["tfops.generate decodes with it, and so can a loop of your own"]
    )


def _single_call(
    model: Any,
    pooling: Pooling | None,
    medium: Medium,
    samples: Sequence[Any],
    request: Request,
    *,
    has_fixed_sizes: bool,
) -> Prepared:
    parameters = inspect.signature(model.forward).parameters
    constants = {"use_cache": False} if "use_cache" in parameters else {}

    def taken(inputs: Mapping[str, Any]) -> dict[str, Any]:
        return {name: x for name, x in inputs.items() if name in parameters}

    def forward(model: Any, /, **inputs: torch.Tensor) -> dict[str, torch.Tensor]:
        outputs = model(**inputs, **constants, return_dict=True)
        if pooling:
            return {"sentence_embedding": pooling(outputs.last_hidden_state, inputs["attention_mask"])}
        results = {key: outputs[key] for key in _RESULTS if key in outputs}
        return results or {key: x for key, x in outputs.items() if torch.is_tensor(x)}

    forward.__name__ = type(model).__name__
    built_in = medium.built_in()
    if has_fixed_sizes:
        examples = [medium.inputs([one]) for one in (samples or built_in)[:_SAMPLES_AS_EXAMPLES]]
    else:  # The user's samples might all have one size.
        examples = [medium.small_inputs(built_in[:1]), medium.small_inputs(built_in[1:3])]
        examples += [medium.inputs([one]) for one in (samples or built_in[2:])[:_SAMPLES_AS_EXAMPLES]]
    first, *others = map(taken, examples)
    _try_out(functools.partial(forward, model), first, type(model).__name__)
    calibration = [taken(medium.inputs([one])) for one in samples] if request.is_quantized and samples else None
    notes = [f"sentence_embedding is made by {pooling.description}"] if pooling else []
    arguments = {"kwargs": first, "dynamic": others, "calibration": calibration}
    return Prepared(types.MethodType(forward, model), arguments, notes)


def _try_out(forward: Callable[..., Mapping[str, torch.Tensor]], inputs: Mapping[str, torch.Tensor], kind: str) -> None:
    """The proof compares padded text with padded text, so it would not see a model that reads the padding."""
    try:
        with torch.no_grad():
            found = forward(**inputs)
            if "input_ids" not in inputs or "attention_mask" not in inputs or inputs["attention_mask"].all():
                return
            right = forward(**{name: x[:, inputs["attention_mask"][0] != 0] for name, x in inputs.items()})
    except Exception as error:
        raise ValueError(
            f"a {kind} cannot be called with {', '.join(inputs)} alone ({explain(error):.100}). "
            "Give it to tfops.convert with an example of your own"
        ) from error
    for key, x in right.items():
        if x.ndim == 2 and x.shape == found[key].shape and (x - found[key]).abs().max() > _ROUNDING * x.abs().max():
            raise ValueError(
                f"padding changes this model's {key}, so its sizes cannot be fixed: do its pad tokens agree?"
            )
