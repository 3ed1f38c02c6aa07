"""An image and its annotation, saved in every pair of formats and orientations: a perfect score, or a refusal."""

import itertools
import json

import nibabel
import numpy as np
import pandas as pd
import pytest
import SimpleITK
import torch
from PIL import Image, ImageOps

from assay import Data, Engine, InputError, Model
from tests.scans import write_dicom, write_nifti

LPS = np.diag([-1.0, -1, 1, 1])
WINDOW = (0, 1000)


def bright(x):
    return 40 * (x[:, :1] - 0.5)


def shape_on(sides, generator):
    """An L, which no flip or swap of axes leaves as it was."""
    mask = np.zeros(sides, np.uint8)
    start = [int(generator.integers(1, 3)) for _ in sides]
    mask[tuple(slice(at, at + 2 + axis) for axis, at in enumerate(start))] = 1
    mask[(slice(start[0], start[0] + 5), *(slice(at, at + 1) for at in start[1:]))] = 1
    return mask


def scores(image, mask, model=bright, **options):
    table = pd.DataFrame({"path": np.atleast_1d(image).astype(str), "mask": np.atleast_1d(mask).astype(str)})
    return Engine("cpu").evaluate(model, Data(table, **options), pictures=False).metrics


def exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags


def upright(values, orientation):
    image = Image.fromarray(values)
    image.getexif()[0x0112] = orientation
    return np.asarray(ImageOps.exif_transpose(image))


def save(path, values, orientation=1, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(values).save(path, **({"exif": exif(orientation)} if orientation > 1 else {}), **options)
    return path


def write_itk(path, values, affine):
    axes = values.ndim
    image, steps = SimpleITK.GetImageFromArray(values.T), (LPS @ affine)[:axes, :axes]
    spacing = np.linalg.norm(steps, axis=0)
    image.SetSpacing(spacing.tolist())
    image.SetDirection((steps / spacing).ravel().tolist())
    image.SetOrigin((LPS @ affine)[:axes, 3].tolist())
    SimpleITK.WriteImage(image, path)
    return path


def write_slices(folder, values, affine):
    """`values` are (slices, rows, columns)."""
    steps = LPS @ affine
    spacing = np.linalg.norm(steps[:3, :3], axis=0)
    directions = (steps[:3, :3] / spacing).round(6)
    for number, plane in enumerate(values):
        write_dicom(
            folder / f"{7 * number % len(values)}-{number}.dcm",
            plane.astype(np.int16),
            RescaleIntercept=0,
            PixelSpacing=spacing[1:].round(6).tolist(),
            ImageOrientationPatient=[*directions[:, 2].tolist(), *directions[:, 1].tolist()],
            ImagePositionPatient=(steps @ [number, 0, 0, 1])[:3].round(5).tolist(),
        )
    return folder


def rearranged(values, affine, generator):
    """The same voxels in the same places, stored in another order."""
    turn = np.column_stack([generator.permutation(3), generator.choice([-1, 1], 3)])
    tools = nibabel.orientations
    return np.ascontiguousarray(tools.apply_orientation(values, turn)), affine @ tools.inv_ornt_aff(turn, values.shape)


def write_volume(path, values, affine):
    if path.suffix == ".series":
        return write_slices(path, values, affine)
    return (write_nifti if ".nii" in path.name else write_itk)(path, values, affine)


VOLUMES = (".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd")


@pytest.mark.parametrize("image_kind", [*VOLUMES, ".series"])
def test_volumes_meet_their_masks_by_their_headers(image_kind, tmp_path):
    generator = np.random.default_rng(len(image_kind) + ord(image_kind[-1]))
    for number, (mask_kind, sides) in enumerate(itertools.product(VOLUMES, [(9, 9, 9), (8, 10, 12)])):
        mask, angle = shape_on(sides, generator), generator.choice([0, 0.3])
        affine = np.eye(4)
        rotation = [[np.cos(angle), -np.sin(angle), 0], [np.sin(angle), np.cos(angle), 0], [0, 0, 1]]
        affine[:3] = np.column_stack([rotation * generator.choice([0.5, 1, 2.5], 3), generator.integers(-90, 90, 3)])
        values = (800 * mask.astype(np.int16) - 400, affine)
        image = write_volume(tmp_path / f"image{number}{image_kind}", *rearranged(*values, generator))
        truth = write_volume(tmp_path / f"mask{number}{mask_kind}", *rearranged(mask, affine, generator))
        found = scores(image, truth, window=WINDOW)
        assert (found["dice"], found["hd95"]) == (1, 0), mask_kind
        elsewhere = write_volume(tmp_path / f"far{number}{mask_kind}", mask, affine + 30 * np.eye(4, k=3))
        with pytest.raises(InputError, match="header places it elsewhere"):
            scores(image, elsewhere, window=WINDOW)


def picture_masks(folder, mask):
    """The ways in which tools save a binary mask."""
    palette = Image.fromarray(1 - mask)
    palette.putpalette([255, 255, 255, 0, 0, 0])
    palette.save(folder / "white-first.png")
    coloured = Image.fromarray(mask)
    coloured.putpalette([0, 0, 0, 128, 0, 0])
    coloured.save(folder / "voc.png")
    yield from (folder / "white-first.png", folder / "voc.png")
    yield save(folder / "ones.png", mask)
    yield save(folder / "bits.png", mask > 0)
    yield save(folder / "white.bmp", 255 * mask)
    yield save(folder / "deep.png", 65535 * mask.astype(np.uint16))
    yield save(folder / "float.tif", mask.astype(np.float32))
    yield save(folder / "white.gif", 255 * mask)
    yield save(folder / "lossy.jpg", np.dstack([255 * mask] * 3), quality=90)
    yield save(folder / "alpha.png", np.dstack([0 * mask] * 3 + [255 * mask]))
    yield save(folder / "painted.png", np.dstack([255 * mask, 0 * mask, 0 * mask, 255 * mask]))


@pytest.mark.parametrize("sides", [(12, 12), (10, 14)])
def test_every_way_of_saving_a_picture_mask(sides, tmp_path):
    mask = shape_on(sides, np.random.default_rng(0))
    slice_file = write_dicom(tmp_path / "slice.dcm", 800 * mask.astype(np.int16) + 624)
    for truth in picture_masks(tmp_path, mask):
        assert scores(save(tmp_path / "image.png", 255 * mask), truth)["dice"] == 1, truth.name
        assert scores(slice_file, truth, window=WINDOW)["dice"] == 1, truth.name


@pytest.mark.parametrize("sides", [(12, 12), (10, 14)])
@pytest.mark.parametrize("kind", [".nii.gz", ".nrrd", ".mha"])
def test_one_slice_masks_from_medical_tools(kind, sides, tmp_path):
    generator = np.random.default_rng(1)
    mask = shape_on(sides, generator)
    affine = LPS @ np.array([[0, 0, 0.75, -40], [0, 0.5, 0, 12], [3, 0, 0, 55], [0, 0, 0, 1]])
    (image,) = write_slices(tmp_path / "ct", 800 * mask[None].astype(np.int16) - 400, affine).iterdir()
    for values, own in [(mask[None].T, affine[:, [2, 1, 0, 3]]), (mask[..., None], affine[:, [1, 2, 0, 3]])]:
        assert scores(image, write_volume(tmp_path / f"mask{kind}", values, own), window=WINDOW)["dice"] == 1
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(mask), tmp_path / f"drawn{kind}")
    assert scores(save(tmp_path / "image.png", 255 * mask), tmp_path / f"drawn{kind}")["dice"] == 1


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", [".jpg", ".png", ".tif", ".webp"])
def test_masks_of_turned_pictures(kind, orientation, tmp_path):
    for sides in [(16, 16), (16, 24)]:
        stored = shape_on(sides, np.random.default_rng(orientation))
        image = (
            save(tmp_path / f"image{kind}", 255 * stored, orientation, quality=100, lossless=True)
            if kind != ".tif"
            else save(tmp_path / "image.tif", 255 * stored, orientation)
        )
        assert scores(image, save(tmp_path / "tagged.png", stored, orientation))["dice"] == 1
        for basis, mask in {"stored": stored, "upright": upright(stored, orientation)}.items():
            truth = save(tmp_path / "mask.png", mask)
            assert scores(image, truth, annotated_on=basis)["dice"] == 1
            if orientation == 1 or (orientation > 4 and sides[0] != sides[1]):
                assert scores(image, truth)["dice"] == 1
            else:
                with pytest.raises(InputError, match=r"EXIF turn.*--annotated-on"):
                    scores(image, truth)


@pytest.mark.parametrize("basis", ["stored", "upright"])
def test_other_masks_settle_one_that_fits_either_way(basis, tmp_path):
    stored = shape_on((16, 24), np.random.default_rng(0))
    images = [save(tmp_path / f"{turn}.png", 255 * stored, turn) for turn in (3, 6)]
    masks = [save(tmp_path / f"m{turn}.png", stored if basis == "stored" else upright(stored, turn)) for turn in (3, 6)]
    assert scores(images, masks)["dice"] == 1


def box_of(mask):
    rows, columns = np.nonzero(mask)
    return [int(columns.min()), int(rows.min()), int(columns.max()) + 1, int(rows.max()) + 1]


def find_bright(images):
    boxes = [torch.tensor([box_of(image[0].cpu().numpy() > 0.5)]).float() for image in images]
    return [{"boxes": own, "labels": torch.zeros(1).long(), "scores": torch.ones(1)} for own in boxes]


def detector(images):
    return find_bright(images + (images.amax((1, 2, 3), keepdim=True) <= 0.5))


def write_boxes(folder, kind, box, shape):
    (x1, y1, x2, y2), (height, width) = box, shape
    folder.mkdir(exist_ok=True)
    if kind == "coco":
        content = {
            "images": [{"id": 1, "file_name": "a.jpg", "width": width, "height": height}],
            "annotations": [{"image_id": 1, "category_id": 0, "bbox": [x1, y1, x2 - x1, y2 - y1]}],
        }
        (folder / "a.json").write_text(json.dumps(content))
    elif kind == "voc":
        corners = "".join(f"<{tag}>{at}</{tag}>" for tag, at in zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True))
        size = f"<size><width>{width}</width><height>{height}</height></size>"
        thing = f"<object><name>thing</name><bndbox>{corners}</bndbox></object>"
        (folder / "a.xml").write_text(f"<annotation>{size}{thing}</annotation>")
    else:
        shares = (x1 + x2) / 2 / width, (y1 + y2) / 2 / height, (x2 - x1) / width, (y2 - y1) / height
        (folder / "a.txt").write_text("0 {} {} {} {}".format(*shares))
    return folder


def ap(images, annotations, **options):
    model = Model(detector, task="detection", classes="thing")
    return Engine("cpu").evaluate(model, Data(images, annotations=annotations, **options)).metrics["ap"]


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["coco", "voc", "yolo"])
def test_boxes_of_turned_pictures(kind, orientation, tmp_path):
    stored = np.zeros((32, 48), np.uint8)
    stored[8:16, 8:24] = 255
    images, shown = (
        save(tmp_path / "images/a.jpg", stored, orientation, quality=100).parent,
        upright(stored, orientation),
    )
    found = write_boxes(tmp_path / "found", "yolo", box_of(shown), shown.shape)
    for basis, mask in {"stored": stored, "upright": shown}.items():
        truth = write_boxes(tmp_path / basis, kind, box_of(mask), mask.shape)
        assert ap(images, truth, annotated_on=basis) == pytest.approx(1)
        if orientation == 1 or (basis == "upright" if kind == "yolo" else orientation > 4):
            assert ap(images, truth) == pytest.approx(1)
            saved = Engine().detections(
                truth, found, images=images, prediction_classes=["thing"] if kind == "voc" else None
            )
            assert saved.metrics["iou"] == pytest.approx(1)
        elif kind != "yolo":
            with pytest.raises(InputError, match=r"EXIF turn.*--annotated-on"):
                ap(images, truth)


def test_boxes_for_a_copy_of_another_size(tmp_path):
    stored = np.zeros((32, 48), np.uint8)
    stored[8:16, 8:24] = 255
    images = save(tmp_path / "images/a.jpg", stored, quality=100).parent
    truth = write_boxes(tmp_path / "truth", "coco", [2 * at for at in box_of(stored)], (64, 96))
    with pytest.raises(InputError, match="for 96 x 64 pixels, but it has 48 x 32"):
        ap(images, truth)
    assert ap(images, truth, annotated_on="stated") == pytest.approx(1)


def shifted(x):
    return bright(x).roll(2, 4)


def test_spacing_when_a_header_disagrees_with_itself(tmp_path):
    mask, spaced = np.zeros((8, 8, 12), np.uint8), np.diag([1.5, 1.5, 10.0, 1.0])
    mask[2:6, 2:6, 3:7] = 1

    def hd95(sform, **options):
        image = nibabel.Nifti1Image(mask, None)
        image.header.set_qform(spaced, code=1)
        image.header.set_sform(sform, code=2)
        nibabel.save(image, tmp_path / "a.nii")
        return scores(tmp_path / "a.nii", tmp_path / "a.nii", shifted, **options)["hd95"]

    assert hd95(spaced) == hd95(np.eye(4)) == hd95(np.diag([2.0, 2, 2, 1]), spacing=(1.5, 1.5, 10)) == 20
    with pytest.raises(InputError, match="two spacings"):
        hd95(np.diag([2.0, 2, 2, 1]))


@pytest.mark.parametrize("degrees", [0, 25])
def test_distances_in_a_tilted_series(degrees, tmp_path):
    mask, tilt = np.zeros((8, 9, 9), np.uint8), np.radians(degrees)
    mask[2, 4, 4] = 1
    affine = LPS @ np.array([[0, 0, 1, 0], [0, np.cos(tilt), 0, 0], [5, -np.sin(tilt), 0, 0], [0, 0, 0, 1]])
    series = write_slices(tmp_path / "ct", 800 * mask.astype(np.int16) - 400, affine)
    truth = write_nifti(tmp_path / "mask.nii", np.roll(mask, (4, 2), (0, 1)), affine)
    expected = np.linalg.norm(affine[:3, :3] @ [4, 2, 0])
    assert scores(series, truth, window=WINDOW)["hd95"] == pytest.approx(expected, rel=1e-4)
