"""``assay evaluate``."""

import assay
from assay.cli import options
from assay.cli.groups import with_groups


@with_groups(
    model=options.model_options, data=options.data_options, output=options.Output, engine=options.engine_options
)
def evaluate(
    model: "assay.Model",
    data: "assay.Data",
    output: options.Output,
    engine: "assay.Engine",
    positive: options.Positive = None,
    threshold: options.Threshold = 0.5,
    pictures: options.Pictures = True,
    run_id: options.RunId = None,
) -> None:
    """Score a model on clean data."""
    output.show(
        lambda: engine.evaluate(
            model, data, positive=positive, threshold=threshold, pictures=pictures, run_id=run_id, out=output.out
        )
    )
