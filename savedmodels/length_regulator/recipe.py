"""FastSpeech's duration predictor and length regulator: each phoneme becomes as many frames as it is predicted to last.

Both versions take `(batch, phonemes, channels)` and return the frames, each row's length and the log durations.
"""

from pathlib import Path

import keras
import tensorflow as tf
import torch

import tfops
from savedmodels.port import Port, kernel_and_bias, noise

CHANNELS = 6
FRAMES = 32  # A fixed length lets XLA compile the model; without one the result is as long as its longest row.


class TorchRegulator(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv = torch.nn.Conv1d(CHANNELS, 8, 3, padding=1, padding_mode="replicate")
        self.norm = torch.nn.LayerNorm(8)
        self.head = torch.nn.Linear(8, 1)

    def forward(self, phonemes):
        log_durations = self.head(self.norm(self.conv(phonemes.mT).relu().mT)).squeeze(-1) + 1
        durations = (log_durations.exp() - 1).round().clamp(min=0).int()
        rows = [row.repeat_interleave(counts, 0) for row, counts in zip(phonemes, durations, strict=True)]
        frames = torch.stack([torch.nn.functional.pad(row, (0, 0, 0, FRAMES - len(row))) for row in rows])
        return frames, durations.sum(1).int(), log_durations


def keras_regulator() -> keras.Model:
    phonemes = keras.Input([None, CHANNELS], name="phonemes")
    x = tfops.replication_pad1d(phonemes, 1, data_format="channels_last")
    x = keras.layers.LayerNormalization(epsilon=1e-5)(keras.layers.Conv1D(8, 3, activation="relu")(x))
    log_durations = keras.ops.squeeze(keras.layers.Dense(1)(x), -1) + 1
    durations = keras.ops.cast(keras.ops.relu(keras.ops.round(keras.ops.exp(log_durations) - 1)), "int32")
    frames, lengths = tfops.batch_repeat_interleave(phonemes, durations, output_size=FRAMES)
    return keras.Model(phonemes, (frames, lengths, log_durations))


def ports() -> list[Port]:
    torch.manual_seed(0)
    module, model = TorchRegulator(), keras_regulator()
    norm = [weight.detach().numpy() for weight in module.norm.parameters()]
    model.set_weights([*kernel_and_bias(module.conv), *norm, *kernel_and_bias(module.head)])
    specs = (tf.TensorSpec([None, None, CHANNELS], name="phonemes"),)
    return [Port("length_regulator", module, model, specs, lambda *sizes: (noise(*sizes, CHANNELS),))]


if __name__ == "__main__":
    for port in ports():
        print(port.prove(Path("build", port.name)))
