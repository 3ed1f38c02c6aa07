"""What a result comes to, in a few plain sentences. The terminal and the report open with the same ones."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from assay.core.errors import listing
from assay.core.formatting import MISSING, count, decimal, percent
from assay.metrics.classification import FEW_CLASSES
from assay.results.contents import Contents
from assay.results.report import strengths, wording

_MOST_NAMED = 4
_LARGE_FALL = 0.2
"""A class that loses this much is named, even under a condition that the overall figure withstands."""

_STAGES = {
    "decode": "Decoding the images",
    "transfer": "Copying the images to the device",
    "model": "The model itself",
    "metrics": "Computing the metrics",
    "ranks": "Waiting for the other ranks",
}


def _paragraph(*sentences: str) -> str:
    return " ".join(filter(None, sentences))


def _with_interval(metrics: Mapping[str, Any], name: str) -> str:
    bounds = wording.interval(metrics.get(f"{name}_low"), metrics.get(f"{name}_high"))
    return percent(metrics[name]) + f" (95% interval {bounds})" * (bounds != MISSING)


def _few(names: list[str]) -> str:
    return wording.joined(names) if len(names) <= _MOST_NAMED else listing(names, _MOST_NAMED)


def _classes(names: Iterable[Any]) -> str:
    """A class that has only a number would read as a figure."""
    return _few([f"class {name}" if str(name).isdigit() else str(name) for name in names])


def _never_predicted(result: Contents) -> str:
    classes = result.tables.get("classes", pd.DataFrame())
    if "predicted" not in classes or (unused := classes.query("samples > 0 and predicted == 0")).empty:
        return ""
    if len(classes) > FEW_CLASSES and classes["samples"].median() < 10:  # With so few samples each, some always are.
        return ""
    return f"The model never predicts {_classes(unused['name'])} on clean data."


def _conditions(result: Contents) -> pd.DataFrame:
    """The perturbed rows that can be trusted, each with its `words`. An attack that got no gradients has no mean."""
    scores, attacks = result.tables["scores"].set_index("perturbation"), wording.attack_names(result)
    rows = result.table.iloc[1:].dropna(subset="value").join(scores[["unit", "mean"]], on="perturbation")
    rows = rows.assign(
        is_attack=rows["perturbation"].isin(attacks),
        is_combined=~rows["perturbation"].isin(list(result.settings["perturbations"])),
    )
    rows = rows[rows["mean"].notna() | ~rows["is_attack"]]
    words = [
        ("the attacks together" if row.is_combined else f"{'the attack ' * row.is_attack}{row.perturbation}")
        + f" {strengths.phrase(row.strength, row.unit)}"
        for row in rows.itertuples()
    ]
    return rows.assign(words=words)


def _opening(result: Contents) -> str:
    metrics, settings = result.metrics, result.settings
    metric, average = wording.title(settings["metric"]), percent(metrics["mpc"])
    if wording.is_unlabelled(settings):
        samples = wording.scope(settings, "unlabelled")
        if metrics["mpc"] is None:
            return f"On {samples}, there is no overall score: see the notes."
        kept = (
            f"{average} of the model's predictions stay the same under perturbation"
            if settings["metric"] == "agreement"
            else f"{metric} against the model's own clean answers averages {average} under perturbation"
        )
        return f"On {samples}, {kept}. Without labels, this shows whether it is steady, not whether it is right."
    if metrics["clean"] is None:
        outcome = "has no overall score" if metrics["mpc"] is None else f"averages {average} under perturbation"
        return f"On {wording.scope(settings)}, {metric} {outcome}. There is no clean figure: see the notes."
    clean = f"On {wording.scope(settings, 'clean')}, {metric} is {_with_interval(metrics, 'clean')}."
    if metrics["mpc"] is None:
        return f"{clean} Under perturbation it has no overall score: see the notes."
    return f"{clean} Under perturbation it averages {average}."


def _steadiness(result: Contents, rows: pd.DataFrame) -> str:
    settings, run = result.settings, rows[~rows["is_combined"]]
    if result.metrics["mpc"] is None or wording.baseline(result) is None:
        return ""
    if result.metrics["rpc"] is None:
        return "On clean data the model does no better than a constant answer, so its steadiness means nothing."
    share, metric = f"{100 * settings['safe_fraction']:g}%", wording.title(settings["metric"])
    kept = (
        f"{wording.capital(metric)} is at least {share}"
        if wording.is_unlabelled(settings)
        else f"It keeps at least {share} of its clean value"
    )
    return f"{kept} in {run['safe'].sum():,} of {count(len(run), 'condition')}."


def _way_of_breaking(result: Contents, perturbation: str) -> str:
    if "errors" not in result.tables:
        return ""
    way = wording.ways_of_breaking(result).set_index("perturbation")["grows most"].get(perturbation)
    return f"Under {perturbation}, the errors that grow most come from {way}." if way else ""


def _harm(result: Contents, rows: pd.DataFrame) -> str:
    """The lowest value of all, and then the lowest of the other family: of the corruptions, or of the attacks."""
    if rows.empty:
        return ""
    metric, clean = wording.title(result.settings["metric"]), wording.baseline(result)
    ranked = rows.assign(value=rows["value"].round(9)).sort_values(["value", "is_combined", "severity"], kind="stable")
    worst, untrusted = ranked.iloc[0], sorted(set(result.settings["perturbations"]) - set(rows["perturbation"]))
    caveat = f"There is no figure to trust for {wording.joined(untrusted)}." * bool(untrusted)
    if clean is not None and worst["value"] >= round(clean, 9):
        return _paragraph(caveat, f"No {'other ' * bool(untrusted)}perturbation lowers {metric}.")
    tied = ranked[(ranked["value"] == worst["value"]) & ~ranked["is_combined"]]["perturbation"].unique()[1:]
    sentences = [
        caveat,
        f"{'Of the rest, the' if untrusted else 'The'} most harm comes from {worst['words']}: "
        f"{metric} falls to {percent(worst['value'])}.",
        f"It falls as far under {_few(tied.tolist())}." * bool(len(tied)),
        _way_of_breaking(result, worst["perturbation"]),
    ]
    others = ranked[ranked["is_attack"] != worst["is_attack"]]
    if len(others) and (other := others.iloc[0])["value"] > worst["value"]:
        family = "attack" if other["is_attack"] else "corruption"
        sentences.append(
            f"No {family} lowers it."
            if clean is not None and other["value"] >= round(clean, 9)
            else f"The worst {family} is {other['words'].removeprefix('the attack ')}, at {percent(other['value'])}."
        )
    return _paragraph(*sentences)


def _worst_class(result: Contents, rows: pd.DataFrame) -> str:
    """A class's fall where the overall figure hides it; or else the greatest fall of any class."""
    if "worst_class" not in rows or (falls := rows[~rows["is_combined"]].dropna(subset="worst_class_change")).empty:
        return ""
    hidden = falls[falls["safe"] & (falls["worst_class_change"] <= -_LARGE_FALL)]
    row = (hidden if len(hidden) else falls).sort_values(["worst_class_change", "severity"], kind="stable").iloc[0]
    if (points := round(-100 * row["worst_class_change"])) < 1 or len(result.tables["classes"]) < 2:
        return ""
    figure = "Dice" if result.settings["task"] == "segmentation" else "recall"
    fall = f"falls by {count(points, 'point')} under {row['words']}"
    if len(hidden):
        name = _classes([row["worst_class"]])
        overall = f"{wording.title(result.settings['metric'])} is still {percent(row['value'])}"
        return f"The overall figure can hide a class: the {figure} of {name} {fall}, where {overall}."
    return f"The class that suffers most is {row['worst_class']}: its {figure} {fall}."


def sweep(result: Contents) -> str:
    rows, metrics = _conditions(result), result.metrics
    errors = [
        f"{wording.title(name)} is {percent(metrics[name])}"
        for name in ("mce", "relative_mce")
        if metrics.get(name) is not None
    ]
    return _paragraph(
        _opening(result),
        _steadiness(result, rows),
        _harm(result, rows),
        _worst_class(result, rows),
        _never_predicted(result),
        f"With AlexNet's errors as 100%, {wording.joined(errors)}." * bool(errors),
    )


def _weakest_class(result: Contents) -> str:
    figure, classes = "dice" if result.settings["task"] == "segmentation" else "recall", result.table
    if figure not in classes or not 1 < len(classes) <= FEW_CLASSES or classes[figure].nunique() < 2:
        return ""
    weakest = classes[classes[figure] == classes[figure].min()]
    return (
        f"{wording.capital(wording.title(figure))} is lowest for {_classes(weakest['name'])}, "
        f"at {percent(weakest[figure].iloc[0])}."
    )


def evaluation(result: Contents) -> str:
    """A classifier or a segmenter on clean data."""
    settings, metric = result.settings, result.settings["metric"]
    if result.metrics.get(metric) is None or wording.is_unlabelled(settings):
        return f"On {wording.scope(settings)}, there is no score: see the notes. The samples table has the predictions."
    return _paragraph(
        f"On {wording.scope(settings)}, {wording.title(metric)} is {_with_interval(result.metrics, metric)}.",
        _never_predicted(result) or _weakest_class(result),
    )


def _average_precisions(result: Contents, metrics: Mapping[str, float]) -> str:
    figures = [
        f"{wording.title(name)} is {decimal(metrics[name])}"
        + (f" (95% interval {decimal(metrics[f'{name}_low'])} to {decimal(high)})" if high is not None else "")
        for name in ("ap", "ap50", "mask_ap")
        if name in metrics
        for high in [metrics.get(f"{name}_high")]
    ]
    cut = result.settings.get("confidence_cut")
    remark = f", with boxes up to confidence {cut:g} cut off by the export" if cut else ""
    return f"{wording.joined(figures)}{remark}" * bool(figures)


def detection(result: Contents) -> str:
    """A detector on clean data, from whichever metrics were chosen."""
    settings, metrics = result.settings, {name: value for name, value in result.metrics.items() if value is not None}
    if wording.is_unlabelled(settings):
        return evaluation(result)
    rates = {"miss_rate": "{} of the objects are missed", "false_alarm_rate": "{} of the boxes are false alarms"}
    clauses = wording.joined([text.format(percent(metrics[name])) for name, text in rates.items() if name in metrics])
    if clauses and any(name in metrics for name in ("ap", "best_confidence")):  # So the boxes have confidences.
        clauses += f" at a confidence of {settings['min_confidence']:g} or more"
    first, *others = list(filter(None, (_average_precisions(result, metrics), clauses))) or ["see the metrics below"]
    sentences = [f"On {wording.scope(settings)}, {first}.", *(f"In all, {text}." for text in others)]
    gains = {kind: metrics[f"{kind}_gain"] for kind in wording.ERRORS if metrics.get(f"{kind}_gain", 0) > 0}
    if gains:
        costliest = max(gains, key=gains.__getitem__)
        sentences.append(
            f"The costliest kind of error is {wording.ERRORS[costliest]}: fixing that alone would add "
            f"{decimal(gains[costliest])} to AP50."
        )
    if "iou" in metrics:
        sentences.append(f"The boxes that match an object have a mean IoU of {decimal(metrics['iou'])} with it.")
    if "best_confidence" in metrics and "best_f1" in metrics:
        sentences.append(
            f"F1 is highest, at {decimal(metrics['best_f1'])}, with a confidence threshold of "
            f"{metrics['best_confidence']:.3g}."
        )
    return _paragraph(*sentences)


def profile(result: Contents) -> str:
    metrics, slowest = result.metrics, result.table.loc[result.table["seconds"].idxmax()]
    conditions = sum(map(len, (result.settings.get("perturbations") or {}).values()))
    device = "the CPU" if result.settings["device"] == "cpu" else result.settings["device"]
    stage = _STAGES.get(slowest["kind"], f"The {slowest['kind']} {slowest['stage']}")
    return _paragraph(
        f"On {device}, the sweep gets through {metrics['images_per_second']:,.1f} images a second, "
        f"each clean and under {count(conditions, 'condition')}.",
        f"That is {percent(metrics['share_of_bare'])} of the speed of the model alone."
        * (metrics["share_of_bare"] is not None),
        f"{stage} takes the largest share of the time, {slowest['share']:.0%}.",
    )
