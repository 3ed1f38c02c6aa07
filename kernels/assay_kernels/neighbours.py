"""Which samples of two sets of features lie in each other's k-nearest-neighbour balls.

A sample's ball reaches to its k-th nearest neighbour in its own set, and holds what is strictly nearer than that.

Distances are taken a block at a time in float32, as |x|^2 + |y|^2 - 2 x . y, whose error has a known bound. The few
that are too close to call are taken again in float64, so the answers are those of float64 at the speed of float32.
The work is matrix products, so one body serves every device. A GPU multiplies in float64 even for the first look: a
data-centre GPU does that as fast, and no setting can then slip in TF32, whose error is far beyond the bound.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import torch

_BLOCK_ROWS = {"cpu": 1024, "cuda": 4096}
_PRODUCTS = {"cpu": torch.float32, "cuda": torch.float64}
_PAIRS_AT_ONCE = {"cpu": 64, "cuda": 8192}
"""A CPU is fastest while the float64 copies of their rows fit its cache."""
_GROUP = 8
_SPARE = 4
"""Candidates that are kept beyond the k-th neighbour, in case float32 has them in the wrong order."""
_DENSE = 1 / 128
"""From this share of a block's pairs, one matrix product is quicker than gathering the rows of each pair."""


@dataclass(frozen=True)
class Neighbourhoods:
    """How a real and a generated set lie to each other.

    Attributes:
        generated_in_ball: For each real sample, how many generated ones its ball holds.
        real_balls: For each generated sample, how many real balls hold it.
        generated_balls: For each real sample, how many generated balls hold it.
        nearest: For each generated sample, the row of the nearest real one.
        distance: The distance to that one.
        realism: For each generated sample, the greatest ratio of a real ball's radius to the distance from its
            centre. Kynkäänniemi et al. (2019) leave out the larger half of the balls. Here all count, since a copy of
            an unusual real sample would otherwise rank among the least realistic.
    """

    generated_in_ball: torch.Tensor
    real_balls: torch.Tensor
    generated_balls: torch.Tensor
    nearest: torch.Tensor
    distance: torch.Tensor
    realism: torch.Tensor


def _spans(rows: torch.Tensor, sizes: Mapping[str, int]) -> list[slice]:
    size = sizes[rows.device.type]
    return [slice(start, start + size) for start in range(0, len(rows), size)]


class _Points:
    """Features, seen from a `centre` that keeps their norms, and so the errors, small. They are never copied whole."""

    def __init__(self, features: torch.Tensor, centre: torch.Tensor, scale: float) -> None:
        self.features, self._centre, self.scale = features, centre, scale
        self.spans = _spans(features, _BLOCK_ROWS)
        norms = (torch.linalg.vector_norm(self.exact(span), dim=1) for span in _spans(features, _PAIRS_AT_ONCE))
        self.norms = torch.cat(list(norms)).square_()

    def exact(self, rows: slice | torch.Tensor) -> torch.Tensor:
        return self.features[rows].to(torch.float64, copy=True).sub_(self._centre).mul_(self.scale)

    def rough(self, rows: slice) -> torch.Tensor:
        return (self.features[rows] - self._centre).mul_(self.scale).to(_PRODUCTS[self.features.device.type])

    def error(self, squared: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        """For each sample, how far arithmetic in `dtype` can move a squared distance of about `squared` from it.

        A sum of d products is off by at most d roundings of |x|^2 + |y|^2, and |y|^2 <= 2 |x|^2 + 2 |x - y|^2.
        """
        return (self.features.shape[1] + 16) * torch.finfo(dtype).eps / 2 * (3 * self.norms + 2 * squared)


def _squared(x: torch.Tensor, y: torch.Tensor, x_norms: torch.Tensor, y_norms: torch.Tensor) -> torch.Tensor:
    return (x_norms.to(x.dtype)[:, None] + y_norms.to(x.dtype)).addmm_(x, y.T, alpha=-2)


def _rough_blocks(first: _Points, second: _Points) -> Iterator[tuple[slice, slice, torch.Tensor]]:
    """Squared distances in float32. Within one set, only the blocks on and above the diagonal."""
    for number, rows in enumerate(first.spans):
        x = first.rough(rows)
        for columns in second.spans[number * (first is second) :]:
            yield rows, columns, _squared(x, second.rough(columns), first.norms[rows], second.norms[columns]).float()


def _exact_block(first: _Points, second: _Points, rows: slice | torch.Tensor, columns: slice) -> torch.Tensor:
    return _squared(first.exact(rows), second.exact(columns), first.norms[rows], second.norms[columns]).clamp_(min=0)


def _exact_pairs(first: _Points, second: _Points, rows: torch.Tensor, columns: torch.Tensor) -> torch.Tensor:
    squared = first.norms.new_empty(len(rows))
    for span in _spans(rows, _PAIRS_AT_ONCE):
        x, y = first.features.index_select(0, rows[span]), second.features.index_select(0, columns[span])
        squared[span] = torch.linalg.vector_norm(x.double().sub_(y), dim=1)
    return squared.mul_(first.scale).square_()


def _smallest(block: torch.Tensor, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Some values of each row, among which are its `count` least, and their columns.

    The least values lie in the groups of columns with the least minima, and `amin` is far quicker than `topk`.
    """
    groups, rest = divmod(block.shape[1], _GROUP)
    if rest or groups <= count:
        return block.topk(min(count, block.shape[1]), largest=False, sorted=False)
    if block.is_contiguous():
        minima = block.unflatten(1, (_GROUP, groups)).amin(dim=1)
    else:
        minima = block.T.unflatten(0, (_GROUP, groups)).amin(dim=0).T
    chosen = minima.topk(count, largest=False, sorted=False).indices
    columns = (chosen[..., None] + groups * torch.arange(_GROUP, device=block.device)).flatten(1)
    return block.gather(1, columns), columns


def _candidates(points: _Points, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Each sample's `count` least squared distances in float32, in rising order, and the rows that they lead to."""
    least = points.norms.new_full((len(points.norms), count), math.inf, dtype=torch.float32)
    found = torch.zeros_like(least, dtype=torch.int64)

    def merge(rows: slice, start: int, block: torch.Tensor) -> None:
        values, places = _smallest(block, count)
        least[rows], order = torch.cat([least[rows], values], dim=1).topk(count, largest=False)
        found[rows] = torch.cat([found[rows], places + start], dim=1).gather(1, order)

    for rows, columns, block in _rough_blocks(points, points):
        merge(rows, columns.start, block)
        if rows != columns:
            merge(columns, rows.start, block.T)
    return least.double(), found


def _squared_radii(points: _Points, k: int) -> torch.Tensor:
    """A sample is its own nearest neighbour, so the k-th of the others has the index k."""
    least, found = _candidates(points, min(k + 1 + _SPARE, len(points.norms)))
    doubt = 3 * points.error(least[:, k], torch.float32)
    is_close = (least - least[:, k, None]).abs() <= doubt[:, None]
    is_crowded = is_close[:, -1].clone()  # Then a sample that is no candidate may be as close.
    rows, places = (is_close & ~is_crowded[:, None]).nonzero(as_tuple=True)
    least[rows, places] = _exact_pairs(points, points, rows, found[rows, places])
    radii, crowded = least.kthvalue(k + 1).values, is_crowded.nonzero()[:, 0]
    for span in _spans(crowded, _BLOCK_ROWS):
        blocks = (_exact_block(points, points, crowded[span], columns) for columns in points.spans)
        nearest = [block.topk(min(k + 1, block.shape[1]), largest=False).values for block in blocks]
        radii[crowded[span]] = torch.cat(nearest, dim=1).kthvalue(k + 1).values
    return radii


class _Balls:
    """A ball around each sample of a set."""

    def __init__(self, points: _Points, k: int) -> None:
        self.radii, self._dtype = _squared_radii(points, k), points.features.dtype
        doubt = points.error(self.radii, torch.float32)
        self.inner, self.outer = (self.radii - doubt).float(), (self.radii + doubt).float()
        self._tied = self.radii - 2 * points.error(self.radii, torch.float64)

    def in_doubt(self, centres: torch.Tensor, squared: torch.Tensor) -> torch.Tensor:
        return (self.inner[centres] <= squared) & (squared <= self.outer[centres])

    def hold(self, centres: torch.Tensor, squared: torch.Tensor) -> torch.Tensor:
        """A tie is outside. Distances tie if only rounding parts them, or if they are equal in the features' dtype."""
        distances, radii = (each.clamp(min=0).to(self._dtype).sqrt() for each in (squared, self.radii[centres]))
        return (distances < radii) & (squared.clamp(min=0) < self._tied[centres])


def _in_one_frame(real: torch.Tensor, generated: torch.Tensor) -> tuple[_Points, _Points]:
    """The scale is a power of four, which keeps squares within float32's range and changes no rounding."""
    ends = torch.stack([end.double() for features in (real, generated) for end in features.aminmax()])
    exponent = math.frexp(float(ends.max() - ends.min()))[1]
    scale = 0.25 ** max(exponent // 2, -60)
    centre = real.mean(dim=0).to(min(real.dtype, generated.dtype, key=lambda dtype: dtype.itemsize))
    return _Points(real, centre, scale), _Points(generated, centre, scale)


class _Least:
    """For each generated sample, the least value so far, and the real sample that gave it."""

    def __init__(self, like: torch.Tensor) -> None:
        self._values = torch.full_like(like, math.inf, dtype=torch.float32)
        self.rows = torch.zeros_like(like, dtype=torch.int64)

    def add(self, own: slice, start: int, block: torch.Tensor) -> None:
        values, places = block.min(dim=1)
        self.rows[own] = torch.where(values < self._values[own], places + start, self.rows[own])
        self._values[own] = torch.minimum(values, self._values[own])


def neighbourhoods(real: torch.Tensor, generated: torch.Tensor, k: int) -> Neighbourhoods:
    """Of finite (n, d) float32 or float64 features on one device. Each set has more than `k` rows."""
    reals, made = _in_one_frame(real, generated)
    around_real, around_made = _Balls(reals, k), _Balls(made, k)
    in_ball, real_balls, made_balls = (torch.zeros_like(each.norms, dtype=torch.int64) for each in (reals, made, reals))
    nearest, most_real, radii = _Least(made.norms), _Least(made.norms), around_real.radii
    divisors = radii.float()
    for rows, columns, block in _rough_blocks(made, reals):
        near = (block <= around_real.outer[columns]).logical_or_(block <= around_made.outer[rows, None])
        row, column = near.nonzero(as_tuple=True)
        squared, of_made, of_real = block[row, column].double(), row + rows.start, column + columns.start
        close = (around_real.in_doubt(of_real, squared) | around_made.in_doubt(of_made, squared)).nonzero()[:, 0]
        if len(close) > _DENSE * block.numel():
            squared[close] = _exact_block(made, reals, rows, columns)[row[close], column[close]]
        else:
            squared[close] = _exact_pairs(made, reals, of_made[close], of_real[close])
        inside = around_real.hold(of_real, squared).long()
        in_ball.index_add_(0, of_real, inside)
        real_balls.index_add_(0, of_made, inside)
        made_balls.index_add_(0, of_real, around_made.hold(of_made, squared).long())
        nearest.add(rows, columns.start, block)
        most_real.add(rows, columns.start, block.clamp_(min=torch.finfo(block.dtype).tiny).div_(divisors[columns]))
    each = torch.arange(len(generated), device=generated.device)
    realism = radii[most_real.rows] / _exact_pairs(made, reals, each, most_real.rows)
    return Neighbourhoods(
        generated_in_ball=in_ball,
        real_balls=real_balls,
        generated_balls=made_balls,
        nearest=nearest.rows,
        distance=_exact_pairs(made, reals, each, nearest.rows).sqrt_() / reals.scale,
        realism=realism.nan_to_num_(0, math.inf).sqrt_(),
    )


def nearest_rows(features: torch.Tensor, point: torch.Tensor, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The `count` least distances from one point to the rows of `features`, in rising order, and those rows."""
    distances = [torch.linalg.vector_norm(features[span] - point, dim=1) for span in _spans(features, _BLOCK_ROWS)]
    found = torch.cat(distances).sort(stable=True)
    return found.values[:count], found.indices[:count]
