"""Using part of the data: so many samples, or enough to make the intervals narrow."""

import copy
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch

from assay.perturb.draws import Draws
from assay.runner.collecting import Collector
from assay.runner.evaluation import Evaluation
from assay.runner.ranks import Ranks
from assay.runner.scoring import Predictions

_FIRST = 200
"""Samples, or groups, before the first look. Intervals from fewer are too rough to stop on."""


def _places(evaluation: Evaluation) -> np.ndarray:
    """Each sample's place in a seeded random order. A group's samples share one."""
    source = evaluation.source
    chances = Draws.of(evaluation.settings.seed, "order", torch.from_numpy(source.keys)).uniform(2).double().numpy()
    chances = chances[:, 0] + chances[:, 1] * 2**-24
    if source.groups is not None:
        units = np.unique(source.groups, return_inverse=True)[1]
        by_key = np.argsort(source.keys, kind="stable")
        chances = chances[by_key[np.unique(units[by_key], return_index=True)[1]]][units]
    return np.unique(chances, return_inverse=True)[1]


def subset(evaluation: Evaluation, count: int | None) -> np.ndarray:
    """The first `count` samples of that order, and the rest of the last one's group."""
    if count is None or count >= len(evaluation.source):
        return np.arange(len(evaluation.source))
    places = _places(evaluation)
    return np.flatnonzero(places <= np.sort(places)[count - 1])


def _needed(collector: Collector, evaluation: Evaluation, wanted: np.ndarray, count: int) -> int:
    """How many units to look at next: `count` itself if those are enough."""
    bounds, _ = Predictions(evaluation, collector.records(evaluation, wanted), copy.copy(evaluation.task)).intervals
    excess = np.nan_to_num(np.ptp(bounds, axis=1).max() / 2 / (evaluation.request.tolerance or 1), nan=2)
    return count if excess <= 1 else int(count * np.clip(excess**2, 1.05, 4))


def collect_enough(
    collector: Collector, evaluations: Sequence[Evaluation], ranks: Ranks
) -> dict[Evaluation, np.ndarray]:
    """Collect, and return the samples that each evaluation is to be scored on.

    The looks fall at counts that follow from the records alone, so ranks, restarts and other models change nothing.
    """
    allowed = {evaluation: subset(evaluation, evaluation.request.samples) for evaluation in evaluations}
    used, counts = dict(allowed), {evaluation: _FIRST for evaluation in evaluations if evaluation.request.tolerance}
    places, waiting = _places(evaluations[0]) if counts else np.empty(0), list(evaluations)
    while waiting:
        used |= {
            evaluation: allowed[evaluation][places[allowed[evaluation]] < counts[evaluation]]
            for evaluation in waiting
            if evaluation in counts
        }
        collector.collect(np.unique(np.concatenate([used[evaluation] for evaluation in waiting])))
        looks = {
            evaluation: ranks.first(partial(_needed, collector, evaluation, used[evaluation], counts[evaluation]))
            for evaluation in waiting
            if len(used[evaluation]) < len(allowed[evaluation])
        }
        waiting = [evaluation for evaluation, count in looks.items() if count > counts[evaluation]]
        counts |= looks
    return used
