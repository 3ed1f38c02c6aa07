"""A normalisation that nobody stated is tested against the other usual ones."""

import re

import pandas as pd
import pytest
import timm
import torch
from torch import nn

from assay import Data, Engine, InputError, Model
from tests import toys

IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
GEOMETRY = {"size": 224, "resize": 256, "interpolation": "bicubic"}


def stated_in(error):
    """The first assay.Model options that a message suggests."""
    return eval(f"dict({re.search(r'assay.Model[(](.*?)[)][)] for', str(error.value))[1]})")


def test_a_wrapped_timm_model_is_stopped_with_both_figures_and_runs_once_told(shared, tmp_path):
    data = Data(pd.read_csv(shared / "photos/labels.csv")[["path", "label"]], root=shared / "photos")
    wrapped = nn.Sequential(timm.create_model("mobilenetv3_small_100.lamb_in1k", pretrained=True))
    with pytest.raises(InputError, match=r"scores 5\d\.\d% .* but [78]\d\.\d% with ImageNet's") as error:
        Engine().sweep(Model(wrapped, **GEOMETRY), data, out=tmp_path / "run")
    assert stated_in(error) == IMAGENET and not (tmp_path / "run").exists()
    right = Engine(loader="pillow").evaluate(Model(wrapped, **GEOMETRY, **IMAGENET), data).metrics["accuracy"]
    assert right == pytest.approx(195 / 256, abs=0.005)
    assert Engine().evaluate(Model(wrapped, **GEOMETRY, mean=0, std=1), data).metrics["accuracy"] < 0.6
    inside = nn.Sequential(Normalising(**IMAGENET), wrapped)
    assert Engine(loader="pillow").evaluate(Model(inside, **GEOMETRY), data).metrics["accuracy"] == right


class Normalising(nn.Module):
    def __init__(self, mean, std):
        super().__init__()
        self.mean, self.std = (nn.Buffer(torch.tensor(values).view(3, 1, 1)) for values in (mean, std))

    def forward(self, x):
        return (x - self.mean) / self.std


def squares(count=48):
    """Grey images, every other one with a square that is a little brighter than 0.5."""
    images, masks = torch.full((count, 1, 16, 16), 0.3), torch.zeros(count, 16, 16, dtype=torch.uint8)
    masks[::2, 4:12, 4:12] = 1
    return images + 0.4 * masks[:, None], masks


def boxes(x):
    found = (x[:, 0, 8, 8] > 0, x[:, 0, 0, 0] > 0)
    return [
        {
            "boxes": [[0, 0, 16, 16] if everywhere else [4, 4, 12, 12]] * int(any_),
            "scores": [0.9] * int(any_),
            "labels": [0] * int(any_),
        }
        for any_, everywhere in zip(*found, strict=True)
    ]


IMAGES, MASKS = squares()
PRESENT = MASKS.amax((1, 2)).long()
TASKS = {
    "classification": (lambda x: 9 * x[:, :, 8, 8], PRESENT),
    "multilabel": (lambda x: 9 * x[:, 0, 8, 7:9], PRESENT[:, None].expand(-1, 2)),
    "segmentation": (lambda x: 9 * x, MASKS),
    "detection": (boxes, [{"boxes": [[4, 4, 12, 12]] * count, "labels": [0] * count} for count in PRESENT.tolist()]),
}


@pytest.mark.parametrize("task", TASKS)
def test_every_task_is_tested_and_the_suggested_options_are_right(task):
    function, labels = TASKS[task]
    data = list(zip(IMAGES, labels, strict=True))
    with pytest.raises(InputError, match="another normalisation") as error:
        Engine().evaluate(Model(function, task=task), data)
    result = Engine().evaluate(Model(function, task=task, **stated_in(error)), data)
    assert result.metrics[result.settings["metric"]] == pytest.approx(1)
    Engine().evaluate(Model(lambda x: function(2 * x - 1), task=task), data)


def test_a_model_of_pixels_from_0_to_255_is_found_out():
    with pytest.raises(InputError, match="--mean 0 --std 1/255"):
        Engine().evaluate(lambda x: x[:, :, 8, 8] - 128, (IMAGES, PRESENT))


def test_one_patients_slices_are_one_piece_of_evidence():
    Engine().evaluate(TASKS["classification"][0], Data((IMAGES, PRESENT), groups=torch.arange(48) % 4))


@pytest.mark.parametrize("seed", range(8))
def test_an_untrained_model_raises_no_alarm_by_happening_on_the_commonest_class(seed):
    torch.manual_seed(seed)
    module = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 3))
    labels = torch.multinomial(torch.tensor([0.8, 0.15, 0.05]), 300, True)
    assert Engine().evaluate(module, (torch.rand(300, 3, 8, 8), labels)).settings["samples"] == 300


@pytest.mark.parametrize("share_right", [1, 0.75, 0.3])
def test_it_adds_few_passes_and_none_if_the_normalisation_is_stated(share_right):
    passes, (pixels, labels) = [], toys.images(5000, (4, 4))
    pixels[torch.arange(5000), labels] += 80
    labels = torch.where(torch.arange(5000) < 5000 * share_right, labels, (labels + 1) % 3)

    def model(x):
        passes.append(len(x))
        return 9 * x.mean((2, 3))

    Engine().evaluate(Model(model, mean=0, std=1), (pixels, labels))
    probes = sum(passes) - 5000
    Engine().evaluate(model, (pixels, labels))
    assert probes <= 12 and 0 < sum(passes) - 2 * (5000 + probes) < 300
