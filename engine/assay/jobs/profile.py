"""`Engine.profile`: where a sweep's time goes."""

import resource
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from assay.attacks.catalogue import Attack
from assay.core.devices import finish
from assay.core.errors import InputError, out_of_memory
from assay.data.loader import Clock
from assay.jobs.sweep import plan_sweep
from assay.results.result import Result
from assay.runner.collector import Collector
from assay.runner.conditions import Selection
from assay.runner.context import Context
from assay.runner.driver import collect, job_context, publish, take_folder
from assay.runner.evaluation import Evaluation
from assay.runner.options import RunOptions
from assay.runner.predictions import Predictions
from assay.runner.recheck import with_rechecks
from assay.runner.sampling import subset
from assay.runner.settings import Settings
from assay.runner.timing import median_seconds
from assay.store.files import atomic
from assay.store.lock import run_name
from assay.store.samples import RecordedSamples

_SAME_SPEED = 0.97
"""A smaller batch is preferred if it reaches this share of the best speed."""

_ADVICE = {
    "decode": "Use the DALI loader on a GPU, give each rank more cores, or store the images nearer the model's size.",
    "transfer": "Keep the images as uint8, or on the device.",
    "perturbation": "Drop it or give it fewer strengths; or run several models in one plan, which share it.",
    "attack": "Lower --attack-steps or --attack-queries, or attack fewer images with --samples.",
    "model": "Try --dtype float16 or --compile, add ranks, or stop early with --tolerance.",
    "metrics": "Choose a cheaper headline metric, leave out --keep-scores, or give --no-ap-intervals.",
    "ranks": "The ranks' shares take unequal times. Use more samples, or ranks of equal speed.",
}


class _Stopwatch:
    """Seconds by stage. A GPU is waited for at both ends, so each stage has its own work."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self.seconds: dict[str, float] = defaultdict(float)

    @contextmanager
    def __call__(self, stage: str) -> Iterator[None]:
        finish(self._device)
        start = time.perf_counter()
        yield
        finish(self._device)
        self.seconds[stage] += time.perf_counter() - start


def _sweep(evaluation: Evaluation, samples: np.ndarray, context: Context, clock: Clock = nullcontext) -> float:
    """The seconds that sweeping and scoring `samples` takes."""
    start = time.perf_counter()
    collect(with_rechecks([collector := Collector(evaluation, samples, clock)]), context, "profile", clock)
    with clock("metrics"):
        context.ranks.first(lambda: Predictions(evaluation, collector.records()).metrics())
    return time.perf_counter() - start


def _batch_sizes(evaluation: Evaluation, sample: np.ndarray) -> pd.DataFrame:
    """The bare model's speed from a quarter of the batch size in use to four times it, or until memory runs out."""
    settings, rows = evaluation.settings, []
    pixels = evaluation.resize(next(iter(evaluation.loader.again(sample).values())).pixels)
    for size in sorted({max(1, int(evaluation.loader.batch_size * 2.0**step)) for step in range(-2, 3)}):
        try:
            call = partial(evaluation.member.perturbed_model, pixels.repeat(size, *[1] * (pixels.ndim - 1)))
            rows.append((size, size / median_seconds(call, settings.device, 0.2)))
        except (RuntimeError, MemoryError) as error:
            if not out_of_memory(error):
                raise
            break
        if size > evaluation.loader.batch_size and rows[-1][1] < max(speed for _, speed in rows):
            break
    return pd.DataFrame(rows, columns=["batch_size", "images_per_second"])


def _stages(evaluation: Evaluation, seconds: dict[str, float], images: int) -> pd.DataFrame:
    kinds = {
        series.name: "attack" if isinstance(series.distortion, Attack) else "perturbation"
        for series in evaluation.request.plan
    }
    order = [name for name in ("decode", "transfer", *kinds, "model", "metrics", "ranks") if name in seconds]
    table = pd.DataFrame({"stage": order, "kind": [kinds.get(name, name) for name in order]})
    table["seconds"] = [seconds[name] for name in order]
    return table.assign(share=table["seconds"] / table["seconds"].sum(), images_per_second=images / table["seconds"])


def profile(
    model: Any,
    data: Any,
    selection: Selection | None,
    options: RunOptions,
    trace: Path | None,
    folder: Path | None,
    settings: Settings,
) -> Result:
    """Sweep a few samples: once to warm up, once stage by stage, once as usual, and once more for a `trace`."""
    if trace and trace.exists():
        raise InputError(f"{trace} exists already. Choose a new file for the trace.")
    on_gpu = settings.device.type == "cuda"
    with job_context(settings) as context:
        context.check_folders(folder)
        evaluation, ranks = Evaluation(plan_sweep(model, data, selection, options, settings)[0], context), context.ranks
        samples = subset(
            evaluation.source, settings.seed, options.samples or 4 * evaluation.loader.batch_size * ranks.size
        )
        identity = ranks.first(lambda: {"job": "profile", "run_id": run_name(None, [None])})
        take_folder(context, folder, identity.copy)
        # The speed-ups are chosen as for a sweep of all the data, since that is what the profile stands for.
        evaluation.tune(np.arange(len(evaluation.source)))
        _sweep(evaluation, samples[: evaluation.loader.batch_size * ranks.size], context)
        if on_gpu:
            torch.cuda.reset_peak_memory_stats(settings.device)
        staged = _sweep(evaluation, samples, context, stopwatch := _Stopwatch(settings.device))
        usual = _sweep(evaluation, samples, context)
        host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        peak = torch.cuda.max_memory_allocated(settings.device) if on_gpu else host
        if trace:
            with torch.profiler.profile() as profiler:
                _sweep(
                    evaluation,
                    samples[: 2 * evaluation.loader.batch_size * ranks.size],
                    context,
                    torch.profiler.record_function,
                )
            if ranks.rank == 0:
                trace.parent.mkdir(parents=True, exist_ok=True)
                with atomic(trace) as partial_file:
                    profiler.export_chrome_trace(str(partial_file))

        def result() -> Result:
            readable = np.setdiff1d(samples, list(evaluation.loader.reading.skipped))
            table = _stages(evaluation, stopwatch.seconds, len(ranks.share(readable)))
            sizes = _batch_sizes(evaluation, readable[:1])
            bare, passes = sizes["images_per_second"].max(), len(readable) * len(evaluation.conditions) / usual
            slowest, attacked = table.loc[table["seconds"].idxmax()], bool((table["kind"] == "attack").any())
            metrics = {
                "images_per_second": len(readable) / usual,
                "passes_per_second": passes,
                "bare_passes_per_second": float(bare),
                "share_of_bare": None if attacked else passes / bare / ranks.size,
                "best_batch_size": int(sizes["batch_size"][sizes["images_per_second"] >= _SAME_SPEED * bare].min()),
                "peak_memory_mb": peak / 1e6,
                "seconds": usual,
                "staged_seconds": staged,
            }
            advice = f"The bottleneck is {slowest['stage']}, with {slowest['share']:.0%} of the time."
            described = evaluation.describe() | {"samples": len(readable), "bottleneck": slowest["stage"]}
            return Result(
                job="profile",
                metrics=metrics,
                undefined={"share_of_bare": "an attack calls the model many times for one condition"}
                if attacked
                else {},
                table=table,
                tables={"batch_sizes": sizes},
                notes=[f"{advice} {_ADVICE[slowest['kind']]}"],
                settings=described,
                identify=identity.copy,
                environment=settings.environment(),
                sample_store=RecordedSamples(
                    pa.table({"id": evaluation.source.shown_ids[readable]}), [{}], [pa.table({"sample": readable})]
                ),
            )

        return publish(context, folder, result)
