"""A comparison in words and short tables, shared by the terminal and the report."""

import pandas as pd

from assay.core import formatting
from assay.core.errors import listing
from assay.results.contents import Contents
from assay.results.report import wording


def _with_interval(value: float, low: float, high: float, sign: str = "") -> str:
    if pd.isna(value) or pd.isna(low):
        return formatting.decimal(value)
    return f"{value:{sign}.3f} ({low:{sign}.3f} to {high:{sign}.3f})"


def verdict(result: Contents) -> str:
    table, scope = result.table.sort_values("rank", kind="stable"), wording.scope(result.settings)
    best, tied = table.iloc[0], table[table["ties_best"]]
    if pd.isna(best["L"]):
        return f"On {scope}, L is undefined: see the notes."
    sentences = [f"On {scope}, {best['model']} has the highest L, {best['L']:.3f}."]
    if len(tied) > 1:
        sentences.append(f"This data cannot tell it from {listing(tied['model'].iloc[1:].tolist())}.")
        if tied["parameters"].notna().all():
            smallest = tied.loc[tied["parameters"].idxmin()]
            sentences.append(
                f"The smallest of those is {smallest['model']}, with {smallest['parameters']:,.0f} parameters."
            )
    elif len(behind := table["model"][table["L"].notna()].iloc[1:]):
        sentences.append(f"Its lead over {listing(behind.tolist())} is beyond chance.")
    if len(unranked := table["model"][table["L"].isna()]):
        sentences.append(f"L is undefined for {listing(unranked.tolist())}: see the notes.")
    if "mpc" in table and table["mpc"].notna().any():
        steadiest, pairs = (
            table.loc[table["mpc"].idxmax()],
            result.tables["differences"].query("metric == 'mpc' and tie"),
        )
        rivals = [
            *pairs["other"][pairs["model"] == steadiest["model"]],
            *pairs["model"][pairs["other"] == steadiest["model"]],
        ]
        tie = f", in a tie with {listing(rivals)}" * bool(rivals)
        sentences.append(
            f"Under perturbation {steadiest['model']} leads, with {formatting.percent(steadiest['mpc'])}{tie}."
        )
    return " ".join(sentences)


def summary(result: Contents) -> pd.DataFrame:
    table = result.table.sort_values("rank", kind="stable")
    shown = table.filter(["model", "parameters", "accuracy", "precision", "recall", "auc", "L", "mpc", "robustness"])
    return shown.assign(
        parameters=[formatting.MISSING if pd.isna(count) else f"{count:,.0f}" for count in table["parameters"]],
        L=list(map(_with_interval, table["L"], table["L_low"], table["L_high"])),
        pareto=table["pareto"].map({True: "yes", False: "no"}),
    )


def differences(result: Contents) -> pd.DataFrame:
    """A row per pair of models, for L, accuracy, AUC and mPC."""
    pairs = result.tables["differences"]
    cells = [
        _with_interval(row.difference, row.low, row.high, "+") + " tie" * (row.tie and pd.notna(row.difference))
        for row in pairs.itertuples()
    ]
    wide = pairs.assign(cell=cells).pivot(index=["model", "other"], columns="metric", values="cell")
    return wide.filter(["L", "accuracy", "auc", "mpc"]).reset_index()
