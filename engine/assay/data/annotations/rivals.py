"""The test of rival layouts, for boxes whose layout nobody stated.

Some truths are compared with their image's predictions, with either side's four values read in each usual way. If
another reading fits beyond doubt, the job stops and shows both figures.
"""

from typing import NamedTuple

import numpy as np

from assay.core.boxes import Boxes, area, intersection, offsets_of, to_xyxy
from assay.core.errors import InputError
from assay.core.significance import BEYOND_DOUBT, significance
from assay.data.annotations.base import PIXELS, SHARES, geometry

_STAGES = (24, 400)
"""How many truths are looked at. A rival that is not ahead on the first few is dropped."""
_MOST_CANDIDATES = 300
_LEAST_FIT, _LEAST_LEAD = 0.4, 0.1
"""Of a winner's mean IoU."""
_CLOSE = 0.75


class BoxSide(NamedTuple):
    """`layout` is how the boxes were read, or None if that is beyond question. `option` is what states another."""

    name: str
    boxes: Boxes
    layout: str | None
    option: str | None


def _reread(xyxy: np.ndarray, sizes: np.ndarray, layout: str, rival: str) -> np.ndarray:
    values = xyxy / sizes if layout in SHARES else xyxy
    first, sides = values[:, :2], values[:, 2:] - values[:, :2]
    if geometry(layout) != "xyxy":
        values = np.hstack([first + sides / 2 if geometry(layout) == "cxcywh" else first, sides])
    corners = to_xyxy(values, geometry(rival))
    return corners * sizes if rival in SHARES else corners


def _fits(pairs: list[np.ndarray], starts: np.ndarray) -> np.ndarray:
    """Each truth's greatest IoU with a prediction."""
    shared = intersection(*pairs)
    union = area(pairs[0]) + area(pairs[1]) - shared
    return np.maximum.reduceat(np.divide(shared, union, out=np.zeros(len(shared)), where=shared > 0), starts)


def check_layouts(truth: BoxSide, predictions: BoxSide, sizes: np.ndarray) -> None:
    """Both sides' boxes are in the units of `sizes`, each image's width and height."""
    sides, images, counts = (truth, predictions), truth.boxes.images, predictions.boxes.counts
    rows = np.flatnonzero(counts[images] > 0)
    rivals = [
        (at, rival)
        for at, side in enumerate(sides)
        if side.layout
        for rival in (*PIXELS, *SHARES)
        if rival != side.layout
    ]
    rivals = [(at, rival) for at, rival in rivals if rival in SHARES or sides[at].layout not in SHARES]
    for most in _STAGES:
        if not rivals or len(rows) < BEYOND_DOUBT**2:
            return
        chosen = rows[np.linspace(0, len(rows) - 1, min(most, len(rows))).astype(int)]
        each = np.minimum(counts[images[chosen]], _MOST_CANDIDATES)
        starts = offsets_of(each)
        candidates = np.repeat(predictions.boxes.offsets[images[chosen]] - starts[:-1], each) + np.arange(starts[-1])
        pairs = [np.repeat(truth.boxes.xyxy[chosen], each, axis=0), predictions.boxes.xyxy[candidates]]
        units, own, fits = np.tile(np.repeat(sizes[images[chosen]], each, axis=0), 2), _fits(pairs, starts[:-1]), {}
        for at, rival in rivals:
            reread = _reread(pairs[at], units, str(sides[at].layout), rival)
            fits[at, rival] = _fits([reread, pairs[1 - at]], starts[:-1])
        rivals = [rival for rival in rivals if fits[rival].mean() > own.mean()]
    if not rivals:
        return
    at, rival = max(rivals, key=lambda rival: (fits[rival].mean().round(2), rival[0]))
    theirs, side = fits[at, rival], sides[at]
    is_ahead = theirs.mean() >= max(_LEAST_FIT, own.mean() + _LEAST_LEAD)
    # A poor detector's boxes may overlap more by chance when they are misread, but they do not then fit closely.
    is_close = np.mean(theirs >= _CLOSE) >= np.mean(own >= _CLOSE) + 2 * _LEAST_LEAD
    if is_ahead and is_close and significance(theirs - own, np.arange(len(own))) >= BEYOND_DOUBT:
        advice = "A model must return two corners, in pixels. If it does, state --truth-format to skip this test."
        if side.option:
            advice = f"Say which it is: {side.option.format(rival)} for the latter, or {side.layout} to go on as it is."
        raise InputError(
            f"The boxes of {side.name} seem to have another layout. Read as {side.layout}, {len(own):,} truths have a "
            f"mean IoU of {own.mean():.2f} with their nearest predictions, but {theirs.mean():.2f} as {rival}. {advice}"
        )
