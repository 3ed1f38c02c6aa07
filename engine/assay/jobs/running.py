"""Evaluations and sweeps, from their requests to their results."""

from collections.abc import Callable, Iterable
from functools import partial

from assay.jobs.collecting import Collector
from assay.jobs.outcome import Outcome, Scorer, result_of
from assay.jobs.sampling import collect_enough
from assay.jobs.session import session
from assay.jobs.trial import Request, Trial
from assay.results.claim import PARTS
from assay.results.result import Result
from assay.runner.settings import Settings


def run_trials(planned: Callable[[], Iterable[tuple[Request, Scorer]]], settings: Settings) -> list[Result]:
    """Run requests on one source together, or what is left of each in its folder, and have each one scored.

    They are `planned` once the ranks have met, so that one rank's bad input reaches the others.
    """
    with session(settings) as shared:
        cells = list(planned())
        shared.check(*(request.folder for request, _ in cells))
        scorers = {Trial(request, settings): score for request, score in cells}
        identifiers = {trial: trial.identifier(shared.ranks) for trial in scorers}
        results = {trial: shared.take(trial.request.folder, identifiers[trial]) for trial in scorers}
        if unfinished := [trial for trial, result in results.items() if result is None]:
            parts = [trial.request.folder and trial.request.folder / PARTS for trial in unfinished]
            collector = Collector(unfinished, parts, shared.ranks)
            used = collect_enough(collector, unfinished, shared.ranks)

            def scored(trial: Trial) -> Result:
                outcome = Outcome(trial, collector.records(trial, used[trial]))
                return result_of(outcome, scorers[trial], identifiers[trial])

            with collector.committing():
                for trial in unfinished:
                    results[trial] = shared.publish(trial.request.folder, partial(scored, trial))
    return [result for result in results.values() if result]
