"""Made-up things in front of a face, whose masks are exact."""

import math

import torch

from assay.faces.geometry import Frames, Images, lattice, unit_lattice
from assay.perturb.draws import Draws

SHARES = 0.38, 0.5
"""How much of a face is covered: with room above the set's least, since a covered face's outline is less sure."""


def occlude(images: Images, frames: Frames, outline: torch.Tensor, draws: Draws) -> tuple[Images, Images]:
    """Lay a woven ellipse over the side or the lower part of each face. Returns the images and the ellipses' masks."""
    share, bearing, turn, stretch, weave = draws.uniform(5).unbind(dim=1)
    colours = draws.fork("colours").uniform(2, 3, 1, 1)
    centre = torch.polar(torch.full_like(bearing, 0.55), math.pi * bearing)
    own = Frames(centre, torch.polar(torch.ones_like(turn), math.pi * turn))

    def reach(places: torch.Tensor, rows: torch.Tensor | slice) -> torch.Tensor:
        """The size at which the ellipse takes in each of its own `places`."""
        return torch.hypot(places.real, places.imag * (1 + stretch[rows, None, None] / 2))

    on_face = reach(own.inward(unit_lattice((outline.shape[2], outline.shape[3]), outline.device)), slice(None))
    rising = on_face.masked_fill(~outline[:, 0], math.inf).flatten(1).sort(dim=1).values
    wanted = (SHARES[0] + share * (SHARES[1] - SHARES[0])) * outline.sum(dim=(1, 2, 3))
    size = rising.gather(1, wanted.long()[:, None])

    covered, masks = [], []
    for rows, pixels in images.groups:
        places = own[rows].inward(frames[rows].inward(lattice(pixels.shape[2:], pixels.device)[None]))
        mask = (reach(places, rows) <= size[rows, :, None])[:, None]
        threads = torch.view_as_real(places * (20 + 40 * weave[rows, None, None])).sin().prod(dim=-1)[:, None]
        cloth = torch.lerp(colours[rows, 0], colours[rows, 1], (threads + 1) / 2)
        covered.append((rows, torch.where(mask, cloth, pixels)))
        masks.append((rows, mask.float()))
    return Images(covered), Images(masks)
