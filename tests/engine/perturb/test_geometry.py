import numpy as np
import pytest
import torch
from scipy import ndimage

from assay import Data, Engine, InputError, Model


def shapes(count=12, size=(120, 160), is_round=False):
    """Images of one bright shape, away from the centre, and their masks."""
    generator, (y, x) = np.random.default_rng(0), np.mgrid[: size[0], : size[1]] + 0.5
    centres, halves = generator.uniform(0.42, 0.58, (count, 2)) * size, generator.uniform(14, 22, (count, 2))
    offsets = np.abs(np.stack([y, x]) - centres[..., None, None]) / halves[..., None, None]
    masks = torch.from_numpy(np.linalg.norm(offsets, 2 if is_round else np.inf, axis=1) < 1)
    return masks[:, None].float(), masks.byte()


def boxes_of(images):
    found = []
    for image in images:
        y, x = (image[0] > 0.5).nonzero().T
        box = [[x.min(), y.min(), x.max() + 1, y.max() + 1]] if len(x) else torch.empty(0, 4)
        found.append({"boxes": torch.as_tensor(box).float(), "scores": torch.ones(len(box)), "labels": [0] * len(box)})
    return found


@pytest.mark.parametrize("is_round", [False, True])
def test_a_detector_that_finds_a_shape_exactly_keeps_its_score(device, is_round):
    images, _ = shapes(is_round=is_round)
    table = Engine(device).sweep(lambda x: boxes_of(x.cpu()), (images, boxes_of(images)), "geometric").table
    assert len(table) == 21 and table["ap"].min() > 0.88 and table["ap75"].min() == pytest.approx(1)


def test_a_detector_that_ignores_the_motion_does_not():
    images, _ = shapes(1)
    table = Engine().sweep(lambda x: boxes_of(images) * len(x), (images, boxes_of(images)), "geometric@5").table
    assert table["ap"][0] == pytest.approx(1) and table["ap"][2:4].max() < 0.3 and table["iou"][1:].max() < 0.9


def test_an_object_that_leaves_the_image_is_not_missed():
    images, _ = shapes()
    result = Engine().sweep(boxes_of, (images, boxes_of(images)), {"translate": [0.55, 1]}, pictures=False)
    assert result.table["truths"].tolist()[::2] == [12, 0] and not result.table[["misses", "false_alarms"]].any().any()


@pytest.mark.parametrize("form", ["images", "resized", "volumes"])
def test_a_segmenter_that_finds_a_shape_exactly_keeps_its_score(device, form):
    images, masks = shapes(4)
    data = (images.movedim(0, 1)[None], masks[None]) if form == "volumes" else (images, masks)
    model = Model(lambda x: 20 * (x - 0.5), size=(100, 100) if form == "resized" else None)
    assert Engine(device).sweep(model, data, "geometric", metrics="dice").table["dice"].min() > 0.97


def test_what_comes_from_outside_the_image_is_void():
    data = torch.ones(4, 1, 40, 40), torch.ones(4, 40, 40, dtype=torch.uint8)
    result = Engine().sweep(lambda x: torch.ones_like(x) * 9, Data(data), {"rotate": 45}, metrics="dice")
    assert result.table["dice"][1] == 1 and np.concatenate(result.samples["true_pixels"])[-1] < 0.9 * 1600


def test_rotation_is_scipys_in_both_directions():
    image = ndimage.gaussian_filter(np.random.default_rng(0).random((30, 50)), 1).astype(np.float32)
    got = Engine().perturb(torch.tensor(image).expand(8, 1, -1, -1), "rotate", strength=20)[:, 0].numpy()
    ways = [ndimage.rotate(image, angle, reshape=False, order=1, mode="grid-constant") for angle in (20, -20)]
    errors = np.abs(got[:, None] - ways).max(axis=(2, 3))
    assert errors.min(axis=1).max() < 1e-4 and set(errors.argmin(axis=1)) == {0, 1}


def test_a_copy_never_keeps_masks_that_should_have_moved(tmp_path):
    with pytest.raises(InputError, match="would move them"):
        Engine().perturb_data(shapes(2), tmp_path / "copy", "rotate")
