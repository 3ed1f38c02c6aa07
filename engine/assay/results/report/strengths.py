"""A condition in words: what a perturbation's strength means."""

from assay.core.formatting import strength

_PHRASES = {
    "severity": "at severity {}",
    "strength": "at a strength of {}",
    "power": "with a gamma of {}",
    "quality": "at a quality of {}",
    "alpha": "with an alpha of {}",
    "factor": "at a factor of {}",
    "factor, up or down": "by a factor of {}",
    "scale": "at {share} of the resolution",
    "degrees": "by {} degrees",
    "degrees and pixels": "by {} degrees and {} pixels",
    "intensity": "at an intensity of {}",
    "largest coefficient": "with coefficients of up to {}",
    "added to HSV's value": "raised by {share} of the range",
    "sigma in pixels": "with a sigma of {} pixels",
    "sigma on [0, 1] pixels": "with a standard deviation of {share} of the pixel range",
    "relative sigma": "with a standard deviation of {share} of each value",
    "counts at white": "with {} photons in a white pixel",
    "photons per ray": "with {} photons per ray",
    "share of area": "over {share} of the image",
    "share of pixels": "on {share} of the pixels",
    "share of channel values": "on {share} of the pixel values",
    "share of the sides": "by {share} of the image's sides",
    "share of the window": "by {share} of the window",
    "L-infinity budget on [0, 1] pixels": "with an L-infinity budget of {}",
    "budget on [0, 1] pixels": "with an L-infinity budget of {}",
    "L2 budget, pixels from 0 to 1": "with an L2 budget of {}",
}
_AXES = {
    "power": "gamma",
    "scale": "share of the resolution",
    "counts at white": "photons in a white pixel",
    "added to HSV's value": "share of the range added",
    "sigma on [0, 1] pixels": "standard deviation, pixels from 0 to 1",
    "L-infinity budget on [0, 1] pixels": "L-infinity budget",
    "budget on [0, 1] pixels": "L-infinity budget",
    "L2 budget, pixels from 0 to 1": "L2 budget",
}


def phrase(value: float, unit: str) -> str:
    """What follows a perturbation's name, as in "with a gamma of 2". A user's own unit is quoted as it is."""
    if unit not in _PHRASES:
        return f"at a strength of {strength(value)} ({unit})"
    return _PHRASES[unit].replace("{}", strength(value)).replace("{share}", f"{100 * value:.3g}%")


def axis(unit: str) -> str:
    """The label of an axis of strengths."""
    return _AXES.get(unit, unit)
