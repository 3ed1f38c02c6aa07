"""The jobs that are about many runs, and about time."""

import copy
import inspect
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from assay.facade.models import ModelJobs

if TYPE_CHECKING:
    from assay.results.result import Result
    from assay.runner.conditions import Selection


class ClusterJobs(ModelJobs):
    def profile(
        self,
        model: Any,
        data: Any,
        perturbations: "Selection | None" = None,
        out: str | Path | None = None,
        *,
        samples: int | None = None,
        trace: str | Path | None = None,
        attack_steps: int | None = None,
        attack_queries: int | None = None,
    ) -> "Result":
        """Where a sweep's time goes, with a row per stage. The other arguments are those of `sweep`.

        Args:
            samples: How many to time; by default four batches for each rank.
            trace: A new file for a Chrome trace of two batches.
        """
        from assay.jobs.profile import profile

        effort = {"attack_steps": attack_steps, "attack_queries": attack_queries}
        planned = partial(self._planned, model, data, perturbations, out, samples=samples, **effort)
        return profile(lambda: planned()[0], self._settings, None if trace is None else Path(trace).expanduser())

    def run(self, plan: str | Path, out: str | Path | None = None, *, shard: tuple[int, int] = (0, 1)) -> "Result":
        """Sweep each model of a TOML plan on each of its data sets, and rank them. docs/clusters.md gives the format.

        A cell that fails does not stop the others: see ``metrics["failed"]`` and ``tables["cells"]``.

        Args:
            out: The folder of the cells' run folders, in place of the plan's own.
            shard: (i, n) runs only part i, from 0, of n; as for a Slurm array.
        """
        from assay.jobs.run import run_campaign
        from assay.runner.plan_file import read_plan

        parameters = inspect.signature(self.sweep).parameters.values()
        campaign = read_plan(
            Path(plan).expanduser(), [each.name for each in parameters if each.kind is each.KEYWORD_ONLY]
        )
        engine = copy.copy(self)
        engine._settings = replace(self._settings, **campaign.engine)
        campaign = campaign if out is None else replace(campaign, out=Path(out).expanduser())
        return run_campaign(campaign, shard, engine._planned, engine._settings)

    def report(self, runs: str | Path | Sequence[str | Path], out: str | Path | None = None) -> "Result":
        """One leaderboard of the run folders at or under `runs`; in `out` as HTML, CSV and Markdown."""
        from assay.results.leaderboard import report

        places = [Path(run).expanduser() for run in ([runs] if isinstance(runs, str | os.PathLike) else runs)]
        return report(places, None if out is None else Path(out).expanduser())
