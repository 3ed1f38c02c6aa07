"""The fast gradient sign method (Goodfellow et al., 2015)."""

from assay.attacks.arena import Arena, AttackOptions


def fgsm(arena: Arena, options: AttackOptions) -> None:
    """One step of the whole budget along the clean image's gradient, which serves every budget."""
    signs = None
    for budget in arena.budgets():
        if signs is None:
            _, signs = arena.climb(arena.clean)
        if not arena.over:
            arena.query(arena.clean + budget * signs)
