"""``assay masks``."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import assay
from assay.cli import inputs, options, parsing
from assay.cli.groups import with_groups


@with_groups(output=options.Output)
def masks(
    truth: Annotated[Path, Argument(help="A folder of true masks, or one file.")],
    predictions: Annotated[Path, Argument(help="The predicted masks, under the same names.")],
    output: options.Output,
    metric: Annotated[str | None, Option(help="The headline metric, such as dice, miou or dice/CLASS.")] = None,
    metrics: options.Metrics = None,
    classes: Annotated[str | None, Option(help="Class names from class 0 on: a,b,c or a file.")] = None,
    ignore: inputs.Ignore = None,
    numbering: Annotated[str | None, Option(help="1 if the truth counts classes from 1, with 0 for void.")] = None,
    spacing: Annotated[
        str | None, Option(help="mm between pixels, as 0.7 or 0.7,0.7,2.5. Default: the files'.")
    ] = None,
    surface_tolerance: options.SurfaceTolerance = 1.0,
    annotated_on: Annotated[
        str | None, Option(help="stored takes the arrays as they are, whatever their headers.")
    ] = None,
    only_predicted: Annotated[bool, Option("--only-predicted", help="Leave out cases with no prediction.")] = False,
    pseudonymise: Annotated[bool | None, Option(help="Number the cases in the results. Default: for scans.")] = None,
    pictures: options.Pictures = True,
) -> None:
    """Score saved masks against the truth, without a model."""
    if not options.is_first():
        return
    output.show(
        "masks",
        lambda: assay.Engine().masks(
            truth,
            predictions,
            metric=metric,
            metrics=parsing.listed(metrics),
            classes=parsing.names_or_file(classes),
            ignore=None if ignore is None else parsing.whole_numbers(ignore, "--ignore"),
            numbering=numbering,
            spacing=parsing.numbers(spacing, "--spacing"),
            surface_tolerance=surface_tolerance,
            annotated_on=annotated_on,
            only_predicted=only_predicted,
            pseudonymise=pseudonymise,
            pictures=pictures,
            out=output.out,
        ),
    )
