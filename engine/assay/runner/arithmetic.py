"""How ``dtype="auto"`` and ``"screened"`` choose the arithmetic for an evaluation. Each rank chooses for itself."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from assay.core.errors import out_of_memory
from assay.data.batch import Batch
from assay.models import tuning
from assay.models.prepare import Preparation, PreparedModel
from assay.runner import pilot
from assay.runner.settings import Settings
from assay.runner.step import Member, Screen, Step

_PILOT_SAMPLES = 128


def _pilot_batches(step: Step, samples: np.ndarray) -> list[Batch]:
    """Samples from all over the data. Unreadable files are left to the run itself to report."""
    loader = replace(step.loader, reading=replace(step.loader.reading, skip_unreadable=True, skipped={}))
    count = min(len(samples), _PILOT_SAMPLES, 4 * loader.batch_size)
    with loader.batches(samples[np.linspace(0, len(samples) - 1, count).astype(np.int64)]) as batches:
        return list(batches)


def _screen(
    step: Step, batches: list[Batch], exact: PreparedModel, make_rough: Callable[[], PreparedModel]
) -> tuple[PreparedModel, pilot.Pilot] | None:
    """The model in float16 and its pilot, unless it fails in float16 or leaves too many close decisions."""
    (member,) = step.members
    member.meet(batches[0])
    try:
        found = pilot.run_pilot(step, batches, member.task, exact, rough := make_rough())
    except RuntimeError as error:  # Some operations do not take float16.
        if out_of_memory(error):
            raise
        return None
    return (rough, found) if found.rechecked <= pilot.MOST_RECHECKED else None


def fastest_member(step: Step, samples: np.ndarray, prepared: Preparation, settings: Settings) -> Member:
    """The step's one member, in the fastest form that gives its predictions on `samples`."""
    (member,), size = step.members, step.loader.batch_size
    perturbed = len(samples) * int(pilot.perturbed_conditions(step.plan).sum())
    on_gpu = settings.device.type == "cuda" and member.model.input_device is None
    may_tune = on_gpu and settings.dtype != "float32" and len(samples) + perturbed >= tuning.LEAST_CALLS * size
    may_screen = settings.dtype == "screened" or (settings.dtype == "auto" and may_tune)
    may_screen &= perturbed > 0 and member.task.can_screen and member.model.input_dtype == torch.float32
    if prepared.is_random or member.model.network.wrapper or not (may_tune or may_screen):
        return member
    if not (batches := _pilot_batches(step, samples)):
        return member
    usual = max(batches, key=len)
    full = usual.take(np.arange(size) % len(usual)).pixels

    def tuned(model: PreparedModel, passes: float) -> PreparedModel:
        return tuning.tuned(model, full, passes / size) if may_tune and not settings.compile else model

    def in_float16() -> PreparedModel:
        return tuned(prepared.at_precision(torch.float16, settings.compile, exact_biases=True), perturbed)

    try:
        if may_screen and (screened := _screen(step, batches, member.model, in_float16)):
            rough, found = screened
            # However few passes are left to float32, it is tuned, so that the two are compared at their best.
            exact = tuned(member.model, max(tuning.LEAST_CALLS * size, len(samples) + perturbed * found.rechecked))
            if settings.dtype == "screened" or found.repays(exact, rough, full):
                return replace(member, model=exact, screen=Screen(rough, found.bound))
        return replace(member, model=tuned(member.model, len(samples) + perturbed))
    except (RuntimeError, MemoryError) as error:
        if not out_of_memory(error):
            raise
        return member  # The loop will halve the batch.
