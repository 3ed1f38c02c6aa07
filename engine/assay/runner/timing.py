"""Timing a model by itself."""

import statistics
import time
from collections.abc import Callable

import numpy as np
import torch

from assay.core.devices import finish
from assay.runner.evaluation import Evaluation


def median_seconds(call: Callable[[], object], device: torch.device, budget: float) -> float:
    """The median of 3 to 25 calls, as many as fit the `budget` of seconds, after two to warm up."""
    times: list[float] = []
    while len(times) < 5 or (len(times) < 27 and sum(times[2:]) < budget):
        start = time.perf_counter()
        call()
        finish(device)
        times.append(time.perf_counter() - start)
    return statistics.median(times[2:])


def latency(evaluation: Evaluation, sample: np.ndarray) -> float:
    """Seconds from one sample's pixels on the device to the model's outputs."""
    (batch,) = evaluation.loader.again(sample).values()
    return median_seconds(lambda: evaluation.member.model(batch.pixels), evaluation.settings.device, 0.05)
