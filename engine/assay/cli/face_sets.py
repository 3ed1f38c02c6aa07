"""``assay face-sets``."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import assay
from assay.cli import options, parsing
from assay.cli.face_swap import face_options
from assay.cli.groups import with_groups
from assay.core.errors import InputError


@with_groups(networks=face_options, engine=options.engine_options)
def face_sets(
    faces: Annotated[Path, Argument(help="A subfolder for each person, or a table of path and label.")],
    out: Annotated[Path, Argument(help="A new or empty folder.")],
    networks: dict[str, Any],
    engine: "assay.Engine",
    size: Annotated[list[str] | None, Option(help="The most pairs in a set, as natural=500; repeatable.")] = None,
    occluders: Annotated[bool, Option("--occluders", help="Add made-up occluders, with exact masks.")] = False,
    outlines: Annotated[bool, Option("--outlines", help="Mask the pose set by landmarks, not segmentation.")] = False,
) -> None:
    """Build the four face-swap test sets from faces by identity."""
    given = parsing.pairs(size, "--size")
    if bad := [text for text in given.values() if not text.isdecimal()]:
        raise InputError(f"--size takes whole numbers, not {bad[0]!r}.")
    sizes = {name: int(text) for name, text in given.items()}
    sets = engine.face_sets(faces, out, sizes=sizes, occluders=occluders, outlines=outlines, **networks)
    if not options.is_first():
        return
    for row in sets.itertuples():
        print(f"{row.set}: {row.pairs:,} pairs of {row.people:,} people. {row.remark}".rstrip())
    print(f"Wrote {out / 'pairs.csv'}")
