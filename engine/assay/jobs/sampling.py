"""Using part of the data: so many samples, or enough to make the intervals narrow."""

import copy
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch

from assay.jobs.collecting import Collector
from assay.jobs.outcome import Outcome
from assay.jobs.trial import Trial
from assay.perturb.draws import Draws
from assay.runner.ranks import Ranks

_FIRST = 200
"""Samples, or groups, before the first look. Intervals from fewer are too rough to stop on."""


def _places(trial: Trial) -> np.ndarray:
    """Each sample's place in a seeded random order. A group's samples share one."""
    source = trial.source
    chances = Draws.of(trial.settings.seed, "order", torch.from_numpy(source.keys)).uniform(2).double().numpy()
    chances = chances[:, 0] + chances[:, 1] * 2**-24
    if source.groups is not None:
        units = np.unique(source.groups, return_inverse=True)[1]
        by_key = np.argsort(source.keys, kind="stable")
        chances = chances[by_key[np.unique(units[by_key], return_index=True)[1]]][units]
    return np.unique(chances, return_inverse=True)[1]


def subset(trial: Trial, count: int | None) -> np.ndarray:
    """The first `count` samples of that order, and the rest of the last one's group."""
    if count is None or count >= len(trial.source):
        return np.arange(len(trial.source))
    places = _places(trial)
    return np.flatnonzero(places <= np.sort(places)[count - 1])


def _needed(collector: Collector, trial: Trial, wanted: np.ndarray, count: int) -> int:
    """How many units to look at next: `count` itself if those are enough."""
    bounds, _ = Outcome(trial, collector.records(trial, wanted), copy.copy(trial.task)).intervals
    excess = np.nan_to_num(np.ptp(bounds, axis=1).max() / 2 / (trial.request.tolerance or 1), nan=2)
    return count if excess <= 1 else int(count * np.clip(excess**2, 1.05, 4))


def collect_enough(collector: Collector, trials: Sequence[Trial], ranks: Ranks) -> dict[Trial, np.ndarray]:
    """Collect, and return the samples that each trial is to be scored on.

    The looks fall at counts that follow from the records alone, so ranks, restarts and other trials change nothing.
    """
    allowed = {trial: subset(trial, trial.request.samples) for trial in trials}
    used, counts = dict(allowed), {trial: _FIRST for trial in trials if trial.request.tolerance}
    places, waiting = _places(trials[0]) if counts else np.empty(0), list(trials)
    while waiting:
        used |= {trial: allowed[trial][places[allowed[trial]] < counts[trial]] for trial in waiting if trial in counts}
        collector.collect(np.unique(np.concatenate([used[trial] for trial in waiting])))
        looks = {
            trial: ranks.first(partial(_needed, collector, trial, used[trial], counts[trial]))
            for trial in waiting
            if len(used[trial]) < len(allowed[trial])
        }
        waiting = [trial for trial, count in looks.items() if count > counts[trial]]
        counts |= looks
    return used
