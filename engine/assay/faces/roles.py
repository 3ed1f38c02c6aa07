"""What each role's network is shown, and what its outputs mean. docs/face-swap.md states these interfaces for users.

Every image goes through every step, whether a face was found in it or not, so that nothing waits for the device.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import torch

from assay.core.boxes import area, intersection
from assay.core.errors import InputError
from assay.core.preprocessing import Size
from assay.faces.geometry import Frames, Images, as_points, constant, hull
from assay.models.network import Forward, Network

SIDES = {"detection": 320, "landmarks": 192, "recognition": 112, "pose": 120, "segmentation": 256}
"""The input of a network that states no size."""

LEAST_SCORE = 0.5
_SAME_FACE = 0.3
"""Boxes that overlap by more than this show one face."""

_ARCFACE = ((38.2946, 51.6963), (73.5318, 51.5014), (56.0252, 71.7366), (41.5493, 92.3655), (70.7299, 92.2041))
"""Where recognition networks expect the eyes, nose and mouth corners, in pixel indices of a 112 x 112 crop."""

_MESH = (
    (7, 33, 133, 144, 145, 153, 154, 155, 157, 158, 159, 160, 161, 163, 173, 246),
    (249, 263, 362, 373, 374, 380, 381, 382, 384, 385, 386, 387, 388, 390, 398, 466),
    (
        *(0, 13, 14, 17, 37, 39, 40, 61, 78, 80, 81, 82, 84, 87, 88, 91, 95, 146, 178, 181, 185, 191),
        *(267, 269, 270, 291, 308, 310, 311, 312, 314, 317, 318, 321, 324, 375, 402, 405, 409, 415),
    ),
)
_LAYOUTS = {468: _MESH, 478: _MESH, 68: (tuple(range(36, 42)), tuple(range(42, 48)), tuple(range(48, 68)))}
"""By number of points, MediaPipe's and iBUG's: the eye on the image's left, the other, and the mouth."""


def _upright(eyes: torch.Tensor, mouth: torch.Tensor) -> torch.Tensor:
    """The unit step to a face's right in the image. The line between the eyes would not tell it in profile."""
    return -1j * torch.sgn(mouth - eyes + 1e-3j)


@dataclass(frozen=True)
class Faces:
    """One face per image: its xyxy box and five points. Where `count`, which stops at 2, is 0, they mean nothing."""

    boxes: torch.Tensor
    points: torch.Tensor
    count: torch.Tensor

    @property
    def found(self) -> torch.Tensor:
        return self.count > 0

    @property
    def extent(self) -> torch.Tensor:
        """Width + i height."""
        return as_points(self.boxes[:, 2:] - self.boxes[:, :2])

    @property
    def centre(self) -> torch.Tensor:
        return as_points(self.boxes[:, 2:] + self.boxes[:, :2]) / 2

    def frames(self) -> Frames:
        """Squares of 1.5 times the boxes' longer sides, turned so that the mouth is below the eyes."""
        turn = _upright(self.points[:, :2].mean(dim=1), self.points[:, 3:].mean(dim=1))
        return Frames(self.centre, 0.75 * turn * torch.maximum(self.extent.real, self.extent.imag))


@dataclass(frozen=True)
class Landmarks:
    """(n, k) points in one of the known layouts."""

    points: torch.Tensor

    def _parts(self) -> list[torch.Tensor]:
        return [self.points[:, constant(part, self.points)] for part in _LAYOUTS[self.points.shape[1]]]

    def frames(self) -> Frames:
        """Squares of 1.5 times the points' extent, turned so that the mouth is below the eyes."""
        left, right, mouth = (part.mean(dim=1) for part in self._parts())
        turn = _upright((left + right) / 2, mouth)
        low, high = map(as_points, torch.view_as_real(self.points / turn[:, None]).aminmax(dim=1))
        return Frames(turn * (low + high) / 2, 0.75 * turn * torch.maximum((high - low).real, (high - low).imag))

    def expressive(self) -> torch.Tensor:
        """Those of the eyes and the mouth."""
        return torch.cat(self._parts(), dim=1)

    def eyes(self, images: Images, size: Size) -> torch.Tensor:
        """A strip across both eyes, twice as wide and 0.8 times as high as they are apart, stretched to `size`."""
        left, right = (eye.mean(dim=1) for eye in self._parts()[:2])
        return images.cut(Frames((left + right) / 2, right - left), size, aspect=0.4)

    def outline(self, frames: Frames) -> torch.Tensor:
        """The whole face, covered or not, as an (n, 1, h, w) mask that fills `frames`: the points' convex hull."""
        side = SIDES["segmentation"]
        return hull(frames.inward(self.points), (side, side))[:, None]


def _overlaps(boxes: torch.Tensor, box: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The intersection of (n, k, 4) boxes with their image's (n, 4) box, over the union and over the smaller."""
    common, own, other = intersection(boxes, box[:, None]), area(boxes), area(box[:, None])
    return common / (own + other - common), common / torch.minimum(own, other)


class Roles:
    """The networks, running. Each method needs its own role's network."""

    def __init__(self, networks: Mapping[str, Network], forwards: Mapping[str, Forward]) -> None:
        self._networks, self._forwards = networks, forwards

    def has(self, *roles: str) -> bool:
        return all(role in self._networks for role in roles)

    def _size(self, role: str) -> Size:
        size = self._networks[role].preprocessing.size
        assert size is not None
        return size

    def _refuse(self, role: str, outputs: torch.Tensor, wanted: str) -> InputError:
        name = self._networks[role].name
        return InputError(f"The {role} network, {name}, must give {wanted}, not shape {tuple(outputs.shape)}.")

    def _run(self, role: str, images: Images, frames: Frames) -> torch.Tensor:
        outputs = self._forwards[role](images.cut(frames, self._size(role)))
        if outputs.ndim < 2 or len(outputs) != len(frames.centre):
            raise self._refuse(role, outputs, "a tensor with a row for each image")
        return outputs.to(frames.centre.device, torch.float32)

    def _candidates(self, images: Images) -> torch.Tensor:
        boxed, factors = images.letterboxed(self._size("detection"))
        rows = self._forwards["detection"](boxed)
        if rows.ndim != 3 or (len(rows), rows.shape[2]) != (len(boxed), 15):
            raise self._refuse("detection", rows, "(n, k, 15) boxes, five points and scores")
        # One more row, which scores 0, stands for an image without any.
        rows = torch.nn.functional.pad(rows.to(boxed).nan_to_num(0, 0, 0), (0, 0, 0, 1))
        return torch.cat([rows[..., :14] * factors.repeat(1, 7)[:, None], rows[..., 14:]], dim=2)

    def detect(self, images: Images, near: Faces | None = None) -> Faces:
        """Each image's largest face; or with `near`, the one that overlaps that face most, if any does."""
        rows = self._candidates(images)
        boxes, scores, each = rows[..., :4], rows[..., 14], torch.arange(len(rows), device=rows.device)
        faces = eligible = (scores >= LEAST_SCORE) & (area(boxes) > 0)
        merit = area(boxes)
        if near is not None:
            overlap, _ = _overlaps(boxes, near.boxes)
            eligible = faces & ((overlap > _SAME_FACE) | ~near.found[:, None])
            merit = torch.where(near.found[:, None], overlap, merit)
        # One face has many candidates. Of those at the chosen place, the surest is taken, as suppression would.
        place = boxes[each, merit.masked_fill(~eligible, -1).argmax(dim=1)]
        best = rows[each, (scores * (eligible & (_overlaps(boxes, place)[0] > _SAME_FACE))).argmax(dim=1)]
        others = faces & (_overlaps(boxes, best[:, :4])[1] <= _SAME_FACE)
        count = eligible.any(dim=1) * (1 + others.any(dim=1))
        return Faces(best[:, :4], as_points(best[:, 4:14].unflatten(1, (5, 2))), count)

    def landmarks(self, images: Images, faces: Faces) -> Landmarks:
        """In two passes, as MediaPipe tracks: the second is framed by the first, and not by the detector's box."""
        return self._landmarks(images, self._landmarks(images, faces.frames()).frames())

    def _landmarks(self, images: Images, frames: Frames) -> Landmarks:
        height, width = self._size("landmarks")
        outputs = self._run("landmarks", images, frames)
        values = outputs[0].numel()
        count = next((count for count in _LAYOUTS if values in (2 * count, 3 * count)), None)
        if count is None or (outputs.ndim == 3 and outputs.shape[1] not in (1, count)):
            raise self._refuse("landmarks", outputs, "(n, k, 2 or 3) coordinates of 68, 468 or 478 points")
        places = outputs.reshape(len(outputs), count, -1)
        unit = torch.complex(places[..., 0] * (2 / width) - 1, places[..., 1] * (2 / height) - 1)
        return Landmarks(frames.outward(unit))

    def identities(self, images: Images, faces: Faces) -> torch.Tensor:
        """(n, d) recognition features of unit length."""
        unit = as_points((constant(_ARCFACE, faces.boxes) + 0.5) / 56 - 1)
        features = self._run("recognition", images, Frames.fitted(unit, faces.points))
        return torch.nn.functional.normalize(features.flatten(1))

    def angles(self, images: Images, faces: Faces) -> torch.Tensor:
        """(n, 2) yaw and pitch, in degrees."""
        side = (faces.extent.real + faces.extent.imag) / 2
        outputs = self._run("pose", images, Frames(faces.centre + 0.14j * side, (0.79 + 0j) * side))
        if outputs.shape[1:] not in ((2,), (3,)):
            raise self._refuse("pose", outputs, "(n, 2) yaw and pitch in degrees")
        return outputs[:, :2]

    def visible(self, images: Images, faces: Faces) -> torch.Tensor:
        """The face where nothing covers it, as an (n, 1, h, w) mask that fills ``faces.frames()``."""
        logits = self._run("segmentation", images, faces.frames())
        if logits.ndim not in (3, 4) or (logits.ndim == 4 and logits.shape[1] != 1):
            raise self._refuse("segmentation", logits, "(n, 1, h, w) logits, above 0 on the visible face")
        logits = logits.reshape(len(logits), 1, *logits.shape[-2:])
        return torch.nn.functional.interpolate(logits, SIDES["segmentation"], mode="bilinear") > 0
