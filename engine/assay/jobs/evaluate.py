"""A model's metrics on clean data."""

from assay.jobs.outcome import Outcome, Scored
from assay.jobs.running import run_trials
from assay.jobs.trial import Request
from assay.results.result import Result
from assay.runner.settings import Settings


def evaluate(request: Request, settings: Settings) -> Result:
    return run_trials(lambda: [(request, _score)], settings)[0]


def _score(outcome: Outcome) -> Scored:
    (measures := outcome.measures[0]).add_interval(outcome.task.metric, outcome.intervals[0][0])
    return Scored(measures=measures, table=outcome.findings.tables["classes"])
