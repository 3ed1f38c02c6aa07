"""The run folder of a job that is done in one go: claimed first, and answered from if it holds this run already."""

import uuid
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from assay.results.claim import ANONYMOUS, SUMMARY, check_usable, claim
from assay.results.folder import write_result
from assay.results.result import Result, load


def run_folder(out: str | Path | None) -> Path | None:
    """Refuse an unusable folder before any work is done."""
    if out is None:
        return None
    check_usable(folder := Path(out).expanduser())
    return folder


def run_name(run_id: str | None, hashes: Iterable[str | None]) -> str | None:
    """The user's `run_id`; without one, a run that cannot be hashed gets a name that matches no other."""
    return run_id or (ANONYMOUS + uuid.uuid4().hex if None in hashes else None)


def run_once(folder: Path | None, identity: Mapping[str, Any], compute: Callable[[], Result]) -> Result:
    if folder is None:
        return compute()
    with claim(folder, identity):
        if (folder / SUMMARY).exists():
            return load(folder)
        write_result(folder, result := compute())
    return result
