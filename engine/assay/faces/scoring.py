"""From the merged totals to the six scores, the ranking and the flags."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from assay.core.errors import listing
from assay.core.formatting import count
from assay.faces import formulas
from assay.faces.formulas import SETS
from assay.faces.pairs import MASKED_SETS, SET_NAMES, Pairs
from assay.faces.swappers import BASELINES
from assay.faces.totals import RANKED_BY, Totals
from assay.generative.statistics import ENOUGH
from assay.metrics.measures import Measures
from assay_kernels.frechet import frechet

_OF_PAIRS = ("side", "template_faces", "source_faces", "yaw", "pitch", "covered", "mask_share")
_OF_TRIPLES = (
    *("identity", "source_similarity", "template_similarity", "expression"),
    *("feature_distance", "mse", "mse_in_mask", "faces", "resized"),
)
CRITERIA = {
    "natural": "two people, and a shorter side of {} to {} pixels".format(*formulas.NATURAL_SIDES),
    "high_res": f"two people, and a shorter side of {formulas.HIGH_RES_SIDE:,} pixels or more",
    "occlusion": f"one person, with {formulas.COVERED:.0%} or more of the face covered",
    "pose": f"one person, with yaw over {formulas.YAW} or pitch over {formulas.PITCH} degrees",
}


def _judged(pairs: pd.DataFrame) -> pd.Series:
    """Whether each pair meets its set's criteria; NA where they could not be measured."""
    met = {
        "natural": pairs["side"].between(*formulas.NATURAL_SIDES),
        "high_res": pairs["side"] >= formulas.HIGH_RES_SIDE,
        "occlusion": pairs["covered"].astype("Float64") >= formulas.COVERED,
        "pose": formulas.is_extreme(pairs["yaw"].astype("Float64"), pairs["pitch"].astype("Float64")),
    }
    own = pd.concat([values.astype("boolean")[pairs["set"] == name] for name, values in met.items()]).sort_index()
    named = (pairs["source_person"] != "") & (pairs["template_person"] != "")
    return own & (~named | ((pairs["source_person"] == pairs["template_person"]) == pairs["set"].isin(MASKED_SETS)))


class Scores:
    """`lacking` gives, for a score or an FID's column, the reason why its network is missing."""

    def __init__(
        self,
        pairs: Pairs,
        models: Sequence[str],
        totals: Totals,
        lacking: Mapping[str, str],
        weights: Mapping[str, float],
        norm: str,
    ) -> None:
        self._totals, self._lacking, self._weights, self._models = totals, lacking, weights, models
        self.pairs = pairs.rows.join(totals.table(None, _OF_PAIRS))
        self.pairs["meets_criteria"] = _judged(self.pairs)
        everyone, shared = [*models, *BASELINES], pairs.rows[["id", "set"]]
        self._triples = {model: shared.join(totals.table(model, _OF_TRIPLES)) for model in everyone}
        self.measures, rows, mapped = Measures(), [], []
        likeness = float(np.nan_to_num(self._triples[BASELINES[0]]["source_similarity"].mean()))
        for model in everyone:
            own = self._measure(model)
            scaled = {score: formulas.mapped(score, own.values[score], norm, likeness) for score in SETS}
            for name, value in zip(("total", "balanced"), formulas.totals(scaled, weights), strict=True):
                own.add(name, value, "no score that has a weight is defined")
            for name, value in own.values.items():
                self.measures.add(f"{name}/{model}", value, own.reasons.get(name, ""))
            main = dict.fromkeys([*SETS, "total", "balanced"]) | own.values
            rows.append({"model": model, **main, "baseline": model in BASELINES})
            mapped.append({"model": model, **scaled})
        ranked = pd.DataFrame(rows).sort_values(["balanced", "total"], ascending=False, kind="stable")
        self.table = ranked.reset_index(drop=True)
        self.mapped = pd.DataFrame(mapped).loc[ranked.index].reset_index(drop=True)

    def _reason(self, name: str, set_name: str, otherwise: str) -> str:
        absent = set_name not in self.pairs["set"].array
        return f"the pairs have no {set_name} set" if absent else self._lacking.get(name, otherwise)

    def _fid(self, set_name: str, model: str, region: str) -> float:
        sides = [self._totals.moments[set_name, own, region] for own in (None, model)]
        return sum(frechet(*sides)) if len(sides[0]) > 1 else math.nan

    def _measure(self, model: str) -> Measures:
        measures, triples = Measures(), self._triples[model]
        for score, set_name in SETS.items():
            own = triples[triples["set"] == set_name]
            if RANKED_BY[score] == "feature_distance":
                names = f"{set_name}_fid", f"{set_name}_eye_fid"
                for name, region, needs in zip(
                    names, ("whole", "eyes"), ("pairs", "templates with a face"), strict=True
                ):
                    reason = self._reason(name, set_name, f"FID takes at least two {needs} in the {set_name} set")
                    measures.add(name, self._fid(set_name, model, region), reason)
                value = measures.values[names[0]] + formulas.EYE_WEIGHT * measures.values[names[1]]
                measures.add(score, value, measures.reasons.get(names[0]) or measures.reasons.get(names[1], ""))
            elif set_name in MASKED_SETS:
                reason = self._reason(score, set_name, f"every mask of the {set_name} set is empty")
                measures.add(score, own["mse"].mean(), reason)
                measures.add(f"{score}_in_mask", own["mse_in_mask"].mean(), reason)
            else:
                whose = "template and source" if score == "identity" else "template"
                measures.add(
                    score, own[score].mean(), self._reason(score, set_name, f"no pair has a face in its {whose}")
                )
        measures.add("no_face", int((triples["faces"] == 0).sum()))
        return measures

    def triples(self) -> pd.DataFrame:
        frame = pd.concat(self._triples, names=["model", None]).reset_index("model").reset_index(drop=True)
        return frame.assign(faces=frame["faces"].astype("Int64"), resized=frame["resized"] == 1)

    def sets(self) -> pd.DataFrame:
        met = {name: self.pairs["meets_criteria"][self.pairs["set"] == name] for name in SET_NAMES}
        rows = [(name, len(own), int((~own).sum()), int(own.isna().sum())) for name, own in met.items()]
        return pd.DataFrame(rows, columns=["set", "pairs", "fail_criteria", "unchecked"])

    def _about_ranking(self) -> Iterator[str]:
        table = self.table.set_index("model")
        for model in self._models:
            if better := [name for name in BASELINES if table.at[name, "balanced"] >= table.at[model, "balanced"]]:
                yield f"{model} does not beat {' or '.join(map(repr, better))} on balanced."
            if table.at[model, "identity"] > 1:
                yield f"{model} hardly swaps faces: its results look more like the templates than like the sources."
        if undefined := [score for score in SETS if self._weights[score] and np.isnan(table[score].iloc[0])]:
            yield f"total and balanced leave out {listing(undefined)}."
        if "identity" in undefined or not self._weights["identity"]:
            yield "Without identity, no score rewards swapping a face: the ranking favours models that change least."

    def _counted(self) -> Iterator[tuple[pd.Series, str]]:
        """Masks of pairs, each with what is to be said of them."""
        pairs = self.pairs
        for name, criteria in CRITERIA.items():
            own, met = pairs["set"] == name, pairs["meets_criteria"]
            yield own & ~met.fillna(True), f"the {name} set's criteria ({criteria}) are not met. Such pairs still count"
            yield own & met.isna(), f"the {name} set's criteria could not be checked"
        unmasked = ~pairs["set"].isin(MASKED_SETS)
        yield unmasked & (pairs["template_faces"] == 0), "there is no face in the template, so only whole images count"
        yield pairs["source_faces"] == 0, "there is no face in the source, so identity leaves it out"
        yield pairs["mask_share"] == 0, "the mask is empty or there is no face to segment, so no error is taken"
        yield pairs["mask_share"] == 1, "the mask covers the whole image"
        several = (pairs["template_faces"] > 1) | (pairs["source_faces"] > 1)
        yield several, "there are several faces in the source or template, of which the largest was taken"
        for model in self._models:
            triples = self._triples[model]
            yield triples["faces"] == 0, f"there is no face in {model}'s result, so it takes the penalties for that"
            yield triples["faces"] > 1, f"there are several faces in {model}'s result; that at the template's was taken"
            yield triples["resized"] == 1, f"{model}'s result was resized to its template"

    def notes(self) -> list[str]:
        notes = list(self._about_ranking())
        notes += [
            f"In {count(int(rows.sum()), 'pair')} ({listing(self.pairs['id'][rows], 4)}), {text}."
            for rows, text in self._counted()
            if rows.any()
        ]
        counts = {name: len(self._totals.moments[name, None, "whole"]) for name in SET_NAMES}
        if small := [f"{size:,} in {name}" for name, size in counts.items() if 1 < size < ENOUGH // 5]:
            notes.append(
                f"Small sample: FID rests on fewer than {ENOUGH // 5:,} pairs ({listing(small)}), so it comes out "
                "too high. Compare it only between models on these pairs."
            )
        return notes
