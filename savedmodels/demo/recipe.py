"""A Keras model with an op of each family, exported with a nested result and validated."""

import sys
from pathlib import Path

import keras
import numpy as np

import tfops

LAST = "channels_last"


def build_body() -> keras.Model:
    """A functional model: tfops layers and plain op calls mix freely."""
    keras.utils.set_random_seed(0)
    image = keras.Input([8, 8, 3], name="image")
    x = tfops.layers.ReplicationPad2d(1, data_format=LAST)(image)
    x = keras.layers.Conv2D(8, 3, activation="relu", name="conv")(x)
    x = tfops.roll(tfops.pixel_shuffle(x, 2, data_format=LAST), (1, -1), (1, 2))
    top, bottom = tfops.split(x, [6, 10], dim=1)
    top = tfops.repeat_interleave(top, [1, 2, 3, 0, 2, 2], dim=1)
    pair = tfops.stack([top, bottom], dim=1)
    return keras.Model(image, [pair, tfops.index_select(bottom, 2, [0, 15])], name="body")


class Demo(keras.Model):
    """Only a subclassed model can return None."""

    def __init__(self, body: keras.Model) -> None:
        super().__init__()
        self.body = body

    def call(self, image):
        pair, edges = self.body(image)
        return pair, None, {"edges": edges, "halves": tfops.chunk(edges, 2, dim=1)}


def example(batch: int) -> np.ndarray:
    return np.random.default_rng(batch).standard_normal((batch, 8, 8, 3), np.float32)


def main(folder: Path) -> int:
    model = Demo(build_body())
    tfops.export(model, folder, keras.Input([8, 8, 3]), overwrite=True)
    report = tfops.validate(folder, example(2), reference=model, dynamic=[(example(5),)], expect_ops=["Pack"])
    print(f"Exported to {folder}. The export against the Keras model, at batch sizes 2 and 5:\n\n{report}")
    return 0 if report.ok else 1


if __name__ == "__main__":
    sys.exit(main(Path("build/demo")))
