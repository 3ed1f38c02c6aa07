"""What two runs must share for their numbers to be set side by side. `diff` and the leaderboards go by the same."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from assay.core.behaviour import alike
from assay.core.errors import listing
from assay.core.formatting import strength
from assay.core.hashing import digest
from assay.pairing.runs import Run
from assay.store.files import as_json

_JOBS = {
    "model": "a model's run",
    "detections": "saved boxes",
    "masks": "saved masks",
    "fid": "an FID",
    "face_swap": "a face-swap run",
    "profile": "a profile",
}
_SETTINGS = ("positive", "low", "high", "min_confidence", "max_detections", "units", "network", "resize", "dimensions")
_OPTIONS = ("per_group", "subset", "surface_tolerance", "ignore", "safe_fraction", "score_weights", "expression")
_UNKNOWN = "the data, for all that can be told, since a run was saved without a hash of it"


class Term(NamedTuple):
    """`value` is compared, and `shown` is what a message says of it. It never holds a sample's or a patient's name."""

    value: Any
    shown: str | None = None


def _stated(value: Any) -> Term:
    plain = json.loads(as_json(value))
    if isinstance(plain, Mapping):
        return Term(
            plain, listing([f"{name}={own}" for name, own in plain.items() if own is not None]) or "the default"
        )
    return Term(plain, "none" if plain is None else str(plain))


def _data(run: Run) -> tuple[str, Any]:
    """What the run was scored on: its name in a message, and its hash, or None if it has none."""
    identity = run.identity
    if run.kind == "profile":
        return "the data", run.settings["data"]
    if run.kind == "fid":
        return "the first set, which is taken to be the real one", identity.get("sets", [None])[0]
    if run.kind == "face_swap":
        return "the pairs", identity.get("pairs")
    if run.kind != "model":  # The identity of saved boxes or masks covers the predictions too.
        return "the truth", run.outcomes and run.outcomes.about["truth"]
    hashed = identity["data"] or run.settings.get("data_checksum")
    return "the data (its images, its labels, its groups or the columns of --by)", hashed


def _of_job(run: Run) -> dict[str, Term]:
    settings = run.settings
    if run.kind == "fid":
        generated = run.result.table["samples"].iloc[1]
        return {
            "the size of the second set, on which FID depends": _stated(None if pd.isna(generated) else generated),
            **({"the feature network's weights": Term(run.identity["weights"])} if run.identity["weights"] else {}),
        }
    if run.kind == "profile":
        return {"the device": _stated(settings["device"]), **_conditions(run)}
    terms = {"the number of samples": Term(settings["samples"], f"{settings['samples']:,}")}
    if run.kind == "face_swap":
        return terms | {"the face networks": _stated(settings["face_networks"])}
    if run.kind == "model":
        return terms | {"the labels": _stated("none" if settings.get("unlabelled") else "given"), **_conditions(run)}
    return terms | {"spacing": _stated(run.outcomes and run.outcomes.about.get("spacing"))}


def _conditions(run: Run) -> dict[str, Term]:
    identity, planned = run.identity, run.settings["perturbations"] or {}
    terms = {"the perturbations": Term(list(planned), listing(planned) or "none")}
    if not planned:
        return terms
    versions = {name: version for name, _, version in identity.get("perturbations", ())}
    for name, strengths in planned.items():
        terms[f"the strengths of {name}"] = Term(list(strengths), ", ".join(map(strength, strengths)))
        terms[f"what {name} computes"] = Term(
            {"version": versions.get(name), "probed": identity.get("behaviour", {}).get(f"perturbation/{name}")}
        )
    terms |= {name: _stated(identity.get(name)) for name in ("seed", "perturb_at")}
    if identity.get("attacked"):
        terms["the attacks' effort"] = _stated(identity["attack_effort"])
        terms["the attacks' targets"] = Term([identity.get("targets"), identity.get("attack_targets")])
    return terms


class Terms:
    """The terms on which one run was made."""

    def __init__(self, run: Run) -> None:
        self._run, settings = run, run.settings
        self._basic = {
            "the format of their folders, and so the definitions of their metrics": _stated(run.result.format),
            "the job": Term(run.kind, _JOBS[run.kind]),
            "the task": _stated(settings.get("task")),
        }
        name, self._hash = _data(run)
        self._terms = {name: Term(self._hash)} if self._hash else {}
        self._terms |= _of_job(run) | {"the headline metric": _stated(run.metric)}
        self._terms["the version of Assay's method"] = _stated(run.identity.get("method"))
        self._terms |= {name: _stated(settings.get(name)) for name in _SETTINGS}
        self._terms |= {name: _stated(run.identity.get(name)) for name in _OPTIONS}
        self._samples = self._about_samples()

    def _about_samples(self) -> dict[str, Term]:
        """Pseudonyms stand for places in the data, so they are compared only with pseudonyms."""
        if self._run.outcomes is None:
            return {"which samples were chosen": Term(self._run.identity.get("samples") and self._run.identity["seed"])}
        rows = self._run.outcomes.rows
        terms = {"how the samples are grouped": Term(digest([pd.factorize(rows["unit"].to_numpy())[0]]))}
        if "sample" in rows.column_names:
            return terms | {"which samples were used": Term(digest([np.array(rows["sample"], np.int64)]))}
        kind = "pseudonyms" if self._run.is_private else "names"
        return terms | {f"the samples' {kind}": Term(digest(map(str, rows["id"].to_pylist())))}

    def obstacles(self, other: "Terms") -> list[str]:
        """What keeps the runs from being paired, each as a phrase. One that follows from another is left out."""

        def differing(first: Mapping[str, Term], second: Mapping[str, Term]) -> list[str]:
            return [
                name + f": {own.shown} against {second[name].shown}" * (own.shown != second[name].shown)
                for name, own in first.items()
                if name in second and not alike(own.value, second[name].value)
            ]

        if basic := differing(self._basic, other._basic):
            return basic[:1] if self._run.kind != other._run.kind else basic
        found = differing(self._terms, other._terms)
        is_one_run = self._run.result.identity == other._run.result.identity
        if not ((self._hash and other._hash) or is_one_run):
            return [_UNKNOWN, *found]
        return found or differing(self._samples, other._samples)
