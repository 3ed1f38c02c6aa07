"""The files of a finished run. docs/results.md describes the format."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pandas as pd
import pyarrow.parquet as pq

from assay.core.errors import InputError
from assay.store.files import as_json, atomic, write_csv, write_text
from assay.store.lock import PARTS, SUMMARY, TABLES, read_json
from assay.store.samples import Samples, SavedSamples

FORMAT = 2
"""Format 1 has the same files, but several of its metrics were defined or named differently."""
FIELDS = ("format", "job", "metrics", "undefined", "notes", "settings", "identity", "environment")


def _table_file(name: str) -> str:
    """A table may be named after a user's model."""
    return f"{TABLES}/{quote(name, safe='')}"


def read_summary(folder: Path) -> dict[str, Any]:
    """What ``result.json`` holds."""
    if not (folder / SUMMARY).is_file():
        if (folder / PARTS).is_dir():
            raise InputError(f"The run in {folder} has not finished. The command that began it carries it on.")
        raise InputError(f"{folder} is not a run folder: it has no {SUMMARY}.")
    summary = read_json(folder / SUMMARY)
    if summary.get("format") not in range(1, FORMAT + 1):
        raise InputError(f"{folder} has format {summary.get('format')!r}; this Assay reads up to {FORMAT}. Upgrade it.")
    return summary


@dataclass(frozen=True, kw_only=True)
class SavedRun:
    """What a run folder holds besides its report. `summary` has each of `FIELDS`."""

    summary: Mapping[str, Any]
    table: pd.DataFrame
    tables: dict[str, pd.DataFrame]
    pictures: pd.DataFrame
    samples: Samples


def write_run(folder: Path, run: SavedRun, report: str) -> None:
    """Write every file, the summary last: a folder that has it is complete."""
    (folder / TABLES).mkdir(exist_ok=True)
    frames = {"table": run.table, "pictures": run.pictures}
    for name, frame in (frames | {_table_file(name): frame for name, frame in run.tables.items()}).items():
        with atomic(folder / f"{name}.parquet") as partial:
            frame.to_parquet(partial)
    write_csv(folder / "table.csv", run.table)
    with atomic(folder / "samples.parquet") as partial:
        run.samples.write(partial)
    write_text(folder / "report.html", report)
    write_text(folder / SUMMARY, as_json({**run.summary, "tables": list(run.tables)}))


def _read_frame(path: Path) -> pd.DataFrame:
    """pandas opens a file as a data set, which takes several times as long as reading a small table."""
    with pq.ParquetFile(path) as file:
        return file.read().to_pandas()


def read_run(folder: Path) -> SavedRun:
    summary = read_summary(folder)
    try:
        return SavedRun(
            summary={name: summary[name] for name in FIELDS},
            table=_read_frame(folder / "table.parquet"),
            tables={name: _read_frame(folder / f"{_table_file(name)}.parquet") for name in summary["tables"]},
            pictures=_read_frame(folder / "pictures.parquet"),
            samples=SavedSamples(folder.resolve() / "samples.parquet"),
        )
    except (OSError, KeyError, ValueError) as error:
        raise InputError(f"The run folder {folder} is damaged: {error}") from error
