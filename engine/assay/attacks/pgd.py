"""Projected gradient descent (Madry et al., 2018)."""

import torch

from assay.attacks.arena import Arena, AttackOptions, where


def pgd(arena: Arena, options: AttackOptions) -> None:
    """Signed gradient steps that shrink as 2 budget / k: the first crosses the ball, and the later ones refine."""
    steps, direction = options.steps or 10, arena.random_direction()
    for budget in arena.budgets():
        images = best = arena.project(arena.clean + budget * direction)
        highest = torch.full((len(images),), -torch.inf, device=images.device)
        for step in range(1, steps + 2):
            loss, signs = arena.climb(images) if step <= steps else (arena.query(images), None)
            best, highest = where(loss > highest, images, best), torch.fmax(loss, highest)
            if signs is None or arena.over:
                break
            images = arena.project(images.add(signs, alpha=2 * budget / step))
        direction = (best - arena.clean) / budget
