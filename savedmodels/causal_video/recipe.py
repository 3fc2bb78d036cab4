"""An upsampling block of a video autoencoder: a causal 3-D convolution with replicate padding, then a pixel shuffle.

Both versions take and return `(batch, time, height, width, channels)`.
"""

from pathlib import Path

import keras
import tensorflow as tf
import torch

import tfops
from savedmodels.port import Port, kernel_and_bias, noise

CHANNELS = 4
PADDING = (1, 1, 1, 1, 2, 0)  # Time is padded only in front, so that no frame sees a later one.


class TorchBlock(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv = torch.nn.Conv3d(CHANNELS, 2 * 4, 3)

    def forward(self, video):
        x = torch.nn.functional.pad(video.movedim(-1, 1), PADDING, "replicate")
        x = torch.nn.functional.silu(self.conv(x))
        return torch.pixel_shuffle(x.transpose(1, 2), 2).movedim(2, -1)


def keras_block() -> keras.Model:
    return keras.Sequential(
        [
            keras.Input([None, None, None, CHANNELS], name="video"),
            tfops.layers.ReplicationPad3d(PADDING, data_format="channels_last"),
            keras.layers.Conv3D(2 * 4, 3, activation="silu"),
            tfops.layers.PixelShuffle(2, data_format="channels_last"),
        ]
    )


def ports() -> list[Port]:
    torch.manual_seed(0)
    module, model = TorchBlock(), keras_block()
    model.set_weights(kernel_and_bias(module.conv))
    specs = (tf.TensorSpec([None, None, 4, 6, CHANNELS], name="video"),)
    return [Port("causal_video", module, model, specs, lambda batch, time: (noise(batch, time, 4, 6, CHANNELS),))]


if __name__ == "__main__":
    for port in ports():
        print(port.prove(Path("build", port.name)))
