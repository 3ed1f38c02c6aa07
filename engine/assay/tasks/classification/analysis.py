"""A classifier's results by class and by sample, and the signs that something is set up wrongly."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from assay.core.errors import listing
from assay.metrics import classification as counting
from assay.metrics.measures import Measures
from assay.metrics.proportions import ratio, wilson
from assay.tasks.analysis import MOST_CONFUSED, Analysis, Showcase, confusion_table
from assay.tasks.classification.figures import class_measures
from assay.tasks.classification.scoring import Scoring

_SHOWN = 6


@dataclass(frozen=True, kw_only=True)
class _Decisions:
    """Per sample: the clean outcome, and in how many of the perturbed `conditions` it was `right`."""

    names: Sequence[str]
    labelled: bool
    macro_matters: bool
    keys: np.ndarray
    truth: np.ndarray
    predicted: np.ndarray
    confidence: np.ndarray
    conditions: int
    right: np.ndarray


def _tables(decisions: _Decisions, scoring: Scoring) -> dict[str, pd.DataFrame]:
    (hits, members, calls), seen = scoring.counts(scoring.clean), scoring.seen(scoring.clean)
    if decisions.labelled:
        tables = dict(scoring.tables)
    else:
        names = [decisions.names[label] for label in seen]
        tables = {
            "classes": pd.DataFrame({"class": seen, "name": names, "samples": members[seen], "predicted": calls[seen]})
        }
    if decisions.conditions:
        kept = ratio(np.bincount(decisions.truth, decisions.right, len(members)), members * decisions.conditions)[seen]
        clean = ratio(hits, members)[seen]
        tables["classes"] = tables["classes"].assign(clean=clean, perturbed=kept, change=kept - clean)
    if decisions.labelled and len(seen) <= MOST_CONFUSED:
        tables["confusion"] = confusion_table(decisions.truth, decisions.predicted, seen, decisions.names)
    return tables


def _showcases(decisions: _Decisions) -> list[Showcase]:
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


def _notes(decisions: _Decisions) -> list[str]:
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
    if (
        count > 2
        and decisions.macro_matters
        and len(one_sided := np.flatnonzero((members > 0) != (calls > 0)).tolist())
    ):
        notes.append(
            f"There are no predictions, or no samples, of {listing([decisions.names[at] for at in one_sided], 4)}. "
            "As in scikit-learn, the macro precision and recall count their undefined terms as 0."
        )
    if np.count_nonzero(members + calls) > MOST_CONFUSED:
        notes.append(
            f"With over {MOST_CONFUSED:,} classes there is no confusion matrix; the samples table has the pairs."
        )
    return notes


def describe(
    scoring: Scoring, perturbed: Sequence[pa.Table], keys: np.ndarray, *, labelled: bool, macro_matters: bool
) -> Analysis:
    decisions = _Decisions(
        names=scoring.names,
        labelled=labelled,
        macro_matters=macro_matters,
        keys=keys,
        truth=scoring.truth,
        predicted=scoring.clean["prediction"].to_numpy(),
        confidence=scoring.clean["confidence"].to_numpy(),
        conditions=len(perturbed),
        right=sum((records["correct"].to_numpy() for records in perturbed), np.zeros(len(keys), np.int64)),
    )
    tables = _tables(decisions, scoring)
    measures = class_measures(tables["classes"]) if labelled else Measures()
    return Analysis(tables=tables, measures=measures, showcases=_showcases(decisions), notes=_notes(decisions))
