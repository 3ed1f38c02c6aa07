"""Evaluations and sweeps, from their requests to their results."""

from collections.abc import Callable, Iterable
from functools import partial

from assay.results.result import Result
from assay.runner.collecting import Collector
from assay.runner.driver import session
from assay.runner.evaluation import Evaluation, Request
from assay.runner.sampling import collect_enough
from assay.runner.scoring import Predictions, Scorer, result_of
from assay.runner.settings import Settings
from assay.store.lock import PARTS


def run_evaluations(planned: Callable[[], Iterable[tuple[Request, Scorer]]], settings: Settings) -> list[Result]:
    """Run requests on one source together, or what is left of each in its folder, and have each one scored.

    They are `planned` once the ranks have met, so that one rank's bad input reaches the others.
    """
    with session(settings) as shared:
        cells = list(planned())
        shared.check(*(request.folder for request, _ in cells))
        scorers = {Evaluation(request, settings): score for request, score in cells}
        identifiers = {evaluation: evaluation.identifier(shared.ranks) for evaluation in scorers}
        results = {
            evaluation: shared.take(evaluation.request.folder, identifiers[evaluation]) for evaluation in scorers
        }
        if unfinished := [evaluation for evaluation, result in results.items() if result is None]:
            parts = [evaluation.request.folder and evaluation.request.folder / PARTS for evaluation in unfinished]
            collector = Collector(unfinished, parts, shared.ranks)
            used = collect_enough(collector, unfinished, shared.ranks)

            def scored(evaluation: Evaluation) -> Result:
                predictions = Predictions(evaluation, collector.records(evaluation, used[evaluation]))
                return result_of(predictions, scorers[evaluation], identifiers[evaluation])

            with collector.committing():
                for evaluation in unfinished:
                    results[evaluation] = shared.publish(evaluation.request.folder, partial(scored, evaluation))
    return [result for result in results.values() if result]
