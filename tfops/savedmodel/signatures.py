"""`Signature`: one of several entry points of a file."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from tfops.base.structure import Nest

SIGNATURE = "serving_default"
"""The key of a file's only signature, or of the one that is taken unless another is asked for."""

# TensorFlow names its nodes after a signature's key, and keeps keys that start with "__" for itself.
_KEY = re.compile(r"[A-Za-z0-9][\w.-]*", re.ASCII)


class Signature:
    """A subject with its examples, as one entry of the dict that `export`, `convert` and `validate` take.

    The signatures of one file share the weights and the state that their subjects share.

    Args:
        subject: A `torch.nn.Module` or one of its methods, a Keras model, or a function.
        inputs: Examples of its positional arguments, as for `convert`.
        kwargs: The example's keyword arguments.
        dynamic: More examples, or True, as for `convert`.
        calibration: Its own examples for `quantize`, as for `convert`.

    >>> total, spec = tf.Variable(0.0), tf.TensorSpec([])
    >>> add, read = tfops.Signature(lambda x: total.assign_add(x), spec), tfops.Signature(lambda: total + 0)
    >>> tfops.export({"add": add, "read": read}, "counter")
    >>> counter = tfops.load("counter")
    >>> float(counter["add"](2.0)), float(counter["read"]())
    (2.0, 2.0)
    """

    def __init__(
        self,
        subject: Any,
        *inputs: Nest,
        kwargs: Mapping[str, Nest] | None = None,
        dynamic: bool | Sequence[Nest] = False,
        calibration: Any = None,
    ) -> None:
        self.subject = subject
        self.inputs = inputs
        self.kwargs = kwargs
        self.dynamic = dynamic
        self.calibration = calibration


def read_signatures(subject: Mapping[Any, Any], **given_beside: Any) -> dict[str, Signature]:
    """`given_beside` are the call's other arguments that only one subject could have."""
    if not subject:
        raise ValueError("the dict of signatures is empty")
    for key, signature in subject.items():
        if not (isinstance(key, str) and _KEY.fullmatch(key)):
            raise ValueError(f"a signature's key has letters, digits and _ . - after a letter or a digit, got {key!r}")
        if not isinstance(signature, Signature):
            raise TypeError(
                f"the signature {key!r} is a {type(signature).__name__}: give tfops.Signature(subject, ...)"
            )
        # A stored graph has copies of its variables, so it would share none.
        if not (callable(signature.subject) or type(signature.subject).__name__ == "ExportedProgram"):
            raise TypeError(
                f"the subject of the signature {key!r} must be a module, a Keras model or a function, "
                f"got {type(signature.subject).__name__}; tfops.load makes functions of a SavedModel"
            )
    for name, value in given_beside.items():
        if not (value is None or value is False or (isinstance(value, tuple) and not value)):
            raise ValueError(f"`{name}` is for one subject; in a dict, each tfops.Signature has its own examples")
    return dict(subject)
