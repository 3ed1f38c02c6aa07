"""How well scores separate positives from negatives."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse

from assay.metrics.classification import ratio
from assay.metrics.intervals import Statistic

_CELLS = 2**20


def log_odds(logits: np.ndarray, classes: Sequence[int]) -> Iterator[np.ndarray]:
    """For each of `classes`, every sample's log(p / (1 - p)) in float64. Unlike p, it does not saturate."""
    top = logits.argmax(axis=1)
    rest = np.empty(len(logits))  # The log-sum-exp of each row without its largest logit.
    step = max(1, _CELLS // logits.shape[1])
    for at in range(0, len(logits), step):
        block = logits[at : at + step].astype(np.float64)
        block[np.arange(len(block)), top[at : at + step]] = -np.inf
        second = block.max(axis=1)
        rest[at : at + step] = second + np.log(np.exp(block - second[:, None]).sum(axis=1))
    total = np.logaddexp(rest, logits[np.arange(len(logits)), top])
    for label in classes:
        own = logits[:, label].astype(np.float64)
        share = np.exp(np.where(top == label, -np.inf, own - total))
        yield np.where(top == label, own - rest, own - total - np.log1p(-share))


def auc(positive: np.ndarray, scores: np.ndarray) -> float:
    """The chance that a positive outscores a negative, ties counting half."""
    negatives, positives = np.sort(scores[~positive]), scores[positive]
    beaten = sum(np.searchsorted(negatives, positives, side).sum() for side in ("left", "right"))
    return float(ratio(beaten / 2, len(negatives) * len(positives)))


def resampled_auc(cases: Sequence[tuple[np.ndarray, np.ndarray]], units: np.ndarray) -> Statistic:
    """The mean AUC over (positive, scores) cases, leaving out those that a draw leaves without both kinds."""
    prepared = []
    for positive, scores in cases:
        order = np.flatnonzero(positive)[np.argsort(scores[positive])]
        # Half of each negative goes to the gap below the positives that it ties with, and half to the gap above.
        gaps = np.concatenate([np.searchsorted(scores[order], scores[~positive], side) for side in ("left", "right")])
        places = np.tile(units[~positive], 2), gaps
        prepared.append(
            (units[order], sparse.csr_array((np.full(len(gaps), 0.5), places), (units.max() + 1, len(order) + 1)))
        )

    def statistic(weights: np.ndarray) -> np.ndarray:
        values = np.empty((len(prepared), len(weights)))
        for row, (positive_units, in_gaps) in zip(values, prepared, strict=True):
            positives, below = weights[:, positive_units], np.cumsum(weights @ in_gaps, axis=1)
            row[:] = ratio((positives * below[:, :-1]).sum(axis=1), positives.sum(axis=1) * below[:, -1])
        return ratio(np.nansum(values, axis=0), np.count_nonzero(~np.isnan(values), axis=0))

    return statistic
