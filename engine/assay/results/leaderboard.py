"""One ranking of many saved runs. Only runs with the same data and conditions are ranked against each other."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from assay.core import formatting
from assay.core.behaviour import alike
from assay.core.errors import InputError, listing
from assay.core.hashing import digest
from assay.data.paths import short_name
from assay.results.environment import environment
from assay.results.result import Result
from assay.store.files import write_csv, write_text
from assay.store.folder import read_summary
from assay.store.samples import JoinedSamples

_SCORES = ("clean", "mpc", "mpc_low", "mpc_high", "rpc", "robustness")
_COLUMNS = ("board", "rank", "model", "data", "conditions", "metric", *_SCORES, "samples", "dtype", "run")
_ALIKE = (
    "data",
    "task",
    "perturbations",
    "attack_effort",
    "seed",
    "per_group",
    "rules",
    "samples",
    "safe_fraction",
    "surface_tolerance",
    "subset",
)
"""What must be the same in two runs' identities for their numbers to be comparable."""
_MARK = "Assay · leaderboard"


def _rows(summary: dict[str, Any], run: str, perturbations: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """`perturbations` gathers what the registered ones of each run compute, to tell apart those of one name."""
    settings, identity, metrics = summary["settings"], summary["identity"], summary["metrics"]
    data = settings.get("data_checksum") or run  # Nothing shows that a run without either hash had another's data.
    models = (
        {name: f"/{name}" for name in settings["model"]} if summary["job"] == "compare" else {settings["model"]: ""}
    )
    for model, suffix in models.items():
        own = {
            key: value[model] if suffix and key != "data" else value for key, value in identity.items() if key in _ALIKE
        }
        probed = identity.get("behaviour", {})
        probed = {name: each for name, each in (probed.get(model, {}) if suffix else probed).items() if "/" in name}
        if (kind := next((at for at, other in enumerate(perturbations) if alike(other, probed)), None)) is None:
            kind = len(perturbations)
            perturbations.append(probed)
        own |= {"registered": kind, "format": summary["format"], "unlabelled": settings.get("unlabelled")}
        scores = {name: metrics.get(name + suffix) for name in _SCORES}
        yield scores | {
            "board": digest(
                [
                    json.dumps(
                        [own, settings["metric"], settings.get("positive"), own.get("data") or data],
                        sort_keys=True,
                    )
                ]
            ),
            "model": model,
            "data": settings["data"],
            "conditions": listing(settings["perturbations"] or ["clean"], 4),
            "metric": settings["metric"],
            "clean": metrics.get("clean", metrics.get(settings["metric"] + suffix)),
            "samples": settings["samples"],
            "dtype": settings["dtype"],
        }


def leaderboard(folders: Sequence[Path], title: str, root: Path | None = None) -> Result:
    """Ranked by mPC, or without perturbations by the clean value. Runs are named by their path from `root`."""
    rows, others, perturbations = [], [], list[dict[str, Any]]()
    for folder in folders:
        summary, name = read_summary(folder), folder.relative_to(root).as_posix() if root else short_name(folder)
        if summary["job"] in ("sweep", "evaluate", "compare"):
            rows += [
                row | {"run": name, "ranked": "mpc" if summary["settings"]["perturbations"] else "clean"}
                for row in _rows(summary, name, perturbations)
            ]
        else:
            others.append(name)
    table = pd.DataFrame(rows, columns=[*_COLUMNS, "ranked"]).astype(dict.fromkeys(_SCORES, float))
    table["board"] = pd.factorize(table["board"])[0] + 1
    scores = table["mpc"].where(table.pop("ranked") == "mpc", table["clean"])
    table["rank"] = scores.groupby(table["board"]).rank(ascending=False, method="min", na_option="bottom").astype(int)
    table = table.sort_values(["board", "rank"], kind="stable", ignore_index=True)
    metrics = {
        f"{name}/{row['run']}" + f"/{row['model']}" * int((table["run"] == row["run"]).sum() > 1): row[name]
        for row in table.to_dict("records")
        for name in _SCORES
        if pd.notna(row[name])
    }
    return Result(
        job="report",
        metrics=metrics,
        undefined={},
        table=table,
        tables={},
        notes=[f"Only sweeps, evaluations and comparisons are ranked, so not {listing(others)}."] * bool(others),
        settings={"title": title, "runs": len(folders)},
        identify={"job": "report", "runs": digest([table.to_json()])}.copy,
        environment=environment(),
        sample_store=JoinedSamples([]),
    )


def _markdown(table: pd.DataFrame) -> str:
    def cell(value: Any) -> str:
        text = formatting.decimal(value) if isinstance(value, float) else " ".join(str(value).split())
        return re.sub(r"[\\`*_\[\]<>|&~$!]", r"\\\g<0>", text)

    lines = [table.columns, ["---"] * table.shape[1], *table.itertuples(index=False)]
    return "".join(f"| {' | '.join(map(cell, line))} |\n" for line in lines)


def write_leaderboard(board: Result, folder: Path) -> None:
    """Write ``leaderboard.html``, ``.csv`` and ``.md``. Only an earlier leaderboard is replaced."""
    page, *texts = (folder / f"leaderboard.{kind}" for kind in ("html", "csv", "md"))
    ours = page.is_file() and _MARK.encode() in page.read_bytes()
    if not ours and (held := [path.name for path in (page, *texts) if path.exists()]):
        raise InputError(f"{folder} holds a {listing(held)} that Assay did not write. Choose another folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from error
    write_text(page, board.html())
    write_csv(texts[0], board.table)
    write_text(texts[1], _markdown(board.table))
    board.folder = folder
