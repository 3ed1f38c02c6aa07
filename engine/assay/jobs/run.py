"""Running a campaign: every cell checked first, finished ones skipped, and a failure kept to its own cell."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from assay.core.errors import InputError
from assay.data.sources.registry import open_source
from assay.results.leaderboard import leaderboard, write_leaderboard
from assay.results.result import Result
from assay.runner.driver import session
from assay.runner.evaluation import Evaluation, Request
from assay.runner.imagenet_c import open_tree
from assay.runner.plan_file import Cell, Plan
from assay.runner.running import run_evaluations
from assay.runner.scoring import Scorer
from assay.runner.settings import Settings
from assay.store.lock import SUMMARY

Planner = Callable[..., tuple[Request, Scorer]]
"""Takes `Engine.sweep`'s arguments."""


def _checked(
    campaign: Plan, cells: Sequence[Cell], plan: Planner, settings: Settings
) -> dict[Cell, tuple[Request, Scorer]]:
    """Open each model on each data set, and let it go again."""
    requests, opened, first, tried = {}, {}, {}, set()
    for cell in cells:
        try:
            if cell.data not in opened:
                data = campaign.data[cell.data]
                opened[cell.data] = data if open_tree(data) else replace(data, source=open_source(data))
            if (cell.data, cell.perturbations) not in first:
                chosen = campaign.perturbations[cell.perturbations]
                first[cell.data, cell.perturbations] = plan(None, opened[cell.data], chosen, **campaign.sweep)
            request, score = first[cell.data, cell.perturbations]
            request = replace(
                request, model=campaign.models[cell.model], out=campaign.out / str(cell), names=(cell.model, cell.data)
            )
            if (kind := (cell.model, cell.data, request.options)) not in tried:
                Evaluation(request, settings)
                tried.add(kind)
        except (InputError, TypeError) as error:  # TOML can give any option a value of the wrong type.
            raise InputError(f"The plan's cell {cell} cannot run, so nothing was started. {error}") from error
        requests[cell] = request, score
    return requests


def _attempt(group: Mapping[Cell, tuple[Request, Scorer]], settings: Settings) -> Iterator[tuple[Cell, str | None]]:
    """Each cell with its error, if any. Where cells fail together, each goes on by itself from what it has."""
    try:
        run_evaluations(group.values, settings)
        failure = None
    except Exception as error:
        failure = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
    if failure is None or len(group) == 1:
        yield from ((cell, failure) for cell in group)
    else:
        for cell, own in group.items():
            yield from _attempt({cell: own}, settings)


def run_campaign(campaign: Plan, shard: tuple[int, int], plan: Planner, settings: Settings) -> Result:
    cells = campaign.cells(shard)
    folders: dict[Cell, Path] = {cell: campaign.out / str(cell) for cell in cells}
    with session(settings) as shared:
        shared.check(*folders.values())
        requests = _checked(campaign, cells, plan, settings)
        before = shared.ranks.first(lambda: {cell for cell in cells if (folders[cell] / SUMMARY).exists()})
    errors: dict[Cell, str | None] = {}
    for _, alike in itertools.groupby(cells, lambda cell: (cell.data, cell.perturbations)):
        while group := {cell: requests[cell] for cell in itertools.islice(alike, campaign.together)}:
            errors.update(_attempt(group, settings))

    def summary() -> Result:
        board = leaderboard([folders[cell] for cell in cells if not errors[cell]], campaign.name, campaign.out)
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
            write_leaderboard(board, campaign.out)
        return board

    with session(settings) as shared:
        return shared.publish(None, summary)
