"""A model's metrics on clean data."""

import numpy as np

from assay.jobs.trial import Outcome, Request, Scored, run_trial
from assay.results.result import Result
from assay.runner.settings import Settings


def evaluate(request: Request, settings: Settings) -> Result:
    return run_trial(request, settings, _score)


def _score(outcome: Outcome) -> Scored:
    metric, measures = outcome.task.metric, outcome.task.measure(outcome.records[0])
    if not np.isnan([measures.values.get(metric, np.nan), *outcome.bounds[0]]).any():
        for side, bound in zip(("low", "high"), outcome.bounds[0], strict=True):
            measures.add(f"{metric}_{side}", bound)
    return Scored(measures=measures, table=outcome.findings.tables["classes"])
