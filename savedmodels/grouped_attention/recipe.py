"""Grouped-query attention with a fused QKV projection and an optional cache.

The cache goes in and out as `(keys, values)`, each `(batch, groups, length, head size)`, or as None.
"""

from pathlib import Path

import keras
import tensorflow as tf
import torch

import tfops
from savedmodels.port import Port, kernel_and_bias, noise

HEADS, GROUPS, HEAD_SIZE = 4, 2, 4
WIDTH = HEADS * HEAD_SIZE


class TorchAttention(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.qkv = torch.nn.Linear(WIDTH, (HEADS + 2 * GROUPS) * HEAD_SIZE)
        self.out = torch.nn.Linear(WIDTH, WIDTH)

    def forward(self, x, cache):
        heads = self.qkv(x).unflatten(-1, (-1, HEAD_SIZE)).transpose(1, 2)
        q, k, v = heads.split([HEADS, GROUPS, GROUPS], 1)
        if cache is not None:
            k, v = cache = torch.cat([cache[0], k], 2), torch.cat([cache[1], v], 2)
        k, v = (shared.repeat_interleave(HEADS // GROUPS, 1) for shared in (k, v))
        visible = torch.ones(q.shape[2], k.shape[2], dtype=torch.bool).tril(k.shape[2] - q.shape[2])
        y = torch.nn.functional.scaled_dot_product_attention(q, k, v, visible)
        return self.out(y.transpose(1, 2).flatten(2)), cache


class KerasAttention(keras.Model):
    def __init__(self) -> None:
        super().__init__()
        self.qkv = keras.layers.Dense((HEADS + 2 * GROUPS) * HEAD_SIZE)
        self.out = keras.layers.Dense(WIDTH)

    def call(self, x, cache):
        batch, length, _ = keras.ops.shape(x)
        heads = tf.transpose(tf.reshape(self.qkv(x), [batch, length, HEADS + 2 * GROUPS, HEAD_SIZE]), [0, 2, 1, 3])
        q, k, v = tfops.split(heads, [HEADS, GROUPS, GROUPS], 1)
        if cache is not None:
            k, v = cache = tfops.cat([cache[0], k], 2), tfops.cat([cache[1], v], 2)
        k, v = (tfops.repeat_interleave(shared, HEADS // GROUPS, 1) for shared in (k, v))
        seen = tf.shape(k)[2]
        visible = tf.range(seen) <= tf.expand_dims(tf.range(seen - length, seen), 1)
        scores = tf.where(visible, tf.matmul(q, k, transpose_b=True) * HEAD_SIZE**-0.5, -1e9)
        y = tf.transpose(tf.nn.softmax(scores) @ v, [0, 2, 1, 3])
        return self.out(tf.reshape(y, [batch, length, WIDTH])), cache


def ports() -> list[Port]:
    torch.manual_seed(0)
    module, model = TorchAttention(), KerasAttention()
    model(noise(1, 1, WIDTH), None)
    model.set_weights([*kernel_and_bias(module.qkv), *kernel_and_bias(module.out)])
    x, past = tf.TensorSpec([None, None, WIDTH]), tf.TensorSpec([None, GROUPS, None, HEAD_SIZE])

    def with_cache(batch: int, length: int) -> tuple:
        return noise(batch, length, WIDTH), tuple(noise(2, batch, GROUPS, length + 1, HEAD_SIZE))

    return [
        Port("grouped_attention", module, model, (x, (past, past)), with_cache),
        Port("grouped_attention_no_cache", module, model, (x, None), lambda *sizes: (noise(*sizes, WIDTH), None)),
    ]


if __name__ == "__main__":
    for port in ports():
        print(port.prove(Path("build", port.name)))
