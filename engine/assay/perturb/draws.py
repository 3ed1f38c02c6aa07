"""The random numbers of one perturbation for one batch."""

import math
from dataclasses import dataclass, replace

import torch

from assay.core.hashing import key_of
from assay_kernels import philox

_APART = 0x9E3779B9 << 16
"""Keeps the keys of a sample's parts away from those of samples that are numbered 0, 1, 2..."""


@dataclass(frozen=True)
class Draws:
    """Random numbers that depend only on the seed, the perturbation and each sample's key.

    Draws have no state: asking twice gives the same numbers, which is what pairs the strengths of a perturbation.
    For independent numbers, ask a `fork`.
    """

    keys: torch.Tensor
    stream: int

    @classmethod
    def of(cls, seed: int, name: str, keys: torch.Tensor) -> "Draws":
        return cls(keys, key_of(f"{seed}/{name}"))

    def fork(self, purpose: object) -> "Draws":
        return replace(self, stream=key_of(f"{self.stream}/{purpose}"))

    def __getitem__(self, rows: torch.Tensor | slice) -> "Draws":
        return replace(self, keys=self.keys[rows])

    def for_slices(self, count: int) -> "Draws":
        """Draws for `count` parts of each sample, one after another, each part independent of the others."""
        parts = torch.arange(count, device=self.keys.device) * _APART
        return replace(self, keys=(self.keys[:, None] ^ parts).flatten())

    def uniform(self, *shape: int) -> torch.Tensor:
        """(n, *shape) float32 in [0, 1), on the batch's device."""
        return philox.uniform(self.keys, self.stream, math.prod(shape)).view(len(self.keys), *shape)

    def normal(self, *shape: int) -> torch.Tensor:
        """(n, *shape) standard normal float32, on the batch's device."""
        return philox.normal(self.keys, self.stream, math.prod(shape)).view(len(self.keys), *shape)
