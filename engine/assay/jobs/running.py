"""A job from start to finish on every rank: its folder, its work, and its one Result."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from assay.jobs.collecting import Collector
from assay.jobs.outcome import Outcome, Scorer, result_of
from assay.jobs.sampling import collect_enough
from assay.jobs.trial import Request, Trial
from assay.results.claim import PARTS, SUMMARY, check_usable, claim
from assay.results.folder import write_result
from assay.results.result import Result, load
from assay.results.samples import SavedSamples
from assay.runner.guest import as_guest
from assay.runner.ranks import Ranks, together
from assay.runner.settings import Settings


@dataclass(frozen=True)
class Session:
    """The first rank alone holds and writes run folders."""

    ranks: Ranks
    _held: ExitStack

    def take(self, folder: Path | None, identity: Mapping[str, Any]) -> Result | None:
        """Hold `folder` until the session ends. Returns its result, if that run has finished already."""

        def taken() -> Result | None:
            assert folder is not None
            self._held.enter_context(claim(folder, identity))
            return load(folder) if (folder / SUMMARY).exists() else None

        return self.ranks.first(taken) if folder else None

    def publish(self, folder: Path | None, make: Callable[[], Result]) -> Result:
        """Make the result on the first rank, save it, and give it to every rank."""

        def made() -> Result:
            result = make()
            if self.ranks.size > 1:
                result.settings["ranks"] = self.ranks.size
                _ = result.pictures  # Drawn now, while a failure can still reach the others.
            if folder:
                write_result(folder, result)
            if folder and self.ranks.size > 1:  # The others read the samples from there, if they want them.
                result.sample_store = SavedSamples(folder.resolve() / "samples.parquet")
            return result

        return self.ranks.first(made)


@contextmanager
def session(settings: Settings, *folders: Path | None) -> Iterator[Session]:
    """Run as a guest, with the other ranks. `folders` that cannot be used are refused before any work."""
    device = settings.device  # Before any group is made, which would hide that torchrun chose it.
    with ExitStack() as held, together(settings.distributed) as ranks, as_guest(device, settings.seed):
        for folder in filter(None, folders if ranks.rank == 0 else ()):
            check_usable(folder)
        yield Session(ranks, held)


def run_trials(cells: Sequence[tuple[Request, Scorer]], settings: Settings) -> list[Result]:
    """Run requests on one source together, or what is left of each in its folder, and have each one scored."""
    with session(settings, *(request.folder for request, _ in cells)) as shared:
        scorers = {Trial(request, settings): score for request, score in cells}
        identities = {trial: trial.identity(shared.ranks) for trial in scorers}
        results = {trial: shared.take(trial.request.folder, identities[trial]) for trial in scorers}
        if unfinished := [trial for trial, result in results.items() if result is None]:
            parts = [trial.request.folder and trial.request.folder / PARTS for trial in unfinished]
            collector = Collector(unfinished, parts, shared.ranks)
            used = collect_enough(collector, unfinished, shared.ranks)

            def scored(trial: Trial) -> Result:
                outcome = Outcome(trial, collector.records(trial, used[trial]))
                return result_of(outcome, scorers[trial], identities[trial])

            with collector.committing():
                for trial in unfinished:
                    results[trial] = shared.publish(trial.request.folder, partial(scored, trial))
    return [result for result in results.values() if result]
