"""The cells of a table that lists files: CSV as spreadsheets save it, Excel workbooks, plain lists and Parquet."""

import csv
import io
import os
import posixpath
import re
import unicodedata
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import pandas as pd

from assay.core.errors import InputError, listing, unknown
from assay.core.text import as_text
from assay.data.headers import MAX_TEXT_BYTES, Unreadable, check_size
from assay.data.paths import SAMPLE_SUFFIXES, plain_header, suffix
from assay.data.pseudonyms import PEOPLE

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50
_FILE = "|".join(map(re.escape, SAMPLE_SUFFIXES))
_LISTED = re.compile(rf'"?(.+?(?:{_FILE}))"?(?:[\s{_SEPARATORS}]+"?(.*?)"?)?', re.IGNORECASE)
"""A line of a list without a header: a file, and perhaps its label."""

GROUP_HEADERS = ("group", "groupid", "caseid", *PEOPLE)


def _header(text: str, path_headers: Sequence[str]) -> tuple[int, str] | None:
    """The number of the first line that names a column of paths, and its separator."""
    found = [
        (-(len(cells) > 1), number, -len(cells), separator)
        for number, line in enumerate(islice(io.StringIO(text, None), _HEADER_WITHIN))
        for separator in _SEPARATORS
        if set(map(plain_header, cells := next(csv.reader([line], delimiter=separator), []))) & set(path_headers)
    ]
    return min(found)[1::2] if found else None


def _holds_rows(lines: Sequence[str], separator: str, width: int, place: int, path: str) -> bool:
    """Whether one record's lines are really several rows, which a stray quote has joined."""
    paths = [cells[place].strip('" \n') for line in lines if len(cells := line.split(separator)) >= width]
    return sum(suffix(own) == suffix(path or paths[0]) for own in paths) > 1


def _with_header(name: Path, text: str, skipped: int, separator: str, path_headers: Sequence[str]) -> pd.DataFrame:
    lines = io.StringIO(text, None).readlines()
    reader = csv.reader(lines[skipped:], delimiter=separator, skipinitialspace=True)
    header, rows = next(reader), {}
    place, line = [plain_header(cell) in path_headers for cell in header].index(True), skipped + reader.line_num
    try:
        for cells in reader:
            start, line, row = line, skipped + reader.line_num, (cells + [""] * len(header))[: len(header)]
            if line > start + 1 and _holds_rows(lines[start:line], separator, len(header), place, row[place].strip()):
                raise InputError(
                    f"{name}, line {start + 1}: a quote opens, and the next rows fall inside it. Close it."
                )
            if any(cell.strip() for cell in cells[len(header) :]):
                raise InputError(
                    f"{name}, line {line}: {len(cells)} cells under {len(header)} headers. Is a quote missing?"
                )
            if cells != header:
                rows[line] = row
    except csv.Error as error:
        raise InputError(f"{name}, line {line + 1}: {error}. Is a quote missing?") from error
    return pd.DataFrame(list(rows.values()), index=list(rows), columns=header, dtype=object)


def _without_header(text: str) -> pd.DataFrame | None:
    """Lines of ``path label`` or ``path mask``, as Caffe and many data sets have them."""
    rows = {}
    for number, line in enumerate(io.StringIO(text, None), 1):
        if line := line.strip(f" \n{_SEPARATORS}"):
            if not (found := _LISTED.fullmatch(line)):
                return None
            rows[number] = found[1], found[2] or ""
    frame = pd.DataFrame(list(rows.values()), index=list(rows), columns=["path", "label"], dtype=object)
    if not any(frame["label"]):
        return frame[["path"]] if rows else None
    return frame.rename(columns={"label": "mask"}) if _LISTED.fullmatch(frame["label"].iloc[0]) else frame


def _sheet(path: Path, path_headers: Sequence[str]) -> str:
    """As CSV, the workbook's one sheet that lists files."""
    from python_calamine import CalamineError

    try:
        sheets = pd.read_excel(path, None, header=None, dtype=str, keep_default_na=False, engine="calamine")
    except CalamineError as error:
        raise InputError(f"{path} is not an Excel workbook, or is damaged.") from error
    texts = {name: sheet.to_csv(header=False, index=False) for name, sheet in sheets.items()}
    if len(tables := [name for name, text in texts.items() if _header(text, path_headers)]) > 1:
        raise InputError(f"In {path}, the sheets {listing(tables)} each list files. Save one as a file of its own.")
    return texts[tables[0]] if tables else next(iter(texts.values()), "")


def read_table(path: Path, path_headers: Sequence[str], advice: str = "") -> pd.DataFrame:
    """A table, indexed by row number. Its header is the first row that has one of the `path_headers`.

    `advice` is for a file that has none.
    """
    try:
        check_size(path, MAX_TEXT_BYTES)
        if path.suffix.lower() == ".parquet":
            frame = pd.read_parquet(path)
            return frame.set_axis(range(1, len(frame) + 1))
        text = _sheet(path, path_headers) if path.suffix.lower() in WORKBOOKS else as_text(path.read_bytes())
        if header := _header(text, path_headers):
            return _with_header(path, text, *header, path_headers)
    except InputError:
        raise
    except (OSError, ValueError, csv.Error, Unreadable) as error:
        raise InputError(f"Cannot read the table {path}: {error}") from error
    if "path" in path_headers and (listed := _without_header(text)) is not None:
        return listed
    first = text.strip().partition("\n")[0][:200]
    shown = "" if re.search(_FILE, first, re.IGNORECASE) else f"; it begins {first!r}"  # A row may name a patient.
    raise InputError(f"{path} has no column called {path_headers[0]!r}{shown}.{advice}")


def find_column(frame: pd.DataFrame, role: str, given: str | None, usual: Sequence[str] = ()) -> int | None:
    """The place of the `given` column; else of the one that is named after the role, or by one of the `usual` names.

    A table may well have a `label` and a `class`. But `group` often means a study's arm, so it has no precedence.
    """
    headers = [plain_header(header) for header in frame.columns]
    found = [at for at, header in enumerate(headers) if header == plain_header(given or role)]
    if given and not found:
        raise unknown("column", given, map(str, frame.columns))
    if not given and (not found or role == "group"):
        found = [at for at, header in enumerate(headers) if header in usual] or found
    if len(found) > 1:
        raise InputError(
            f"The columns {listing(frame.columns[found])} could each be the {role}. Choose with --column {role}=NAME."
        )
    return found[0] if found else None


def cells_at(frame: pd.DataFrame, place: int) -> pd.Series:
    """A column as trimmed text. An apostrophe before a formula's first sign only marks the cell as text."""
    return frame.iloc[:, place].astype("string").fillna("").str.strip().str.replace(r"^'([-=+@])", r"\1", regex=True)


def column(frame: pd.DataFrame, role: str, header: str) -> pd.Series:
    """The cells under a header that must be there."""
    place = find_column(frame, role, header)
    assert place is not None
    return cells_at(frame, place)


def relative(path: str, root: Path) -> str:
    """A cell's path from `root`. macOS spells accents as two characters, and other systems as one."""
    path = posixpath.normpath(path.replace("\\", "/"))
    if not path.isascii():
        spellings = (path, *(unicodedata.normalize(form, path) for form in ("NFC", "NFD")))
        path = next((own for own in spellings if (root / own).exists()), path)
    return Path(os.path.relpath(path, root)).as_posix() if Path(path).is_absolute() else path
