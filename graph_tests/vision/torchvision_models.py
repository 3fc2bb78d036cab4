"""Ship torchvision's own detectors, with their post-processing and random weights, and run each file alone.

Give models and suffixes as arguments, or none for SSDLite in all three formats. Where torchvision lacks its C++ ops, as
beside PyTorch's CPU build, PyTorch's side computes them by `plain_ops`.
"""

import contextlib
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

import tfops
from graph_tests.shipping.standalone import load_alone
from graph_tests.vision.plain_ops import under_torchvisions_names

SIDE = 320
FEW = dict(weights=None, weights_backbone=None, num_classes=4)
SMALL = dict(FEW, min_size=SIDE, max_size=SIDE)
MODELS = {
    "ssdlite320_mobilenet_v3_large": dict(FEW, detections_per_img=20),
    "fasterrcnn_mobilenet_v3_large_320_fpn": dict(SMALL, box_detections_per_img=20),
    "retinanet_resnet50_fpn": dict(SMALL, detections_per_img=20, score_thresh=0.012),
}


class OneImage(torch.nn.Module):
    def __init__(self, detector):
        super().__init__()
        self.detector = detector

    def forward(self, image):
        return self.detector([image])[0]


@contextlib.contextmanager
def torchvisions_detectors():
    with under_torchvisions_names(), torch.library._scoped_library("torchvision", "FRAGMENT") as library:
        library.define("qnms(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")
        import torchvision

        torchvision.extension._has_ops = lambda: True
        yield torchvision.models.detection


def picture(seed):
    coarse = torch.rand(1, 3, 12, 12, generator=torch.Generator().manual_seed(seed))
    return torch.nn.functional.interpolate(coarse, (SIDE, SIDE), mode="bilinear")[0]


def with_statistics(detector):
    """With the initial ones, a random network's features fade until all scores tie."""
    for layer in detector.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        detector.backbone.train()(detector.transform([picture(seed) for seed in range(10, 18)])[0].tensors)
    return detector


def ship(module, suffix):
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        path, start = Path(folder, f"detector{suffix}"), time.perf_counter()
        tfops.convert(module, path, picture(0))
        seconds, run, counts = time.perf_counter() - start, load_alone(path), []
        for image in map(picture, (1, 2, 3)):
            found, expected = run({"image": image.numpy()}), module(image)
            np.testing.assert_array_equal(found["labels"], expected["labels"])
            np.testing.assert_allclose(found["scores"], expected["scores"], atol=1e-4)
            np.testing.assert_allclose(found["boxes"], expected["boxes"], atol=0.05)
            counts.append(len(found["labels"]))
    return f"{seconds:.0f} s; on fresh pictures, PyTorch's {counts} boxes"


def main(arguments):
    names, suffixes = [one for one in arguments if one in MODELS], [one for one in arguments if one not in MODELS]
    with torchvisions_detectors() as detection:
        for name in names or list(MODELS)[:1]:
            torch.manual_seed(0)
            module = OneImage(with_statistics(getattr(detection, name)(**MODELS[name]).eval())).eval()
            for suffix in suffixes or [".tflite", ".onnx", ".xml"]:
                print(name, suffix, ship(module, suffix), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
