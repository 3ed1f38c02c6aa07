"""The samples on which two runs differ, and pictures of a few."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd
import pyarrow as pa
from PIL import Image

from assay.core.formatting import count
from assay.core.overlay import Mark, Outlines
from assay.pairing.changes import Side
from assay.results.report import backdrops, drawing

_SHOWN, _SHOWN_IN_PAIRS = 12, 3


class Photographs(Protocol):
    def __call__(self, row: int, depth: float) -> Image.Image | None:
        """A sample's image, if it may be shown. Of a volume it is the slice that lies `depth` of the way through."""


@dataclass(frozen=True)
class ChangedSamples:
    """If either run is pseudonymised, so is everything here."""

    baseline: Side
    candidate: Side

    @property
    def _sides(self) -> tuple[Side, Side]:
        return self.baseline, self.candidate

    @property
    def is_private(self) -> bool:
        return any(side.run.is_private for side in self._sides)

    @cached_property
    def rows(self) -> pa.Table:
        return max(self._sides, key=lambda side: side.run.is_private).card.outcomes.rows

    @cached_property
    def _conditions(self) -> dict[int, dict[str, Any]]:
        """Those that were run and have scores, each with the columns that name it."""
        run = self.candidate.run
        if not run.is_swept:
            return {0: {}} if run.has_clean_scores else {}
        named = run.conditions[["perturbation", "severity"]].to_dict("index")
        shown = [*["clean"] * run.has_clean_scores, *run.settings["perturbations"]]
        return {at: own for at, own in named.items() if own["perturbation"] in shown}

    def _gains(self, condition: int) -> np.ndarray:
        """Above 0 where the candidate does better."""
        gains = np.subtract(self.candidate.scores(condition), self.baseline.scores(condition), dtype=np.float32)
        return -gains if self.candidate.card.lower_is_better else gains

    def counts(self) -> pd.DataFrame:
        """For each condition, on how many samples the candidate does better, and on how many worse."""
        gains = ((at, self._gains(at)) for at in self._conditions)
        counted = {at: (np.count_nonzero(own > 0), np.count_nonzero(own < 0)) for at, own in gains}
        return pd.DataFrame(list(counted.values()), list(counted), ["samples_better", "samples_worse"], "Int64")

    def tables(self) -> Iterator[tuple[dict[str, Any], pa.Table]]:
        """For each condition, the columns that name it, and the samples whose score changed, the worst first."""
        names = self.rows.select([name for name in ("id", "group") if name in self.rows.column_names])
        for at, columns in self._conditions.items():
            changed = np.flatnonzero(gains := self._gains(at))
            changed = changed[np.argsort(gains[changed], kind="stable")]
            before, after = (side.scores(at)[changed].astype(np.float64) for side in self._sides)
            own = {"baseline": before, "candidate": after, "change": after - before}
            for name, side in zip(("baseline", "candidate"), self._sides, strict=True):
                own[f"{name}_answer"] = pa.array(side.card.answers(at, changed), pa.string())
            yield columns, pa.table(dict(zip(names.column_names, names.take(changed).columns, strict=True)) | own)

    @cached_property
    def _folder(self) -> tuple[Path, pa.ChunkedArray] | None:
        """Where the images lie, and each one's path from there."""
        for outcomes in (side.card.outcomes for side in self._sides if not self.is_private):
            if folder := outcomes.image_folder():
                return folder, outcomes.rows["file" if "file" in outcomes.rows.column_names else "id"]
        return None

    def _from_folder(self, row: int, depth: float) -> Image.Image | None:
        name = self._folder and self._folder[1][row].as_py()
        return backdrops.photograph(self._folder[0] / name) if self._folder and name else None

    @cached_property
    def _in_reports(self) -> dict[str, bytes]:
        """By id, the pictures of mistakes that the runs' own reports show. Those of a named run may show names."""
        found = {}
        for run in (side.run for side in self._sides if side.run.is_private == self.is_private):
            for picture in run.result.pictures.to_dict("records"):
                if picture["section"] == "worst" or picture["heading"] == run.model:
                    found[picture["remark"].rpartition("\n")[2]] = picture["jpeg"]
        return found

    def _with_marks(self, row: int, side: Side, photographs: Photographs) -> bytes | None:
        if (marked := side.card.marks(row)) is None:
            return None
        marks: Sequence[Mark] | Outlines = marked[0]
        image = photographs(row, marks.depth if isinstance(marks, Outlines) else 0.5)
        return drawing.picture(image or backdrops.canvas(marked[1]), marks)

    def _plain(self, row: int, photographs: Photographs) -> bytes | None:
        image = photographs(row, 0.5)
        return drawing.picture(image) if image else self._in_reports.get(str(self.rows["id"][row]))

    def _choices(self) -> Iterator[tuple[str, np.ndarray, list[int]]]:
        """Each gallery's heading, a score by which its samples come first, and the conditions that it is about."""
        if 0 in self._conditions:
            where = " on clean data" * self.candidate.run.is_swept
            yield f"Worse{where}", -self._gains(0), [0]
            yield f"Better{where}", self._gains(0), [0]
        if perturbed := [at for at in self._conditions if at]:
            yield "Worse under perturbation", -sum(map(self._gains, perturbed), np.zeros(len(self.rows))), perturbed

    def _strip(self, row: int, conditions: Sequence[int], photographs: Photographs) -> Iterator[dict[str, Any]]:
        """One picture of a classified sample, or else one for each run. The image is always the clean one."""
        rows, remarks = np.array([row]), [str(self.rows["id"][row])]
        gains = [self._gains(at)[row] for at in conditions]
        if conditions != [0]:
            remarks.insert(0, f"Worse in {sum(own < 0 for own in gains)} of {count(len(gains), 'condition')}")
        if self.candidate.card.has_marks:
            for name, side in zip(("Baseline", "Candidate"), self._sides, strict=True):
                caption = f"{name}: {side.card.answers(0, rows)[0]}"
                yield {
                    "caption": caption,
                    "remark": "\n".join(remarks),
                    "jpeg": self._with_marks(row, side, photographs),
                }
            return
        at = conditions[int(np.argmin(gains))]
        before, after = (side.card.answers(at, rows)[0] for side in self._sides)
        where = f" under {self.candidate.run.conditions['metric'][at]}" if at else ""
        remarks[:0] = [f"Label: {label}"] if (label := self.candidate.card.label(row)) else []
        caption = f"Was {before}, now {after}{where}"
        yield {"caption": caption, "remark": "\n".join(remarks), "jpeg": self._plain(row, photographs)}

    def pictures(self, photographs: Photographs | None) -> list[dict[str, Any]]:
        """Of the samples that changed most. By default the images come from where the runs read them."""
        has_marks, shown = self.candidate.card.has_marks, []
        possible = np.ones(len(self.rows), bool)
        if not (photographs or has_marks or self._folder):
            possible = self.rows["id"].to_pandas().astype(str).isin(list(self._in_reports)).to_numpy()
        for heading, scores, conditions in self._choices():
            rows = np.flatnonzero((scores > 0) & possible)
            rows = rows[np.lexsort((self.candidate.card.units[rows], -scores[rows]))]
            for row in rows[: _SHOWN_IN_PAIRS if has_marks else _SHOWN].tolist():
                place = {"section": "changed", "heading": heading, "strip": row * has_marks}
                strip = self._strip(row, conditions, photographs or self._from_folder)
                shown += [place | own for own in strip if own["jpeg"]]
        return shown
