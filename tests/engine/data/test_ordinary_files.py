"""Data as people save it gives the clean file's result, or an error that names the cause."""

import io
import json
import os
import unicodedata
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pydicom
import pytest
import torch
from PIL import Image
from pydicom.encaps import encapsulate

from assay import Data, Engine, InputError, Model
from tests import toys
from tests.scans import write_dicom

NAMES = ["rosé", "grün", "crème brûlée"]


def predictions(data, model=None):
    result = Engine().evaluate(model or Model(toys.Brightest(), classes=NAMES), data)
    return result.samples[["label", "prediction"]].to_numpy().tolist()


@pytest.fixture
def listed(tmp_path):
    paths, labels = toys.write_folder(tmp_path, NAMES)
    table = pd.DataFrame({"path": paths, "label": [NAMES[label] for label in labels]})
    return table, predictions(Data(table, root=tmp_path))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
def test_encodings_and_lists_without_a_header(encoding, listed, tmp_path):
    table, expected = listed
    for header, separator in [(True, ";"), (True, "\t"), (False, ","), (False, "\t")]:
        table.to_csv(tmp_path / "t.csv", index=False, header=header, sep=separator, encoding=encoding)
        assert predictions(tmp_path / "t.csv") == expected
    (tmp_path / "val.txt").write_text("".join(f"{row.path} {row.label}\r\n" for row in table.itertuples()), encoding)
    assert predictions(tmp_path / "val.txt") == expected


def test_accents_as_macos_spells_them(listed, tmp_path):
    assert predictions(Data(listed[0].map(partial(unicodedata.normalize, "NFD")), root=tmp_path)) == listed[1]


def test_workbooks(listed, tmp_path):
    table, expected = listed
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame({"about": ["a study"]}).to_excel(book, sheet_name="notes")
        numbered = table.assign(label=table["label"].map(NAMES.index).astype(float))
        numbered.to_excel(book, sheet_name="cases", startrow=2, startcol=1, index=False)
    assert predictions(tmp_path / "t.xlsx") == expected
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        for name in ("train", "test"):
            table.to_excel(book, sheet_name=name, index=False)
    with pytest.raises(InputError, match="sheets train, test"):
        predictions(tmp_path / "t.xlsx")
    (tmp_path / "t.xlsx").write_text("path,label")
    with pytest.raises(InputError, match="not an Excel workbook"):
        predictions(tmp_path / "t.xlsx")


@pytest.mark.parametrize("order", [["path", "label", "remark"], ["remark", "path", "label"]])
def test_quotes(order, listed, tmp_path):
    table, expected = listed

    def saved(remarks):
        rows = table.assign(remark=[remarks.get(row, "x") for row in table.index])[order]
        (tmp_path / "t.csv").write_text("".join(",".join(row) + "\n" for row in [order, *rows.to_numpy()]))
        return tmp_path / "t.csv"

    assert predictions(saved({1: '"two\nlines, with, commas"', 2: '3" wide'})) == expected
    for remarks in ({1: '"12 mm'}, {1: '"12 mm', 4: '3"'}):
        with pytest.raises(InputError, match="line 3: a quote opens"):
            predictions(saved(remarks))


def test_a_table_with_no_known_label_column_asks(listed, tmp_path):
    table, expected = listed
    table = table.rename(columns={"label": "diagnosis"})
    with pytest.raises(InputError, match=r"Which column.*diagnosis.*--unlabelled"):
        Engine().sweep(toys.Brightest(), Data(table, root=tmp_path))
    assert predictions(Data(table, root=tmp_path, columns={"label": "diagnosis"})) == expected
    assert (
        Engine().sweep(toys.Brightest(), Data(table, root=tmp_path, unlabelled=True)).settings["metric"] == "agreement"
    )


def test_blank_cells_of_multi_label_tables(listed, tmp_path):
    truth = np.eye(3)[[NAMES.index(name) for name in listed[0]["label"]]]
    truth[0], truth[1, 2] = 0, 1
    model = Model(toys.Brightest(), task="multilabel", classes=NAMES)

    def labels(cells, **options):
        data = Data(pd.DataFrame({"path": listed[0]["path"], **cells}), root=tmp_path, **options)
        return np.stack(Engine().evaluate(model, data).samples["label"])

    ticks = dict(zip(NAMES, np.where(truth, "1", "").T, strict=True))
    assert (labels(ticks, columns={"label": NAMES}) == truth).all()
    assert (labels({"label": ["|".join(np.array(NAMES)[row > 0]) for row in truth]}) == truth).all()
    ticks[NAMES[0]][1] = "0"
    with pytest.raises(InputError, match="--blank"):
        labels(ticks, columns={"label": NAMES})
    assert labels(ticks, columns={"label": NAMES}, blank=-1)[:2].tolist() == [[-1, -1, -1], [0, 1, 1]]


def test_parquet_that_holds_its_images(listed, tmp_path):
    table, expected = listed
    images = [{"bytes": (tmp_path / path).read_bytes(), "path": None} for path in table["path"]]
    about = {"info": {"features": {"label": {"names": sorted(NAMES), "_type": "ClassLabel"}}}}
    held = pa.table({"image": images, "label": table["label"].map(sorted(NAMES).index)})
    pq.write_table(held.replace_schema_metadata({"huggingface": json.dumps(about)}), tmp_path / "t.parquet")
    assert predictions(tmp_path / "t.parquet") == expected


def test_numpy_files(tmp_path):
    pixels, labels = toys.images()
    last, expected = pixels.permute(0, 2, 3, 1).numpy(), predictions((pixels, labels))
    np.savez(tmp_path / "plain.npz", last, labels)
    np.savez_compressed(tmp_path / "med.npz", train_images=last[:2], test_images=last, test_labels=labels[:, None])
    np.savez(tmp_path / "keras.npz", x_train=last[:2], x_test=pixels, y_test=labels)
    np.save(tmp_path / "last.npy", last)
    assert predictions(tmp_path / "plain.npz") == expected
    for name in ("med.npz", "keras.npz"):
        assert predictions(Data(tmp_path / name, split="test")) == expected
        with pytest.raises(InputError, match="splits train, test"):
            predictions(tmp_path / name)
    other = toys.images(seed=1)[0]
    fids = [
        Engine().fid(other, given, network=toys.Brightest()).metrics["fid"]
        for given in (pixels, tmp_path / "plain.npz", tmp_path / "last.npy")
    ]
    assert fids[0] > 0 and fids == pytest.approx([fids[0]] * 3)


def test_file_names_that_are_not_utf8(tmp_path):
    paths, _ = toys.write_folder(tmp_path / "val", NAMES)
    expected = sorted(predictions(tmp_path / "val"))
    (tmp_path / "val" / paths[0]).rename(tmp_path / "val" / NAMES[0] / os.fsdecode(b"caf\xe9.png"))
    result = Engine().sweep(Model(toys.Brightest(), classes=NAMES), tmp_path / "val", "fog", out=tmp_path / "run")
    assert f"{NAMES[0]}/caf\\xe9.png" in set(result.samples["id"]) and sorted(predictions(tmp_path / "val")) == expected
    Engine().perturb_data(tmp_path / "val", tmp_path / "copy", {"occlusion": [0]})
    assert sorted(predictions(tmp_path / "copy/occlusion/1/labels.csv")) == expected


RAMP = np.arange(256, dtype=np.uint16).reshape(16, 16) * 5


def read(path, side=16, **options):
    return Engine("cpu").read(Data(path, **options), side)[0]


def test_dicom_without_a_meta_header_and_htj2k(tmp_path):
    import imagecodecs

    expected = read(write_dicom(tmp_path / "plain.dcm", RAMP), window="lung")
    for implicit in (True, False):
        bare, content = pydicom.Dataset(pydicom.dcmread(tmp_path / "plain.dcm")), io.BytesIO()
        pydicom.dcmwrite(content, bare, implicit_vr=implicit, little_endian=True)
        assert b"DICM" not in content.getvalue()
        (tmp_path / "bare").mkdir(exist_ok=True)
        (tmp_path / "bare/IM0001").write_bytes(content.getvalue())
        assert torch.equal(read(tmp_path / "bare", window="lung"), expected)
    packed = pydicom.dcmread(tmp_path / "plain.dcm")
    packed.PixelData = encapsulate([bytes(imagecodecs.htj2k_encode(RAMP, reversible=True))])
    packed.file_meta.TransferSyntaxUID, packed["PixelData"].VR = pydicom.uid.HTJ2KLossless, "OB"
    packed.save_as(tmp_path / "packed.dcm")
    assert torch.equal(read(tmp_path / "packed.dcm", window="lung"), expected)


@pytest.mark.parametrize("declared", [True, False])
def test_padding_is_no_part_of_a_window(declared, tmp_path):
    stored = RAMP.astype(np.int16)
    stored[:2] = -2000
    dataset = pydicom.dcmread(write_dicom(tmp_path / "a.dcm", stored))
    if declared:
        dataset.add_new("PixelPaddingValue", "SS", -2000)
    dataset.save_as(tmp_path / "a.dcm")
    pixels = read(tmp_path / "a.dcm", window="minmax")[0, 0].numpy()
    np.testing.assert_allclose(pixels[2:].ravel(), np.linspace(0, 1, 224), atol=1e-5)
    assert not pixels[:2].any()


def test_pictures_that_use_part_of_16_bits(tmp_path):
    levels = np.linspace(0, 4095, 256).round().astype(np.uint16).reshape(16, 16)
    Image.fromarray(levels).save(tmp_path / "twelve.png")
    Image.fromarray(levels + 32768).save(tmp_path / "shifted.png")
    for data in (tmp_path / "twelve.png", tmp_path / "shifted.png", levels[None, None], [Image.fromarray(levels)]):
        with pytest.raises(InputError, match=r"16 bits.*--bits"):
            Engine().evaluate(toys.Spy(), data)
        if data is not None and "shifted" not in str(data):
            np.testing.assert_allclose(read(data, bits=12)[0, 0], levels / 4095, atol=1e-6)
            np.testing.assert_allclose(read(data, bits=16)[0, 0], levels / 65535, atol=1e-6)
    with pytest.raises(InputError, match="8 bits cannot hold"):
        read(tmp_path / "twelve.png", bits=8)


def always_one_box(images):
    box = {"boxes": torch.tensor([[6.0, 5, 18, 15]]), "labels": torch.zeros(1).long(), "scores": torch.ones(1)}
    return [box] * len(images)


@pytest.mark.parametrize(
    "val", ["[a/images, b/images]", "all.txt", "[a/images, lists/b.txt]", "../all.txt", "[a/images, all.txt]"]
)
def test_every_form_of_split_in_data_yaml(val, tmp_path):
    for part, names in {"a": ["1", "background"], "b": ["1", "2"], "unused": ["1"]}.items():
        for folder in ("images", "labels"):
            (tmp_path / part / folder).mkdir(parents=True)
        for name in names:
            Image.new("RGB", (24, 20)).save(tmp_path / part / f"images/{name}.png")
            if name != "background":
                (tmp_path / part / f"labels/{name}.txt").write_text("0 0.5 0.5 0.5 0.5\n")
    (tmp_path / "lists").mkdir()
    (tmp_path / "lists/b.txt").write_text(f"./b/images/1.png\r\n{tmp_path}/b/images/2.png\r\n\r\n")
    (tmp_path / "all.txt").write_text("./a/images/1.png\na/images/background.png\nb\\images\\1.png\nb/images/2.png\n")
    (tmp_path / "data.yaml").write_text(f"train: unused/images\nval: {val}\nnames: thing\n")
    result = Engine().evaluate(Model(always_one_box, task="detection"), Data(tmp_path / "data.yaml", split="val"))
    assert [result.metrics[name] for name in ("truths", "matched", "false_alarms")] == [3, 3, 1]


def test_a_class_list_of_one_name(tmp_path, cli):
    for side, line in {"truth": "lesion 1 1 9 9", "found": "0 1 1 9 9 0.9"}.items():
        (tmp_path / side).mkdir()
        (tmp_path / side / "a.txt").write_text(line, "utf-16")
    formats = "--truth-format", "xyxy", "--prediction-format", "xyxy", "--confidence", "last"
    code, out, _ = cli(
        "detections", tmp_path / "truth", tmp_path / "found", *formats, "--prediction-classes", "lesion", "--json"
    )
    assert code == 0 and json.loads(out)["ap"] == pytest.approx(1)
