"""AUC's pair counts under many sets of weights at once, for the bootstrap. It runs on the CPU alone."""

import numpy as np

from assay_kernels.cpu.jit import exact_jit
from assay_kernels.cpu.threads import spread

_BLOCK = 128


@exact_jit
def _count(
    start: int, stop: int, units: np.ndarray, positive: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> None:
    for block in range(start, stop):
        first, last = block * _BLOCK, min((block + 1) * _BLOCK, weights.shape[1])
        pairs, positives, negatives = np.zeros(last - first), np.zeros(last - first), np.zeros(last - first)
        for sample in range(len(units)):
            own = weights[units[sample], first:last]
            if positive[sample]:
                for draw in range(len(own)):
                    pairs[draw] += own[draw] * negatives[draw]
                    positives[draw] += own[draw]
            else:
                for draw in range(len(own)):
                    negatives[draw] += own[draw]
        out[0, first:last], out[1, first:last] = pairs, positives * negatives


def ranked_pairs(units: np.ndarray, positive: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(2, draws): the weight of the pairs whose negative comes before their positive, and that of all pairs.

    Samples are in rising order of score; `units` gives each one's row of the (units, draws) float32 `weights`.
    """
    out = np.empty((2, weights.shape[1]))
    spread(_count, -(-weights.shape[1] // _BLOCK), len(units) * weights.shape[1] / 4, units, positive, weights, out)
    return out
