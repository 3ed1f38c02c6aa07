"""Auto-PGD (Croce and Hein, 2020)."""

import itertools
import math

import torch

from assay.attacks.arena import Arena, AttackOptions, where


def _checkpoints(steps: int) -> dict[int, int]:
    """The steps at which APGD reconsiders its step size, each with the number of steps since the last."""
    gaps = (max(22 - 3 * number, 6) for number in range(16))
    ends = sorted({0, *(math.ceil(percent * steps / 100) for percent in itertools.accumulate(gaps))})
    return {end: end - start for start, end in itertools.pairwise(ends)}


def apgd(arena: Arena, options: AttackOptions) -> None:
    """Momentum, and a step size per sample that halves when progress stalls."""
    steps, direction = options.steps or 100, arena.random_direction()
    checkpoints = _checkpoints(steps)
    for budget in arena.budgets():
        images = previous = best = arena.project(arena.clean + budget * direction)
        loss, signs = arena.climb(images)
        highest, at_checkpoint, best_signs = loss, loss, signs
        size = images.new_full((len(images), *[1] * (images.ndim - 1)), 2 * budget)
        rises, halved = torch.zeros_like(loss), torch.ones_like(loss, dtype=torch.bool)
        for step in range(1, steps + 1):
            if arena.over:
                break
            ahead = arena.project(images + size * signs)
            if step > 1:
                ahead = arena.project(images + 0.75 * (ahead - images) + 0.25 * (images - previous))
            previous, images, last = images, ahead, loss
            loss, signs = arena.climb(images)
            rises += loss > last
            best, best_signs = where(loss > highest, images, best), where(loss > highest, signs, best_signs)
            highest = torch.fmax(loss, highest)
            if step in checkpoints:
                halved = (rises < 0.75 * checkpoints[step]) | (~halved & (highest <= at_checkpoint))
                size, images, signs = (
                    where(halved, size / 2, size),
                    where(halved, best, images),
                    where(halved, best_signs, signs),
                )
                rises, at_checkpoint = torch.zeros_like(loss), highest
        direction = (best - arena.clean) / budget
