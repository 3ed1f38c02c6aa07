"""The attacks, by name."""

from collections.abc import Callable
from dataclasses import dataclass

from assay.attacks.apgd import apgd
from assay.attacks.arena import Arena, AttackOptions
from assay.attacks.fgsm import fgsm
from assay.attacks.pgd import pgd
from assay.attacks.square import square
from assay.perturb.base import Distortion


@dataclass(frozen=True, kw_only=True)
class Attack(Distortion):
    """`search` goes through the arena's budgets, trying inputs in each."""

    search: Callable[[Arena, AttackOptions], None]
    targeted: bool
    needs_gradients: bool
    worst_case: str = "worst_case"
    """The name of what all attacks in its norm come to together."""


ATTACKS = {
    name: Attack(
        name=name,
        unit="budget on [0, 1] pixels",
        severities=tuple(levels / 255 for levels in (0.5, 1, 2, 4, 8)),
        limits=(0, 0.5),
        search=search,
        targeted=targeted,
        needs_gradients=search is not square,
    )
    for search in (fgsm, pgd, apgd, square)
    for name, targeted in ((search.__name__, False), (f"{search.__name__}_targeted", True))
}
