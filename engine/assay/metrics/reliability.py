"""Calibration: whether a model's confidence is as often right as it says."""

import numpy as np
import pandas as pd

from assay.metrics.proportions import ratio

BINS = 15


def reliability(confidence: np.ndarray, right: np.ndarray) -> pd.DataFrame:
    """A row for each of `BINS` equal bins of confidence that holds any sample. A bin includes its upper edge."""
    bins = (np.ceil(confidence * BINS).astype(int) - 1).clip(0, BINS - 1)
    count, stated, hits = (np.bincount(bins, weights, BINS) for weights in (None, confidence, right))
    table = pd.DataFrame({"samples": count, "confidence": ratio(stated, count), "accuracy": ratio(hits, count)})
    return table[count > 0].reset_index(drop=True)


def expected_error(table: pd.DataFrame) -> float:
    """ECE: the mean gap between confidence and accuracy, over the samples."""
    return float(np.average((table["confidence"] - table["accuracy"]).abs(), weights=table["samples"]))
