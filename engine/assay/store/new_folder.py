"""A folder of new files that appear together, also when the job that writes them is killed and started again."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from assay.core.errors import InputError
from assay.store.files import PARTIAL, write_text

_FILES, _IDENTITY, _MOVING, _LOCK = "files", "identity", "moving.json", "lock"


def _check_empty(path: Path, work: Path) -> None:
    if not path.is_dir() or any(entry != work for entry in path.iterdir()):
        raise InputError(f"{path} already holds other files. Choose a new or empty folder.")


def _take_back(path: Path, work: Path) -> None:
    """Undo the last step of a job that was killed in the middle of it."""
    if (work / _MOVING).exists():
        for name in json.loads((work / _MOVING).read_text()):
            if not (work / _FILES / name).exists():
                (path / name).rename(work / _FILES / name)
        (work / _MOVING).unlink()


def _begin(path: Path, work: Path, identity: str | None) -> None:
    _take_back(path, work)
    _check_empty(path, work)
    if not (identity and (work / _IDENTITY).exists() and (work / _IDENTITY).read_text() == identity):
        (work / _IDENTITY).unlink(missing_ok=True)
        shutil.rmtree(work / _FILES, ignore_errors=True)
    (work / _FILES).mkdir(exist_ok=True)
    write_text(work / _IDENTITY, identity or "")


@contextmanager
def new_folder(path: Path, identity: str | None = None) -> Iterator[Path]:
    """Yield a hidden folder to fill. Its contents move into `path`, a new or empty one, if the block finishes.

    If the block is stopped, a later one with the same `identity` finds what it had written.
    """
    created, work = not path.exists(), path / PARTIAL
    if not created and not (work / _MOVING).exists():
        _check_empty(path, work)
    lock, is_kept = filelock.FileLock(work / _LOCK, blocking=False), False
    try:
        work.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout as error:
        raise InputError(f"Another process is writing to {path}.") from error
    except OSError as error:
        raise InputError(f"Cannot write to {path}: {error.strerror}.") from error
    try:
        _begin(path, work, identity)
        yield work / _FILES
        names = sorted(entry.name for entry in (work / _FILES).iterdir())
        write_text(work / _MOVING, json.dumps(names))
        for name in names:
            (work / _FILES / name).rename(path / name)
        (work / _MOVING).unlink()
    except BaseException as error:
        is_kept = (identity is not None and not isinstance(error, InputError)) or (work / _MOVING).exists()
        raise
    finally:
        lock.release()
        if not is_kept:
            shutil.rmtree(work, ignore_errors=True)
            with suppress(OSError):
                if created:
                    path.rmdir()
