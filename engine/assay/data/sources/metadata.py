"""What is known of each image of a set with boxes: its patient, and the columns to break results down by. No torch."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from assay.core.errors import InputError, listing
from assay.data.annotations.coco import image_entries
from assay.data.annotations.pairing import locate
from assay.data.sources.spreadsheets import GROUP_HEADERS, cells_at, column, find_column, plain_header, read_table

_IMAGE_HEADERS = ("path", "file", "filename", "filepath", "image", "imagepath", "imageid", "id")
MOST_LEVELS = 200


class Metadata(NamedTuple):
    strata: dict[str, np.ndarray]
    groups: np.ndarray | None


def check_levels(name: str, values: np.ndarray) -> None:
    if (count := len(set(values))) > MOST_LEVELS:
        raise InputError(f"{name} has {count:,} different values; results break down by at most {MOST_LEVELS}.")


def _table(metadata: Any) -> pd.DataFrame:
    if isinstance(metadata, pd.DataFrame):
        return metadata
    if (path := Path(metadata).expanduser()).suffix.lower() != ".json":
        return read_table(path, _IMAGE_HEADERS)
    return pd.DataFrame(image_entries(path), dtype=object)


def per_image(images: Sequence[str], by: Any, metadata: Any, truth: Any) -> Metadata:
    """`by` names columns of the table `metadata`, or fields of the images in a COCO `truth`; or gives the values."""
    if isinstance(by, Mapping):
        if wrong := [name for name, values in by.items() if len(values) != len(images)]:
            raise InputError(f"by needs a value of {listing(wrong)} for each of the {len(images):,} images.")
        return Metadata({str(name): np.asarray(values).astype(str) for name, values in by.items()}, None)
    if metadata is None and not by:
        return Metadata({}, None)
    if metadata is None and not str(truth).lower().endswith(".json"):
        raise InputError("To break results down, give a table with a row for each image: --metadata (metadata=...).")
    frame = _table(truth if metadata is None else metadata)
    headers = [at for own in _IMAGE_HEADERS for at, name in enumerate(frame.columns) if plain_header(name) == own]
    if not headers:
        raise InputError(f"The metadata needs a column called image, and has only {listing(frame.columns)}.")
    frame = frame[(cells_at(frame, headers[0]) != "").to_numpy()]
    rows = locate(images, [cells_at(frame, at).str.replace("\\", "/").tolist() for at in headers])
    if (rows < 0).any():
        missing = [images[at] for at in np.flatnonzero(rows < 0).tolist()]
        raise InputError(
            f"The metadata needs exactly one row for each image, and lacks that for {listing(missing, 3)}."
        )
    names = [by] if isinstance(by, str) else by or ()
    strata = {name: column(frame, "by", name).replace("", "(blank)").to_numpy(str)[rows] for name in names}
    if (place := find_column(frame, "group", None, GROUP_HEADERS)) is None:
        return Metadata(strata, None)
    if ((groups := cells_at(frame, place).to_numpy(str)[rows]) == "").any():
        # The images' names may be patients', so the message gives the table's rows.
        empty = frame.index[rows[groups == ""]]
        raise InputError(f"The metadata has no {frame.columns[place]} in row {listing(empty)}. Fill in each such row.")
    return Metadata(strata, groups)
