"""``assay report``."""

from pathlib import Path
from typing import Annotated

from typer import Argument

import assay
from assay.cli import options
from assay.cli.groups import with_groups


@with_groups(output=options.Output)
def report(
    runs: Annotated[list[Path], Argument(help="Run folders, or folders that hold them.")], output: options.Output
) -> None:
    """Rank saved runs and mark ties; with --out, as HTML, CSV, Markdown and LaTeX."""
    if options.is_first():
        output.show("report", lambda: assay.Engine().report(runs, output.out))
