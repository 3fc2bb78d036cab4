"""A web page that classifies a chosen picture, with a file that was proved in LiteRT.js.

python -m savedmodels.web_page.recipe microsoft/resnet-50 site
python -m http.server --bind 127.0.0.1 --directory site
"""

import argparse
import json
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
import transformers

import tfops
from tfops.targets.litert.devices.installed import litert_js

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def write_site(folder: Path, module: torch.nn.Module, image: tfops.Image, labels: Sequence[str]) -> object:
    """The page with all that it loads. Returns the report on the model's file."""
    folder.mkdir(exist_ok=True)
    report = tfops.convert(module, folder / "model.tflite", image, target="web", overwrite=True)
    (folder / "labels.json").write_text(json.dumps(list(labels)), encoding="utf-8")
    shutil.copy(Path(__file__).with_name("index.html"), folder)
    shutil.copytree(litert_js().parent, folder / "litertjs", dirs_exist_ok=True)
    return report


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name", help="an image classifier of `transformers` that takes ImageNet's normalisation")
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    module = transformers.AutoModelForImageClassification.from_pretrained(options.name)
    frame = np.random.default_rng(0).integers(0, 256, (1, 224, 224, 3), np.uint8)
    labels = [module.config.id2label[number] for number in range(module.config.num_labels)]
    print(write_site(options.folder, module, tfops.Image(frame, IMAGENET_MEAN, IMAGENET_STD), labels))


if __name__ == "__main__":
    main()
