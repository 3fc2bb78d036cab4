"""Stand-ins for `int` and `len` that leave an unknown size unknown. Python's own must give a plain number."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import torch


class _IntType(type):
    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, int)

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        is_symbolic = len(args) == 1 and isinstance(args[0], torch.SymInt | torch.SymFloat)
        return torch.sym_int(args[0]) if is_symbolic else int(*args, **kwargs)


class _Int(int, metaclass=_IntType):
    """A class, so that `isinstance(x, int)` still works."""


def _len(value: Any) -> Any:
    return value.shape[0] if isinstance(value, torch.Tensor) and value.ndim else len(value)


@contextlib.contextmanager
def keeping_sizes_unknown(namespaces: Iterable[dict[str, Any]]) -> Iterator[None]:
    """Shadow the two names in the globals of these Python modules, unless they have such names of their own."""
    with contextlib.ExitStack() as undo:
        for namespace in namespaces:
            for name, stand_in in {"int": _Int, "len": _len}.items():
                if name not in namespace:
                    namespace[name] = stand_in
                    undo.callback(namespace.pop, name)
        yield
