"""`Engine.masks`: saved masks against the truth. No model, and no torch."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from PIL import Image

from assay.core.errors import InputError, check_choice, listing
from assay.core.frames import checked_basis
from assay.core.hashing import digest, key_of
from assay.data.annotations.class_lists import read_classes
from assay.data.headers import Unreadable
from assay.data.options import void_values
from assay.data.saved_masks import MaskPair, SavedMasks, open_saved_masks
from assay.metrics.intervals import bounds, resample
from assay.metrics.names import SURFACES
from assay.metrics.overlap import surface_scores
from assay.metrics.proportions import LEAST_UNITS
from assay.metrics.segmentation import Cases
from assay.results.environment import environment
from assay.results.report.drawing import picture
from assay.results.result import Result
from assay.store.lock import check_usable
from assay.store.samples import RecordedSamples
from assay.tasks.analysis import Showcase
from assay.tasks.segmentation.coding import WHITE, MaskCoding, is_black_and_white
from assay.tasks.segmentation.previews import decode_preview, encode_preview, preview_place
from assay.tasks.segmentation.scorecard import saved_mask_outcomes
from assay.tasks.segmentation.scoring import MaskScoring, case_scores, check_shift, headline_of, sample_columns
from assay_kernels.cpu.threads import thread_count
from assay_kernels.overlaps import class_overlaps

METHOD = 1


@dataclass(frozen=True, kw_only=True)
class Request:
    """What the user asked for; see `Engine.masks`."""

    truth: Any
    predictions: Any
    metric: str | None
    metrics: str | Sequence[str] | None
    classes: Sequence[str] | str | Path | None
    ignore: int | Sequence[int] | None
    numbering: int | str | None
    spacing: float | Sequence[float] | None
    surface_tolerance: float
    groups: Sequence[Any] | None
    annotated_on: str | None
    only_predicted: bool
    pseudonymise: bool | None
    pictures: bool
    seed: int
    out: Path | None

    def __post_init__(self) -> None:
        check_choice("numbering", str(self.numbering or 0), ("0", "1"))
        checked_basis(self.annotated_on)
        if not 0 <= self.surface_tolerance < math.inf:
            raise InputError(f"surface_tolerance must be a distance from 0 up, not {self.surface_tolerance}.")
        if self.spacing is not None and not (np.isfinite(self.spacing) & np.greater(self.spacing, 0)).all():
            raise InputError(f"spacing takes positive numbers, not {self.spacing!r}.")


class _Case(NamedTuple):
    """`highest` is its truth's highest value but 255. A case with `has_white` depends on what 255 means."""

    counts: np.ndarray
    surfaces: np.ndarray | None
    in_mm: bool
    preview: np.ndarray
    highest: int
    has_white: bool


def _highest(mask: np.ndarray) -> int:
    """Void aside, unless there are classes beyond it."""
    top = int(mask.max())
    return (
        top
        if top != WHITE
        else int((mask + np.uint8(1)).max()) - 1
        if mask.dtype == np.uint8
        else int(mask[mask < WHITE].max(initial=0))
    )


@dataclass(frozen=True, kw_only=True)
class _Scorer:
    """`highest` is the truth's highest value over all cases. Until that is known, each case goes by its own."""

    saved: SavedMasks
    request: Request
    ignore: Sequence[int]
    first: int
    has_surfaces: bool
    highest: int | None = None

    def _coded(self, pair: MaskPair, highest: int) -> tuple[np.ndarray, np.ndarray, int]:
        from_one, white_is_free = str(self.request.numbering) == "1", WHITE not in self.ignore
        is_white = white_is_free and highest <= 0 and not from_one
        predicts_white = highest <= 1 and is_black_and_white(pair.predicted)
        classes = max(2, highest + 1 - from_one, _highest(pair.predicted) + 1)
        coding = MaskCoding(
            classes=2 if is_white else classes, ignore=self.ignore, from_one=from_one, is_white=is_white
        )
        truth, own = coding(pair.truth), MaskCoding(classes=classes, is_white=predicts_white)
        if truth.dtype != own.dtype:
            truth = MaskCoding(classes=classes, ignore=[WHITE] * (coding.classes <= WHITE))(truth)
        return truth, own(pair.predicted), classes

    def _steps(self, pair: MaskPair) -> Any:
        if (spacing := self.request.spacing) is None:
            return pair.steps
        if np.size(spacing) not in (1, pair.truth.ndim):
            raise InputError(f"spacing has {np.size(spacing)} values, but the masks have {pair.truth.ndim} axes.")
        return np.broadcast_to(spacing, pair.truth.ndim)

    def __call__(self, index: int) -> _Case:
        try:
            pair = self.saved.pair(index, self.request.annotated_on, self.request.spacing is not None)
        except Unreadable as error:
            raise InputError(f"The case {self.saved.ids[index]} cannot be scored: {error}.") from error
        steps, highest = self._steps(pair), _highest(pair.truth)
        in_mm, steps = steps is not None, np.ones(pair.truth.ndim) if steps is None else np.asarray(steps)
        if pair.truth.flags.f_contiguous and pair.truth.ndim == 3:  # As NIfTI's are. Turning them would take longest.
            pair, steps = MaskPair(pair.truth.T, pair.predicted.T, through=2 - pair.through), steps[..., ::-1]
        truth, predicted, classes = self._coded(pair, highest if self.highest is None else self.highest)
        counts, surfaces = class_overlaps(truth[None], predicted[None], classes)[0], None
        if self.has_surfaces:
            surfaces = surface_scores(truth, predicted, counts, self.first, steps, self.request.surface_tolerance)
        place = preview_place(truth.shape, pair.through, truth)
        preview = encode_preview(truth[place.cut][None], predicted[place.cut][None], classes, place.depth)
        has_white = highest < WHITE and max(pair.truth.max(), pair.predicted.max()) >= WHITE
        return _Case(counts, surfaces, in_mm, preview, highest, bool(has_white))


def _meaning(highest: int) -> int:
    """Equal for highest values under which 255 means the same."""
    return int(np.searchsorted([0, 1, WHITE], highest))


def _score_all(scorer: _Scorer) -> list[_Case]:
    """What 255 means is settled for the whole data set, so cases that took it for something else are scored again."""
    with ThreadPoolExecutor(thread_count()) as pool:
        cases = list(pool.map(scorer, range(len(scorer.saved.ids))))
        highest = max(case.highest for case in cases)
        again = [at for at, case in enumerate(cases) if case.has_white and _meaning(case.highest) != _meaning(highest)]
        for at, case in zip(again, pool.map(replace(scorer, highest=highest), again), strict=True):
            cases[at] = case
    return cases


def _joined(each: Sequence[_Case], classes: int, first: int, units: np.ndarray) -> Cases:
    counts, surfaces = np.zeros((len(each), classes, 4), np.int64), np.zeros((2, len(each), classes - first))
    for at, case in enumerate(each):
        counts[at, : len(case.counts)] = case.counts[:classes]
        if case.surfaces is not None:
            surfaces[:, at, : case.surfaces.shape[1]] = case.surfaces[:, : classes - first]
    measured = {} if each[0].surfaces is None else dict(zip(SURFACES, surfaces, strict=True))
    return Cases(counts=counts, surfaces=measured, failed=np.zeros(len(each), bool), first=first, units=units)


def _class_names(each: Sequence[_Case], known: dict[int, str] | None, first: int) -> list[str]:
    used = sorted({int(label) for case in each for label in np.flatnonzero(case.counts[:, 1:3].any(axis=1))})
    if known and (unlisted := [label for label in used if label not in known and label >= first]):
        raise InputError(
            f"The masks hold the class {listing(unlisted)}, which the list of {len(known)} classes lacks. "
            "The list begins with class 0. If the value is void, name it with --ignore."
        )
    return [(known or {}).get(label, str(label)) for label in range(max([1, *used, *(known or ())]) + 1)]


def _draw(showcase: Showcase, previews: Sequence[np.ndarray], scores: np.ndarray, ids: Sequence[str]) -> pd.DataFrame:
    rows = []
    for row, preview, remark in zip(showcase.rows, previews, showcase.remarks, strict=True):
        if outlines := decode_preview(preview):
            jpeg = picture(Image.new("RGB", outlines.truth.shape[::-1], "#2b3540"), outlines)
            words = {
                "caption": f"Dice {scores[row]:.2f}",
                "right": scores[row] >= 0.5,
                "remark": f"{remark}\n{ids[row]}",
            }
            rows.append({"section": "worst", "heading": showcase.title, "strip": 0, **words, "jpeg": jpeg})
    return pd.DataFrame(rows)


def _units(request: Request, ids: Sequence[str]) -> np.ndarray:
    if request.groups is not None and len(request.groups) != len(ids):
        raise InputError(f"There are {len(ids):,} cases but {len(request.groups):,} groups.")
    return np.unique(np.asarray(ids if request.groups is None else request.groups).astype(str), return_inverse=True)[1]


def masks(request: Request) -> Result:
    if request.out is not None:
        check_usable(request.out)
    pseudonymise = True if request.pseudonymise is None and request.groups is not None else request.pseudonymise
    saved = open_saved_masks(request.truth, request.predictions, request.only_predicted, pseudonymise)
    first, units = int(saved.has_background and str(request.numbering) != "1"), _units(request, saved.ids)
    metric, chosen = headline_of(request.metric, request.metrics, bool(first))
    known, ignore = (
        saved.names if request.classes is None else read_classes(request.classes),
        [*void_values(request.ignore), *saved.ignore],
    )
    has_surfaces = any(name in SURFACES for name in chosen)
    each = _score_all(_Scorer(saved=saved, request=request, ignore=ignore, first=first, has_surfaces=has_surfaces))
    names = _class_names(each, known, first)
    cases = _joined(each, len(names), first, units)
    if request.numbering is None:
        check_shift(cases)
    scoring = MaskScoring(
        clean=cases, names=names, metric=metric, chosen=chosen, in_mm=np.array([own.in_mm for own in each])
    )
    measures, analysis = scoring.measure(cases), scoring.analysis([], np.array(list(map(key_of, saved.ids))))
    kind, count = "samples" if request.groups is None else "groups", int(units.max() + 1)
    draws = resample([cases.statistic(*scoring.about(metric))], count, request.seed)[0]
    interval, method = scoring.exact_interval(cases) or (bounds(draws), f"bootstrap over {kind}")
    measures.add_interval(metric, interval)
    measures.include(analysis.measures)
    showcase, columns = analysis.showcases[0], sample_columns(cases, chosen)
    previews = [each[row].preview for row in showcase.rows]
    kept_previews = [own.preview for own in each] if request.pictures else None
    options = {
        "metric": metric,
        "surface_tolerance": request.surface_tolerance if "surface_dice" in chosen else None,
        "ignore": ignore or None,
        "seed": request.seed,
    }
    contents = digest(
        [repr((saved.ids, names)), cases.counts.ravel(), units, *(own.ravel() for own in cases.surfaces.values())]
    )
    result = Result(
        job="masks",
        metrics=measures.public(),
        undefined=measures.reasons,
        table=analysis.tables["classes"],
        tables=analysis.tables,
        notes=list(analysis.notes),
        settings={
            "title": saved.title,
            "samples": len(each),
            "groups": None if request.groups is None else count,
            "intervals": method if count >= LEAST_UNITS else f"none with fewer than {LEAST_UNITS} {kind}",
            "task": "segmentation",
            "pseudonymised": saved.is_private or None,
            **options,
        },
        identify={
            "job": "masks",
            "method": METHOD,
            "data": contents,
            "metrics": chosen,
            "pictures": request.pictures,
            **options,
        }.copy,
        environment=environment(),
        sample_store=RecordedSamples(
            pa.table({"id": saved.ids}),
            [{}],
            [pa.table({name: list(own) for name, own in columns.items()})],
            partial(saved_mask_outcomes, scoring, saved.ids, kept_previews, request.spacing),
        ),
        draw_pictures=partial(_draw, showcase, previews, case_scores(cases), saved.ids)
        if request.pictures
        else pd.DataFrame,
    )
    if request.out is not None:
        result.save(request.out)
    return result
