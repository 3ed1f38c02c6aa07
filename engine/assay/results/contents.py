"""The numbers, tables and settings of a result, which reports are made from."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from assay.store.folder import FORMAT
from assay.store.samples import Samples

Identifier = Callable[[], dict[str, Any]]


@dataclass(kw_only=True, repr=False, eq=False)
class Contents:
    """What a job found.

    Attributes:
        job: ``"evaluate"``, ``"sweep"`` and so on.
        metrics: Numbers by name; None where undefined.
        undefined: Why each None in `metrics` is so.
        table: The job's main table.
        tables: Further tables by name.
        notes: Every flag that was raised.
        settings: What was run, and how.
        environment: Library versions and hardware.
        format: Which release's definitions its numbers have; see docs/results.md.
        folder: Where it was last saved or loaded from.
    """

    job: str
    metrics: dict[str, float | None]
    undefined: dict[str, str]
    table: pd.DataFrame
    tables: dict[str, pd.DataFrame]
    notes: list[str]
    settings: dict[str, Any]
    identify: Identifier
    environment: dict[str, Any]
    sample_store: Samples
    draw_pictures: Callable[[], pd.DataFrame] = field(default=pd.DataFrame)
    format: int = FORMAT
    folder: Path | None = None

    @cached_property
    def samples(self) -> pd.DataFrame:
        """A row per sample and condition, loaded on first use."""
        return self.sample_store.frame()

    @cached_property
    def pictures(self) -> pd.DataFrame:
        """The report's example images, as JPEG bytes with captions. They are drawn on first use."""
        pictures = self.draw_pictures()
        self.draw_pictures = pictures.copy  # Lets go of the data set.
        return pictures

    @cached_property
    def identity(self) -> dict[str, Any]:
        """What decides whether a folder holds this same run. Data may be hashed on first use."""
        identity = self.identify()
        self.identify = identity.copy
        return identity

    def __getstate__(self) -> dict[str, Any]:
        return {"pictures": self.pictures, "identity": self.identity, **vars(self)}
