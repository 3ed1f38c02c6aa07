"""A classifier's results by class and by sample, and the signs that something is set up wrongly."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from assay.metrics import classification as counting
from assay.metrics.intervals import wilson
from assay.tasks.findings import MOST_CONFUSED, Findings, Showcase, confusion_table

_SHOWN = 6


@dataclass(frozen=True, kw_only=True)
class Outcomes:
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


def _tables(outcomes: Outcomes) -> dict[str, pd.DataFrame]:
    truth, predicted, count = outcomes.truth, outcomes.predicted, len(outcomes.names)
    hits, members, calls = counting.class_counts(truth, predicted, count)
    seen = np.flatnonzero(members + calls)
    classes = pd.DataFrame({"class": range(count), "name": outcomes.names, "samples": members, "predicted": calls})
    if outcomes.labelled:
        for name in counting.RATES:
            classes[name] = counting.class_rate(name, hits, members, calls)
        classes["auc"] = classes["class"].map(outcomes.auc).astype(float)
    if outcomes.conditions:
        kept = np.bincount(truth, outcomes.right, count)
        classes["clean"] = counting.ratio(hits, members)
        classes["perturbed"] = counting.ratio(kept, members * outcomes.conditions)
        classes["change"] = classes["perturbed"] - classes["clean"]
    tables = {"classes": classes.iloc[seen].reset_index(drop=True)}
    if outcomes.labelled and len(seen) <= MOST_CONFUSED:
        tables["confusion"] = confusion_table(truth, predicted, seen, outcomes.names)
    return tables


def _showcases(outcomes: Outcomes) -> list[Showcase]:
    right = outcomes.truth == outcomes.predicted
    # Rounding keeps the choice the same where batch sizes differ in the last bits.
    mistakes = np.lexsort((outcomes.keys, -outcomes.confidence.round(4)))
    mistakes = mistakes[~right[mistakes]][:_SHOWN]
    fragile = np.lexsort((outcomes.keys, outcomes.right))
    fragile = fragile[(right & (outcomes.right < outcomes.conditions))[fragile]][:_SHOWN]
    return [
        Showcase(
            "Most confident mistakes on clean images",
            mistakes.tolist(),
            [f"labelled {outcomes.names[outcomes.truth[row]]}" for row in mistakes],
        ),
        Showcase(
            "Right when clean, and first to break",
            fragile.tolist(),
            [
                f"wrong in {outcomes.conditions - outcomes.right[row]} of {outcomes.conditions} conditions"
                for row in fragile
            ],
        ),
    ]


def _notes(outcomes: Outcomes) -> list[str]:
    if not outcomes.labelled:
        notes = ["The data has no labels, so only agreement with the model's own clean predictions can be scored."]
        if len(np.unique(outcomes.predicted)) == 1 < len(outcomes.predicted):
            notes.append("The model gives every clean image the same class, so its steadiness says little.")
        return notes
    truth, predicted, count = outcomes.truth, outcomes.predicted, len(outcomes.names)
    hits, members, calls = counting.class_counts(truth, predicted, count)
    accuracy, majority, notes = hits.sum() / len(truth), members.max() / len(truth), []
    if accuracy <= majority:
        notes.append(
            f"Clean accuracy, {accuracy:.1%}, is no better than always answering the majority class ({majority:.1%})."
        )
    if accuracy < 0.9 and wilson(hits.sum(), len(truth))[0] <= min(2 / count, 0.05 + 1 / count):
        notes.append(f"Clean accuracy, {accuracy:.1%}, is near chance. Check the class order and the normalisation.")
    if count > 2 and (shifted := np.mean(truth - 1 == predicted)) > max(0.3, 3 * accuracy) and truth.min() > 0:
        notes.append(f"The labels look 1-based: with 1 taken from each, accuracy would be {shifted:.1%}.")
    if count > 2 and outcomes.macro_matters and (one_sided := np.count_nonzero((members > 0) != (calls > 0))):
        notes.append(
            f"{one_sided} class(es) are never predicted or have no samples. "
            "As in scikit-learn, the macro precision and recall count their undefined terms as 0."
        )
    if np.count_nonzero(members + calls) > MOST_CONFUSED:
        notes.append(
            f"With over {MOST_CONFUSED:,} classes there is no confusion matrix; the samples table has the pairs."
        )
    return notes


def describe(outcomes: Outcomes) -> Findings:
    return Findings(tables=_tables(outcomes), showcases=_showcases(outcomes), notes=_notes(outcomes))
