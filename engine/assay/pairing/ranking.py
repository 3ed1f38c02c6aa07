"""Many saved runs, ranked. Runs share a board only if they could be diffed, and tie where that diff would."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from assay.core.errors import listing
from assay.core.hashing import digest
from assay.data.paths import printable
from assay.metrics.names import lower_is_better
from assay.pairing.changes import Pairing
from assay.pairing.runs import Run, runs_of
from assay.pairing.terms import Terms
from assay.results.environment import environment
from assay.results.report import facts
from assay.results.result import Result, load
from assay.store.samples import ListedSamples

_SCORES = ("clean", "mpc", "mpc_low", "mpc_high", "rpc", "robustness")
_FIRST = ("board", "rank", "model", "data", "conditions", "metric", *_SCORES)
_LAST = ("samples", "dtype", "run", "ranked_by", "value", "low", "high", "ties_best", "tied_with")
_BESIDE = {
    "fid": ("kid", "precision", "recall", "density", "coverage"),
    "face_swap": ("naturalness", "high_res", "occlusion", "pose", "identity", "expression"),
    "profile": ("share_of_bare",),
}
"""The further columns of each kind of run."""
_NONE = (np.nan,) * 3


def _boards(runs: Sequence[Run]) -> list[list[Run]]:
    boards: list[tuple[Terms, list[Run]]] = []
    for run in runs:
        terms = Terms(run)
        if (board := next((members for first, members in boards if not first.obstacles(terms)), None)) is None:
            boards.append((terms, board := []))
        board.append(run)
    return [members for _, members in boards]


def _row(run: Run, folder: str) -> dict[str, Any]:
    known, settings = run.estimates, run.settings
    value, low, high = known.get(run.ranked_by, _NONE)
    row = {
        "model": run.name,
        "conditions": listing(settings.get("perturbations") or ["clean"], 4),
        "metric": run.metric,
        "samples": run.result.table["samples"].iloc[1] if run.kind == "fid" else settings["samples"],
        "dtype": settings.get("dtype"),
        "run": folder,
        "ranked_by": run.ranked_by,
        **{"value": value, "low": low, "high": high},
        **{name: known[name][0] for name in _BESIDE.get(run.kind, ()) if name in known},
    }
    if not run.is_swept:
        return row | ({} if run.kind in _BESIDE else {"clean": value})
    names = ["clean", "rpc", "robustness", *(f"mpc/{name}" for name in run.curves["perturbation"])]
    return row | {"mpc": value, "mpc_low": low, "mpc_high": high} | {name: known[name][0] for name in names}


def _ties(runs: Sequence[Run]) -> np.ndarray:
    """For each two runs, 1 if they tie, 0 if not, and NaN if there is no interval. FID has none, so KID decides."""
    ties, metric = np.eye(len(runs)), "kid" if runs[0].kind == "fid" else runs[0].ranked_by
    pairing = Pairing(runs)
    for first, second in itertools.combinations(range(len(runs)), 2):
        change = pairing.change(runs[first], runs[second], metric)
        tie = change.outcome == "tie" if change.outcome else 1 if change.change == 0 else np.nan
        ties[first, second] = ties[second, first] = tie
    return ties


def _ranked(runs: Sequence[Run], folders: Mapping[Run, str]) -> pd.DataFrame:
    table = pd.DataFrame([_row(run, folders[run]) for run in runs])
    table["data"] = max(runs, key=lambda run: run.is_private).data_name
    ranks = (
        table["value"].round(12).rank(ascending=lower_is_better(runs[0].ranked_by), method="min", na_option="bottom")
    )
    table = table.assign(rank=ranks.astype(int)).sort_values("rank", kind="stable")
    ties, ranks = _ties([runs[at] for at in table.index]), table["rank"].to_numpy()
    others = [np.delete(ranks, at)[np.delete(row, at) == 1] for at, row in enumerate(ties)]
    return table.assign(
        ties_best=pd.array(np.where(table["value"].isna(), np.nan, ties[0]), "boolean"),
        tied_with=[", ".join(map(str, dict.fromkeys(own))) for own in others],
    )


def _about_data(run: Run) -> dict[str, Any]:
    """Its settings, with the data named apart from the run's own predictions."""
    return {name: own for name, own in run.settings.items() if name != "truth"} | {"data": run.data_name}


def _facts(runs: Sequence[Run]) -> dict[str, str]:
    """What a board's runs were done on. Where they differ, each run's own report says more."""
    each = [facts.of(replace(run.result, settings=_about_data(run))) for run in runs]
    private = next((own for run, own in zip(runs, each, strict=True) if run.is_private), each[0])
    shared = {heading: text for heading, text in private.items() if heading != "Intervals"}
    if len({own.get("Preprocessing") for own in each}) > 1:
        shared["Preprocessing"] = "It differs between the models. Each run's own report states it."
    return shared


def _metrics(table: pd.DataFrame) -> Iterator[tuple[str, float]]:
    """As ``mpc/RUN``, and with the model after that where a run has several."""
    is_shared = table["run"].duplicated(keep=False)
    for row, has_model in zip(table.to_dict("records"), is_shared, strict=True):
        ranked = {
            row["ranked_by"] + end: row[own] for end, own in {"": "value", "_low": "low", "_high": "high"}.items()
        }
        for name, value in ({name: row[name] for name in _SCORES} | ranked).items():
            if pd.notna(value):
                yield f"{name}/{row['run']}" + f"/{row['model']}" * has_model, value


def leaderboard(folders: Sequence[Path], title: str, root: Path) -> Result:
    """Runs are named by their path from `root`."""
    named, others = dict[Run, str](), []
    for folder in folders:
        name, runs = printable(folder.relative_to(root).as_posix()), runs_of(load(folder))
        named |= dict.fromkeys(runs, name)
        others += [name] * (not runs)
    members = dict(enumerate(_boards(list(named)), 1))
    boards = [_ranked(runs, named).assign(board=at) for at, runs in members.items()]
    stated = [(at, *own) for at, runs in members.items() for own in _facts(runs).items()]
    table = pd.concat(boards, ignore_index=True) if boards else pd.DataFrame()
    table = table.reindex(columns=list(dict.fromkeys([*_FIRST, *_LAST, *table])))
    table = table.astype({"samples": "Int64", "ties_best": "boolean", **dict.fromkeys(_SCORES, float)})
    return Result(
        job="report",
        metrics=dict(_metrics(table)),
        undefined={},
        table=table,
        tables={"facts": pd.DataFrame(stated, columns=["board", "heading", "text"])},
        notes=[f"Diffs and leaderboards are not ranked, so this leaves out {listing(others)}."] * bool(others),
        settings={"title": title, "runs": len(folders) - len(others)},
        identify={"job": "report", "runs": digest([table.to_json()])}.copy,
        environment=environment(),
        sample_store=ListedSamples([]),
    )
