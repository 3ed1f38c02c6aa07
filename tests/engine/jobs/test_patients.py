import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn import metrics as sk

from assay import Data, Engine, InputError, Model
from tests import toys

GROUPS = np.random.default_rng(0).permutation(np.arange(120) // 4)


@pytest.mark.parametrize(("width", "rule"), [(1, "mean"), (1, "max"), (2, "max"), (3, "mean")])
@pytest.mark.parametrize("outputs", ["logits", "probabilities"])
def test_scoring_by_patient(width, rule, outputs):
    labels, logits = GROUPS % max(2, width), np.random.default_rng(1).normal(-0.5, 2, (120, width))
    chances = special.softmax(logits, axis=1) if width > 1 else special.expit(logits)
    model, pixels = toys.lookup(logits if outputs == "logits" else chances)
    result = Engine().evaluate(Model(model, outputs=outputs), Data((pixels, labels), groups=GROUPS), per_group=rule)
    pooled, truth = pd.DataFrame(chances).groupby(GROUPS).agg(rule).to_numpy(), np.arange(30) % max(2, width)
    called, ranked = (pooled.argmax(axis=1), pooled) if width == 3 else (pooled[:, -1] > 0.5, pooled[:, -1])
    assert result.metrics["accuracy"] == pytest.approx(sk.accuracy_score(truth, called))
    assert result.metrics["auc"] == pytest.approx(sk.roc_auc_score(truth, ranked, multi_class="ovr"))
    assert len(result.samples) == 120 and "30 groups of 120 images" in result.html()


def test_what_cannot_be_scored_by_patient():
    data = Data(toys.images(12), groups=np.arange(12) // 2)
    with pytest.raises(InputError, match="different labels"):
        Engine().sweep(toys.Brightest(), data, per_group="mean")
    with pytest.raises(InputError, match="needs groups"):
        Engine().evaluate(toys.Brightest(), toys.images(), per_group="mean")


def test_results_by_a_column_are_those_of_its_parts_and_crossing_patients_are_flagged(tmp_path):
    paths, labels = toys.write_folder(tmp_path, count=36)
    table = pd.DataFrame({"path": paths, "label": labels, "Site": ["<a>", "b"] * 18, "patient_id": np.arange(36) // 3})
    table["split"] = ["train"] * 7 + ["test"] * 29

    def sweep(rows, **options):
        return Engine().sweep(toys.Brightest(), Data(rows, root=tmp_path, split="test", **options))

    result = sweep(table, by="site")
    for site, own in result.tables["strata"].groupby("level"):
        columns = ["value", "low", "high", "f1"]
        pd.testing.assert_frame_equal(
            own[columns].reset_index(drop=True), sweep(table[table["Site"] == site]).table[columns]
        )
    assert "Other splits share 1 group with 2 of these samples" in result.notes[0] and "row 8" in result.notes[0]
    assert result.settings["intervals"] == "bootstrap over groups" and "&lt;a&gt;" in result.html()


def test_a_perfect_score_on_few_patients_is_not_certain():
    model, pixels = toys.lookup(5 * np.eye(2)[GROUPS % 2])
    metrics = Engine().evaluate(model, Data((pixels, GROUPS % 2), groups=GROUPS)).metrics
    assert metrics["accuracy"] == 1 and metrics["accuracy_low"] == pytest.approx(30 / (30 + 1.96**2), abs=1e-4)
