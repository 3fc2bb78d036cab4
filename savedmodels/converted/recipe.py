"""A small module that uses every part of the stored program, as a `.keras` file and as an export with keywords."""

import math

import numpy as np
import torch
from torch import nn
from torch.nn import functional

import tfops


class Captioner(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.eye = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2))
        self.words, self.reader = nn.Embedding(9, 4, padding_idx=0), nn.GRU(4, 4, batch_first=True)
        self.norm, self.dropout, self.head = nn.LayerNorm(4).requires_grad_(False), nn.Dropout(), nn.Linear(4, 9)
        self.head.weight = self.words.weight

    def forward(self, image: torch.Tensor, tokens: torch.Tensor, floor: float = 0.0, mode: str = "sum") -> tuple:
        patches = self.eye(image).flatten(2).transpose(1, 2)
        text = self.reader(self.words(tokens))[0]
        seen = functional.scaled_dot_product_attention(text, patches, patches) / tokens.shape[1]
        mixed = self.norm(text + seen if mode == "sum" else text * seen) * torch.tensor([1.0, 2, 3, 4])
        if image.shape[0] == 1:
            mixed = mixed.detach() + 1
        logits = self.head(self.dropout(mixed)).clamp(min=floor)
        mood = torch.cond(logits.sum() > 0, torch.sin, torch.cos, (logits.mean(2),))
        return logits, None, {"mood": mood, "words": tokens[tokens > 0]}


CONSTANTS = {"floor": -math.inf, "mode": "product"}


def module() -> Captioner:
    torch.manual_seed(0)
    return Captioner().eval()


def example(batch: int = 2, size: int = 6, length: int = 5) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    return random.random((batch, 3, size, size + 1), np.float32), random.integers(0, 9, (batch, length))


def in_pytorch(image: torch.Tensor, tokens: torch.Tensor) -> tuple:
    return module()(image, tokens, **CONSTANTS)


def build():
    (image, tokens), (other_image, other_tokens) = example(), example(3, 8, 4)
    more = [((other_image,), {"tokens": other_tokens})]
    return tfops.from_torch(module(), image, kwargs={"tokens": tokens} | CONSTANTS, dynamic=more, training=True)
