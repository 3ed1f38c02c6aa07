"""Weights & Biases: metrics, the settings in the run's config, the table, and the report as an HTML panel."""

import json
from typing import Any

import wandb

from assay.core.errors import InputError
from assay.results.trackers.entry import Entry

_ONLY_THE_RESULT: dict[str, Any] = {
    "console": "off",
    "disable_code": True,
    "disable_git": True,
    "save_code": False,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_save_requirements": False,
}
"""By default W&B also uploads the command line, the terminal's text and code, in which a patient's path may stand."""

_OPEN_ROWS: dict[tuple[str, str], int] = {}
"""By a run's id and a prefix, W&B's own step at which the last result was logged."""


def _table(entry: Entry) -> wandb.Table:
    """By way of JSON, which has plain values only, and null for an undefined one."""
    plain = json.loads(entry.table.to_json(orient="split", index=False, double_precision=15))
    return wandb.Table(columns=list(map(str, plain["columns"])), data=plain["data"], allow_mixed_types=True)


def _log_to(run: Any, entry: Entry) -> None:
    """W&B drops whatever is logged at a step that it has passed. So its step is left to the training loop."""
    values: dict[str, Any] = {**entry.metrics, "table": _table(entry)}
    values["report"] = wandb.Html(entry.report, inject=False, data_is_not_path=True)
    if entry.step is not None:  # The charts get an axis of their own instead.
        values["step"] = entry.step
        for name in [f"{entry.prefix}*"] if entry.prefix else entry.metrics:
            run.define_metric(name, step_metric=f"{entry.prefix}step")
    run.config.update({entry.prefix + name: own for name, own in entry.settings.items()}, allow_val_change=True)
    row = {entry.prefix + name: own for name, own in values.items()}
    if run.settings.mode == "shared":  # A run that several processes write to has no steps.
        run.log(row)
        return
    if _OPEN_ROWS.get((run.id, entry.prefix)) == run.step:  # The last result's row is still open, and would be lost.
        run.log({}, commit=True)
    run.log(row, commit=False)
    _OPEN_ROWS[run.id, entry.prefix] = run.step


def log(entry: Entry, run: Any) -> None:
    """Log into the given run or the active one. Else begin a run, or resume the one with that id, and finish it."""
    if wandb.run is not None and run in (None, wandb.run.id):
        run = wandb.run
    if isinstance(run, wandb.Run):
        _log_to(run, entry)
        return
    if not isinstance(run, str | None):
        raise InputError(f"For Weights & Biases, run must be a run or its id, not a {type(run).__name__}.")
    stated = wandb.setup().settings
    with wandb.init(
        project=stated.project or "assay",  # W&B would name it after the working folder.
        name=None if run or stated.run_id or stated.run_name else entry.title,
        id=run,
        resume="allow" if run else None,
        reinit="create_new",
        settings=wandb.Settings(**_ONLY_THE_RESULT),
    ) as begun:
        _log_to(begun, entry)
