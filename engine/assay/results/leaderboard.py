"""A leaderboard's files."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

from assay.core.errors import InputError, listing
from assay.results.report import boards, changes
from assay.results.result import Result
from assay.store.files import write_csv, write_text

_MARK = "Assay · leaderboard"


def _markdown(table: pd.DataFrame) -> str:
    def cell(value: Any) -> str:
        text = changes.number(value) if isinstance(value, float) or pd.isna(value) else " ".join(str(value).split())
        return re.sub(r"[\\`*_\[\]<>|&~$!]", r"\\\g<0>", text)

    lines = [table.columns, ["---"] * table.shape[1], *table.itertuples(index=False)]
    return "".join(f"| {' | '.join(map(cell, line))} |\n" for line in lines)


def write_leaderboard(board: Result, folder: Path) -> None:
    """Write ``leaderboard.html``, ``.csv``, ``.md`` and ``.tex``. Only an earlier leaderboard is replaced."""
    page, *texts = (folder / f"leaderboard.{kind}" for kind in ("html", "csv", "md", "tex"))
    ours = page.is_file() and _MARK.encode() in page.read_bytes()
    held = [path.name for path in (page, *texts) if path.exists() and not ours]
    if ours and texts[2].exists() and not texts[2].read_bytes().startswith(boards.LATEX_HEADER.encode()):
        held = [texts[2].name]
    if held:
        raise InputError(f"{folder} holds a {listing(held)} that Assay did not write. Choose another folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from error
    write_text(page, board.html())
    write_csv(texts[0], board.table)
    write_text(texts[1], _markdown(board.table))
    write_text(texts[2], boards.latex(board))
    board.folder = folder
