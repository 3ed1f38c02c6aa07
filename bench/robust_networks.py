"""Small networks that are hard to attack: adversarially trained on the spot, or with their gradients masked."""

import itertools
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn import functional

import assay
from bench.inputs import test_data

Split = tuple[torch.Tensor, torch.Tensor]


class Target(NamedTuple):
    """A network with its test data, and by norm a budget at which a good part of that data survives."""

    network: nn.Module
    images: torch.Tensor
    labels: torch.Tensor
    budgets: dict[str, float]


def _digits() -> tuple[Split, Split]:
    digits = load_digits()
    images, labels = torch.tensor(digits.images[:, None] / 16, dtype=torch.float32), torch.tensor(digits.target)
    return (images[:1400], labels[:1400]), (images[1400:], labels[1400:])


def _slices(split: str) -> Split:
    images, names = assay.Engine("cpu").read(assay.Data(test_data("ct_lung") / "labels.csv", split=split), 32, 1)
    return images, torch.tensor([["benign", "malignant", "normal"].index(name) for name in names])


def _trained(build: Callable[[], nn.Module], data: Split, budget: float, epochs: int) -> nn.Module:
    """On five steps of PGD in the L-infinity norm, after Madry et al. (2018)."""
    torch.manual_seed(0)
    network, (images, labels) = build(), data
    optimiser = torch.optim.Adam(network.parameters(), 3e-3)
    for epoch in range(epochs):
        radius = budget * min(1, 3 * epoch / epochs)
        for rows in torch.randperm(len(images)).split(64):
            change = radius * (2 * torch.rand_like(images[rows]) - 1)
            for _ in range(5):
                loss = functional.cross_entropy(
                    network(inputs := (images[rows] + change).clamp(0, 1).requires_grad_()), labels[rows]
                )
                change = (change + radius / 2 * torch.autograd.grad(loss, inputs)[0].sign()).clamp(-radius, radius)
            optimiser.zero_grad()
            functional.cross_entropy(network((images[rows] + change).clamp(0, 1)), labels[rows]).backward()
            optimiser.step()
    return network.eval().requires_grad_(False)


def _dense(activation: type[nn.Module], *widths: int) -> nn.Module:
    layers = [own for pair in itertools.pairwise(widths) for own in (nn.Linear(*pair), activation())]
    return nn.Sequential(nn.Flatten(), *layers[:-1])


def _convolutional(side: int, stride: int, classes: int) -> nn.Module:
    layers = nn.Conv2d(1, 16, 3, stride, 1), nn.ReLU(), nn.Conv2d(16, 32, 3, 2, 1), nn.ReLU()
    return nn.Sequential(*layers, _dense(nn.ReLU, 32 * (side // stride // 2) ** 2, 64, classes))


def _pooling() -> nn.Module:
    blocks = [(nn.Conv2d(inputs, 24, 3, padding=1), nn.SiLU(), nn.MaxPool2d(2)) for inputs in (1, 24)]
    return nn.Sequential(*itertools.chain(*blocks), _dense(nn.SiLU, 96, 96, 10))


class Rounded(nn.Module):
    """Its gradient is zero everywhere."""

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return (images * 16).round() / 16


class Rippled(nn.Module):
    """It hardly changes the image, but its gradient points anywhere."""

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return images + 0.002 * torch.sin(20_000 * images)


@cache
def target(name: str) -> Target:
    if name in MASKED:
        plain = target("digits, dense")
        return plain._replace(network=nn.Sequential(MASKED[name](), plain.network))
    if name == "CT slices":
        network = _trained(lambda: _convolutional(32, 2, 3), _slices("train"), 0.03, 40)
        return Target(network, *_slices("test"), {"linf": 0.04, "l2": 0.8})
    train, test = _digits()
    return Target(_trained(DIGITS[name], train, 0.15, 25), *test, {"linf": 0.16, "l2": 0.8})


DIGITS: dict[str, Callable[[], nn.Module]] = {
    "digits, dense": lambda: _dense(nn.ReLU, 64, 128, 128, 10),
    "digits, convolutional": lambda: _convolutional(8, 1, 10),
    "digits, pooling": _pooling,
}
"""The last played no part in choosing the constants of `auto`."""
ROBUST = (*DIGITS, "CT slices")
MASKED: dict[str, type[nn.Module]] = {"rounded input": Rounded, "rippled input": Rippled}
