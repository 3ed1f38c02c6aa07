"""Hugging Face's layout: Parquet files in which an image is a struct of its bytes and its file's name."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from assay.core.errors import InputError, listing
from assay.data.annotations.objects import CLASS_KEYS
from assay.data.headers import Unreadable
from assay.data.paths import scan_format
from assay.data.shards.contents import ParquetContents
from assay.data.shards.index import Header, Index, Pictures, as_cell, each_shard, joined

_ROWS_AT_ONCE, _LOOKED_AT = 4096, 16


class _Part(NamedTuple):
    """One file. `leaves` has, for each column of images, where its bytes are."""

    footer: pq.FileMetaData
    table: pa.Table
    leaves: dict[str, str]
    others: list[str]
    class_names: dict[str, dict[int, str]]


def _is_bytes(kind: pa.DataType) -> bool:
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_binary_view(kind))


def _leaf(column: pa.Field) -> str | None:
    if pa.types.is_struct(column.type) and any(own.name == "bytes" for own in column.type):
        return f"{column.name}.bytes"
    return str(column.name) if _is_bytes(column.type) else None


def _names(feature: Any) -> list[str]:
    """Of a ClassLabel, a list of them, or objects that have one as their class."""
    if isinstance(feature, list):
        return _names(feature[0]) if feature else []
    if not isinstance(feature, dict):
        return []
    if feature.get("_type") == "ClassLabel":
        return list(map(str, feature.get("names") or ()))
    return _names(next((feature[key] for key in ("feature", *CLASS_KEYS) if key in feature), None))


def class_names(schema: pa.Schema) -> dict[str, dict[int, str]]:
    """The names that Hugging Face's library saved for each column of class numbers."""
    saved = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = saved.get("info", {}).get("features") or {}
    return {header: dict(enumerate(names)) for header, own in features.items() if (names := _names(own))}


def _as_text(cells: pa.Array) -> pa.Array:
    if pa.types.is_nested(cells.type):
        return pa.array(map(as_cell, cells.to_pylist()), pa.string(), size=len(cells))
    return cells.cast(pa.string())


def _texts(file: pq.ParquetFile, name: str, inner: str | None) -> pa.ChunkedArray:
    batches = file.iter_batches(_ROWS_AT_ONCE, columns=[f"{name}.{inner}" if inner else name], use_threads=False)
    cells = (batch.column(0).flatten()[0] if inner else batch.column(0) for batch in batches)
    return pa.chunked_array(list(map(_as_text, cells)), pa.string())


def _fields(schema: pa.Schema, header: Header) -> Iterator[tuple[str | None, str, str | None]]:
    """Each field's header if it is kept, its column, and its name within that. An image's name is under a slash."""
    for column in schema:
        inner = [own.name for own in column.type] if pa.types.is_struct(column.type) else []
        if _leaf(column):
            yield from [(f"/{column.name}", column.name, "path")] * ("path" in inner)
        elif (kept := header(column.name)) or not inner:
            yield kept, column.name, None
        else:
            yield from ((header(f"{column.name}.{own}"), column.name, own) for own in inner)


def _read(path: Path, header: Header) -> _Part:
    try:
        with pq.ParquetFile(path) as file:
            schema, footer = file.schema_arrow, file.metadata
            classes = class_names(schema)
            fields = list(_fields(schema, lambda name: name if name in classes else header(name)))
            columns = {kept: _texts(file, name, inner) for kept, name, inner in fields if kept}
    except (pa.ArrowInvalid, OSError) as error:
        raise Unreadable(getattr(error, "strerror", None) or "it is cut off, damaged, or not Parquet") from error
    return _Part(
        footer,
        pa.table({"/": pa.nulls(footer.num_rows), **columns}),
        {column.name: leaf for column in schema if (leaf := _leaf(column))},
        [f"{name}.{inner}" if inner else name for kept, name, inner in fields if not kept],
        classes,
    )


def _check_alike(parts: dict[Path, _Part]) -> None:
    (first, ours), *rest = parts.items()
    for path, theirs in rest:
        if theirs.leaves != ours.leaves:
            shown = (listing(own.leaves) or "no column" for own in (ours, theirs))
            raise InputError(
                "The images are under {} in {first}, but under {} in {path}.".format(*shown, first=first, path=path)
            )
        for header, names in (ours.class_names | theirs.class_names).items():
            if not names == ours.class_names.get(header) == theirs.class_names.get(header):
                raise InputError(f"{first} and {path} do not give the classes of {header} the same names.")


def index_parquet(paths: Sequence[Path], header: Header) -> Index:
    """It has no `pictures` if the files only name their images."""
    parts, damaged = each_shard(lambda path: _read(path, header), paths)
    cells, footers = joined([own.table for own in parts.values()]), [own.footer for own in parts.values()]
    counts = [own.num_rows for own in footers]
    index = Index(paths=list(parts), counts=counts, cells=cells, pictures={}, others=[], damaged=damaged)
    if not parts:
        return index
    _check_alike(parts)
    first, unnamed = next(iter(parts.values())), cells.pop("/").cast(pa.string())
    index.others, index.class_names = first.others, first.class_names
    for name, leaf in first.leaves.items():
        contents, names = ParquetContents(index.paths, footers, leaf), cells.pop(f"/{name}", unnamed)
        for row in range(min(len(names), _LOOKED_AT)):
            with suppress(Unreadable), contents.expecting(np.array([row])):
                index.pictures[name] = Pictures(contents, names, scan_format(contents[row]) is not None)
                break
    return index
