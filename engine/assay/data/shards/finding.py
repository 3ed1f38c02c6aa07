"""From a brace pattern, a glob, a list or a folder to the shards that it stands for."""

import glob
import math
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from braceexpand import braceexpand

from assay.core.errors import InputError, listing, unknown
from assay.data.paths import SPLIT_NAMES, is_sample, list_files, short_name

TAR, PARQUET = ".tar", ".parquet"
MOST_SHARDS = 100_000
_COMPRESSED = (".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst")
_SUFFIXES = (TAR, PARQUET, *_COMPRESSED)
_REMOTE = re.compile(r"[a-z][a-z\d+]+:/|pipe:")
_NUMBERED = re.compile(r"(.*-)(\d+)(-of-(\d{1,5}))\b")
"""How Hugging Face names the parts of a split, as in test-00002-of-00008.parquet."""


class Shards(NamedTuple):
    """Files of one `kind`, which is their suffix. `splits` are those that their names show."""

    name: str
    root: Path
    paths: list[Path]
    kind: str
    splits: set[str]


def _is_pattern(path: Path) -> bool:
    return bool(re.search(r"[*?\[{]", str(path))) and not os.path.exists(path)  # noqa: PTH110 - it may be too long


def _matches(pattern: Path) -> list[Path]:
    """In the order that the braces give, and by name within a glob."""
    ranges = re.findall(r"\{(-?\d+)\.\.(-?\d+)", str(pattern))
    if math.prod(abs(int(last) - int(first)) + 1 for first, last in ranges) > MOST_SHARDS:
        raise InputError(f"{pattern} stands for more than the limit of {MOST_SHARDS:,} shards.")
    try:
        paths = list(map(Path, braceexpand(str(pattern), escape=False)))
    except ValueError as error:
        raise InputError(f"The braces in {pattern} do not pair up. Write a range as {{000..063}}.") from error
    found = []
    for path in paths:
        if not _is_pattern(path):
            found.append(path)
        elif names := [name for name in glob.glob(str(path), recursive=True) if name.lower().endswith(_SUFFIXES)]:  # noqa: PTH207
            found += _whole(list(map(Path, sorted(names))))
        else:
            raise InputError(f"No {TAR} or {PARQUET} file matches {path}.")
    return found


def _whole(paths: list[Path]) -> list[Path]:
    """Refuse a numbered set of which a part is not on the disk, as after a download that stopped."""
    for folder, start, end, total in {
        (path.parent, found[1], found[3], int(found[4])) for path in paths if (found := _NUMBERED.match(path.name))
    }:
        siblings = (_NUMBERED.match(path.name) for path in folder.iterdir() if path.name.lower().endswith(_SUFFIXES))
        present = {int(found[2]) for found in siblings if found and (found[1], found[3]) == (start, end)}
        first = int(total in present)
        if missing := [number for number in range(first, total + first) if number not in present]:
            raise InputError(
                f"{folder} lacks {listing([f'{start}{number:0{len(end) - 4}}{end}' for number in missing], 3)}. "
                "To use only the shards that it has, name them with braces or in a list."
            )
    return paths


def _in_folder(folder: Path) -> list[Path]:
    """No shards if it holds images too. Beside tar files, Parquet files hold only what img2dataset noted."""
    for place, subfolders, names in os.walk(folder):
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        others = (name for name in names if not name.startswith(".") and not name.lower().endswith(_SUFFIXES))
        if any(is_sample(Path(place), name) for name in others):
            return []
    files = list_files(folder)
    if any(is_sample(folder, name) for name in files if not name.lower().endswith(_SUFFIXES)):  # Behind a link.
        return []
    tars, tables, packed = (
        [folder / name for name in files if name.lower().endswith(own)] for own in (TAR, PARQUET, _COMPRESSED)
    )
    # Shards that are still to be decompressed belong to the set, and are refused. Leaving them out would lose samples.
    return tars + [path for path in packed if not path.with_suffix("").exists()] if tars else tables or packed


def _of_split(paths: list[Path], root: Path, split: str | None, name: str) -> tuple[list[Path], set[str]]:
    """The shards that may hold a split, by their names and folders; and the splits that those names show."""
    words = {path: set(re.split(r"[^a-z\d]+", os.path.relpath(path, root).casefold())) for path in paths}
    words = {path: own | {word.rstrip("0123456789") for word in own} for path, own in words.items()}
    shown = {path: frozenset(own.intersection(SPLIT_NAMES)) for path, own in words.items()}
    splits, are_apart = sorted(set[str]().union(*shown.values())), len(set(filter(None, shown.values()))) > 1
    if split is None and are_apart:
        raise InputError(f"{name} holds the splits {listing(splits)}. Choose one with --split (assay.Data(split=...)).")
    wanted = str(split).casefold()
    if split in (None, "all"):
        return paths, set(splits)
    if chosen := [path for path in paths if wanted in words[path]]:
        others = set[str]().union(*(shown[path] for path in chosen)) if wanted in SPLIT_NAMES else set()
        return chosen, {wanted, *others}
    if are_apart:
        raise unknown("split", split, splits)
    return paths, set(splits)


def _check(paths: Sequence[Path], name: str) -> None:
    if missing := [path for path in paths if not path.is_file()]:
        lost = listing(missing, 3)
        raise InputError(f"{lost} does not exist." if len(paths) == 1 else f"Of the shards {name}, there is no {lost}.")
    if packed := [path for path in paths if path.name.lower().endswith(_COMPRESSED)]:
        raise InputError(
            f"{packed[0]} is compressed, so its samples cannot be read one by one. Decompress the shards to plain "
            "tar files, as gunzip does. Their pictures are compressed already, so they will hardly grow."
        )
    if len(kinds := {path.suffix.lower() for path in paths}) > 1 or not kinds <= {TAR, PARQUET}:
        raise InputError(
            f"A list or a pattern stands for shards, which are all {TAR} or all {PARQUET} files, but {name} has "
            f"{listing(sorted(kinds))}. For loose images, give their folder or a table of their paths."
        )
    seen = set()
    for path in paths:
        if (real := path.resolve()) in seen:
            raise InputError(f"{name} names the shard {path} more than once.")
        seen.add(real)


def find_shards(given: Any, split: str | None) -> Shards | None:
    """None if `given` is data of another kind."""
    items = given if isinstance(given, list | tuple) else [given]
    if not items or not all(isinstance(item, str | os.PathLike) for item in items):
        return None
    places = [Path(item).expanduser() for item in items]
    if remote := [item for item in map(str, items) if _REMOTE.match(item) and not os.path.exists(item)]:  # noqa: PTH110
        raise InputError(
            f"The data is at a {remote[0].partition(':')[0]}: address, but Assay reads only from a file system. "
            "Copy or mount it, and give its path."
        )
    is_folder = items is not given and not _is_pattern(places[0]) and places[0].is_dir()
    if is_folder:
        paths = _in_folder(places[0])
    else:
        paths = [path for place in places for path in (_matches(place) if _is_pattern(place) else [place])]
    if items is not given and not any(path.name.lower().endswith(_SUFFIXES) for path in paths):
        return None
    name = short_name(places[0]) + f" and {len(places) - 1:,} more" * (len(places) > 1)
    root = places[0] if is_folder else Path(os.path.commonpath([path.absolute().parent for path in paths]))
    paths, splits = _of_split(paths, root, split, name)
    if is_folder and split != "all" and len(folders := sorted({path.parent for path in _whole(paths)})) > 1:
        raise InputError(
            f"{name} has shards in {listing([os.path.relpath(own, root) for own in folders], 4)}, which may be "
            f"different data sets. Name one of those folders, or take them all with '{root}/**/*{paths[0].suffix}'."
        )
    _check(paths, name)
    return Shards(name, root, paths, paths[0].suffix.lower(), splits)
