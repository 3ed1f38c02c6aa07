"""One test set's pairs as a workload."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pyarrow as pa

from assay.core.errors import InputError, listing
from assay.core.preprocessing import Preprocessing
from assay.data.batch import Batch
from assay.faces.bundles import Bundles
from assay.faces.measuring import REGIONS, STRIP, Measurer
from assay.faces.swappers import BASELINES
from assay.faces.totals import Totals, values_of, worst_rows
from assay.generative.features import HOST
from assay.runner.job import Stream, Workload
from assay.runner.loading import open_loader
from assay.runner.settings import Settings
from assay.store.parts import Piece
from assay.tasks.records import Record, matrix


def _with_face(pairs: pa.Table) -> np.ndarray:
    return pairs["template_faces"].to_numpy() > 0 if "eyes" in pairs.column_names else np.ones(len(pairs), bool)


class PairSet(Workload):
    """The pairs `indices` of `source`. A piece has the tables that `measurer` yields records for."""

    def __init__(self, source: Bundles, indices: np.ndarray, measurer: Measurer, settings: Settings) -> None:
        super().__init__()
        self._indices, self._measurer, self._ids = indices, measurer, source.ids
        self._source = source
        self._models = [None, *(swapper.name for swapper in measurer.swappers), *BASELINES]
        templates = source.columns["template"]
        sized = replace(source, pixels=replace(templates, ids=templates.ids[indices]).typical_pixels())
        self._loader, self.totals = open_loader(sized, Preprocessing(channels=3), settings), Totals(settings.device)

    def __len__(self) -> int:
        return len(self._ids)

    def rounds(self) -> Iterator[np.ndarray]:
        yield self._indices

    def _check(self, table: pa.Table, with_face: np.ndarray) -> None:
        numbers, names = values_of(table).select_dtypes("floating"), self._ids[table["sample"].to_numpy()]
        broken = np.isinf(numbers) | (numbers.isna() & (numbers.columns == "feature_distance"))
        if broken.any(axis=None):
            raise InputError(
                f"A network gave NaN or infinite outputs for the {broken.any().idxmax()} of "
                f"{listing(names[broken.any(axis=1)])}."
            )
        for region in (name for name in REGIONS if name in table.column_names):
            if not np.isfinite(matrix(table, region)[with_face if region == "eyes" else slice(None)]).all():
                raise InputError(f"FID's network gave NaN or infinite features among {listing(names)}.")

    def _with_worst_strips(self, table: pa.Table) -> pa.Table:
        """Thumbnails are large, so only those are kept that the report could come to show."""
        if STRIP not in table.column_names:
            return table
        shown = set().union(*worst_rows(self._measurer.set_name, values_of(table), self._ids).values())
        strips = [strip.tobytes() * (row in shown) for row, strip in enumerate(matrix(table, STRIP))]
        return table.drop_columns(STRIP).append_column(STRIP, pa.array(strips, pa.large_binary()))

    @contextmanager
    def streams(self, group: Sequence["PairSet"], indices: np.ndarray) -> Iterator[list[Stream]]:
        def step(batch: Batch) -> Iterator[Record]:
            return self._measurer(self._ids[batch.indices].tolist(), batch.labels or ())

        def sink(piece: Piece) -> None:
            for table in piece:
                self._check(table, _with_face(piece[0]))
            self.store([self._with_worst_strips(table) for table in piece])

        with self._loader.batches(indices) as batches:
            size = self._loader.batch_size
            yield [Stream(batches=batches, step=step, records=len(self._models), sink=sink, batch_size=size)]

    def add(self, piece: Piece) -> None:
        for model, table in zip(self._models, piece, strict=True):
            self.totals.add(self._measurer.set_name, model, table, _with_face(piece[0]), self._ids)

    def check_unchanged(self) -> None:
        self._source.check_unchanged()

    def hand_over(self) -> list[Totals]:
        own, self.totals = self.totals, Totals(self.totals.device)
        return [own.to(HOST)]

    def merge(self, item: Totals) -> None:
        self.totals.merge(item)
