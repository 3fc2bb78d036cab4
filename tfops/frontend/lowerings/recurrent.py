"""LSTM, GRU and plain recurrent layers, as loops of any length."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import tensorflow as tf

from tfops.core.primitives import transposed
from tfops.core.sizes import size_of
from tfops.frontend.lowerings.matrix_products import linear
from tfops.frontend.lowerings.random import dropout
from tfops.frontend.promotion import Operand
from tfops.frontend.registry import lowering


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
    write, keep, candidate, read = tf.split(of_input + of_state, 4, 1)
    memory = tf.sigmoid(keep) * state[1] + tf.sigmoid(write) * tf.tanh(candidate)
    return [tf.sigmoid(read) * tf.tanh(memory), memory]


def _gru_cell(of_input: tf.Tensor, of_state: tf.Tensor, state: State) -> State:
    (input_reset, input_keep, input_new), (reset, keep, new) = tf.split(of_input, 3, 1), tf.split(of_state, 3, 1)
    candidate = tf.tanh(input_new + tf.sigmoid(input_reset + reset) * new)
    return [candidate + tf.sigmoid(input_keep + keep) * (state[0] - candidate)]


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
                output, state = _loop(cell, steps, state, weights[index], backwards=direction == 1)
                outputs.append(output)
                final_states.append(state)
            steps = tf.concat(outputs, 2)
        return [transposed(steps, [1, 0, 2]) if batch_first else steps, *map(tf.stack, zip(*final_states, strict=True))]


def _grouped(parameters: Sequence[tf.Tensor], count: int, has_biases: bool) -> list[Weights]:
    length = len(parameters) // count
    groups = [parameters[start : start + length] for start in range(0, len(parameters), length)]
    names = ["of_input", "of_state", *(["input_bias", "state_bias"] if has_biases else []), "projection"]
    return [Weights(**dict(zip(names, group, strict=False))) for group in groups]


def _loop(cell: Cell, steps: tf.Tensor, state: State, weights: Weights, *, backwards: bool) -> tuple[tf.Tensor, State]:
    length = size_of(steps, 0)
    of_inputs = linear(steps, weights.of_input, weights.input_bias)  # For all steps at once.
    inputs = tf.TensorArray(steps.dtype, length, element_shape=of_inputs.shape[1:]).unstack(of_inputs)

    def step(count: tf.Tensor, outputs: tf.TensorArray, old: State) -> tuple[tf.Tensor, tf.TensorArray, State]:
        time = length - 1 - count if backwards else count
        hidden, *others = cell(inputs.read(time), linear(old[0], weights.of_state, weights.state_bias), old)
        new = [hidden if weights.projection is None else linear(hidden, weights.projection), *others]
        for after, before in zip(new, old, strict=True):
            after.set_shape(before.shape)
        return count + 1, outputs.write(time, new[0]), new

    start = (0, tf.TensorArray(steps.dtype, length, element_shape=state[0].shape), state)
    _, outputs, state = tf.while_loop(lambda count, *_: count < length, step, start, maximum_iterations=length)
    return outputs.stack(), state


_register("aten.lstm.input", _lstm_cell)
_register("aten.gru.input", _gru_cell)
_register("aten.rnn_tanh.input", lambda of_input, of_state, _: [tf.tanh(of_input + of_state)])
_register("aten.rnn_relu.input", lambda of_input, of_state, _: [tf.nn.relu(of_input + of_state)])
