"""A critic behind a reversed gradient, with what version 2 of the stored program adds, as a `.keras` file."""

import numpy as np
import torch
from torch import nn

import tfops


class ReversedGradient(torch.autograd.Function):
    @staticmethod
    def forward(context, features: torch.Tensor) -> torch.Tensor:
        context.save_for_backward(features)
        return features.view_as(features)

    @staticmethod
    def backward(context, gradient: torch.Tensor) -> torch.Tensor:
        return -gradient * context.saved_tensors[0].cos()


class Critic(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder, self.dropout, self.head = nn.Linear(3, 4), nn.Dropout(), nn.Linear(4, 2)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        hidden = self.encoder(features)
        with torch.no_grad():
            hidden.clamp_(-0.5, 0.5)
        with torch.autocast("cpu", enabled=False):
            return self.head(self.dropout(ReversedGradient.apply(hidden)))


def module() -> Critic:
    torch.manual_seed(0)
    return Critic().eval()


def example() -> tuple[np.ndarray]:
    return (np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32),)


def build():
    model = tfops.from_torch(module(), *example(), dynamic=[example()[0][:2]])
    model.get_layer("encoder").trainable = False
    return model
