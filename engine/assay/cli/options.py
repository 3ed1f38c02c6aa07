"""The options that several commands share."""

import itertools
import json
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack, redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypedDict

from typer import Exit, Option

import assay
from assay.cli import parsing
from assay.cli.command import in_its_words
from assay.cli.groups import section, without
from assay.core.errors import InputError
from assay.core.launch import under_torchrun
from assay.core.scripts import user_script
from assay.results import trackers
from assay.results.gates import Gate, check_spelling

if TYPE_CHECKING:
    from assay import Result

Perturbations = Annotated[
    list[str] | None,
    Option("--perturbations", "-p", help="A name or suite, or NAME=STRENGTH,STRENGTH; repeatable. Default: quick."),
]
Metrics = Annotated[list[str] | None, Option("--metrics", "-m", help="For boxes or masks: what to compute.")]
SurfaceTolerance = Annotated[float, Option(help="For surface Dice: the mm, or pixels, that a surface may be off.")]
Pictures = Annotated[bool, Option(help="Show example images in the report.")]
ApIntervals = Annotated[bool, Option(help="Whether a detector's AP gets intervals.")]
RunId = Annotated[str | None, Option(help="Lets a run resume although its model cannot be hashed.")]
Plugins = Annotated[list[Path] | None, Option(help="A Python file that calls assay.register; repeatable.")]


GATE_FAILED, FAILED = 1, 3
AT_THE_END = ExitStack()
"""Is closed when the command ends, however it does."""


def is_first() -> bool:
    """Of torchrun's processes, only the first prints, and does a job that is not shared."""
    return not under_torchrun() or os.environ["RANK"] == "0"


def run_plugins(files: list[Path] | None) -> None:
    for file in files or ():
        with redirect_stdout(sys.stderr), user_script(file):
            pass


@section("How it runs")
def engine_options(
    device: Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
    seed: Annotated[int, Option(help="Decides every random draw.")] = 0,
    batch_size: Annotated[int | None, Option(help="Default: from the image size and the device.")] = None,
    dtype: Annotated[str, Option(help="auto, screened, float32, bfloat16 or float16.")] = "auto",
    loader: Annotated[str, Option(help="auto, pillow or dali.")] = "auto",
    progress: Annotated[bool, Option(help="Show a progress bar on stderr.")] = True,
    frost_textures: Annotated[Path | None, Option(help="A folder of photographs for frost to use.")] = None,
    plugin: Plugins = None,
    compile: Annotated[bool, Option("--compile", help="Run the model through torch.compile.")] = False,
    distributed: Annotated[bool | None, Option(help="Share the job between ranks. Default: under torchrun.")] = None,
) -> "assay.Engine":
    run_plugins(plugin)
    shared = under_torchrun() if distributed is None else distributed
    engine = assay.Engine(
        device,
        seed,
        batch_size,
        dtype,
        loader,
        shared,
        compile=compile,
        progress=progress,
        frost_textures=frost_textures,
    )
    AT_THE_END.callback(engine.close)
    return engine


clean_engine_options = without(engine_options, "frost_textures", "plugin")
"""For a command that has no perturbations to choose."""


class Scoring(TypedDict):
    metric: str | None
    positive: str | None
    threshold: float
    per_group: str | None
    samples: int | None
    run_id: str | None


class Attacks(TypedDict):
    attack_steps: int | None
    attack_queries: int | None


class Matching(TypedDict):
    metrics: list[str] | None
    low: float
    high: float
    min_confidence: float
    max_detections: int


@section("Scoring")
def scoring_options(
    metric: Annotated[str | None, Option(help="The headline metric, such as auc or recall/CLASS.")] = None,
    positive: Annotated[str | None, Option(help="Of two named classes, the positive one.")] = None,
    threshold: Annotated[float, Option(help="The probability above which a sample or pixel is positive.")] = 0.5,
    per_group: Annotated[str | None, Option(help="Score patients, by their slices' mean or max probability.")] = None,
    samples: Annotated[int | None, Option(help="Use only this many, chosen by the seed.")] = None,
    run_id: RunId = None,
) -> Scoring:
    return Scoring(
        metric=metric, positive=positive, threshold=threshold, per_group=per_group, samples=samples, run_id=run_id
    )


@section("Attacks")
def attack_options(
    attack_steps: Annotated[int | None, Option(help="Steps per budget. Default: 10 for pgd, 100 for apgd.")] = None,
    attack_queries: Annotated[int | None, Option(help="Queries per budget for square. Default: 1000.")] = None,
) -> Attacks:
    return Attacks(attack_steps=attack_steps, attack_queries=attack_queries)


@section("Boxes and masks")
def matching_options(
    metrics: Metrics = None,
    low: Annotated[float, Option(help="The least IoU at which leftover boxes are matched, by IoS.")] = 0.3,
    high: Annotated[float, Option(help="The IoU above which boxes are matched first.")] = 0.5,
    min_confidence: Annotated[float, Option(help="The matcher passes over boxes below it; AP uses all.")] = 0.25,
    max_detections: Annotated[int, Option(help="The most that AP keeps for each image and class.")] = 100,
) -> Matching:
    return {
        "metrics": parsing.listed(metrics),
        "low": low,
        "high": high,
        "min_confidence": min_confidence,
        "max_detections": max_detections,
    }


def unused_folder(name: str) -> Path:
    folders = (Path("runs") / f"{name}-{number}" for number in itertools.count(1))
    return next(folder for folder in folders if not folder.exists())


@section("The result")
@dataclass(frozen=True)
class Output:
    """Where a job's result goes."""

    out: Annotated[Path | None, Option(help="The run folder to write, with the report.")] = None
    as_json: Annotated[bool, Option("--json", help="Print only the metrics, as JSON.")] = False
    require: Annotated[
        list[str] | None,
        Option(help="Exit with 1 unless this holds, as 'METRIC>=0.6' or 'METRIC.low>=0.6'; repeatable."),
    ] = None
    log: Annotated[
        list[str] | None,
        Option(help="Log to mlflow, wandb or tensorboard; TRACKER=RUN names the run, or the folder. Repeatable."),
    ] = None
    log_step: Annotated[int | None, Option(help="The training step at which --log files the result.")] = None

    def _destinations(self) -> list[tuple[str, str | None]]:
        """Each tracker that is asked for, with its run if one is named."""
        if self.log_step is not None and not self.log:
            raise InputError("--log-step needs a tracker: add --log mlflow, wandb or tensorboard.")
        parts = (text.partition("=") for text in self.log or ())
        return list(dict.fromkeys((tracker, run or None) for tracker, _, run in parts))

    def _log(self, result: "Result") -> None:
        """A tracker that fails changes no exit code. The result is then saved, if it has not been."""
        sys.stdout.flush()  # A client may try for minutes before it gives up.
        for tracker, run in self._destinations():
            try:
                with redirect_stdout(sys.stderr):
                    trackers.send(result, tracker, run, step=self.log_step)
            except trackers.TrackerError as error:
                print(f"Warning: {error}", file=sys.stderr)
                if result.job != "report":  # A leaderboard is made of runs that are saved already.
                    print(self._keep(result, tracker, run), file=sys.stderr)

    def _keep(self, result: "Result", tracker: str, run: str | None) -> str:
        """Save a result that could not be logged, and say how to log it later."""
        try:
            folder = result.folder or result.save(unused_folder(result.job))
        except InputError as error:
            return f"Nor could it be saved. {error}"
        options = f", {run!r}" * bool(run) + f", step={self.log_step}" * (self.log_step is not None)
        return (
            f"The result is in {folder}. To log it later, call assay.load({str(folder)!r}).log({tracker!r}{options})."
        )

    def checking(self, engine: "assay.Engine") -> "assay.Engine":
        return engine.expecting([Gate.of(text).name for text in self.require or ()])

    def show(self, kind: str, job: Callable[[], "Result"]) -> None:
        """Run a job of that `kind` and print its result. Whatever else prints meanwhile goes to stderr."""
        for gate in (gates := list(map(Gate.of, self.require or ()))):
            check_spelling(gate.name, kind)
        with redirect_stdout(sys.stderr):
            for tracker, _ in self._destinations():
                trackers.check_tracker(tracker, self.log_step)
            result = job()
        if not is_first():
            return
        readable = sys.stderr if self.as_json else sys.stdout
        notes = list(map(in_its_words, result.notes))
        if self.as_json:
            print(json.dumps(result.metrics, indent=2))
            print(*(f"Note: {note}\n" for note in notes), sep="", end="", file=readable)
        else:
            reasons = {name: in_its_words(reason) for name, reason in result.undefined.items()}
            print(replace(result, notes=notes, undefined=reasons))
        if result.folder:
            page = "leaderboard.html" if result.job == "report" else "report.html"
            print(f"\nReport: {result.folder / page}", file=readable)
        self._log(result)
        if result.job == "report" and result.metrics.get("failed"):
            raise Exit(FAILED)
        if failures := [failure for gate in gates if (failure := gate.failure(result))]:
            print(*(f"Not met: {failure}" for failure in failures), sep="\n", file=sys.stderr)
            raise Exit(GATE_FAILED)
