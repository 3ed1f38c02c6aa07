"""MLflow: metrics, the settings as parameters, and the table and the report as artifacts."""

import re
import time
import zlib
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import mlflow
from mlflow.entities import Metric, Param, RunTag

from assay.core.errors import InputError
from assay.results.trackers.entry import Entry
from assay.store.files import as_json, write_csv, write_text

_MOST_BYTES = 160
"""Of a name without its prefix. MLflow takes 250 characters, and its file store makes a file's name of them."""
_MOST_CHARACTERS = 6000
"""Of a parameter's value."""


def accepted_name(name: str) -> str:
    """A name that MLflow takes, and that no other name turns into.

    Its file store reads a slash as a folder, so ``dice`` and ``dice/liver`` could not both exist. The first slash
    becomes a colon, and a name that has to change further gets a checksum of its own.
    """
    head, slash, rest = name.partition("/")
    cleaned = ":".join(re.sub(r"[^\w.\- ]", "_", part) for part in ([head, rest] if slash else [head]))
    cleaned = cleaned.encode()[:_MOST_BYTES].decode(errors="ignore")
    if cleaned == (f"{head}:{rest}" if slash else head):
        return cleaned
    return f"{cleaned}-{zlib.crc32(name.encode(errors='replace')):08x}"


def _log_to(run_id: str, entry: Entry) -> None:
    client, now = mlflow.MlflowClient(), int(1000 * time.time())
    prefix = "/".join(part and accepted_name(part) for part in entry.prefix.split("/"))
    metrics = [Metric(prefix + accepted_name(name), own, now, entry.step or 0) for name, own in entry.metrics.items()]
    settings = {prefix + accepted_name(name): str(own)[:_MOST_CHARACTERS] for name, own in entry.settings.items()}
    # A parameter can never change, so a setting that differs from an earlier result's in this run becomes a tag.
    held = client.get_run(run_id).data
    new = [Param(name, own) for name, own in settings.items() if name not in held.params]
    changed = [
        RunTag(name, own) for name, own in settings.items() if held.tags.get(name, held.params.get(name, own)) != own
    ]
    client.log_batch(run_id, metrics, new, changed, synchronous=True)
    place = [*prefix.split("/"), "" if entry.step is None else f"step-{entry.step}"]
    with TemporaryDirectory() as scratch:
        write_csv(Path(scratch, "table.csv"), entry.table)
        write_text(Path(scratch, "settings.json"), as_json(entry.settings))
        write_text(Path(scratch, "report.html"), entry.report)
        client.log_artifacts(run_id, scratch, "/".join(filter(None, place)) or None)


def log(entry: Entry, run: Any) -> None:
    """Log into the run with that id, or into the active one, or else into a new run that is then ended."""
    run = mlflow.active_run() if run is None else run
    if run is None:
        with mlflow.start_run(run_name=entry.title, log_system_metrics=False) as begun:
            _log_to(begun.info.run_id, entry)
    elif isinstance(run, str | mlflow.entities.Run):
        _log_to(run if isinstance(run, str) else run.info.run_id, entry)
    else:
        raise InputError(f"For MLflow, run must be a run or its id, not a {type(run).__name__}.")
