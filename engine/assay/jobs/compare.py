"""`Engine.compare`: several classifiers on one data set: quality against size, with paired intervals."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from assay.core.errors import InputError, listing
from assay.data.paths import short_name
from assay.jobs.sweep import plan_sweep
from assay.metrics.comparison import PARTS, Blend, pareto
from assay.metrics.intervals import bounds, difference_bounds, resample
from assay.metrics.measures import Measures
from assay.models.options import Model
from assay.models.parameters import layers
from assay.results import gates
from assay.results.contents import Identifier
from assay.results.result import Result
from assay.runner.collector import Collector
from assay.runner.conditions import Selection
from assay.runner.context import Context
from assay.runner.driver import run_jobs
from assay.runner.evaluation import Evaluation, Request
from assay.runner.job import Job
from assay.runner.options import RunOptions
from assay.runner.predictions import Predictions
from assay.runner.recheck import with_rechecks
from assay.runner.scoring import Scored, Scorer, float32_agreement, model_notes
from assay.runner.settings import Settings
from assay.runner.timing import latency
from assay.store.samples import JoinedSamples

_SHOWN = (*PARTS, "f1", "sensitivity", "specificity", "ece", "brier")
_OF_EACH_MODEL = (
    "model",
    "preprocessing",
    "outputs",
    "screening",
    "speedups",
    "model_input",
    "random_model",
    "constant_answer",
)
_SWEPT = ("mpc", "rpc", "robustness")


def _name(model: Model, *, whole: bool) -> str:
    """Its checkpoint's or its spec's name; if `whole`, both, with the checkpoint's folder."""
    spec = Path(model.module).name if isinstance(model.module, str | Path) else type(model.module).__name__
    if model.weights is None:
        return spec
    return f"{spec} ({short_name(Path(model.weights))})" if whole else Path(model.weights).stem


def _named(models: Mapping[str, Any] | Sequence[Any]) -> dict[str, Any]:
    """Models in a list are named by their specs and checkpoints."""
    if isinstance(models, Mapping):
        names, given = list(map(str, models)), list(models.values())
    elif isinstance(models, list | tuple):
        given = [model if isinstance(model, Model) else Model(model) for model in models]
        names = [_name(model, whole=False) for model in given]
        names = names if len(set(names)) == len(names) else [_name(model, whole=True) for model in given]
    else:
        raise InputError(f"Give the models as {{name: model}} or as a list, not as {type(models).__name__}.")
    if not names or len(set(names)) < len(names):
        raise InputError(f"Each model needs a name of its own, as {{name: model}} or NAME=MODEL; got {listing(names)}.")
    return dict(zip(names, given, strict=True))


@dataclass(frozen=True)
class _Entry:
    """One model's results. `swept` is there if there were perturbations."""

    name: str
    predictions: Predictions
    swept: Scored | None
    blend: Blend
    context: Context

    @cached_property
    def layers(self) -> pd.DataFrame | None:
        return layers(self.predictions.evaluation.network)

    @cached_property
    def measures(self) -> Measures:
        clean, measures = self.predictions.measures[0], Measures()
        count = np.nan if self.layers is None else self.layers["parameters"].sum()
        measures.add("parameters", count, "a plain callable's layers cannot be seen; pass the module")
        for name in _SHOWN:
            measures.add(name, clean.values.get(name, np.nan), clean.reasons.get(name, "the data has no labels"))
        for name, value in self.blend(np.array([measures.values[name] for name in PARTS])).items():
            measures.add(name, value, next((measures.reasons[part] for part in PARTS if part in measures.reasons), ""))
        for name in _SWEPT if self.swept else ():
            measures.add(name, self.swept.measures.values[name], self.swept.measures.reasons.get(name, ""))  # type: ignore[union-attr]
        if (metric := self.predictions.task.metric) not in measures.values:
            measures.add(metric, clean.values.get(metric, np.nan), clean.reasons.get(metric, ""))
            measures.add_interval(metric, self.predictions.intervals[0][0])
        for name, draws in self.draws.items():
            measures.add_interval(name, bounds(draws))
        measures.add("latency_ms", 1000 * latency(self.predictions.evaluation, self.predictions.samples[:1]))
        if (agreement := float32_agreement(self.predictions, self.context)) is not None:
            measures.add("float32_agreement", agreement)
        return measures

    @cached_property
    def draws(self) -> dict[str, np.ndarray]:
        """Every model gets the same draws, so their differences are paired."""
        predictions, task, evaluation = self.predictions, self.predictions.task, self.predictions.evaluation
        statistics = [task.statistic(name, predictions.records[0]) for name in PARTS]
        values = resample(statistics, predictions.units, evaluation.settings.seed)
        draws = dict(zip(PARTS, values, strict=True)) | {"L": self.blend(values)["L"]}
        return draws | ({"mpc": self.swept.draws["mpc"]} if self.swept else {})

    def notes(self) -> list[str]:
        own = [
            *self.predictions.analysis.notes,
            *(self.swept.notes if self.swept else ()),
        ]
        return own + model_notes(self.predictions.evaluation, self.measures.values.get("float32_agreement"))


def _notes(entries: Sequence[_Entry]) -> list[str]:
    """Each once, after the models that it is about."""
    about: dict[str, list[str]] = {}
    for entry in entries:
        for note in entry.notes():
            about.setdefault(note, []).append(entry.name)
    return [f"{listing(names)}: {note}" for note, names in about.items()]


def _differences(entries: Sequence[_Entry]) -> pd.DataFrame:
    rows = []
    for first, second in itertools.combinations(entries, 2):
        for metric in first.draws:
            difference = first.measures.values[metric] - second.measures.values[metric]
            draws = first.draws[metric] - second.draws[metric]
            low, high = difference_bounds(difference, draws, first.predictions.units)
            rows.append((first.name, second.name, metric, difference, low, high, not (low > 0 or high < 0)))
    return pd.DataFrame(rows, columns=["model", "other", "metric", "difference", "low", "high", "tie"])


def _table(entries: Sequence[_Entry], differences: pd.DataFrame) -> pd.DataFrame:
    table = pd.DataFrame([{"model": entry.name, **entry.measures.values} for entry in entries])
    table = table.assign(**{name: np.nan for name in ("L_low", "L_high") if name not in table})
    ranks = table["L"].rank(ascending=False, method="min", na_option="bottom").astype(int)
    best, ties = table["model"][ranks.idxmin()], differences[differences["tie"] & (differences["metric"] == "L")]
    tied = {best, *ties.loc[ties["model"] == best, "other"], *ties.loc[ties["other"] == best, "model"]}
    front = pareto(table["parameters"].to_numpy(float), table["L"].to_numpy())
    return table.assign(pareto=front, rank=ranks, ties_best=table["model"].isin(tied) & table["L"].notna())


def _tables(entries: Sequence[_Entry]) -> dict[str, pd.DataFrame]:
    """The models' own tables, one below the other; a confusion matrix each."""
    stacks: dict[str, list[pd.DataFrame]] = {}
    apart = {}
    for entry in entries:
        own = entry.predictions.tables() | {"layers": entry.layers}
        own |= {"conditions": entry.swept.table, **entry.swept.tables} if entry.swept else {}
        for name, table in own.items():
            if name in ("confusion", "skipped"):
                apart[name if name == "skipped" else f"confusion/{entry.name}"] = table
            elif table is not None:
                stacks.setdefault(name, []).append(table.assign(model=entry.name)[["model", *table.columns]])
    return {name: pd.concat(tables, ignore_index=True) for name, tables in stacks.items()} | apart


def _check_alike(predicted: Mapping[str, Predictions]) -> None:
    first = next(iter(predicted.values()))
    if any(not np.array_equal(predictions.samples, first.samples) for predictions in predicted.values()):
        raise InputError("Some files can be read at one model's size and not at another's. Remove them.")
    if "data has no labels" in first.measures[0].reasons.get("accuracy", ""):
        raise InputError("Comparing classifiers needs labels, and the data has none.")
    positives = {name: predictions.task.describe().get("positive") for name, predictions in predicted.items()}
    if len({positive for positive in positives.values() if not str(positive).isdecimal()}) > 1:
        raise InputError(f"The models' positive classes differ: {positives}. Choose one with --positive.")


def _result(entries: Sequence[_Entry], blend: Blend, identify: Identifier) -> Result:
    differences, totals, first = _differences(entries), Measures(), entries[0].predictions
    for entry in entries:
        for name, value in entry.measures.values.items():
            totals.add(f"{name}/{entry.name}", value, entry.measures.reasons.get(name, ""))
    notes = [*first.data_notes(), *_notes(entries)]
    if blend.k > blend.greatest_safe_k:
        notes.append(f"With k above {blend.greatest_safe_k:.3f}, a better metric can lower L.")
    described = {entry.name: entry.predictions.describe() for entry in entries}
    settings: dict[str, Any] = described[entries[0].name] | {
        "title": f"{len(entries)} classifiers on {first.evaluation.source.shown_name}",
        **{key: {name: own[key] for name, own in described.items()} for key in _OF_EACH_MODEL},
        "intervals": f"paired bootstrap over {'samples' if first.evaluation.source.groups is None else 'groups'}",
        "metric_weights": dict(zip(PARTS, blend.weights, strict=True)),
        "k": blend.k,
    }
    settings |= {key: None for key in _OF_EACH_MODEL if not any(settings[key].values())}
    return Result(
        job="compare",
        metrics=totals.public(),
        undefined=totals.reasons,
        table=_table(entries, differences),
        tables={"differences": differences} | _tables(entries),
        notes=notes,
        settings=settings,
        identify=identify,
        environment=first.evaluation.settings.environment(),
        sample_store=JoinedSamples([entry.predictions.sample_store(model=entry.name) for entry in entries]),
    )


def _identity(models: Mapping[str, Identifier], blend: Blend) -> dict[str, Any]:
    own = {name: identify() for name, identify in models.items()}
    first, run_id = next(iter(own.values())), max((each["run_id"] for each in own.values()), key=bool)
    shared = {"job": "compare", "models": list(own), "metric_weights": blend.weights, "k": blend.k}
    by_model = {key: {name: each[key] for name, each in own.items()} for key in first}
    return by_model | shared | {"data": first["data"], "run_id": run_id}


class _Comparison(Job):
    """`request` stands for every model. With perturbations comes the scorer of their sweeps."""

    name = "compare"

    def __init__(
        self, models: Mapping[str, Any], request: Request, score: Scorer | None, blend: Blend, context: Context
    ) -> None:
        self.folder, self._score, self._blend, self._context = request.folder, score, blend, context
        self._collectors = {
            name: Collector(Evaluation(replace(request, model=model), context)) for name, model in models.items()
        }
        self.workloads = with_rechecks(list(self._collectors.values()))
        evaluations = [collector.evaluation for collector in self._collectors.values()]
        for name in context.settings.expected:
            gates.check_model(name, list(models))
        if len(kinds := {each.network.task for each in evaluations}) > 1 or not evaluations[0].task.comparable:
            raise InputError(
                f"compare takes classifiers of one kind, not {listing(kinds)}. Use sweeps and assay report."
            )

    def identifier(self) -> Identifier:
        own = {name: collector.evaluation.identifier() for name, collector in self._collectors.items()}
        return partial(_identity, own, self._blend)

    def result(self, identify: Identifier) -> Result:
        predicted = {name: Predictions(own.evaluation, own.records()) for name, own in self._collectors.items()}
        _check_alike(predicted)
        entries = [
            _Entry(name, own, self._score(own) if self._score else None, self._blend, self._context)
            for name, own in predicted.items()
        ]
        return _result(entries, self._blend, identify)


def compare(
    models: Mapping[str, Any] | Sequence[Any],
    data: Any,
    selection: Selection | None,
    options: RunOptions,
    blend: Blend,
    folder: Path | None,
    settings: Settings,
) -> Result:
    def open_job(context: Context) -> list[_Comparison]:
        context.check_folders(folder)
        if selection is None:
            request, score = Request.of("compare", None, data, options, None), None
        else:
            request, score = plan_sweep(None, data, selection, options, settings)
        return [_Comparison(_named(models), replace(request, job="compare", folder=folder), score, blend, context)]

    return run_jobs(open_job, settings)[0]
