"""Drops of water or mud on the lens."""

import torch

from assay.perturb.base import tabled
from assay.perturb.draws import Draws
from assay.perturb.filters import gaussian, padded
from assay.perturb.floats import on_floats, tint

_WATER, _MUD = (175, 238, 238), (63, 42, 20)
_FARTHEST = 20


def _neighbours(field: torch.Tensor) -> list[torch.Tensor]:
    """The field as seen from each place of a 3 x 3 window, row by row."""
    wider, (height, width) = padded(field, 1, 1, "reflect"), field.shape[2:]
    return [wider[..., y : y + height, x : x + width] for y in range(3) for x in range(3)]


def _mean(field: torch.Tensor) -> torch.Tensor:
    wider = padded(field, 1, 1, "reflect")
    rows = (wider[..., :-2, :] + wider[..., 2:, :]).add_(wider[..., 1:-1, :])
    return (rows[..., :-2] + rows[..., 2:]).add_(rows[..., 1:-1]).div_(9)


def _edges(levels: torch.Tensor) -> torch.Tensor:
    """Canny's strong edges. Every rim of a drop is one, so there is nothing for hysteresis to add."""
    nw, n, ne, w, _, e, sw, s, se = _neighbours(levels)
    falling, rising = se - nw, ne - sw
    across, down = (falling + rising).add_(e - w, alpha=2), (falling - rising).add_(s - n, alpha=2)
    wide, tall = across.abs(), down.abs()
    nw, n, ne, w, size, e, sw, s, se = _neighbours(wide + tall)
    # A peak must beat both neighbours along its gradient; along an axis, a tie with the later one is enough.
    level, upright = tall < 0.41421356 * wide, tall > 2.41421356 * wide
    slanted = torch.where(across * down > 0, torch.maximum(nw, se), torch.maximum(ne, sw))
    rival = torch.where(level, torch.maximum(w, e - 1), torch.where(upright, torch.maximum(n, s - 1), slanted))
    return size > rival.clamp_(min=150)


def _distance(edges: torch.Tensor) -> torch.Tensor:
    """The Euclidean distance to the nearest edge, up to `_FARTHEST`, one axis at a time."""
    squared = (~edges).short().mul_(_FARTHEST**2)
    for axis in (2, 3):
        nearest, size = squared.clone(), squared.shape[axis]
        for step in range(1, min(_FARTHEST, size)):
            farther = squared + step**2
            nearest.narrow(axis, 0, size - step).clamp_(max=farther.narrow(axis, step, size - step))
            nearest.narrow(axis, step, size - step).clamp_(max=farther.narrow(axis, 0, size - step))
        squared = nearest
    return squared.float().sqrt_()


def _equalised(levels: torch.Tensor) -> torch.Tensor:
    """Whole distances, spread over 0 to 255 by each image's own histogram."""
    flat = levels.flatten(1).long()
    counts = levels.new_zeros(len(flat), _FARTHEST + 1).scatter_add_(1, flat, levels.new_ones(()).expand(flat.shape))
    below = counts.cumsum(1)
    lowest = torch.where(counts > 0, below, torch.inf).amin(1, keepdim=True)
    table = (255 * (below - lowest) / (flat.shape[1] - lowest).clamp(min=1)).round()
    return table.gather(1, flat).view(levels.shape)


def _water(liquid: torch.Tensor) -> torch.Tensor:
    """The shading of the drops, at most 1."""
    levels = (liquid * 255).floor_()
    nw, n, _, w, centre, e, _, s, se = _neighbours(_equalised(_mean(_distance(_edges(levels)))))
    embossed = (se - nw).mul_(2).add_(s - n).add_(e - w).add_(centre).clamp_(0, 255)
    shading = _mean(embossed).mul_(levels)
    return shading.div_(shading.amax(dim=(2, 3), keepdim=True).clamp(min=1))


@on_floats
def spatter(
    images: torch.Tensor, draws: Draws, mean: float, spread: float, sigma: float, threshold: float, water: float
) -> torch.Tensor:
    """`water` is the drops' brightness; at 0 they are mud."""
    noise = draws.normal(1, *images.shape[2:]).div_(16).add_(0.5)  # Scaled into [0, 1], to which blurring clamps.
    liquid = gaussian(noise, sigma).sub_(0.5).mul_(16 * spread).add_(mean)
    wet = liquid > threshold
    if water:
        return images + _water(liquid.mul_(wet)).mul_(water) * tint(_WATER, images.shape[1], images.device)
    mud = gaussian(wet.float(), 1.5)
    return (tint(_MUD, images.shape[1], images.device) - images).mul_(mud.mul_(mud >= 0.8)).add_(images)


PERTURBATIONS = (
    tabled(
        "spatter",
        spatter,
        (0.65, 0.3, 4, 0.69, 0.6),
        (0.65, 0.3, 3, 0.68, 0.6),
        (0.65, 0.3, 2, 0.68, 0.5),
        (0.65, 0.3, 1, 0.65, 0),
        (0.67, 0.4, 1, 0.65, 0),
    ),
)
