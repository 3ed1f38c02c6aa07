"""The built-in perturbations, by name."""

from assay.perturb import blur, colour, ct, digital, frost, geometry, mri, noise, resolution, spatter, weather
from assay.perturb.base import Perturbation

PERTURBATIONS: dict[str, Perturbation] = {
    entry.name: entry
    for module in (noise, blur, weather, frost, spatter, colour, digital, resolution, geometry, ct, mri)
    for entry in module.PERTURBATIONS
}
