"""A small detector in the manner of YOLO, with its post-processing written as such code usually is."""

import torch
from torch import nn


def class_wise_nms(boxes, scores, labels, threshold):
    if boxes.numel() > 4000:  # No export can follow this side.
        kept = [own[nms(boxes[own], scores[own], threshold)] for own in map(indices_of(labels), labels.unique())]
        return torch.cat(kept)
    if boxes.numel() == 0:
        return torch.empty(0, dtype=torch.int64)
    return nms(boxes + labels[:, None] * (boxes.max() + 1), scores, threshold)


def indices_of(labels):
    return lambda label: torch.where(labels == label)[0]


def nms(boxes, scores, threshold):
    return torch.ops.torchvision.nms(boxes, scores, threshold)


class Detector(nn.Module):
    """It finds nothing in a black image."""

    STRIDE, CLASSES, MOST = 4, 3, 10

    def __init__(self):
        super().__init__()
        with torch.random.fork_rng():
            torch.manual_seed(0)
            self.body = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1, bias=False), nn.SiLU())
            self.head = nn.Conv2d(8, 5 + self.CLASSES, 3, 2, 1, bias=False)
        self.head.weight.data *= 10

    def forward(self, image):
        raw = self.head(self.body(image))[0]
        rows, columns = torch.meshgrid(torch.arange(raw.shape[1]), torch.arange(raw.shape[2]), indexing="ij")
        cells, found = torch.stack([columns, rows], -1).reshape(-1, 2), raw.flatten(1).T.sigmoid()
        centres, halves = (found[:, :2] * 2 - 0.5 + cells) * self.STRIDE, (found[:, 2:4] + 0.5) * 2 * self.STRIDE
        found = torch.cat([centres - halves, centres + halves, found[:, 4:]], 1)

        found = found[found[:, 4] > 0.55]
        scores, labels = (found[:, 5:] * found[:, 4:5]).max(1)
        kept = class_wise_nms(found[:, :4], scores, labels, 0.3)[: self.MOST]
        return {"boxes": found[kept, :4], "scores": scores[kept], "labels": labels[kept]}
