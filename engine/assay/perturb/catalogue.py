"""The built-in perturbations, by name."""

from assay.perturb import blur, colour, ct, digital, frost, mri, noise, resolution, spatter, weather
from assay.perturb.base import Perturbation

PERTURBATIONS: dict[str, Perturbation] = {
    entry.name: entry
    for module in (noise, blur, weather, frost, spatter, colour, digital, resolution, ct, mri)
    for entry in module.PERTURBATIONS
}
