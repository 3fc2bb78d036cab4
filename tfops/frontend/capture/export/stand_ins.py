"""Stand-ins for `int`, `float`, `len` and `math` that leave an unknown size unknown. Python's own fix it."""

import builtins
import contextlib
import math
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

_SYMBOLIC = (torch.SymInt, torch.SymFloat)


def _number_class(plain: type, symbolic: Callable[[Any], Any]) -> type:
    """A class and no function, so that `isinstance(x, int)` still works."""

    class Kind(type):
        def __instancecheck__(cls, value: Any) -> bool:
            return isinstance(value, plain)

        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            return symbolic(args[0]) if len(args) == 1 and isinstance(args[0], _SYMBOLIC) else plain(*args, **kwargs)

    return Kind(plain.__name__, (plain,), {})


def _len(value: Any) -> Any:
    return value.shape[0] if isinstance(value, torch.Tensor) and value.ndim else len(value)


def _sqrt(value: Any) -> Any:
    return torch.sym_float(value) ** 0.5 if isinstance(value, _SYMBOLIC) else math.sqrt(value)


STAND_INS = {
    "int": _number_class(int, torch.sym_int),
    "float": _number_class(float, torch.sym_float),
    "len": _len,
    "math": types.SimpleNamespace(**vars(math) | {"sqrt": _sqrt}),
}


@contextlib.contextmanager
def keeping_sizes_unknown(namespaces: Iterable[dict[str, Any]]) -> Iterator[None]:
    """Shadow those names in the globals of these Python modules, unless they mean something else there."""
    usual = vars(builtins) | {"math": math}
    with contextlib.ExitStack() as undo:
        for namespace in namespaces:
            for name, stand_in in STAND_INS.items():
                if name not in namespace:
                    undo.callback(namespace.pop, name)
                elif namespace[name] is usual[name]:
                    undo.callback(namespace.update, {name: usual[name]})
                else:
                    continue
                namespace[name] = stand_in
        yield
