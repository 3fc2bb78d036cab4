"""`tfops check`."""

import argparse
import zipfile
import zlib
from pathlib import Path

import numpy as np
import tensorflow as tf

from tfops.graph import Graph
from tfops.graph.nodes import short_name
from tfops.graph.state import Array
from tfops.validation import Report, validate
from tfops.validation.inputs import by_name, convert, find_key
from tfops.validation.plot import require_plottable
from tfops.validation.progress import showing
from tfops.validation.replay import require_empty


def check(options: argparse.Namespace) -> Report:
    # What can be refused at once is, rather than after minutes of converting.
    if options.plot:
        require_plottable(options.plot)
    if options.save_failure:
        require_empty(options.save_failure)
    arrays = read_arrays(options.inputs) if options.inputs else {}
    recorded = read_arrays(options.expected) if options.expected else None
    if recorded == {}:
        raise ValueError(f"{options.expected} holds no arrays")

    names = options.output or recorded
    with showing(f"reading {options.path}"):
        outputs = {name: name for name in names} if names else None
        graph = Graph.load(
            options.path, signature=options.signature, outputs=outputs, allow_unsafe=options.allow_unsafe
        )
    inputs = by_name(graph, [*arrays.items(), *(options.shape or [])])
    inputs |= {key: tf.TensorSpec(x, graph.inputs[key].dtype) for key, x in inputs.items() if isinstance(x, tuple)}
    return validate(
        graph,
        inputs,
        expected=recorded and outputs and {name: _recorded(name, recorded, graph) for name in outputs},
        runtimes=options.runtime,
        rtol=options.rtol,
        atol=options.atol,
        seed=options.seed,
        timeout=options.timeout,
        locate=not options.no_locate,
        allow_unsafe=options.allow_unsafe,
    )


def _recorded(name: str, recorded: dict[str, Array], graph: Graph) -> Array:
    """An output's recorded value, in the output's dtype if that loses nothing."""
    spec = graph.outputs[find_key(name, graph.outputs, "output")]
    for key, array in recorded.items():
        if short_name(key) in (short_name(name), short_name(spec.name)):
            converted = convert(array, spec.dtype)
            return array if converted is None else converted
    raise ValueError(f"--expected has no array for the output {name!r}; it has {list(recorded)}")


def read_arrays(path: Path) -> dict[str, Array]:
    with path.open("rb") as file:
        if not zipfile.is_zipfile(file):
            raise ValueError(
                f"{path} is truncated or is not an .npz file; write one with numpy.savez(path, name=array)"
            )
    try:
        with np.load(path, allow_pickle=False) as archive:
            arrays = dict(archive)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        if "pickle" in str(error):
            raise ValueError(
                f"{path} holds pickled objects, which could run code; save strings with array.astype(bytes)"
            ) from error
        raise ValueError(f"{path} is damaged: {error}") from error
    if others := [name for name, array in arrays.items() if not isinstance(array, np.ndarray)]:
        raise ValueError(f"{path} is not an .npz file: its entry {others[0]!r} is not an array")
    return arrays
