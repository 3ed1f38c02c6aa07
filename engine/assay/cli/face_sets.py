"""``assay face-sets``."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import assay
from assay.cli import inputs, options, parsing
from assay.cli.face_swap import face_options
from assay.cli.groups import only, with_groups, without
from assay.core.errors import InputError


@with_groups(
    stated=only(inputs.data_options, "split", "column", "root"),
    networks=face_options,
    engine=without(options.clean_engine_options, "compile", "dtype"),
)
def face_sets(
    faces: Annotated[Path, Argument(help="A subfolder for each person, or a table of path and label.")],
    out: Annotated[Path, Argument(help="A new or empty folder.")],
    stated: "assay.Data",
    networks: dict[str, Any],
    engine: "assay.Engine",
    size: Annotated[list[str] | None, Option(help="The most pairs in a set, as natural=500; repeatable.")] = None,
    occluders: Annotated[bool, Option("--occluders", help="Add made-up occluders, with exact masks.")] = False,
    outlines: Annotated[bool, Option("--outlines", help="Mask the pose set by landmarks, not segmentation.")] = False,
) -> None:
    """Build the four face-swap test sets from faces by identity."""
    from assay.core.formatting import count

    given = parsing.pairs(size, "--size")
    if bad := [text for text in given.values() if not text.isdecimal()]:
        raise InputError(f"--size takes whole numbers, not {bad[0]!r}.")
    sizes = {name: int(text) for name, text in given.items()}
    data = replace(stated, source=faces)
    sets = engine.face_sets(data, out, sizes=sizes, occluders=occluders, outlines=outlines, **networks)
    if not options.is_first():
        return
    for row in sets.itertuples():
        pairs, people = count(row.pairs, "pair", "pairs"), count(row.people, "person", "people")
        print(f"{row.set}: {pairs} of {people}. {row.remark}".rstrip())
    print(f"Wrote {out / 'pairs.csv'}")
