"""``assay run``."""

import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import assay
from assay.cli import options
from assay.cli.groups import with_groups
from assay.core.errors import InputError


@with_groups(output=options.Output, engine=options.engine_options)
def run(
    plan: Annotated[Path, Argument(help="A TOML file of models, data and perturbations.")],
    output: options.Output,
    engine: "assay.Engine",
    shard: Annotated[str, Option(help="I/N runs part I, from 0, of N; as for a Slurm array.")] = "0/1",
) -> None:
    """Sweep every model of a plan on every data set, and rank them."""
    if not (parts := re.fullmatch(r"(\d+)/(\d+)", shard)):
        raise InputError(f"--shard takes I/N, such as 0/4, not {shard!r}.")
    output.show("report", lambda: engine.run(plan, output.out, shard=(int(parts[1]), int(parts[2]))))
