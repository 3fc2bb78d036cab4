"""`from_torch`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tfops.base.calls import read_calls, with_images_read
from tfops.base.errors import needing_extra
from tfops.base.progress import showing
from tfops.base.structure import Nest
from tfops.frontend.model import ConvertedModel


def from_torch(
    module: Any,
    *inputs: Nest,
    kwargs: Mapping[str, Nest] | None = None,
    dynamic: bool | Sequence[Nest] = False,
    channels_last_outputs: bool = False,
    training: bool | None = None,
    lowerings: Mapping[str, Callable[..., Any]] | None = None,
    check: bool = True,
) -> ConvertedModel:
    """Convert a PyTorch module into a Keras model of stock TensorFlow nodes. The module is left as it was.

    Args:
        module: A `torch.nn.Module`, a function of tensors, or a `torch.export.ExportedProgram`.
        inputs: An example of its positional arguments: tensors, arrays, None and Python constants, which may be
            nested in tuples, lists and dicts. `tfops.Image` marks one as a picture's pixels.
        kwargs: The example's keyword arguments.
        dynamic: More examples; the sizes that differ among them become unknown. Each is a tuple of the positional
            arguments, a dict of the keyword arguments, or a pair of both. True frees every size that the module allows.
        channels_last_outputs: Give each output of four axes as [batch, height, width, channels].
        training: Also capture training mode (dropout, batch statistics), for `fit` and `model(x, training=True)`.
            False makes those train the eval mode. By default they raise if the two modes differ.
        lowerings: For an op's name, such as `"aten.foo.default"`, a function of TensorFlow tensors with its arguments.
        check: Run the examples and other inputs in PyTorch and in the result. Raise if they differ beyond rounding.

    Raises:
        ConversionError: It says which op or line is the cause, and what to do.

    >>> model = tfops.from_torch(torch.nn.Linear(3, 2), torch.ones(4, 3), dynamic=True)
    >>> model(tf.ones((5, 3))).shape
    TensorShape([5, 2])
    """
    calls = with_images_read(read_calls(inputs, kwargs, dynamic), channels_last_outputs=channels_last_outputs)
    with needing_extra("torch", "tfops.from_torch"):
        from tfops.frontend.capture.conversion import capture

    with showing("converting to Keras"):
        return capture(module, calls, training=training, lowerings=lowerings, check=check).model
