"""A paired bootstrap of two saved sweeps in NumPy and SciPy, as an expert would write it: counts times outcomes."""

import numpy as np
import pyarrow.parquet as pq
from scipy import sparse, special

DRAWS, _AT_ONCE = 1000, 125


def _read(folder: str, with_scores: bool) -> dict[str, np.ndarray]:
    file = pq.ParquetFile(f"{folder}/samples.parquet")
    table = file.read(["label", "prediction", "correct"])
    count = len(table) - table["label"].null_count
    run = {name: table[name].to_numpy().reshape(-1, count) for name in ("prediction", "correct")}
    run["label"] = table["label"][:count].to_numpy()
    if with_scores:
        run["scores"] = file.read(["scores"])["scores"][:count].combine_chunks().flatten().to_numpy().reshape(count, -1)
    return run


def _columns(run: dict[str, np.ndarray], classes: int) -> sparse.csr_array:
    """For each class: its right answers, its samples, its predictions, and its mean under perturbation."""
    labels, count = run["label"], len(run["label"])
    places = np.concatenate([labels, classes + labels, 2 * classes + run["prediction"][0], 3 * classes + labels])
    values = np.concatenate([run["correct"][0], np.ones(2 * count), run["correct"][1:].mean(axis=0)])
    return sparse.csr_array((values.astype(np.float32), (places, np.tile(np.arange(count), 4))), (4 * classes, count))


def _areas(weights: np.ndarray, orders: np.ndarray, labels: np.ndarray) -> list[np.ndarray]:
    areas = []
    for label, order in enumerate(orders):
        is_member, ranked = labels[order] == label, weights[order]
        beaten = np.cumsum(ranked * ~is_member[:, None], axis=0)
        members = ranked[is_member]
        areas.append((members * beaten[is_member]).sum(axis=0) / members.sum(axis=0) / beaten[-1])
    return areas


def diff(baseline: str, candidate: str, classes: int, with_auc: bool) -> dict[str, list[float]]:
    """The intervals of each condition, mPC, and each class's figures; and the samples that changed."""
    runs = [_read(folder, with_auc) for folder in (baseline, candidate)]
    gains = runs[1]["correct"].astype(np.float32) - runs[0]["correct"]
    columns, count, generator = [_columns(run, classes) for run in runs], gains.shape[1], np.random.default_rng(0)
    orders = [special.log_softmax(run["scores"], axis=1).T.argsort() for run in runs if with_auc]
    changed = [
        (rows, *(run["prediction"][at, rows] for run in runs)) for at, rows in enumerate(map(np.flatnonzero, gains))
    ]
    parts, weights = [], np.empty((_AT_ONCE, count), np.float32)
    for _ in range(DRAWS // _AT_ONCE):
        for row in weights:
            row[:] = np.bincount(generator.integers(count, size=count), minlength=count)
        conditions, by_sample, figures = gains @ weights.T / count, np.ascontiguousarray(weights.T), []
        for at, run in enumerate(runs):
            hits, members, calls, kept = (columns[at] @ by_sample).reshape(4, classes, -1)
            own = [hits / members, hits / np.maximum(calls, 1), 2 * hits / (members + calls), kept / members]
            figures.append(np.vstack(own + (_areas(by_sample, orders[at], run["label"]) if with_auc else [])))
        parts.append(np.vstack([conditions[1:].mean(axis=0), conditions, figures[1] - figures[0]]))
    bounds = np.quantile(np.hstack(parts), [0.025, 0.975], axis=1).T
    found = {"mpc": bounds[0], "clean": bounds[1], "recall/0": bounds[1 + len(gains)]}
    return {name: own.tolist() for name, own in found.items()} | {"changed": [sum(len(own[0]) for own in changed)]}
