"""One model on one data set, clean and under any further conditions: opened, checked, and ready to run."""

import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from numbers import Integral
from pathlib import Path
from typing import Any

import torch

from assay.attacks.arena import AttackOptions
from assay.core.errors import InputError
from assay.core.hashing import digest
from assay.data.sources.files import FileSource
from assay.data.sources.memory import per_sample
from assay.data.sources.registry import open_source
from assay.models.adapters.registry import DataHints, open_model
from assay.models.network import Forward
from assay.models.options import Model
from assay.perturb.ct import Acquisition
from assay.results.contents import Identifier
from assay.runner.conditions import Series, conditions
from assay.runner.inputs import Loader, as_data
from assay.runner.ranks import Ranks
from assay.runner.settings import Settings
from assay.store.lock import run_name
from assay.tasks.base import TaskOptions
from assay.tasks.registry import open_task

METHOD = 1
"""Goes up whenever the same inputs would give other records, so that old parts are never mixed with new."""


@dataclass(frozen=True, kw_only=True)
class Request:
    """What the user asked for. `scoring` holds the job's own options, which are part of the run's identity.

    Without `has_clean`, the data only stands in for clean images, and nothing is reported of it. `names` are
    what a plan calls the model and the data.
    """

    job: str
    model: Any
    data: Any
    plan: Sequence[Series] = ()
    options: TaskOptions
    effort: AttackOptions = field(default_factory=AttackOptions)
    attack_targets: Sequence[Any] | None = None
    has_clean: bool = True
    samples: int | None = None
    tolerance: float | None = None
    names: tuple[str, str] | None = None
    scoring: dict[str, Any] = field(default_factory=dict)
    pictures: bool = False
    run_id: str | None = None
    out: str | Path | None = None

    def __post_init__(self) -> None:
        if self.samples is not None and not (isinstance(self.samples, Integral) and self.samples > 0):
            raise InputError(f"samples must be a positive whole number, not {self.samples!r}.")
        if self.tolerance is not None and not 0 < self.tolerance < 0.5:
            raise InputError(f"tolerance is half an interval's width, above 0 and below 0.5; not {self.tolerance}.")

    @property
    def folder(self) -> Path | None:
        return None if self.out is None else Path(self.out).expanduser()

    def opened(self) -> "Request":
        """With its data opened, so that whatever is made of this request shares one source."""
        data = as_data(self.data)
        return replace(self, data=replace(data, source=open_source(data)))


def _unchanged(pixels: torch.Tensor) -> torch.Tensor:
    return pixels


class Evaluation:
    """Making one reads no more of the data than its first sample, and runs no model."""

    def __init__(self, request: Request, settings: Settings) -> None:
        self.request, self.settings, self.started = request, settings, time.perf_counter()
        data = as_data(request.data)
        self.source = source = open_source(data)
        if request.attack_targets is not None:
            source.attack_targets = per_sample(request.attack_targets, len(source), "targets")
        model = request.model if isinstance(request.model, Model) else Model(request.model)
        hints = DataHints(
            normalised=source.normalised,
            from_files=isinstance(source, FileSource),
            has_scans=source.has_scans,
            task=source.task,
        )
        self.network = open_model(model, settings.device, hints)
        self.task = open_task(self.network, source, request.options)
        if request.tolerance and self.task.no_intervals:
            raise InputError(f"tolerance needs intervals, and there are {self.task.no_intervals}.")
        detector = self.network.detector
        self.prepare = detector.resize if detector and request.options.perturb_at == "model" else _unchanged
        model_size = detector.resized_size(480, 640) if detector and detector.size else None
        physical = any(isinstance(series.distortion, Acquisition) for series in request.plan)
        self.loader = Loader.of(source, data, self.network.preprocessing, settings, model_size, physical)
        self.conditions = conditions(request.plan)

    def running(self) -> AbstractContextManager[Forward]:
        """The model, on the device and at the precision that the settings ask for."""
        settings = self.settings
        return self.network.running(settings.device, getattr(torch, settings.dtype), settings.compile)

    def _method(self) -> dict[str, Any]:
        """The identity, but for the hashes."""
        request, network, source, settings = self.request, self.network, self.source, self.settings
        return {
            "job": request.job,
            "method": METHOD,
            "task": network.task,
            "outputs": network.outputs,
            "classes": network.classes and digest(names[0] for names in network.classes),
            "preprocessing": network.describe() | source.scaling.describe(),
            "decoder": source.decoder(self.loader.reading),
            "perturbations": [
                [series.name, list(series.strengths), series.distortion.version] for series in request.plan
            ],
            "attack_effort": asdict(request.effort),
            "attack_targets": source.attack_targets and digest([repr(source.attack_targets)]),
            "seed": settings.seed,
            "dtype": settings.dtype,
            "compile": settings.compile,
            "samples": request.samples,
            "tolerance": request.tolerance,
            "pictures": request.pictures,
            "pseudonymise": source.pseudonymise,
            **asdict(request.options),
            **request.scoring,
        }

    def identifier(self, ranks: Ranks) -> Identifier:
        """Gives, on the first rank, what tells this run from any other. It holds no model.

        Only a folder or a report needs the data's hash, so that is left until it is wanted.
        """
        method, source, request = self._method(), self.source, self.request
        if ranks.size > 1:
            ranks.agree(method | {"data": digest([source.keys]), "weights": self.network.parameter_digest()})
        if ranks.rank == 0 and not request.folder:
            source.pin()
        weights, run_id = self.network.content_digest() if ranks.rank == 0 else None, request.run_id
        hashes = [weights, *(series.distortion.version for series in request.plan)]
        return cache(
            lambda: (
                {"weights": weights, "data": source.digest, "run_id": run_name(run_id, [source.digest, *hashes])}
                | method
            )
        )

    def describe(self) -> dict[str, Any]:
        """The settings for a report, once the task has begun scoring."""
        request, network, source, settings = self.request, self.network, self.source, self.settings
        preprocessing = network.describe()
        strengths = {series.name: [round(strength, 6) for strength in series.strengths] for series in request.plan}
        if network.preprocessing.size and not isinstance(source, FileSource):
            preprocessing["geometry"] += " (tensors of that size are left as they are)"
        if source.has_scans or source.scaling.window or source.scaling.spacing:
            preprocessing |= source.scaling.describe()
        model, data = request.names or (network.name, source.shown_name)
        return {
            "title": f"{model} on {data}",
            "model": model,
            "data": data,
            "task": network.task,
            **self.task.describe(),
            "per_group": request.options.per_group,
            **request.scoring,
            **{f"attack_{name}": value for name, value in asdict(request.effort).items() if value},
            "perturbations": strengths or None,
            "tolerance": request.tolerance,
            "preprocessing": preprocessing,
            "perturb_at": request.options.perturb_at if network.detector and request.plan else None,
            "loader": source.decoder(self.loader.reading),
            **settings.describe(),
            "batch_size": self.loader.batch_size,
            "seconds": round(time.perf_counter() - self.started, 2),
        }
