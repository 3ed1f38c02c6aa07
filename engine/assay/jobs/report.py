"""`Engine.report`: one leaderboard of many run folders."""

import os
from collections.abc import Sequence
from pathlib import Path

from assay.core.errors import InputError, listing
from assay.data.paths import short_name
from assay.pairing.ranking import leaderboard
from assay.results.leaderboard import write_leaderboard
from assay.results.result import Result
from assay.store.lock import PARTS, SUMMARY


def find_runs(places: Sequence[Path]) -> tuple[list[Path], list[Path]]:
    """The finished and the unfinished run folders at or under `places`."""
    finished, unfinished = list[Path](), list[Path]()
    for place in places:
        if not place.is_dir():
            raise InputError(f"{place} is not a folder.")
        for folder, subfolders, names in os.walk(place):
            if SUMMARY in names or PARTS in subfolders:
                (finished if SUMMARY in names else unfinished).append(Path(folder))
                subfolders.clear()
    return sorted({folder.resolve(): folder for folder in finished}.values()), sorted(unfinished)


def report(places: Sequence[Path], out: Path | None) -> Result:
    finished, unfinished = find_runs(places)
    if not finished:
        raise InputError(f"There is no finished run in {listing(places)}.")
    root = Path(os.path.commonpath([folder.resolve().parent for folder in finished]))
    board = leaderboard([folder.resolve() for folder in finished], "Leaderboard", root)
    if unfinished:
        board.notes.append(f"Unfinished runs were left out: {listing([short_name(each) for each in unfinished])}.")
    if out:
        write_leaderboard(board, out)
    return board
