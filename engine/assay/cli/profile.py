"""``assay profile``."""

from pathlib import Path
from typing import Annotated

from typer import Option

import assay
from assay.cli import inputs, options, parsing
from assay.cli.groups import with_groups, without


@with_groups(
    model=inputs.model_argument,
    data=without(inputs.data_argument, "by", "text_free"),
    output=options.Output,
    attacks=options.attack_options,
    engine=options.engine_options,
)
def profile(
    model: "assay.Model",
    data: "assay.Data",
    output: options.Output,
    engine: "assay.Engine",
    attacks: options.Attacks,
    perturbations: options.Perturbations = None,
    samples: Annotated[int | None, Option(help="How many images to time. Default: four batches.")] = None,
    trace: Annotated[Path | None, Option(help="A new file for a Chrome trace.")] = None,
) -> None:
    """Show where a sweep's time goes."""
    selection = parsing.selection(perturbations)
    output.show(
        "profile", lambda: engine.profile(model, data, selection, output.out, samples=samples, trace=trace, **attacks)
    )
