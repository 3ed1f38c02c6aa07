"""TensorBoard: metrics as scalars, the settings and the table as text, and the report as a file beside the events."""

import os
import time
import uuid
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pandas as pd
from tensorboard.compat import tf
from torch.utils.tensorboard import SummaryWriter

from assay.core.errors import InputError
from assay.results.trackers.entry import Entry


def _as_text(table: pd.DataFrame) -> str:
    """TensorBoard renders Markdown, and leaves a block of HTML as it is. The cells are escaped."""
    return table.to_html(index=False, na_rep="", float_format="{:.6g}".format, border=0)


def _log_to(writer: Any, entry: Entry) -> None:
    step = entry.step or 0
    for name, value in entry.metrics.items():
        writer.add_scalar(entry.prefix + name, value, step)
    settings = pd.DataFrame({"setting": list(entry.settings), "value": list(map(str, entry.settings.values()))})
    writer.add_text(f"{entry.prefix}settings", _as_text(settings), step)
    writer.add_text(f"{entry.prefix}table", _as_text(entry.table), step)
    writer.flush()
    name = quote(f"{entry.prefix}report".replace("/", "-"), safe="") + f"-{entry.step}" * (entry.step is not None)
    with tf.io.gfile.GFile(f"{writer.file_writer.get_logdir()}/{name}.html", "wb") as file:  # It may be in a bucket.
        file.write(entry.report.encode())


def _default_folder(entry: Entry) -> Path:
    """In the run folder, so that TensorBoard lists the result by that folder's name."""
    if entry.folder:
        return entry.folder / "tensorboard"
    return Path("runs", f"assay-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:6]}")


def log(entry: Entry, run: Any) -> None:
    """Log through the given writer, which stays open, or into a folder."""
    if hasattr(run, "add_scalar"):
        _log_to(run, entry)
    elif isinstance(run, str | os.PathLike | None):
        with SummaryWriter(os.path.expanduser(run or _default_folder(entry))) as writer:  # noqa: PTH111 - or a URL
            _log_to(writer, entry)
    else:
        raise InputError(f"For TensorBoard, run must be a SummaryWriter or a folder, not a {type(run).__name__}.")
