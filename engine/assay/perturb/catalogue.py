"""The built-in perturbations, by name."""

from assay.perturb import blur, colour, digital, frost, noise, spatter, weather
from assay.perturb.base import Perturbation

PERTURBATIONS: dict[str, Perturbation] = {
    entry.name: entry
    for module in (noise, blur, weather, frost, spatter, colour, digital)
    for entry in module.PERTURBATIONS
}
