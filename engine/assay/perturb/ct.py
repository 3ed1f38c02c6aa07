"""What happens to Hounsfield units before the window: a lower dose, and a window that is set wrongly."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import torch
from scipy.fft import next_fast_len
from torch.nn import functional

from assay.core.calibration import ASSUMED_FIELD, ASSUMED_SPANS, Calibration, Scan
from assay.perturb.base import Perturbation, Render
from assay.perturb.draws import Draws
from assay_kernels.photon_noise import photon_noise
from assay_kernels.projection import project_lines

_WATER = 0.02
"""Attenuation per mm."""
_VIEWS = 360
"""Parallel-beam projections over half a turn. Each ray is one pixel wide."""
_ELECTRONIC = 10.0
"""The variance of the detector's own noise, in counts."""
_COARSE = 128
"""The most pixels a side that are projected. Projections only set how noisy each ray is, which changes slowly."""
_RAYS = 2**22
"""About the most rays held at once on a CPU; a GPU takes 32 times as many."""


@dataclass(frozen=True, kw_only=True)
class Acquisition(Perturbation):
    """`function` takes a `Calibration` in place of pixels, and gives the Hounsfield units at each strength."""

    volumes: bool = True
    caveat: Callable[[Scan | None], str | None] | None = None
    """What it has to assume about such a scan, if anything."""

    def _shared(self, pixels: torch.Tensor, draws: Draws, calibration: Calibration) -> Render:
        changed = self.function(calibration, draws)
        return lambda strength, input_format: calibration.pixels_of(changed(strength), input_format)


def _centred(count: int, device: torch.device) -> torch.Tensor:
    return torch.arange(count, dtype=torch.float64, device=device) - (count - 1) / 2


def _angles(device: torch.device) -> torch.Tensor:
    """From -45 to 135 degrees, so that the first half of the rays runs mostly down the image."""
    return (torch.arange(_VIEWS, dtype=torch.float64, device=device) + 0.5) * (math.pi / _VIEWS) - math.pi / 4


def project(images: torch.Tensor, rays: int, pitch: float = 1.0) -> torch.Tensor:
    """(n, views, rays) integrals over (n, h, w) images along x cos + y sin = t, in pixels, with rays `pitch` apart."""
    (steep, flat), halves = _angles(images.device)[:, None].chunk(2), []
    for lines, own, other in ((images, steep.cos(), steep.sin()), (images.mT, flat.sin(), flat.cos())):
        start = (-pitch * (rays - 1) / 2 - other * _centred(lines.shape[1], images.device)) / own
        step = (pitch / own).expand_as(start)
        halves.append(
            project_lines(lines, (start + (lines.shape[2] - 1) / 2).float(), step.float(), rays) / own.float()
        )
    return torch.cat(halves, dim=1)


@lru_cache(16)
def _ramp(size: int, device: torch.device) -> torch.Tensor:
    """The ramp filter, from its samples in space, which leaves no offset; with the weight of one view."""
    away = torch.fft.fftfreq(size, 1 / size, dtype=torch.float64, device=device).round()
    taps = torch.where(away == 0, 0.25, torch.where(away % 2 == 1, -1 / (math.pi * away) ** 2, 0))
    return (torch.fft.rfft(taps).real * (math.pi / _VIEWS)).float()


def reconstruct(sinograms: torch.Tensor, height: int, width: int) -> torch.Tensor:
    """Filtered back-projection: the inverse of `project`."""
    rays, device = sinograms.shape[2], sinograms.device
    size = 2 * next_fast_len(rays, real=True)
    filtered = torch.fft.irfft(torch.fft.rfft(sinograms, size).mul_(_ramp(size, device)), size)[..., :rays]
    angles = _angles(device)
    start = _centred(height, device)[:, None] * angles.sin() - (width - 1) / 2 * angles.cos() + (rays - 1) / 2
    return project_lines(filtered, start.float(), angles.cos().expand_as(start).float(), width)


def _rays(height: int, width: int) -> int:
    return math.ceil(math.hypot(height, width)) + 2


def _scanned(slices: torch.Tensor, water: torch.Tensor) -> torch.Tensor:
    """The line integrals through (n, h, w) slices, interpolated from fewer rays than the scanner has."""
    height, width = slices.shape[1:]
    rays, shrink = _rays(height, width), -(-max(height, width) // _COARSE)
    attenuation = (slices / 1000 + 1).clamp_(min=0).mul_(water * shrink)
    if shrink > 1:
        margins = [part for side in (width, height) for part in (-side % shrink // 2, (-side % shrink + 1) // 2)]
        attenuation = functional.avg_pool2d(functional.pad(attenuation, margins), shrink)
    coarse = -(-rays // shrink)
    return functional.interpolate(project(attenuation, coarse, rays / coarse / shrink), rays, mode="linear")


def low_dose(scans: Calibration, draws: Draws) -> Callable[[float], torch.Tensor]:
    """Each slice is projected by itself, once for all doses. Channels show one body, so they share its noise."""
    values = scans.hounsfield
    stacks = values.mean(dim=1).movedim(scans.through + 1, 1) if values.ndim == 5 else values.mean(dim=1, keepdim=True)
    slices, depth, (height, width) = stacks.flatten(0, 1), stacks.shape[1], stacks.shape[2:]
    water, each = (_WATER * scans.pixel_size).repeat_interleave(depth)[:, None, None], draws.for_slices(depth)
    step = max(8, _RAYS * (1 if values.is_cpu else 32) // (2 * _VIEWS * max(height, width)) // 8 * 8)
    parts = [slice(at, at + step) for at in range(0, len(slices), step)]
    integrals, rays = [_scanned(slices[part], water[part]) for part in parts], _rays(height, width)

    def at_dose(photons: float) -> torch.Tensor:
        pieces = []
        for part, own in zip(parts, integrals, strict=True):
            errors = photon_noise(own, each[part].normal(2, _VIEWS, rays), photons, math.sqrt(_ELECTRONIC))
            pieces.append(reconstruct(errors, height, width))
        noise = (pieces[0] if len(pieces) == 1 else torch.cat(pieces)).view(stacks.shape)
        noise = noise.movedim(1, scans.through + 1).unsqueeze(1) if values.ndim == 5 else noise
        return values.addcdiv(noise, water[::depth].view(-1, *[1] * (values.ndim - 1)), value=1000)

    return at_dose


def _approximation(scan: Scan | None) -> str | None:
    assumed = []
    if scan is None or scan.hounsfield is None:
        low, high = ((scan and scan.spans) or ASSUMED_SPANS)[0]
        assumed.append(f"the images are windowed already, so black and white were taken as {low:g} and {high:g} HU")
    if scan is None or not scan.spacing:
        assumed.append(f"there is no spacing, so each slice was taken as {ASSUMED_FIELD} mm across")
    return f"low_dose is an approximation here: {'; and '.join(assumed)}." if assumed else None


def _window(scans: Calibration) -> tuple[torch.Tensor, torch.Tensor]:
    """The centre and the width of each sample's first window, shaped to go with its values."""
    low, high = scans.spans[:, 0].view(-1, 2, *[1] * (scans.hounsfield.ndim - 1)).unbind(1)
    return (low + high) / 2, high - low


def window_shift(scans: Calibration, draws: Draws) -> Callable[[float], torch.Tensor]:
    """Up for half of the samples and down for the others."""
    width = _window(scans)[1]
    signed = torch.where(draws.uniform().view_as(width) < 0.5, width, -width)
    return lambda share: scans.hounsfield.add(signed, alpha=share)


def window_width(scans: Calibration, draws: Draws) -> Callable[[float], torch.Tensor]:
    """Wider for half of the samples and narrower for the others."""
    centre = _window(scans)[0]
    offsets, narrower = scans.hounsfield - centre, draws.uniform().view_as(centre) < 0.5
    return lambda factor: torch.addcmul(centre, offsets, torch.where(narrower, factor, 1 / factor))


PERTURBATIONS = (
    Acquisition(
        name="low_dose",
        unit="photons per ray",
        severities=(3e5, 1e5, 3e4, 1e4, 3e3),
        limits=(10, 1e10),
        identity=None,
        function=low_dose,
        caveat=_approximation,
    ),
    Acquisition(
        name="window_shift",
        unit="share of the window",
        severities=(0.025, 0.05, 0.1, 0.15, 0.25),
        function=window_shift,
    ),
    Acquisition(
        name="window_width",
        unit="factor",
        severities=(1.1, 1.2, 1.4, 1.7, 2),
        limits=(1, 20),
        identity=1,
        function=window_width,
    ),
)
