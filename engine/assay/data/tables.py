"""Tables that list images: CSV as spreadsheets save it, and Parquet."""

import csv
import io
import os
import posixpath
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from assay.data.files import FileSource, file_keys
from assay.data.listing import short_name
from assay.data.options import Data
from assay.errors import InputError, check_choice, listing, unknown

_NAMES = {
    "path": ("path", "file", "filename", "filepath", "image", "imagepath"),
    "label": ("label", "class", "target"),
    "group": ("group",),
    "split": ("split",),
    "attack_target": (),
}
"""Each column's role, and the headers that are taken for it without being named."""

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50
_NO_VALUE = r"(?i)^(nan|n/a|null|#n/a|#[a-z/0]+[!?])$"


def _plain(header: object) -> str:
    return "".join(filter(str.isalnum, str(header).casefold()))


def _read_csv(path: Path, path_headers: Sequence[str]) -> pd.DataFrame:
    """All cells as text, indexed by line number. The header is the first row that names a column of paths."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8' or Parquet.") from error
    headers = [
        (-(len(cells) > 1), number, -len(cells), separator)
        for number, line in enumerate(islice(io.StringIO(text), _HEADER_WITHIN))
        for separator in _SEPARATORS
        if set(map(_plain, cells := next(csv.reader([line], delimiter=separator), []))) & set(path_headers)
    ]
    if not headers:
        raise InputError(
            f"{path} has no column called {path_headers[0]!r}; it begins {text.strip().partition(chr(10))[0][:200]!r}. "
            "Name the column of image paths with --column path=NAME (assay.Data(columns={'path': NAME}))."
        )
    _, skipped, _, separator = min(headers)
    reader = csv.reader(islice(io.StringIO(text), skipped, None), delimiter=separator, skipinitialspace=True)
    header = next(reader)
    rows = {}
    for cells in reader:
        line = skipped + reader.line_num
        if any(cell.strip() for cell in cells[len(header) :]):
            raise InputError(
                f"{path}, line {line}: {len(cells)} cells under {len(header)} headers. Is a quote missing?"
            )
        if cells != header:
            rows[line] = (cells + [""] * len(header))[: len(header)]
    return pd.DataFrame(list(rows.values()), index=list(rows), columns=header, dtype=object)


def _read(path: Path, path_headers: Sequence[str]) -> pd.DataFrame:
    try:
        if path.suffix.lower() != ".parquet":
            return _read_csv(path, path_headers)
        frame = pd.read_parquet(path)
        return frame.set_axis(range(1, len(frame) + 1))
    except InputError:
        raise
    except (OSError, ValueError, csv.Error) as error:
        raise InputError(f"Cannot read the table {path}: {error}") from error


def _column(frame: pd.DataFrame, role: str, given: str | None) -> pd.Series | None:
    """The column for `role`, as trimmed text."""
    headers = [_plain(header) for header in frame.columns]
    found = [at for at, header in enumerate(headers) if header == _plain(given or role)]
    if given and not found:
        raise unknown("column", given, map(str, frame.columns))
    found = found or [at for at, header in enumerate(headers) if header in _NAMES[role]]
    if len(found) > 1:
        raise InputError(
            f"The columns {listing(frame.columns[found])} could each be the {role}. Choose with --column {role}=NAME."
        )
    if not found:
        return None
    # An apostrophe before a formula's first sign only tells a spreadsheet that the cell is text.
    return frame.iloc[:, found[0]].astype("string").fillna("").str.strip().str.replace(r"^'([-=+@])", r"\1", regex=True)


def _choose_split(splits: pd.Series | None, split: str | None, name: str) -> pd.Index | slice:
    values = [] if splits is None else sorted(set(splits.str.casefold()))
    if split is None and len(values) > 1:
        raise InputError(
            f"{name} holds the splits {listing([repr(value) for value in values])}. "
            "Choose one, or 'all', with --split (assay.Data(split=...))."
        )
    if split in (None, "all"):
        return slice(None)
    if splits is None:
        raise InputError(f"{name} has no split column. Name it with --column split=NAME.")
    check_choice("split", str(split).casefold(), values)
    return splits.index[splits.str.casefold() == str(split).casefold()]


def _relative(path: str, root: Path) -> str:
    path = posixpath.normpath(path.replace("\\", "/"))
    return Path(os.path.relpath(path, root)).as_posix() if Path(path).is_absolute() else path


def open_table(table: Path | pd.DataFrame, options: Data) -> FileSource:
    """The images that a table lists, with their labels and groups."""
    given = options.columns or {}
    for role in given:
        check_choice("column role", role, _NAMES)
    if isinstance(table, Path):
        name, root = short_name(table), Path(options.root or table.parent)
        frame = _read(table, [_plain(given["path"])] if "path" in given else _NAMES["path"])
    else:
        name, root, frame = "DataFrame", Path(options.root or "."), table.set_axis(range(1, len(table) + 1))
    columns = {role: cells for role in _NAMES if (cells := _column(frame, role, given.get(role))) is not None}
    if "path" not in columns:
        raise InputError(f"{name} has no column called 'path', only {listing(frame.columns)}. Use --column path=NAME.")
    rows = pd.DataFrame(columns)
    rows = rows[(rows != "").any(axis=1)]
    rows = rows.loc[_choose_split(rows.get("split"), options.split, name)]
    if rows.empty:
        raise InputError(f"{name} lists no images.")
    if "group" in rows:  # Samples marked as having no group must not become one group.
        rows = rows.assign(group=rows["group"].str.normalize("NFKC").replace(_NO_VALUE, "", regex=True))
    for role in rows.columns.drop("split", errors="ignore"):
        if len(blank := rows.index[rows[role] == ""]):
            raise InputError(f"{name} has no {role} in row {listing(blank)}. Fill in or remove each such row.")

    ids = np.array([_relative(path, root) for path in rows["path"]], object)
    if repeated := [path for path, count in Counter(ids).items() if count > 1]:
        raise InputError(f"{name} lists these images more than once: {listing(repeated)}.")
    missing = [path for path in ids if not (root / path).is_file()]
    if missing and (not options.skip_unreadable or len(missing) == len(ids)):
        raise InputError(
            f"{len(missing):,} of the {len(ids):,} files in {name} do not exist: {listing(missing)}. "
            f"Relative paths start from {root}; change that with --root, or leave files out with --skip-unreadable."
        )
    notes = []
    if "label" not in rows and frame.shape[1] > rows.shape[1]:
        notes.append(f"None of the columns {listing(frame.columns)} was taken as the label: use --column label=NAME.")
    return FileSource(
        name=name,
        root=root,
        ids=ids,
        keys=file_keys(ids),
        labels=rows["label"].tolist() if "label" in rows else None,
        groups=rows["group"].to_numpy(object) if "group" in rows else None,
        attack_targets=rows["attack_target"].tolist() if "attack_target" in rows else None,
        notes=notes,
    )
