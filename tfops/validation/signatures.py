"""Which signatures a call of `validate` or `convert` is about."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tfops.base.calls import Call, Calls, read_calls
from tfops.base.structure import Nest
from tfops.frontend import ConversionError
from tfops.graph import Graph
from tfops.graph.data import SavedSignature
from tfops.graph.load.signatures import NoDefaultSignatureError
from tfops.savedmodel.signatures import read_signatures
from tfops.validation.options import Options
from tfops.validation.subject import as_graph, declared_arguments

ALL = "all"


@dataclass(frozen=True)
class Part:
    """One subject, with what is its own."""

    subject: Any
    calls: Calls
    options: Options
    calibration: Any = None
    key: str | None = None
    """Its signature's, if it is one of several."""
    sibling_keys: tuple[str, ...] = ()

    def marked(self, graph: Graph) -> Graph:
        """Its graph, as one among those."""
        if self.key is None:
            return graph
        others = tuple(key for key in graph.other_signatures if key not in self.sibling_keys)
        return replace(graph, key=self.key, sibling_keys=self.sibling_keys, other_signatures=others)


def parts_of(
    subject: Any,
    inputs: Sequence[Nest],
    kwargs: Mapping[str, Nest] | None,
    dynamic: bool | Sequence[Nest],
    options: Options,
    calibration: Any = None,
) -> list[Part]:
    """A dict has one for each entry. So has a SavedModel, if all its signatures are wanted or none is the default."""
    if isinstance(subject, Mapping):
        beside = dict(inputs=tuple(inputs), kwargs=kwargs, dynamic=dynamic, calibration=calibration)
        beside |= dict(reference=options.reference, expected=options.expected, signature=options.signature)
        parts = {}
        for key, one in read_signatures(subject, **beside).items():
            calls = read_calls(one.inputs, one.kwargs, one.dynamic, declared_arguments(one.subject))
            parts[key] = Part(one.subject, calls, options, one.calibration)
        return _together(parts)

    part = Part(subject, read_calls(inputs, kwargs, dynamic, declared_arguments(subject)), options, calibration)
    if options.signature == ALL:
        part = replace(part, options=replace(options, signature=None))
    try:
        part = _loaded(part)
    except NoDefaultSignatureError as error:
        if part.calls.first.arguments or any(x is not None for x in (options.reference, options.expected, calibration)):
            raise
        return _together(_stored(subject, list(error.keys), options, options.tags))
    return with_other_signatures(part) if options.signature == ALL else [part]


def with_other_signatures(part: Part) -> list[Part]:
    """The examples and the right answers stay with the signature that they were given for."""
    graph = part.subject
    if not (isinstance(graph, Graph) and graph.other_signatures and isinstance(graph.origin, SavedSignature)):
        return [part]
    others = _stored(graph.origin.folder, graph.other_signatures, part.options, graph.origin.tags)
    return _together({graph.origin.key: part, **others})


def _loaded(part: Part) -> Part:
    """A folder is read now, for the keys of its signatures."""
    options = part.options
    is_path = isinstance(part.subject, str | os.PathLike)
    if options.signature is not None and not is_path:
        raise ValueError("signature chooses one of a SavedModel's, so the subject must be its path")
    if not is_path or os.fspath(part.subject).lower().endswith(".pt2"):
        return part
    graph = as_graph(
        part.subject, Calls(Call()), options.allow_unsafe, options.tags, options.signature, options.expected
    )
    return replace(part, subject=graph, options=replace(options, tags=None, signature=None))


def _stored(path: Any, keys: Sequence[str], options: Options, tags: Any) -> dict[str, Part]:
    own = replace(options, reference=None, expected=None, tags=None, signature=None)
    graphs = {key: Graph.load(path, signature=key, tags=tags, allow_unsafe=options.allow_unsafe) for key in keys}
    return {key: Part(graph, Calls(Call()), own) for key, graph in graphs.items()}


def _together(parts: Mapping[str, Part]) -> list[Part]:
    return [
        replace(part, key=key, sibling_keys=tuple(other for other in parts if other != key))
        for key, part in parts.items()
    ]


@contextlib.contextmanager
def naming(key: str | None) -> Iterator[None]:
    """An error inside says which signature it is about."""
    try:
        yield
    except (ConversionError, TypeError, ValueError) as error:
        if key is not None:
            error.args = (f"in the signature {key!r}: {error}",)
        raise
