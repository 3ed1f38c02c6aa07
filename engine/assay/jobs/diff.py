"""`Engine.diff`: what changed between two finished runs on the same samples. No model, and no torch."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from assay.core.errors import InputError, listing, unknown
from assay.core.hashing import digest
from assay.data.paths import printable
from assay.metrics.measures import Measures
from assay.metrics.names import split_metric
from assay.metrics.proportions import LEAST_UNITS
from assay.pairing.changes import Change, Pairing
from assay.pairing.runs import Run, runs_of
from assay.pairing.samples import ChangedSamples
from assay.pairing.terms import Terms
from assay.results.environment import environment
from assay.results.result import Result, load
from assay.runner.settings import Settings
from assay.store.files import as_json
from assay.store.lock import check_usable
from assay.store.samples import ListedSamples

METHOD = 1
"""Goes up whenever the same runs would give other numbers."""

_SIDES = ("baseline", "candidate")
_OF_PERTURBATIONS = ("mpc", "flatness", "extreme", "ce")
_SHARED = (
    *("split", "samples", "samples_in_data", "groups", "task", "per_group", "unlabelled", "positive"),
    *("perturbations", "attacks", "perturb_at", "seed"),
)
_OWN = ("model", "preprocessing", "threshold", "dtype", "loader", "device")
_UNPAIRED = (
    "At least one run was saved without its outcome for each sample, so the intervals come from each run's own and are "
    "wider than paired ones. Running it again gives paired intervals and the samples that changed."
)


def _opened(given: Any, side: str) -> Result:
    if not isinstance(given, Result | str | os.PathLike):
        raise InputError(f"The {side} must be a run folder or a Result, not {type(given).__name__}.")
    result = given if isinstance(given, Result) else load(Path(given))
    if not runs_of(result):
        raise InputError(f"The {side} is a {'diff' if result.job == 'diff' else 'leaderboard'}, not a run of a job.")
    return result


def _partners(baseline: Sequence[Run], candidate: Sequence[Run]) -> list[tuple[Run, Run]]:
    """Where a run holds several models, those of the same name are paired."""
    if len(baseline) == len(candidate) == 1:
        return [(baseline[0], candidate[0])]
    if not (pairs := [(first, second) for first in baseline for second in candidate if first.name == second.name]):
        before, after = (listing([run.name for run in runs]) for runs in (baseline, candidate))
        raise InputError(
            f"These runs have no model of the same name: the baseline has {before}; the candidate {after}."
        )
    return pairs


def _labels(results: Sequence[Result], pairs: Sequence[tuple[Run, Run]]) -> list[str]:
    """The ends of the folders' paths, as far back as it takes to tell them apart; or else the models' names."""
    paths, (first, second) = [own.folder.resolve().parts for own in results if own.folder], pairs[0]
    if len(paths) < len(results):
        # Saved predictions are named after their folder, which a run that is not pseudonymised may show.
        is_withheld = first.kind != "model" and (first.is_private or second.is_private)
        return (
            [f"the {side}" for side in _SIDES]
            if is_withheld or first.name == second.name
            else [first.name, second.name]
        )
    depth = next((own for own in range(1, 4) if paths[0][-own:] != paths[1][-own:]), 1)
    return [printable("/".join(parts[-depth:])) for parts in paths]


@dataclass(frozen=True)
class _Pair:
    """One model's two runs. `model` is its name, if there are several."""

    baseline: Run
    candidate: Run
    model: str | None
    asked: Sequence[str]

    @property
    def _suffix(self) -> str:
        return "_change" if self.model is None else f"/{self.model}_change"

    @cached_property
    def pairing(self) -> Pairing:
        asked = [name.removesuffix(self._suffix) for name in self.asked if name.endswith(self._suffix)]
        parts = self.candidate.settings.get("metric_weights", ())
        return Pairing([self.baseline, self.candidate], [*parts, *asked], in_full=True)

    @cached_property
    def changes(self) -> list[Change]:
        runs = self.baseline, self.candidate
        return [self.pairing.change(*runs, name) for name in self.pairing.metrics(*runs)]

    @cached_property
    def samples(self) -> ChangedSamples | None:
        return ChangedSamples(*sides) if (sides := list(self.pairing.sides.values())) else None

    def add_to(self, measures: Measures) -> None:
        for own in self.changes:
            reason = ""
            if own.change != own.change:
                side, run = (_SIDES[0], self.baseline) if own.baseline != own.baseline else (_SIDES[1], self.candidate)
                reason = f"the {side} has no value" + (
                    f", since {why}" if (why := run.why_undefined(own.metric)) else ""
                )
            measures.add(own.metric + self._suffix, own.change, reason)
            if own.low == own.low:
                measures.add(f"{own.metric}{self._suffix}_low", own.low)
                measures.add(f"{own.metric}{self._suffix}_high", own.high)

    def tables(self) -> dict[str, pd.DataFrame]:
        """The ``totals``, and whichever of ``conditions``, ``perturbations`` and ``classes`` the runs have."""
        run, rest = self.candidate, pd.DataFrame(self.changes).assign(outcome=[own.outcome for own in self.changes])
        tables, counts = {}, self.samples.counts() if self.samples else pd.DataFrame()
        if run.is_swept:
            named = run.conditions[["perturbation", "severity", "strength", "metric"]].join(counts)
            named["unit"] = named["perturbation"].map(run.curves.set_index("perturbation")["unit"])
            tables["conditions"] = named.merge(rest, on="metric")
            rest = rest[~rest["metric"].isin(named["metric"][1:])]
        elif len(counts):
            tables["counts"] = counts
        figures, names = zip(*map(split_metric, rest["metric"]), strict=True)
        parts = pd.DataFrame({"name": names, "figure": figures}, rest.index).join(rest)
        is_total, is_curve = parts["name"].isna(), parts["figure"].isin(_OF_PERTURBATIONS)
        tables["totals"] = rest[is_total | (rest["metric"] == run.metric)]
        tables["perturbations"], tables["classes"] = parts[~is_total & is_curve], parts[~is_total & ~is_curve]
        return {name: self.named(table) for name, table in tables.items() if len(table)}

    def named(self, table: pd.DataFrame) -> pd.DataFrame:
        return table if self.model is None else table.assign(model=self.model)[["model", *table.columns]]

    def listed(self) -> Iterator[pa.Table]:
        for names, table in self.samples.tables() if self.samples else ():
            for place, (name, value) in enumerate((({"model": self.model} if self.model else {}) | names).items(), 1):
                table = table.add_column(place, name, pa.repeat(value, len(table)))
            yield table

    def pictures(self, data: Any, settings: Settings) -> pd.DataFrame:
        if self.samples is None:
            return pd.DataFrame()
        given = None
        if data is not None:
            from assay.pairing.given_images import GivenImages

            given = GivenImages(data, self.candidate, self.samples.rows, self.samples.is_private, settings)
        return self.named(pd.DataFrame(self.samples.pictures(given)))


def _intervals(pair: _Pair) -> str:
    if not pair.pairing.sides:
        return "from each run's own interval, and so not paired"
    kind = "groups" if pair.candidate.settings.get("groups") else "samples"
    return (
        f"paired bootstrap over {kind}"
        if pair.pairing.units >= LEAST_UNITS
        else f"none with fewer than {LEAST_UNITS} {kind}"
    )


def _settings(pairs: Sequence[_Pair], labels: Sequence[str]) -> dict[str, Any]:
    """What the runs share comes from one that is pseudonymised, if either is."""
    first = pairs[0]
    runs = dict(zip(_SIDES, (first.baseline, first.candidate), strict=True))
    run, card = max(runs.values(), key=lambda own: own.is_private), first.samples and first.samples.candidate.card
    own = {name: {side: each.settings.get(name) for side, each in runs.items()} for name in _OWN if len(pairs) == 1}
    return {
        "title": f"{labels[1]} against {labels[0]}",
        **dict(zip(_SIDES, labels, strict=True)),
        "job": run.result.job,
        "data": run.data_name,
        **{name: run.settings[name] for name in _SHARED if name in run.settings},
        "metric": run.metric,
        "ranked_by": run.ranked_by,
        "intervals": _intervals(first),
        "sample_score": card and card.sample_score,
        "perturbed_metric": card.perturbed_metric(run.metric) if card and run.is_swept else None,
        **{name: values for name, values in own.items() if all(values.values())},
        "constant_answer": any(pair.candidate.settings.get("constant_answer") for pair in pairs) or None,
        "pseudonymised": run.is_private or None,
    }


def _notes(results: Sequence[Result], pairs: Sequence[_Pair]) -> Iterator[str]:
    first, paired = pairs[0], {run.name for pair in pairs for run in (pair.baseline, pair.candidate)}
    if first.samples is None and first.candidate.kind in ("model", "detections", "masks"):
        yield _UNPAIRED
    if alone := [run.name for result in results for run in runs_of(result) if run.name not in paired]:
        yield f"Only one of the runs has {listing(alone)}, so there is no change to give."
    for side, run in zip(_SIDES, (first.baseline, first.candidate), strict=True):
        if run.settings.get("constant_answer"):
            yield f"The {side} gives every clean image the same answer."
        if run.settings.get("random_model"):
            yield f"The {side} answers differently to the same input, so some samples change by chance alone."


def diff(baseline: Any, candidate: Any, data: Any, pictures: bool, out: Path | None, settings: Settings) -> Result:
    if out:
        check_usable(out)
    results = list(map(_opened, (baseline, candidate), _SIDES))
    first, second = map(runs_of, results)
    partners = _partners(first, second) if first[0].kind == second[0].kind else [(first[0], second[0])]
    if obstacles := [own for runs in partners for own in Terms(runs[0]).obstacles(Terms(runs[1]))]:
        lines = (f"  - {own}" for own in dict.fromkeys(obstacles))
        raise InputError("\n".join(["The baseline and the candidate cannot be paired. They differ in:", *lines]))
    asked = [re.sub(r"[._](low|high)$", "", name) for name in settings.expected]
    pairs = [_Pair(*runs, runs[1].name if len(partners) > 1 else None, asked) for runs in partners]
    measures = Measures()
    for pair in pairs:
        pair.add_to(measures)
    if absent := [name for name in asked if name not in measures.values]:
        raise unknown("metric to require", absent[0], measures.values)
    each = [pair.tables() for pair in pairs]
    tables = {name: pd.concat([own.get(name) for own in each], ignore_index=True) for own in each for name in own}
    shown = (
        pd.concat([pair.pictures(data, settings) for pair in pairs], ignore_index=True) if pictures else pd.DataFrame()
    )
    hashes = {side: digest([as_json(own.identity)]) for side, own in zip(_SIDES, results, strict=True)}
    result = Result(
        job="diff",
        format=results[0].format,
        metrics=measures.public(),
        undefined=measures.reasons,
        table=tables.pop("totals"),
        tables=tables,
        notes=list(_notes(results, pairs)),
        settings=_settings(pairs, _labels(results, partners)),
        identify={"job": "diff", "method": METHOD, **hashes}.copy,
        environment=environment(),
        sample_store=ListedSamples([table for pair in pairs for table in pair.listed()]),
        draw_pictures=shown.copy,
    )
    if out:
        result.save(out)
    return result
