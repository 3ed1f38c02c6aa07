"""What a task's records show beyond its metrics. Nothing here loads torch."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from assay.metrics.classification import confusion
from assay.metrics.measures import Measures, distinct_names

MOST_CONFUSED = 2000
"""The most classes for which a square confusion matrix is kept."""


@dataclass(frozen=True)
class Showcase:
    """Samples worth looking at, as rows of the clean records."""

    title: str
    rows: Sequence[int]
    remarks: Sequence[str]


@dataclass(frozen=True, kw_only=True)
class Analysis:
    """What the records show beyond the overall metrics.

    `tables` includes ``"classes"``, with a row per class, and `measures` has that table's figures by name.
    `by_condition` has tables that come in a part for each condition, clean first.
    """

    tables: dict[str, pd.DataFrame]
    by_condition: dict[str, Sequence[pd.DataFrame]] = field(default_factory=dict)
    measures: Measures = field(default_factory=Measures)
    showcases: Sequence[Showcase] = ()
    notes: Sequence[str] = ()


def confusion_table(truth: np.ndarray, predicted: np.ndarray, seen: np.ndarray, names: Sequence[str]) -> pd.DataFrame:
    """The confusion matrix over the sorted classes `seen`."""
    shown = distinct_names([names[label] for label in seen.tolist()], seen)
    return pd.DataFrame(confusion(truth, predicted, seen), index=pd.Index(shown, name="truth"), columns=shown.tolist())
