"""The attacks, by name."""

from collections.abc import Callable
from dataclasses import dataclass

from assay.attacks import apgd, auto, autoattack, fgsm, pgd, square
from assay.attacks.arena import Arena, AttackOptions
from assay.attacks.threat import L_2, L_INFINITY, Threat
from assay.perturb.base import Distortion


@dataclass(frozen=True, kw_only=True)
class Search:
    """A way to attack, in any norm.

    Attributes:
        run: Goes through the arena's budgets, trying inputs in each.
        effort: Says what it spends on each budget.
        needs_gradients: Whether a model that gives none is refused.
        has_square: Whether it also searches without gradients, so that masking them does not void its result.
    """

    run: Callable[[Arena, AttackOptions], None]
    effort: Callable[[AttackOptions], str]
    needs_gradients: bool = True
    has_square: bool = False


@dataclass(frozen=True, kw_only=True)
class Attack(Distortion):
    search: Search
    threat: Threat
    targeted: bool

    @property
    def worst_case(self) -> str:
        """The name of the series that holds the worst case of all attacks in this norm."""
        return f"worst_case{self.threat.suffix}"

    def describe(self, options: AttackOptions) -> str:
        return f"{self.threat.name}, {'targeted' if self.targeted else 'untargeted'}, {self.search.effort(options)}"


_SEARCHES = {
    "fgsm": Search(run=fgsm.fgsm, effort=lambda options: "one step"),
    "pgd": Search(run=pgd.pgd, effort=lambda options: f"{options.steps or pgd.STEPS} steps"),
    "apgd": Search(run=apgd.apgd, effort=lambda options: f"{options.steps or apgd.STEPS} steps"),
    "square": Search(
        run=square.square,
        effort=lambda options: f"{options.queries or square.QUERIES:,} queries",
        needs_gradients=False,
        has_square=True,
    ),
    "auto": Search(run=auto.auto, effort=lambda options: "adaptive effort", needs_gradients=False, has_square=True),
    "autoattack": Search(run=autoattack.autoattack, effort=lambda options: "its authors' ensemble", has_square=True),
}
_FORMS = (
    *((name, L_INFINITY, False) for name in _SEARCHES),
    *((name, L_INFINITY, True) for name in ("fgsm", "pgd", "apgd", "square")),
    *((name, L_2, False) for name in ("pgd", "apgd", "square", "auto", "autoattack")),
)

ATTACKS = {
    attack.name: attack
    for attack in (
        Attack(
            name=name + "_targeted" * targeted + threat.suffix,
            unit=threat.unit,
            severities=threat.budgets,
            limits=(0, threat.largest_budget),
            search=_SEARCHES[name],
            threat=threat,
            targeted=targeted,
        )
        for name, threat, targeted in _FORMS
    )
}
