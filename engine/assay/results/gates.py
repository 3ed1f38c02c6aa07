"""Conditions that a result must meet, such as ``robustness>=1.2``. Parsing one loads nothing heavy."""

import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from assay.core.errors import InputError, listing, unknown

if TYPE_CHECKING:
    from assay.results.result import Result

_OPERATORS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_FORM = re.compile(r"\s*(.+?)\s*(>=|<=|>|<)\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*", re.IGNORECASE)


_BOUND = re.compile(r"(.+)\.(low|high)")
_SWEPT = ("clean", "mpc", "rpc", "robustness", "mce", "relative_mce", "images_used")
_OF_ANY_TASK = ("non_finite", "float32_agreement")
_FACE_SCORES = "naturalness high_res occlusion pose identity expression total balanced no_face"
_FIXED = {
    "fid": "fid mean_term covariance_term kid kid_error precision recall density coverage",
    "face_swap": f"{_FACE_SCORES} occlusion_in_mask pose_in_mask "
    "natural_fid natural_eye_fid high_res_fid high_res_eye_fid",
    "profile": "images_per_second passes_per_second bare_passes_per_second share_of_bare best_batch_size "
    "peak_memory_mb seconds staged_seconds",
    "report": "clean mpc rpc robustness done skipped failed fid balanced images_per_second",
}


def _families(job: str) -> list[str]:
    """What a job's metrics begin with, whatever the model and the data."""
    if job in _FIXED:
        return _FIXED[job].split()
    from assay.metrics import detection, multilabel, names

    of_masks = [*names.OVERLAPS, *names.SURFACES, "one_empty"]
    of_classes = [*names.CLASS_FIGURES, *names.USUAL_SPECIFICITIES]
    of_classifiers = [*multilabel.METRICS, *of_classes, "top5", "ece", "brier", *_OF_ANY_TASK]
    evaluated = [*of_classifiers, *of_masks, *detection.METRICS]
    return {
        "detections": list(detection.METRICS),
        "masks": of_masks,
        "evaluate": evaluated,
        "sweep": [*_SWEPT, "flatness", "extreme", "ce", *of_classes, *names.CASE_FIGURES, *_OF_ANY_TASK],
        "compare": [*evaluated, *_SWEPT[1:4], "parameters", "sum", "std", "L", "latency_ms"],
    }[job]


def _without_bound(name: str) -> str:
    return re.sub(r"\.(low|high)$|_(low|high)(?=/|$)", "", name)


def check_spelling(name: str, job: str) -> None:
    """Refuse a name that no run of this job could have."""
    if job == "diff":  # Which changes there are depends on the runs, and `diff` checks that itself.
        if not _without_bound(name).endswith("_change"):
            raise InputError(
                "The metrics of a diff end in _change, as in 'mpc_change.low>-0.02' or 'recall/cat_change>0'; "
                f"{name!r} does not."
            )
        return
    family = _without_bound(name).partition("/")[0]
    is_open_ended = (job == "sweep" and "@" in family) or re.fullmatch(r"sensitivity_at_.*|ap\d\d?", family)
    if not is_open_ended and family not in _families(job):
        raise unknown("metric to require", family, dict.fromkeys(_families(job)))


def check_model(name: str, models: Sequence[str]) -> None:
    if not any(own.endswith(f"/{model}") for model in models for own in (name, _without_bound(name))):
        raise InputError(f"{name} names none of the models. End it with a slash and one of {listing(models)}.")


def check_known(name: str, job: str, metrics: Sequence[str], conditions: Sequence[tuple[str, int]]) -> None:
    """Refuse a name that this run will not have. `metrics` are its task's."""
    known = [own for own in metrics if job != "sweep" or "/" in own] + list(_OF_ANY_TASK)
    if job == "sweep":
        known += [*_SWEPT, *(f"{own}@{severity}" for own, severity in conditions)]
        known += [f"{score}/{own}" for score in ("flatness", "extreme", "ce") for own, _ in conditions]
    if name not in known and _without_bound(name) not in known:
        raise unknown("metric to require", _without_bound(name), dict.fromkeys(known))


def _values(result: "Result") -> dict[str, float | None]:
    """The metrics, and a sweep's conditions as ``NAME@SEVERITY``."""
    values = dict(result.metrics)
    for row in result.table.iloc[1:].itertuples() if result.job == "sweep" else ():
        name = f"{row.perturbation}@{row.severity}"
        values |= {name: row.value, f"{name}_low": row.low, f"{name}_high": row.high}
    return values


def _value(name: str, result: "Result") -> float | None:
    """``NAME.low`` is ``NAME_low``. Where names end in a model's or a run's, the bound comes before that."""
    values = _values(result)
    if name in values:
        return values[name]
    if not (bound := _BOUND.fullmatch(name)) or bound[1] not in values:
        if "/" in name and result.job in ("evaluate", "sweep", "masks") and result.settings.get("task") != "detection":
            return None  # The class has no samples, and is never predicted.
        raise unknown("metric to require", name, values)
    cuts = [at for at, char in enumerate(bound[1] + "/") if char == "/"]
    for key in (f"{bound[1][:at]}_{bound[2]}{bound[1][at:]}" for at in reversed(cuts)):
        if key in values:
            return values[key]
    if values[bound[1]] is None or str(result.settings.get("intervals")).startswith("none with"):
        return None
    raise InputError(f"{bound[1]} has no interval here. The headline --metric has one.")


@dataclass(frozen=True)
class Gate:
    name: str
    relation: str
    limit: float

    @classmethod
    def of(cls, text: str) -> "Gate":
        if not (parts := _FORM.fullmatch(text)):
            raise InputError(f"A requirement reads like 'mpc>=0.6' or 'accuracy.low>0.9', in quotes; not {text!r}.")
        return cls(parts[1], parts[2], float(parts[3]))

    def failure(self, result: "Result") -> str | None:
        """Why the result does not pass, if it does not. An undefined value never passes."""
        if (value := _value(self.name, result)) is not None and _OPERATORS[self.relation](value, self.limit):
            is_about_answers = self.relation.startswith(">") and not self.name.startswith(("auc", "sensitivity_at"))
            if not (result.settings.get("constant_answer") and is_about_answers):
                return None
            return f"{self.name} is {value:.6g}, but only because the model gives every clean image the same answer."
        found = "undefined" if value is None or value != value else f"{value:.6g}"
        return f"{self.name} is {found}, and must be {self.relation} {self.limit:g}."
