"""`auto`: an adaptive search that spends its passes where they can change the answer.

It works on pairs of a sample and a wrong class, in stages of growing length. A pair goes on to the next stage only if
the margin that it still lacks is a small share of what it has gained. That depends on no other sample, and not on the
scale of the logits.
"""

import math

import torch

from assay.attacks.apgd import apgd
from assay.attacks.arena import Arena, AttackOptions
from assay.attacks.losses import nearest_rivals, rival_margin
from assay.attacks.square import random_search, square, stripes
from assay.attacks.trials import Trials

_MOMENTUM, _RESTARTS = 0.25, 5
_PROBE_QUERIES, _PROBE_GAIN = 16, 0.02
"""A gradient is distrusted if this many random queries raise the margin by this share of what the gradient gained."""
_LEAST_DELIVERED = 0.1
"""It is also distrusted if it gained less than this share of what its slope at the clean image predicted."""


def _climb(arena: Arena, trials: Trials, steps: int, first_size: float = 2) -> None:
    """Gradient ascent with momentum. The step starts at `first_size` times the budget, and decays along a cosine."""
    trials.previous = trials.images
    for step in range(steps):
        arena.climb(trials, rival_margin)
        if not len(trials):
            return
        images, size = trials.images, arena.budget * first_size * (1 + math.cos(math.pi * step / steps)) / 2
        ahead = arena.project(images.add(trials.direction, alpha=size), trials)
        trials.images = torch.lerp(ahead, 2 * images - trials.previous, _MOMENTUM) if step else ahead
        trials.previous = images
    arena.query(trials, rival_margin)


def _promising(trials: Trials, share: float) -> Trials:
    """The trials whose missing margin is less than `share` times their gain so far, each at its best point."""
    kept = trials[-trials.highest < share * (trials.highest - trials.at_start)]
    return Trials(
        **{name: vars(kept)[name] for name in ("rows", "clean", "best", "highest", "rival", "at_start")},
        images=kept.best,
    )


def _pairs(arena: Arena, margins: torch.Tensor, rivals: torch.Tensor, among: torch.Tensor | None = None) -> Trials:
    """A trial for each survivor, aimed at the wrong class that `rivals` gives it."""
    trials = arena.trials(among)
    trials.rival = rivals[trials.rows]
    trials.at_start = margins[trials.rows, trials.rival]
    return trials


def _restarted(arena: Arena, pairs: Trials) -> Trials:
    """Each pair at the best point of several climbs from random corners, which share the model's batches."""
    trials, draws, shape = Trials.joined([pairs] * _RESTARTS), arena.draws[pairs.rows], pairs.clean.shape[1:]
    directions = torch.cat([arena.threat.random_direction(draws.fork(at), shape) for at in range(_RESTARTS)])
    trials.images = arena.threat.farthest(directions, trials.clean, arena.budget)
    _climb(arena, trials, 20)
    count = len(trials) // _RESTARTS  # A sample's trials are all dropped at once.
    return trials[
        trials.highest.view(_RESTARTS, count).argmax(dim=0) * count + torch.arange(count, device=trials.rows.device)
    ]


def _follow_gradients(arena: Arena, margins: torch.Tensor) -> None:
    parts = []
    for rivals in nearest_rivals(margins):  # One by one, so that a sample which falls at once costs no more.
        _climb(arena, trials := _pairs(arena, margins, rivals), 4)
        parts.append(_promising(trials, 0.5))
    _climb(arena, trials := Trials.joined(parts), 20)
    trials = _restarted(arena, _promising(trials, 0.15))
    _climb(arena, trials := _promising(trials, 0.1), 30)
    _climb(arena, _promising(trials, 0.04), 50, first_size=1)


def _with_useless_gradients(arena: Arena, margins: torch.Tensor) -> Trials:
    """The survivors whose gradient is missing, gains far less than it predicts, or is beaten by random search."""
    arena.climb(trials := _pairs(arena, margins, margins.argmax(dim=1)))
    trials.promised, trials.images = arena.budget * trials.slope, arena.best[trials.rows]
    arena.query(trials)
    trials.reached = trials.highest
    random_search(arena, trials, _PROBE_QUERIES)
    gained = trials.reached - trials.at_start
    is_beaten = trials.highest - trials.reached > _PROBE_GAIN * gained
    return trials[arena.no_gradient[trials.rows] | (gained < _LEAST_DELIVERED * trials.promised) | is_beaten]


def _search_blindly(arena: Arena, margins: torch.Tensor, trials: Trials) -> None:
    """Random search in stages of growing length. What the gradients gained before does not count as progress."""
    trials.at_start = trials.reached
    random_search(arena, trials, 60)
    trials = trials[arena.no_gradient[trials.rows] | (-trials.highest < 10 * (trials.highest - trials.at_start))]
    random_search(arena, trials, 1000)
    random_search(arena, trials := _promising(trials, 1), 4000)
    close = torch.zeros_like(arena.no_gradient).index_fill_(0, _promising(trials, 0.25).rows, True)
    for rivals in nearest_rivals(margins)[:3]:
        trials = _pairs(arena, margins, rivals, close)
        trials.images = stripes(arena, trials)
        arena.query(trials, rival_margin)
        random_search(arena, trials, 1000, rival_margin)


def auto(arena: Arena, options: AttackOptions) -> None:
    """Where no margin decides a sample, as for a segmenter or a random model, it is `apgd` or `square`."""
    if (margins := arena.victim.start.margins) is None or arena.is_random:
        (apgd if arena.victim.has_gradients else square)(arena, options)
        return
    for _ in arena.budgets():
        if arena.victim.has_gradients:
            _follow_gradients(arena, margins)
        _search_blindly(arena, margins, _with_useless_gradients(arena, margins))
