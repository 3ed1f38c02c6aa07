"""What the checks of a model's set-up add to a job: its probes, and the test of rival normalisations."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock

import pandas as pd
import timm
import torch
from torch import nn

import assay
from assay.runner import collector, context, evaluation
from bench import networks
from bench.inputs import image_folder
from bench.timing import Row

_PROBES = ((evaluation, "probe_samples"), (context.Context, "prepare"), (evaluation.Evaluation, "_probed"))
_RIVALS = ((collector, "check_conventions"),)


def _row(name: str, job: str, call: Callable[[], object], parts: tuple[tuple[Any, str], ...], most: float) -> Row:
    """The checks are timed inside the job, since they are smaller than the spread between two runs of it."""
    spent = []

    def timed(function: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(*arguments: Any) -> Any:
            start = time.perf_counter()
            result = function(*arguments)
            spent.append(time.perf_counter() - start)
            return result

        return wrapper

    with ExitStack() as patches:
        for owner, attribute in parts:
            patches.enter_context(mock.patch.object(owner, attribute, timed(getattr(owner, attribute))))
        start = time.perf_counter()
        call()
        rest = time.perf_counter() - start - sum(spent)
    added = f"{sum(spent) / rest:.1%}" + " (**missed**)" * (sum(spent) / rest >= most)
    return {
        "model": name,
        "job": job,
        "the check, s": f"{sum(spent):.2f}",
        "the rest, s": f"{rest:.1f}",
        "added": added,
    }


def run(device: torch.device) -> Iterator[Row]:
    engine, mobilenet = assay.Engine(device, progress=False), timm.create_model("mobilenetv3_small_100", num_classes=4)
    models = {
        "small, 64 px": assay.Model(networks.small(), size=64),
        "mobilenet, 224 px": assay.Model(nn.Sequential(mobilenet), size=224),
    }
    with TemporaryDirectory() as scratch:
        folder = image_folder(Path(scratch), 5000, 257, 301)
        paths = [f"{number % 4}/{number:06}.jpg" for number in range(5000)]
        few = assay.Data(pd.DataFrame({"path": paths[:1000], "label": [path[0] for path in paths[:1000]]}), root=folder)
        for name, model in models.items():
            engine.sweep(model, few, samples=32)
            yield _row(name, "probes, in a quick sweep of 1,000", partial(engine.sweep, model, few), _PROBES, 0.03)
            yield _row(name, "rivals, in an evaluation of 5,000", partial(engine.evaluate, model, folder), _RIVALS, 0.1)
