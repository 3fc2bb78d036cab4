"""`export`."""

import os
from collections.abc import Mapping
from typing import Any

from tfops._internals import eager_mode
from tfops.base.calls import read_calls, with_images_read
from tfops.base.paths import local_path
from tfops.base.structure import Nest
from tfops.generation.proof import generation_among
from tfops.savedmodel.model import write
from tfops.savedmodel.publish import publishing
from tfops.savedmodel.signatures import SIGNATURE
from tfops.savedmodel.tracing import Traced, trace, with_constants_marked
from tfops.shipping import sources
from tfops.targets.tensorflow.formats import SavedModelFormat
from tfops.validation.options import Options
from tfops.validation.signatures import naming, parts_of


@eager_mode()
def export(
    fn_or_model: Any,
    path: str | os.PathLike[str],
    *inputs: Nest,
    kwargs: Mapping[str, Nest] | None = None,
    overwrite: bool = False,
) -> None:
    """Save `fn_or_model(*inputs, **kwargs)` as a SavedModel that loads without tfops.

    Args:
        fn_or_model: A function or a Keras model. Its arguments and its result may be nested structures.
            Or a dict of `tfops.Signature`, whose subjects may be PyTorch modules too.
        path: The folder to write. Whatever happens, it holds either a whole model or what it held before.
        inputs: Nested structures of `tf.TensorSpec`, example arrays and None. A functional Keras model, one from
            `from_torch`, or a `tf.function` with an `input_signature` needs neither these nor `kwargs`.
        kwargs: Keyword arguments, given like `inputs`. They may hold Python constants too.
        overwrite: Replace the SavedModel at `path`. The files that you added to its assets are kept.

    >>> tfops.export(tf.square, "square", tf.TensorSpec([None]))
    >>> signature = tf.saved_model.load("square").signatures["serving_default"]
    >>> signature(x=tf.constant([2.0, 3.0]))["output"].numpy().tolist()
    [4.0, 9.0]
    """
    with publishing(local_path(path), overwrite) as draft:
        if isinstance(fn_or_model, Mapping):
            traces = _traces(fn_or_model, inputs, kwargs)
            generation = generation_among(fn_or_model)
            write(traces, draft, generation.metadata if generation else None)
        else:
            call = with_constants_marked(fn_or_model, read_calls(inputs, kwargs).first)
            write({SIGNATURE: trace(fn_or_model, call.arguments)}, draft)


def _traces(signatures: Mapping[str, Any], inputs: tuple[Nest, ...], kwargs: Any) -> dict[str, Traced]:
    options, shared, captured = Options(), sources.Shared(), {}
    format = SavedModelFormat(options.timeout)
    for part in parts_of(signatures, inputs, kwargs, False, options):
        with naming(part.key):
            if part.calibration is not None:
                raise ValueError("calibration is for convert, which can quantise")
            calls = with_images_read(part.calls, channels_last_outputs=False)
            captured[part.key] = sources.captured(part.subject, calls, format, options, None, check=True, shared=shared)
    traces = {}
    for key, source in captured.items():
        with naming(key):
            source.check_capture()
        assert isinstance(source.graph.origin, Traced)
        traces[str(key)] = source.graph.origin
    return traces
