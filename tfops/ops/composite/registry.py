"""Ops by the names under which layers store them."""

from tfops.ops.composite.op import Op

BUILTIN_OPS: dict[str, Op] = {}
USER_OPS: dict[str, Op] = {}
"""Apart from ours, since a user may have an op called `interpolate` too. Defining one again replaces it."""


def register_builtin(op: Op) -> None:
    if op.name in BUILTIN_OPS:
        raise ValueError(f"tfops has two ops named {op.name!r}, so a stored layer could mean either.")
    BUILTIN_OPS[op.name] = op


def find_op(name: str, *, builtin: bool) -> Op:
    """Unless a stored layer says that its op is `builtin`, a user's op of that name comes before ours."""
    if not builtin and name in USER_OPS:
        return USER_OPS[name]
    if name in BUILTIN_OPS:
        return BUILTIN_OPS[name]
    remedy = "Upgrade tfops" if builtin else "Upgrade tfops, or if it is your own, import the module that defines it"
    raise ValueError(f"This model uses the op {name!r}, which this version of tfops lacks. {remedy}.")
