"""`Engine.evaluate`: a model's metrics on clean data."""

from pathlib import Path
from typing import Any

from assay.results.result import Result
from assay.runner.context import Context
from assay.runner.driver import run_jobs
from assay.runner.evaluation import Request
from assay.runner.options import RunOptions
from assay.runner.predictions import Predictions
from assay.runner.scoring import EvaluationJob, Scored
from assay.runner.settings import Settings


def evaluate(model: Any, data: Any, options: RunOptions, folder: Path | None, settings: Settings) -> Result:
    def open_job(context: Context) -> list[EvaluationJob]:
        return [EvaluationJob(Request.of("evaluate", model, data, options, folder), _score, context)]

    return run_jobs(open_job, settings)[0]


def _score(predictions: Predictions) -> Scored:
    (measures := predictions.measures[0]).add_interval(predictions.task.metric, predictions.intervals[0][0])
    measures.include(predictions.analysis.measures)
    return Scored(measures=measures, table=predictions.analysis.tables["classes"])
