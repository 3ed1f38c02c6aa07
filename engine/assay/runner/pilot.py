"""The pilot of screening: a few perturbed passes in both float32 and float16, to see what float16 gets wrong.

`assay.runner.recheck` has the other half of screening.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
import torch

from assay.core.devices import bucket, seconds_per_call
from assay.data.batch import Batch, regroup
from assay.models.network import Forward
from assay.models.prepare import PreparedModel
from assay.perturb.draws import Draws
from assay.runner.step import PerturbationSeries, Series, Step
from assay.tasks.base import Task
from assay.tasks.records import Record

PASSES = 256
MOST_RECHECKED = 0.5
"""Beyond this share of close decisions, float16 is of no use."""
_SAFETY = 1.5
"""The first bound, as a multiple of the largest error in the pilot. Rechecking may widen it."""


def margin_errors(rough: pd.DataFrame, exact: pd.DataFrame) -> np.ndarray:
    """How far float16 moved each pass's margin. NaN where either output was not finite."""
    same = rough["prediction"].to_numpy() == exact["prediction"].to_numpy()
    return np.abs(rough["_margin"].to_numpy() - np.where(same, 1, -1) * exact["_margin"].to_numpy())


def largest(errors: np.ndarray) -> float:
    return float(np.nanmax(errors, initial=0))


def are_close(margins: np.ndarray, bound: float) -> np.ndarray:
    """An output that is not finite has a margin of NaN, and counts as close."""
    return ~(margins > bound)


def padded(rows: np.ndarray, most: int, device: torch.device) -> np.ndarray:
    """These rows, and then some of them again, up to one of the few batch sizes that the device is given."""
    return np.resize(rows, bucket(len(rows), most, device))


def decided(task: Task, model: Forward, passes: Batch, most: int) -> Record:
    """A model's decisions on a batch of up to `most` passes."""
    rows = padded(np.arange(len(passes)), most, passes.pixels.device)
    pixels = passes.take(rows).pixels if len(rows) > len(passes) else passes.pixels
    return {name: column[: len(passes)] for name, column in task.decide(model(pixels), len(pixels)).items()}


def rendered(
    step: Step, batch: Batch, wanted: np.ndarray, model: PreparedModel | None = None
) -> Iterator[tuple[int, np.ndarray, torch.Tensor]]:
    """Make only some of a batch's perturbed passes. `wanted` has a row for each sample and a column for each condition.

    Yields a condition's number, its wanted rows, and their pixels; or their input to `model`, if that is given.
    """
    conditions = ((series, strength) for series in step.plan for strength in series.strengths)
    for number, (series, strength) in enumerate(conditions, 1):
        if len(rows := np.flatnonzero(wanted[:, number])):
            assert isinstance(series, PerturbationSeries)
            chosen, alone = (
                batch.take(padded(rows, len(batch), batch.pixels.device)),
                replace(series, strengths=(strength,)),
            )
            draws = Draws.of(step.seed, series.name, step.loader.keys(chosen))
            with step.clock(series.name):
                (version,) = alone.versions(step, chosen, draws, model.input_format if model else lambda _: None)
            yield number, rows, version[: len(rows)]


def perturbed_conditions(plan: Sequence[Series]) -> np.ndarray:
    """Whether each condition, clean first, is a perturbation's."""
    each = (isinstance(series, PerturbationSeries) for series in plan for _ in series.strengths)
    return np.array([False, *each])


@dataclass(frozen=True)
class Pilot:
    """The `bound` that the passes call for, and the share of them that it would have `rechecked`."""

    bound: float
    rechecked: float

    def repays(self, exact: PreparedModel, rough: PreparedModel, pixels: torch.Tensor) -> bool:
        """Whether screening would be faster than float32, on batches like `pixels`."""
        calls = [partial(model, pixels) for model in (exact, rough)]
        for call in calls:  # The pilot may have had no batch of this shape.
            call()
        slow, fast = (seconds_per_call(call, pixels.device) for call in calls)
        return fast + (self.rechecked + 0.1) * slow < slow  # A tenth goes on the audit, and on reading twice.


def run_pilot(step: Step, batches: Sequence[Batch], task: Task, exact: PreparedModel, rough: PreparedModel) -> Pilot:
    """The passes are spread evenly over the conditions and the samples."""
    conditions, samples = np.flatnonzero(perturbed := perturbed_conditions(step.plan)), sum(map(len, batches))
    wanted, each = np.zeros((samples, len(perturbed)), bool), min(samples, math.ceil(PASSES / len(conditions)))
    wanted[np.arange(each * len(conditions)) % samples, conditions.repeat(each)] = True
    parts = np.split(wanted, np.cumsum([len(batch) for batch in batches])[:-1])
    versions = (
        Batch(rows, pixels)
        for batch, own in zip(batches, parts, strict=True)
        for _, rows, pixels in rendered(step, batch, own)
    )
    tables: tuple[list[pd.DataFrame], ...] = [], []
    for version in regroup(versions, step.batch_size()):
        for model, own in zip((rough, exact), tables, strict=True):
            record = decided(task, model, version, step.batch_size())
            own.append(pd.DataFrame({name: column.cpu().numpy() for name, column in record.items()}))
    in_float16, in_float32 = map(pd.concat, tables)
    bound = _SAFETY * largest(margin_errors(in_float16, in_float32))
    return Pilot(bound, float(are_close(in_float16["_margin"].to_numpy(), bound).mean()))
