"""Logging a result to an experiment tracker, through the tracker's own client."""

import importlib
from typing import TYPE_CHECKING, Any

from assay.core.errors import InputError, check_choice, import_extra
from assay.core.launch import is_first_rank

if TYPE_CHECKING:
    from assay.results.contents import Contents

TRACKERS = {"mlflow": "MLflow", "wandb": "Weights & Biases", "tensorboard": "TensorBoard"}
"""Each name is that of the client's package, of the extra that installs it, and of a module here."""


class TrackerError(Exception):
    """A tracker did not take a result."""


def check_tracker(tracker: str, step: object = None) -> None:
    """Refuse what no tracker could put right, so that a command can do so before its job."""
    check_choice("tracker", tracker, TRACKERS)
    if step is not None and not (hasattr(step, "__index__") and step.__index__() >= 0):
        raise InputError(f"The step to log at must be a whole number from 0, not {step!r}.")
    import_extra(tracker, tracker)


def send(
    result: "Contents",
    tracker: str,
    run: Any = None,
    *,
    step: int | None = None,
    prefix: str = "assay/",
    pictures: bool | None = None,
) -> None:
    """Log `result` on the first rank, or raise `TrackerError`. `assay.Result.log` describes the arguments."""
    from assay.results.trackers.entry import Entry

    check_tracker(tracker, step)
    if not is_first_rank(had_ranks="ranks" in result.settings):
        return
    entry = Entry.of(result, step=None if step is None else int(step), prefix=prefix, pictures=pictures)
    try:
        importlib.import_module(f"{__name__}.{tracker}").log(entry, run)
    except InputError:
        raise
    except Exception as error:  # Each client has errors of its own, and passes on those of its network libraries.
        raise TrackerError(f"{TRACKERS[tracker]} did not take the result. {type(error).__name__}: {error}") from error
