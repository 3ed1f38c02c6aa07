"""How well scores separate positives from negatives."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from assay.metrics.classification import defined_mean, ratio
from assay.metrics.intervals import Statistic

_CELLS = 2**20


def log_odds(logits: np.ndarray, classes: Sequence[int]) -> Iterator[np.ndarray]:
    """For each of `classes`, every sample's log(p / (1 - p)) in float64. Unlike p, it does not saturate."""
    top = np.empty(len(logits), np.int64)
    rest = np.empty(len(logits))  # The log-sum-exp of each row without its largest logit.
    step = max(1, _CELLS // logits.shape[1])
    for at in range(0, len(logits), step):
        block = logits[at : at + step].astype(np.float64)
        top[at : at + step] = block.argmax(axis=1)  # Of the whole, NumPy would make a copy if it is read-only.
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


def roc(positive: np.ndarray, scores: np.ndarray, most: int) -> dict[str, np.ndarray]:
    """Up to `most` points of the ROC curve after (0, 0), evenly spread over the distinct scores."""
    levels = np.unique(scores)[::-1]
    levels = np.append(np.inf, levels[np.unique(np.linspace(0, len(levels) - 1, most).round().astype(int))])
    false, true = (
        1 - np.searchsorted(own, levels) / len(own) for own in (np.sort(scores[~positive]), np.sort(scores[positive]))
    )
    return {"confidence": levels, "false_positive_rate": false, "true_positive_rate": true}


def resampled_auc(cases: Iterable[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> Statistic:
    """The mean AUC over (positive, scores, units) cases, leaving out those that a draw leaves without both kinds."""
    from assay_kernels.ranked_pairs import ranked_pairs

    prepared = []
    for positive, scores, units in cases:
        # Ties count half: the mean of putting their negatives first and of putting them last.
        orders = [np.argsort(scores)]
        if (scores[orders[0]][1:] == scores[orders[0]][:-1]).any():
            orders = [np.lexsort((kind, scores)) for kind in (positive, ~positive)]
        prepared.append([(units[order].astype(np.int32), positive[order]) for order in orders])

    def statistic(weights: np.ndarray) -> np.ndarray:
        by_unit = weights.T.astype(np.float32, order="C")
        counts = (sum(ranked_pairs(*order, by_unit) for order in orders) for orders in prepared)
        return defined_mean(np.array([ratio(*pair) for pair in np.array(list(counts))]))

    return statistic
