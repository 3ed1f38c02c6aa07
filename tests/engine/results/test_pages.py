"""Every kind of report fits a window of 1,000 px and prints whole on A4, in a real browser."""

import re
from functools import cache
from tempfile import TemporaryDirectory

import pytest
import torch

import assay
from assay import Data, Engine, Model
from tests import box_cases, browser, toys
from tests.conftest import ROOT, slow

UNBROKEN = "convnextv2_huge.fcmae_ft_in22k_in1k_512_finetuned_on_site_7_with_MixUp_and_EMA_WWWWWWWW_epoch_0123"
SPACED = "invasive ductal carcinoma of no special type, with extensive intraductal component and necrosis"
NAMES = [f"{SPACED if at % 2 else UNBROKEN} {at}" for at in range(24)]


def classifier(seed=0, classes=24):
    """It knows its images by heart, and the higher the seed, the more noise is in its weights."""
    torch.manual_seed(seed)
    layers = torch.nn.AdaptiveAvgPool2d(4), torch.nn.Flatten(), torch.nn.Linear(48, classes, bias=False)
    pixels = toys.images(classes)[0] / 255
    layers[2].weight.data = 200 * (layers[0](pixels).flatten(1) - layers[0](pixels).flatten(1).mean(0))
    layers[2].weight.data += 2 * seed * torch.randn(classes, 48)
    network = type(UNBROKEN, (torch.nn.Sequential,), {})(*layers)
    return Model(network, classes=NAMES[:classes], mean=0.46, std=1)


def samples(classes=24):
    pixels, labels = toys.images(classes)[0].repeat(2, 1, 1, 1), torch.arange(2 * classes) % classes
    return Data((pixels, labels), by={UNBROKEN: [NAMES[at % 2] for at in range(2 * classes)]})


@cache
def sweep(seed):
    plan = {"gaussian_noise": [0.0123 * at for at in range(1, 14)], "contrast": [0.5]}
    plan |= {name: [0.5 / 255, 8 / 255] for name in ("fgsm", "pgd", "fgsm_targeted")}
    return Engine().sweep(classifier(seed, 8), samples(8), plan, attack_steps=2)


def boxes():
    truth, found = box_cases.random_case(0, images=12, classes=20)
    return Engine().detections(truth, found, truth_classes=NAMES, prediction_classes=NAMES)


def detector():
    box = torch.tensor([[2.0, 2, 12, 12]])

    def model(x):
        return [{"boxes": box + 9 * own.std(), "scores": own.mean()[None], "labels": torch.tensor([1])} for own in x]

    data = toys.images(8)[0], [{"boxes": box, "labels": torch.tensor([1])}] * 8
    return Engine().sweep(Model(model, task="detection", classes=NAMES[:2]), data, "gaussian_noise")


def compared():
    models = {name: classifier(seed, 8) for seed, name in enumerate(NAMES[:4])}
    return Engine().compare(models, samples(8), {"gaussian_noise": [0.1, 0.3], "contrast": [0.5]})


def corrupted(seed):
    return Engine().sweep(classifier(seed, 3), toys.images(9, (32, 32)), "imagenet-c")


def leaderboard(run, count):
    with TemporaryDirectory() as folder:
        return Engine().report([run(seed).save(f"{folder}/{UNBROKEN}{seed}") for seed in range(count)])


SEGMENTER = Model(toys.bright_pixels, task="segmentation", classes=NAMES[:2])
RESULTS = {
    "sweep": lambda: sweep(0),
    "evaluation": lambda: Engine().evaluate(classifier(), samples()),
    "comparison": compared,
    "diff": lambda: Engine().diff(sweep(0), sweep(1), data=samples(8)),
    "leaderboard": lambda: leaderboard(sweep, 2),
    "wide leaderboard": lambda: leaderboard(corrupted, 5),
    "boxes": boxes,
    "detector": detector,
    "masks": lambda: Engine().masks(toys.blobs(9)[1].numpy(), toys.blobs(9, seed=1)[1].numpy(), classes=NAMES[:2]),
    "segmenter": lambda: Engine().sweep(SEGMENTER, toys.blobs(9), "gaussian_noise"),
    "unlabelled": lambda: Engine().sweep(classifier(), toys.images(8)[0], "gaussian_noise"),
    "every corruption": lambda: corrupted(0),
    "profile": lambda: Engine().profile(classifier(), samples(), "contrast"),
}
QUICK = ("sweep", "evaluation", "comparison", "diff", "leaderboard", "boxes")


@pytest.fixture(scope="module")
def page():
    with browser.open_page() as own:
        yield own


@pytest.mark.parametrize("kind", [kind if kind in QUICK else slow(kind) for kind in RESULTS])
def test_long_names_and_many_conditions_fit(page, kind):
    assert browser.faults(page, RESULTS[kind]().html()) == {}


@pytest.mark.parametrize("number", [1, slow(2)])
def test_released_folders_fit(page, number):
    folders = sorted(ROOT.glob(f"tests/fixtures/format-{number}/*"))
    assert len(folders) == 5
    for folder in folders:
        assert browser.faults(page, assay.load(folder).html()) == {}, folder.name


def test_every_figure_of_a_sweep_is_on_the_paper(page):
    result = sweep(0)
    layout = browser.words_of(browser.printed(page, result.html()))
    sheets = re.findall(r'<page width="(\d+)\.\d+" height="(\d+)', layout)
    assert len(sheets) > 1 and all(abs(int(wide) - 595) <= 1 and abs(int(high) - 842) <= 1 for wide, high in sheets)
    words = re.findall(r'<word xMin="([\d.]+)" yMin="[\d.]+" xMax="([\d.]+)"[^>]*>([^<]*)', layout)
    assert all(float(left) > 30 and float(right) < 565 for left, right, _ in words)
    text = " ".join(word for *_, word in words)
    for row in result.table.iloc[1:].itertuples():
        assert f"{row.value:.1%}" in text and f"{100 * row.low:.1f} to {row.high:.1%}" in text
        assert f"{row.f1:.3f}" in text  # From the section that is folded on screen.
    assert all(f"{score:.3f}" in text for score in result.tables["scores"]["score"])


@pytest.mark.parametrize(
    ("style", "media", "fault"),
    [
        ("table { width: 1100px }", {"print", "screen"}, "leaves the page|clipped"),
        ("table { width: 800px }", {"print"}, "leaves the page"),
        (".card { height: 2rem; overflow: hidden }", {"print", "screen"}, "clipped"),
        ("@media print { details::details-content { content-visibility: hidden } }", {"print"}, "hidden"),
    ],
)
def test_the_check_finds_content_that_is_cut_off(page, style, media, fault):
    report = assay.load(ROOT / "tests/fixtures/format-1/sweep").html()
    found = browser.faults(page, report.replace("</style>", f"{style}</style>"))
    assert set(found) == media and all(re.search(fault, own[0]) for own in found.values())
