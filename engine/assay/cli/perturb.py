"""``assay perturb``."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import assay
from assay.cli import inputs, options, parsing
from assay.cli.groups import with_groups


@with_groups(data=inputs.data_argument, engine=options.engine_options)
def perturb(
    data: "assay.Data",
    out: Annotated[Path, Argument(help="A new or empty folder.")],
    engine: "assay.Engine",
    perturbations: options.Perturbations = None,
    size: Annotated[str | None, Option(help="Resize first, to 224 or HEIGHTxWIDTH.")] = None,
) -> None:
    """Write a perturbed copy of a data set, losslessly, with its labels."""
    table = engine.perturb_data(
        data, out, parsing.selection(perturbations) or "quick", size=parsing.sides(size, "--size")
    )
    if not options.is_first():
        return
    print(
        f"Wrote {table['images'].iloc[0]:,} images under each of {len(table)} conditions: see {out / 'conditions.csv'}"
    )
    if (out / "skipped.csv").exists():
        print(f"Unreadable files were left out: see {out / 'skipped.csv'}")
