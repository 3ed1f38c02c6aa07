"""The paired test that decides whether another normalisation, label numbering or box layout fits the data better."""

import numpy as np

BEYOND_DOUBT = 3.2
"""The lead that stops a job, in standard errors. Chance gives such a lead in fewer than one run in a thousand."""


def significance(gains: np.ndarray, units: np.ndarray) -> float:
    """How many standard errors the gains lie above 0. The samples of one unit are not independent, so they add up."""
    sums = np.bincount(units, gains)
    return float(sums.sum() / np.sqrt(np.square(sums).sum())) if sums.any() else 0.0
