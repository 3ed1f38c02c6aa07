"""A detector's results by class, by image and by pair, its curves, and the signs of a wrong set-up. No torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from assay.core.overlay import Mark
from assay.metrics import average_precision, ranking
from assay.metrics.classification import agreement
from assay.metrics.detection import GROUPS, Comparison
from assay.metrics.detection_errors import KINDS
from assay.metrics.operating_points import FROC_RATES
from assay.metrics.proportions import defined_mean, ratio
from assay.tasks.analysis import MOST_CONFUSED, Analysis, Showcase, confusion_table
from assay_kernels.coco import RECALLS
from assay_kernels.matching import UNMATCHED

BACKGROUND = "(background)"
_SHOWN, _MOST_MARKS, _ROC_POINTS, _ENOUGH_PAIRS = 6, 300, 200, 20
_CORNERS = ("x1", "y1", "x2", "y2")


@dataclass
class Breakdown:
    """A comparison with its classes' and images' names, for the metrics `chosen`."""

    comparison: Comparison
    names: Sequence[str]
    images: Sequence[object]
    chosen: Sequence[str]

    def _wants(self, *groups: str) -> bool:
        return any(
            name in self.chosen and not self.comparison.lacks(name) for group in groups for name in GROUPS[group]
        )

    @property
    def matches(self) -> bool:
        """Whether any chosen metric rests on the two-threshold matcher."""
        return self._wants("matching", "classes", "roc", "overlap", "errors")

    def classes(self) -> pd.DataFrame:
        found, truth, predictions = self.comparison, self.comparison.truth, self.comparison.predictions

        def count(labels: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
            return np.bincount(labels, weights, found.classes)

        truths = count(truth.labels[~truth.is_crowd])
        columns = {"class": np.arange(found.classes), "name": list(self.names), "truths": truths}
        if self.matches:
            calls, correct = count(predictions.labels[found.counted]), count(predictions.labels[found.correct])
            misses, alarms = count(truth.labels[found.missed]), count(predictions.labels[found.partners == UNMATCHED])
            columns |= {"predictions": calls, "matched": truths - misses, "misses": misses, "false_alarms": alarms}
            columns |= {"miss_rate": ratio(misses, truths), "false_alarm_rate": ratio(alarms, calls)}
            columns |= {"detection_precision": ratio(correct, calls), "detection_recall": ratio(correct, truths)}
            columns["iou"] = ratio(count(found.pair_labels[0], found.overlaps["iou"]), truths - misses)
        if self._wants("roc"):
            columns["auc"] = found.class_auc
        if self._wants("coco"):
            columns |= {name: found.class_twelve[name] for name in ("ap", "ap50", "ap75", "ar100")}
        if self._wants("masks"):
            columns |= {name: found.class_masks[name] for name in ("mask_ap", "mask_ap50")}
        if self._wants("voc"):
            columns |= found.class_voc
        if self._wants("threshold"):
            best = np.reshape([own.best() for own in found.class_points()], (-1, 2))
            columns |= dict(zip(GROUPS["threshold"], best.T, strict=True))
        return pd.DataFrame(columns)[truths + count(predictions.labels) > 0].reset_index(drop=True)

    @cached_property
    def per_image(self) -> dict[str, np.ndarray]:
        found, truth = self.comparison, self.comparison.truth

        def count(offsets: np.ndarray, flags: np.ndarray) -> np.ndarray:
            return np.diff(np.searchsorted(np.flatnonzero(flags), offsets))

        truths, offsets = count(truth.offsets, ~truth.is_crowd), found.predictions.offsets
        if not self.matches:
            return {"truths": truths}
        matched = count(offsets, found.partners >= 0)
        return {
            "truths": truths,
            "matched": matched,
            "misses": truths - matched,
            "false_alarms": count(offsets, found.partners == UNMATCHED),
            "confused": matched - count(offsets, found.correct),
        }

    def pairs(self) -> pd.DataFrame:
        found, names = self.comparison, np.array(self.names, object)
        columns = {"id": np.array(self.images, object)[found.truth.images[found.pairs[0]]]}
        for side, boxes, rows in zip(
            ("truth", "prediction"), (found.truth, found.predictions), found.pairs, strict=True
        ):
            columns[side] = names[boxes.labels[rows]]
            columns |= {f"{side}_{corner}": values for corner, values in zip(_CORNERS, boxes.xyxy[rows].T, strict=True)}
        if found.predictions.scores is not None:
            columns["confidence"] = found.predictions.scores[found.pairs[1]]
        return pd.DataFrame(columns | {"iou": found.overlaps["iou"]})

    def errors(self) -> pd.DataFrame | None:
        if not self._wants("causes"):
            return None
        return pd.DataFrame(
            {"kind": KINDS, "count": self.comparison.errors.counts(), "ap50_gain": self.comparison.gains}
        )

    def _kinds(self, truths: np.ndarray, rows: np.ndarray) -> np.ndarray | None:
        """Of some misses, and then of some wrong predictions. The matcher and COCO may pair boxes differently."""
        if not self._wants("causes"):
            return None
        found, errors = self.comparison, self.comparison.errors
        is_faint = found.evaluation.found & (found.sides.detections.scores < found.rules.min_confidence)
        of_truths = np.array([*KINDS, "class"], object)[errors.of_truths[truths]]
        of_truths[np.isin(truths, found.evaluation.partners[is_faint])] = "confidence"
        of_predictions = np.array([*KINDS, "duplicate"], object)[errors.of_detections[rows]]
        return np.append(
            of_truths, np.where((found.partners[rows] >= 0) & (of_predictions == "duplicate"), "class", of_predictions)
        )

    def mistakes(self) -> pd.DataFrame:
        """A row for each miss, each false alarm and each pair of different classes, the most confident first."""
        found, truth, predictions = self.comparison, self.comparison.truth, self.comparison.predictions
        truths, rows = np.flatnonzero(found.missed), np.flatnonzero(found.counted & ~found.correct)
        scores = np.full(len(rows), np.nan) if predictions.scores is None else predictions.scores[rows]
        columns = {
            "id": np.array(self.images, object)[np.append(truth.images[truths], predictions.images[rows])],
            "outcome": np.append(
                ["miss"] * len(truths), np.where(found.partners[rows] < 0, "false alarm", "wrong class")
            ),
            "kind": self._kinds(truths, rows),
            "class": np.array(self.names, object)[np.append(truth.labels[truths], predictions.labels[rows])],
            "confidence": np.append(np.full(len(truths), np.nan), scores),
            **dict(zip(_CORNERS, np.vstack([truth.xyxy[truths], predictions.xyxy[rows]]).T, strict=True)),
        }
        return pd.DataFrame(columns).sort_values("confidence", ascending=False, kind="stable", ignore_index=True)

    def _confusions(self) -> dict[str, pd.DataFrame]:
        found, (truth, predicted) = self.comparison, self.comparison.pair_labels
        misses, alarms = found.truth.labels[found.missed], found.predictions.labels[found.partners == UNMATCHED]
        all_truth = np.concatenate([truth, misses, np.full(len(alarms), found.classes)])
        all_predicted = np.concatenate([predicted, np.full(len(misses), found.classes), alarms])
        seen = np.union1d(np.union1d(all_truth, all_predicted), [found.classes])
        if len(seen) > MOST_CONFUSED:
            return {}
        return {
            "confusion": confusion_table(truth, predicted, np.union1d(truth, predicted), self.names),
            "detection_confusion": confusion_table(all_truth, all_predicted, seen, [*self.names, BACKGROUND]),
        }

    def _curves(self) -> dict[str, pd.DataFrame]:
        found, tables = self.comparison, {}
        if self._wants("roc"):
            usable = np.flatnonzero(~np.isnan(found.class_auc)).tolist()
            curves = [ranking.roc(*found.rankings[label], _ROC_POINTS) for label in usable]
            if curves:
                names = np.repeat(
                    [self.names[label] for label in usable], [len(curve["confidence"]) for curve in curves]
                )
                tables["roc"] = pd.DataFrame(
                    {"name": names} | {key: np.concatenate([curve[key] for curve in curves]) for key in curves[0]}
                )
        if self._wants("coco"):
            tables["pr"] = pd.DataFrame(average_precision.mean_precision(found.evaluation))
            at_half = found.evaluation.precision[:, 0, 0]
            used = np.flatnonzero(~np.isnan(at_half[:, 0]))
            names = pd.Series(self.names, dtype=str).take(used.repeat(len(RECALLS))).array
            tables["class_pr"] = pd.DataFrame(
                {"name": names, "recall": np.tile(RECALLS, len(used)), "precision50": at_half[used].ravel()}
            )
        if self._wants("miss_curve", "threshold") and found.points.truths:
            curve = pd.DataFrame(found.points.curve())
            tables["confidence"] = curve.drop(columns="false_alarms_per_image")
            tables["miss_curve"] = curve[["confidence", "false_alarms_per_image"]].assign(miss_rate=1 - curve["recall"])
            sensitivity = found.points.sensitivity(FROC_RATES)
            tables["froc"] = pd.DataFrame({"false_alarms_per_image": FROC_RATES, "sensitivity": sensitivity})
        return tables

    def _suspect(self) -> bool:
        """Whether to look at the pairs' classes: always if they are at hand, else only when AP is poor."""
        return self.matches or (self._wants("coco") and float(defined_mean(self.comparison.class_twelve["ap50"])) < 0.3)

    def order_looks_wrong(self) -> bool:
        """Whether the pairs' classes mostly disagree, yet would mostly agree if the predicted ones were renamed."""
        if not self._suspect() or len((labels := self.comparison.pair_labels)[0]) < _ENOUGH_PAIRS:
            return False
        counts = pd.DataFrame({"truth": labels[0], "predicted": labels[1]}).value_counts().reset_index()
        renamed = counts.drop_duplicates("predicted").drop_duplicates("truth")["count"].sum() / len(labels[0])
        return len(set(labels[1])) > 1 and renamed >= max(0.7, np.mean(labels[0] == labels[1]) + 0.25)

    def _notes(self) -> list[str]:
        found, notes = self.comparison, []
        if self._wants("coco", "miss_curve") and (cut := np.count_nonzero(~found.evaluation.kept)):
            notes.append(
                f"AP left out {cut:,} predictions beyond max_detections "
                f"({found.rules.max_detections} for each image and class)."
            )
        objects = np.bincount(found.truth.labels[~found.truth.is_crowd])
        if self._wants("coco") and np.count_nonzero(objects) > 5 and np.median(objects[objects > 0]) < 5:
            notes.append(
                "Most classes have fewer than five objects here. AP runs high on so few, by more than its interval "
                "allows for, so compare it only with AP on the same images."
            )
        if self._suspect() and len(set(found.pair_labels[0].tolist())) > 1:
            scores = agreement(*found.pair_labels, found.classes)
            if scores["kappa"] < 0.1:
                notes.append(
                    f"Matched boxes agree on the class {scores['accuracy']:.1%} of the time, which is near chance. "
                    "Check that both sides list their classes in the same order."
                )
        scores_given = found.predictions.scores
        if (
            scores_given is not None
            and len(scores_given)
            and self.matches
            and scores_given.max() > 1 > found.rules.min_confidence
        ):
            notes.append(f"Confidences reach {scores_given.max():g}, and min_confidence is on that same scale.")
        return notes

    def summary(self, image: int) -> tuple[str, bool]:
        """One image's outcome in words, and whether it has no error."""
        counts = {name: column[image] for name, column in self.per_image.items()}
        errors = {"missed": counts["misses"], "false": counts["false_alarms"], "in the wrong class": counts["confused"]}
        words = [
            f"{counts['matched']} of {counts['truths']} found",
            *(f"{count} {kind}" for kind, count in errors.items() if count and kind != "missed"),
        ]
        return ", ".join(words), not any(errors.values())

    def marks(self, image: int, size: Sequence[float]) -> list[Mark]:
        """One image's boxes; `size` is its width and height."""
        found, truth, predictions, scale, marks = (
            self.comparison,
            self.comparison.truth,
            self.comparison.predictions,
            np.tile(size, 2),
            [],
        )
        for row in range(*truth.offsets[image : image + 2])[:_MOST_MARKS]:
            kind, text = ("miss", self.names[truth.labels[row]]) if found.missed[row] else ("truth", "")
            marks += [Mark(tuple(truth.xyxy[row] / scale), kind, text)] * (not truth.is_crowd[row])
        first, last = predictions.offsets[image : image + 2]
        for row in (first + np.flatnonzero(found.counted[first:last]))[:_MOST_MARKS]:
            kind = "alarm" if found.partners[row] < 0 else "match" if found.correct[row] else "confused"
            confidence = "" if predictions.scores is None else f" {predictions.scores[row]:.2f}"
            marks.append(
                Mark(tuple(predictions.xyxy[row] / scale), kind, self.names[predictions.labels[row]] + confidence)
            )
        return marks

    def analysis(self) -> Analysis:
        tables, showcases = {"classes": self.classes(), **self._curves()}, []
        if (causes := self.errors()) is not None:
            tables["errors"] = causes
        if self.matches:
            self.comparison.rules.check_scale(self.comparison.predictions.scores)
            tables |= {"pairs": self.pairs(), "mistakes": self.mistakes(), **self._confusions()}
            errors = self.per_image["misses"] + self.per_image["false_alarms"] + self.per_image["confused"]
            worst = [row for row in np.argsort(-errors, kind="stable")[:_SHOWN].tolist() if errors[row]]
            showcases.append(Showcase("Images with the most errors", worst, [f"{errors[row]} errors" for row in worst]))
        return Analysis(tables=tables, showcases=showcases, notes=self._notes())
