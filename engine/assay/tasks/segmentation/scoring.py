"""Metrics, tables and notes from a segmenter's cases, whether a model or a folder gave the masks. It loads no torch."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from assay.core.errors import InputError, check_choice, unknown
from assay.core.formatting import count
from assay.core.names import plain_name
from assay.core.significance import BEYOND_DOUBT, significance
from assay.metrics.classification import FEW_CLASSES
from assay.metrics.measures import Measures, distinct_names
from assay.metrics.names import CASE_FIGURES, OVERLAPS, split_metric
from assay.metrics.proportions import LEAST_UNITS, defined_mean, ratio
from assay.metrics.segmentation import Cases, chosen_metrics
from assay.tasks.analysis import Analysis, Showcase

_SHOWN = 6
_NOTHING = "no mask or prediction has a foreground class"


def headline_of(
    metric: str | None, metrics: str | Sequence[str] | None, has_background: bool
) -> tuple[str, tuple[str, ...]]:
    """The headline metric, and all that are to be computed. Scenes without a background are ranked by mIoU."""
    chosen, usual = chosen_metrics(metrics, has_background), "dice" if has_background else "miou"
    metric = metric or (usual if usual in chosen or chosen[0] == "hd95" else chosen[0])
    name, of_class = split_metric(metric)
    check_choice("headline metric", name, (*(OVERLAPS if of_class is None else OVERLAPS[:2]), "surface_dice"))
    return metric, chosen_metrics([*chosen, name], has_background)


def case_scores(cases: Cases) -> np.ndarray:
    """Each case's mean Dice. One with no foreground in either mask is perfect."""
    return np.nan_to_num(defined_mean(cases.by_case("dice").T), nan=1)


def check_shift(cases: Cases) -> None:
    """Raise if the predictions plainly fit masks whose classes count from 1."""
    right, pixels, _, shifted = cases.counts.sum(axis=1, dtype=np.int64).T
    totals, gains = cases.counts.sum(axis=0, dtype=np.int64), np.nan_to_num(ratio(shifted - right, pixels))
    labelled = totals[1:, 1].sum()
    # A model that misses class 1 calls it 0, which is no sign of anything. Higher classes must be shifted too.
    is_general = totals[2:, 3].sum() > totals[2:, 1].sum() / 2 and shifted.sum() > labelled / 2
    is_clear = significance(gains, cases.units) >= min(BEYOND_DOUBT, 0.9 * np.sqrt(cases.units.max() + 1))
    if is_general and shifted.sum() > 2 * right.sum() and is_clear:
        raise InputError(
            f"The masks seem to count their classes from 1, with 0 for unlabelled, as ADE20K's do. As they are read, "
            f"{right.sum() / pixels.sum():.1%} of pixels are right, but {shifted.sum() / labelled:.1%} that way. "
            "Say which it is: --numbering 1 (numbering=1) for the latter, or --numbering 0 to go on as it is."
        )


@dataclass(frozen=True, kw_only=True)
class MaskScoring:
    """`names` has one for each class, and `in_mm` says which cases have a spacing."""

    clean: Cases
    names: Sequence[str]
    metric: str
    chosen: Sequence[str]
    in_mm: np.ndarray

    def about(self, metric: str) -> tuple[str, int | None]:
        """A metric's name, and its class if it has one."""
        name, of_class = split_metric(metric)
        if of_class is None:
            return name, None
        labels = {plain_name(own): label for label, own in enumerate(self.names) if label >= self.clean.first}
        if plain_name(of_class) not in labels:
            raise unknown("foreground class", of_class, self.names[self.clean.first :])
        return name, labels[plain_name(of_class)]

    def measure(self, cases: Cases) -> Measures:
        measures = Measures()
        for metric in dict.fromkeys([*self.chosen, self.metric]):
            measures.add(metric, cases.value(*self.about(metric)), _NOTHING if "/" not in metric else "no case has it")
        measures.add("one_empty", cases.one_empty().sum())
        return measures

    def exact_interval(self, cases: Cases) -> tuple[np.ndarray, str] | None:
        name, label = self.about(self.metric)
        if label is None or cases.units.max() + 1 < LEAST_UNITS:
            return None
        return cases.statistic(name, label).estimates().bounds()[:, 0], "Korn and Graubard"

    def is_no_better_than_constant(self) -> bool:
        name = "dice" if "/" in self.metric or self.metric == "surface_dice" else self.metric
        return not self.clean.value(name) > max(0.01, self.clean.best_constant(name) + 1e-9)

    def class_dice(self, cases: Cases) -> pd.Series | None:
        if len(labels := np.flatnonzero(self.clean.counts[:, self.clean.first :, 1].any(axis=0))) > FEW_CLASSES:
            return None
        names = distinct_names([self.names[self.clean.first + at] for at in labels.tolist()], self.clean.first + labels)
        return pd.Series(cases.by_class("dice").values[labels], names, name="dice")

    def _classes(self, perturbed: Sequence[Cases]) -> pd.DataFrame:
        clean, first = self.clean, self.clean.first
        samples, predicted = np.count_nonzero(clean.counts[:, first:, 1:3], axis=0).T
        columns = {
            "class": range(first, len(self.names)),
            "name": self.names[first:],
            "samples": samples,
            "predicted": predicted,
        }
        figures = {name: clean.by_class(name) for name in CASE_FIGURES if name in self.chosen}
        columns |= {name: rates.values for name, rates in figures.items()}
        columns |= {"pooled_iou": clean.by_class("miou").values[first:]} if "miou" in self.chosen else {}
        columns["one_empty"] = clean.one_empty().sum(axis=0)
        for name in [name for name in figures if name != "hd95" and clean.units.max() + 1 >= LEAST_UNITS]:
            columns[f"{name}_low"], columns[f"{name}_high"] = figures[name].estimates().bounds()
        if perturbed:
            name = "dice" if (own := split_metric(self.metric)[0]) == "pixel_accuracy" else own
            before, *others = (
                cases.by_class(name).values[first if name == "miou" else 0 :] for cases in (clean, *perturbed)
            )
            after = defined_mean(np.array(others))
            columns |= {"clean": before, "perturbed": after, "change": after - before}
        return pd.DataFrame(columns)

    def _notes(self) -> list[str]:
        clean, notes = self.clean, []
        if clean.surfaces and (unspaced := int(np.count_nonzero(~self.in_mm))):
            notes.append(
                f"There is no spacing for {count(unspaced, 'sample')}, so distances there are in pixels. "
                "Give it with --spacing."
            )
        if lopsided := clean.one_empty().sum():
            notes.append(
                f"On clean data, a class was in only one of the mask and the prediction {count(lopsided, 'time')}. "
                f"Each counts as Dice 0{', with the diagonal of the image as HD95' * ('hd95' in self.chosen)}."
            )
        return notes

    def analysis(self, perturbed: Sequence[Cases], keys: np.ndarray) -> Analysis:
        """`keys` settle ties between the cases."""
        classes, measures = self._classes(perturbed), Measures()
        for name in (name for name in CASE_FIGURES if name in classes):
            measures.add_by_class(name, classes, name, "no mask or prediction has the class")
        worst = np.lexsort((keys, case_scores(self.clean).round(4)))[:_SHOWN]
        remarks = [""] * len(worst)
        if "hd95" in self.chosen:
            remarks = [
                f"HD95 {value:.1f}" for value in np.nan_to_num(defined_mean(self.clean.by_case("hd95")[worst].T))
            ]
        showcases = [Showcase("The worst clean cases", worst.tolist(), remarks)]
        return Analysis(tables={"classes": classes}, measures=measures, showcases=showcases, notes=self._notes())


def sample_columns(cases: Cases, chosen: Sequence[str]) -> dict[str, np.ndarray]:
    """For the samples table: (cases, foreground classes) figures and sizes."""
    sizes = {"true_pixels": cases.counts[:, cases.first :, 1], "predicted_pixels": cases.counts[:, cases.first :, 2]}
    return {name: cases.by_case(name) for name in CASE_FIGURES if name in chosen} | sizes
