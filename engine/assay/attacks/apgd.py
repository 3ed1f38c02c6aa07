"""Auto-PGD (Croce and Hein, 2020)."""

import itertools
import math

import torch

from assay.attacks.arena import Arena, AttackOptions
from assay.attacks.losses import log_odds
from assay.attacks.pgd import climb_on, try_other_classes
from assay.attacks.threat import per_row
from assay.attacks.trials import Trials, where

STEPS = 100


def _checkpoints(steps: int) -> dict[int, int]:
    """The steps at which APGD reconsiders its step size, each with the number of steps since the last."""
    gaps = (max(22 - 3 * number, 6) for number in range(16))
    ends = sorted({0, *(math.ceil(percent * steps / 100) for percent in itertools.accumulate(gaps))})
    return {end: end - start for start, end in itertools.pairwise(ends)}


def _halve_where_stalled(trials: Trials, steps: int) -> None:
    """Trials that made too little progress in the last `steps` go back to their best point, at half the step size."""
    trials.halved = halved = (trials.rises < 0.75 * steps) | (~trials.halved & (trials.highest <= trials.at_checkpoint))
    trials.size, trials.images = where(halved, trials.size / 2, trials.size), where(halved, trials.best, trials.images)
    trials.direction = where(halved, trials.best_direction, trials.direction)
    trials.rises, trials.at_checkpoint = torch.zeros_like(trials.loss), trials.highest


def apgd(arena: Arena, options: AttackOptions) -> None:
    """Gradient ascent with momentum, and a step size for each sample that halves when its progress stalls."""
    steps = options.steps or STEPS
    checkpoints = _checkpoints(steps)
    for budget in arena.budgets():
        arena.climb(trials := arena.warm_trials(), log_odds)
        trials.previous, trials.best_direction, trials.at_checkpoint = trials.images, trials.direction, trials.highest
        trials.size, trials.rises = trials.clean.new_full(trials.loss.shape, 2 * budget), torch.zeros_like(trials.loss)
        trials.halved, trials.settled = trials.size > 0, trials.size < 0
        for step in range(1, steps + 1):
            if not len(trials):
                break
            images = trials.images
            ahead = arena.project(images + per_row(trials.size, images) * trials.direction, trials)
            if step > 1:
                ahead = images + 0.75 * (ahead - images) + 0.25 * (images - trials.previous)
            trials.previous, trials.images, trials.last = images, ahead, trials.loss
            climb_on(arena, trials, log_odds)
            trials.rises += trials.loss > trials.last
            trials.best_direction = where(trials.loss == trials.highest, trials.direction, trials.best_direction)
            if step in checkpoints:
                _halve_where_stalled(trials, checkpoints[step])
        try_other_classes(arena, trials)
