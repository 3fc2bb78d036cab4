"""A hand port of the pretrained facebook/dinov2-small, once right and once with a subtle fault.

The right port must pass at the default tolerances, at two sizes of image. The other has Keras users' usual slip, a
layer norm's epsilon, in its last block only. It must fail, and the report must name that layer.
"""

import math
import sys
import time

import keras
import numpy as np
import tensorflow as tf
import torch
import transformers

import tfops
from savedmodels.port import kernel_and_bias, noise


def dense(linear: torch.nn.Linear, x: tf.Tensor) -> tf.Tensor:
    layer = keras.layers.Dense(linear.out_features)
    y = layer(x)
    layer.set_weights(kernel_and_bias(linear))
    return y


def layer_norm(norm: torch.nn.LayerNorm, x: tf.Tensor, epsilon: float) -> tf.Tensor:
    layer = keras.layers.LayerNormalization(epsilon=epsilon)
    y = layer(x)
    layer.set_weights([values(norm.weight), values(norm.bias)])
    return y


def values(tensor: torch.Tensor) -> np.ndarray:
    return tensor.detach().numpy()


def attention(module: torch.nn.Module, x: tf.Tensor) -> tf.Tensor:
    linears = [linear for linear in module.modules() if isinstance(linear, torch.nn.Linear)]  # Query, key, value, out.
    layer = keras.layers.MultiHeadAttention(num_heads=6, key_dim=64)
    y = layer(x, x)
    arrays = [array for linear in linears for array in kernel_and_bias(linear)]
    layer.set_weights([array.reshape(weight.shape) for array, weight in zip(arrays, layer.weights, strict=True)])
    return y


class Positions(keras.layers.Layer):
    """Turns a grid of patches into tokens, and adds the learned positions, resized to that grid."""

    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        learned = values(module.position_embeddings)
        side = math.isqrt(learned.shape[1] - 1)
        self.first_token = values(module.cls_token) + learned[:, :1]
        self.grid = learned[:, 1:].reshape(1, side, side, -1)

    def call(self, patches: tf.Tensor) -> tf.Tensor:
        shape = tf.shape(patches)
        patches += tfops.interpolate(self.grid, shape[1:3], mode="bicubic", data_format="channels_last")
        tokens = tf.reshape(patches, [shape[0], -1, self.grid.shape[-1]])
        return tfops.cat([tfops.expand(self.first_token, shape[0], -1, -1), tokens], 1)


def embeddings(module: torch.nn.Module, image: tf.Tensor) -> tf.Tensor:
    projection = module.patch_embeddings.projection
    layer = keras.layers.Conv2D(projection.out_channels, projection.kernel_size, projection.stride)
    patches = layer(keras.ops.transpose(image, [0, 2, 3, 1]))
    layer.set_weights(kernel_and_bias(projection))
    return Positions(module)(patches)


def port(module: torch.nn.Module, last_epsilon: float) -> keras.Model:
    epsilon = module.config.layer_norm_eps
    image = keras.Input([3, None, None], name="pixel_values")
    x = embeddings(module.embeddings, image)
    for block in module.encoder.layer:
        normed = layer_norm(block.norm1, x, last_epsilon if block is module.encoder.layer[-1] else epsilon)
        x += attention(block.attention, normed) * values(block.layer_scale1.lambda1)
        hidden = keras.ops.gelu(dense(block.mlp.fc1, layer_norm(block.norm2, x, epsilon)), approximate=False)
        x += dense(block.mlp.fc2, hidden) * values(block.layer_scale2.lambda1)
    x = layer_norm(module.layernorm, x, epsilon)
    return keras.Model(image, {"last_hidden_state": x, "pooler_output": x[:, 0]})


def check(title: str, module: torch.nn.Module, last_epsilon: float) -> tfops.validation.Report:
    model = port(module, last_epsilon)
    start = time.perf_counter()
    report = tfops.validate(model, noise(1, 3, 224, 224), reference=module, dynamic=[(noise(2, 3, 98, 154),)])
    print(f"{title}, checked in {time.perf_counter() - start:.0f} s:\n\n{report}\n", flush=True)
    return report


def main(name_or_folder: str = "facebook/dinov2-small") -> int:
    module = transformers.AutoModel.from_pretrained(name_or_folder).eval()
    right = check("The right port", module, 1e-6)
    wrong = check("With an epsilon of 1e-5 in the last block", module, 1e-5)
    return 0 if right.ok and not wrong.ok and wrong.first_wrong_submodule == "encoder.layer.11.norm1" else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
