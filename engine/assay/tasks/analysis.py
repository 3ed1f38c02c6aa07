"""What a task's records show beyond its metrics. Nothing here loads torch."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from assay.metrics.classification import confusion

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
    """What the records show beyond the metrics. `tables` includes ``"classes"``, with a row per class."""

    tables: dict[str, pd.DataFrame]
    showcases: Sequence[Showcase] = ()
    notes: Sequence[str] = ()


def confusion_table(truth: np.ndarray, predicted: np.ndarray, seen: np.ndarray, names: Sequence[str]) -> pd.DataFrame:
    """The confusion matrix over the sorted classes `seen`. Classes that share a name get their number too."""
    shown = pd.Series([names[label] for label in seen.tolist()], dtype=str)
    shown = shown.where(~shown.duplicated(keep=False), shown + " (" + seen.astype(str) + ")")
    return pd.DataFrame(confusion(truth, predicted, seen), index=pd.Index(shown, name="truth"), columns=shown.tolist())
