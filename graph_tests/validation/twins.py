"""Small PyTorch modules with hand ports, in which one fault at a time can be planted."""

import numpy as np
import tensorflow as tf
import torch
from torch import nn


def normal(*shape, scale=1.0, seed=0):
    return (np.random.default_rng([seed, *shape]).standard_normal(shape) * scale).astype(np.float32)


class Torch(nn.Module):
    def __init__(self, forward):
        super().__init__()
        self.forward = forward
        self.eval()


def array(tensor):
    return tensor.detach().numpy().copy()


def linear(layer, x):
    return x @ array(layer.weight).T + array(layer.bias)


def layer_norm(layer, x, epsilon=None):
    mean, variance = tf.nn.moments(x, [-1], keepdims=True)
    return (x - mean) * tf.math.rsqrt(variance + (epsilon or layer.eps)) * array(layer.weight) + array(layer.bias)


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(width, 1e-6), nn.LayerNorm(width, 1e-6)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.act, self.down = nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)

    def forward(self, x):
        x = x + self.out(nn.functional.scaled_dot_product_attention(*self.qkv(self.norm1(x)).chunk(3, -1)))
        return x + self.down(self.act(self.up(self.norm2(x))))


class Transformer(nn.Module):
    def __init__(self, depth, width=32):
        super().__init__()
        torch.manual_seed(0)
        self.blocks = nn.Sequential(*(Block(width) for _ in range(depth)))
        self.eval()

    def forward(self, x):
        return self.blocks(x)

    def port(self, fault=None, at=-1):
        def model(x):
            for block in self.blocks:
                here = fault if block is self.blocks[at] else None
                normed = layer_norm(block.norm1, x, 1e-5 if here == "epsilon" else None)
                query, key, value = tf.split(linear(block.qkv, normed), 3, -1)
                scale = (x.shape[-1] - (here == "scale")) ** -0.5
                x += linear(block.out, tf.nn.softmax(tf.matmul(query, key, transpose_b=True) * scale) @ value)
                hidden = linear(block.up, layer_norm(block.norm2, x))
                gelu = tf.nn.gelu(hidden, True) if here == "gelu" else hidden * (1 + tf.math.erf(hidden * 0.5**0.5)) / 2
                x += linear(block.down, gelu)
            return x

        return model


class ConvNet(nn.Sequential):
    """Its port keeps the channels last."""

    def __init__(self, depth=3, width=8):
        torch.manual_seed(0)
        stages = [
            nn.Sequential(nn.Conv2d(width if n else 3, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU())
            for n in range(depth)
        ]
        super().__init__(*stages, nn.AvgPool2d(2), nn.Flatten())
        for _ in range(20):
            self(torch.randn(4, 3, 8, 8))
        self.eval()

    def port(self, fault=None, at=1, folded=False):
        def model(x):
            x = tf.transpose(x, [0, 2, 3, 1])
            for number, (conv, norm, _) in enumerate(list(self)[:-2]):
                here = fault if number == at else None
                kernel = array(conv.weight).transpose(*((3, 2) if here == "kernel" else (2, 3)), 1, 0)
                scale = array(norm.weight) / np.sqrt(
                    array(norm.running_var) + (1e-3 if here == "epsilon" else norm.eps)
                )
                shift = array(norm.bias) - array(norm.running_mean) * scale
                if folded:
                    x = tf.nn.conv2d(x, kernel * scale, 1, "SAME") + (array(conv.bias) * scale + shift)
                else:
                    x = (tf.nn.conv2d(x, kernel, 1, "SAME") + array(conv.bias)) * scale + shift
                x = tf.nn.leaky_relu(x, 0.01) if here == "activation" else tf.nn.relu(x)
            x = tf.transpose(tf.nn.avg_pool2d(x, 2, 2, "VALID"), [0, 3, 1, 2])
            return tf.reshape(x, [x.shape[0], -1])

        return model
