"""A comparison in words and short tables, shared by the terminal and the report."""

import pandas as pd

from assay.core import formatting
from assay.core.errors import listing
from assay.results.contents import Contents
from assay.results.report import wording
from assay.results.report.changes import with_interval

_LEADING = {
    **dict.fromkeys(("classification", "multilabel"), ("accuracy", "precision", "recall", "auc")),
    "segmentation": ("dice", "iou", "hd95"),
    "detection": ("ap", "ap50", "detection_f1"),
}
_FURTHER = (
    *("f1", "sensitivity", "specificity", "ece", "brier"),
    *("miou", "pixel_accuracy", "surface_dice"),
    *("ap75", "mask_ap", "miss_rate", "false_alarm_rate"),
    *("rpc", "robustness", "latency_ms"),
)
_HEADINGS = {"L": "combined (L)", "pareto": "best for size"}


def score(result: Contents) -> str:
    """The column that the models are ranked by."""
    return result.settings.get("ranked_by", "L")


def score_title(result: Contents) -> str:
    return "combined score" if score(result) == "L" else wording.title(score(result))


def _leader(result: Contents, table: pd.DataFrame) -> str:
    best, scope = table.iloc[0], wording.scope(result.settings)
    first = table["model"][table["rank"] == 1].tolist()
    who = f"{wording.joined(first)} rank" if len(first) > 1 else f"{best['model']} ranks"
    if score(result) != "L":
        opening = f"On {scope}, {who} first:" if len(table) > 1 else f"On {scope},"
        return f"{opening} {score_title(result)} is {formatting.percent(best[score(result)])}."
    figures = f"accuracy is {formatting.percent(best['accuracy'])} and AUC is {formatting.decimal(best['auc'])}"
    if len(table) == 1:
        return f"On {scope}, {figures}."
    return (
        f"On {scope}, {who} first by accuracy, precision, recall and AUC taken together. "
        f"For {best['model']}, {figures}."
    )


def _under_perturbation(result: Contents, table: pd.DataFrame) -> str:
    steadiest, pairs = table.loc[table["mpc"].idxmax()], result.tables["differences"].query("metric == 'mpc' and tie")
    name, pairs = steadiest["model"], pairs.dropna(subset="difference")
    rivals = [*pairs["other"][pairs["model"] == name], *pairs["model"][pairs["other"] == name]]
    tie = f", in a tie with {'the others' if len(rivals) == len(table) - 1 > 1 else listing(rivals)}" * bool(rivals)
    mean = f"a mean {wording.title(result.settings['metric'])} of {formatting.percent(steadiest['mpc'])}"
    return f"Under perturbation {name} {'leads, with' if len(table) > 1 else 'has'} {mean}{tie}."


def verdict(result: Contents) -> str:
    table = result.table.sort_values("rank", kind="stable")
    tied, is_ranked = table[table["ties_best"]], table[score(result)].notna()
    if not is_ranked.any():
        return f"On {wording.scope(result.settings)}, no model has a {score_title(result)}: see the notes."
    sentences = [_leader(result, table)]
    if len(close := tied["model"][tied["rank"] > 1]):
        sentences.append(f"This data cannot tell {tied['model'].iloc[0]} from {listing(close.tolist())}.")
    if tied["parameters"].notna().all() and tied["parameters"].nunique() > 1:
        smallest = tied.loc[tied["parameters"].idxmin()]
        parameters = formatting.count(int(smallest["parameters"]), "parameter")
        sentences.append(f"The smallest of those is {smallest['model']}, with {parameters}.")
    if len(behind := table["model"][is_ranked & ~table["ties_best"]]):
        sentences.append(f"The lead over {listing(behind.tolist())} is beyond chance.")
    if len(unranked := table["model"][~is_ranked]):
        sentences.append(f"There is no {score_title(result)} for {listing(unranked.tolist())}: see the notes.")
    if "mpc" in table and table["mpc"].notna().any():
        sentences.append(_under_perturbation(result, table))
    return " ".join(sentences)


def summary(result: Contents) -> pd.DataFrame:
    table, name = result.table.sort_values("rank", kind="stable"), score(result)
    shown = table.filter(list(dict.fromkeys(["model", "parameters", name, *_LEADING[result.settings["task"]], "mpc"])))
    cells = {
        "parameters": [formatting.MISSING if pd.isna(own) else f"{own:,.0f}" for own in table["parameters"]],
        name: list(map(with_interval, table[name], table[f"{name}_low"], table[f"{name}_high"])),
        "pareto": table["pareto"].map({True: "yes", False: "no"}).mask(table["parameters"].isna(), formatting.MISSING),
    }
    return shown.assign(**cells).rename(columns=_HEADINGS)


def others(result: Contents) -> pd.DataFrame:
    """The main metrics that `summary` leaves out."""
    table = result.table.sort_values("rank", kind="stable")
    shown = [score(result), *_LEADING[result.settings["task"]]]
    return table.filter(["model", *(name for name in _FURTHER if name not in shown)])


def differences(result: Contents) -> pd.DataFrame:
    """A row for each pair of models."""
    pairs = result.tables["differences"]
    cells = [
        with_interval(row.difference, row.low, row.high, "+") + " tie" * (row.tie and pd.notna(row.low))
        for row in pairs.itertuples()
    ]
    wide = pairs.assign(cell=cells).pivot(index=["model", "other"], columns="metric", values="cell")
    names = dict.fromkeys([score(result), result.settings["metric"], "auc", "mpc"])
    return wide.filter(list(names)).rename(columns=_HEADINGS).reset_index()
