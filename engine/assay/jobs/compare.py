"""`Engine.compare`: several models on one data set: quality against size, with paired intervals."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from assay.core.errors import InputError, listing
from assay.core.formatting import count
from assay.data.paths import short_name
from assay.jobs.sweep import plan_sweep
from assay.metrics.comparison import PARTS, Blend, pareto
from assay.metrics.intervals import bounds, resample
from assay.metrics.measures import Measures
from assay.metrics.proportions import LEAST_UNITS
from assay.models.options import Model
from assay.models.parameters import layers
from assay.pairing.changes import Pairing
from assay.pairing.runs import Run, runs_of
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
    "scale_factor",
    "confidence_cut",
)
_PAIRED = ("dice", "iou", "hd95", "ap", "ap50", "mask_ap", "detection_f1")
"""Of a segmenter's or a detector's metrics, those whose differences are given besides the headline's."""
_NOUNS = {"segmentation": "segmenter", "detection": "detector"}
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
    """One model's results. `swept` is there if there were perturbations, and `blend` if it is a classifier."""

    name: str
    predictions: Predictions
    swept: Scored | None
    blend: Blend | None
    context: Context

    @cached_property
    def layers(self) -> pd.DataFrame | None:
        return layers(self.predictions.evaluation.network)

    @cached_property
    def measures(self) -> Measures:
        clean, measures = self.predictions.measures[0], Measures()
        parameters = np.nan if self.layers is None else self.layers["parameters"].sum()
        measures.add("parameters", parameters, "a plain callable's layers cannot be seen; pass the module")
        for name in _SHOWN if self.blend else [own for own in clean.values if own != "non_finite"]:
            measures.add(name, clean.values.get(name, np.nan), clean.reasons.get(name, "the data has no labels"))
        for name, value in (
            self.blend(np.array([measures.values[name] for name in PARTS])).items() if self.blend else ()
        ):
            measures.add(name, value, next((measures.reasons[part] for part in PARTS if part in measures.reasons), ""))
        for name in _SWEPT if self.swept else ():
            measures.add(name, self.swept.measures.values[name], self.swept.measures.reasons.get(name, ""))  # type: ignore[union-attr]
        if (metric := self.predictions.task.metric) not in measures.values:
            measures.add(metric, clean.values.get(metric, np.nan), clean.reasons.get(metric, ""))
        measures.add_interval(metric, self.predictions.intervals[0][0])
        for name, draws in self._draws().items():
            measures.add_interval(name, bounds(draws))
        measures.add("latency_ms", 1000 * latency(self.predictions.evaluation, self.predictions.samples[:1]))
        if (agreement := float32_agreement(self.predictions, self.context)) is not None:
            measures.add("float32_agreement", agreement)
        return measures

    def _draws(self) -> dict[str, np.ndarray]:
        predictions, draws = self.predictions, {}
        if self.blend:
            statistics = [predictions.task.statistic(name, predictions.records[0]) for name in PARTS]
            values = resample(statistics, predictions.units, predictions.evaluation.settings.seed)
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


def _differences(runs: Sequence[Run], clean: Sequence[str]) -> pd.DataFrame:
    """The first model less the other, exactly as `diff` would give it for the two models' own runs."""
    pairing, rows = Pairing(runs, clean), []
    metrics = dict.fromkeys([*clean, runs[0].metric, *["mpc"] * runs[0].is_swept])
    for (first, second), metric in itertools.product(itertools.combinations(runs, 2), metrics):
        own = pairing.change(second, first, metric)
        rows.append((first.name, second.name, metric, own.change, own.low, own.high, own.outcome in ("tie", "")))
    return pd.DataFrame(rows, columns=["model", "other", "metric", "difference", "low", "high", "tie"])


def _ranked(table: pd.DataFrame, differences: pd.DataFrame, score: str) -> pd.DataFrame:
    table = table.assign(**{name: np.nan for name in (f"{score}_low", f"{score}_high") if name not in table})
    ranks = table[score].rank(ascending=False, method="min", na_option="bottom").astype(int)
    best, ties = table["model"][ranks.idxmin()], differences[differences["tie"] & (differences["metric"] == score)]
    tied = {best, *ties.loc[ties["model"] == best, "other"], *ties.loc[ties["other"] == best, "model"]}
    front = pareto(table["parameters"].to_numpy(float), table[score].to_numpy())
    return table.assign(pareto=front, rank=ranks, ties_best=table["model"].isin(tied) & table[score].notna())


def _tables(entries: Sequence[_Entry]) -> dict[str, pd.DataFrame]:
    """The models' own tables, one below the other; a confusion matrix each."""
    stacks: dict[str, list[pd.DataFrame]] = {}
    apart = {}
    for entry in entries:
        own = entry.predictions.tables() | {"layers": entry.layers}
        own |= {"conditions": entry.swept.table, **entry.swept.tables} if entry.swept else {}
        for name, table in own.items():
            if name.endswith("confusion") or name == "skipped":
                apart[name if name == "skipped" else f"{name}/{entry.name}"] = table
            elif table is not None:
                stacks.setdefault(name, []).append(table.assign(model=entry.name)[["model", *table.columns]])
    return {name: pd.concat(tables, ignore_index=True) for name, tables in stacks.items()} | apart


def _check_alike(predicted: Mapping[str, Predictions]) -> None:
    first = next(iter(predicted.values()))
    if any(not np.array_equal(predictions.samples, first.samples) for predictions in predicted.values()):
        raise InputError("Some files can be read at one model's size and not at another's. Remove them.")
    if not first.task.is_labelled:
        raise InputError("Comparing models needs labels, and the data has none.")
    positives = {name: predictions.task.describe().get("positive") for name, predictions in predicted.items()}
    if len({positive for positive in positives.values() if not str(positive).isdecimal()}) > 1:
        raise InputError(f"The models' positive classes differ: {positives}. Choose one with --positive.")


def _settings(entries: Sequence[_Entry], blend: Blend | None) -> dict[str, Any]:
    first, described = entries[0].predictions, {entry.name: entry.predictions.describe() for entry in entries}
    shared = described[entries[0].name]
    each = {key: {name: own.get(key) for name, own in described.items()} for key in _OF_EACH_MODEL}
    kind = "samples" if first.evaluation.source.groups is None else "groups"
    return {
        **shared,
        "title": f"{count(len(entries), _NOUNS.get(shared['task'], 'classifier'))} on {shared['data']}",
        **{key: own if any(own.values()) else None for key, own in each.items()},
        "intervals": f"paired bootstrap over {kind}" if first.units >= LEAST_UNITS else shared["intervals"],
        "ranked_by": "L" if blend else first.task.metric,
        **({"metric_weights": dict(zip(PARTS, blend.weights, strict=True)), "k": blend.k} if blend else {}),
    }


def _result(entries: Sequence[_Entry], blend: Blend | None, identify: Identifier) -> Result:
    totals, first = Measures(), entries[0].predictions
    for entry in entries:
        for name, value in entry.measures.values.items():
            totals.add(f"{name}/{entry.name}", value, entry.measures.reasons.get(name, ""))
    notes = [*first.data_notes(), *_notes(entries)]
    if blend and blend.k > blend.greatest_safe_k:
        notes.append(f"With k above {blend.greatest_safe_k:.3f}, a better metric can lower L.")
    result = Result(
        job="compare",
        metrics=totals.public(),
        undefined=totals.reasons,
        table=pd.DataFrame([{"model": entry.name, **entry.measures.values} for entry in entries]),
        tables=_tables(entries),
        notes=notes,
        settings=_settings(entries, blend),
        identify=identify,
        environment=first.evaluation.settings.environment(),
        sample_store=JoinedSamples([entry.predictions.sample_store(model=entry.name) for entry in entries]),
    )
    clean = [*PARTS, "L"] if blend else [name for name in _PAIRED if name in result.table]
    differences = _differences(runs_of(result), clean)
    result.table = _ranked(result.table, differences, result.settings["ranked_by"])
    result.tables = {"differences": differences} | result.tables
    return result


def _identity(models: Mapping[str, Identifier], blend: Blend | None) -> dict[str, Any]:
    own = {name: identify() for name, identify in models.items()}
    first, run_id = next(iter(own.values())), max((each["run_id"] for each in own.values()), key=bool)
    shared = {"job": "compare", "models": list(own)} | (
        {"metric_weights": blend.weights, "k": blend.k} if blend else {}
    )
    by_model = {key: {name: each[key] for name, each in own.items()} for key in first}
    return by_model | shared | {"data": first["data"], "run_id": run_id}


class _Comparison(Job):
    """`request` stands for every model. With perturbations comes the scorer of their sweeps."""

    name = "compare"

    def __init__(
        self, models: Mapping[str, Any], request: Request, score: Scorer | None, blend: Blend, context: Context
    ) -> None:
        self.folder, self._score, self._context = request.folder, score, context
        self._collectors = {
            name: Collector(Evaluation(replace(request, model=model), context)) for name, model in models.items()
        }
        self.workloads = with_rechecks(list(self._collectors.values()))
        evaluations = [collector.evaluation for collector in self._collectors.values()]
        for name in context.settings.expected:
            gates.check_model(name, list(models))
        if len({each.network.task for each in evaluations}) > 1:
            tasks = [f"{name} is for {own.evaluation.network.task}" for name, own in self._collectors.items()]
            raise InputError(f"compare takes models for one task, but {listing(tasks)}.")
        self._blend = blend if evaluations[0].task.is_classifier else None
        if not self._blend and blend != Blend.of(None, None):
            raise InputError("metric_weights and k apply only to classifiers. Other models are ranked by --metric.")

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
