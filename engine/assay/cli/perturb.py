"""``assay perturb``."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import assay
from assay.cli import inputs, options, parsing
from assay.cli.groups import with_groups, without


@with_groups(
    data=without(inputs.data_argument, "by", "clean", "ignore", "numbering", "text_free"),
    engine=without(options.engine_options, "compile", "dtype"),
)
def perturb(
    data: "assay.Data",
    out: Annotated[Path, Argument(help="A new or empty folder.")],
    engine: "assay.Engine",
    perturbations: options.Perturbations = None,
    size: Annotated[str | None, Option(help="Resize first, to 224 or HEIGHTxWIDTH.")] = None,
) -> None:
    """Write a perturbed copy of a data set, losslessly, with its labels."""
    from assay.core.formatting import count

    table = engine.perturb_data(
        data, out, parsing.selection(perturbations) or "quick", size=parsing.sides(size, "--size")
    )
    if not options.is_first():
        return
    images, conditions = count(table["images"].iloc[0], "image", "images"), count(len(table), "condition", "conditions")
    print(f"Wrote {images} under {conditions}: see {out / 'conditions.csv'}")
    if (out / "skipped.csv").exists():
        print(f"Unreadable files were left out: see {out / 'skipped.csv'}")
