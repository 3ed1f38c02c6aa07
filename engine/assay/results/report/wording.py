"""Metrics and tables in words, shared by the terminal and the report."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from assay.core.errors import listing
from assay.core.formatting import MISSING, count, decimal, percent, strength
from assay.results.contents import Contents

_CAPITALS = {
    word.lower(): word
    for words in (
        "AP AP50 AP75 AR AR1 AR10 AR100 VOC FROC IoU GIoU DIoU CIoU EIoU MSE RMSE MAE MAPE",
        "AUC F1 NPV PPV ECE Brier mPC rPC mCE Dice HD95 mIoU",
    )
    for word in words.split()
} | {"top5": "top-5 accuracy", "voc07": "VOC 2007", "ms": "in ms"}
_LOWER_IS_BETTER = {"ece": "calibration error", "brier": "squared error", "hd95": "distance between the surfaces"}
_COUNTS = ("non_finite", "no_gradient", "one_empty", "truths", "predictions", "matched", "misses", "false_alarms")


def title(metric: str) -> str:
    name, _, of_class = metric.partition("/")
    words = " ".join(_CAPITALS.get(word, word) for word in name.split("_"))
    words = re.sub(r"^sensitivity at (.+)", r"sensitivity at \1% specificity", words)
    return f"{words} of {of_class}" if of_class else words


def interval(low: Any, high: Any) -> str:
    return MISSING if pd.isna(low) else f"{100 * low:.1f} to {percent(high)}"


def conditions(listed: str) -> str:
    return "on clean data" if listed == "clean" else f"under {listed}"


def capital(text: str) -> str:
    """For the start of a sentence. Names such as mIoU keep their spelling."""
    return text if text[1:2].isupper() else text[:1].upper() + text[1:]


def joined(items: Sequence[str]) -> str:
    """``a, b and c``."""
    return " and ".join(filter(None, (", ".join(items[:-1]), *items[-1:])))


def sample_noun(settings: Mapping[str, Any]) -> str:
    """A segmenter's samples may be volumes."""
    return "case" if settings.get("task") == "segmentation" else "image"


def scope(settings: Mapping[str, Any], adjective: str = "") -> str:
    """What was scored: samples, or groups of them."""
    samples = count(settings["samples"], f"{adjective} {sample_noun(settings)}".strip())
    return f"{count(settings['groups'], 'group')} of {samples}" if settings.get("per_group") else samples


def attack_names(result: Contents) -> set[str]:
    """The attacks and their worst cases. Format 1 shows them only by their unit."""
    named, scores = set(result.settings.get("attacks") or ()), result.tables.get("scores", pd.DataFrame())
    if "unit" not in scores:
        return named
    units = {"budget on [0, 1] pixels", *scores["unit"][scores["perturbation"].isin(named)]}
    return named | set(scores["perturbation"][scores["unit"].isin(units)])


def is_unlabelled(settings: Mapping[str, Any]) -> bool:
    return bool(settings.get("unlabelled")) or settings.get("metric") == "agreement"


def baseline(result: Contents) -> float | None:
    """What a sweep's values are compared with."""
    return 1.0 if is_unlabelled(result.settings) else result.metrics["clean"]


def threshold(settings: Mapping[str, Any]) -> str:
    """The value below which a sweep marks a condition."""
    return f"{100 * settings['safe_fraction']:g}%" + " of the clean value" * (not is_unlabelled(settings))


def remark(metric: str, settings: Mapping[str, Any]) -> str:
    """What a reader needs to know about an overall figure, beyond its name."""
    if metric in _LOWER_IS_BETTER:
        return f"{_LOWER_IS_BETTER[metric]}; lower is better"
    if metric not in ("precision", "recall", "f1", "sensitivity", "specificity", "npv", "auc"):
        return ""
    return "mean over the classes" if settings.get("positive") is None else f"of {settings['positive']}"


def overall(result: Contents) -> dict[str, Any]:
    """The metrics that are not one class's."""
    return {name: value for name, value in result.metrics.items() if "/" not in name}


def class_figure(settings: Mapping[str, Any]) -> str:
    """What a sweep follows for each class."""
    task, metric = settings["task"], settings["metric"].partition("/")[0]
    if task == "segmentation":
        return {"iou": "IoU", "miou": "IoU", "surface_dice": "surface Dice"}.get(metric, "Dice")
    if task == "detection":
        return "AP"
    return "agreement" if is_unlabelled(settings) else "AUC" if (task, metric) == ("multilabel", "auc") else "recall"


def with_intervals(classes: pd.DataFrame) -> pd.DataFrame:
    """A table of classes in which each figure's cell holds its bounds too."""
    bounded = [name for name in classes if f"{name}_low" in classes]
    cells = {
        name: [
            decimal(value) + f" ({low:.2f} to {high:.2f})" * bool(pd.notna(low + value))
            for value, low, high in classes[[name, f"{name}_low", f"{name}_high"]].to_numpy(float)
        ]
        for name in bounded
    }
    return classes.assign(**cells).drop(
        columns=["class", *(f"{name}_{end}" for name in bounded for end in ("low", "high"))]
    )


def shown_classes(classes: pd.DataFrame, weakest: int, most: int) -> tuple[str, pd.DataFrame]:
    """A heading, and the classes with their intervals: all if there are at `most` so many, or else the `weakest`."""
    figure = next((name for name in ("recall", "dice", "iou") if name in classes), None)
    if len(classes) <= most:
        return "Classes", with_intervals(classes)
    if figure is None:
        return f"The first {most} of {len(classes):,} classes", with_intervals(classes.head(most))
    ranked = classes.sort_values([figure, "samples"], ascending=[True, False], kind="stable")
    heading = f"The {weakest} of {len(classes):,} classes with the lowest {title(figure)}"
    return heading, with_intervals(ranked.head(weakest))


ERRORS = {
    "class": "the wrong class",
    "location": "a misplaced box",
    "both": "a misplaced box of the wrong class",
    "duplicate": "a second box on one object",
    "background": "a box on the background",
    "missed": "a missed object",
}
_WAYS = {
    "missing objects": ("missed",),
    "misplacing boxes": ("location", "both"),
    "inventing objects": ("background", "duplicate"),
    "confusing classes": ("class",),
}


def ways_of_breaking(result: Contents) -> pd.DataFrame:
    """For each perturbation, the mean AP50 that each way of failing costs a detector; and which grows most."""
    gains = result.tables["errors"].pivot_table("ap50_gain", "perturbation", "kind", sort=False, dropna=False)
    ways = pd.DataFrame({way: gains[list(kinds)].sum(axis=1) for way, kinds in _WAYS.items()})
    growth = ways - ways.loc["clean"]
    return ways.assign(**{"grows most": growth.idxmax(axis=1).where(growth.max(axis=1) > 0, "")}).reset_index()


def notes(result: Contents) -> list[str]:
    """The result's flags, and why each undefined metric is so."""
    reasons, names = defaultdict(set), defaultdict[str, dict[str, None]](dict)
    for name in result.metrics:
        reasons[name.partition("/")[0]].add(result.undefined.get(name))
    for name, reason in result.undefined.items():  # What holds for every model is said once.
        if (
            "/" in name
            and result.job in ("evaluate", "sweep", "masks")
            and not name.startswith(("flatness", "extreme"))
        ):
            continue  # The table of classes shows the gap, and `undefined` the reason.
        if name == "clean" and result.job == "sweep" and is_unlabelled(result.settings):
            continue  # The verdict says so.
        names[reason][name if len(reasons[shared := name.partition("/")[0]]) > 1 else shared] = None
    return [
        *result.notes,
        *(f"There is no figure for {listing(group, 5)}: {reason}." for reason, group in names.items()),
    ]


def with_strengths(table: pd.DataFrame) -> pd.DataFrame:
    """A sweep's table with its strengths as text. The first row is the clean one, which has none."""
    return table.assign(strength=["", *map(strength, table["strength"].iloc[1:])])


def all_conditions(result: Contents) -> pd.DataFrame:
    """A sweep's table, less what its other columns give: each change from clean, and the headline's copy."""
    table, metric = result.table.dropna(axis=1, how="all"), result.settings["metric"]
    changes = [name for name in table if name.endswith("_change") and name != "worst_class_change"]
    table = table.drop(columns=["safe", "severity", metric, *changes], errors="ignore")
    table = table.assign(**{name: table[name].round().astype("Int64") for name in _COUNTS if name in table})
    return with_strengths(table).rename(columns={"value": metric, "low": "95% from", "high": "95% to"})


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
    shown = clean.filter(["samples", "groups"]).assign(
        **{result.settings["metric"]: clean["value"], "95% interval": list(map(interval, clean["low"], clean["high"]))}
    )
    scores = result.tables.get("scores", pd.DataFrame())
    left_out = ["clean", *(scores.query("not in_mpc")["perturbation"] if "in_mpc" in scores else ())]
    curves = table[~table["perturbation"].isin(left_out)].groupby([*names, "perturbation"])["value"].mean()
    return (shown.assign(mpc=curves.groupby(names).mean()) if len(curves) else shown).sort_index().reset_index()
