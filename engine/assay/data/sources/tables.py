"""Tables that list images, with their labels or masks, groups and splits."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from assay.core.errors import InputError, check_choice, listing
from assay.data.options import Data
from assay.data.paths import short_name
from assay.data.sources.files import FileSource, file_keys
from assay.data.sources.spreadsheets import column, plain_header, read_table, relative

_NAMES = {
    "path": ("path", "file", "filename", "filepath", "image", "imagepath"),
    "label": ("label", "class", "target"),
    "mask": ("mask", "maskpath"),
    "group": ("group", "patient", "patientid", "subject", "subjectid"),
    "split": ("split",),
    "attack_target": (),
}
"""Each column's role, and the headers that are taken for it without being named."""

_NAME_IT = " Name the column of image paths with --column path=NAME (assay.Data(columns={'path': NAME}))."
_NO_VALUE = r"(?i)^(nan|n/a|null|#n/a|#[a-z/0]+[!?])$"
_ANSWERS = {"no": "0", "false": "0", "yes": "1", "true": "1"}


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


def _finding_names(frame: pd.DataFrame, given: str | Sequence[str] | None) -> list[str] | None:
    """The columns of a multi-label table: a list, or names with commas that are not one header."""
    if not isinstance(given, str):
        return list(given) if given else None
    several = "," in given and plain_header(given) not in map(plain_header, frame.columns)
    return [name.strip() for name in given.split(",")] if several else None


def _answers(frame: pd.DataFrame, headers: Sequence[str], name: str) -> list[list[int]]:
    columns = []
    for header in headers:
        cells = _named(frame, "label", header)
        spelt = cells.str.casefold().replace(_ANSWERS).str.replace(",", ".")
        answers = pd.to_numeric(spelt, errors="coerce")
        if len(bad := cells[~answers.isin([-1, 0, 1])]):
            raise InputError(
                f"{name} has {bad.iloc[0]!r} under {header} in row {listing(bad.index)}. "
                "Write 1, 0, or -1 to leave the sample out of that class's metrics."
            )
        columns.append(answers.to_numpy(int))
    return np.column_stack(columns).tolist()


def _named(frame: pd.DataFrame, role: str, header: str) -> pd.Series:
    cells = column(frame, role, header)
    assert cells is not None
    return cells


def _crossing(everything: pd.DataFrame, chosen: pd.Index) -> list[str]:
    """A flag for groups that lie in several splits. It gives rows, since a group's name may be a patient's."""
    if "group" not in everything or "split" not in everything:
        return []
    known = everything[(everything["group"] != "") & (everything["split"] != "")]
    splits = known["split"].str.casefold().groupby(known["group"]).transform("nunique")
    if (crossing := known[(splits > 1) & known.index.isin(chosen)]).empty:
        return []
    return [
        f"{crossing['group'].nunique():,} group(s), with {len(crossing):,} of these samples, are in several splits, "
        f"so the model may have been trained on them. See row {listing(crossing.drop_duplicates('group').index)}."
    ]


def _check_files(paths: Sequence[np.ndarray], root: Path, name: str, skip: bool) -> None:
    if repeated := [path for path, count in Counter(paths[0]).items() if count > 1]:
        raise InputError(f"{name} lists these images more than once: {listing(repeated)}.")
    for listed in paths:
        missing = [path for path in listed if not (root / path).exists()]
        if missing and (not skip or len(missing) == len(listed)):
            raise InputError(
                f"{len(missing):,} of the {len(listed):,} files in {name} do not exist: {listing(missing)}. "
                f"Relative paths start from {root}; change that with --root, or leave files out with --skip-unreadable."
            )


def _roles(frame: pd.DataFrame, given: Mapping[str, str], multilabel: bool) -> pd.DataFrame:
    """The rows that are not empty, with a column for each role that the table has."""
    roles = [role for role in _NAMES if not (multilabel and role == "label")]
    rows = pd.DataFrame(
        {role: cells for role in roles if (cells := column(frame, role, given.get(role), _NAMES[role])) is not None}
    )
    if "group" in rows:  # Samples marked as having no group must not become one group.
        rows["group"] = rows["group"].str.normalize("NFKC").replace(_NO_VALUE, "", regex=True)
    if "label" in rows and "mask" in rows:
        if len(named := {"label", "mask"} & given.keys()) != 1:
            raise InputError("The table has labels and masks. Choose with --column label=NAME or --column mask=NAME.")
        rows = rows.drop(columns=list({"label", "mask"} - named))
    return rows[(rows != "").any(axis=1)]


def open_table(table: Path | pd.DataFrame, options: Data) -> FileSource:
    """The images that a table lists, with what it says of them."""
    stated = options.columns or {}
    for role in stated:
        check_choice("column role", role, _NAMES)
    given = {role: header for role, header in stated.items() if isinstance(header, str)}
    if isinstance(table, Path):
        name, root = short_name(table), Path(options.root or table.parent)
        frame = read_table(table, [plain_header(given["path"])] if "path" in given else _NAMES["path"], _NAME_IT)
    else:
        name, root, frame = "DataFrame", Path(options.root or "."), table.set_axis(range(1, len(table) + 1))
    label_columns = _finding_names(frame, stated.get("label"))
    everything = _roles(frame, given, bool(label_columns))
    if "path" not in everything:
        raise InputError(f"{name} has no column called 'path', only {listing(frame.columns)}. Use --column path=NAME.")
    rows = everything.loc[_choose_split(everything.get("split"), options.split, name)]
    if rows.empty:
        raise InputError(f"{name} lists no images.")
    for role in rows.columns.drop("split", errors="ignore"):
        if len(blank := rows.index[rows[role] == ""]):
            raise InputError(f"{name} has no {role} in row {listing(blank)}. Fill in or remove each such row.")
    paths = {
        role: np.array([relative(path, root) for path in rows[role]], object)
        for role in ("path", "mask")
        if role in rows
    }
    _check_files(list(paths.values()), root, name, options.skip_unreadable)
    notes, frame = _crossing(everything, rows.index), frame.loc[rows.index]
    if not (label_columns or "label" in rows or "mask" in rows) and frame.shape[1] > rows.shape[1]:
        notes.append(f"None of the columns {listing(frame.columns)} was taken as the label: use --column label=NAME.")
    labels = rows["label"].tolist() if "label" in rows else None
    by = [options.by] if isinstance(options.by, str) else options.by or ()
    return FileSource(
        name=name,
        root=root,
        ids=paths["path"],
        keys=file_keys(paths["path"]),
        labels=_answers(frame, label_columns, name) if label_columns else labels,
        label_columns=label_columns,
        masks=paths.get("mask"),
        groups=rows["group"].to_numpy(object) if "group" in rows else None,
        strata={
            header: _named(frame, "by", header).str.normalize("NFC").replace("", "(blank)").to_numpy(object)
            for header in by
        },
        attack_targets=rows["attack_target"].tolist() if "attack_target" in rows else None,
        notes=notes,
    )
