"""What every tracker is given of a result."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from assay.results.contents import Contents
from assay.results.report import html
from assay.store.files import as_json

_WITHOUT_PICTURES = "This copy of the report leaves out the example images. The one in the run folder has them."


def _leaves(values: Mapping[str, Any], above: str = "") -> Iterator[tuple[str, Any]]:
    """The values that are set, under names such as ``preprocessing.mean``."""
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{above}{name}.")
        elif value is not None:
            yield f"{above}{name}", value


def defined_metrics(result: Contents) -> dict[str, float]:
    return {name: float(own) for name, own in result.metrics.items() if own is not None and math.isfinite(own)}


def _shows_patients(result: Contents) -> bool:
    """Whether any of the data was pseudonymised, or came in groups, as patients' images do."""
    stated = dict(_leaves(result.settings))
    if stated.get("groups") or any("pseudonymised data" in str(value) for value in stated.values()):
        return True
    return any(value for name, value in _leaves(result.identity) if "pseudonymise" in name.split("."))


@dataclass(frozen=True, kw_only=True)
class Entry:
    """A result as a tracker takes it. It holds nothing that the run folder does not, and no record of a sample.

    Attributes:
        prefix: Goes before every name, to keep them apart from those of a training run.
        folder: The result's run folder, for a tracker that writes files. It is never sent.
    """

    title: str
    metrics: dict[str, float]
    settings: dict[str, Any]
    table: pd.DataFrame
    report: str
    step: int | None
    prefix: str
    folder: Path | None

    @classmethod
    def of(cls, result: Contents, *, step: int | None, prefix: str, pictures: bool | None) -> "Entry":
        # A tracker is often another company's server, and a scan shows a patient even under a pseudonym.
        wanted = not _shows_patients(result) if pictures is None else pictures
        if not wanted and len(result.pictures):
            result = replace(result, draw_pictures=pd.DataFrame, notes=[*result.notes, _WITHOUT_PICTURES])
        return cls(
            title=result.settings.get("title") or result.job,
            metrics=defined_metrics(result),
            settings=dict(_leaves(json.loads(as_json({"job": result.job, **result.settings})))),
            table=result.table,
            report=html.render(result),
            step=step,
            prefix=prefix,
            folder=result.folder,
        )
