"""Numbers and verdicts in words, shared by the terminal and the report."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from assay.core.errors import listing
from assay.core.formatting import MISSING, count, decimal, percent, strength
from assay.metrics.classification import FEW_CLASSES
from assay.results.contents import Contents

_CAPITALS = {
    word.lower(): word
    for words in (
        "AP AP50 AP75 AR AR1 AR10 AR100 VOC FROC IoU GIoU DIoU CIoU EIoU MSE RMSE MAE MAPE",
        "AUC F1 NPV PPV ECE Brier mPC rPC mCE Dice HD95 mIoU",
    )
    for word in words.split()
} | {"top5": "top-5 accuracy", "voc07": "VOC 2007", "ms": "in ms"}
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
    return bool(settings.get("unlabelled")) or settings["metric"] == "agreement"


def baseline(result: Contents) -> float | None:
    """What a sweep's values are compared with."""
    return 1.0 if is_unlabelled(result.settings) else result.metrics["clean"]


def never_predicted(result: Contents) -> list[str]:
    """A sentence about the classes that occur but that the model never gives, if there are any."""
    classes = result.tables.get("classes", pd.DataFrame())
    if "predicted" not in classes or (unused := classes.query("samples > 0 and predicted == 0")).empty:
        return []
    if len(classes) > FEW_CLASSES and classes["samples"].median() < 10:  # With so few samples each, some always are.
        return []
    return [f"The model never predicts {listing(unused['name'].tolist(), 4)} on clean data."]


def _worst_class(perturbed: pd.DataFrame, figure: str) -> list[str]:
    """The class that suffers most; and the one that does under a condition that counts as safe, if that is much."""
    if "worst_class" not in perturbed or (falls := perturbed.dropna(subset="worst_class_change")).empty:
        return []

    def words(row: pd.Series) -> str:
        where = f"{row['perturbation']} at {strength(row['strength'])}"
        return (
            f"the {figure} of {row['worst_class']} falls by {-100 * row['worst_class_change']:.0f} points under {where}"
        )

    worst, hidden = falls.loc[falls["worst_class_change"].idxmin()], falls.query("safe and worst_class_change <= -0.2")
    remark = ", which still counts as safe" * bool(worst["safe"])
    sentences = [f"One class suffers most: {words(worst)}{remark}."]
    if len(hidden) and not worst["safe"]:
        sentences.append(f"Even among the safe conditions, {words(hidden.loc[hidden['worst_class_change'].idxmin()])}.")
    return sentences


def evaluation_verdict(result: Contents) -> str:
    """A classifier or a segmenter on clean data, in a sentence or two."""
    metrics, settings, metric = result.metrics, result.settings, result.settings["metric"]
    if metrics.get(metric) is None:
        return f"{scope(settings)} were run, and have no score. Their predictions are in the samples table."
    bounds = interval(metrics.get(f"{metric}_low"), metrics.get(f"{metric}_high"))
    known = f" (95% interval {bounds}, {settings['intervals']})" * (bounds != MISSING)
    cases = scope(settings)
    return " ".join([f"On {cases}, {title(metric)} is {percent(metrics[metric])}{known}.", *never_predicted(result)])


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


def verdict(result: Contents) -> list[str]:
    """A sweep in a few sentences."""
    metrics, settings, scores = result.metrics, result.settings, result.tables["scores"]
    metric, clean = title(settings["metric"]), metrics["clean"]
    images, average = scope(settings, "clean"), percent(metrics["mpc"])
    metric = metric[0].upper() + metric[1:]
    if is_unlabelled(settings):
        kept = (
            f"{average} of predictions survive"
            if settings["metric"] == "agreement"
            else f"{metric} against the model's own clean answers is {average} under"
        )
        outcome = "there is no score: see the notes" if metrics["mpc"] is None else f"{kept} perturbation"
        sentences = [f"On {scope(settings, 'unlabelled')}, {outcome}."]
    elif clean is None:
        sentences = [f"{metric} averages {average} under perturbation, on {scope(settings)}."]
    elif metrics["mpc"] is None:
        sentences = [f"{metric} is {percent(clean)} on {images}. It has no overall score: see the notes."]
    else:
        sentences = [f"{metric} is {percent(clean)} on {images} and averages {average} under perturbation."]
    if (clean := baseline(result)) and metrics["mpc"] is not None:
        perturbed = result.table.iloc[1:].query("not perturbation.str.startswith('worst_case')")
        sentences.append(
            f"It stays at or above the safe threshold, {percent(settings['safe_fraction'] * clean)}, "
            f"in {perturbed['safe'].sum()} of {len(perturbed)} conditions."
        )
        if (lowest := perturbed.loc[perturbed["value"].idxmin()])["value"] < clean:
            unit = scores.set_index("perturbation").at[lowest["perturbation"], "unit"]
            sentences.append(
                f"{lowest['perturbation']} does the most harm, down to {percent(lowest['value'])} "
                f"at {strength(lowest['strength'])} ({unit})."
            )
            if "errors" in result.tables and (
                way := ways_of_breaking(result).set_index("perturbation")["grows most"][lowest["perturbation"]]
            ):
                sentences.append(f"It breaks there mostly by {way}.")
        sentences += _worst_class(perturbed, "Dice" if settings["task"] == "segmentation" else "recall")
    sentences += never_predicted(result)
    if known := [
        f"{title(name)} is {percent(metrics[name])}"
        for name in ("mce", "relative_mce")
        if metrics.get(name) is not None
    ]:
        sentences.append(f"Against AlexNet, {' and '.join(known)}.")
    return sentences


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


def _costliest(metrics: dict[str, Any]) -> str | None:
    return max(
        (kind for kind in ERRORS if f"{kind}_gain" in metrics), key=lambda kind: metrics[f"{kind}_gain"], default=None
    )


def _figure(metrics: dict[str, Any], name: str) -> str:
    low, high = (metrics.get(f"{name}_{end}") for end in ("low", "high"))
    return f"{title(name)} is {decimal(metrics[name])}" + (f" ({decimal(low)} to {decimal(high)})" if high else "")


def ways_of_breaking(result: Contents) -> pd.DataFrame:
    """For each perturbation, the mean AP50 that each way of failing costs a detector; and which grows most."""
    gains = result.tables["errors"].pivot_table("ap50_gain", "perturbation", "kind", sort=False, dropna=False)
    ways = pd.DataFrame({way: gains[list(kinds)].sum(axis=1) for way, kinds in _WAYS.items()})
    growth = ways - ways.loc["clean"]
    return ways.assign(**{"grows most": growth.idxmax(axis=1).where(growth.max(axis=1) > 0, "")}).reset_index()


def detection_verdict(result: Contents) -> str:
    """A detector on clean data, in a sentence or two, from whichever metrics were chosen."""
    metrics, sentences = {name: value for name, value in result.metrics.items() if value is not None}, []
    rates = {
        "miss_rate": "{} of the objects were missed",
        "false_alarm_rate": "{} of the predictions were false alarms",
    }
    if (costliest := _costliest(metrics)) and metrics[f"{costliest}_gain"] > 0:
        sentences.append(
            f"The costliest kind of error is {ERRORS[costliest]}: mending that alone would add "
            f"{decimal(metrics[f'{costliest}_gain'])} to AP50."
        )
    if clauses := [text.format(percent(metrics[name])) for name, text in rates.items() if name in metrics]:
        sentences.append(f"On {result.settings['samples']:,} images, {' and '.join(clauses)}.")
    if values := [_figure(metrics, name) for name in ("ap", "ap50", "mask_ap") if name in metrics]:
        cut = result.settings.get("confidence_cut")
        sentences.append(
            f"{', '.join(values)}{f', with boxes up to confidence {cut:g} cut off by the export' if cut else ''}."
        )
    if "iou" in metrics:
        sentences.append(f"The matched boxes' mean IoU is {decimal(metrics['iou'])}.")
    if "best_confidence" in metrics and "best_f1" in metrics:
        sentences.append(
            f"F1 is highest, {decimal(metrics['best_f1'])}, from a confidence of {metrics['best_confidence']:.3g} up."
        )
    return " ".join(sentences)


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
        names[reason][name if len(reasons[shared := name.partition("/")[0]]) > 1 else shared] = None
    return [*result.notes, *(f"Undefined ({listing(group, 5)}): {reason}." for reason, group in names.items())]


def all_conditions(result: Contents) -> pd.DataFrame:
    """A sweep's table, less what its other columns give: each change from clean, and the headline's copy."""
    table, metric = result.table.dropna(axis=1, how="all"), result.settings["metric"]
    changes = [name for name in table if name.endswith("_change") and name != "worst_class_change"]
    table = table.drop(columns=["safe", "severity", metric, *changes], errors="ignore")
    table = table.assign(**{name: table[name].round().astype("Int64") for name in _COUNTS if name in table})
    levels = [strength(value) if at else "" for at, value in enumerate(table["strength"])]
    return table.assign(strength=levels).rename(columns={"value": metric, "low": "95% from", "high": "95% to"})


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
