"""Remember all that a Python object holds, to tell what a call changed and to put it back.

PyTorch is never imported here. It is used if the user has imported it.
"""

import argparse
import array
import collections
import contextlib
import functools
import numbers
import os
import queue
import random
import sys
import sysconfig
import tempfile
import types
import weakref
from collections.abc import Callable, Container, Iterable, Iterator, MutableMapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

Path: TypeAlias = tuple[str, ...]
"""The attributes, keys and positions that lead to a value."""
_Copy: TypeAlias = Callable[[Any], Callable[[], Any]]

_LIBRARY_FOLDERS = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
# What their objects hold is their own business, but for modules, tensors and generators.
_OPAQUE_PACKAGES = {*sys.stdlib_module_names, "torch", "numpy", "tensorflow", "keras", "tfops", "sympy", "_pytest"}
# These of the standard library hold the user's values.
_CONTAINERS = (
    *(types.SimpleNamespace, argparse.Namespace),
    *(collections.UserDict, collections.UserList, collections.ChainMap),
)
_MODULE_TABLES = ("_modules", "_parameters", "_buffers")
_LARGE_TENSOR = 2**18
_PLAIN = (numbers.Number, str, bytes, type(None))


@dataclass(frozen=True, eq=False)
class Holder:
    """Something that holds values by key: a container, an object with attributes, or a variable of a closure."""

    owner: Any
    path: Path
    read: Callable[[], dict[Any, Any]]
    write: Callable[[dict[Any, Any]], None]

    def path_of(self, key: Any) -> Path:
        is_table = key in _MODULE_TABLES if isinstance(key, str) else False
        return self.path if is_table else (*self.path, str(key))


@dataclass(frozen=True, eq=False)
class Slot:
    holder: Holder
    key: Any

    @property
    def name(self) -> str:
        return ".".join(self.holder.path_of(self.key))


@dataclass(frozen=True, eq=False)
class _Content:
    """What a tensor, an array or a random generator holds itself."""

    has_changed: Callable[[], bool]
    restore: Callable[[], None]
    was_written: Callable[[], bool] = lambda: False


class _Copies:
    """Of tensors. The large ones lie in a temporary file, so that a model's weights are not in memory twice."""

    def add(self, tensor: Any) -> Callable[[], Any]:
        """Returns what gives the present values back."""
        torch, copy = sys.modules["torch"], tensor.clone()
        if copy.nbytes < _LARGE_TENSOR or not (copy.is_cpu and copy.is_floating_point()):
            return lambda: copy
        offset, shape, dtype = self._file.seek(0, os.SEEK_END), copy.shape, copy.dtype
        self._file.write(copy.flatten().view(torch.uint8).numpy())

        def read() -> Any:
            flat = torch.empty(shape.numel(), dtype=dtype, device="cpu")
            self._file.seek(offset)
            self._file.readinto(flat.view(torch.uint8).numpy())
            return flat.view(shape)

        return read

    @functools.cached_property
    def _file(self) -> Any:
        file = tempfile.TemporaryFile()  # noqa: SIM115  # It lasts as long as this object.
        weakref.finalize(self, file.close)
        return file


class Snapshot:
    """With `through_code`, the variables that functions and methods name count too.

    The values of the tensors whose ids are in `uncopied` are not kept, which saves their memory.
    """

    def __init__(self, root: Any, *, through_code: bool = False, uncopied: Container[int] = ()) -> None:
        self._through_code, self._uncopied = through_code, uncopied
        self.found: dict[int, tuple[Any, Path]] = {}
        """By id, every object that was reached, with the shortest path to it."""
        self._held: dict[Holder, dict[Any, Any]] = {}
        self._contents: dict[int, _Content] = {}
        self._copies = _Copies()
        self.add(root)

    def add(self, root: Any, path: Path = ()) -> None:
        pending = collections.deque([(root, path)])
        while pending:
            value, path = pending.popleft()
            if isinstance(value, _PLAIN) or id(value) in self.found:
                continue
            self.found[id(value)] = value, path
            if content := _content_of(value, None if id(value) in self._uncopied else self._copies.add):
                self._contents[id(value)] = content
                continue
            for holder in self._holders_in(value, path):
                self._held[holder] = holder.read()
                pending += [(item, holder.path_of(key)) for key, item in self._held[holder].items()]
            pending += [(item, (*path, *steps)) for item, steps in self._fixed_parts(value)]

    def changed_in_place(self, *, by_value: bool = False) -> list[Any]:
        """The tensors, arrays and generators that were written to; or `by_value`, whose contents are other ones."""
        contents = self._contents.items()
        return [
            self.found[key][0] for key, one in contents if one.has_changed() or (one.was_written() and not by_value)
        ]

    def changes(self) -> tuple[list[Slot], list[Any]]:
        """The slots that hold another value, and the objects that have changed as a whole, such as a longer list."""
        slots, objects = [], self.changed_in_place()
        for holder, before in self._held.items():
            now = holder.read()
            if isinstance(holder.owner, list | collections.deque | set) and now.keys() != before.keys():
                objects.append(holder.owner)
            else:
                slots += [Slot(holder, key) for key in before | now if not _is_same(key, before, now)]
        return slots, objects

    def slots_of(self, value: Any) -> list[Slot]:
        return [Slot(holder, key) for holder, held in self._held.items() for key, item in held.items() if item is value]

    def now_holding(self, kind: type) -> dict[Slot, Any]:
        items = ((holder, key, item) for holder in self._held for key, item in holder.read().items())
        return {Slot(holder, key): item for holder, key, item in items if isinstance(item, kind)}

    def restore(self) -> None:
        for holder, before in self._held.items():
            now = holder.read()
            if list(now) != list(before) or any(now[key] is not item for key, item in before.items()):
                holder.write(before)
        for content in self._contents.values():
            content.restore()

    def _holders_in(self, value: Any, path: Path) -> Iterator[Holder]:
        if isinstance(value, dict):
            yield _entries(value, path)
        elif isinstance(value, list | collections.deque | set):
            yield _items(value, path)
        elif isinstance(value, types.FunctionType) and self._through_code:
            cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
            yield from (_attributes(cell, {name: "cell_contents"}, path) for name, cell in cells)
            if _is_users_file(value.__code__.co_filename):
                yield from _named_globals(value, path)
        if isinstance(value, type):
            if _is_users_file(getattr(sys.modules.get(value.__module__), "__file__", None) or value.__module__):
                yield _class_attributes(value, path)
        elif _shows_attributes(value):
            if isinstance(getattr(value, "__dict__", None), dict):
                yield _entries(vars(value), path)
            members = (item for kind in type(value).__mro__ for item in vars(kind).items())
            slots = {name: name for name, item in members if isinstance(item, types.MemberDescriptorType)}
            if _is_module(value):  # TorchScript keeps it elsewhere.
                slots["training"] = "training"
            yield _attributes(value, {key: name for key, name in slots.items() if not name.startswith("__")}, path)

    def _fixed_parts(self, value: Any) -> Iterator[tuple[Any, Path]]:
        """What it refers to and cannot replace, each with the steps that lead there."""
        if isinstance(value, tuple | frozenset):
            yield from ((item, (str(position),)) for position, item in enumerate(value))
        elif isinstance(value, functools.partial):
            yield from ((value.func, ()), (value.args, ("args",)), (value.keywords, ()))
        elif isinstance(value, types.MethodType):
            yield from ((value.__self__, ()), (value.__func__, ()))
        elif isinstance(value, types.BuiltinMethodType) and not isinstance(value.__self__, types.ModuleType):
            yield value.__self__, ()
        elif isinstance(value, staticmethod | classmethod):
            yield value.__func__, ()
        elif isinstance(value, types.FunctionType):
            yield from ((value.__defaults__, ("defaults",)), (value.__kwdefaults__, ()))
        elif isinstance(value, type):
            yield from ((base, ()) for base in value.__bases__)
        elif _shows_attributes(value):
            yield type(value), ()
            if _is_module(value):
                tensors = (*value.named_parameters(recurse=False), *value.named_buffers(recurse=False))
                yield from ((item, (name,)) for name, item in (*value.named_children(), *tensors))


@contextlib.contextmanager
def keeping_random_state() -> Iterator[None]:
    """That of Python, NumPy and PyTorch."""
    python, numpy, torch = random.getstate(), np.random.get_state(), sys.modules.get("torch")
    try:
        with torch.random.fork_rng(devices=[]) if torch else contextlib.nullcontext():
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


def global_random_state() -> str:
    """Differs once Python's or NumPy's global generator has been drawn from."""
    _, keys, *others = np.random.get_state()
    return repr((random.getstate(), np.asarray(keys).tobytes(), others))


def _is_users_file(file: str) -> bool:
    """An installed library keeps registries and caches in its globals, which must not be put back."""
    return not (file.startswith((*_LIBRARY_FOLDERS, "<frozen")) or "site-packages" in file or file in _OPAQUE_PACKAGES)


def _is_module(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].nn.Module)


def _shows_attributes(value: Any) -> bool:
    if _is_module(value) or isinstance(value, _CONTAINERS):
        return True
    if isinstance(value, types.FunctionType):
        return _is_users_file(value.__code__.co_filename)
    return type(value).__module__.partition(".")[0] not in _OPAQUE_PACKAGES


def _entries(mapping: MutableMapping[Any, Any], path: Path, keys: Iterable[Any] | None = None) -> Holder:
    """Of the mapping's entries, only those with these keys, if any are given."""
    kind: Any = collections.OrderedDict if isinstance(mapping, collections.OrderedDict) else dict
    wanted = None if keys is None else list(keys)

    def read() -> dict[Any, Any]:
        return dict(kind.items(mapping)) if wanted is None else {key: mapping[key] for key in wanted if key in mapping}

    def write(entries: dict[Any, Any]) -> None:
        for key in read():
            if wanted is None or key not in entries:
                kind.__delitem__(mapping, key)
        for key, item in entries.items():
            kind.__setitem__(mapping, key, item)

    return Holder(mapping, path, read, write)


def _items(items: list[Any] | collections.deque[Any] | set[Any], path: Path) -> Holder:
    def read() -> dict[Any, Any]:
        return {item: item for item in items} if isinstance(items, set) else dict(enumerate(items))

    def write(entries: dict[Any, Any]) -> None:
        items.clear()
        (items.update if isinstance(items, set) else items.extend)(entries.values())

    return Holder(items, path, read, write)


def _attributes(owner: Any, names: dict[str, str], path: Path) -> Holder:
    """`names` gives the attribute for each key."""

    def read() -> dict[Any, Any]:
        entries = {}
        for key, name in names.items():
            with contextlib.suppress(AttributeError, ValueError):  # An empty cell raises the second.
                entries[key] = getattr(owner, name)
        return entries

    def write(entries: dict[Any, Any]) -> None:
        now = read()
        for key in now.keys() - entries.keys():
            delattr(owner, names[key])
        for key, item in entries.items():
            if key not in now or now[key] is not item:
                setattr(owner, names[key], item)

    return Holder(owner, path, read, write)


def _class_attributes(kind: type, path: Path) -> Holder:
    def read() -> dict[Any, Any]:
        return {name: item for name, item in vars(kind).items() if name == "__call__" or not name.startswith("__")}

    def write(entries: dict[Any, Any]) -> None:
        now = read()
        for name in now.keys() - entries.keys():
            delattr(kind, name)
        for name, item in entries.items():
            if name not in now or now[name] is not item:
                setattr(kind, name, item)

    return Holder(kind, path, read, write)


def _named_globals(function: types.FunctionType, path: Path) -> Iterator[Holder]:
    """Those of its own file, and those that it may name in another file of the user's, as in `settings.step`."""
    names = list(dict.fromkeys(_names_in(function.__code__)))
    yield _entries(function.__globals__, path[:-1], names)
    for name in names:
        imported = function.__globals__.get(name)
        if isinstance(imported, types.ModuleType) and _is_users_file(vars(imported).get("__file__") or "<frozen"):
            yield _entries(vars(imported), (name,), names)


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from (name for name in code.co_names if not name.startswith("__"))
    for inner in code.co_consts:  # A comprehension or a lambda has code of its own.
        if isinstance(inner, types.CodeType):
            yield from _names_in(inner)


def _is_same(key: Any, before: dict[Any, Any], now: dict[Any, Any]) -> bool:
    if key not in before or key not in now:
        return False
    first, second = before[key], now[key]
    if first is second:
        return True
    if type(first) is not type(second):
        return False
    if isinstance(first, tuple):
        pairs = dict(enumerate(first)), dict(enumerate(second))
        return all(_is_same(position, *pairs) for position in pairs[0] | pairs[1])
    torch = sys.modules.get("torch")
    if torch and torch.is_tensor(first):
        return is_dense(first) and is_dense(second) and _place_of(first) == _place_of(second)
    return isinstance(first, _PLAIN) and bool(first == second)


def is_dense(tensor: Any) -> bool:
    torch = sys.modules["torch"]
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and not (tensor.is_nested or tensor.is_meta)
    return is_plain and tensor.layout == torch.strided


def _place_of(tensor: Any) -> tuple[Any, ...]:
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype


def _content_of(value: Any, copy: _Copy | None) -> _Content | None:
    torch = sys.modules.get("torch")
    if torch and torch.is_tensor(value):
        return _tensor_content(value, copy) if is_dense(value) else _Content(lambda: False, lambda: None)
    if isinstance(value, np.ndarray) and value.flags.writeable and not isinstance(value, np.memmap):
        return _saved_state(value.copy, functools.partial(np.copyto, value), np.ndarray.tobytes)
    if isinstance(value, bytearray | array.array):
        return _saved_state(lambda: value[:], functools.partial(value.__setitem__, slice(None)), bytes)
    if isinstance(value, queue.Queue):
        return _saved_state(value.queue.copy, functools.partial(_refill, value), lambda items: list(map(id, items)))
    if torch and isinstance(value, torch.Generator):
        return _saved_state(value.get_state, value.set_state, torch.Tensor.tolist)
    if isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
        return _saved_state(value.getstate, value.setstate, repr)
    if isinstance(value, np.random.RandomState):
        return _saved_state(value.get_state, value.set_state, lambda state: (state[1].tobytes(), state[2:]))
    if isinstance(value, np.random.Generator):
        bits = value.bit_generator
        return _saved_state(lambda: bits.state, functools.partial(setattr, bits, "state"), repr)
    if isinstance(value, Iterator) and not _shows_attributes(value):  # It cannot be asked how far it has come.
        return _Content(lambda: False, lambda: None, was_written=lambda: True)
    return None


def _refill(pending: queue.Queue[Any], items: Any) -> None:
    pending.unfinished_tasks -= len(pending.queue) - len(items)
    pending.queue = items.copy()


def _saved_state(get: Callable[[], Any], put: Callable[[Any], Any], comparable: Callable[[Any], Any]) -> _Content:
    before = get()

    def has_changed() -> bool:
        return bool(comparable(get()) != comparable(before))

    return _Content(has_changed, lambda: put(before) if has_changed() else None)


def _tensor_content(tensor: Any, copy: _Copy | None) -> _Content:
    torch = sys.modules["torch"]
    storage, requires_grad = tensor.data, tensor.requires_grad  # `x.data = y` gives a tensor other memory.
    values, was_leaf = copy(storage) if copy else None, tensor.is_leaf

    def version() -> int:
        return 0 if tensor.is_inference() else tensor._version  # noqa: SLF001

    def has_other_values() -> bool:
        if values is None or torch.equal(storage, before := values()):
            return False
        return not ((storage == before) | (storage.isnan() & before.isnan())).all()

    def restore() -> None:
        with torch.inference_mode(tensor.is_inference()):
            if _place_of(tensor) != _place_of(storage):
                tensor.data = storage
            if values and has_other_values():
                storage.copy_(values())
        if was_leaf and not tensor.is_leaf and tensor._base is None:  # noqa: SLF001
            tensor.detach_()  # It was changed in place by something that has a gradient.
        if tensor.requires_grad != requires_grad and tensor.is_leaf:
            tensor.requires_grad_(requires_grad)

    first = version()
    return _Content(has_other_values, restore, lambda: version() != first or _place_of(tensor) != _place_of(storage))
