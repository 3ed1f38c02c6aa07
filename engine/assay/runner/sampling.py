"""Using part of the data, in a seeded random order that keeps groups whole."""

import numpy as np
import torch

from assay.data.sources.base import Source
from assay.perturb.draws import Draws


def places(source: Source, seed: int) -> np.ndarray:
    """Each sample's place in a seeded random order. A group's samples share one."""
    chances = Draws.of(seed, "order", torch.from_numpy(source.keys)).uniform(2).double().numpy()
    chances = chances[:, 0] + chances[:, 1] * 2**-24
    if source.groups is not None:
        units = np.unique(source.groups, return_inverse=True)[1]
        by_key = np.argsort(source.keys, kind="stable")
        chances = chances[by_key[np.unique(units[by_key], return_index=True)[1]]][units]
    return np.unique(chances, return_inverse=True)[1]


def subset(source: Source, seed: int, count: int | None) -> np.ndarray:
    """The first `count` samples of that order, and the rest of the last one's group."""
    if count is None or count >= len(source):
        return np.arange(len(source))
    order = places(source, seed)
    return np.flatnonzero(order <= np.sort(order)[count - 1])
