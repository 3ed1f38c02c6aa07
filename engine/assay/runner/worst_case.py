"""The worst case of several attacks: each sample's worst outcome under any of them, at a budget or a smaller one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from assay.runner.attack_series import AttackSeries
from assay.runner.step import Series
from assay.tasks.base import Task


class WorstCase(NamedTuple):
    """A series that is made of the `attacks` of one norm. `rows` has, for each budget, the conditions within it."""

    name: str
    unit: str
    attacks: list[str]
    budgets: list[float]
    severities: Sequence[int]
    rows: list[list[int]]


def _rows(plan: Sequence[Series]) -> list[tuple[int, Series, float]]:
    """Each attacked condition's row in the sweep's table, with its attack and its budget."""
    conditions = ((series, strength) for series in plan for strength in series.strengths)
    return [(row, *own) for row, own in enumerate(conditions, 1) if isinstance(own[0], AttackSeries)]


def worst_cases(plan: Sequence[Series]) -> list[WorstCase]:
    """A worst case for each norm that has several attacks."""
    attacks, found = [series for series in plan if isinstance(series, AttackSeries)], []
    for name in dict.fromkeys(series.distortion.worst_case for series in attacks):
        if len(members := [series for series in attacks if series.distortion.worst_case == name]) > 1:
            names = [own.name for own in members]
            budgets = sorted({budget for own in members for budget in own.strengths})
            rows = [
                [row for row, own, strength in _rows(plan) if own.name in names and strength <= budget]
                for budget in budgets
            ]
            spanning = (own.severities for own in members if list(own.strengths) == budgets)
            severities = next(spanning, range(1, len(budgets) + 1))
            found.append(WorstCase(name, members[0].distortion.unit, names, budgets, severities, rows))
    return found


def lowest(task: Task, conditions: Sequence[pa.Table], values: Sequence[float]) -> pa.Table:
    """The records of each sample's worst outcome, or of a single condition if that gives a lower headline metric.

    That can happen with a metric such as precision, which is no mean over the samples.
    """
    together = task.worst(conditions)
    at = int(np.argmin(np.nan_to_num([task.headline(together), *values], nan=np.inf)))
    return task.worst([conditions[at - 1]]) if at else together


def nested(task: Task, plan: Sequence[Series], records: Sequence[pa.Table]) -> list[pa.Table]:
    """Carry each group's worst outcome on to the larger budgets.

    The arena does that for single samples, but it never sees the prediction that is pooled from a group's.
    """
    records = list(records)
    for row, series, strength in _rows(plan):
        records[row] = task.worst([records[row], records[0 if strength == series.strengths[0] else row - 1]])
    return records
