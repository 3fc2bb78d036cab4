"""Convert a pretrained image classifier, fine-tune it for a few steps, and export it.

    python -m savedmodels.fine_tuning.recipe microsoft/resnet-50 stripes

The model is a name on the Hugging Face Hub, or a folder that `save_pretrained` wrote. It gets a new head, and learns to
tell horizontal stripes from vertical ones: put your own images in the place of `stripes`.
"""

import argparse
from pathlib import Path

import keras
import numpy as np
import torch
from transformers import AutoModelForImageClassification

import tfops


def stripes(count: int, size: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Noisy images, channels first, and their labels."""
    random = np.random.default_rng(seed)
    labels = np.arange(count) % 2
    waves = np.sin(random.uniform(0.3, 1, (count, 1, 1, 1)) * np.arange(size))
    pattern = np.where(labels[:, None, None, None], waves, waves.swapaxes(2, 3))
    return (pattern + random.normal(0, 0.3, (count, 3, size, size))).astype(np.float32), labels


def fine_tune(
    source: str, target: Path, size: int = 224, epochs: int = 3
) -> tuple[list[float], tfops.validation.Report]:
    module = AutoModelForImageClassification.from_pretrained(source, num_labels=2, ignore_mismatched_sizes=True)
    images, labels = stripes(16, size, seed=0)
    model = tfops.from_torch(
        module, kwargs={"pixel_values": images[:2]}, dynamic=[{"pixel_values": images[:3]}], training=True
    )

    model.compile(keras.optimizers.Adam(1e-4), {"logits": keras.losses.SparseCategoricalCrossentropy(from_logits=True)})
    history = model.fit({"pixel_values": images}, {"logits": labels}, batch_size=8, epochs=epochs, verbose=2)
    tfops.export(model, target, overwrite=True)

    # With the new weights the module is the judge again, now of the very file that ships.
    module.load_state_dict(model.state_dict())
    unseen = {"pixel_values": stripes(4, size, seed=1)[0]}
    return history.history["loss"], tfops.validate(target, kwargs=unseen, reference=module.eval())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", help="a model's name, or its folder")
    parser.add_argument("target", type=Path, help="where to write the SavedModel")
    parser.add_argument("--size", type=int, default=224, help="the height and width of the images")
    options = parser.parse_args()
    torch.manual_seed(0)
    _, report = fine_tune(options.source, options.target, options.size)
    print(report)
    return 0 if report.ok else 1


if __name__ == "__main__":
    raise SystemExit(main())
