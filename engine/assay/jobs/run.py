"""`Engine.run`: a plan's cells are checked first, finished ones skipped, and a failure kept to its own cell."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from assay.core.errors import InputError
from assay.data.sources.registry import open_source
from assay.jobs.sweep import plan_sweep
from assay.pairing.ranking import leaderboard
from assay.results.leaderboard import write_leaderboard
from assay.results.result import Result
from assay.runner.driver import job_context, publish, run_jobs
from assay.runner.evaluation import Request
from assay.runner.imagenet_c import open_tree
from assay.runner.options import RunOptions
from assay.runner.plan_file import Cell, Plan, read_plan
from assay.runner.scoring import EvaluationJob, Scorer
from assay.runner.settings import Settings
from assay.store.lock import SUMMARY


def _checked(plan: Plan, cells: Sequence[Cell], settings: Settings) -> dict[Cell, tuple[Request, Scorer]]:
    """Open each model on each data set, and let it go again."""
    requests, opened, first, tried = {}, {}, {}, set()
    for cell in cells:
        try:
            if cell.data not in opened:
                data = plan.data[cell.data]
                opened[cell.data] = data if open_tree(data) else replace(data, source=open_source(data))
            if (cell.data, cell.perturbations) not in first:
                chosen, options = plan.perturbations[cell.perturbations], RunOptions(**plan.sweep)
                first[cell.data, cell.perturbations] = plan_sweep(None, opened[cell.data], chosen, options, settings)
            request, score = first[cell.data, cell.perturbations]
            model, folder = plan.models[cell.model], plan.out / str(cell)
            request = replace(request, model=model, folder=folder, names=(cell.model, cell.data))
            if (kind := (cell.model, cell.data, request.task_options)) not in tried:
                request.open_model(settings)
                tried.add(kind)
        except (InputError, TypeError) as error:  # TOML can give any option a value of the wrong type.
            raise InputError(f"The plan's cell {cell} cannot run, so nothing was started. {error}") from error
        requests[cell] = request, score
    return requests


def _attempt(group: Mapping[Cell, tuple[Request, Scorer]], settings: Settings) -> Iterator[tuple[Cell, str | None]]:
    """Each cell with its error, if any. Where cells fail together, each goes on by itself from what it has."""
    try:
        run_jobs(lambda context: [EvaluationJob(*cell, context) for cell in group.values()], settings)
        failure = None
    except Exception as error:
        failure = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        failure = next(iter(group.values()))[0].source.redacted(failure)
    if failure is None or len(group) == 1:
        yield from ((cell, failure) for cell in group)
    else:
        for cell, own in group.items():
            yield from _attempt({cell: own}, settings)


def run(path: Path, out: Path | None, shard: tuple[int, int], settings: Settings) -> Result:
    plan = read_plan(path)
    plan, settings = replace(plan, out=out or plan.out), replace(settings, **plan.engine)
    cells = plan.cells(shard)
    folders: dict[Cell, Path] = {cell: plan.out / str(cell) for cell in cells}
    with job_context(settings) as context:
        context.check_folders(*folders.values())
        requests = _checked(plan, cells, settings)
        before = context.ranks.first(lambda: {cell for cell in cells if (folders[cell] / SUMMARY).exists()})
    errors: dict[Cell, str | None] = {}
    for _, alike in itertools.groupby(cells, lambda cell: (cell.data, cell.perturbations)):
        while group := {cell: requests[cell] for cell in itertools.islice(alike, plan.together)}:
            errors.update(_attempt(group, settings))

    def summary() -> Result:
        board = leaderboard([folders[cell] for cell in cells if not errors[cell]], plan.name, plan.out)
        states = ["failed" if errors[cell] else "skipped" if cell in before else "done" for cell in cells]
        rows: dict[str, Any] = {
            "cell": list(map(str, cells)),
            "status": states,
            "error": [errors[cell] for cell in cells],
        }
        board.tables["cells"] = pd.DataFrame(rows)
        board.metrics |= {state: states.count(state) for state in ("done", "skipped", "failed")}
        board.notes += [f"{cell} failed: {error}" for cell, error in errors.items() if error]
        if shard[1] == 1:
            write_leaderboard(board, plan.out)
        return board

    with job_context(settings) as context:
        return publish(context, None, summary)
