"""``assay diff``."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import assay
from assay.cli import inputs, options
from assay.cli.groups import with_groups, without


@with_groups(output=options.Output, data=without(inputs.data_options, "clean", "pseudonymise", "skip_unreadable"))
def diff(
    baseline: Annotated[Path, Argument(help="The run folder to compare with, such as last night's.")],
    candidate: Annotated[Path, Argument(help="The new run's folder.")],
    output: options.Output,
    data: "assay.Data",
    source: Annotated[
        Path | None,
        Option("--data", help="The runs' data, to draw the samples that changed. An unmoved folder is found anyway."),
    ] = None,
    pictures: options.Pictures = True,
) -> None:
    """Show what changed between two saved runs, with paired intervals."""
    if options.is_first():
        given = source and replace(data, source=source)
        output.show(
            "diff",
            lambda: output.checking(assay.Engine()).diff(
                baseline, candidate, output.out, data=given, pictures=pictures
            ),
        )
