"""The fast gradient sign method (Goodfellow et al., 2015)."""

from assay.attacks.arena import Arena, AttackOptions


def fgsm(arena: Arena, options: AttackOptions) -> None:
    """One step of the whole budget along the clean image's gradient, which serves every budget."""
    trials = None
    for budget in arena.budgets():
        if trials is None:
            arena.climb(trials := arena.trials())
        trials.images = arena.threat.farthest(trials.direction, trials.clean, budget)
        arena.query(trials)
