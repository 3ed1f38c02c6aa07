"""`assay.Result`."""

import warnings
from pathlib import Path
from typing import Any

from assay.results import trackers
from assay.results.contents import Contents
from assay.results.report import html, text
from assay.store.folder import FIELDS, SavedRun, read_run, write_run
from assay.store.lock import lock_folder


class Result(Contents):
    """What a job found: `metrics`, a `table`, further `tables`, `samples`, `notes` and `settings`.

    `Contents` describes each of them. A result can be printed, saved, shown as a report, and logged.
    """

    def save(self, folder: str | Path) -> Path:
        """Write the run folder, with its report. A folder that holds anything else is refused."""
        path = Path(folder).expanduser()
        with lock_folder(path, self.identity):
            write_result(path, self)
        return path

    def html(self) -> str:
        """The report: one page that needs no network."""
        return html.render(self)

    def log(
        self,
        tracker: str,
        run: Any = None,
        *,
        step: int | None = None,
        prefix: str = "assay/",
        pictures: bool | None = None,
    ) -> bool:
        """Log the metrics, the settings, the table and the report. Of several ranks, only the first does so.

        Args:
            tracker: ``"mlflow"``, ``"wandb"`` or ``"tensorboard"``.
            run: An MLflow or W&B run or its id; for TensorBoard, a ``SummaryWriter`` or a folder. By default the
                tracker's active run, or else a new one.
            step: The training step that the result belongs to.
            prefix: Goes before every name.
            pictures: Whether the logged report keeps its example images. By default it does, unless they are patients'.

        Returns:
            False, with a warning, if the tracker failed. A training loop should not end because a tracker is down.
        """
        try:
            trackers.send(self, tracker, run, step=step, prefix=prefix, pictures=pictures)
        except trackers.TrackerError as error:
            warnings.warn(str(error), RuntimeWarning, stacklevel=2)
            return False
        return True

    def __repr__(self) -> str:
        return text.render(self)

    def _repr_html_(self) -> str:
        return html.framed(self)


def write_result(folder: Path, result: Result) -> None:
    """Save `result` in a folder whose lock the caller holds."""
    run = SavedRun(
        summary={name: getattr(result, name) for name in FIELDS},
        table=result.table,
        tables=result.tables,
        pictures=result.pictures,
        samples=result.sample_store,
    )
    write_run(folder, run, result.html())
    result.folder = folder


def load(folder: str | Path) -> Result:
    """Open a saved result."""
    run = read_run(path := Path(folder).expanduser())
    summary = dict(run.summary)
    return Result(
        identify=summary.pop("identity").copy,
        table=run.table,
        tables=run.tables,
        draw_pictures=run.pictures.copy,
        sample_store=run.samples,
        folder=path,
        **summary,
    )
