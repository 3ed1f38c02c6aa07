"""Taking a folder for one run: never someone else's files, never another run's, never two processes at once."""

import json
import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock

from assay.core.behaviour import differences
from assay.core.errors import InputError, listing
from assay.store.files import PARTIAL, as_json, write_text

SUMMARY = "result.json"
PARTS, TABLES = "parts", "tables"
_MANIFEST = "run.json"
_LOCK = ".assay.lock"
_LITTER = {_LOCK, ".DS_Store", "Thumbs.db", "desktop.ini", _MANIFEST + PARTIAL}
ANONYMOUS = "anonymous-"


def run_name(run_id: str | None, hashes: Iterable[str | None]) -> str | None:
    """The user's `run_id`; without one, a run that cannot be hashed gets a name that matches no other."""
    return run_id or (ANONYMOUS + uuid.uuid4().hex if None in hashes else None)


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {error}") from error
    return content if isinstance(content, dict) else {}


def check_usable(folder: Path) -> dict[str, Any] | None:
    """The identity of the run in `folder`, or None if it is empty or absent. Anything else is refused."""
    if not folder.exists():
        return None
    if not folder.is_dir():
        raise InputError(f"{folder} is a file. Choose a new or empty folder.")
    for name in (SUMMARY, _MANIFEST):
        if (folder / name).is_file() and isinstance(identity := read_json(folder / name).get("identity"), dict):
            return identity
    if others := sorted(path.name for path in folder.iterdir() if path.name not in _LITTER):
        raise InputError(f"{folder} already holds other files ({listing(others, 3)}). Choose a new folder.")
    return None


def _check_same(folder: Path, held: Mapping[str, Any], wanted: Mapping[str, Any]) -> None:
    if not (differing := differences(held, wanted)):
        return
    if held.get("job") == wanted.get("job") and "behaviour" in wanted and "behaviour" not in held:
        raise InputError(
            f"{folder} holds a run of an earlier Assay, which did not record enough to tell if this model is the same. "
            "Choose another folder; assay.load still opens a finished one."
        )
    if differing == ["run_id"] and str(wanted.get("run_id")).startswith(ANONYMOUS):
        raise InputError(
            f"{folder} already holds a run, and this model or data cannot be hashed to tell if it is the same. "
            "Choose another folder; to make such runs resumable, give them a run_id."
        )
    raise InputError(
        f"{folder} already holds a different run: it differs in {listing(differing)}. Choose another folder."
    )


@contextmanager
def lock_folder(folder: Path, identity: Mapping[str, Any]) -> Iterator[None]:
    """Hold `folder` for the run with this identity. If the block fails with nothing worth keeping, leave no trace."""
    check_usable(folder)
    created = not folder.exists()
    lock = filelock.FileLock(folder / _LOCK, blocking=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout as error:
        raise InputError(f"Another process is writing to {folder}.") from error
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from error
    ours = False
    try:
        if (held := check_usable(folder)) is not None:
            _check_same(folder, held, json.loads(as_json(identity)))
        ours = True
        if not (folder / SUMMARY).exists():
            write_text(folder / _MANIFEST, as_json({"identity": identity}))
            (folder / PARTS).mkdir(exist_ok=True)
        yield
    finally:
        if ours:
            _tidy(folder)
        if not ours or not (folder / _MANIFEST).exists():
            (folder / _LOCK).unlink(missing_ok=True)
        lock.release()
        if created:
            with suppress(OSError):
                folder.rmdir()


def _tidy(folder: Path) -> None:
    """Remove the working files of a finished run, and of one that stored nothing."""
    stored = {path.name for path in folder.rglob("*") if path.is_file()} - _LITTER - {_MANIFEST}
    if (folder / SUMMARY).exists() or not stored:
        shutil.rmtree(folder / PARTS, ignore_errors=True)
        if not stored:
            shutil.rmtree(folder / TABLES, ignore_errors=True)
        (folder / _MANIFEST).unlink(missing_ok=True)
