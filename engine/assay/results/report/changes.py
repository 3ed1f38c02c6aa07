"""A diff in words and short tables, shared by the terminal and the report."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from assay.core.formatting import MISSING, count, percent
from assay.metrics.names import lower_is_better, split_metric
from assay.results.contents import Contents
from assay.results.report import facts, strengths, wording

_TITLES = {
    "fid": "FID",
    "kid": "KID",
    "mpc": "under perturbation (mPC)",
    "rpc": "share of clean kept (rPC)",
    "balanced": "the balanced score",
    "L": "combined score (L)",
}
_CLASS_FIGURES = ("recall", "dice", "ap", "detection_f1")
"""What classes are judged by if the headline metric has no figure for each: the first that the runs have."""


def title(metric: str) -> str:
    return _TITLES.get(metric) or wording.title(metric)


def number(value: Any, sign: str = "") -> str:
    """To three decimals, or two significant digits if that shows more."""
    if pd.isna(value):
        return MISSING
    if abs(value) >= 1000 or (abs(value) > 1 and float(value).is_integer()):
        return f"{value:{sign},.0f}"
    value = round(value, 12) + 0.0
    return f"{value:{sign}.2g}" if 0 < abs(value) < 0.001 else f"{value:{sign}.3f}"


def with_interval(value: Any, low: Any, high: Any, sign: str = "") -> str:
    return number(value, sign) + f" ({number(low, sign)} to {number(high, sign)})" * bool(pd.notna(low + value))


def by_model(result: Contents) -> Iterator[tuple[str | None, dict[str, pd.DataFrame]]]:
    """The tables and pictures of each model that the runs share. The name is None if there is only one."""
    tables = {"totals": result.table, **result.tables, "pictures": result.pictures}
    if "model" not in result.table:
        yield None, tables
    for model in result.table["model"].unique() if "model" in result.table else ():
        yield model, {name: own[own["model"] == model] if len(own) else own for name, own in tables.items()}


def is_identical(tables: Mapping[str, pd.DataFrame]) -> bool:
    """Only runs with the very same outputs have intervals of no width."""
    bounds = tables["totals"][["low", "high"]].dropna().to_numpy()
    return bool(len(bounds)) and not bounds.any()


def _movement(row: Mapping[str, Any], settings: Mapping[str, Any]) -> str:
    """As in "falls from 80.0% to 75.0%, a change of -5.0 points (95% interval -7.0 to -3.0)"."""
    is_share = "task" in settings and settings["job"] != "profile" and row["metric"] != "hd95"
    before, after = (percent(row[side]) if is_share else number(row[side]) for side in ("baseline", "candidate"))
    change, low, high = (
        f"{100 * row[own] + 0.0:+.{1 + (0 < abs(row[own]) < 0.001)}f}" if is_share else number(row[own], "+")
        for own in ("change", "low", "high")
    )
    bounds = f" (95% interval {low} to {high})" * bool(pd.notna(row["low"]))
    if row["change"] == 0:
        return f"is {before} in both" + f", a change of 0{' points' * is_share}{bounds}" * bool(bounds)
    verb = "rises" if row["change"] > 0 else "falls"
    return f"{verb} from {before} to {after}, a change of {change}{' points' * is_share}{bounds}"


def _judged(row: Mapping[str, Any], subject: str, settings: Mapping[str, Any]) -> str:
    if pd.isna(row["change"]):
        return f"there is no change in {subject} to give: see the notes."
    if not row["outcome"]:
        direction = f" {'Lower' if lower_is_better(row['metric']) else 'Higher'} is better." * bool(row["change"])
        return f"{subject} {_movement(row, settings)}.{direction} It has no interval, so chance is not ruled out."
    opening = "no difference can be shown" if row["outcome"] == "tie" else f"the candidate is {row['outcome']}"
    return f"{opening}: {subject} {_movement(row, settings)}."


def _tally(rows: pd.DataFrame, noun: str) -> str:
    """Among many intervals, some leave out 0 by chance."""
    judged = rows[rows["outcome"] != ""]
    worse, better = (int((judged["outcome"] == own).sum()) for own in ("worse", "better"))
    if len(judged) < 2:
        return ""
    if not worse + better:
        return f"None of the {count(len(judged), noun)} shows a difference."
    text = f"Of {count(len(judged), noun)}, it is worse in {worse or 'none'} and better in {better or 'none'}"
    return f"{text}; chance alone would mark about 1 in 20."


def _worst(rows: pd.DataFrame) -> Mapping[str, Any] | None:
    worse = rows[rows["outcome"] == "worse"]
    return worse.loc[worse["change"].abs().idxmax()] if len(worse) else None


def class_rows(classes: pd.DataFrame, settings: Mapping[str, Any]) -> pd.DataFrame:
    """Each class's clean change in the one figure that the verdict goes by."""
    known = set(classes["figure"])
    figure = next((own for own in (split_metric(settings["metric"])[0], *_CLASS_FIGURES) if own in known), None)
    return classes[classes["figure"] == figure].dropna(subset="change")


def _details(tables: Mapping[str, pd.DataFrame], settings: Mapping[str, Any]) -> Iterator[str]:
    metric = title(settings["metric"])
    if "conditions" in tables:
        conditions = tables["conditions"][tables["conditions"]["perturbation"].isin(list(settings["perturbations"]))]
        yield _tally(conditions, "condition")
        if len(conditions) > 1 and (row := _worst(conditions)) is not None:
            where = f"{row['perturbation']} {strengths.phrase(row['strength'], row['unit'])}"
            yield f"The greatest loss is under {where}, where {metric} {_movement(row, settings)}."
    if "classes" in tables and len(classes := class_rows(tables["classes"], settings)) > 1:
        tally = _tally(classes, "class")
        yield f"On clean data, {tally[0].lower()}{tally[1:]}" if tally and "conditions" in tables else tally
        if (row := _worst(classes)) is not None:
            yield f"The {title(row['metric'])} {_movement(row, settings)}."


def _verdict(tables: Mapping[str, pd.DataFrame], settings: Mapping[str, Any]) -> str:
    totals, metric = tables["totals"].set_index("metric", drop=False), title(settings["metric"])
    scope = f"On {wording.scope(settings)}, " if "task" in settings else ""
    if is_identical(tables):
        return wording.capital(f"{scope}nothing changed: the two runs have the very same outputs.")
    if settings["ranked_by"] not in totals.index:
        return wording.capital(f"{scope}there is no change in {metric} to give.")
    is_swept = settings["ranked_by"] == "mpc"
    subject = f"mean {metric} under perturbation" if is_swept else metric
    sentences = [wording.capital(scope + _judged(totals.loc[settings["ranked_by"]], subject, settings))]
    if is_swept and pd.notna(totals.at["clean", "change"]):
        sentences.append(f"On clean data, {_judged(totals.loc['clean'], metric, settings)}")
    for name in {"fid": ["kid"], "face_swap": ["identity", "expression", "occlusion", "pose"]}.get(settings["job"], ()):
        if name in totals.index and totals.at[name, "outcome"]:
            sentences.append(f"By {title(name)}, {_judged(totals.loc[name], 'it', settings)}")
    return " ".join(filter(None, [*sentences, *_details(tables, settings)]))


def verdicts(result: Contents) -> list[str]:
    """A paragraph for each model."""
    return [f"{model}: " * bool(model) + _verdict(tables, result.settings) for model, tables in by_model(result)]


def samples(tables: Mapping[str, pd.DataFrame], settings: Mapping[str, Any]) -> str:
    """How many samples changed on clean data."""
    counts = tables.get("counts", tables.get("conditions", pd.DataFrame()))
    if "samples_worse" not in counts or pd.isna((clean := counts.iloc[0])["samples_worse"]):
        return ""
    noun = "group" if settings.get("per_group") else wording.sample_noun(settings) if "task" in settings else "pair"
    return (
        f"{'On clean data, the' if 'conditions' in tables else 'The'} candidate does worse on "
        f"{count(int(clean['samples_worse']), noun)} and better on {clean['samples_better']:,}, "
        f"judged by {settings['sample_score']}."
    )


def shown(rows: pd.DataFrame, names: Mapping[str, Any]) -> pd.DataFrame:
    """`names` are the leading columns, which say what each row is."""
    cells = {side: list(map(number, rows[side])) for side in ("baseline", "candidate")}
    cells["change"] = [with_interval(own.change, own.low, own.high, "+") for own in rows.itertuples()]
    table = pd.DataFrame({name: list(own) for name, own in names.items()} | cells)
    return table.assign(outcome=rows["outcome"].tolist()) if rows["outcome"].any() else table


def totals(tables: Mapping[str, pd.DataFrame], settings: Mapping[str, Any], *, judged: bool) -> pd.DataFrame:
    """Those with an interval, and the one that the runs are ranked by; or else the others."""
    rows = tables["totals"].dropna(subset="change")
    rows = rows[rows["metric"] != settings["metric"]] if "conditions" in tables else rows
    rows = rows[((rows["outcome"] != "") | rows["metric"].isin([settings["ranked_by"], "clean"])) == judged]
    rows = rows.iloc[np.argsort(rows["metric"] != settings["metric"], kind="stable")]
    titles = [f"clean {title(settings['metric'])}" if own == "clean" else title(own) for own in rows["metric"]]
    return shown(rows, {"metric": titles})


def perturbations(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Each one's mean over its strengths."""
    return tables["perturbations"][tables["perturbations"]["figure"] == "mpc"]


def most_changed(rows: pd.DataFrame, most: int) -> pd.DataFrame:
    """Those whose change is beyond chance come first, and the losses before the gains."""
    order = np.lexsort((-rows["change"].abs(), rows["outcome"] != "better", rows["outcome"] != "worse"))
    return rows.iloc[order[:most]]


def stated(result: Contents) -> dict[str, str]:
    """What the two runs were done on, as their own reports say it."""
    settings = result.settings
    models = settings.get("model", {})
    runs: dict[str, str] = {}
    for side in ("baseline", "candidate"):
        names = dict.fromkeys(own for own in (settings[side], models.get(side)) if own not in (None, f"the {side}"))
        runs |= {side.capitalize(): ", a run of ".join(names)} if names else {}
    return runs | (facts.of(replace(result, job=settings["job"])) or {"Data": f"{settings['data']}."})


def blocks(result: Contents, most: int) -> Iterator[str | pd.DataFrame]:
    """For the terminal: paragraphs and tables."""
    for verdict, (_, tables) in zip(verdicts(result), by_model(result), strict=True):
        yield verdict
        if is_identical(tables):
            continue
        yield totals(tables, result.settings, judged=True)
        if not tables["totals"]["outcome"].any():
            yield totals(tables, result.settings, judged=False)
        if "perturbations" in tables:
            yield shown(rows := perturbations(tables), {"perturbation": rows["name"]})
        if "classes" in tables and len(rows := most_changed(class_rows(tables["classes"], result.settings), most)):
            yield shown(rows, {f"{title(rows['figure'].iloc[0])} of": rows["name"]})
        yield samples(tables, result.settings)
