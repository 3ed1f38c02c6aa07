"""What counting photons adds to a CT scanner's line integrals."""

import torch

from assay_kernels.backend import bodies


def photon_noise(depth: torch.Tensor, normals: torch.Tensor, photons: float, electronic: float) -> torch.Tensor:
    """log(expected / measured counts) for (n, ...) line integrals `depth`, with (n, 2, ...) standard `normals`.

    The counts are Poisson's quantile at the first normal, by its Cornish-Fisher expansion, plus the second normal
    times `electronic`. Where few counts make the expansion rough, the detector's own noise rules.
    """
    return bodies("photon_noise", depth).photon_noise(depth.contiguous(), normals.contiguous(), photons, electronic)
