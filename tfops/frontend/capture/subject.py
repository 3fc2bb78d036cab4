"""Whatever is to be converted, as one module that takes and returns flat tensors."""

import collections
import contextlib
import dataclasses
import functools
import inspect
import numbers
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from torch.autograd.graph import saved_tensors_hooks

from tfops.base import structure
from tfops.base.arrays import to_numpy
from tfops.base.calls import Call, positional_parameters
from tfops.base.image import Image
from tfops.base.snapshot import Path, Slot, Snapshot, keeping_random_state
from tfops.base.structure import Constant, Nest, Position
from tfops.frontend.calls import CallSignature
from tfops.frontend.capture import images, patches, pytrees
from tfops.frontend.capture.discovery import Observation, observe
from tfops.frontend.capture.examples import Example
from tfops.frontend.capture.python_state import State
from tfops.frontend.capture.pytrees import Objects
from tfops.frontend.capture.torch_calls import tensors_in
from tfops.frontend.errors import ConversionError

Around: TypeAlias = Callable[[Callable[[], Nest], Sequence[torch.Tensor], Sequence[torch.Tensor]], Nest]
"""Makes the module's call, given that, its inputs and its buffers."""


class Subject(torch.nn.Module):
    """`root` has the weights that go by their own names. `others` has those that the call reaches in other ways."""

    def __init__(
        self,
        source: Any,
        signature: CallSignature,
        objects: Objects,
        marked: Mapping[Position, Image] | None = None,
        channels_last_outputs: bool = False,
    ) -> None:
        super().__init__()
        self._images, self._channels_last_outputs = marked or {}, channels_last_outputs
        self.program = source if isinstance(source, torch.export.ExportedProgram) else None
        function = source.module() if self.program else source
        module = module_behind(function)
        self.is_module = module is not None
        self.root = _named_by(function) if module is None else module
        self.others = torch.nn.Module().eval()
        require_values(self.root)
        self.function = functools.partial(function)  # A module would be registered a second time.
        self.signature, self.objects = signature, objects
        self.around_call: Around = lambda call, *_: call()
        self.note_layout: Callable[[Nest], None] = lambda layout: None
        self.traces_backward = True
        self.has_custom_backward = False
        self.reads_values = False
        self.largest_tensor = 0
        self.derived_attributes: list[str] = []
        """The tensors that it uses and that were computed from its weights before the call."""
        self.running_extremes: list[Slot] = []
        """Where a capture saw it keep the largest or the smallest size so far."""
        self._is_training = False
        # A function's state is what it names. What a module's code names is not the module's, but for other modules.
        self._before = Snapshot(self.function, through_code=not self.is_module)
        self._reached: dict[Path, Any] = {}
        """The modules and parameters that the call may use, by the way to them."""
        self._parts_of_reached = set(map(id, _parts_of(self.root)))
        for value, path in self.snapshot().found.values():
            if isinstance(value, torch.nn.Module | torch.nn.Parameter):
                self._reach(value, path)

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        keys = structure.leaves(self.signature.layout)
        tensors = tuple(map(self.as_module_takes, keys, tensors))
        arguments = structure.unflatten(self.signature.layout, dict(zip(keys.values(), tensors, strict=True)))
        as_nests, copies = Call(*structure.plain_arguments(arguments)), []

        def copy(x: torch.Tensor) -> torch.Tensor:
            """An object may work on its tensors in place, as a cache does, and then be returned."""
            copies.append((x.clone(), x))
            return copies[-1][0]

        call = self.objects.rebuilt(as_nests, copy)
        args, kwargs = call.args, dict(call.kwargs)
        buffers = [(module, name, x) for module in self.modules() for name, x in module.named_buffers(recurse=False)]
        outputs = self.around_call(
            lambda: as_nest(self.function(*args, **kwargs), ()), tensors, [x for *_, x in buffers]
        )
        self.objects.require_no_counting(as_nests, call)
        given = [*tensors, *(new for new, x in copies if type(x) is not torch.Tensor or _is_unchanged(new, x))]
        _refuse_results_left_in(dict(zip(self.signature.parameters, args, strict=False)) | kwargs, given, outputs)
        replaced = [(module, name, x) for module, name, x in buffers if _is_new_value(getattr(module, name), x)]
        if replaced:
            outputs = structure.map_leaves(torch.clone, outputs)
            _write_back(replaced)
        layout = structure.output_layout(outputs)
        self.note_layout(layout)
        return tuple(map(self.as_result_gives, structure.flatten(layout, outputs, "output").values()))

    def as_module_takes(self, position: Position, x: torch.Tensor) -> torch.Tensor:
        if position not in self._images:
            return x
        floats = (weight.dtype for weight in self.parameters() if weight.is_floating_point())
        return images.prepared(x, self._images[position], next(floats, torch.float32))

    def as_result_gives(self, output: torch.Tensor) -> torch.Tensor:
        return images.channels_last(output) if self._channels_last_outputs else output

    def run(self, example: Example) -> tuple[torch.Tensor, ...]:
        inputs = {key: x.clone() for key, x in example.items()}
        with torch.no_grad():
            outputs = self(*inputs.values())
        if changed := [key for key, x in inputs.items() if not _is_unchanged(x, example[key])]:
            raise changed_input_error(changed)
        return outputs

    def _run_with_gradients(self, example: Example) -> tuple[torch.Tensor, ...]:
        """To look at the backward pass, and not to run it. So no tensor is kept for it."""
        with torch.inference_mode(False), torch.enable_grad(), saved_tensors_hooks(lambda x: None, lambda x: x):
            return self(*(x.clone().requires_grad_(x.is_floating_point()).clone() for x in example.values()))

    def note_backward(self, was_met: bool) -> None:
        self.has_custom_backward |= was_met

    def changed_in_place(self) -> list[Any]:
        """The tensors and the like whose values are no longer those that the user left."""
        return self._before.changed_in_place(by_value=True)

    def snapshot(self) -> Snapshot:
        """Of all that the call can reach as it is now, without another copy of the module's tensors."""
        snapshot = Snapshot(self.function, through_code=True, uncopied=self._before.found)
        for path, value in self._reached.items():
            snapshot.add(value, path)
        return snapshot

    @contextlib.contextmanager
    def in_mode(self, training: bool) -> Iterator[None]:
        """Afterwards the module is as it was. If it is training already, its submodules in eval mode stay so."""
        try:
            with keeping_random_state(), patches.without_fast_attention(), patches.with_idle_hooks():
                self._is_training = training
                if self.program is None and not (training and self.root.training):
                    self._set_mode(self.root, *self._reached.values())
                yield
        finally:
            self._before.restore()

    def discover(self, examples: Sequence[Example], modes: Sequence[bool]) -> dict[bool, list[Observation]]:
        """Find what else the call uses, and add it to `others`. Returns what was seen, by mode and example."""
        seen = {mode: [self.observe(example, mode) for example in examples] for mode in modes}
        every = [one for observations in seen.values() for one in observations]
        # One that is made during the call is made anew each time. One that comes from a cache is the same again.
        if strangers := {id(x): x for one in every for x in self._strangers_in(one)}:
            again = [self.observe(example, mode) for mode in modes for example in examples]
            for stranger in (x for one in again for x in self._strangers_in(one) if id(x) in strangers):
                self._reach(stranger, (type(stranger).__name__.lower(),))
        used = {key for one in every for key in (*one.modules, *one.tensor_ids)}
        for path, value in self._reached.items():
            known = set(map(id, _parts_of(self)))
            if not used.isdisjoint(set(map(id, _parts_of(value))) - known):
                self._register(value, path)
        require_values(self.others)
        self.reads_values = any(one.reads_values for one in every)
        self.largest_tensor = max(one.largest_tensor for one in every)
        derived = {key for one in every for key in one.derived_ids} - set(map(id, self.buffers()))
        self.derived_attributes = sorted(".".join(self._before.found[key][1]) for key in derived)
        return seen

    def observe_in_place(self, example: Example) -> Observation:
        """In the present mode, and with nothing put back. The buffers count among the results."""
        return observe(lambda: (*self.run(example), *self.buffers()), self._before.found)

    def observe(self, example: Example, training: bool, *, with_gradients: bool = False) -> Observation:
        strangers = Snapshot(None, uncopied=self._before.found)
        run = self._run_with_gradients if with_gradients else self.run

        def on_module(module: torch.nn.Module) -> None:
            if id(module) not in self._before.found and id(module) not in strangers.found:
                strangers.add(module)
                self._set_mode(module)

        with self.in_mode(training), contextlib.ExitStack() as undo:
            undo.callback(strangers.restore)
            weights = {id(x): name for name, x in self.root.state_dict(keep_vars=True).items()}
            if changed := [weights[id(x)] for x in self.changed_in_place() if id(x) in weights]:
                raise ConversionError(
                    f"going to {'training' if training else 'eval'} mode changes the weight {changed[0]!r}: "
                    "call eval() on the module yourself first, and convert it without training=True"
                )
            before = self.snapshot()
            seen = observe(lambda: run(example), self._before.found, on_module)
            seen.changed = set(State.changed_since(before, set(), has_random_numbers=False).names)
            return seen

    def _strangers_in(self, seen: Observation) -> list[Any]:
        found = (*seen.modules.values(), *seen.parameters.values())
        ours = (Subject, torch.fx.GraphModule)  # PyTorch makes the second of the branches of `torch.cond`.
        return [x for x in found if id(x) not in self._before.found and not isinstance(x, ours)]

    def _reach(self, value: Any, path: Path) -> None:
        self._before.add(value, path)
        if id(value) not in self._parts_of_reached:
            while path in self._reached or not path:
                path = (*path[:-1], f"{path[-1]}_" if path else "module")
            self._reached[path] = value
            self._parts_of_reached |= set(map(id, _parts_of(value)))

    def _set_mode(self, *values: Any) -> None:
        for module in dict.fromkeys(values):
            with contextlib.suppress(NotImplementedError):  # The module of an exported program has one mode only.
                if isinstance(module, torch.nn.Module):
                    module.train(self._is_training)

    def _register(self, value: Any, path: Path) -> None:
        """In `others`, under a name that follows the way to it, and that nothing else has."""
        steps = [re.sub(r"\W", "_", step) or "_" for step in path]
        parent, twin = self.others, self.root
        for step in steps[:-1]:
            while hasattr(parent, step) and type(getattr(parent, step)) is not _Folder:
                step += "_"
            if not hasattr(parent, step):
                setattr(parent, step, _Folder().eval())
            parent, inner = getattr(parent, step), twin._modules.get(step)
            twin = _Folder() if inner is None else inner
        name = steps[-1]
        while hasattr(parent, name) or name in (*twin._modules, *twin._parameters, *twin._buffers):
            name += "_"
        setattr(parent, name, value)


class _Folder(torch.nn.Module):
    """It only gives its place in a path to what it holds."""


def _parts_of(value: Any) -> list[Any]:
    return [*value.modules(), *value.parameters(), *value.buffers()] if isinstance(value, torch.nn.Module) else [value]


def require_values(module: torch.nn.Module) -> None:
    for name, tensor in (*module.named_parameters(), *module.named_buffers()):
        if torch.nn.parameter.is_lazy(tensor) or tensor.is_meta:
            raise ConversionError(f"the weight {name!r} has no values yet: call the module once, or load its weights")


def changed_input_error(keys: Sequence[str]) -> ConversionError:
    return ConversionError(
        f"the module changes its input {', '.join(keys)} in place, which no caller of a converted model could see. "
        "Give it a copy, as in `lambda x: module(x.clone())`, and return that copy too if you need it."
    )


def _is_unchanged(x: torch.Tensor, before: torch.Tensor) -> bool:
    return x.shape == before.shape and to_numpy(x).tobytes() == to_numpy(before).tobytes()


def _refuse_results_left_in(arguments: Mapping[str, Nest], inputs: Sequence[torch.Tensor], outputs: Nest) -> None:
    """A tensor that the module has put into a list or a dict of the caller's, and does not return, would be lost."""
    known = {id(x) for x in (*inputs, *structure.leaves(outputs).values())}
    for name, argument in arguments.items():
        if any(id(x) not in known for x in tensors_in(argument)):
            raise ConversionError(
                f"the module puts a tensor into its argument {name!r}, which no caller of a converted model could see. "
                "Return it, or give the module a copy of that list or dict."
            )


def _is_new_value(new: Any, old: torch.Tensor) -> bool:
    return new is not old and torch.is_tensor(new) and new.dtype == old.dtype and new.shape == old.shape


def _write_back(buffers: list[tuple[torch.nn.Module, str, torch.Tensor]]) -> None:
    """An export sees `self.total += 1`, and misses `self.total = self.total + 1`. This makes the one of the other."""
    values = [getattr(module, name).clone() for module, name, _ in buffers]
    for (module, name, buffer), value in zip(buffers, values, strict=True):
        module._buffers[name] = buffer.copy_(value.detach())


def parameters_of(source: Any) -> list[str]:
    if isinstance(source, torch.export.ExportedProgram):
        signature = source.module_call_graph[0].signature
        return list(signature.forward_arg_names or ()) if signature else []
    if isinstance(source, torch.jit.ScriptModule):
        raise ConversionError("torch.export cannot capture TorchScript: pass the module that it was made from")
    if not callable(source):
        raise TypeError(f"expected a torch.nn.Module, a function or an ExportedProgram, got {type(source).__name__}")
    return positional_parameters(source.forward if isinstance(source, torch.nn.Module) else source)


def module_behind(function: Any) -> torch.nn.Module | None:
    """The module itself, or the one whose method this is."""
    function = _without_partials(function)
    return next((x for x in (function, getattr(function, "__self__", None)) if isinstance(x, torch.nn.Module)), None)


def _without_partials(function: Any) -> Any:
    while isinstance(function, functools.partial):
        function = function.func
    return function


def _named_by(function: Any) -> torch.nn.Module:
    """A module made of the modules and parameters that a plain function names."""
    function = _without_partials(function)
    owner = torch.nn.Module().eval()
    if inspect.isfunction(function):
        named = inspect.getclosurevars(function)
        for name, value in {**named.globals, **named.nonlocals}.items():
            if isinstance(value, torch.nn.Module | torch.nn.Parameter):
                setattr(owner, f"{name}_" if hasattr(owner, name) else name, value)
    return owner


def as_nest(value: Any, position: Position) -> Nest:
    """The module's result as tensors, None and strings, nested in tuples, lists and dicts."""
    if value is None or isinstance(value, torch.Tensor):
        return value
    if isinstance(value, str):
        return Constant(value)
    if isinstance(value, numbers.Real | np.bool_ | torch.SymInt | torch.SymFloat | torch.SymBool):
        return _as_tensor(value)
    if isinstance(value, Mapping):
        return {key: as_nest(child, (*position, key)) for key, child in value.items()}
    if dataclasses.is_dataclass(value):
        return as_nest({field.name: getattr(value, field.name) for field in dataclasses.fields(value)}, position)
    if not isinstance(value, tuple | list) and pytrees.is_object(value):
        return as_nest(pytrees.opened(value)[0], position)
    if not isinstance(value, tuple | list):
        raise ConversionError(_cannot_return(value, position))
    children = [as_nest(child, (*position, index)) for index, child in enumerate(value)]
    if fields := getattr(value, "__match_args__", None):  # A named tuple, or one of `torch.return_types`.
        return collections.namedtuple(type(value).__name__, fields, rename=True)(*children)
    return children if isinstance(value, list) else tuple(children)


def _as_tensor(number: Any) -> torch.Tensor:
    dtype = torch.int64 if isinstance(number, numbers.Integral | torch.SymInt) else torch.float64
    is_truth = isinstance(number, bool | np.bool_ | torch.SymBool)
    return torch.scalar_tensor(number, dtype=torch.bool if is_truth else dtype)


def _cannot_return(value: Any, position: Position) -> str:
    problem = f"{structure.format_path('output', position)} is a {type(value).__name__}, which cannot be captured."
    if "Cache" in type(value).__name__:
        return (
            f'{problem} Pass kwargs={{..., "use_cache": False}}; '
            "or, to decode with the cache, convert tfops.generation_signatures(model)."
        )
    return f"{problem} Register it as a PyTorch pytree, or convert a small module that returns the tensors you need."
