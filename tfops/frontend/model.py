"""The Keras model that `from_torch` returns."""

import collections
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import keras
import tensorflow as tf

from tfops import structure
from tfops.frontend import program_file
from tfops.frontend.calls import as_input
from tfops.frontend.errors import needing_torch
from tfops.frontend.lowerings import with_user_lowerings
from tfops.frontend.program import Program, all_nodes
from tfops.frontend.runner import Runner
from tfops.frontend.weights import Values, add_weights, in_pytorch_order
from tfops.structure import Nest
from tfops.validation.torch_reference import to_torch


@keras.saving.register_keras_serializable(package="tfops")
class ConvertedModel(keras.Model):
    """A PyTorch module as a Keras model. Make one with `tfops.from_torch`, and call it as the module is called."""

    def __init__(
        self,
        program: Program,
        lowerings: Mapping[str, Callable[..., Any]],
        values: Values | None = None,
        *,
        trainable: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(autocast=False, **kwargs)
        variables = add_weights(self, program.weights, values)
        self._runner = Runner(self.name, program, with_user_lowerings(lowerings), variables)
        self._has_warned = False
        self.built = True
        if not trainable:
            self.trainable = False

    @property
    def input_signature(self) -> tuple[Nest, ...]:
        """One nest of `tf.TensorSpec` for each positional argument, and then a dict of any keyword arguments."""
        return structure.unflatten(self._runner.signature.layout, {spec.name: spec for spec in self._runner.specs})

    def state_dict(self) -> dict[str, Any]:
        """The weights as they are now, for the module's `load_state_dict`."""
        with needing_torch("state_dict"):
            import torch  # noqa: F401

        state = collections.OrderedDict()
        for weight in self._runner.program.weights:
            if weight.state_keys:
                tensor = to_torch(in_pytorch_order(self._runner.variables[weight.name], weight))
                state.update(dict.fromkeys(weight.state_keys, tensor))
        return state

    @tf.autograph.experimental.do_not_convert
    def __call__(self, /, *args: Nest, training: bool | None = None, tfops_flat: bool = False, **kwargs: Nest) -> Nest:
        # Keras gets lists of tensors only: it cannot carry None, and it has its own use for an argument named `mask`.
        # A functional model repeats the inner call, which `tfops_flat` tells from a user's.
        tensors = args[0] if tfops_flat else self._runner.signature.bind(args, kwargs)
        inputs = [as_input(x, spec) for x, spec in zip(tensors, self._runner.program.inputs, strict=True)]
        mode = {} if training is None else {"training": training}
        outputs = super().__call__(inputs, tfops_flat=True, **mode)
        return outputs if tfops_flat else self._nested(outputs)

    @tf.autograph.experimental.do_not_convert
    def call(self, inputs: Nest, *more: Nest, training: bool | None = None, tfops_flat: bool = False) -> Any:
        if not tfops_flat:  # As from `stateless_call`, which goes round `__call__`.
            return self(inputs, *more, training=training)
        program = self._runner.program
        is_training = bool(training) and self.trainable
        if is_training and program.training is None and program.has_training_layers and not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"{self.name} trains as in eval mode, without dropout and with fixed batch statistics. "
                "To train as PyTorch does, convert it with training=True.",
                stacklevel=2,
            )
        is_mixed = self.compute_dtype != self.variable_dtype
        half = tf.as_dtype(self.compute_dtype) if is_mixed else None
        uses_training_graph = is_training and program.training is not None
        outputs = self._runner(inputs, uses_training_graph, half)
        # The key tells `__call__` how to nest them: Keras may have taken `training` from an enclosing layer.
        return {"training" if uses_training_graph else "eval": outputs}

    def predict_step(self, data: Nest) -> Any:
        x, _, _ = keras.utils.unpack_x_y_sample_weight(data)
        return self(self._runner.signature.bind((x,), {}), training=False, tfops_flat=True)

    def predict(self, *args: Any, **kwargs: Any) -> Nest:
        return self._nested(super().predict(*args, **kwargs))

    def predict_on_batch(self, x: Nest) -> Nest:
        return self._nested(super().predict_on_batch(x))

    def compute_loss(
        self, x: Nest = None, y: Nest = None, y_pred: Nest = None, sample_weight: Nest = None, training: bool = True
    ) -> Any:
        return super().compute_loss(x, *_paired(y, y_pred), sample_weight, training)

    def compute_metrics(self, x: Nest, y: Nest, y_pred: Nest, sample_weight: Nest = None) -> Any:
        return super().compute_metrics(x, *_paired(y, y_pred), sample_weight)

    def get_config(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "trainable": self.trainable,
            "dtype": keras.dtype_policies.serialize(self.dtype_policy),
            "program": program_file.write(self._runner.program),
        }

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> "ConvertedModel":
        options = dict(config)
        program = program_file.read(options.pop("program", None))
        return cls(program, _supplied_lowerings(program), **options)

    def _nested(self, outputs: Mapping[str, list[Any]]) -> Nest:
        ((mode, tensors),) = outputs.items()
        return self._runner.nested(tensors, mode == "training")


def runner_of(model: ConvertedModel) -> Runner:
    """For tfops itself: it is no part of the model's public surface."""
    return model._runner  # noqa: SLF001


def _supplied_lowerings(program: Program) -> dict[str, Callable[..., Any]]:
    supplied = {op: keras.saving.get_registered_object(op) for op in program.user_ops}
    if missing := [op for op, function in supplied.items() if function is None]:
        entries = ", ".join(f"{op!r}: ..." for op in missing)
        raise ValueError(
            "this model was converted with lowerings of your own, and a file holds no code. Supply them again: "
            f"keras.models.load_model(path, custom_objects={{{entries}}})"
        )
    used = {node.op for mode in program.modes for variant in mode.variants for node in all_nodes(variant.graph)}
    if unknown := sorted(used - with_user_lowerings(supplied).keys()):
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
