"""Load a model and its processor. Code from the hub is never run."""

import contextlib
import json
import sys
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub.errors import HfHubHTTPError, HFValidationError

from tfops.base.errors import explain

_SHOWN = 3
_NO_CODE = "needs code of its own from the hub, which tfops never runs. Load it yourself, and give it to tfops.convert"


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Without the library's advice, and with its progress bars in a terminal only."""
    logging = transformers.logging
    with contextlib.ExitStack() as undo:
        undo.callback(logging.set_verbosity, logging.get_verbosity())
        logging.set_verbosity_error()
        if logging.is_progress_bar_enabled() and not sys.stderr.isatty():
            undo.callback(logging.enable_progress_bar)
            logging.disable_progress_bar()
        yield


def file_of(name: str, file: str) -> Path | None:
    """None if the model has no such file."""
    found = transformers.utils.cached_file(name, file, _raise_exceptions_for_missing_entries=False)
    return Path(found) if found else None


def read_json(name: str, file: str) -> Any:
    path = file_of(name, file)
    try:
        return path and json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"the {file} of {name} is damaged: {error}") from None


def model_class(name: str) -> Any:
    """That which the weights were saved from, or None if the config names none."""
    try:
        config = read_json(name, "config.json")
    except (OSError, HFValidationError) as error:
        raise ValueError(f"{name} was not found: it is no folder, and {_hub_answer(error)}") from None
    if config is None and not Path(name).is_dir():
        raise ValueError(f"{name} was not found: it is no folder, and the hub has no transformers model of that name")
    if not isinstance(config, dict) or not ("model_type" in config or "auto_map" in config):
        raise ValueError(f"{name} is no transformers model: it has no config.json with a model_type")
    architecture = next(iter(config.get("architectures") or ()), None)
    is_known = config.get("model_type") in transformers.CONFIG_MAPPING
    found = getattr(transformers, architecture, None) if is_known and architecture else None
    if "auto_map" in config and found is None:
        raise ValueError(f"{name} {_NO_CODE}")
    if not is_known or (architecture and found is None):
        kind = architecture or config["model_type"]
        raise ValueError(f"{name} is a {kind}, which transformers {transformers.__version__} does not have")
    return found


def _hub_answer(error: BaseException) -> str:
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, HFValidationError):
            return "no name that the hub could have"
        if isinstance(cause, HfHubHTTPError) and cause.response.status_code in (401, 403, 404):
            return f"the hub has no such model, or does not give it to you ({cause.response.status_code})"
        cause = cause.__cause__ or cause.__context__
    return "the hub cannot be reached"


def model_of(name: str, kind: Any, config: Any, *, may_lack: str | None) -> tuple[Any, list[str]]:
    """And the weights that its files lack. `may_lack` is the name of a submodule whose result will not be used."""
    with _naming_the_part(name, "weights"):
        model, found = kind.from_pretrained(
            name, config=config, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
        )
    return model.eval(), sorted(key for key in found["missing_keys"] if may_lack not in key.split("."))


def require_weights(name: str, missing: Sequence[str]) -> None:
    if missing:
        raise ValueError(f"{name} lacks {len(missing)} weights, which would be random: {', '.join(missing[:_SHOWN])}")


def processor_of(name: str, kind: Any) -> Any:
    """A classifier of sound comes without the tokeniser that its architecture's processor would want."""
    classifies_sound = kind and kind.main_input_name == "input_values" and "Classification" in kind.__name__
    loader = transformers.AutoFeatureExtractor if classifies_sound else transformers.AutoProcessor
    with _naming_the_part(name, "tokeniser or processor"):
        processor = loader.from_pretrained(name, trust_remote_code=False)
    # Without its files, a tokeniser is made with its special tokens alone.
    is_tokenizer = isinstance(processor, transformers.PreTrainedTokenizerBase)
    if is_tokenizer and set(processor.get_vocab()) <= {*processor.all_special_tokens, "▁"}:
        raise ValueError(f"{name} has no tokeniser's files: save them there with tokenizer.save_pretrained")
    return processor


@contextlib.contextmanager
def _naming_the_part(name: str, part: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if "trust_remote_code" in str(error):
            raise ValueError(f"{name} {_NO_CODE}") from None
        raise ValueError(f"cannot load the {part} of {name}: {textwrap.shorten(explain(error), 200)}") from error
