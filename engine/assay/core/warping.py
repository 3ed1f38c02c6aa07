"""Affine maps of images, masks and boxes. A map is (n, 2, 3), and takes x and y as shares of the image's sides."""

import torch

_SHAPES = 9
_LEAST_VISIBLE = 0.5


def warp(planes: torch.Tensor, maps: torch.Tensor, mode: str) -> torch.Tensor:
    """(n, c, h, w) floats, moved. What comes from outside is 0."""
    from kornia.geometry.transform import remap

    (height, width), device = planes.shape[2:], planes.device
    (a, b, right), (c, d, down) = (row.unbind(1) for row in maps[..., None, None].unbind(1))
    x = (torch.arange(width, device=device) + 0.5) / width - right
    y = (torch.arange(height, device=device)[:, None] + 0.5) / height - down
    determinant = a * d - b * c
    columns, rows = (d * x - b * y) / determinant * width - 0.5, (a * y - c * x) / determinant * height - 0.5
    return remap(planes, columns, rows, mode=mode, align_corners=True)


def moved_boxes(boxes: torch.Tensor, maps: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Where the objects in (n, t, 4) xyxy boxes may go, as (n, t, shapes, 4); and whether each is mostly out of view.

    A turned object's box depends on its shape, which a box does not tell. The shapes run from a rectangle that fills
    the box to the ellipse within it. Without a turn or a shear, all give the same box.
    """
    linear, shift = maps[:, None, :, :2].to(boxes.dtype), maps[:, None, :, 2].to(boxes.dtype)
    centres = (linear * (boxes[..., None, :2] + boxes[..., None, 2:]) / 2).sum(dim=3) + shift
    reach = linear * (boxes[..., None, 2:] - boxes[..., None, :2]) / 2
    roundness = torch.linspace(0, 1, _SHAPES, device=boxes.device, dtype=boxes.dtype)[:, None]
    halves = torch.lerp(reach.abs().sum(dim=3)[:, :, None], reach.square().sum(dim=3).sqrt()[:, :, None], roundness)
    moved = torch.cat([centres[:, :, None] - halves, centres[:, :, None] + halves], dim=3).clamp(0, 1)
    visible = (moved[:, :, 0, 2:] - moved[:, :, 0, :2]).prod(dim=2)
    return moved, visible < _LEAST_VISIBLE * (2 * halves[:, :, 0]).prod(dim=2)
