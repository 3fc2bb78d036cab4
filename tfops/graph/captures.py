"""Read and write the variables and tables that a user's function captured."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence

import tensorflow as tf

from tfops.graph.frozen import FrozenGraph
from tfops.graph.nodes import NodeDef
from tfops.graph.state import STATIC_TABLE, TABLES, as_tensors, read
from tfops.savedmodel.tracing import Traced


def captured_holders(traced: Traced, frozen: FrozenGraph) -> list[tuple[NodeDef, tf.Tensor]]:
    """The node and the user's handle for each variable and table of the frozen graph whose content can be replaced."""
    concrete = traced.concrete
    names = [placeholder.op.name for placeholder in concrete.inputs[len(traced.specs) :]]
    handles = dict(zip(names, concrete.captured_inputs, strict=True))
    holders = [frozen.index.nodes[name] for name in frozen.state if name in handles]
    return [(holder, handles[holder.name]) for holder in holders if holder.op != STATIC_TABLE]


def write(handle: tf.Tensor, holder: NodeDef, content: Sequence[tf.Tensor]) -> None:
    if holder.op in TABLES:
        tf.raw_ops.LookupTableImportV2(table_handle=handle, keys=content[0], values=content[1])
    else:
        tf.raw_ops.AssignVariableOp(resource=handle, value=content[0])


class PrivateState:
    """Other content for some of the user's variables and tables. It starts as the frozen graph's."""

    def __init__(self, frozen: FrozenGraph, holders: Iterable[tuple[NodeDef, tf.Tensor]] = ()) -> None:
        self._holders = list(holders)
        self._contents = [as_tensors(holder, frozen.state[holder.name]) for holder, _ in self._holders]

    @contextlib.contextmanager
    def in_place(self) -> Iterator[None]:
        """Inside, the user's function sees and changes this state. Afterwards the user's own is back."""
        users = self._read()
        try:
            self._write(self._contents)
            yield
            self._contents = self._read()
        finally:
            self._write(users)

    def _read(self) -> list[tuple[tf.Tensor, ...]]:
        return [read(handle, holder) for holder, handle in self._holders]

    def _write(self, contents: Sequence[Sequence[tf.Tensor]]) -> None:
        for (holder, handle), content in zip(self._holders, contents, strict=True):
            write(handle, holder, content)
