"""A task's side of pairing two runs: it reads a run's outcomes again, with no model and no data."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from assay.core.names import plain_name
from assay.core.overlay import Mark, Outlines
from assay.metrics.names import split_metric
from assay.metrics.paired import Figure
from assay.metrics.proportions import defined_mean
from assay.store.outcomes import Outcomes


class Scorecard(ABC):
    """Conditions are given by their place among the outcomes' own, where 0 is clean.

    `units` numbers, for each sample, the group that it is resampled with. Runs that are paired get the same.
    """

    sample_score: str
    """What `scores` gives, in words."""
    class_figures: Sequence[str] = ()
    """The metrics that each class has too."""
    lower_is_better = False
    """Of `scores`."""

    has_marks = False
    """Whether its samples are drawn with boxes or masks."""
    COLUMNS: tuple[str, ...]
    """Those of the records that it reads."""

    def __init__(self, outcomes: Outcomes, units: np.ndarray) -> None:
        self.outcomes, self.about, self.units = outcomes, outcomes.about, units
        self._arrays: dict[tuple[int, str], np.ndarray] = {}

    def _has(self, condition: int, name: str) -> bool:
        return self.outcomes.has(condition, name)

    def _array(self, condition: int, name: str) -> np.ndarray:
        if (condition, name) not in self._arrays:
            column = self.outcomes.column(condition, name)
            assert column is not None
            self._arrays[condition, name] = column.to_numpy()
        return self._arrays[condition, name]

    def _matrix(self, condition: int, name: str) -> np.ndarray:
        column = self.outcomes.column(condition, name)
        assert column is not None
        return column.combine_chunks().flatten().to_numpy().reshape(len(column), -1)

    def _rows(self, condition: int, name: str) -> tuple[np.ndarray, np.ndarray]:
        """A ragged column's offsets, and its rows of values."""
        column = self.outcomes.column(condition, name)
        assert column is not None
        joined = column.combine_chunks()
        offsets = joined.offsets.to_numpy()
        return offsets - offsets[0], joined.flatten().flatten().to_numpy().reshape(-1, joined.type.value_type.list_size)

    def has_the_outputs_of(self, other: "Scorecard") -> bool:
        """Whether both hold the same records, to the last bit."""

        def values(card: Scorecard, condition: int, name: str) -> np.ndarray:
            column = card.outcomes.column(condition, name)
            while column is not None and pa.types.is_nested(column.type):
                column = pc.list_flatten(column)
            return np.empty(0) if column is None else column.to_numpy()

        return all(
            np.array_equal(own := values(self, at, name), values(other, at, name), equal_nan=own.dtype.kind == "f")
            for at in range(len(self.about["conditions"]))
            for name in self.COLUMNS
        )

    @property
    @abstractmethod
    def metrics(self) -> Sequence[str]:
        """The clean metrics that get intervals unasked. Any other takes too long to resample."""

    @abstractmethod
    def _figure(self, name: str, condition: int, of_class: str | None) -> Figure | None:
        """It may leave out every class but `of_class`."""

    def figure(self, metric: str, condition: int) -> Figure | None:
        """A metric such as ``dice`` or ``dice/liver`` under one condition; None if the outcomes do not give it."""
        name, of_class = split_metric(metric)
        if (figure := self._figure(name, condition, of_class)) is None or of_class is None:
            return figure
        return replace(figure, counted=places_of(of_class, figure.classes))

    def perturbed(self, headlines: Mapping[int, Figure]) -> Figure | None:
        """Each class's mean over some conditions, given the headline metric's figure under each."""
        figures = list(headlines.values())
        if len(figures[0].classes) < 2 or any(own.classes != figures[0].classes for own in figures):
            return None

        def by_class(weights: np.ndarray) -> np.ndarray:
            return defined_mean(np.array([own.filled(weights) for own in figures]))

        return replace(figures[0], by_class=by_class, plain=None)

    def perturbed_metric(self, headline: str) -> str:
        """The metric that `perturbed` gives."""
        return split_metric(headline)[0]

    @abstractmethod
    def scores(self, condition: int) -> np.ndarray:
        """How well each sample went."""

    @abstractmethod
    def answers(self, condition: int, rows: np.ndarray) -> Sequence[str] | pa.Array:
        """What the model made of those samples, in a few words each."""

    def label(self, row: int) -> str | None:
        """One sample's label, if it can be put in words."""
        return None

    def marks(self, row: int) -> tuple[list[Mark] | Outlines, Sequence[float]] | None:
        """The boxes or masks of one clean sample, and the width and height of the image that they lie on."""
        return None


def places_of(name: str, classes: Sequence[str]) -> np.ndarray:
    """The place of that class, or no place."""
    exact = [at for at, own in enumerate(classes) if own == name]
    return np.array(exact or [at for at, own in enumerate(classes) if plain_name(own) == plain_name(name)][:1], int)


def ragged(offsets: np.ndarray, rows: np.ndarray) -> pa.Array:
    """A column in which sample i has the rows ``offsets[i]:offsets[i + 1]``."""
    return pa.LargeListArray.from_arrays(offsets, pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1]))
