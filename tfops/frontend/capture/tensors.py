"""The weights and constant tensors of all the exports of one subject, each under one name."""

import base64
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import keras
import tensorflow as tf
import torch

from tfops.base.arrays import Array, to_numpy
from tfops.frontend.capture.examples import dtype_name
from tfops.frontend.capture.subject import Subject
from tfops.frontend.errors import ConversionError
from tfops.frontend.execute.axis_order import kernel_order
from tfops.frontend.execute.executor import Executor, updated_weights
from tfops.frontend.ir.program import DTYPES, Literal, Program, Spec, Weight
from tfops.frontend.weights import Values

LARGEST_LITERAL = 1024
"""A constant of more elements becomes a frozen weight, so that no graph has to hold it."""
_ALIGNMENT = 64
"""TensorFlow's kernels abort on memory that starts elsewhere."""


class Tensors:
    def __init__(self, subject: Subject, *, is_for_converter: bool) -> None:
        """A model that is only for a converter is never trained, so it can read the module's own memory."""
        self._is_for_converter = is_for_converter
        self.weights: dict[str, Weight] = {}
        self.literals: dict[str, Literal] = {}
        self.sources: dict[str, torch.Tensor] = {}
        self.used: set[str] = set()
        """The weights that some op takes."""
        self._names: dict[str, str] = {}
        """For each path in the module, the name of its weight. Tied weights have one name."""
        self._constants: list[str] = []
        self._needed_in_pytorch_order: set[str] = set()
        # A module's `load_state_dict` takes the keys of its own weights only.
        keyed = [subject.root] if subject.is_module else [subject.root, subject.others]
        state = {key: x for one in keyed for key, x in one.state_dict(keep_vars=True).items() if torch.is_tensor(x)}
        held = [
            named
            for one in (subject.root, subject.others)
            for named in (*one.named_parameters(remove_duplicate=False), *one.named_buffers(remove_duplicate=False))
        ]
        names: dict[int, str] = {}
        keys: dict[int, list[str]] = {}
        for key, tensor in state.items():
            keys.setdefault(id(tensor), []).append(key)
        for path, tensor in (*held, *state.items()):
            if id(tensor) not in names and path not in self._names:
                names[id(tensor)] = path
                self._add_weight(path, tensor, tuple(keys.get(id(tensor), ())))
            self._names.setdefault(path, names.get(id(tensor), path))

    def name_of(self, path: str) -> str:
        return self._names[path]

    def unused_name(self, name: str) -> str:
        """Weights share their names with all other values of a program, and may be called `mean` or `input:x`."""
        while name in self._names:
            name += "'"
        return name

    def specs(self) -> dict[str, Spec]:
        stored: list[Weight | Literal] = [*self.weights.values(), *self.literals.values()]
        return {one.name: Spec(one.name, one.dtype, one.shape) for one in stored}

    def add_constant(self, tensor: torch.Tensor) -> str:
        tensor = tensor.detach()
        for name in self._constants:
            if _are_identical(self.sources[name], tensor):
                return name
        name = self.unused_name(f"constant:{len(self._constants)}")
        self._constants.append(name)
        if tensor.numel() > LARGEST_LITERAL:
            self._add_weight(name, tensor, ())
        else:
            self.sources[name] = tensor
            data = base64.b64encode(to_numpy(tensor).tobytes()).decode()
            self.literals[name] = Literal(name, stored_dtype(tensor, "a constant"), tuple(tensor.shape), data)
        return name

    def note_use(self, name: str, as_kernel: bool) -> None:
        """A weight that only serves as a kernel is stored as TensorFlow needs it, so that no call transposes it."""
        if name not in self.weights:
            return
        self.used.add(name)
        rank = len(self.weights[name].shape)
        if not as_kernel or rank < (3 if self._is_for_converter else 2):
            self._needed_in_pytorch_order.add(name)
        order = tuple(range(rank)) if name in self._needed_in_pytorch_order else kernel_order(rank)
        self.weights[name] = replace(self.weights[name], order=order)

    def value_of(self, name: str) -> Array:
        """Without a copy, where NumPy has the dtype."""
        tensor = self.sources[name]
        return to_numpy(tensor) if tensor.dtype == torch.bfloat16 else tensor.numpy(force=True)

    def initial_values(self, program: Program) -> Values:
        updated = {name for mode in program.modes for name in updated_weights(mode)}

        def value(weight: Weight) -> tf.Tensor:
            tensor = self.sources[weight.name]
            is_fixed = self._is_for_converter and isinstance(tensor, torch.nn.Parameter) and weight.name not in updated
            if is_fixed and _suits_tensorflow(ordered := tensor.detach().permute(weight.order)):
                return tf.experimental.dlpack.from_dlpack(ordered.__dlpack__())
            return tf.constant(self.value_of(weight.name).transpose(weight.order))

        return value

    def _add_weight(self, name: str, tensor: torch.Tensor, state_keys: tuple[str, ...]) -> None:
        trainable = isinstance(tensor, torch.nn.Parameter) and tensor.requires_grad
        dtype, order = stored_dtype(tensor, f"the weight {name!r}"), tuple(range(tensor.ndim))
        self.weights[name] = Weight(name, dtype, tuple(tensor.shape), order, trainable, state_keys)
        self.sources[name] = tensor


class SharedWeights:
    """One variable for a tensor that the signatures of a file have in common."""

    def __init__(self) -> None:
        self._held: dict[Hashable, tuple[Any, Weight, keras.Variable]] = {}
        """By the tensor's memory. The tensor is kept too, so that no other can come to lie there."""

    def borrow(self, program: Program, tensors: Tensors) -> tuple[Program, Mapping[str, keras.Variable]]:
        """The variables that exist already, and the program with its weights in their order of axes."""
        weights, variables = [], {}
        for weight in program.weights:
            if held := self._held.get(_memory_of(tensors.sources[weight.name])):
                _, first, variables[weight.name] = held
                weight = replace(weight, order=first.order)
            weights.append(weight)
        return replace(program, weights=tuple(weights)), variables

    def lend(self, executor: Executor, tensors: Tensors) -> None:
        """Not the parameters that it leaves unused, for which a later signature may want another order of axes."""
        for weight in executor.program.weights:
            tensor = tensors.sources[weight.name]
            if weight.name in tensors.used or not isinstance(tensor, torch.nn.Parameter):
                self._held.setdefault(_memory_of(tensor), (tensor, weight, executor.variables[weight.name]))


def _suits_tensorflow(tensor: torch.Tensor) -> bool:
    is_plain = tensor.is_cpu and tensor.dtype in (torch.float16, torch.float32) and tensor.ndim > 1
    return is_plain and tensor.numel() > 0 and tensor.is_contiguous() and tensor.data_ptr() % _ALIGNMENT == 0


def _memory_of(tensor: Any) -> Hashable:
    return tensor.data_ptr(), tensor.dtype, tuple(tensor.shape), tensor.stride()


def stored_dtype(tensor: Any, what: str) -> str:
    name = dtype_name(tensor.dtype)
    if name not in DTYPES or tensor.layout != torch.strided:
        kind = name if tensor.layout == torch.strided else str(tensor.layout)
        raise ConversionError(f"{what} is {kind}, which tfops does not convert: use a dense tensor such as float32")
    return name


def _are_identical(first: torch.Tensor, second: torch.Tensor) -> bool:
    if (first.dtype, first.shape) != (second.dtype, second.shape):
        return False
    return to_numpy(first).tobytes() == to_numpy(second).tobytes()
