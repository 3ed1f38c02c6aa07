"""The files of a finished run. docs/results.md describes the format."""

from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import pandas as pd

from assay.errors import InputError
from assay.results.claim import PARTS, SUMMARY, read_json
from assay.results.files import as_json, atomic, write_csv, write_text
from assay.results.samples import SavedSamples

if TYPE_CHECKING:
    from assay.results.result import Result

FORMAT = 1
_FIELDS = ("job", "metrics", "undefined", "notes", "settings", "identity", "environment")


def _table_file(name: str) -> str:
    """A table may be named after a user's model."""
    return f"tables/{quote(name, safe='')}"


def write_result(folder: Path, result: "Result") -> None:
    """Write every file, the summary last: a folder that has it is complete."""
    (folder / "tables").mkdir(exist_ok=True)
    frames = {"table": result.table, "pictures": result.pictures}
    for name, frame in (frames | {_table_file(name): frame for name, frame in result.tables.items()}).items():
        with atomic(folder / f"{name}.parquet") as partial:
            frame.to_parquet(partial)
    write_csv(folder / "table.csv", result.table)
    with atomic(folder / "samples.parquet") as partial:
        result.sample_store.write(partial)
    write_text(folder / "report.html", result.html())
    summary = {"format": FORMAT, **{name: getattr(result, name) for name in _FIELDS}, "tables": list(result.tables)}
    write_text(folder / SUMMARY, as_json(summary))
    result.folder = folder


def read_summary(folder: Path) -> dict[str, Any]:
    """What ``result.json`` holds."""
    if not (folder / SUMMARY).is_file():
        if (folder / PARTS).is_dir():
            raise InputError(f"The run in {folder} has not finished. The command that began it carries it on.")
        raise InputError(f"{folder} is not a run folder: it has no {SUMMARY}.")
    summary = read_json(folder / SUMMARY)
    if summary.get("format") != FORMAT:
        raise InputError(
            f"{folder} has format {summary.get('format')!r}; this Assay reads format {FORMAT}. Upgrade it."
        )
    return summary


def read_result(folder: Path) -> dict[str, Any]:
    """The arguments of the Result in `folder`."""
    summary = read_summary(folder)
    try:
        return {name: summary[name] for name in _FIELDS if name != "identity"} | {
            "identify": summary["identity"].copy,
            "table": pd.read_parquet(folder / "table.parquet"),
            "tables": {name: pd.read_parquet(folder / f"{_table_file(name)}.parquet") for name in summary["tables"]},
            "draw_pictures": pd.read_parquet(folder / "pictures.parquet").copy,
            "sample_store": SavedSamples(folder.resolve() / "samples.parquet"),
            "folder": folder,
        }
    except (OSError, KeyError, ValueError) as error:
        raise InputError(f"The run folder {folder} is damaged: {error}") from error
