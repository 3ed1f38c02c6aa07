"""Projected gradient descent (Madry et al., 2018)."""

import torch

from assay.attacks.arena import Arena, AttackOptions
from assay.attacks.losses import Loss, nearest_rivals, rival_margin, task_loss
from assay.attacks.trials import Trials

STEPS = 10


def climb_on(arena: Arena, trials: Trials, loss: Loss) -> None:
    """Call `Arena.climb` again, and mark as `settled` the trials whose gradient has kept all of its signs."""
    trials.signs = trials.direction.sign()
    arena.climb(trials, loss)
    trials.settled |= (trials.direction.sign() == trials.signs).flatten(1).all(dim=1) & ~arena.no_gradient[trials.rows]


def try_other_classes(arena: Arena, trials: Trials) -> None:
    """Take one full step towards each nearby wrong class, for the trials that have settled.

    There the model is locally linear, so the search has found the best input for only one class. For a linear model,
    the best of these steps is the exact worst case.
    """
    if (margins := arena.victim.start.margins) is None or margins.shape[1] == 2 or arena.is_random:
        return
    others = arena.trials(torch.zeros_like(arena.no_gradient).index_put_((trials.rows,), trials.settled))
    for rivals in nearest_rivals(margins) if len(others) else ():
        others.images, others.rival = others.clean, rivals[others.rows]
        arena.climb(others, rival_margin)
        others.images = arena.threat.farthest(others.direction, others.clean, arena.budget)
        arena.query(others, rival_margin)


def pgd(arena: Arena, options: AttackOptions) -> None:
    """Steps that shrink as 2 budget / k: the first crosses the ball, and the later ones refine."""
    steps = options.steps or STEPS
    for budget in arena.budgets():
        arena.climb(trials := arena.warm_trials())
        trials.settled = torch.zeros_like(trials.rows, dtype=torch.bool)
        for step in range(1, steps + 1):
            if not len(trials):
                break
            trials.images = trials.images.add(trials.direction, alpha=2 * budget / step)
            if step < steps:
                climb_on(arena, trials, task_loss)
            else:
                arena.query(trials)
        try_other_classes(arena, trials)
