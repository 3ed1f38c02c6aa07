"""`assay.Result`."""

from pathlib import Path

from assay.results.contents import Contents
from assay.results.report import html, text
from assay.store.folder import FIELDS, SavedRun, read_run, write_run
from assay.store.lock import lock_folder


class Result(Contents):
    """What a job found: `metrics`, a `table`, further `tables`, `samples`, `notes` and `settings`.

    `Contents` describes each of them. A result can be printed, saved, and shown as a report.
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
