"""A model's metrics on clean data."""

from assay.results.result import Result
from assay.runner.evaluation import Request
from assay.runner.running import run_evaluations
from assay.runner.scoring import Predictions, Scored
from assay.runner.settings import Settings


def evaluate(request: Request, settings: Settings) -> Result:
    return run_evaluations(lambda: [(request, _score)], settings)[0]


def _score(predictions: Predictions) -> Scored:
    (measures := predictions.measures[0]).add_interval(predictions.task.metric, predictions.intervals[0][0])
    return Scored(measures=measures, table=predictions.analysis.tables["classes"])
