"""A result as plain text."""

import textwrap
from typing import TYPE_CHECKING

import pandas as pd

from assay.results import generative_text, wording

if TYPE_CHECKING:
    from assay.results.result import Result

_WIDTH = 100
_CLASSES_SHOWN = 20


def _sweep(result: "Result") -> list[str]:
    clean, perturbed, metrics = result.table.iloc[0], result.table.iloc[1:], result.metrics
    cells = perturbed.assign(
        cell=perturbed["value"].map(wording.percent) + perturbed["safe"].map({True: " ", False: "*"})
    )
    bounds = "" if pd.isna(clean["low"]) else f" ({wording.interval(clean['low'], clean['high'])})"
    scores = result.tables["scores"].set_index("perturbation")
    grid = cells.pivot(index="perturbation", columns="severity", values="cell").loc[scores.index].fillna("")
    grid = grid.rename(columns="{} ".format).join(scores[["flatness", "extreme", "score"]].map(wording.decimal))
    return [
        textwrap.fill(" ".join(wording.verdict(result)), _WIDTH),
        wording.aligned(grid.reset_index()) + "\nColumns 1, 2... are rising strengths; * is below the safe threshold.",
        f"clean {wording.percent(metrics['clean'])}{bounds}   "
        f"mPC {wording.percent(metrics['mpc'])}   rPC {wording.percent(metrics['rpc'])}   "
        f"robustness {wording.decimal(metrics['robustness'])} of 2",
    ]


def _detections(result: "Result") -> list[str]:
    shown = [name for name in ("name", "truths", "misses", "false_alarms", "iou", "ap", "ap50") if name in result.table]
    table = result.table.sort_values("truths", ascending=False, kind="stable")[shown]
    return [textwrap.fill(wording.detection_verdict(result), _WIDTH), *_plain(result, table)]


def _plain(result: "Result", table: pd.DataFrame) -> list[str]:
    values = [
        (name, f"{value:,}" if isinstance(value, int) else wording.decimal(value))
        for name, value in result.metrics.items()
    ]
    shown = table.head(_CLASSES_SHOWN).apply(
        lambda column: column.map(wording.decimal) if column.dtype == float else column
    )
    more = f"\n... and {len(table) - len(shown):,} more rows" * (len(table) > len(shown))
    return [wording.aligned(shown) + more, wording.aligned(pd.DataFrame(values, columns=["metric", "value"]))]


def _body(result: "Result") -> list[str]:
    if result.job in generative_text.BODIES:
        return generative_text.BODIES[result.job](result)
    if result.job == "sweep":
        return _sweep(result)
    return (
        _detections(result)
        if result.settings["task"] == "detection"
        else _plain(result, result.table.drop(columns="class"))
    )


def render(result: "Result") -> str:
    notes = [
        textwrap.fill(note, _WIDTH, initial_indent="Note: ", subsequent_indent="      ")
        for note in wording.notes(result)
    ]
    blocks = [result.settings["title"], *_body(result), "\n".join(notes)]
    # File and class names are the user's text: they must not steer the terminal.
    return "".join(char if char.isprintable() or char == "\n" else "?" for char in "\n\n".join(filter(None, blocks)))
