"""Numbers and verdicts in words, shared by the terminal and the report."""

from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd

from assay.core.errors import listing
from assay.core.formatting import MISSING, decimal, percent, strength
from assay.results.contents import Contents

_CAPITALS = {
    name.lower(): name
    for name in ("AP", "AP50", "AP75", "AR100", "IoU", "GIoU", "DIoU", "CIoU", "EIoU", "MSE", "RMSE", "MAE", "MAPE")
}
_CAPITALS |= {"auc": "AUC", "f1": "F1", "mpc": "mPC", "rpc": "rPC", "mce": "mCE", "relative_mce": "relative mCE"}
_CAPITALS |= {"dice": "Dice", "hd95": "HD95", "ece": "ECE", "brier": "Brier", "latency_ms": "latency, ms"}


def title(metric: str) -> str:
    return _CAPITALS.get(metric, metric.replace("_", " "))


def interval(low: Any, high: Any) -> str:
    return MISSING if pd.isna(low) else f"{100 * low:.1f} to {percent(high)}"


def conditions(listed: str) -> str:
    return "on clean data" if listed == "clean" else f"under {listed}"


def scope(settings: dict[str, Any], kind: str = "images") -> str:
    """What was scored: images, or groups of them."""
    images = f"{settings['samples']:,} {kind}"
    return f"{settings['groups']:,} groups of {images}" if settings.get("per_group") else images


def verdict(result: Contents) -> list[str]:
    """A sweep in two or three sentences."""
    metrics, settings, scores = result.metrics, result.settings, result.tables["scores"]
    metric, clean = title(settings["metric"]), metrics["clean"]
    images, average = scope(settings, "clean images"), percent(metrics["mpc"])
    metric = metric[0].upper() + metric[1:]
    if clean is None:
        sentences = [f"{metric} averages {average} under perturbation, on {scope(settings)}."]
    elif metrics["mpc"] is None:
        sentences = [f"{metric} is {percent(clean)} on {images}. It has no overall score: see the notes."]
    elif settings["metric"] == "agreement":
        sentences = [f"On {scope(settings, 'unlabelled images')}, {average} of predictions survive perturbation."]
    else:
        sentences = [f"{metric} is {percent(clean)} on {images} and averages {average} under perturbation."]
    if clean and metrics["mpc"] is not None:
        perturbed, worst = result.table.iloc[1:], scores.loc[scores["mean"].idxmin()]
        sentences.append(
            f"It stays at or above the safe threshold, {percent(settings['safe_fraction'] * clean)}, "
            f"in {perturbed['safe'].sum()} of {len(perturbed)} conditions."
        )
        if worst["mean"] < clean:
            lowest = perturbed.loc[perturbed.loc[perturbed["perturbation"] == worst["perturbation"], "value"].idxmin()]
            sentences.append(
                f"{worst['perturbation']} does the most harm, down to {percent(lowest['value'])} "
                f"at {strength(lowest['strength'])} ({worst['unit']})."
            )
    if known := [
        f"{title(name)} is {percent(metrics[name])}"
        for name in ("mce", "relative_mce")
        if metrics.get(name) is not None
    ]:
        sentences.append(f"Against AlexNet, {' and '.join(known)}.")
    return sentences


def detection_verdict(result: Contents) -> str:
    """A detector on clean data, in a sentence or two, from whichever metrics were chosen."""
    metrics, sentences = {name: value for name, value in result.metrics.items() if value is not None}, []
    rates = {
        "miss_rate": "{} of the objects were missed",
        "false_alarm_rate": "{} of the predictions were false alarms",
    }
    if clauses := [text.format(percent(metrics[name])) for name, text in rates.items() if name in metrics]:
        sentences.append(f"On {result.settings['samples']:,} images, {' and '.join(clauses)}.")
    if values := [f"{title(name)} is {decimal(metrics[name])}" for name in ("ap", "ap50", "iou") if name in metrics]:
        sentences.append(
            f"{', '.join(values)}.".replace("IoU", "the matched boxes' mean IoU").replace(
                "the", "The", values[0].startswith("IoU")
            )
        )
    return " ".join(sentences)


def notes(result: Contents) -> list[str]:
    """The result's flags, and why each undefined metric is so."""
    reasons, names = defaultdict(set), defaultdict[str, dict[str, None]](dict)
    for name in result.metrics:
        reasons[name.partition("/")[0]].add(result.undefined.get(name))
    for name, reason in result.undefined.items():  # What holds for every model is said once.
        names[reason][name if len(reasons[shared := name.partition("/")[0]]) > 1 else shared] = None
    return [*result.notes, *(f"Undefined ({listing(group, 5)}): {reason}." for reason, group in names.items())]


def confusions(matrix: pd.DataFrame) -> pd.DataFrame:
    """The cells of a confusion matrix that are mistakes, commonest first."""
    counts = matrix.to_numpy()
    rows, columns = np.nonzero(counts - np.diag(np.diag(counts)))
    cells = {"truth": matrix.index[rows], "prediction": matrix.columns[columns], "count": counts[rows, columns]}
    return pd.DataFrame(cells).sort_values("count", ascending=False, kind="stable")


def aligned(table: pd.DataFrame) -> str:
    """Columns to the right, except the first."""
    rows = [list(map(str, table.columns)), *table.astype(str).to_numpy().tolist()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in rows)
    return "\n".join("  ".join(line).rstrip() for line in lines)


def strata(result: Contents) -> pd.DataFrame:
    """A row for each value of each column: the clean headline metric with its interval, and any mPC."""
    table = result.tables["strata"]
    names = [name for name in ("column", "level", "model") if name in table]
    clean = table[table["perturbation"] == "clean"].set_index(names)
    shown = clean[["samples"]].assign(
        **{result.settings["metric"]: clean["value"], "95% interval": list(map(interval, clean["low"], clean["high"]))}
    )
    curves = table[table["perturbation"] != "clean"].groupby([*names, "perturbation"])["value"].mean()
    return (shown.assign(mpc=curves.groupby(names).mean()) if len(curves) else shown).sort_index().reset_index()
