"""Tables that list images, with their labels or masks, groups and splits."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from assay.core.errors import InputError, check_choice, listing
from assay.core.formatting import count
from assay.data.options import Data
from assay.data.shards.parquet import class_names
from assay.data.sources.embedded import HeldSource, embedded_images
from assay.data.sources.files import FileSource, file_keys
from assay.data.sources.spreadsheets import (
    GROUP_HEADERS,
    cells_at,
    column,
    find_column,
    plain_header,
    read_table,
    relative,
)

HEADERS = {
    "path": ("path", "file", "filename", "filepath", "image", "imagepath"),
    "label": ("label", "class", "target"),
    "mask": ("mask", "maskpath"),
    "group": GROUP_HEADERS,
    "split": ("split",),
    "attack_target": (),
}
"""Each column's role, and the headers that are taken for it without being named."""

_NAME_IT = " Name the column of image paths with --column path=NAME (assay.Data(columns={'path': NAME}))."
_NO_VALUE = r"(?i)^(nan|n/a|null|#n/a|#[a-z/0]+[!?])$"
_ANSWERS = {"no": "0", "false": "0", "yes": "1", "true": "1"}


ShownRows = Callable[[pd.Index], str]
"""Says in a message where some rows are."""


def _numbered(rows: pd.Index) -> str:
    return f"row {listing(rows)}"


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


def _answers(
    frame: pd.DataFrame, headers: Sequence[str], blank: int | None, name: str, shown: ShownRows
) -> list[list[int]]:
    """In a table that writes no 0, a blank is one. Beside zeros it could as well be unknown, as in CheXpert."""
    columns = []
    for header in headers:
        cells = column(frame, "label", header)
        answers = pd.to_numeric(cells.str.casefold().replace(_ANSWERS).str.replace(",", "."), errors="coerce")
        if len(bad := cells[~answers.isin([-1, 0, 1]) & (cells != "")]):
            raise InputError(
                f"{name} has {bad.iloc[0]!r} under {header} in {shown(bad.index)}. "
                "Write 1, 0, or -1 to leave the sample out of that class's metrics."
            )
        columns.append(answers.to_numpy(float, na_value=np.nan))
    table = np.column_stack(columns)
    if blank is None and np.isnan(table).any() and (table == 0).any():
        raise InputError(
            f"{name} has both zeros and empty cells under its classes, as in "
            f"{shown(frame.index[np.isnan(table).any(axis=1)][:3])}. Say what an empty one means with --blank "
            "(assay.Data(blank=...)): 0 for absent, or -1 to leave the sample out of that class's metrics."
        )
    return np.nan_to_num(table, nan=blank or 0).astype(int).tolist()


def _crossing(everything: pd.DataFrame, chosen: pd.Index, shown: ShownRows) -> list[str]:
    """A flag for groups that lie in several splits. It gives rows, since a group's name may be a patient's."""
    if "group" not in everything or "split" not in everything:
        return []
    known = everything[(everything["group"] != "") & (everything["split"] != "")]
    splits = known["split"].str.casefold().groupby(known["group"]).transform("nunique")
    if (crossing := known[(splits > 1) & known.index.isin(chosen)]).empty:
        return []
    return [
        f"Other splits share {count(crossing['group'].nunique(), 'group')} with {len(crossing):,} of these samples, "
        f"so the model may have been trained on them. See {shown(crossing.drop_duplicates('group').index)}."
    ]


def _check_files(source: FileSource, rows: pd.Index, options: Data) -> None:
    def shown(listed: np.ndarray, chosen: np.ndarray) -> str:
        return _numbered(rows[chosen]) if source.is_private(options) else listing(pd.unique(listed[chosen]))

    if (repeated := pd.Index(source.ids, dtype=object).duplicated()).any():
        raise InputError(f"{source.name} lists these images more than once: {shown(source.ids, repeated)}.")
    for listed in (own for own in (source.ids, source.masks) if own is not None):
        missing = np.array([not os.path.exists(f"{source.root}/{path}") for path in listed])  # noqa: PTH110
        if missing.all() or (missing.any() and not options.skip_unreadable):
            raise InputError(
                f"{missing.sum():,} of the {len(listed):,} files in {source.name} do not exist: "
                f"{shown(listed, missing)}. Relative paths start from {source.root}; change that with --root, "
                "or leave files out with --skip-unreadable."
            )


def _places(frame: pd.DataFrame, given: Mapping[str, str | None]) -> dict[str, int]:
    """The column of each role that the table has. `given` has None for those that it is said to lack."""
    roles = [role for role in HEADERS if given.get(role, role) is not None]
    places = {
        role: at for role in roles if (at := find_column(frame, role, given.get(role), HEADERS[role])) is not None
    }
    if "label" in places and "mask" in places:
        if len(named := {"label", "mask"} & given.keys()) != 1:
            raise InputError(
                f"The table has labels and masks. Choose with --column label={frame.columns[places['label']]} "
                f"or --column mask={frame.columns[places['mask']]}."
            )
        del places[({"label", "mask"} - named).pop()]
    return places


def _filled(rows: pd.DataFrame, blank: int | None, name: str, shown: ShownRows) -> None:
    """Refuse empty cells. Where labels are lists of findings, an empty one lists none."""
    are_lists = "label" in rows and (blank == 0 or rows["label"].str.contains("|", regex=False).any())
    for role in rows.columns.drop(["split", *["label"] * int(are_lists)], errors="ignore"):
        if len(empty := rows.index[rows[role] == ""]):
            other = " If it means that there is no finding, use --blank 0." * (role == "label")
            raise InputError(f"{name} has no {role} in {shown(empty)}. Fill in or remove each such sample.{other}")


def label_question(name: str, unused: Sequence[str]) -> str | None:
    if not unused:
        return None
    return (
        f"Which column of {name} holds the labels: {listing(unused, 20)}? Name it with --column label=NAME "
        "(assay.Data(columns={'label': NAME})), or use --unlabelled (unlabelled=True) if none does."
    )


def _texts(cells: pd.Series) -> np.ndarray:
    """Cells that are alike are one object, which matters for a million labels."""
    numbers, values = pd.factorize(cells)
    return np.asarray(values, object)[numbers]


def roles_in(frame: pd.DataFrame, options: Data) -> tuple[dict[str, int], list[str] | None]:
    """The column of each role; and for a multi-label table, the headers of its classes."""
    stated = options.columns or {}
    for role in stated:
        check_choice("column role", role, HEADERS)
    given = {role: header if isinstance(header, str) else None for role, header in stated.items()}
    label_columns = _finding_names(frame, stated.get("label"))
    given |= dict.fromkeys(["label"] * bool(label_columns) + ["label", "mask"] * options.unlabelled)
    return _places(frame, given), label_columns


def listed_source(
    frame: pd.DataFrame,
    name: str,
    root: Path,
    options: Data,
    others: Sequence[str] = (),
    *,
    names_files: bool = True,
    shown_rows: ShownRows = _numbered,
) -> tuple[FileSource, pd.Index]:
    """The samples in a table's rows, and those rows. `others` are the headers of columns that were not read.

    Unless it `names_files`, its column of paths has only the samples' ids.
    """
    if options.blank not in (None, 0, -1):
        raise InputError(f"blank takes 0 (absent) or -1 (unknown), not {options.blank!r}.")
    places, label_columns = roles_in(frame, options)
    if "path" not in places:
        raise InputError(f"{name} has no column called 'path', only {listing(frame.columns)}. Use --column path=NAME.")
    everything = pd.DataFrame({role: cells_at(frame, at) for role, at in places.items()})
    if "group" in everything:  # Samples marked as having no group must not become one group.
        everything["group"] = everything["group"].str.normalize("NFKC").replace(_NO_VALUE, "", regex=True)
    everything = everything[(everything != "").any(axis=1)]
    rows = everything.loc[_choose_split(everything.get("split"), options.split, name)]
    if rows.empty:
        raise InputError(f"{name} lists no images.")
    _filled(rows, options.blank, name, shown_rows)
    paths = {
        role: np.array([relative(path, root) for path in rows[role]], object)
        if names_files
        else rows[role].to_numpy(object)
        for role in ("path", "mask")
        if role in rows
    }
    frame = frame if len(rows) == len(frame) else frame.loc[rows.index]
    by = [options.by] if isinstance(options.by, str) else options.by or ()
    labels = _texts(rows["label"]).tolist() if "label" in rows else None
    source = FileSource(
        name=name,
        root=root,
        ids=paths["path"],
        keys=file_keys(paths["path"]),
        labels=_answers(frame, label_columns, options.blank, name, shown_rows) if label_columns else labels,
        label_columns=label_columns,
        masks=paths.get("mask"),
        groups=_texts(rows["group"]) if "group" in rows else None,
        strata={
            header: _texts(column(frame, "by", header).str.normalize("NFC").replace("", "(blank)")) for header in by
        },
        attack_targets=rows["attack_target"].tolist() if "attack_target" in rows else None,
        notes=_crossing(everything, rows.index, shown_rows),
    )
    if (
        source.labels is None
        and source.masks is None
        and not (options.unlabelled or "label" in (options.columns or {}))
    ):
        used = {*places.values(), *(find_column(frame, "by", header) for header in by)}
        unused = [str(own) for at, own in enumerate(frame.columns) if at not in used and any(cells_at(frame, at))]
        source.label_question = label_question(name, [*unused, *others])
    return source, rows.index


def _read(tables: Sequence[Path], options: Data) -> pd.DataFrame:
    """The rows of several files are numbered on from one to the next."""
    stated = (options.columns or {}).get("path")
    headers = [plain_header(stated)] if stated else HEADERS["path"]
    frames = [read_table(table, headers, _NAME_IT) for table in tables]
    return frames[0] if len(frames) == 1 else pd.concat(frames).set_axis(range(1, sum(map(len, frames)) + 1))


def open_table(table: Sequence[Path] | pd.DataFrame, name: str, options: Data) -> FileSource:
    """The images that a table lists or holds, with what it says of them. It may be in several files."""
    if isinstance(table, pd.DataFrame):
        root, frame = Path(options.root or "."), table.set_axis(range(1, len(table) + 1))
    else:
        root, frame = Path(options.root or table[0].parent), _read(table, options)
    places, _ = roles_in(frame, options)
    frame, contents = embedded_images(frame, {role: places[role] for role in ("path", "mask") if role in places})
    source, rows = listed_source(frame, name, root, options, names_files=not contents)
    if not isinstance(table, pd.DataFrame) and table[0].suffix.lower() == ".parquet" and "label" in places:
        source.class_names = class_names(pq.read_schema(table[0])).get(str(frame.columns[places["label"]]))
    if contents:
        return HeldSource.of(source, contents=contents, rows=rows.to_numpy() - 1)
    _check_files(source, rows, options)
    return source
