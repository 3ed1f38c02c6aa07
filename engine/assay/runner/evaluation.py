"""One model on one data set, clean and under any further conditions: opened, probed, and ready to run."""

import copy
import re
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from assay.attacks.catalogue import Attack
from assay.core.behaviour import Behaviour
from assay.core.errors import InputError
from assay.core.hashing import digest
from assay.data.options import as_data
from assay.data.sources.base import Source
from assay.data.sources.files import FileSource
from assay.data.sources.memory import per_sample
from assay.data.sources.registry import open_source
from assay.models import probes
from assay.models.network import Network
from assay.models.options import Model
from assay.perturb.base import Perturbation
from assay.perturb.ct import Acquisition
from assay.perturb.draws import Draws
from assay.results.contents import Identifier
from assay.runner.arithmetic import fastest_member
from assay.runner.attack_series import AttackSeries
from assay.runner.conditions import conditions
from assay.runner.context import Context
from assay.runner.loading import check_same_data, most_samples, open_loader, probe_samples
from assay.runner.options import RunOptions
from assay.runner.settings import Settings
from assay.runner.step import Member, Series, Step
from assay.store.adversarial import ExampleWriter
from assay.store.lock import run_name
from assay.tasks.base import Task, TaskOptions
from assay.tasks.registry import open_task

METHOD = 3
"""Goes up whenever the same inputs would give other records, so that old parts are never mixed with new."""

_USUAL_SPLIT = re.compile(r"(?i)all|(train(ing)?|val(id(ation)?)?|test(ing)?|dev|holdout|fold)[ _-]?\d{0,4}")
"""Any other split may be a folder that is named after a patient or a site."""


@dataclass(frozen=True, kw_only=True)
class Request:
    """What the user asked for, with the data opened. Requests that share a `source` share its decoding.

    Attributes:
        split: The split that the user chose, as a report may show it.
        has_clean: False if the data only stands in for clean images, so that nothing is reported of it.
        names: What a plan calls the model and the data.
        scoring: The job's own options, as they go into the run's identity and settings.
    """

    job: str
    model: Any
    source: Source
    split: str | None = None
    skip_unreadable: bool = False
    options: RunOptions
    plan: Sequence[Series] = ()
    has_clean: bool = True
    names: tuple[str, str] | None = None
    scoring: dict[str, Any] = field(default_factory=dict)
    folder: Path | None = None

    @classmethod
    def of(cls, job: str, model: Any, data: Any, options: RunOptions, folder: Path | None) -> "Request":
        stated = as_data(data)
        source, skip = open_source(stated), stated.skip_unreadable
        if source.label_question:
            raise InputError(source.label_question)
        split = None if stated.split is None else str(stated.split)
        if split and source.pseudonymise and not _USUAL_SPLIT.fullmatch(split):
            split = "(withheld)"
        return cls(
            job=job, model=model, source=source, split=split, skip_unreadable=skip, options=options, folder=folder
        )

    @property
    def attacks(self) -> list[Attack]:
        return [series.distortion for series in self.plan if isinstance(series, AttackSeries)]

    @property
    def task_options(self) -> TaskOptions:
        return self.options.for_task(all_metrics=self.job != "sweep", attacked=bool(self.attacks))

    def example_writer(self) -> ExampleWriter | None:
        if not self.options.save_examples:
            return None
        if not (self.folder and self.attacks):
            raise InputError("save_examples needs an attack, and a run folder to save into: give --out (out=...).")
        return ExampleWriter(self.folder, self.source.shown_ids)

    def open_model(self, settings: Settings) -> tuple[Network, Task]:
        """Open the model and check the options against it, without running it."""
        if (targets := self.options.attack_targets) is not None:
            self.source.attack_targets = per_sample(targets, len(self.source), "targets")
        self.options.for_attacks()  # This refuses bad values before the model is loaded.
        model = self.model if isinstance(self.model, Model) else Model(self.model)
        network, task = open_task(model, self.source, self.task_options, settings.device)
        if self.options.tolerance and task.no_intervals:
            raise InputError(f"tolerance needs intervals, and there are {task.no_intervals}.")
        return network, task


def _unchanged(pixels: torch.Tensor) -> torch.Tensor:
    return pixels


def _behaviour_of(perturbation: Perturbation, strengths: Sequence[float], sample: torch.Tensor) -> Behaviour:
    """What a user's perturbation makes of a fixed image of the sample's shape."""
    image = probes.fixed_image(sample.shape[1:], 0).to(sample.device)
    draws = Draws.of(0, perturbation.name, torch.arange(1, device=sample.device))

    def call() -> probes.Summary:
        return [probes.summarise(perturbation(image, strength, draws), 1)[0] for strength in strengths]

    return probes.observe(call, sample.device)[0]


class Evaluation:
    """A model that is ready to run on a data set. Making one probes the model, and checks that all ranks agree.

    Attributes:
        prepared: The model in float32, and what its probes showed.
        member: The model as the steps run it.
        screening: What screening did, once it has ended.
        resize: What is done to the pixels before they are perturbed.
    """

    def __init__(self, request: Request, context: Context) -> None:
        settings, source = context.settings, request.source
        self.request, self.settings, self.source, self.started = request, settings, source, time.perf_counter()
        writer = request.example_writer()
        self.network, self.task = request.open_model(settings)
        self.conditions, detector = conditions(request.plan), self.network.detector
        self.resize = detector.resize if detector and request.options.perturb_at == "model" else _unchanged
        self.loader = open_loader(
            source,
            self.network.preprocessing,
            settings,
            skip_unreadable=request.skip_unreadable,
            model_size=detector.resized_size(480, 640) if detector and detector.size else None,
            hounsfield=any(isinstance(series.distortion, Acquisition) for series in request.plan),
        )
        context.ranks.agree(self._method())
        samples = [self.resize(pixels) for pixels in probe_samples(self.loader, settings.seed)]
        check_same_data(source, context.ranks, self.loader)
        self._weights = self.network.weights_digest()
        self.prepared = context.prepare(self.network, samples)
        model = self.prepared.at_precision(getattr(torch, settings.precision), settings.compile)
        self.member = Member(model=model, task=self.task, is_random=self.prepared.is_random, save_examples=writer)
        self._is_tuned = False
        self.screening: dict[str, float] | None = None
        if not self.prepared.seen.takes_batches:
            self.loader = replace(self.loader, batch_size=1)
        elif not settings.batch_size:
            most = most_samples(
                self.prepared.seen.width, self.loader.pixels if self.network.segmenter else 1, settings.device
            )
            self.loader = replace(self.loader, batch_size=min(self.loader.batch_size, most))
        self._behaviour = self._probed(samples[0])
        context.ranks.agree({"behaviour": self._behaviour})

    def step(self) -> Step:
        """What puts a batch through this model alone."""
        return Step(
            members=[self.member],
            loader=self.loader,
            resize=self.resize,
            plan=self.request.plan,
            seed=self.settings.seed,
            attack_options=self.request.options.for_attacks(),
            batch_size=lambda: self.loader.batch_size,
        )

    def tune(self, samples: np.ndarray) -> None:
        """Choose the arithmetic, the first time that there are samples to run."""
        # A tolerance stops by the records as they come, so they have to be float32's from the start.
        if len(samples) and not self._is_tuned and not self.request.options.tolerance:
            self.member, self._is_tuned = fastest_member(self.step(), samples, self.prepared, self.settings), True

    def in_float32(self, plan: Sequence[Series]) -> "Evaluation":
        """The same model on the same data in plain float32, under another plan."""
        plain = copy.copy(self)
        plain.request, plain.conditions, plain._is_tuned = replace(self.request, plan=plan), conditions(plan), True
        plain.task = copy.copy(self.task)
        plain.member = replace(self.member, model=self.prepared.model, task=plain.task, screen=None)
        return plain

    def _probed(self, sample: torch.Tensor) -> dict[str, Any]:
        """What the user's code computes: the model, its gradient if that is used, and registered perturbations."""
        plan, seen = self.request.plan, self.prepared.seen
        found = {"model": self.prepared.behaviour(on_samples=self.source.is_stored)}
        if self.request.attacks and not self.prepared.is_random:
            # Not quite black or white, where a clamp's gradient would turn on the last bit.
            image = 0.05 + 0.9 * probes.fixed_image(seen.batch[0].shape[1:], 0).to(sample.device)
            found["gradient"] = probes.gradient(self.prepared.model, image)
        for series in plan:
            if isinstance(own := series.distortion, Perturbation) and own.is_registered:
                found[f"perturbation/{series.name}"] = _behaviour_of(own, series.strengths, sample)
        return {name: behaviour.as_json() for name, behaviour in found.items()}

    def _method(self) -> dict[str, Any]:
        """The part of the run's identity that is known without hashing the data or running the model."""
        request, network, source, settings = self.request, self.network, self.source, self.settings
        return {
            "job": request.job,
            "method": METHOD,
            "task": network.task,
            "outputs": network.outputs,
            "classes": network.classes and digest(names[0] for names in network.classes),
            "subset": network.subset or None,
            "preprocessing": network.describe() | source.scaling.describe(),
            "decoder": source.decoder(self.loader.reading),
            "perturbations": [[own.name, list(own.strengths), own.distortion.version] for own in request.plan],
            "attack_effort": asdict(request.options.for_attacks()),
            "attack_targets": source.attack_targets and digest([repr(source.attack_targets)]),
            "seed": settings.seed,
            "dtype": settings.precision,
            "compile": settings.compile,
            "samples": request.options.samples,
            "tolerance": request.options.tolerance,
            "pictures": request.options.pictures,
            "save_examples": request.options.save_examples,
            "pseudonymise": source.pseudonymise,
            "text_free": source.text_free,
            **asdict(request.task_options),
            **request.scoring,
        }

    def identifier(self) -> Identifier:
        """A function that returns the run's identity. It holds no model, and hashes the data only when it is called."""
        known, source, weights = self._method() | {"behaviour": self._behaviour}, self.source, self._weights
        versions, run_id = [series.distortion.version for series in self.request.plan], self.request.options.run_id
        source.pin()

        def identity() -> dict[str, Any]:
            hashes = {"weights": weights(), "data": source.digest}
            return hashes | {"run_id": run_name(run_id, [*hashes.values(), *versions])} | known

        return cache(identity)

    def describe(self) -> dict[str, Any]:
        """The settings for a report, once the task has begun scoring."""
        request, network, source, settings = self.request, self.network, self.source, self.settings
        preprocessing = network.describe()
        strengths = {series.name: [round(strength, 6) for strength in series.strengths] for series in request.plan}
        if network.preprocessing.size and not isinstance(source, FileSource):
            preprocessing["geometry"] += " (tensors of that size are left as they are)"
        if source.has_scans or not source.scaling.leaves_pictures_alone:
            preprocessing |= {name: own for name, own in source.scaling.describe().items() if own is not None}
        model, data = request.names or (network.name, source.shown_name)
        return {
            "title": f"{model} on {data}",
            "model": model,
            "data": data,
            "split": request.split,
            "samples_in_data": len(source),
            "task": network.task,
            **self.task.describe(),
            "prompts": network.prompts,
            "per_group": request.options.per_group,
            **request.scoring,
            **{f"attack_{name}": value for name, value in asdict(request.options.for_attacks()).items() if value},
            "attacks": {own.name: own.describe(request.options.for_attacks()) for own in request.attacks} or None,
            "perturbations": strengths or None,
            "tolerance": request.options.tolerance,
            "preprocessing": preprocessing,
            "perturb_at": request.options.perturb_at if network.detector and request.plan else None,
            "loader": source.decoder(self.loader.reading),
            **settings.describe(),
            **self.member.perturbed_model.describe(),
            "dtype": "screened" if self.screening else settings.precision,
            "screening": self.screening,
            "random_model": self.prepared.is_random or None,
            "batch_size": self.loader.batch_size,
            "seconds": round(time.perf_counter() - self.started, 2),
        }
