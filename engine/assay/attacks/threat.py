"""Threat models: the set of images that an attacker may choose from, and how to move within it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch

from assay.perturb.draws import Draws

_NEWTON_STEPS = 4
_FAR = 1000


def per_row(values: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    """One value for each image, shaped to broadcast against the images `like`."""
    return values.view(-1, *[1] * (like.ndim - 1))


def _sums(values: torch.Tensor) -> torch.Tensor:
    return per_row(values.flatten(1).sum(dim=1), values)


class Threat(ABC):
    """Images in [0, 1] that lie within a budget of the clean one, in some norm.

    Attributes:
        suffix: Ends the names of the attacks in this norm.
        budgets: The budgets of severities 1 to 5.
    """

    name: str
    suffix: str
    unit: str
    budgets: tuple[float, ...]
    largest_budget: float

    @abstractmethod
    def project(self, images: torch.Tensor, clean: torch.Tensor, budget: float) -> torch.Tensor:
        """The nearest images that are allowed."""

    @abstractmethod
    def steepest(self, gradient: torch.Tensor, images: torch.Tensor) -> torch.Tensor:
        """The step of length 1 from `images` that raises the loss most."""

    @abstractmethod
    def random_direction(self, draws: Draws, shape: Sequence[int]) -> torch.Tensor:
        """A point of the unit ball for each sample."""

    def farthest(self, direction: torch.Tensor, clean: torch.Tensor, budget: float) -> torch.Tensor:
        """The allowed images that go furthest along a direction of length 1."""
        return self.project(clean.add(direction, alpha=_FAR * budget), clean, budget)


class LInfinity(Threat):
    name, suffix, unit = "L-infinity", "", "L-infinity budget on [0, 1] pixels"
    budgets, largest_budget = tuple(levels / 255 for levels in (0.5, 1, 2, 4, 8)), 0.5

    def project(self, images: torch.Tensor, clean: torch.Tensor, budget: float) -> torch.Tensor:
        return images.clamp(clean - budget, clean + budget).clamp_(0, 1)

    def steepest(self, gradient: torch.Tensor, images: torch.Tensor) -> torch.Tensor:
        return gradient.sign()

    def random_direction(self, draws: Draws, shape: Sequence[int]) -> torch.Tensor:
        return draws.uniform(*shape).mul_(2).sub_(1)


class L2(Threat):
    name, suffix, unit = "L2", "_l2", "L2 budget, pixels from 0 to 1"
    budgets, largest_budget = (0.1, 0.25, 0.5, 1, 3), 1000

    def project(self, images: torch.Tensor, clean: torch.Tensor, budget: float) -> torch.Tensor:
        """The change is scaled and then clipped. What clipping takes off one pixel is free for the others.

        Newton's method finds the squared scale from below, so the result is within the budget after any step.
        """
        change = images - clean
        squares, room = change.square(), (images.clamp(0, 1) - clean).square()
        scale = (budget**2 / _sums(squares)).clamp_(max=1)
        for _ in range(_NEWTON_STEPS):
            scaled = scale * squares
            spare, slope = budget**2 - _sums(scaled.minimum(room)), _sums(squares * (scaled < room))
            scale = (scale + torch.where(slope > 0, spare / slope, 0)).clamp_(0, 1)
        return torch.addcmul(clean, change, scale.sqrt()).clamp_(0, 1)

    def steepest(self, gradient: torch.Tensor, images: torch.Tensor) -> torch.Tensor:
        """No length is spent on a pixel that is already at the bound that it is pushed towards."""
        return _unit(gradient.masked_fill(images == (gradient > 0), 0))

    def random_direction(self, draws: Draws, shape: Sequence[int]) -> torch.Tensor:
        return _unit(draws.normal(*shape))


def _unit(values: torch.Tensor) -> torch.Tensor:
    values = values / per_row(values.flatten(1).abs().amax(dim=1), values)  # The squares must not overflow or vanish.
    return (values / _sums(values.square()).sqrt()).nan_to_num_(0)


L_INFINITY, L_2 = LInfinity(), L2()
