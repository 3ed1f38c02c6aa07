"""A report opens with sentences that are true of its table, and states what the run was done on."""

import html
import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import assay
from assay import Data, Engine, Model
from assay.attacks.catalogue import ATTACKS
from assay.perturb.catalogue import PERTURBATIONS
from assay.results.report import strengths, verdicts
from tests import toys
from tests.conftest import ROOT


def verdict(result):
    """The page's, which must be the terminal's too."""
    text = html.unescape(re.search(r'class="verdict">(.*?)</p>', result.html(), re.DOTALL)[1])
    assert text.replace(" ", "") in "".join(str(result).split())
    return text


def stated(result):
    return {name: html.unescape(text) for name, text in re.findall("<dt>(.*?)</dt><dd>([^<]*)", result.html())}


@pytest.fixture(scope="module")
def attacked():
    plan = {"gamma_dark": [1.5, 2], "gaussian_noise": [0.38], "fgsm": [0.1 / 255, 8 / 255], "pgd": [0.1 / 255, 8 / 255]}
    return Engine().sweep(toys.Brightest(), toys.images(), plan | {"pgd_l2": [0.001]}, attack_steps=3, pictures=False)


def test_an_attack_that_does_more_harm_than_any_corruption_is_named_with_its_norm(attacked):
    text, noisy = verdict(attacked), attacked.table.query("perturbation == 'gaussian_noise'")["value"].item()
    assert "most harm comes from the attack fgsm with an L-infinity budget of 8/255: accuracy falls to 0.0%" in text
    assert "It falls as far under pgd." in text
    assert f"corruption is gaussian_noise with a standard deviation of 38% of the pixel range, at {noisy:.1%}" in text
    threat = stated(attacked)["Threat"]
    assert "pgd: L-infinity, untargeted, 3 steps" in threat and "pgd_l2: L2, untargeted, 3 steps" in threat
    assert "pgd_l2: L2, untargeted" in str(attacked) and "gamma_dark" not in threat


@given(st.integers(0, 2**32 - 1))
def test_the_most_harm_is_the_lowest_value_of_the_whole_table(attacked, seed):
    """That includes the row that takes each sample's worst outcome under several attacks."""
    values = np.random.default_rng(seed).permutation(len(attacked.table)) / 100
    table = attacked.table.assign(value=[attacked.metrics["clean"], *values[1:]])
    lowest = table.loc[table["value"].idxmin()]
    name, value = re.search(
        r"most harm comes from (.*?): accuracy falls to (\S+%)", verdicts.sweep(replace(attacked, table=table))
    ).groups()
    assert value == f"{lowest['value']:.1%}"
    assert ("together" if lowest["perturbation"] == "worst_case" else lowest["perturbation"]) in name.split()


def test_no_harm_is_claimed_where_there_is_none():
    result = Engine().sweep(toys.Brightest(), toys.images(), {"gaussian_noise": [1e-6]}, pictures=False)
    assert "No perturbation lowers accuracy" in verdict(result) and "harm" not in verdict(result)


def test_an_attack_without_gradients_is_not_called_harmless():
    def masked(x):
        return toys.Brightest().eval()((255 * x).round() / 255)

    text = verdict(Engine().sweep(masked, toys.images(), {"fgsm": [8 / 255], "gaussian_noise": [0.38]}, pictures=False))
    assert "no figure to trust for fgsm. Of the rest, the most harm comes from gaussian_noise" in text
    assert "No attack lowers" not in text


def test_every_unit_of_strength_has_plain_words():
    for own in (*PERTURBATIONS.values(), *ATTACKS.values()):
        assert "(" not in strengths.phrase(own.severities[-1], own.unit), own.name
    assert strengths.phrase(2, PERTURBATIONS["gamma_dark"].unit) == "with a gamma of 2"
    assert strengths.phrase(3, "lux") == "at a strength of 3 (lux)"


def test_the_split_samples_patients_and_preprocessing_are_stated(tmp_path):
    paths, labels = toys.write_folder(tmp_path, count=24)
    rows = (f"{paths[at]},{labels[at]},{'test' if at < 18 else 'train'},p{at // 2}\n" for at in range(24))
    (tmp_path / "labels.csv").write_text("path,label,split,patient\n" + "".join(rows))
    model = Model(toys.Brightest(), size=16, mean=0.5, std=0.25)
    result = Engine().evaluate(model, Data(tmp_path / "labels.csv", split="test"), samples=12)
    facts = stated(result)
    assert (facts["Split"], facts["Samples"]) == ("test.", "12 images of the 18 in the data.")
    assert "6 patients" in facts["Patients"] and "withheld" in facts["Data"] and "No corruption" in facts["Threat"]
    assert all(part in facts["Preprocessing"] for part in ("16 x 16", "mean (0.5", "deviation (0.25"))
    assert f"accuracy is {result.metrics['accuracy']:.1%}" in verdict(result) and "Split: test." in str(result)


def test_what_an_old_run_did_not_record_is_not_guessed():
    sweep, boxes = (stated(assay.load(ROOT / "tests/fixtures/format-1" / name)) for name in ("sweep", "detections"))
    assert sweep["Split"] == boxes["Patients"] == "This run did not record it."


def test_of_many_classes_the_terminal_shows_the_weakest_within_its_width():
    labels, scores = torch.arange(80) % 40, 5 * torch.eye(40).repeat(2, 1)
    scores[[37, 77], 0] = 9
    model, pixels = toys.lookup(scores)
    lines = str(Engine().evaluate(Model(model, classes=[f"c{at}" for at in range(40)]), (pixels, labels))).splitlines()
    first_row = lines.index("The 10 of 40 classes with the lowest recall:") + 3
    assert lines[first_row].startswith("c37") and max(map(len, lines)) <= 100
