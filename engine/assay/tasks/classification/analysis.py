"""A classifier's results by class and by sample, and the signs that something is set up wrongly."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from assay.metrics import classification as counting
from assay.metrics.intervals import wilson
from assay.tasks.analysis import MOST_CONFUSED, Analysis, Showcase, confusion_table

_SHOWN = 6


@dataclass(frozen=True, kw_only=True)
class Decisions:
    """Per sample: the clean outcome, and in how many of the perturbed `conditions` it was `right`."""

    names: Sequence[str]
    labelled: bool
    macro_matters: bool
    keys: np.ndarray
    truth: np.ndarray
    predicted: np.ndarray
    confidence: np.ndarray
    auc: Mapping[int, float]
    conditions: int
    right: np.ndarray


def _tables(decisions: Decisions) -> dict[str, pd.DataFrame]:
    truth, predicted, count = decisions.truth, decisions.predicted, len(decisions.names)
    hits, members, calls = counting.class_counts(truth, predicted, count)
    seen = np.flatnonzero(members + calls)
    classes = pd.DataFrame({"class": range(count), "name": decisions.names, "samples": members, "predicted": calls})
    if decisions.labelled:
        for name in counting.RATES:
            classes[name] = counting.class_rate(name, hits, members, calls)
        classes["auc"] = classes["class"].map(decisions.auc).astype(float)
    if decisions.conditions:
        kept = np.bincount(truth, decisions.right, count)
        classes["clean"] = counting.ratio(hits, members)
        classes["perturbed"] = counting.ratio(kept, members * decisions.conditions)
        classes["change"] = classes["perturbed"] - classes["clean"]
    tables = {"classes": classes.iloc[seen].reset_index(drop=True)}
    if decisions.labelled and len(seen) <= MOST_CONFUSED:
        tables["confusion"] = confusion_table(truth, predicted, seen, decisions.names)
    return tables


def _showcases(decisions: Decisions) -> list[Showcase]:
    right = decisions.truth == decisions.predicted
    # Rounding keeps the choice the same where batch sizes differ in the last bits.
    mistakes = np.lexsort((decisions.keys, -decisions.confidence.round(4)))
    mistakes = mistakes[~right[mistakes]][:_SHOWN]
    fragile = np.lexsort((decisions.keys, decisions.right))
    fragile = fragile[(right & (decisions.right < decisions.conditions))[fragile]][:_SHOWN]
    return [
        Showcase(
            "Most confident mistakes on clean images",
            mistakes.tolist(),
            [f"labelled {decisions.names[decisions.truth[row]]}" for row in mistakes],
        ),
        Showcase(
            "Right when clean, and first to break",
            fragile.tolist(),
            [
                f"wrong in {decisions.conditions - decisions.right[row]} of {decisions.conditions} conditions"
                for row in fragile
            ],
        ),
    ]


def _notes(decisions: Decisions) -> list[str]:
    if not decisions.labelled:
        notes = ["The data has no labels, so only agreement with the model's own clean predictions can be scored."]
        if len(np.unique(decisions.predicted)) == 1 < len(decisions.predicted):
            notes.append("The model gives every clean image the same class, so its steadiness says little.")
        return notes
    truth, predicted, count = decisions.truth, decisions.predicted, len(decisions.names)
    hits, members, calls = counting.class_counts(truth, predicted, count)
    accuracy, majority, notes = hits.sum() / len(truth), members.max() / len(truth), []
    if accuracy <= majority:
        notes.append(
            f"Clean accuracy, {accuracy:.1%}, is no better than always answering the majority class ({majority:.1%})."
        )
    if accuracy < 0.9 and wilson(hits.sum(), len(truth))[0] <= min(2 / count, 0.05 + 1 / count):
        notes.append(f"Clean accuracy, {accuracy:.1%}, is near chance. Check the class order and the normalisation.")
    if count > 2 and decisions.macro_matters and (one_sided := np.count_nonzero((members > 0) != (calls > 0))):
        notes.append(
            f"{one_sided} class(es) are never predicted or have no samples. "
            "As in scikit-learn, the macro precision and recall count their undefined terms as 0."
        )
    if np.count_nonzero(members + calls) > MOST_CONFUSED:
        notes.append(
            f"With over {MOST_CONFUSED:,} classes there is no confusion matrix; the samples table has the pairs."
        )
    return notes


def describe(decisions: Decisions) -> Analysis:
    return Analysis(tables=_tables(decisions), showcases=_showcases(decisions), notes=_notes(decisions))
