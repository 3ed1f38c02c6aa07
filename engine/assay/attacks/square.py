"""The Square attack (Andriushchenko et al., 2020): random search, with no gradients."""

import bisect
import math

import torch

from assay.attacks.arena import Arena, AttackOptions
from assay.attacks.losses import Loss, task_loss
from assay.attacks.threat import L_INFINITY, per_row
from assay.attacks.trials import Trials, where

QUERIES = 1000
_HALVINGS = (10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000)
"""The queries at which the window's area halves in a search of 10,000. Other searches scale them to their length."""

_FIRST_SHARE, _FIRST_PUSH = 0.3, 0.3
"""At the start, the window's share of the image; and in L2, the length of its change as a share of the budget."""


def _window(places: torch.Tensor, shape: torch.Size, share: float) -> torch.Tensor:
    """(n, 1, ...) masks of one square, or cube, each; `places` holds a uniform draw for each axis."""
    side = max(1, round((share * math.prod(shape)) ** (1 / len(shape))))
    inside = torch.ones((), dtype=torch.bool, device=places.device)
    for axis, size in enumerate(shape):
        length = min(side, size)
        offset = torch.arange(size, device=places.device) - (places[:, axis, None] * (size - length + 1)).long()
        along = ((offset >= 0) & (offset < length)).view(
            len(places), 1, *[1] * axis, size, *[1] * (len(shape) - axis - 1)
        )
        inside = inside & along
    return inside


def _proposal(arena: Arena, trials: Trials, window: torch.Tensor, signs: torch.Tensor, progress: float) -> torch.Tensor:
    """In L-infinity, the window is set to a corner of the ball. In L2 it is pushed, and the whole change rescaled."""
    clean, best, budget = trials.clean, trials.best, arena.budget
    if arena.threat is L_INFINITY:
        corner, opposite = (arena.project(clean + way * budget * signs, trials) for way in (1, -1))
        is_new = (window & (corner != best)).flatten(1).any(dim=1)  # Otherwise the query would be wasted.
        return torch.where(window, where(is_new, corner, opposite), best)
    push = window * signs / per_row(window.flatten(1).sum(dim=1) * clean.shape[1], clean).sqrt()
    return arena.threat.farthest((best - clean) / budget + _FIRST_PUSH * (1 - progress) * push, clean, budget)


def random_search(arena: Arena, trials: Trials, queries: int, loss: Loss = task_loss) -> None:
    """Each query changes one window of a trial's `best` image, and the change is kept if it helps."""
    channels, shape = trials.clean.shape[1], trials.clean.shape[2:]
    for query in range(queries):
        if not len(trials):
            return
        chance = arena.draws[trials.rows].fork((arena.budget, queries, query)).uniform(channels + len(shape))
        share = _FIRST_SHARE / 2 ** bisect.bisect(_HALVINGS, query * 10_000 / queries)
        signs = torch.where(chance[:, :channels] < 0.5, -1.0, 1.0).view(-1, channels, *[1] * len(shape))
        trials.images = _proposal(arena, trials, _window(chance[:, channels:], shape, share), signs, query / queries)
        arena.query(trials, loss)


def stripes(arena: Arena, trials: Trials) -> torch.Tensor:
    """The images under random vertical stripes, to which convolutional networks are sensitive."""
    channels, *middle, width = trials.clean.shape[1:]
    signs = torch.where(arena.draws[trials.rows].uniform(channels, *[1] * len(middle), width) < 0.5, -1.0, 1.0)
    return arena.threat.farthest(signs, trials.clean, arena.budget)


def square(arena: Arena, options: AttackOptions) -> None:
    """Each budget starts from the best change that the last one found, or else from stripes."""
    for budget in arena.budgets():
        trials = arena.trials()
        change = arena.best[trials.rows] - trials.clean
        warm = arena.threat.farthest(change / budget, trials.clean, budget)
        trials.images = where(change.flatten(1).any(dim=1), warm, stripes(arena, trials))
        arena.query(trials)
        random_search(arena, trials, (options.queries or QUERIES) - 1)
