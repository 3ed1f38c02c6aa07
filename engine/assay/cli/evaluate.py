"""``assay evaluate``."""

from typing import Any

import assay
from assay.cli import options
from assay.cli.groups import with_groups


@with_groups(
    model=options.model_options,
    data=options.data_options,
    output=options.Output,
    matching=options.matching_options,
    engine=options.engine_options,
)
def evaluate(
    model: "assay.Model",
    data: "assay.Data",
    output: options.Output,
    engine: "assay.Engine",
    matching: dict[str, Any],
    positive: options.Positive = None,
    threshold: options.Threshold = 0.5,
    ap_intervals: options.ApIntervals = False,
    pictures: options.Pictures = True,
    run_id: options.RunId = None,
) -> None:
    """Score a model on clean data."""
    output.show(
        lambda: engine.evaluate(
            model,
            data,
            positive=positive,
            threshold=threshold,
            pictures=pictures,
            run_id=run_id,
            out=output.out,
            ap_intervals=ap_intervals,
            **matching,
        )
    )
