"""What is done with one batch: clean, then each series of conditions, for every model that shares its pixels."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from assay.attacks.arena import AttackOptions
from assay.attacks.objective import Objective, Verdict
from assay.data.batch import Batch
from assay.data.loader import Clock, Loader
from assay.models.prepare import PreparedModel, explaining_failures
from assay.perturb.base import Distortion, Perturbation
from assay.perturb.draws import Draws
from assay.perturb.geometry import Motion
from assay.store.adversarial import ExampleWriter
from assay.tasks.base import Task
from assay.tasks.outputs import as_scores
from assay.tasks.records import Pending
from assay_kernels.normalise import InputFormat

FormatOf = Callable[[torch.Tensor], InputFormat | None]


@dataclass(frozen=True)
class Screen:
    """A model in float16, and the margin under which its decisions are to be made again in float32."""

    model: PreparedModel
    bound: float


@dataclass(kw_only=True)
class Member:
    """One of the models that a step runs. With a `screen`, that takes the perturbed passes.

    `has_gradients` is None until an attack has found out. `save_examples` takes what attacks end on, if that is wanted.
    """

    model: PreparedModel
    task: Task
    screen: Screen | None = None
    is_random: bool = False
    has_run: bool = False
    has_gradients: bool | None = None
    save_examples: ExampleWriter | None = None

    def meet(self, batch: Batch) -> None:
        """A task learns the model's classes from its first clean batch. Give it one, unless it has had one."""
        if not self.has_run:
            self.task.targets(batch[:2], self.model(batch[:2].pixels))
            self.has_run = True

    @property
    def perturbed_model(self) -> PreparedModel:
        return self.screen.model if self.screen else self.model

    def perturbed_record(self, outputs: Any, targets: Any) -> Pending:
        record = self.task.record(outputs, targets, clean=False)
        if self.screen and isinstance(record, dict):
            margin = self.task.decide(outputs, len(targets))["_margin"]
            return record | {"_margin": margin, "_bound": torch.full_like(margin, self.screen.bound)}
        return record


@dataclass
class CleanPass:
    """A member's clean `outputs` for a batch, what they are scored against, and where each attack starts."""

    member: Member
    outputs: Any
    targets: Any
    attacks: dict[str, tuple[Objective, Verdict]] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Step:
    """Yields, condition by condition, a record for each of its members.

    Attributes:
        resize: What is done to the pixels before they are perturbed.
        batch_size: Gives the model's, which falls when memory runs out.
        pooled: How many batches it is given at once, so that an attack's survivors still fill one.
    """

    members: Sequence[Member]
    loader: Loader
    resize: Callable[[torch.Tensor], torch.Tensor]
    plan: Sequence["Series"] = ()
    seed: int = 0
    attack_options: AttackOptions = field(default_factory=AttackOptions)
    batch_size: Callable[[], int] = lambda: 1
    pooled: int = 1
    clock: Clock = nullcontext

    def _in_batches(self, model: Callable[[torch.Tensor], Any], pixels: torch.Tensor) -> Any:
        if self.pooled == 1 or len(pixels) <= self.batch_size():
            return model(pixels)
        return torch.cat([as_scores(model(part), len(part)).clone() for part in pixels.split(self.batch_size())])

    def __call__(self, read: Batch) -> Iterator[Pending]:
        batch, keys, passes = replace(read, pixels=self.resize(read.pixels)), self.loader.keys(read), []
        for member in self.members:
            with self.clock("model"), nullcontext() if member.has_run else explaining_failures(batch.pixels):
                outputs = self._in_batches(member.model, batch.pixels)
            member.has_run = True
            with self.clock("metrics"):
                passes.append(clean := CleanPass(member, outputs, member.task.targets(read, outputs)))
                record = member.task.record(outputs, clean.targets, clean=True)
            for series in self.plan:
                series.start(self, batch, clean, keys)
            yield record
        for series in self.plan:
            yield from series.run(self, batch, passes, Draws.of(self.seed, series.name, keys))

    def score(
        self, clean: CleanPass, versions: Sequence[torch.Tensor], targets: Iterator[Any], normalised: bool
    ) -> Iterator[Pending]:
        """A record for each version of the batch. They go through the model in one call if it gives one tensor."""
        model = clean.member.perturbed_model
        joined = len(versions) > 1 and torch.is_tensor(clean.outputs) and clean.outputs.ndim > 1
        for pixels in [torch.cat(list(versions))] if joined else versions:
            with self.clock("model"):
                outputs = self._in_batches(model.on_normalised if normalised else model, pixels)
            with self.clock("metrics"):
                parts = outputs.split(len(versions[0])) if joined else [outputs]
                records = [clean.member.perturbed_record(part, next(targets)) for part in parts]
            yield from records


def interleaved(members: Iterable[Iterable[Pending]]) -> Iterator[Pending]:
    return itertools.chain.from_iterable(zip(*members, strict=True))


@dataclass(frozen=True)
class Series(ABC):
    """One perturbation or attack at its chosen strengths, mildest first. Each kind runs itself.

    Where the strengths were chosen by severity, `ladder` has those of all the severities.
    """

    distortion: Distortion
    strengths: tuple[float, ...]
    ladder: tuple[float, ...] | None = field(default=None, kw_only=True)

    @property
    def name(self) -> str:
        return self.distortion.name

    @property
    def severities(self) -> Sequence[int]:
        """The user's own strengths count from 1, unless they are severities themselves."""
        if not self.distortion.measured:
            return [int(level) for level in self.strengths]
        return [1 + (self.ladder or self.strengths).index(strength) for strength in self.strengths]

    def start(self, step: Step, batch: Batch, clean: CleanPass, keys: torch.Tensor) -> None:  # noqa: B027
        """Take what is needed of the clean outputs, whose memory the model may reuse in its next call."""

    @abstractmethod
    def run(self, step: Step, batch: Batch, passes: Sequence[CleanPass], draws: Draws) -> Iterator[Pending]:
        """Strength by strength, a record for each member."""


@dataclass(frozen=True)
class PerturbationSeries(Series):
    """Every member gets the same perturbed pixels."""

    def versions(self, step: Step, batch: Batch, draws: Draws, format_of: FormatOf) -> Iterator[torch.Tensor]:
        """The batch at each strength: as pixels, or as a model's input if `format_of` gives a format for them."""
        assert isinstance(self.distortion, Perturbation)
        render = self.distortion.renderer(batch.pixels, draws, step.loader.calibration(batch))
        return (render(strength, format_of(batch.pixels)) for strength in self.strengths)

    def targets(self, step: Step, batch: Batch, clean: CleanPass, draws: Draws) -> Iterator[Any]:
        """What the batch is scored against at each strength."""
        return itertools.repeat(clean.targets)

    def run(self, step: Step, batch: Batch, passes: Sequence[CleanPass], draws: Draws) -> Iterator[Pending]:
        # Samples of a rare shape come a few at a time, so several strengths fill their batch.
        several, model = max(1, step.batch_size() // len(batch)), passes[0].member.perturbed_model
        # The model's input is written directly, if nothing else needs the pixels: no model, no resize, no stopwatch.
        direct = len(passes) == 1 and not model.network.wrapper and step.clock is nullcontext
        versions = self.versions(step, batch, draws, model.input_format if direct else lambda _: None)
        members = [(clean, self.targets(step, batch, clean, draws)) for clean in passes]
        for done in range(0, len(self.strengths), several):
            with step.clock(self.name):
                pixels = [next(versions) for _ in self.strengths[done : done + several]]
            yield from interleaved(step.score(clean, pixels, targets, direct) for clean, targets in members)


@dataclass(frozen=True)
class MotionSeries(PerturbationSeries):
    """The truth moves with the pixels."""

    distortion: Motion

    def targets(self, step: Step, batch: Batch, clean: CleanPass, draws: Draws) -> Iterator[Any]:
        through, sides = step.loader.calibration(batch).through, list(batch.pixels.shape[2:])
        if len(sides) == 3:
            del sides[through]
        for strength in self.strengths:
            yield clean.member.task.moved(clean.targets, self.distortion.maps(draws, strength, sides), through)
