"""Perturbations and suites by name, and a sweep's choice among them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from assay.errors import InputError, unknown
from assay.perturb import blur, noise
from assay.perturb.base import SEVERITY, Perturbation, Scale

PERTURBATIONS: dict[str, Perturbation] = {
    entry.name: entry for module in (noise, blur) for entry in module.PERTURBATIONS
}
SUITES: dict[str, tuple[str, ...]] = {"quick": ("gaussian_noise", "salt_and_pepper", "occlusion")}

Selection = str | Mapping[str, Any] | Sequence["str | Mapping[str, Any]"]
"""A name or suite, ``{name: strengths}``, or a list of either."""


@dataclass(frozen=True)
class Series:
    """One perturbation at its chosen strengths, mildest first."""

    scale: Scale
    strengths: tuple[float, ...]

    @property
    def name(self) -> str:
        return self.scale.name

    @property
    def severities(self) -> Sequence[int]:
        """Chosen strengths count from 1, unless they are severities themselves."""
        if self.scale.unit == SEVERITY:
            return [int(strength) for strength in self.strengths]
        return range(1, len(self.strengths) + 1)


def _series(scale: Scale, strengths: Any) -> Series:
    if strengths is None:
        return Series(scale, tuple(map(float, scale.severities)))
    given = list(strengths) if isinstance(strengths, Iterable) and not isinstance(strengths, str) else [strengths]
    if not given:
        raise InputError(f"{scale.name} was given no strengths.")
    values = {float(scale.checked(strength)) for strength in given}
    return Series(scale, tuple(sorted(values, reverse=scale.severities[0] > scale.severities[-1])))


def select(selection: Selection, known: Mapping[str, Scale]) -> list[Series]:
    """Resolve a selection among `known`. Stated strengths replace the defaults that a suite brings."""
    stated: dict[str, Any] = {}
    for item in [selection] if isinstance(selection, str | Mapping) else selection:
        for name, strengths in (item if isinstance(item, Mapping) else {item: None}).items():
            if name in SUITES and strengths is not None:
                raise InputError(f"{name} is a suite: give strengths to its members, each in its own unit.")
            for member in SUITES.get(name, (name,)):
                if member not in known:
                    raise unknown("perturbation", member, [*known, *SUITES])
                if strengths is not None and stated.get(member) is not None:
                    raise InputError(f"{member} was given strengths twice. Put them in one list.")
                stated[member] = stated.get(member) if strengths is None else strengths
    if not stated:
        raise InputError("Name at least one perturbation.")
    return [_series(known[name], strengths) for name, strengths in stated.items()]
