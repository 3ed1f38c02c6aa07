"""A sweep's conditions: from the user's selection to a series of strengths for each name."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from assay.attacks.catalogue import Attack
from assay.core.errors import InputError, unknown
from assay.perturb.base import Distortion
from assay.perturb.geometry import Motion
from assay.runner.attack_series import AttackSeries
from assay.runner.catalogue import SUITES
from assay.runner.step import MotionSeries, PerturbationSeries, Series

Selection = str | Mapping[str, Any] | Sequence["str | Mapping[str, Any]"]
"""A name or suite, perhaps with severities as in ``fog@1,5``; ``{name: strengths}``; or a list of those."""


def _series(distortion: Distortion, strengths: Any) -> Series:
    kind: Any = {Attack: AttackSeries, Motion: MotionSeries}.get(type(distortion), PerturbationSeries)
    if strengths is None:
        return kind(distortion, tuple(map(float, distortion.severities)))
    strengths = strengths.tolist() if hasattr(strengths, "tolist") else strengths
    given = list(strengths) if isinstance(strengths, Iterable) and not isinstance(strengths, str) else [strengths]
    if not given:
        raise InputError(f"{distortion.name} was given no strengths.")
    values = {float(distortion.checked(strength)) for strength in given}
    return kind(distortion, tuple(sorted(values, reverse=distortion.severities[0] > distortion.severities[-1])))


def _parsed(text: str) -> tuple[str, list[int] | None]:
    """A name, and the severities after its ``@`` if it has any."""
    name, at, levels = str(text).partition("@")
    if at and not re.fullmatch(r"\s*\d+\s*(,\s*\d+\s*)*", levels):
        raise InputError(f"Severities are whole numbers, as in fog@3 or fog@1,5; not {text!r}.")
    return name.strip(), list(map(int, levels.split(","))) if at else None


def _at(series: Series, severities: Iterable[int]) -> Series:
    """The series at only some of its severities, which keep their numbers."""
    own = replace(series.distortion, severities=series.strengths)
    return replace(series, strengths=tuple(map(own.at, sorted(severities))), ladder=series.strengths)


def select(selection: Selection, known: Mapping[str, Distortion], volumes: Callable[[], bool]) -> list[Series]:
    """Resolve a selection among `known`. Stated strengths replace those of the first suite that brings a name.

    A name that comes several times gets all the severities that it is given. A suite leaves out what only volumes can
    take, unless the data holds `volumes`.
    """
    stated: dict[str, Any] = {}
    usual: dict[str, Any] = {}
    chosen: dict[str, set[int]] = defaultdict(set)
    for item in [selection] if isinstance(selection, str | Mapping) else selection:
        if not isinstance(item, str | Mapping):
            raise InputError(f"Choose perturbations by name, or as {{name: strengths}}; not {item!r}.")
        for text, strengths in (item if isinstance(item, Mapping) else {item: None}).items():
            name, severities = _parsed(text)
            if name in SUITES and strengths is not None:
                raise InputError(f"{name} is a suite: give strengths to its members, each in its own unit.")
            if severities and strengths is not None:
                raise InputError(f"{name} takes either severities or strengths, not both.")
            for member, own in SUITES.get(name, {name: None}).items():
                if member not in known:
                    raise unknown("perturbation", member, [*known, *SUITES])
                if name in SUITES and not getattr(known[member], "images", True) and not volumes():
                    continue
                usual.setdefault(member, own)
                if strengths is not None and stated.get(member) is not None:
                    raise InputError(f"{member} was given strengths twice. Put them in one list.")
                stated[member] = stated.get(member) if strengths is None else strengths
                chosen[member].update(severities or range(1, 1 + len(usual[member] or known[member].severities)))
    if not stated:
        raise InputError("Name at least one perturbation.")
    return [
        _at(_series(known[name], usual[name]), chosen[name]) if strengths is None else _series(known[name], strengths)
        for name, strengths in stated.items()
    ]


def conditions(plan: Sequence[Series]) -> pd.DataFrame:
    """A row per condition, clean first."""
    rows = [(series.name, *level) for series in plan for level in zip(series.severities, series.strengths, strict=True)]
    return pd.DataFrame([("clean", 0, 0.0), *rows], columns=["perturbation", "severity", "strength"])
