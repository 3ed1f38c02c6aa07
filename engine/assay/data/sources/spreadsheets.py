"""The cells of a table that lists files: CSV as spreadsheets save it, and Parquet."""

import csv
import io
import os
import posixpath
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import pandas as pd

from assay.core.errors import InputError, listing, unknown
from assay.data.headers import MAX_TEXT_BYTES, Unreadable, check_size

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50


def plain_header(header: object) -> str:
    return "".join(filter(str.isalnum, str(header).casefold()))


def _read_csv(path: Path, path_headers: Sequence[str], advice: str) -> pd.DataFrame:
    """All cells as text, indexed by line number. The header is the first row that names a column of paths."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8' or Parquet.") from error
    headers = [
        (-(len(cells) > 1), number, -len(cells), separator)
        for number, line in enumerate(islice(io.StringIO(text), _HEADER_WITHIN))
        for separator in _SEPARATORS
        if set(map(plain_header, cells := next(csv.reader([line], delimiter=separator), []))) & set(path_headers)
    ]
    if not headers:
        raise InputError(
            f"{path} has no column called {path_headers[0]!r}; it begins {text.strip().partition(chr(10))[0][:200]!r}."
            + advice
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


def read_table(path: Path, path_headers: Sequence[str], advice: str = "") -> pd.DataFrame:
    """`advice` is for a file that has none of the `path_headers`."""
    try:
        check_size(path, MAX_TEXT_BYTES)
        if path.suffix.lower() != ".parquet":
            return _read_csv(path, path_headers, advice)
        frame = pd.read_parquet(path)
        return frame.set_axis(range(1, len(frame) + 1))
    except InputError:
        raise
    except (OSError, ValueError, csv.Error, Unreadable) as error:
        raise InputError(f"Cannot read the table {path}: {error}") from error


def column(frame: pd.DataFrame, role: str, given: str | None, usual: Sequence[str] = ()) -> pd.Series | None:
    """The column for `role`, as trimmed text: the `given` one, else the role's own, else one of the `usual`."""
    headers = [plain_header(header) for header in frame.columns]
    found = [at for at, header in enumerate(headers) if header == plain_header(given or role)]
    if given and not found:
        raise unknown("column", given, map(str, frame.columns))
    found = found or [at for at, header in enumerate(headers) if header in usual]
    if len(found) > 1:
        raise InputError(
            f"The columns {listing(frame.columns[found])} could each be the {role}. Choose with --column {role}=NAME."
        )
    if not found:
        return None
    # An apostrophe before a formula's first sign only tells a spreadsheet that the cell is text.
    return frame.iloc[:, found[0]].astype("string").fillna("").str.strip().str.replace(r"^'([-=+@])", r"\1", regex=True)


def relative(path: str, root: Path) -> str:
    path = posixpath.normpath(path.replace("\\", "/"))
    return Path(os.path.relpath(path, root)).as_posix() if Path(path).is_absolute() else path
