"""The Keras model that `from_torch` returns."""

import collections
import contextlib
import inspect
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfops._internals import in_stateless_scope
from tfops.base import structure
from tfops.base.arrays import to_torch
from tfops.base.errors import needing_extra
from tfops.base.structure import Nest
from tfops.frontend.calls import as_input
from tfops.frontend.choosing_xla import ChoosingXla, is_open_to_choice
from tfops.frontend.execute.executor import Executor
from tfops.frontend.execute.registry import Supplied, current_lowerings
from tfops.frontend.ir import program_file
from tfops.frontend.ir.program import Program, all_nodes
from tfops.frontend.weights import Values, add_weights, freeze, frozen_parts, in_pytorch_order


@keras.saving.register_keras_serializable(package="tfops")
class ConvertedModel(keras.Model):
    """A PyTorch module as a Keras model. Make one with `tfops.from_torch`, and call it as the module is called."""

    train_function: Any
    predict_function: Any

    def __init__(
        self,
        program: Program,
        lowerings: Mapping[str, Supplied],
        values: Values | None = None,
        *,
        trainable: bool = True,
        frozen: Mapping[str, Sequence[str]] | None = None,
        borrowed: Mapping[str, keras.Variable] | None = None,
        **kwargs: Any,
    ) -> None:
        """`borrowed` are weights that another model holds, for a signature of the same file."""
        super().__init__(autocast=False, **kwargs)
        variables = dict(borrowed or {})
        variables |= add_weights(self, [weight for weight in program.weights if weight.name not in variables], values)
        self._executor = Executor(self.name, program, lowerings, variables)
        self._awaits_weights = values is None and bool(variables)
        self._chooses_xla = True
        self.built = True
        if not trainable:
            self.trainable = False
        if frozen is not None:
            freeze(self, variables, frozen)

    @property
    def input_signature(self) -> tuple[Nest, ...]:
        """One nest of `tf.TensorSpec` for each positional argument, and then a dict of any keyword arguments."""
        return structure.unflatten(self._executor.signature.layout, {spec.name: spec for spec in self._executor.specs})

    @property
    def example_shapes(self) -> dict[str, tuple[int, ...]]:
        """Shapes that the model takes, by the names of its inputs."""
        example = self._executor.mode(training=False).variants[0].example
        return {spec.name: shape for spec, shape in zip(self._executor.specs, example, strict=True)}

    def state_dict(self) -> dict[str, Any]:
        """The weights as they are now, for the module's `load_state_dict`."""
        with needing_extra("torch", "state_dict"):
            import torch  # noqa: F401

        state = collections.OrderedDict()
        for weight in self._executor.program.weights:
            if weight.state_keys:
                tensor = to_torch(in_pytorch_order(self._executor.variables[weight.name], weight))
                state.update(dict.fromkeys(weight.state_keys, tensor))
        return state

    @tf.autograph.experimental.do_not_convert
    def __call__(self, /, *args: Nest, training: Any = None, tfops_flat: bool = False, **kwargs: Nest) -> Nest:
        # Keras gets lists of tensors only: it cannot carry None, and it has its own use for an argument named `mask`.
        # A functional model repeats the inner call, which `tfops_flat` tells from a user's.
        if training is not None and not tfops_flat and self._executor.signature.takes("training"):
            kwargs["training"], training = training, training if isinstance(training, bool) else None
        tensors = args[0] if tfops_flat else self._executor.signature.bind(args, kwargs)
        inputs = [as_input(x, spec) for x, spec in zip(tensors, self._executor.program.inputs, strict=True)]
        mode = {} if training is None else {"training": training}
        outputs = super().__call__(inputs, tfops_flat=True, **mode)
        return outputs if tfops_flat else self._nested(outputs)

    @tf.autograph.experimental.do_not_convert
    def call(self, inputs: Nest, *more: Nest, training: bool | None = None, tfops_flat: bool = False) -> Any:
        if not tfops_flat:  # As from `stateless_call`, which goes round `__call__`.
            return self(inputs, *more, training=training)
        program = self._executor.program
        is_training = bool(training) and self.trainable
        if is_training and program.lacks_training_mode:
            raise ValueError(
                f"{self.name} was converted in eval mode only, and its module computes something else in training "
                "mode. Pass training=True to from_torch to train as PyTorch does, or training=False to train the "
                "eval mode, without dropout and with fixed batch statistics."
            )
        self._require_weights()
        is_mixed = self.compute_dtype != self.variable_dtype
        half = tf.as_dtype(self.compute_dtype) if is_mixed else None
        uses_training_graph = is_training and program.training is not None
        outputs = self._executor(inputs, uses_training_graph, half)
        # The key tells `__call__` how to nest them: Keras may have taken `training` from an enclosing layer.
        return {"training" if uses_training_graph else "eval": outputs}

    def compile(self, *args: Any, **kwargs: Any) -> None:
        super().compile(*args, **kwargs)
        arguments = inspect.signature(super().compile).bind(*args, **kwargs).arguments
        self._chooses_xla = arguments.get("jit_compile", "auto") == "auto"

    def get_compile_config(self) -> Any:
        config = super().get_compile_config()
        return config | {"jit_compile": "auto"} if config and self._chooses_xla else config

    def compile_from_config(self, config: Mapping[str, Any]) -> None:
        """Keras leaves this to a model that has a `compile` of its own."""
        self.compile(**keras.saving.deserialize_keras_object(config))
        if self.optimizer is not None:
            self.optimizer.build(self.trainable_variables)

    @property
    def jit_compile(self) -> bool:
        return super().jit_compile

    @jit_compile.setter
    def jit_compile(self, value: bool) -> None:
        keras.Model.jit_compile.fset(self, value)
        self._chooses_xla = False

    def make_train_function(self, force: bool = False) -> Any:
        if self.train_function is None or force:
            super().make_train_function(force=True)
            # The checks stop before the optimiser, and those of Keras have none.
            if self._may_choose_xla() and type(self.optimizer).__module__.startswith("keras."):
                plain = self.train_function
                step = ChoosingXla(lambda batch: plain(iter([batch])), self.train_step, self._up_to_metrics)
                self.train_function = lambda batches: step(next(batches))
        return self.train_function

    def make_predict_function(self, force: bool = False) -> Any:
        if self.predict_function is None or force:
            super().make_predict_function(force=True)
            if self._may_choose_xla():
                plain = self.predict_function
                step = ChoosingXla(lambda batch: plain([batch]), self.predict_step, self.predict_step)
                self.predict_function = lambda batches: step(batches[0])
        return self.predict_function

    def predict_step(self, data: Nest) -> Any:
        x, _, _ = keras.utils.unpack_x_y_sample_weight(data)
        return self(self._executor.signature.bind((x,), {}), training=False, tfops_flat=True)

    def predict(self, *args: Any, **kwargs: Any) -> Nest:
        with self._keeping_doubles():
            return self._nested(super().predict(*args, **kwargs))

    def fit(self, *args: Any, **kwargs: Any) -> Any:
        with self._keeping_doubles():
            return super().fit(*args, **kwargs)

    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        with self._keeping_doubles():
            return super().evaluate(*args, **kwargs)

    def export(
        self,
        filepath: Any,
        format: str = "tf_saved_model",
        verbose: Any = None,
        input_signature: Any = None,
        **kwargs: Any,
    ) -> Any:
        """Keras's own export. Its endpoint takes the module's tensors in order, or by their names."""
        if input_signature is not None:
            return super().export(filepath, format, verbose, input_signature, **kwargs)
        return _Flat(self).export(filepath, format, verbose, self._executor.specs, **kwargs)

    def load_own_variables(self, store: Any) -> None:
        super().load_own_variables(store)
        self._awaits_weights = False

    def predict_on_batch(self, x: Nest) -> Nest:
        return self._nested(super().predict_on_batch(x))

    def compute_loss(
        self, x: Nest = None, y: Nest = None, y_pred: Nest = None, sample_weight: Nest = None, training: bool = True
    ) -> Any:
        return super().compute_loss(x, *_paired(y, y_pred), sample_weight, training)

    def compute_metrics(self, x: Nest, y: Nest, y_pred: Nest, sample_weight: Nest = None) -> Any:
        return super().compute_metrics(x, *_paired(y, y_pred), sample_weight)

    def get_config(self) -> dict[str, Any]:
        stored = program_file.write(self._executor.program)
        return {
            "name": self.name,
            "trainable": self.trainable,
            "frozen": frozen_parts(self, self._executor.variables),
            "dtype": keras.dtype_policies.serialize(self.dtype_policy),
            "program": stored | {"sha256": _Checksum.of(self, stored["sha256"])},
        }

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> "ConvertedModel":
        options = dict(config)
        stored = options.pop("program", None)
        program = program_file.read(stored)
        original = stored["sha256"].model() if isinstance(stored["sha256"], _Checksum) else None
        if original is None:
            return cls(program, _supplied_lowerings(program), **options)
        executor = executor_of(original)
        clone = cls(
            program,
            executor.user_lowerings,
            lambda weight: tf.convert_to_tensor(executor.variables[weight.name].value),
            **options,
        )
        clone._awaits_weights = original._awaits_weights  # noqa: SLF001
        return clone

    def _may_choose_xla(self) -> bool:
        is_plain = not (self.jit_compile or self.run_eagerly) and self.steps_per_execution == 1
        is_alone = self.distribute_strategy is tf.distribute.get_strategy() and not tf.distribute.has_strategy()
        return self._chooses_xla and is_plain and is_alone and is_open_to_choice()

    def _up_to_metrics(self, batch: Nest) -> None:
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(batch)
        outputs = self(x, training=True)
        self.compute_loss(x, y, outputs, sample_weight)
        self.compute_metrics(x, y, outputs, sample_weight)

    def _require_weights(self) -> None:
        if not self._awaits_weights or in_stateless_scope():  # Keras works out shapes in such a scope.
            return
        with tf.init_scope():
            is_blank = tf.executing_eagerly() and not any(np.any(x.numpy()) for x in self._executor.variables.values())
        if is_blank:
            raise ValueError(f"{self.name} was made from a config, which holds no weights: load them, or set them")
        self._awaits_weights = False

    @contextlib.contextmanager
    def _keeping_doubles(self) -> Iterator[None]:
        """Keras rounds the arrays that it cuts into batches to its own default float."""
        usual = keras.config.floatx()
        if any(spec.dtype == tf.float64 for spec in self._executor.specs):
            keras.config.set_floatx("float64")
        try:
            yield
        finally:
            keras.config.set_floatx(usual)

    def _nested(self, outputs: Mapping[str, list[Any]]) -> Nest:
        ((mode, tensors),) = outputs.items()
        return self._executor.nested(tensors, mode == "training")


class _Checksum(str):
    """That of a model's program. It leads to the model, so that a clone, which is made from a config, gets its weights.

    A module's way to initialise them is not known, and some of them are its constants. In a file it is plain text.
    """

    model: Callable[[], ConvertedModel | None]

    @classmethod
    def of(cls, model: ConvertedModel, digest: str) -> "_Checksum":
        checksum = cls(digest)
        checksum.model = weakref.ref(model)
        return checksum

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return str, (str(self),)


class _Flat(keras.Model):
    """A converted model as Keras exports one: called with tensors alone, and returning nothing else."""

    def __init__(self, model: ConvertedModel) -> None:
        super().__init__(name=model.name, autocast=False)
        self.model = model
        self.built = True

    def call(self, *tensors: tf.Tensor) -> Nest:
        (outputs,) = self.model(list(tensors), training=False, tfops_flat=True).values()
        nest = executor_of(self.model).nested(outputs, training=False)
        is_flat = all(map(tf.is_tensor, nest.values() if isinstance(nest, Mapping) else tf.nest.flatten(nest)))
        if is_flat and len(outputs) == (len(nest) if structure.is_branch(nest) else 1):
            return nest
        return dict(zip(executor_of(self.model).output_keys(training=False), outputs, strict=True))


def executor_of(model: ConvertedModel) -> Executor:
    """For tfops itself: it is no part of the model's public surface."""
    return model._executor  # noqa: SLF001


def _supplied_lowerings(program: Program) -> dict[str, Callable[..., Any]]:
    supplied = {op: keras.saving.get_registered_object(op) for op in program.user_ops}
    if missing := [op for op, function in supplied.items() if function is None]:
        entries = ", ".join(f"{op!r}: ..." for op in missing)
        raise ValueError(
            "this model was converted with lowerings of your own, and a file holds no code. Supply them again: "
            f"keras.models.load_model(path, custom_objects={{{entries}}})"
        )
    used = {node.op for mode in program.modes for variant in mode.variants for node in all_nodes(variant.block)}
    if unknown := sorted(used - current_lowerings(supplied).keys()):
        raise ValueError(f"this model uses {', '.join(unknown)}, for which this tfops has no lowering: upgrade tfops")
    return supplied


def _paired(targets: Nest, outputs: Nest) -> tuple[Nest, Nest]:
    """The targets and the outputs as Keras can pair them: without None, and without the outputs that lack a target."""
    if isinstance(targets, Mapping) and isinstance(outputs, Mapping):
        outputs = {key: output for key, output in outputs.items() if key in targets}
    targets, outputs = _without_none(targets), _without_none(outputs)
    tensors = list(structure.leaves(outputs).values())
    return targets, tensors[0] if len(tensors) == 1 and not structure.is_branch(targets) else outputs


def _without_none(nest: Nest) -> Nest:
    if not structure.is_branch(nest):
        return nest
    if isinstance(nest, Mapping):
        return {key: _without_none(child) for key, child in nest.items() if structure.leaves(child)}
    return tuple(_without_none(child) for child in nest if structure.leaves(child))
