"""The JSON file in a SavedModel that records the structure of its inputs and outputs.

docs/export.md gives the format.
"""

import collections
import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from tfops.base import structure
from tfops.base.structure import Nest
from tfops.savedmodel.signatures import SIGNATURE

LOCATION = Path("assets.extra", "tfops_nest.json")
VERSION = 3
_INCOMPLETE = "it must hold a version, inputs and outputs"


def write(folder: Path, layouts: Mapping[str, tuple[Nest, Nest]]) -> None:
    """For each signature, the layouts of the arguments and of the result. The default one alone is version 2."""
    nests = {
        key: {"inputs": [encode(nest) for nest in inputs], "outputs": encode(outputs)}
        for key, (inputs, outputs) in layouts.items()
    }
    is_default = nests.keys() == {SIGNATURE}
    document = {"version": 2, **nests[SIGNATURE]} if is_default else {"version": VERSION, "signatures": nests}
    (folder / LOCATION).parent.mkdir(exist_ok=True)
    (folder / LOCATION).write_text(json.dumps(document) + "\n", encoding="utf-8")


def read(folder: Path, key: str, input_keys: Collection[str], output_keys: Collection[str]) -> tuple[Nest, Nest] | None:
    """The layouts of that signature, checked against its keys. None if the file does not describe it."""
    path = folder / LOCATION
    try:
        match json.loads(path.read_bytes()):
            case {"version": int(version)} if version > VERSION:
                problem = f"has format version {version} and this tfops reads up to {VERSION}: upgrade tfops"
            case {"version": 1 | 2} as nests:
                return _layouts(nests, input_keys, output_keys) if key == SIGNATURE else None
            case {"version": 3, "signatures": dict(signatures)}:
                return _layouts(signatures[key], input_keys, output_keys) if key in signatures else None
            case _:
                problem = f"is damaged: {_INCOMPLETE}"
    except RecursionError:
        problem = f"is damaged: the nest is deeper than {structure.MAX_DEPTH} levels"
    except ValueError as error:
        problem = f"is damaged: {error}"
    raise ValueError(f"the nest file {path} {problem}")


def _layouts(nests: Any, input_keys: Collection[str], output_keys: Collection[str]) -> tuple[Nest, Nest]:
    match nests:
        case {"inputs": list(inputs), "outputs": outputs}:
            return _checked(tuple(map(decode, inputs)), input_keys), _checked(decode(outputs), output_keys)
    raise ValueError(_INCOMPLETE)


def _checked(layout: Nest, signature_keys: Collection[str]) -> Nest:
    keys = sorted(structure.leaves(layout).values())
    if keys != sorted(signature_keys):
        raise ValueError(f"it names {keys}, but the signature has {sorted(signature_keys)}")
    return layout


def encode(layout: Nest) -> Any:
    if isinstance(layout, structure.Constant):
        value = layout.value
        return {"float": repr(float(value))} if isinstance(value, float) else {"constant": value}  # JSON has no inf.
    if isinstance(layout, Mapping):
        for key in layout:
            if not isinstance(key, str | int):
                raise TypeError(f"only str and int dict keys can be exported, got {key!r}")
        kind = "keywords" if isinstance(layout, structure.Keywords) else "dict"
        return {kind: [[key, encode(child)] for key, child in layout.items()]}
    if not structure.is_branch(layout):
        return layout
    items = [encode(child) for child in layout]
    if structure.is_named_tuple(layout):
        return {"namedtuple": items, "name": type(layout).__name__, "fields": list(layout._fields)}
    return {"tuple" if isinstance(layout, tuple) else "list": items}


def decode(node: Any) -> Nest:
    match node:
        case None | str():
            return node
        case {"tuple": list(items)}:
            return tuple(map(decode, items))
        case {"list": list(items)}:
            return list(map(decode, items))
        case {"dict": list(pairs)}:
            return dict(map(_decode_pair, pairs))
        case {"keywords": list(pairs)}:
            return structure.Keywords((str(name), nest) for name, nest in map(_decode_pair, pairs))
        case {"constant": int() | str() as value}:
            return structure.Constant(value)
        case {"float": str(text)}:
            return structure.Constant(float(text))
        case {"namedtuple": list(items), "name": str(name), "fields": list(fields)} if len(items) == len(fields):
            return collections.namedtuple(name, fields, rename=True)(*map(decode, items))
    raise ValueError(f"{json.dumps(node):.60} is not a nest")


def _decode_pair(pair: Any) -> tuple[str | int, Nest]:
    match pair:
        case [str() | int() as key, node]:
            return key, decode(node)
    raise ValueError(f"{json.dumps(pair):.60} is not a key with its value")
