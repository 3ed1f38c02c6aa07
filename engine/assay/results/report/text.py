"""A result as plain text."""

import textwrap
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, zip_longest

import pandas as pd

from assay.core import formatting
from assay.metrics.names import USUAL_SPECIFICITIES
from assay.results.contents import Contents
from assay.results.report import boards, changes, facts, generative_text, ranking, verdicts, wording

_WIDTH = 100
_ROWS_SHOWN, _METRICS_IN_A_COLUMN = 30, 20


def _sweep(result: Contents) -> list[str]:
    clean, perturbed, metrics = result.table.iloc[0], result.table.iloc[1:], result.metrics
    cells = perturbed.assign(
        cell=perturbed["value"].map(formatting.percent) + perturbed["safe"].map({True: " ", False: "*"})
    )
    bounds = "" if pd.isna(clean["low"]) else f" ({wording.interval(clean['low'], clean['high'])})"
    scores = result.tables["scores"].set_index("perturbation")
    grid = cells.pivot(index="perturbation", columns="severity", values="cell").loc[scores.index].fillna("")
    grid = grid.rename(columns="{} ".format).assign(score=scores["score"].map(formatting.decimal))
    first, mpc, rpc = (formatting.percent(metrics[name]) for name in ("clean", "mpc", "rpc"))
    totals = (
        f"mean agreement {mpc}"
        if wording.is_unlabelled(result.settings)
        else f"clean {first}{bounds}   perturbed (mPC) {mpc}   share kept (rPC) {rpc}"
    )
    legend = (
        f"Each column is a severity. A * marks a value below {wording.threshold(result.settings)}. "
        "The robustness score goes from 0 to 2, where 2 means that nothing changed."
    )
    return [
        textwrap.fill(verdicts.sweep(result), _WIDTH),
        f"{wording.aligned(grid.reset_index())}\n{textwrap.fill(legend, _WIDTH)}",
        f"{totals}   robustness {formatting.decimal(metrics['robustness'])}",
    ]


def _detections(result: Contents) -> list[str]:
    shown = [name for name in ("name", "truths", "misses", "false_alarms", "iou", "ap", "ap50") if name in result.table]
    table = result.table.sort_values("truths", ascending=False, kind="stable")[shown]
    return [textwrap.fill(verdicts.detection(result), _WIDTH), _shown(table), _metrics(result)]


def _metrics(result: Contents) -> str:
    values = [
        (name, f"{value:,}" if isinstance(value, int) else formatting.decimal(value))
        for name, value in wording.overall(result).items()
    ]
    step = -(-len(values) // (3 if len(values) > _METRICS_IN_A_COLUMN else 1))
    parts = (pd.DataFrame(values[at : at + step], columns=["metric", "value"]) for at in range(0, len(values), step))
    lines = zip_longest(*(wording.aligned(part).splitlines() for part in parts), fillvalue="")
    return "\n".join("      ".join(line).rstrip() for line in lines)


def _shown(table: pd.DataFrame) -> str:
    shown = table.head(_ROWS_SHOWN).apply(
        lambda column: column.map(formatting.decimal) if column.dtype == float else column
    )
    return wording.aligned(shown) + f"\n... and {len(table) - len(shown):,} more rows" * (len(table) > len(shown))


def _compare(result: Contents) -> list[str]:
    tables = ranking.summary(result), ranking.differences(result)
    return [textwrap.fill(ranking.verdict(result), _WIDTH), *(_shown(table) for table in tables if len(table))]


def _laid_out(blocks: Iterable[str | pd.DataFrame]) -> list[str]:
    return [textwrap.fill(own, _WIDTH) if isinstance(own, str) else _shown(own) for own in blocks if len(own)]


def _side_by_side(table: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """As many columns at a time as fit the terminal, each time after the first."""
    key, part = table.columns[0], list[str]()
    for name in table.columns[1:]:
        if part and max(map(len, _shown(table[[key, *part, name]]).splitlines())) > _WIDTH:
            yield table[[key, *part]]
            part = []
        part.append(name)
    yield table[[key, *part]]


def _evaluate(result: Contents) -> list[str]:
    if result.settings["task"] == "detection":
        return _detections(result)
    heading, classes = wording.shown_classes(result.table, 10, _ROWS_SHOWN)
    shown = classes.drop(columns=["f1", "iou", "pooled_iou", "one_empty", *USUAL_SPECIFICITIES], errors="ignore")
    return [
        textwrap.fill(verdicts.evaluation(result), _WIDTH),
        f"{heading}:" * (len(classes) < len(result.table)),
        *map(_shown, _side_by_side(shown)),
        _metrics(result),
    ]


def _profile(result: Contents) -> list[str]:
    stages = result.table.drop(columns="kind")
    return [textwrap.fill(verdicts.profile(result), _WIDTH), _shown(stages), _metrics(result)]


def _strata(result: Contents) -> list[str]:
    return [_shown(wording.strata(result))] if "strata" in result.tables else []


_BODIES: dict[str, Callable[[Contents], list[str]]] = {
    "sweep": _sweep,
    "evaluate": _evaluate,
    "masks": _evaluate,
    "detections": _detections,
    "compare": _compare,
    "profile": _profile,
    "report": lambda result: _laid_out(boards.blocks(result)),
    "diff": lambda result: _laid_out(changes.blocks(result, 10)),
    **generative_text.BODIES,
}


def _labelled(label: str, text: str) -> str:
    """Names and options are not broken, so that they can be copied."""
    lines = f"{label}: {text}".splitlines()
    wrapped = (textwrap.wrap(line, _WIDTH - 6, break_long_words=False, break_on_hyphens=False) for line in lines)
    return "\n      ".join(chain.from_iterable(wrapped))


def render(result: Contents) -> str:
    stated = "\n".join(_labelled(heading, text) for heading, text in facts.notable(result).items())
    notes = "\n".join(_labelled("Note", note) for note in wording.notes(result))
    blocks = [result.settings["title"], *_BODIES[result.job](result), *_strata(result), stated, notes]
    # File and class names are the user's text: they must not steer the terminal.
    return "".join(char if char.isprintable() or char == "\n" else "?" for char in "\n\n".join(filter(None, blocks)))
