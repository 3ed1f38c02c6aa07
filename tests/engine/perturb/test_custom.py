import json

import numpy as np
import pandas as pd
import pytest
import torch

import assay
from assay import Engine, InputError
from assay.runner import catalogue
from tests import toys


@pytest.fixture(autouse=True)
def empty_registry(monkeypatch):
    monkeypatch.setattr(catalogue, "_REGISTERED", {})


def test_it_works_wherever_a_built_in_does(cli, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import assay\n"
        "@assay.register('tinge', severities=[0.01, 0.1], unit='red added')\n"
        "def tinge(images, amount):\n    images[:, 0] += amount\n    return images\n"
    )
    plugin = "--plugin", tmp_path / "mine.py"
    toys.write_folder(tmp_path / "data", names="012")
    assert "red added" in cli("list", *plugin)[1]
    assert cli("perturb", tmp_path / "data", tmp_path / "copy", "-p", "tinge", *plugin)[0] == 0
    swept = cli(
        "sweep",
        f"{toys.__file__}:build",
        tmp_path / "data",
        "-p",
        "tinge=0.1",
        "--json",
        "--out",
        tmp_path / "run",
        *plugin,
    )
    assert (
        json.loads(swept[1])["mpc"]
        == pytest.approx(1 / 3)
        == Engine().evaluate(toys.Brightest(), tmp_path / "copy/tinge/2").metrics["accuracy"]
    )
    assert "tinge" in assay.load(tmp_path / "run").pictures["heading"].tolist()
    pixels = torch.full((1, 3, 2, 2), 0.95)
    assert (
        Engine().perturb(pixels, "tinge", 2)[0, :, 0, 0].tolist() == pytest.approx([1, 0.95, 0.95]) and pixels.max() < 1
    )


@pytest.mark.parametrize(
    "function",
    [
        lambda images, sigma, draws: images + sigma * draws.normal(*images.shape[1:]),
        lambda images, sigma: images + sigma * torch.randn_like(images),
        lambda images, sigma: images.cpu().numpy() + np.random.normal(0, sigma, images.shape),
    ],
)
def test_random_ones_do_not_depend_on_batching(function):
    assay.register("mine", function, severities=[0.1, 0.4])
    tables = [Engine(batch_size=size).sweep(toys.Brightest(), toys.images(), "mine").samples for size in (30, 7)]
    pd.testing.assert_frame_equal(*tables, atol=1e-4)
    before = torch.get_rng_state()
    noisy = Engine().perturb(torch.full((2, 1, 50, 50), 0.5), "mine", 1)
    assert float((noisy[0] - noisy[1]).std()) == pytest.approx(0.1 * 2**0.5, rel=0.1)
    assert torch.equal(torch.get_rng_state(), before)


def test_a_changed_function_is_a_different_run(tmp_path):
    for gain in (1, 1):
        assay.register("mine", lambda images, amount, gain=gain: images * gain, severities=[1])
        Engine().sweep(toys.Brightest(), toys.images(), "mine", tmp_path)
    assay.register("mine", lambda images, amount, gain=2: images * gain, severities=[1])
    with pytest.raises(InputError, match="differs in perturbations"):
        Engine().sweep(toys.Brightest(), toys.images(), "mine", tmp_path)


@pytest.mark.parametrize(
    ("name", "function", "message"),
    [
        ("fog", lambda x, s: x, "Assay's own"),
        ("../up", lambda x, s: x, "lower-case"),
        ("mine", lambda x, s: x[:, :1], "of shape"),
        ("mine", lambda x, s: None, "NoneType"),
        ("mine", lambda x, s: (-x).sqrt(), "NaN"),
    ],
)
def test_bad_ones_are_refused(name, function, message):
    with pytest.raises(InputError, match=message):
        assay.register(name, function, severities=[1])
        Engine().perturb(toys.images()[0], name, 1)
