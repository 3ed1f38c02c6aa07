"""The table of face-swap pairs, and the folders of results that answer it."""

import os
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from assay.core.errors import InputError, listing, unknown
from assay.core.formatting import count
from assay.data.paths import is_picture, list_files, short_name, stem
from assay.data.sources.files import FileSource, file_keys
from assay.data.sources.spreadsheets import column, plain_header, read_table, relative

SET_NAMES = ("natural", "high_res", "occlusion", "pose")
MASKED_SETS = ("occlusion", "pose")
_REQUIRED = ("id", "set", "source", "template")
_OPTIONAL = ("mask", "source_person", "template_person")


@dataclass(frozen=True)
class Pairs:
    """A row for each pair, with every column as text and "" for nothing. Paths start from `root`."""

    name: str
    root: Path
    rows: pd.DataFrame

    def __len__(self) -> int:
        return len(self.rows)

    def files(self, role: str) -> FileSource:
        return _files(self.name, self.root, self.rows[role].tolist())

    def results(self, model: str, folder: Path) -> FileSource:
        """Each pair's result: the image in `folder` whose name, with or without its suffix, is the pair's id."""
        if not folder.is_dir():
            raise InputError(f"The results of {model!r} must be a folder, which {folder} is not.")
        named = defaultdict(list)
        for name in list_files(folder):
            if is_picture(name):
                named[name].append(name)
                named[stem(name)].append(name)
        ids = self.rows["id"].tolist()
        if missing := [own for own in ids if own not in named]:
            raise InputError(
                f"{folder} has no result for {len(missing):,} of the {len(ids):,} pairs: {listing(missing)}. "
                f"Each needs an image named after its id, such as {missing[0]}.png."
            )
        if doubled := [" and ".join(named[own]) for own in ids if len(named[own]) > 1]:
            raise InputError(f"{folder} has several results for one pair: {listing(doubled, 4)}. Keep one of each.")
        return _files(model, folder, [named[own][0] for own in ids])


def _files(name: str, root: Path, paths: list[str]) -> FileSource:
    ids = np.array(paths, object)
    return FileSource(name=name, root=root, ids=ids, keys=file_keys(ids))


def _frame(given: Any) -> tuple[str, Path, pd.DataFrame]:
    if isinstance(given, pd.DataFrame):
        return "DataFrame", Path(), given.set_axis(range(1, len(given) + 1))
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"The pairs must be a CSV or Parquet file or a DataFrame, not {type(given).__name__}.")
    path = Path(given).expanduser()
    return short_name(path), path.parent, read_table(path, ["template"])


def _columns(name: str, frame: pd.DataFrame) -> pd.DataFrame:
    headers, columns = [plain_header(header) for header in frame.columns], {}
    for role in (*_REQUIRED, *_OPTIONAL):
        if (count := headers.count(plain_header(role))) > 1:
            raise InputError(f"{name} has {count} columns called {role!r}. Keep one.")
        if not count and role in _REQUIRED:
            raise InputError(f"{name} needs the columns {listing(_REQUIRED)}. It has {listing(frame.columns)}.")
        columns[role] = column(frame, role, role) if count else ""
    rows = pd.DataFrame(columns, dtype=object)
    return rows[(rows != "").any(axis=1)]


def open_pairs(given: Any, root: str | Path | None) -> Pairs:
    name, own_root, frame = _frame(given)
    folder, rows = own_root if root is None else Path(root).expanduser(), _columns(name, frame)
    if rows.empty:
        raise InputError(f"{name} lists no pairs.")
    for role in _REQUIRED:
        if len(blank := rows.index[rows[role] == ""]):
            raise InputError(f"{name} has no {role} in row {listing(blank)}. Fill in or remove each such row.")
    if len(repeated := rows["id"][rows["id"].duplicated()].unique()):
        raise InputError(f"{name} has several pairs with the id {listing(repeated)}. Each needs its own.")
    sets = rows["set"].map(plain_header).map({plain_header(own): own for own in SET_NAMES})
    if sets.isna().any():
        raise unknown(f"set in row {sets.isna().idxmax()} of {name}:", rows["set"][sets.isna()].iloc[0], SET_NAMES)
    rows = rows.assign(set=sets, mask=rows["mask"].where(sets.isin(MASKED_SETS), ""))
    for role in ("source", "template", "mask"):
        rows[role] = [path and relative(path, folder) for path in rows[role]]
        if missing := [path for path in rows[role].unique() if path and not (folder / path).is_file()]:
            raise InputError(
                f"{name} names {count(len(missing), f'{role} file')} that cannot be found: {listing(missing)}. "
                f"Relative paths start from {folder}; change that with --root."
            )
    return Pairs(name, folder, rows.reset_index(drop=True))
