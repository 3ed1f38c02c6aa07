"""Precision and recall (Kynkäänniemi et al., 2019), density and coverage (Naeem et al., 2020), and their pictures."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from assay.core.pixels import send
from assay.generative.features import FeatureSet
from assay_kernels.neighbours import nearest_rows, neighbourhoods

METRICS = ("precision", "recall", "density", "coverage")
_CLOSEST, _AT_RANDOM, _NEIGHBOURS, _LEAST_REALISTIC = 3, 3, 4, 10
"""How many of each the report shows."""


@dataclass(frozen=True)
class Comparison:
    """How two sets lie to each other. Each table has a row for each sample whose features were kept, by its number.

    Attributes:
        real: ``covered``, whether its ball holds a generated sample; ``recalled``, whether a generated ball holds it.
        generated: ``precise``, whether a real ball holds it; ``density``, how many do, over k; its ``realism``; the
            id of the ``nearest`` real sample, and the ``distance`` to that. ``_nearest`` is that sample's number.
        neighbours: For a few generated samples, why each was chosen, and its nearest real ones with their distances.
    """

    real: pd.DataFrame
    generated: pd.DataFrame
    neighbours: dict[int, tuple[str, list[tuple[int, float]]]]

    @classmethod
    def of(cls, real: FeatureSet, generated: FeatureSet, k: int, order: np.ndarray | None) -> "Comparison":
        """For the pictures, `order` has some generated samples in a random order. Without it none are chosen."""
        reals, made = real.kept(), generated.kept()
        x, y = (send(side.take_kept(), side.device) for side in (real, generated))
        found = {name: values.cpu().numpy() for name, values in vars(neighbourhoods(x, y, k)).items()}
        nearest = reals[found["nearest"]]
        of_real = {"covered": found["generated_in_ball"] > 0, "recalled": found["generated_balls"] > 0}
        of_made = {"precise": found["real_balls"] > 0, "density": found["real_balls"] / k, "realism": found["realism"]}
        of_made |= {"nearest": real.ids[nearest].astype(str), "distance": found["distance"], "_nearest": nearest}
        comparison = cls(pd.DataFrame(of_real, reals), pd.DataFrame(of_made, made), {})
        if order is None:
            return comparison
        chosen = dict.fromkeys(_least(comparison.generated["distance"], generated, _CLOSEST), "closest")
        others = order[np.isin(order, made) & ~np.isin(order, list(chosen))]
        for sample, why in (chosen | dict.fromkeys(others[:_AT_RANDOM].tolist(), "at_random")).items():
            distances, rows = nearest_rows(x, y[int(np.searchsorted(made, sample))], _NEIGHBOURS)
            near = zip(reals[rows.tolist()].tolist(), distances.tolist(), strict=True)
            comparison.neighbours[sample] = why, list(near)
        return comparison

    def metrics(self) -> dict[str, float]:
        columns = self.generated["precise"], self.real["recalled"], self.generated["density"], self.real["covered"]
        return {name: float(column.mean()) for name, column in zip(METRICS, columns, strict=True)}

    def pictures(self, real: FeatureSet, generated: FeatureSet) -> pd.DataFrame:
        """A generated image may be a copy of a real one, so it is withheld whenever its nearest real one is."""
        worst = _least(self.generated["realism"], generated, _LEAST_REALISTIC)
        nearest = {sample: int(self.generated.at[sample, "_nearest"]) for sample in [*self.neighbours, *worst]}
        near = [sample for _, own in self.neighbours.values() for sample, _ in own]
        of_real, of_made = real.pictures(np.array([*near, *nearest.values()])), generated.pictures(np.array([*nearest]))
        shown = {sample for sample, own in nearest.items() if of_made.get(sample) and of_real.get(own, b"") is not None}

        def rows() -> Iterator[tuple[Any, ...]]:
            for strip, (sample, (why, neighbours)) in enumerate(self.neighbours.items()):
                if sample in shown and (own := [pair for pair in neighbours if of_real.get(pair[0])]):
                    yield why, strip, "Generated", str(generated.ids[sample]), of_made[sample]
                    yield from ((why, strip, f"Real, at {far:.3g}", str(real.ids[at]), of_real[at]) for at, far in own)
            for sample in filter(shown.__contains__, worst):
                caption = f"Realism {self.generated.at[sample, 'realism']:.2f}"
                yield "least_realistic", 0, caption, str(generated.ids[sample]), of_made[sample]

        return pd.DataFrame(rows(), columns=["section", "strip", "caption", "remark", "jpeg"])


def _least(values: pd.Series, side: FeatureSet, count: int) -> list[int]:
    """The samples with the least values. Their keys break ties, so that the order of the data decides nothing."""
    return values.index[np.lexsort((side.keys[values.index], values))[:count]].tolist()
