"""How ``dtype="auto"`` and ``"screened"`` choose the arithmetic for an evaluation. Each rank chooses for itself."""

from dataclasses import replace

import numpy as np
import torch

from assay.core.errors import out_of_memory
from assay.data.batch import Batch
from assay.models import tuning
from assay.models.prepare import Preparation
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
    step: Step, batches: list[Batch], prepared: Preparation, settings: Settings, full: torch.Tensor
) -> Screen | None:
    (member,) = step.members
    rough = prepared.at_precision(torch.float16, settings.compile, exact_biases=True)
    member.meet(batches[0])
    try:
        found = pilot.run_pilot(step, batches, member.task, member.model, rough)
    except RuntimeError as error:  # Some operations do not take float16.
        if out_of_memory(error):
            raise
        return None
    if found.rechecked > pilot.MOST_RECHECKED or (
        settings.dtype == "auto" and not found.repays(member.model, rough, full)
    ):
        return None
    return Screen(rough, found.bound)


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
    try:
        screen = _screen(step, batches, prepared, settings, full) if may_screen else None
        if not may_tune or settings.compile:
            return replace(member, screen=screen)
        if screen:  # A tenth of the perturbed passes, or so, are made again.
            screen = replace(screen, model=tuning.tuned(screen.model, full, perturbed / size))
        exact = len(samples) + perturbed * (0.1 if screen else 1)
        return replace(member, model=tuning.tuned(member.model, full, exact / size), screen=screen)
    except (RuntimeError, MemoryError) as error:
        if not out_of_memory(error):
            raise
        return member  # The loop will halve the batch.
