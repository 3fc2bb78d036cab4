"""A program as JSON, and back. Reading builds plain data and runs none of it. docs/converting.md gives the format."""

import contextlib
import copy
import dataclasses
import functools
import hashlib
import json
import math
import types
import typing
from typing import Any

from tfops.frontend.ir import consistency, program
from tfops.frontend.ir.program import Program

VERSION = 3


def write(source: Program) -> dict[str, Any]:
    content = _encode(source)
    return {"version": VERSION, "sha256": digest(content), "content": content}


def read(document: Any) -> Program:
    try:
        match document:
            case {"version": int(version)} if version > VERSION:
                problem = f"has format version {version} and this tfops reads up to {VERSION}: upgrade tfops"
            case {"version": 1 | 2 | 3 as version, "sha256": str(expected), "content": content}:
                found: Program = _decode(_migrated(content, version), Program, "program")
                consistency.check(found)
                if digest(content) == expected:
                    return found
                problem = "is damaged: it does not match its checksum"
            case _:
                problem = "is damaged: it must hold a version, a checksum and its content"
    except RecursionError:
        problem = "is damaged: it is nested too deeply"
    except ValueError as error:
        problem = f"is damaged: {error}"
    raise ValueError(f"the stored program of this converted model {problem}")


def _migrated(content: Any, version: int) -> Any:
    """The content of an older version as that of the present one. What is damaged is left for `_decode` to name."""
    if version == VERSION or not isinstance(content, dict):
        return content
    fields = copy.deepcopy(content)
    if version == 1:
        fields["lacks_training_mode"] = fields.pop("has_training_layers", False) and fields.get("training") is None
    for mode in (fields.get("inference"), fields.get("training")):
        with contextlib.suppress(AttributeError, KeyError, TypeError):
            for variant in mode["variants"]:  # type: ignore[index]
                variant["block"] = variant.pop("graph")
    return fields


def digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _encode(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        items = ((field, getattr(value, field.name)) for field in dataclasses.fields(value) if field.compare)
        return {field.name: _encode(item) for field, item in items if item != _default(field)}
    if isinstance(value, tuple | list):
        return [_encode(item) for item in value]
    if isinstance(value, dict):
        return {name: _encode(item) for name, item in value.items()}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    return value


def _default(field: dataclasses.Field[Any]) -> Any:
    return field.default if field.default_factory is dataclasses.MISSING else field.default_factory()


@functools.cache
def _fields(record: type) -> tuple[dict[str, Any], set[str]]:
    """The annotation of each stored field, and the names of those that have no default."""
    fields = [field for field in dataclasses.fields(record) if field.compare]
    required = {field.name for field in fields if _default(field) is dataclasses.MISSING}
    return {field.name: field.type for field in fields}, required


def _decode(data: Any, annotation: Any, where: str) -> Any:
    """The value of the annotated type that the JSON data stands for."""
    if isinstance(annotation, str):
        annotation = vars(program)[annotation]  # A forward reference in program.py.
    if annotation is Any:
        return data
    is_union = typing.get_origin(annotation) in (types.UnionType, typing.Union)
    for option in typing.get_args(annotation) if is_union else [annotation]:
        container, items = typing.get_origin(option), typing.get_args(option)
        if container is tuple and isinstance(data, list):
            return tuple(_decode(item, items[0], f"{where}[{index}]") for index, item in enumerate(data))
        if container is dict and isinstance(data, dict):
            return {name: _decode(item, items[1], f"{where}.{name}") for name, item in data.items()}
        if dataclasses.is_dataclass(option) and isinstance(option, type) and isinstance(data, dict):
            annotations, required = _fields(option)
            if required <= data.keys() <= annotations.keys():
                return option(**{name: _decode(data[name], annotations[name], f"{where}.{name}") for name in data})
        if option is float and data in ({"float": "inf"}, {"float": "-inf"}, {"float": "nan"}):
            return float(data["float"])
        if type(data) is option:
            return data
    raise ValueError(f"{where} cannot be {data!r:.60}")
