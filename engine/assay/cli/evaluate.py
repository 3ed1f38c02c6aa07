"""``assay evaluate``."""

import assay
from assay.cli import inputs, options
from assay.cli.groups import with_groups, without


@with_groups(
    model=inputs.model_argument,
    data=without(inputs.data_argument, "clean"),
    output=options.Output,
    scoring=options.scoring_options,
    matching=options.matching_options,
    engine=options.clean_engine_options,
)
def evaluate(
    model: "assay.Model",
    data: "assay.Data",
    output: options.Output,
    engine: "assay.Engine",
    scoring: options.Scoring,
    matching: options.Matching,
    surface_tolerance: options.SurfaceTolerance = 1.0,
    ap_intervals: options.ApIntervals = True,
    pictures: options.Pictures = True,
) -> None:
    """Score a model on clean data."""
    output.show(
        "evaluate",
        lambda: output.checking(engine).evaluate(
            model,
            data,
            pictures=pictures,
            out=output.out,
            surface_tolerance=surface_tolerance,
            ap_intervals=ap_intervals,
            **scoring,
            **matching,
        ),
    )
