"""Tables that list images, with their labels or masks, groups and splits."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from assay.core.errors import InputError, check_choice, listing
from assay.data.options import Data
from assay.data.paths import short_name
from assay.data.sources.embedded import EmbeddedSource, embedded_images, label_names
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

_NAMES = {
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


def _answers(frame: pd.DataFrame, headers: Sequence[str], blank: int | None, name: str) -> list[list[int]]:
    """In a table that writes no 0, a blank is one. Beside zeros it could as well be unknown, as in CheXpert."""
    columns = []
    for header in headers:
        cells = column(frame, "label", header)
        answers = pd.to_numeric(cells.str.casefold().replace(_ANSWERS).str.replace(",", "."), errors="coerce")
        if len(bad := cells[~answers.isin([-1, 0, 1]) & (cells != "")]):
            raise InputError(
                f"{name} has {bad.iloc[0]!r} under {header} in row {listing(bad.index)}. "
                "Write 1, 0, or -1 to leave the sample out of that class's metrics."
            )
        columns.append(answers.to_numpy(float, na_value=np.nan))
    table = np.column_stack(columns)
    if blank is None and np.isnan(table).any() and (table == 0).any():
        raise InputError(
            f"{name} has both zeros and empty cells under its classes, as in row "
            f"{listing(frame.index[np.isnan(table).any(axis=1)], 3)}. Say what an empty one means with --blank "
            "(assay.Data(blank=...)): 0 for absent, or -1 to leave the sample out of that class's metrics."
        )
    return np.nan_to_num(table, nan=blank or 0).astype(int).tolist()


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


def _check_files(source: FileSource, rows: pd.Index, options: Data) -> None:
    def shown(listed: np.ndarray, chosen: np.ndarray) -> str:
        return f"row {listing(rows[chosen])}" if source.is_private(options) else listing(pd.unique(listed[chosen]))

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
    roles = [role for role in _NAMES if given.get(role, role) is not None]
    places = {role: at for role in roles if (at := find_column(frame, role, given.get(role), _NAMES[role])) is not None}
    if "label" in places and "mask" in places:
        if len(named := {"label", "mask"} & given.keys()) != 1:
            raise InputError("The table has labels and masks. Choose with --column label=NAME or --column mask=NAME.")
        del places[({"label", "mask"} - named).pop()]
    return places


def _filled(rows: pd.DataFrame, blank: int | None, name: str) -> None:
    """Refuse empty cells. Where labels are lists of findings, an empty one lists none."""
    are_lists = "label" in rows and (blank == 0 or rows["label"].str.contains("|", regex=False).any())
    for role in rows.columns.drop(["split", *["label"] * int(are_lists)], errors="ignore"):
        if len(empty := rows.index[rows[role] == ""]):
            other = " If it means that there is no finding, use --blank 0." * (role == "label")
            raise InputError(f"{name} has no {role} in row {listing(empty)}. Fill in or remove each such row.{other}")


def _label_question(name: str, unused: Sequence[str]) -> str | None:
    if not unused:
        return None
    return (
        f"Which column of {name} holds the labels: {listing(unused, 20)}? Name it with --column label=NAME "
        "(assay.Data(columns={'label': NAME})), or use --unlabelled (unlabelled=True) if none does."
    )


def open_table(table: Path | pd.DataFrame, options: Data) -> FileSource:
    """The images that a table lists or holds, with what it says of them."""
    stated = options.columns or {}
    for role in stated:
        check_choice("column role", role, _NAMES)
    if options.blank not in (None, 0, -1):
        raise InputError(f"blank takes 0 (absent) or -1 (unknown), not {options.blank!r}.")
    given = {role: header if isinstance(header, str) else None for role, header in stated.items()}
    if isinstance(table, Path):
        name, root = short_name(table), Path(options.root or table.parent)
        frame = read_table(table, [plain_header(given["path"])] if given.get("path") else _NAMES["path"], _NAME_IT)
    else:
        name, root, frame = "DataFrame", Path(options.root or "."), table.set_axis(range(1, len(table) + 1))
    label_columns = _finding_names(frame, stated.get("label"))
    given |= dict.fromkeys(["label"] * bool(label_columns) + ["label", "mask"] * options.unlabelled)
    if "path" not in (places := _places(frame, given)):
        raise InputError(f"{name} has no column called 'path', only {listing(frame.columns)}. Use --column path=NAME.")
    frame, contents = embedded_images(frame, {role: places[role] for role in ("path", "mask") if role in places})
    everything = pd.DataFrame({role: cells_at(frame, at) for role, at in places.items()})
    if "group" in everything:  # Samples marked as having no group must not become one group.
        everything["group"] = everything["group"].str.normalize("NFKC").replace(_NO_VALUE, "", regex=True)
    everything = everything[(everything != "").any(axis=1)]
    rows = everything.loc[_choose_split(everything.get("split"), options.split, name)]
    if rows.empty:
        raise InputError(f"{name} lists no images.")
    _filled(rows, options.blank, name)
    paths = {
        role: np.array([relative(path, root) for path in rows[role]], object)
        for role in ("path", "mask")
        if role in rows
    }
    frame, by = frame.loc[rows.index], [options.by] if isinstance(options.by, str) else options.by or ()
    labels = rows["label"].tolist() if "label" in rows else None
    source = FileSource(
        name=name,
        root=root,
        ids=paths["path"],
        keys=file_keys(paths["path"]),
        labels=_answers(frame, label_columns, options.blank, name) if label_columns else labels,
        label_columns=label_columns,
        masks=paths.get("mask"),
        groups=rows["group"].to_numpy(object) if "group" in rows else None,
        strata={
            header: column(frame, "by", header).str.normalize("NFC").replace("", "(blank)").to_numpy(object)
            for header in by
        },
        attack_targets=rows["attack_target"].tolist() if "attack_target" in rows else None,
        notes=_crossing(everything, rows.index),
    )
    if source.labels is None and source.masks is None and not (options.unlabelled or "label" in given):
        used = {*places.values(), *(find_column(frame, "by", header) for header in by)}
        unused = [str(own) for at, own in enumerate(frame.columns) if at not in used and any(cells_at(frame, at))]
        source.label_question = _label_question(name, unused)
    if isinstance(table, Path) and "label" in places:
        source.class_names = label_names(table, str(frame.columns[places["label"]]))
    if contents:
        return EmbeddedSource.of(source, {role: own.loc[rows.index].tolist() for role, own in contents.items()})
    _check_files(source, rows.index, options)
    return source
