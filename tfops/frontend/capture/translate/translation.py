"""Translate the graph of an export into a block of a program."""

import operator
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch._prims_common import is_contiguous_or_false
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node as FxNode

from tfops.base.errors import Refusal
from tfops.base.structure import is_python_constant
from tfops.frontend.capture import origins
from tfops.frontend.capture.examples import dtype_name
from tfops.frontend.capture.export.exporting import Export, is_outside_autocast, op_name, stops_gradient
from tfops.frontend.capture.refusals import REFUSED, RefusedOpsError, refusal
from tfops.frontend.capture.subject import changed_input_error
from tfops.frontend.capture.tensors import Tensors, stored_dtype
from tfops.frontend.capture.translate.backward_blocks import with_backward_blocks
from tfops.frontend.capture.translate.formulas import from_sympy
from tfops.frontend.capture.translate.kept_sizes import with_kept_sizes
from tfops.frontend.capture.translate.schemas import SchemaArgument, schema_arguments
from tfops.frontend.errors import ConversionError
from tfops.frontend.execute.promotion import Promotion
from tfops.frontend.execute.registry import Lowering
from tfops.frontend.ir import program
from tfops.frontend.ir.program import Argument, Block, Expression, Measurement, Node, Spec, Symbol, Value

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


@dataclass
class Translation:
    export: Export
    tensors: Tensors
    lowerings: Mapping[str, Lowering]
    symbols: dict[Any, Expression]
    """What each of PyTorch's symbols is in the program."""
    names: dict[FxNode, str] = field(default_factory=dict)
    """For placeholders: the input, weight or constant that each stands for."""
    updates: list[str] = field(default_factory=list)
    from_activations: set[FxNode] = field(default_factory=set)
    """The nodes that depend on a parameter or on a floating input."""
    refusals: list[Refusal] = field(default_factory=list)
    place: tuple[str, str] = ("", "")
    """The submodule and the source line that were seen last."""
    depth: int = 0
    """The number of branches and loops around the present node."""

    def translate(self) -> Block:
        exported = self.export.program
        placeholders = exported.graph.find_nodes(op="placeholder")
        keys, inputs, keys_by_node = iter(self.export.input_keys), {}, {}
        for node, spec in zip(placeholders, exported.graph_signature.input_specs, strict=True):
            if spec.kind is not InputKind.USER_INPUT:
                self.names[node] = self._stored_name(spec.kind, spec.target or "")
            elif key := next(keys):
                self.names[node], keys_by_node[node.name] = self.tensors.unused_name(f"input:{key}"), key
                inputs[key] = self._spec(self.names[node], node.meta["val"])
            is_input = node.name in keys_by_node and node.meta["val"].is_floating_point()
            if is_input or spec.kind is InputKind.PARAMETER:
                self.from_activations.add(node)

        outputs, updates = [], []
        results = exported.graph.output_node().args[0]
        for result, spec in zip(results, exported.graph_signature.output_specs, strict=True):
            if spec.kind is OutputKind.USER_INPUT_MUTATION:
                raise changed_input_error([keys_by_node[spec.target or ""]])
            if spec.kind in (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION):
                self.updates.append(self._stored_name(InputKind.BUFFER, spec.target or ""))
                updates.append(result)
            elif result is not None and not isinstance(result, str):
                outputs.append(result)
        block = self._block(exported.graph_module, tuple(inputs.values()), [*outputs, *updates])
        if self.refusals:
            raise RefusedOpsError(self.refusals, block)
        return with_backward_blocks(block, self.tensors.specs())

    def _stored_name(self, kind: InputKind, target: str) -> str:
        if kind in (InputKind.PARAMETER, InputKind.BUFFER):
            return self.tensors.name_of(target if self.export.is_adopted else origins.without_root(target))
        if kind is not InputKind.CONSTANT_TENSOR:
            raise ConversionError("the module has side effects or script objects, which cannot be kept: remove them")
        return self.tensors.add_constant(self.export.program.constants[target])

    def _block(self, module: torch.fx.GraphModule, inputs: tuple[Spec, ...], outputs: list[Any]) -> Block:
        for node in module.graph.nodes:
            if node.op == "call_function" and not isinstance(node.meta.get("val"), SYMBOLIC):
                self.from_activations.update([node] if self.from_activations & set(node.all_input_nodes) else [])
        nodes = [self._node(node) for node in module.graph.nodes if _is_computed(node) and not _is_about_storage(node)]
        return Block(inputs, tuple(filter(None, nodes)), tuple(self._argument(output) for output in outputs))

    def _inner_block(self, module: torch.fx.GraphModule) -> Block:
        """A branch of `cond`, or a part of `while_loop`."""
        inputs, outer_symbols = [], dict(self.symbols)
        for node in module.graph.find_nodes(op="placeholder"):
            self.names[node] = self.tensors.unused_name(f"operand:{len(self.names)}")
            self.from_activations.add(node)
            value = node.meta["val"]
            if isinstance(value, SYMBOLIC) and value.node.expr.is_Symbol:
                self.symbols.setdefault(value.node.expr, Symbol(self.names[node]))
            inputs.append(self._spec(self.names[node], value))
        outputs = module.graph.output_node().args[0]
        self.depth += 1
        block = self._block(module, tuple(inputs), list(outputs) if isinstance(outputs, list | tuple) else [outputs])
        self.symbols, self.depth = outer_symbols, self.depth - 1
        return block

    def _node(self, node: FxNode) -> Node | None:
        if node.meta.get("nn_module_stack") or not self.depth:  # PyTorch may not record the place inside a branch.
            self.place = origins.module_of(node), origins.source_of(node)
        op, (module, source) = op_name(node.target), self.place
        results = None
        try:
            results = self._results(node)
            _check_memory_layout(node)
            arguments = self._taken_arguments(node, op)
        except (NotImplementedError, ConversionError) as problem:
            needs_lowering = isinstance(problem, NotImplementedError)
            self.refusals.append(refusal(op, module, source, str(problem), needs_lowering=needs_lowering))
            return Node(REFUSED, (), results, measurements=self._measurements(node, results)) if results else None
        values = {key: self._argument(argument.value, argument.is_size) for key, argument in arguments.items()}
        translated = Node(
            op,
            tuple(value for key, value in values.items() if isinstance(key, int)),
            results,
            {key: value for key, value in values.items() if isinstance(key, str)},
            module,
            self._measurements(node, results),
            stops_gradient(node),
            self._keeps_precision(node, op),
            tuple(key for key, argument in arguments.items() if argument.is_default),
            source=source,
        )
        self._note_uses(translated)
        return with_kept_sizes(translated, node)

    def _taken_arguments(self, node: FxNode, op: str) -> dict[int | str, SchemaArgument]:
        if op not in self.lowerings:
            raise NotImplementedError("it has no lowering")
        arguments = schema_arguments(node)
        for key, argument in arguments.items():
            if not (argument.is_default or self.lowerings[op].takes(key)):
                raise NotImplementedError(f"its lowering does not take the argument {argument}")
        return arguments

    def _keeps_precision(self, node: FxNode, op: str) -> bool:
        """Whether it is a product that mixed precision must leave alone.

        One of positions and constants alone, such as the angles of a rotary embedding, is among those. Libraries turn
        autocast off around it only if autocast is on, so a capture does not see that.
        """
        is_product = Promotion.FACTOR in self.lowerings[op].promotions.values()
        return is_product and (is_outside_autocast(node) or node not in self.from_activations)

    def _name_of(self, node: FxNode, index: Any = None) -> str:
        return self.tensors.unused_name(node.name if index is None else f"{node.name}:{index}")

    def _note_uses(self, node: Node) -> None:
        lowering = self.lowerings[node.op]
        by_name = dict(zip(lowering.signature.parameters, node.args, strict=False))
        kernel = by_name.get(lowering.order.kernel or "")
        for argument in program.arguments_of(node):
            if isinstance(argument, Value):
                self.tensors.note_use(argument.value, as_kernel=argument is kernel)

    def _results(self, node: FxNode) -> tuple[Spec | None, ...]:
        value = node.meta.get("val")
        if not isinstance(value, list | tuple):
            return () if value is None else (self._spec(self._name_of(node), value),)
        used = {0} | {user.args[1] for user in node.users if user.target is operator.getitem}
        if len(getattr(getattr(node.target, "_schema", None), "returns", ())) <= 1:  # The pieces of one list.
            used = set(range(len(value)))
        return tuple(
            self._spec(self._name_of(node, index), item) if index in used and item is not None else None
            for index, item in enumerate(value)
        )

    def _measurements(self, node: FxNode, results: tuple[Spec | None, ...]) -> tuple[Measurement, ...]:
        if not node.meta.get("unbacked_bindings"):
            return ()
        value, found = node.meta["val"], []
        for index, item in enumerate(value if isinstance(value, list | tuple) else [value]):
            if results[index] is None:
                continue
            sizes = dict(enumerate(item.shape)) if isinstance(item, torch.Tensor) else {None: item}
            for axis, size in sizes.items():
                if isinstance(size, torch.SymBool):  # It is `symbol == 1`.
                    found += [Measurement(index, axis, Symbol(each.name)) for each in size.node.expr.free_symbols]
                elif isinstance(size, SYMBOLIC):
                    found.append(Measurement(index, axis, from_sympy(size.node.expr, self.symbols)))
        return tuple(found)

    def _argument(self, value: Any, is_size: bool = False) -> Argument:
        if isinstance(value, list | tuple):
            return tuple(self._argument(item, is_size) for item in value)
        if isinstance(value, FxNode):
            return self._reference(value, is_size)
        if isinstance(value, SYMBOLIC):
            expression = from_sympy(value.node.expr, self.symbols)
            if not isinstance(expression, Symbol | program.Formula):
                return expression
            return program.SymbolicSize(expression) if is_size else program.SymbolicNumber(expression)
        if isinstance(value, complex):
            return program.Complex(value.real, value.imag)
        if isinstance(value, torch.dtype):
            return program.DType(dtype_name(value))
        if isinstance(value, torch.Tensor):
            return Value(self.tensors.add_constant(value))
        return value if value is None or is_python_constant(value) else str(value)

    def _reference(self, node: FxNode, is_size: bool) -> Argument:
        if node.op == "get_attr":
            held = operator.attrgetter(str(node.target))(node.graph.owning_module)
            return self._inner_block(held) if isinstance(held, torch.fx.GraphModule) else self._argument(held)
        if not isinstance(node.meta.get("val"), torch.Tensor):
            return self._argument(node.meta.get("val"), is_size)
        if node.target is operator.getitem:
            return Value(self._name_of(node.all_input_nodes[0], node.args[1]))
        return Value(self.names.get(node) or self._name_of(node))

    def _spec(self, name: str, value: Any) -> Spec:
        if isinstance(value, torch.Tensor):
            return Spec(name, stored_dtype(value, "a result"), tuple(map(known_size, value.shape)))
        if isinstance(value, bool | torch.SymBool):
            return Spec(name, "bool", ())
        return Spec(name, "float64" if isinstance(value, float | torch.SymFloat) else "int64", ())


def _check_memory_layout(node: FxNode) -> None:
    """Strides address a tensor's storage, and a program has only its elements."""
    if op_name(node.target).startswith("aten.as_strided"):
        x = node.all_input_nodes[0].meta["val"]
        if not (is_contiguous_or_false(x) and known_size(x.storage_offset()) == 0):
            raise ConversionError("its input is a view of another tensor; call clone() on it first")


def known_size(size: int | torch.SymInt) -> int | None:
    if isinstance(size, int):
        return size
    return int(size.node.expr) if size.node.expr.is_Integer else None


def _is_computed(node: FxNode) -> bool:
    """Whether the node becomes one of the program's. Arithmetic on sizes becomes expressions instead."""
    if node.op != "call_function" or node.target is operator.getitem:
        return False
    if node.target is torch.ops.aten._assert_tensor_metadata.default:  # The program records every dtype anyway.
        return False
    is_number = isinstance(node.meta.get("val"), (*SYMBOLIC, int, float))
    return not is_number or bool(node.meta.get("unbacked_bindings"))


def _is_about_storage(node: FxNode) -> bool:
    """Whether it asserts where a view starts in its memory, as after a slice from a place that may be negative."""
    if node.target is not torch.ops.aten._assert_scalar.default:
        return False
    asked = [source for condition in node.all_input_nodes for source in condition.all_input_nodes]
    return any(source.target is torch.ops.aten.sym_storage_offset.default for source in asked)
