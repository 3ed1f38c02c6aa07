import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch.utils import data as torch_data
from torchvision.datasets import ImageFolder

from assay import Data, Engine, InputError, Model
from tests import toys

MODEL = Model(toys.Brightest(), classes=toys.NAMES)


def outcome(data, model=MODEL):
    samples = Engine().evaluate(model, data).samples
    return list(zip(samples["label"], samples["prediction"], strict=True))


def test_every_form_of_the_same_data_gives_the_same_outcome(tmp_path):
    paths, labels = toys.write_folder(tmp_path, names=["0", "1", "2"])
    pixels, targets = toys.images(12)
    table = pd.DataFrame({"path": paths, "label": labels})
    table.to_parquet(tmp_path / "list.parquet")
    pairs = torch_data.TensorDataset(pixels, targets)
    forms = [
        tmp_path,
        tmp_path / "list.parquet",
        Data(table, root=tmp_path),
        (pixels.numpy(), targets.numpy()[:, None]),
        (pixels.double() / 255, labels),
        (list(pixels), labels),
        pairs,
        ImageFolder(tmp_path),
        [{"image": image, "label": toys.NAMES[label]} for image, label in pairs],
        torch_data.DataLoader(pairs, 5, shuffle=True, num_workers=1),
        torch_data.DataLoader(
            range(12), collate_fn=lambda rows: {"pixel_values": pixels[rows], "labels": targets[rows]}
        ),
    ]
    expected = sorted(zip(labels, toys.Brightest().eval()(pixels / 255).argmax(1).tolist(), strict=True))
    for form in forms:
        assert sorted(outcome(form)) == expected


def test_a_sampler_that_picks_a_subset_is_honoured():
    pairs = torch_data.TensorDataset(*toys.images())
    loader = torch_data.DataLoader(pairs, 2, sampler=torch_data.SubsetRandomSampler([9, 4, 20]))
    assert Engine().evaluate(MODEL, loader).samples["id"].tolist() == [4, 9, 20]
    with pytest.raises(InputError, match="own sampling"):
        outcome(torch_data.DataLoader(pairs, sampler=iter([1])))


def test_numbered_folders_are_numbers_even_with_gaps(tmp_path):
    toys.write_folder(tmp_path, names=["10", "2", "0"], count=3)
    model = lambda x: torch.linspace(-3, 3, 11).expand(len(x), 11)  # noqa: E731
    assert sorted(label for label, _ in outcome(tmp_path, model)) == [0, 2, 10]
    text_order = sorted(map(str, range(11)))
    assert sorted(label for label, _ in outcome(tmp_path, Model(model, classes=text_order))) == [0, 2, 3]


def test_litter_is_ignored_and_other_files_are_noted(tmp_path):
    toys.write_folder(tmp_path, suffix=".PNG")
    for name in (".DS_Store", "red/._001.png", "__MACOSX/red/a.png", "red/.ipynb_checkpoints/a.png", "red/photo.heic"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("litter")
    result = Engine().evaluate(MODEL, tmp_path)
    assert result.settings["samples"] == 12 and any(".heic" in note for note in result.notes)


def test_splits_must_be_chosen(shared):
    model = Model(lambda x: 9 * x.mean((2, 3)), classes=["benign", "malignant", "normal"], size=8)
    for source in (shared / "ct_lung", shared / "ct_lung/labels.csv"):
        with pytest.raises(InputError, match="--split"):
            outcome(source, model)
        assert len(outcome(Data(source, split="test"), model)) == len(list(shared.glob("ct_lung/test/*/*")))
        assert len(outcome(Data(source, split="all"), model)) == 476


SAVED_AS = {
    "excel": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "old mac": lambda text: text.replace("\n", "\r"),
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "spaces": lambda text: text.replace(",", " , "),
    "capitals": lambda text: text.replace("path,label", "File Name,LABEL").replace(",red", ",Red"),
    "title": lambda text: "Labels, by path and class\nPath\n\n" + text,
    "empty rows": lambda text: text.replace("\n", "\n,,\n\n"),
    "windows paths": lambda text: text.replace("/", "\\"),
    "trailing separator": lambda text: text.replace("\n", ",\n"),
    "quoted": lambda text: "\n".join('"' + line.replace(",", '","') + '"' for line in text.splitlines()),
}


@pytest.mark.parametrize("way", SAVED_AS)
def test_tables_as_people_save_them(tmp_path, way):
    paths, _ = toys.write_folder(tmp_path)
    text = "path,label,group\n" + "".join(
        f"{path},{path.split('/')[0]},{'0' * (at % 3)}7\n" for at, path in enumerate(paths)
    )
    results = []
    for content in (text, SAVED_AS[way](text)):
        (tmp_path / "list.csv").write_bytes(content.encode())
        results.append(Engine().sweep(MODEL, tmp_path / "list.csv", {"gaussian_noise": [0.3]}))
    pd.testing.assert_frame_equal(results[1].samples, results[0].samples)
    assert results[1].settings["groups"] == 3


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"path,label\n", "no images"),
        (b"name,label\nred/000.png,0\n", "--column path=NAME"),
        (b"path,class,target\nred/000.png,0,1\n", "could each be the label"),
        (b"path,label\nred/000.png,0\ngreen/001.png,\n", "no label in row 3"),
        (b"path,label,group\nred/000.png,0,#N/A\n", "no group in row 2"),
        (b"path,label\nred/000.png,0\n./red/000.png,0\n", "more than once"),
        (b"path,label\nred/000.png,0\nred/nine.png,0\n", "red/nine.png"),
        (b"path,label\nred/000.png,a,b\n", "line 2"),
        (b"path,label\nred/000.png,gren\n", "Did you mean 'green'"),
        (b"path,label\nred/000.png,r\xf6d\n", "röd"),
    ],
)
def test_tables_that_are_wrong_or_ambiguous(tmp_path, content, message):
    toys.write_folder(tmp_path)
    (tmp_path / "list.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        outcome(tmp_path / "list.csv")


def test_folders_that_are_wrong_or_ambiguous(tmp_path):
    paths, _ = toys.write_folder(tmp_path)
    with pytest.raises(InputError, match="does not apply"):
        outcome(Data(tmp_path, mean=0.5, std=0.5))
    shutil.copy(tmp_path / paths[0], tmp_path / "stray.png")
    with pytest.raises(InputError, match=r"stray\.png"):
        outcome(tmp_path)


def test_mixed_sizes_are_all_scored_at_their_own_size(tmp_path):
    sizes = [(8 + at % 5, 9 + at % 2) for at in range(40)]
    for at, size in enumerate(sizes):
        Image.new("L" if at % 7 == 0 else "RGB", size[::-1]).save(tmp_path / f"{at:02}.png")
    for loader in ("pillow", "dali"):
        result = Engine(batch_size=3, loader=loader).evaluate(
            lambda x: x.new_tensor(x.shape[2:]).expand(len(x), 2), tmp_path
        )
        np.testing.assert_array_equal(np.stack(result.samples["scores"]), sizes)
