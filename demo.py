"""From a PyTorch module to a proved LiteRT file, and the speed of each: `make demo`.

The model is a small image classifier with random weights, so nothing is downloaded.
"""

import os
import timeit
from pathlib import Path

import tensorflow as tf
import torch
from ai_edge_litert.interpreter import Interpreter
from torch import nn

import tfops


def separable_convolution(inputs, outputs, stride):
    return nn.Sequential(
        nn.Conv2d(inputs, inputs, 3, stride, padding=1, groups=inputs),
        nn.BatchNorm2d(inputs),
        nn.ReLU6(),
        nn.Conv2d(inputs, outputs, 1),
        nn.BatchNorm2d(outputs),
        nn.ReLU6(),
    )


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(3, 32, 3, stride=2, padding=1),
            separable_convolution(32, 64, stride=1),
            separable_convolution(64, 128, stride=2),
            separable_convolution(128, 256, stride=2),
        )
        self.head = nn.Linear(256, 10)

    def forward(self, image):
        return self.head(self.features(image).mean((2, 3)))


def milliseconds(run):
    """The best of many calls, so that the first one, which may compile, does not count."""
    return 1e3 * min(timeit.repeat(run, number=1, repeat=100))


def print_speeds(module, model, path, image):
    in_graph, in_xla = tf.function(model), tf.function(model, jit_compile=True)
    in_litert = Interpreter(str(path), num_threads=os.cpu_count()).get_signature_runner()
    tensor = tf.constant(image.numpy())
    with torch.no_grad():
        in_pytorch = milliseconds(lambda: module(image))
    others = {
        "Keras model in tf.function": milliseconds(lambda: in_graph(tensor)),
        "Keras model with XLA": milliseconds(lambda: in_xla(tensor)),
        f"{path.name} in LiteRT": milliseconds(lambda: in_litert(image=image.numpy())),
    }
    print(f"\n{'PyTorch':30}{in_pytorch:5.1f} ms")
    for name, time in others.items():
        print(f"{name:30}{time:5.1f} ms   {in_pytorch / time:.1f} times PyTorch's speed")


def main():
    torch.manual_seed(0)
    module = Classifier().eval()
    image, other_images = torch.randn(1, 3, 224, 224), torch.randn(2, 3, 96, 128)
    path = Path("build/classifier.tflite")

    print("Converting a PyTorch module to a Keras model, with unknown batch and image sizes.", flush=True)
    model = tfops.from_torch(module, image, dynamic=[other_images])

    print(f"Writing {path}, then running that file and comparing it with PyTorch.\n", flush=True)
    print(tfops.convert(module, path, image, dynamic=[other_images], overwrite=True))

    print_speeds(module, model, path, image)


if __name__ == "__main__":
    main()
