"""The Square attack (Andriushchenko et al., 2020): random search, with no gradients."""

import bisect
import math

import torch

from assay.attacks.arena import Arena, AttackOptions, where

_HALVINGS = (10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000)
"""The queries, of 10,000, at which the window's area halves."""

_FIRST_SHARE = 0.3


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


def square(arena: Arena, options: AttackOptions) -> None:
    """Start from vertical stripes. Each query sets a window to a random corner of the ball, kept if it helps."""
    queries, (count, channels, *_), shape = options.queries or 1000, arena.clean.shape, arena.clean.shape[2:]
    per_channel = (count, channels, *[1] * len(shape))
    stripes = arena.draws.uniform(channels, *[1] * (len(shape) - 1), shape[-1])
    signs = torch.where(stripes < 0.5, -1.0, 1.0).expand_as(arena.clean)
    for budget in arena.budgets():
        highest = arena.query(arena.clean + budget * signs)
        for query in range(1, queries):
            if arena.over:
                break
            chance = arena.draws.fork((budget, query)).uniform(channels + len(shape))
            share = _FIRST_SHARE / 2 ** bisect.bisect(_HALVINGS, query * 10_000 / queries)
            window = _window(chance[:, channels:], shape, share)
            corner = torch.where(chance[:, :channels] < 0.5, -1.0, 1.0).view(per_channel)
            # A corner that the window has already would waste the query.
            corner = where((window & (signs != corner)).flatten(1).any(dim=1), corner, -corner)
            proposal = torch.where(window, corner, signs)
            loss = arena.query(arena.clean.add(proposal, alpha=budget))
            signs, highest = where(loss > highest, proposal, signs), torch.fmax(loss, highest)
