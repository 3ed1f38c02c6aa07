"""WebDataset's layout: the members of a tar file whose names agree up to their first dot are one sample."""

import json
import sys
from array import array
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from assay.core.text import as_text
from assay.data.headers import MOST_WHOLE, Unreadable
from assay.data.paths import is_itk, is_picture, suffix_of_sample
from assay.data.shards.contents import TarContents
from assay.data.shards.index import Header, Index, Pictures, as_cell, each_shard, joined
from assay.data.shards.tar import members

MOST_FIELDS = 64
FOLDER = "folder"
"""A column that has the folder in which each sample lies."""
_KEY, _PLACE = "/key", pa.struct({"name": pa.string(), "offset": pa.int64(), "size": pa.int64()})
_NOT_SAMPLES = r"(?i)(^|/)(readme|licen[sc]e|classes|labels|meta|metadata|_?info|index|__\w+__)$"
_BUFFER = 2**13
"""It holds the labels that follow one image, and the header of the next."""


def _new_array() -> "array[int]":
    return array("q")


@dataclass(slots=True)
class _Column:
    """`values` are texts, or the names of the images whose offsets and sizes alternate in `places`."""

    rows: "array[int]" = field(default_factory=_new_array)
    values: list[Any] = field(default_factory=list)
    places: "array[int]" = field(default_factory=_new_array)

    def spread(self, count: int, name: str) -> pa.Array:
        """A cell for each of the shard's samples."""
        (order := np.full(count, -1))[np.asarray(self.rows)] = np.arange(len(self.rows))
        if np.count_nonzero(order >= 0) < len(self.rows):
            raise Unreadable(f"a sample in it has two values for {name}")
        cells = pa.array(self.values, pa.string())
        if self.places:
            cells = pa.StructArray.from_arrays([cells, *np.reshape(self.places, (-1, 2)).T], fields=list(_PLACE))
        return cells.take(pa.array(order, mask=order < 0))


def _image_suffix(name: str) -> str | None:
    """Of a field that holds an image or a mask."""
    own = ".npy" if f".{name}".endswith(".npy") else suffix_of_sample(f".{name}")
    return None if own is None or is_itk(own) else own


def _text(file: BinaryIO, size: int) -> str:
    if size > MOST_WHOLE:
        raise Unreadable(f"a label in it is over the limit of {MOST_WHOLE // 2**20} MiB")
    content = file.read(size)
    return sys.intern(content.decode()) if content.isascii() else as_text(content).removeprefix("\ufeff")


class _Reader:
    """Reads shards one after the other, and notes the names of the fields that it does not keep."""

    def __init__(self, header: Header) -> None:
        self._header, self.others = header, dict[str, None]()
        self._fields: dict[bytes, tuple[str, str]] = {}
        self._keys: dict[str, str] = {}

    def _kept(self, name: str) -> str:
        if not (header := self._header(name)) and len(self.others) < MOST_FIELDS:
            self.others[name] = None
        return header or ""

    def _field(self, ending: bytes) -> tuple[str, str]:
        """What a member with this ending holds, and its header. One called x.patient.txt is the field "patient"."""
        if len(self._fields) == MOST_FIELDS:
            raise Unreadable(
                f"its files have over {MOST_FIELDS} different endings, since a sample's name ends at its first dot. "
                "Name them without other dots"
            )
        name = ending.decode(errors="backslashreplace").lower()
        start, _, end = name.rpartition(".")
        if _image_suffix(name):
            found = "image", f"/{name}"
        elif end in ("json", "jsn"):
            found = "json", start or "json"
        else:
            header = self._kept(start if start and end in ("txt", "text", "cls", "xml") else name)
            found = "text" if header else "", header
        self._fields[ending] = found
        return found

    def _spread_json(self, value: dict[str, Any], row: int, columns: dict[str, _Column], start: str = "") -> None:
        keys = self._keys
        for key, own in value.items():
            if (header := keys.get(name := start + key)) is None:
                header = keys[name] = self._kept(name)
            if header:
                (column := columns[header]).rows.append(row)
                column.values.append(as_cell(own))
            elif type(own) is dict and not start:
                self._spread_json(own, row, columns, f"{name}.")

    def __call__(self, path: Path) -> pa.Table:
        """A row for each sample. The headers of images begin with a slash."""
        rows, fields = dict[bytes, int](), self._fields
        columns, from_json = defaultdict[str, _Column](_Column), defaultdict[str, _Column](_Column)
        with path.open("rb", buffering=_BUFFER) as file:
            for name, offset, size in members(file):
                start = name.rfind(b"/") + 1
                if (dot := name.find(b".", start)) <= start:  # It has no ending, or it is hidden.
                    continue
                kind, header = fields.get(ending := name[dot + 1 :]) or self._field(ending)
                row = rows.setdefault(name[:dot], len(rows))
                if kind == "image":
                    value = name.decode(errors="backslashreplace")
                    columns[header].places.extend((offset, size))
                elif kind == "text":
                    value = _text(file, size)
                elif kind == "json":
                    if type(content := _parsed(_text(file, size), offset)) is dict:
                        self._spread_json(content, row, from_json)
                    else:
                        self._spread_json({header: content}, row, from_json)
                    continue
                else:
                    continue
                (column := columns[header]).rows.append(row)
                column.values.append(value)
        keys = pa.array((key.decode(errors="backslashreplace") for key in rows), pa.string(), size=len(rows))
        count = len(keys)
        rows.clear()
        return pa.table({_KEY: keys} | {name: own.spread(count, name) for name, own in (from_json | columns).items()})


def _parsed(text: str, offset: int) -> Any:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        pass
    try:  # Python's own writer puts NaN in JSON, which only its own reader takes.
        return json.loads(text, parse_constant=lambda name: None)
    except (ValueError, RecursionError) as error:
        raise Unreadable(f"the JSON at byte {offset:,} is not valid") from error


def _merged(places: dict[str, pa.ChunkedArray]) -> dict[str, tuple[pa.ChunkedArray, bool]]:
    """Fields that differ only in their format are one column, if no sample has both. Each says if it holds scans."""
    groups, merged = defaultdict[str, list[str]](list), {}
    for name in places:
        groups["npy" if name == "npy" else f".{name}".removesuffix(_image_suffix(name) or "")[1:]].append(name)
    for start, names in groups.items():
        are_scans = [not (is_picture(f".{name}") or name.endswith("npy")) for name in names]
        if len(names) > 1 and sum(places[name].is_valid().to_numpy().astype(int) for name in names).max() == 1:  # type: ignore[union-attr]
            merged[start or "image"] = pc.coalesce(*(places[name] for name in names)), any(are_scans)
        else:
            merged |= {name: (places[name], own) for name, own in zip(names, are_scans, strict=True)}
    return merged


def _samples(table: pa.Table) -> pa.Table:
    """Without a shard's own notes. What has no image but has a field that most samples have has lost its image."""
    present = {name: table[name].is_valid().to_numpy() for name in table.column_names if name != _KEY}
    is_sample = np.any([np.zeros(len(table), bool), *(own for name, own in present.items() if name[0] == "/")], axis=0)
    if is_sample.all():
        return table
    usual = [own for own in present.values() if 2 * own[is_sample].sum() >= is_sample.sum()]
    is_note = pc.match_substring_regex(table[_KEY], _NOT_SAMPLES).to_numpy()
    table = table.filter(is_sample | (np.any(usual, axis=0) & ~is_note))
    return table.select([name for name in table.column_names if name == _KEY or table[name].null_count < len(table)])


def index_tars(paths: Sequence[Path], header: Header) -> Index:
    reader = _Reader(header)
    tables, damaged = each_shard(lambda path: _samples(reader(path)), paths)
    cells, counts = joined(list(tables.values())), list(map(len, tables.values()))
    index = Index(paths=list(tables), counts=counts, cells=cells, pictures={}, others=[*reader.others], damaged=damaged)
    if (keys := cells.pop(_KEY, None)) is None:
        return index
    places = {name[1:]: cells.pop(name) for name in list(cells) if name[0] == "/"}
    for name, (column, are_scans) in _merged(places).items():
        part = partial(pc.struct_field, column)
        where = np.column_stack([index.shards, *(part(own).fill_null(0).to_numpy() for own in ("offset", "size"))])
        index.pictures[name] = Pictures(TarContents(index.paths, where), pc.coalesce(part("name"), keys), are_scans)
    if FOLDER not in cells and pc.any(pc.match_substring(keys, "/"), min_count=0).as_py():
        folders = pc.struct_field(pc.extract_regex(keys, r"(?P<folder>[^/]*)/[^/]*$"), 0)
        if pc.count_distinct(folders).as_py() > 1:
            cells[FOLDER] = folders
    return index
