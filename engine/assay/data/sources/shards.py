"""WebDataset and Parquet shards as a source. Their small fields make a table, which is then read as any other."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from assay.core.errors import InputError, unknown
from assay.data.options import TABLE_OPTIONS, Data, allow
from assay.data.paths import plain_header, printable, stem
from assay.data.pseudonyms import PEOPLE
from assay.data.shards.finding import TAR, Shards
from assay.data.shards.index import Header, Index, Pictures
from assay.data.shards.parquet import index_parquet
from assay.data.shards.roles import SIZES, USUAL_FIELDS, image_field, label_fields, named
from assay.data.shards.webdataset import index_tars
from assay.data.sources.embedded import ShardSource
from assay.data.sources.files import FileSource, stamp
from assay.data.sources.metadata import per_image
from assay.data.sources.shard_boxes import with_annotations, with_own_boxes
from assay.data.sources.spreadsheets import GROUP_HEADERS
from assay.data.sources.tables import label_question, listed_source, open_table

_ID = "id of the sample"


def _stated_fields(options: Data) -> list[str]:
    """Every header that the user has named."""
    by = [] if options.metadata is not None else [options.by] if isinstance(options.by, str) else options.by or ()
    given = [own for role, own in (options.columns or {}).items() if own and role != "path"]
    headers = [header for own in given for header in ([own] if isinstance(own, str) else own)]
    return [*by, *headers, *(part for header in headers for part in header.split(",") if part != header)]


def _header(options: Data) -> Header:
    """Only the fields that may matter are kept, since captions and embeddings can take gigabytes."""
    wanted = set(map(plain_header, (*USUAL_FIELDS, *GROUP_HEADERS, "split", *_stated_fields(options))))

    @cache
    def header(name: str) -> str | None:
        if plain_header(name) in wanted:
            return name
        return last if plain_header(last := name.rpartition(".")[2]) in PEOPLE else None

    return header


def _is_private(index: Index, options: Data) -> bool:
    """What `Source.is_private` will say, as far as it can be known. If no shard could be read, nothing is."""
    has_groups = (options.columns or {}).get("group", any(plain_header(own) in GROUP_HEADERS for own in index.cells))
    has_scans = any(own.are_scans for own in index.pictures.values())
    is_medical = has_groups or has_scans or options.window or options.bits or options.metadata is not None
    return bool(is_medical if options.pseudonymise is None else options.pseudonymise)


def _damage(shards: Shards, index: Index, options: Data) -> list[str]:
    """Refuse shards that cannot be read to their end, or give the notes that they were left out."""
    is_private, places = _is_private(index, options), {path: at for at, path in enumerate(shards.paths, 1)}

    def shown(path: Path, name: str) -> str:
        return f"number {places[path]:,} of {len(places):,}" if is_private else printable(name)

    if index.damaged and not (options.skip_unreadable and index.paths):
        lines = [f"  {shown(path, str(path))}: {reason}" for path, reason in list(index.damaged.items())[:20]]
        more = [f"  and {len(index.damaged) - len(lines):,} more"] * (len(index.damaged) > len(lines))
        advice = "Copy them again, or leave them out with --skip-unreadable (assay.Data(..., skip_unreadable=True))."
        advice += " --no-pseudonymise shows their names." * is_private
        raise InputError("\n".join(["These shards cannot be read:", *lines, *more, advice]))
    return [f"The shard {shown(path, path.name)} was left out whole: {why}." for path, why in index.damaged.items()]


def _split_left(shards: Shards, index: Index, options: Data) -> str | None:
    """The split still to choose by the samples' own field. A file called train_val.parquet has not settled it."""
    if options.split in (None, "all") or not shards.splits:
        return options.split
    header = (options.columns or {}).get("split", "split")
    field = named(header, index.cells) if isinstance(header, str) else None
    if shards.splits == {str(options.split).casefold()}:
        return options.split if field and pc.count_distinct(index.cells[field]).as_py() > 1 else "all"
    if field is None and len(shards.splits) == 1:
        raise unknown("split", options.split, shards.splits)
    return options.split


def _check_distinct(images: Pictures, names: pa.ChunkedArray, index: Index, is_private: bool) -> None:
    """Shards often each number their samples from 0. The same images under the same names are a copy of a shard."""
    numbers, shards = pd.factorize(names.to_pandas())[0], index.shards
    firsts = np.unique(numbers, return_index=True)[1]
    again = np.flatnonzero(firsts[numbers] != np.arange(len(numbers)))
    for row in again[np.unique(shards[again], return_index=True)[1]].tolist():
        first = int(firsts[numbers[row]])
        if shards[first] != shards[row] and images.are_alike(first, row):
            pair = [f"number {at + 1:,}" if is_private else str(index.paths[at]) for at in shards[[first, row]]]
            raise InputError(
                f"The shards {pair[0]} and {pair[1]} hold the same image under the same name, so it would count "
                "twice. Leave out the shard that is a copy."
            )


def _are_distinct(names: pa.ChunkedArray) -> bool:
    """Sorting takes a third of the memory that a hash table would."""
    ordered = names.sort()
    return not (names.null_count or pc.any(pc.equal(ordered[1:], ordered[:-1])).as_py())


def _ids(images: Pictures, index: Index, shards: Shards, is_private: bool) -> pa.ChunkedArray:
    """A sample has its file's name, and so the same random draws. Where names repeat, its shard's goes first."""
    names = pc.replace_substring_regex(images.names, r"^(\.?/)+", "")
    if _are_distinct(names):
        return names
    if not names.null_count:
        _check_distinct(images, names, index, is_private)
    if shards.kind != TAR:
        numbers = pa.chunked_array([np.arange(1, own + 1) for own in index.counts]).cast(pa.string())
        names = pc.binary_join_element_wise("row", numbers, " ")
    folder = os.path.commonpath([path.absolute().parent for path in shards.paths])  # However they were named.
    places = pa.array([printable(os.path.relpath(path, folder)) for path in index.paths])
    return pc.binary_join_element_wise(places.take(index.shards), names, "/")


def _findings(labels: Sequence[str], names: Mapping[int, str] | None, name: str) -> list[Any]:
    """Labels that are JSON lists: a 0 or 1 for each class, or else the classes that are present."""
    try:
        lists = [msgspec.json.decode(text or "[]", type=list[int | float | str]) for text in labels]
    except msgspec.MsgspecError as error:
        raise InputError(f"Some labels of {name} are lists of classes, but not all: {error}.") from error
    is_table = len(set(map(len, lists))) == 1 and len(lists[0]) > 1 and {x for own in lists for x in own} <= {-1, 0, 1}
    if is_table and not names:
        return [list(map(int, own)) for own in lists]
    known: Mapping[Any, str] = names or {}
    return ["|".join(known.get(label, str(label)) for label in own) for own in lists]


def _question(name: str, found: Sequence[tuple[str, Any]]) -> str:
    return (
        f"Which labels of {name} should be used? Choose with "
        f"{' or '.join(f'--column {role}={field}' for role, field in found[:8])} "
        f"(assay.Data(columns={{{found[0][0]!r}: {found[0][1]!r}}})), or use --unlabelled (unlabelled=True)."
    )


def open_shards(shards: Shards, options: Data) -> FileSource:
    stamps = {path: stamp(str(path)) for path in shards.paths}
    index = (index_tars if shards.kind == TAR else index_parquet)(shards.paths, _header(options))
    notes, stated = _damage(shards, index, options), dict(options.columns or {})
    options = replace(options, split=_split_left(shards, index, options))
    if shards.kind != TAR and not _holds_images(index, stated):
        allow(options, "a table", *TABLE_OPTIONS)
        source = open_table(index.paths, shards.name, options)
        source.note(*notes)
        return source
    allow(options, "shards", "split", "columns", "by", "blank", "annotations", "format", "metadata")
    image, is_private = image_field(index, stated, shards.name), _is_private(index, options)
    found = [] if options.unlabelled or options.annotations else label_fields(index, image, stated)
    role, field = found[0] if len(found) == 1 else (None, "")
    if role == "label" and field in index.class_names and pc.all(pc.equal(index.cells[field], "-1")).as_py():
        role, options = None, replace(options, unlabelled=True)  # So Hugging Face marks a split without labels.
    others = [*index.others, *(own for own in index.pictures if own != image)]
    for header in _stated_fields(replace(options, columns={own: stated.get(own) for own in ("group", "split")})):
        if plain_header(header) not in map(plain_header, index.cells):
            raise unknown("column", header, [*index.cells, *others])

    frame = pa.table({_ID: _ids(index.pictures[image], index, shards, is_private), **index.cells}).to_pandas()
    frame.index += 1

    def shown_rows(rows: pd.Index) -> str:
        """Nobody can look up a row of shards, so a message gives the sample and its shard."""
        row, more = rows[0] - 1, f" and {len(rows) - 1:,} more" * (len(rows) > 1)
        shard = index.shards[row]
        if is_private:
            return f"sample {row - sum(index.counts[:shard]) + 1:,} of shard number {shard + 1:,}{more}"
        return f"{frame[_ID].iloc[row]} of {printable(index.paths[shard].name)}{more}"

    columns = {own: header for own, header in stated.items() if own != "boxes"} | {"path": _ID}
    columns |= {"label": field if role == "label" else None, "mask": _ID if role == "mask" else None}
    as_table = replace(options, columns=columns, by=options.by if options.metadata is None else None)
    pa.default_memory_pool().release_unused()  # Python's strings come next, and cannot use what Arrow has freed.
    listed, rows = listed_source(frame, shards.name, shards.root, as_table, names_files=False, shown_rows=shown_rows)
    kept = {"path": image} | ({"mask": field} if role == "mask" else {})
    source = ShardSource.of(
        listed,
        contents={own: index.pictures[name].contents for own, name in kept.items()},
        rows=rows.to_numpy() - 1,
        are_scans=index.pictures[image].are_scans,
        paths=index.paths,
        shards=index.shards,
        columns=list(kept.values()),
        indexed=hash(tuple(map(stamps.get, index.paths))),
    )
    source.note(*notes)
    if role == "label" and source.labels and not source.label_columns:
        source.class_names = index.class_names.get(named(field, index.class_names) or "")
        if max(source.labels[:1000]).startswith("["):
            source.labels, source.class_names = _findings(source.labels, source.class_names, shards.name), None
    elif role == "boxes":
        with_own_boxes(source, index, field, replace(options, pseudonymise=is_private))
    elif options.annotations:
        source = with_annotations(source, replace(options, pseudonymise=is_private))
    elif len(found) > 1:
        source.label_question = _question(shards.name, found)
    elif role is None and not (options.unlabelled or "label" in stated):
        used = set(map(plain_header, (*GROUP_HEADERS, "split", *SIZES, *_stated_fields(options))))
        unused = [header for header in (*index.cells, *others) if plain_header(header) not in used]
        source.label_question = label_question(shards.name, unused)
    if options.metadata is not None:
        source.strata, groups = per_image(list(map(stem, source.ids)), options.by, options.metadata, None)
        source.groups = source.groups if groups is None else groups
    return source


def _holds_images(index: Index, stated: Mapping[str, Any]) -> bool:
    """Parquet files may instead be a table that names image files."""
    return bool(named(stated["path"], index.pictures) if stated.get("path") else index.pictures)
