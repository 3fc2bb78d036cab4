"""LSTM, GRU and plain recurrent layers, as loops of any length."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import tensorflow as tf

from tfops.core.primitives import transposed
from tfops.core.sizes import shape_tensor, size_of, sizes_of
from tfops.core.target import replaceable
from tfops.frontend.execute.promotion import Operand
from tfops.frontend.execute.registry import lowering
from tfops.frontend.lowerings.matrix_products import linear
from tfops.frontend.lowerings.random import dropout


@dataclass(frozen=True)
class Weights:
    """Those of one layer in one direction."""

    of_input: tf.Tensor
    of_state: tf.Tensor
    input_bias: tf.Tensor | None = None
    state_bias: tf.Tensor | None = None
    projection: tf.Tensor | None = None


State: TypeAlias = list[tf.Tensor]
"""The hidden state, which is also a step's output; and for an LSTM the cell state."""
Cell: TypeAlias = Callable[[tf.Tensor, tf.Tensor, State], State]
"""From what the input and the hidden state add to the gates, and the state, to the next state."""


def _lstm_cell(of_input: tf.Tensor, of_state: tf.Tensor, state: State) -> State:
    input_gate, forget_gate, candidate, output_gate = tf.split(of_input + of_state, 4, 1)
    cell_state = tf.sigmoid(forget_gate) * state[1] + tf.sigmoid(input_gate) * tf.tanh(candidate)
    return [tf.sigmoid(output_gate) * tf.tanh(cell_state), cell_state]


def _gru_cell(of_input: tf.Tensor, of_state: tf.Tensor, state: State) -> State:
    input_reset, input_update, input_new = tf.split(of_input, 3, 1)
    state_reset, state_update, state_new = tf.split(of_state, 3, 1)
    candidate = tf.tanh(input_new + tf.sigmoid(input_reset + state_reset) * state_new)
    return [candidate + tf.sigmoid(input_update + state_update) * (state[0] - candidate)]


def _register(name: str, cell: Cell) -> None:
    @lowering(name)
    def recurrent(
        x: Operand,
        initial: Operand | Sequence[Operand],
        parameters: Sequence[Operand],
        has_biases: bool,
        layers: int,
        dropout_rate: float,
        training: bool,
        bidirectional: bool,
        batch_first: bool,
    ) -> list[tf.Tensor]:
        directions = 2 if bidirectional else 1
        weights = _grouped(parameters, layers * directions, has_biases)
        initial_states = initial if isinstance(initial, list) else [initial]
        steps = transposed(x, [1, 0, 2]) if batch_first else x
        final_states = []
        for layer in range(layers):
            if layer and training and dropout_rate:
                steps = dropout(steps, dropout_rate, True)[0]
            outputs = []
            for direction in range(directions):
                index = layer * directions + direction
                state = [each[index] for each in initial_states]
                # The loop always counts upwards, since tf2onnx stacks its outputs in the order of the steps.
                given = tf.reverse(steps, [0]) if direction else steps
                output, state = over_steps(cell, given, state, weights[index])
                outputs.append(tf.reverse(output, [0]) if direction else output)
                final_states.append(state)
            steps = tf.concat(outputs, 2)
        if batch_first:
            steps = transposed(steps, [1, 0, 2])
        return [steps, *(tf.stack(states) for states in zip(*final_states, strict=True))]


def _grouped(parameters: Sequence[tf.Tensor], count: int, has_biases: bool) -> list[Weights]:
    length = len(parameters) // count
    groups = [parameters[start : start + length] for start in range(0, len(parameters), length)]
    biases = ["input_bias", "state_bias"] if has_biases else []
    names = ["of_input", "of_state", *biases, "projection"]
    return [Weights(**dict(zip(names, group, strict=False))) for group in groups]


def next_state(cell: Cell, of_input: tf.Tensor, old: State, weights: Weights) -> State:
    hidden, *others = cell(of_input, linear(old[0], weights.of_state, weights.state_bias), old)
    return [hidden if weights.projection is None else linear(hidden, weights.projection), *others]


@replaceable
def over_steps(cell: Cell, steps: tf.Tensor, state: State, weights: Weights) -> tuple[tf.Tensor, State]:
    length, dtype = size_of(steps, 0), steps.dtype
    of_inputs = linear(steps, weights.of_input, weights.input_bias)  # For all steps at once.
    inputs = tf.TensorArray(dtype, length, element_shape=of_inputs.shape[1:]).unstack(of_inputs)
    # A `TensorArray` would write an unknown batch as -1 here, and LiteRT needs the real size.
    output_shape = shape_tensor(sizes_of(state[0]))
    empty = tf.raw_ops.TensorListReserve(element_shape=output_shape, num_elements=length, element_dtype=dtype)

    def step(time: tf.Tensor, outputs: tf.Tensor, old: State) -> tuple[tf.Tensor, tf.Tensor, State]:
        new = next_state(cell, inputs.read(time), old, weights)
        for after, before in zip(new, old, strict=True):
            after.set_shape(before.shape)
        return time + 1, tf.raw_ops.TensorListSetItem(input_handle=outputs, index=time, item=new[0]), new

    _, outputs, state = tf.while_loop(
        lambda time, *_: time < length, step, (0, empty, state), maximum_iterations=length
    )
    stacked = tf.raw_ops.TensorListStack(input_handle=outputs, element_shape=output_shape, element_dtype=dtype)
    stacked.set_shape([steps.shape[0], *state[0].shape])
    return stacked, state


_register("aten.lstm.input", _lstm_cell)
_register("aten.gru.input", _gru_cell)
_register("aten.rnn_tanh.input", lambda of_input, of_state, _: [tf.tanh(of_input + of_state)])
_register("aten.rnn_relu.input", lambda of_input, of_state, _: [tf.nn.relu(of_input + of_state)])
