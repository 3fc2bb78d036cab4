"""What the named layers share."""

from collections.abc import Callable
from typing import Any, Self, TypeVar

import keras
import tensorflow as tf

from tfops.core.arguments import as_array
from tfops.ops.composite.constants import from_stored, to_stored
from tfops.ops.composite.layer import BaseOpLayer
from tfops.ops.composite.op import Arguments

Layer = TypeVar("Layer", bound=type)

registered: Callable[[Layer], Layer] = keras.saving.register_keras_serializable("tfops")


class NamedLayer(BaseOpLayer):
    """A layer over one op. Its `settings` are its constructor's arguments; they become attributes and its config."""

    def __init__(self, op: str, arguments: Arguments, settings: Arguments, **kwargs: Any) -> None:
        super().__init__(op, arguments, builtin=True, **kwargs)
        self._setting_names = tuple(settings)
        for name, value in settings.items():
            plain = as_array(value).tolist()
            setattr(self, name, tuple(plain) if isinstance(plain, list) else plain)

    def get_config(self) -> dict[str, Any]:
        settings = {name: getattr(self, name) for name in self._setting_names}
        return {**super().get_config(), **tf.nest.map_structure(to_stored, settings)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return super().from_config({name: from_stored(value) for name, value in config.items()})
