"""Shards give what the same files give."""

import io
import shutil
import subprocess
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import assay
from assay import Data, Engine, InputError, Model
from assay.core.errors import DataChanged
from assay.data.headers import Unreadable
from assay.data.shards.parquet import index_parquet
from assay.data.shards.tar import members
from assay.data.sources.registry import open_source
from assay.runner.ranks import Ranks
from tests import rank_jobs, ranks, shards, toys
from tests.conftest import slow
from tests.engine.data.test_privacy import MARK, leaks, light, write_study
from tests.scans import write_nifti

KINDS = ("webdataset", "tar", "parquet")


def written(kind, folder, root, paths, labels, **options):
    if kind == "parquet":
        return shards.write_parquet(folder, {"image": shards.images_of(root, paths), "label": labels}, **options)
    write = shards.write_tar if kind == "tar" else shards.write_webdataset
    return write(folder, shards.samples_of(root, paths, cls=labels), **options)


def toy_sets(root, count=12):
    paths, labels = zip(*sorted(zip(*toys.write_folder(root / "files", "012", count), strict=True)), strict=True)
    return {"files": root / "files"} | {
        kind: written(kind, root / kind, root / "files", paths, labels) for kind in KINDS
    }


@pytest.fixture
def sets(tmp_path):
    return toy_sets(tmp_path)


def ids(data, **options):
    return open_source(Data(data, **options)).ids.tolist()


def assert_same(got, expected):
    pd.testing.assert_frame_equal(got.samples, expected.samples, check_exact=True)
    pd.testing.assert_frame_equal(got.table, expected.table, check_exact=True)


@pytest.mark.parametrize("loader", ["pillow", "dali"])
def test_real_photos_give_the_pixels_of_their_files_through_the_same_decoder(loader, shared, tmp_path):
    table, engine = pd.read_csv(shared / "photos/labels.csv").head(9), Engine(loader=loader, batch_size=4)
    expected, labels = engine.read(Data(table, root=shared / "photos"), 50)
    assert torch.equal(expected, Engine(loader="pillow").read(Data(table, root=shared / "photos"), 50)[0]) == (
        loader == "pillow"
    )
    for kind in KINDS:
        data = written(kind, tmp_path / kind, shared / "photos", list(table["path"]), table["label"].tolist())
        pixels, own = engine.read(data, 50)
        assert torch.equal(pixels, expected) and own == labels


@pytest.mark.slow
def test_a_real_model_gives_the_predictions_of_the_files(shared, tmp_path):
    table, model = pd.read_csv(shared / "photos/labels.csv").head(64), "timm:mobilenetv3_small_100.lamb_in1k"
    expected = Engine().evaluate(model, Data(table, root=shared / "photos"))
    assert expected.metrics["accuracy"] > 0.5
    for kind in KINDS:
        data = written(kind, tmp_path / kind, shared / "photos", list(table["path"]), table["label"].tolist())
        assert_same(Engine().evaluate(model, data), expected)


@pytest.mark.parametrize("kind", ["webdataset", slow("tar"), "parquet"])
def test_every_job_gives_what_the_files_give(kind, sets, tmp_path):
    engine, model, both = Engine(batch_size=5), toys.Brightest(), (sets[kind], sets["files"])
    assert_same(*(engine.sweep(model, data, "gaussian_noise") for data in both))
    models = {"a": model, "b": Model(model, size=4)}
    pd.testing.assert_frame_equal(*(engine.compare(models, data).samples for data in both))
    assert engine.fid(*both, network=Model(model, size=8)).metrics["fid"] == pytest.approx(0, abs=1e-6)
    copies = []
    for number, data in enumerate(both):
        engine.perturb_data(data, out := tmp_path / f"copy-{number}", {"gaussian_noise": [0.1]})
        copies.append({file.relative_to(out): file.read_bytes() for file in out.glob("gaussian_noise/**/*.*")})
    assert copies[0] == copies[1] and len(copies[0]) == 13


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_profiles_plans_and_commands_take_shards(kind, sets, tmp_path, cli):
    assert Engine().profile(toys.Brightest(), sets[kind], "occlusion").settings["samples"] == 12
    spec = f"{toys.__file__}:build"
    assert cli("evaluate", spec, sets[kind], "--out", tmp_path / "run")[0] == 0
    expected = Engine().evaluate(spec, sets["files"]).metrics["accuracy"]
    assert assay.load(tmp_path / "run").metrics["accuracy"] == expected
    data = Path(sets[kind]).relative_to(tmp_path)
    (tmp_path / "plan.toml").write_text(f"perturbations = 'occlusion'\n[models]\na = '{spec}'\n[data]\nb = '{data}'\n")
    Engine().run(tmp_path / "plan.toml", tmp_path / "plan")
    assert assay.load(next((tmp_path / "plan").glob("**/samples.parquet")).parent).table["value"][0] == expected


@pytest.mark.parametrize("count", [slow(1), slow(2), 3])
def test_ranks_share_the_samples_out_and_give_the_files_predictions(count, tmp_path):
    sets = toy_sets(tmp_path, 17)
    expected = Engine(batch_size=1).evaluate(toys.Brightest(), sets["files"]).samples
    by_rank = ranks.results(count, shards.evaluate_each, [sets[kind] for kind in KINDS])
    for of_kind in zip(*by_rank, strict=True):
        for samples, seen in of_kind:
            pd.testing.assert_frame_equal(samples, expected, check_exact=True)
            assert seen in (17 // count, -(-17 // count))


@pytest.mark.parametrize(("kind", "before", "after"), [("webdataset", 1, 1), slow("parquet", 2, 3), slow("tar", 3, 2)])
def test_a_killed_run_carries_on(kind, before, after, tmp_path):
    sets, out = toy_sets(tmp_path, 30), tmp_path / "run"
    assert None in ranks.Ranks(before, shards.evaluate_each, [sets[kind]], out, 7).outcomes()
    samples, seen = zip(*(own[0] for own in ranks.results(after, shards.evaluate_each, [sets[kind]], out)), strict=True)
    expected = Engine(batch_size=1).evaluate(toys.Brightest(), sets["files"]).samples
    pd.testing.assert_frame_equal(samples[0], expected, check_exact=True)
    assert 0 < sum(seen) <= 25


def test_braces_globs_lists_and_folders_name_the_same_shards(sets, tmp_path):
    folder, expected = tmp_path / "webdataset", ids(sets["files"])
    for data in (
        folder,
        f"{folder}/val-*.tar",
        sorted(folder.iterdir()),
        [f"{folder}/val-{{000,001}}.tar", folder / "val-002.tar"],
    ):
        assert ids(data) == expected
    assert ids(tmp_path / "parquet") == expected and ids(folder / "val-001.tar") == expected[4:8]
    (tmp_path / "joined.tar").write_bytes(b"".join(map(Path.read_bytes, sorted(folder.iterdir()))))
    assert ids(tmp_path / "joined.tar") == expected


def test_sets_of_shards_that_would_give_a_wrong_score_are_refused(sets, tmp_path):
    folder = tmp_path / "webdataset"
    with pytest.raises(InputError, match=r"there is no .*val-003\.tar"):
        ids(f"{folder}/val-{{000..003}}.tar")
    with pytest.raises(InputError, match=r"val-000\.tar more than once"):
        ids([folder / "val-000.tar"] * 2)
    with pytest.raises(InputError, match="limit of 100,000 shards"):
        ids(f"{folder}/val-{{0..999999999}}.tar")
    shutil.copy(folder / "val-000.tar", folder / "val-000 (1).tar")
    with pytest.raises(InputError, match=r"\(1\)\.tar .* count twice"):
        ids(folder)
    (folder / "val-000 (1).tar").rename(folder / "train-000.tar")
    with pytest.raises(InputError, match="holds the splits train, val"):
        ids(folder)
    assert ids(folder, split="val") == ids(sets["files"])
    subprocess.run(["gzip", folder / "train-000.tar"], check=True)
    with pytest.raises(InputError, match=r"train-000\.tar\.gz is compressed"):
        ids(folder, split="train")
    (tmp_path / "parquet/test-00001-of-00003.parquet").unlink()
    with pytest.raises(InputError, match="lacks test-00001-of-00003"):
        ids(sets["parquet"])


@pytest.mark.parametrize("name", ["train_val", "train", "test_set", "labels"])
def test_a_column_of_splits_counts_whatever_the_file_is_called(name, tmp_path):
    paths, labels = toys.write_folder(tmp_path / "files")
    columns = {"label": labels, "split": ["train", "val"] * 6}
    pd.DataFrame({"path": paths, **columns}).to_parquet(table := tmp_path / "files" / f"{name}.parquet")
    held = shards.write_parquet(tmp_path / "a", {"image": shards.images_of(table.parent, paths), **columns}, name=name)
    for data in (table, held):
        assert ids(data, split="train") == paths[::2] and ids(data, split="val") == paths[1::2]
        with pytest.raises(InputError, match="holds the splits"):
            ids(data)


def test_shards_that_each_number_their_samples_from_0_keep_them_apart(tmp_path):
    paths, labels = toys.write_folder(tmp_path / "files")
    samples = shards.samples_of(tmp_path / "files", paths, cls=labels)
    data = shards.write_webdataset(
        tmp_path / "shards", [own | {"__key__": str(at % 4)} for at, own in enumerate(samples)]
    )
    assert ids(data) == [f"val-00{at // 4}.tar/{at % 4}.png" for at in range(12)]


@pytest.mark.parametrize("kind", KINDS)
def test_a_cut_off_shard_is_named_or_left_out_whole(kind, sets, tmp_path):
    whole = (shard := sorted((tmp_path / kind).iterdir())[1]).read_bytes()
    used = len(whole.rstrip(b"\0"))
    for content in (b"", whole[: used // 2], whole[:2048], whole[: used - 1], whole[:2048] + bytes(2**21)):
        shard.write_bytes(content)
        with pytest.raises(InputError, match=f"{shard.name}: it is cut off"):
            ids(sets[kind])
    result = Engine().evaluate(toys.Brightest(), Data(sets[kind], skip_unreadable=True))
    assert len(result.samples) == 8 and any(f"{shard.name} was left out" in note for note in result.notes)


_NAMES = st.lists(st.text("abé ü=_", min_size=1, max_size=45), min_size=1, max_size=3).map("/".join)


@given(st.dictionaries(_NAMES, st.binary(max_size=1100), min_size=1, max_size=4), st.sampled_from([0, 1, 2]), st.data())
def test_members_are_those_of_tarfile_and_no_cut_passes(tmp_path_factory, files, layout, data):
    path = tmp_path_factory.getbasetemp() / "members.tar"
    files = {name[:60] if layout == tarfile.USTAR_FORMAT else name: own for name, own in files.items()}
    with tarfile.open(path, "w", format=layout) as archive:
        for name, content in files.items():
            (info := tarfile.TarInfo(name + ".x")).size = len(content)
            archive.addfile(info, io.BytesIO(content))
        end = archive.offset
    with tarfile.open(path) as archive, path.open("rb") as file:
        assert list(members(file)) == [(own.name.encode(), own.offset_data, own.size) for own in archive]
    path.write_bytes(path.read_bytes()[: data.draw(st.integers(0, end // 256)) * 256])
    with path.open("rb") as file, pytest.raises(Unreadable, match="cut off"):
        list(members(file))


@given(st.integers(1, 90), st.lists(st.integers(0, 199), max_size=40, unique=True), st.booleans())
def test_parquet_rows_can_be_read_in_any_order_and_none_is_kept(tmp_path_factory, group, rows, are_expected):
    folder, cells = tmp_path_factory.getbasetemp() / "rows", [b"cell %d" % row for row in range(200)]
    shards.write_parquet(folder, {"image": cells}, group=group)
    contents = index_parquet(sorted(folder.iterdir()), lambda name: None).pictures["image"].contents
    with contents.expecting(np.array(rows * are_expected, np.int64)) as release, ThreadPoolExecutor(3) as pool:
        assert list(pool.map(contents.__getitem__, rows)) == [cells[row] for row in rows]
        release(np.array(rows, np.int64))
        assert not contents._held


def test_a_rank_reads_only_its_own_row_groups(tmp_path, monkeypatch):
    sets, turns = toy_sets(tmp_path, 24), []
    monkeypatch.setattr(Ranks, "share", lambda self, indices, run_length=1: turns.append(run_length) or indices)
    Engine().evaluate(toys.Brightest(), sets["parquet"])
    Engine().fid(sets["parquet"], sets["parquet"], network=Model(toys.Brightest(), size=8))
    assert len(turns) >= 3 and min(turns[:3]) >= 4


def test_a_bad_sample_is_named_with_its_shard(tmp_path):
    paths, labels = toys.write_folder(tmp_path / "files")
    samples, model = shards.samples_of(tmp_path / "files", paths, cls=labels), toys.Brightest()
    samples[5]["png"] = samples[5]["png"][:99]
    del samples[9]["png"]
    data = shards.write_webdataset(tmp_path / "shards", samples)
    with pytest.raises(
        InputError, match=r"(?s)blue/005\.png in .*val-001\.tar.*red/009 in .*val-002\.tar: it is missing"
    ):
        Engine().evaluate(model, data)
    assert Engine().evaluate(model, Data(data, skip_unreadable=True)).tables["skipped"]["id"].tolist() == [
        "blue/005.png",
        "red/009",
    ]
    del samples[6]["cls"]
    with pytest.raises(InputError, match=r"no label in red/006\.png of val-001\.tar"):
        ids(shards.write_webdataset(tmp_path / "shards", samples))


def test_labels_come_from_json_folders_or_class_names_and_are_never_guessed(tmp_path):
    paths, labels = toys.write_folder(root := tmp_path / "files")
    model, names = Model(toys.Brightest(), classes=toys.NAMES), [toys.NAMES[label] for label in labels]
    expected = Engine().evaluate(model, root).samples.set_index("id").sort_index()

    def check(data, **options):
        got = Engine().evaluate(model, Data(data, **options)).samples.set_index("id").sort_index()
        pd.testing.assert_frame_equal(got, expected)

    check(
        shards.write_webdataset(tmp_path / "a", shards.samples_of(root, paths, json=[{"label": own} for own in names]))
    )
    columns = {"img": shards.images_of(root, paths), "colour": [2 - label for label in labels]}
    check(shards.write_parquet(tmp_path / "b", columns, {"colour": shards.class_label(toys.NAMES[::-1])}))
    subprocess.run(["tar", "-cf", tmp_path / "c.tar", "."], cwd=root, check=True)
    odd = shards.write_webdataset(tmp_path / "d", shards.samples_of(root, paths, json=[{"hue": own} for own in names]))
    for data, field in ((tmp_path / "c.tar", "folder"), (odd, "hue")):
        with pytest.raises(InputError, match=f"Which column .* holds the labels: .*{field}"):
            check(data)
        check(data, columns={"label": field})


def test_lists_of_classes_are_multi_label(tmp_path):
    paths, labels = toys.write_folder(root := tmp_path / "files")
    lists, model = (
        [[own, 2][: 1 + (own == 0)] for own in labels],
        Model(toys.Brightest(), task="multilabel", classes=toys.NAMES),
    )
    table = pd.DataFrame({"path": paths, "label": ["|".join(toys.NAMES[at] for at in own) for own in lists]})
    expected = Engine().evaluate(model, Data(table, root=root))
    columns = {"image": shards.images_of(root, paths), "labels": lists}
    assert_same(
        Engine().evaluate(
            model, shards.write_parquet(tmp_path / "a", columns, {"labels": [shards.class_label(toys.NAMES)]})
        ),
        expected,
    )
    hot = [{"labels": [int(at in own) for at in range(3)]} for own in lists]
    assert_same(
        Engine().evaluate(model, shards.write_webdataset(tmp_path / "b", shards.samples_of(root, paths, json=hot))),
        expected,
    )


@pytest.mark.parametrize("suffix", ["png", slow("nii.gz")])
def test_masks_score_as_their_files_do(suffix, tmp_path):
    (images, masks), paths = toys.blobs(6), [f"{at}.{suffix}" for at in range(6)]
    for folder, planes in (("images", images[:, 0]), ("masks", masks)):
        (tmp_path / folder).mkdir()
        for path, plane in zip(paths, planes.numpy(), strict=True):
            if suffix == "png":
                Image.fromarray(plane).save(tmp_path / folder / path)
            else:
                write_nifti(tmp_path / folder / path, plane.reshape(20, 6, 4), np.diag([-1, 2, 3, 1]))
    model, held = Model(toys.bright_pixels, task="segmentation"), shards.images_of(tmp_path / "masks", paths)
    expected = Engine().evaluate(model, tmp_path)
    assert 0.5 < expected.metrics["dice"] < 1
    fields = [{f"seg.{suffix}": [own["bytes"] for own in held]}, {"mask.npy": list(masks.numpy())}][
        : 1 + (suffix == "png")
    ]
    for own in fields:
        data = shards.write_webdataset(tmp_path / "tar", shards.samples_of(tmp_path / "images", paths, **own))
        assert_same(Engine().evaluate(model, data), expected)
    columns = {"image": shards.images_of(tmp_path / "images", paths), "annotation": held}
    assert_same(Engine().evaluate(model, shards.write_parquet(tmp_path / "parquet", columns)), expected)


def test_real_boxes_are_those_of_the_label_files(shared, tmp_path):
    root = shared / "coco_images"
    expected = open_source(Data(root))
    paths, names = expected.ids.tolist(), expected.annotations.classes
    xywh = [
        np.hstack([own["boxes"][:, :2], own["boxes"][:, 2:] - own["boxes"][:, :2]]).tolist() for own in expected.labels
    ]
    objects = [
        {"bbox": own, "category": label["labels"].tolist()} for own, label in zip(xywh, expected.labels, strict=True)
    ]
    coco = [
        {"annotations": [{"bbox": box, "category_id": kind} for box, kind in zip(*own.values(), strict=True)]}
        for own in objects
    ]
    texts = [(root / "labels" / path).with_suffix(".txt").read_text() for path in paths]
    features = {"objects": {"category": {"feature": shards.class_label(names.values()), "_type": "List"}}}
    columns = {"image": shards.images_of(root / "images", paths), "objects": objects}
    for data in (
        Data(shards.write_webdataset(tmp_path / "yolo", shards.samples_of(root / "images", paths, txt=texts))),
        Data(shards.write_tar(tmp_path / "coco", shards.samples_of(root / "images", paths, json=coco))),
        Data(
            shards.write_webdataset(tmp_path / "bare", shards.samples_of(root / "images", paths)),
            annotations=root / "labels",
        ),
        Data(shards.write_parquet(tmp_path / "parquet", columns, features)),
    ):
        source = open_source(data)
        assert source.ids.tolist() == paths and source.task == "detection"
        for got, own in zip(source.labels, expected.labels, strict=True):
            np.testing.assert_allclose(got["boxes"], own["boxes"], atol=1e-3)
            assert got["labels"].tolist() == own["labels"].tolist()
    assert source.annotations.classes == names


def test_a_detector_is_swept_as_on_the_files(tmp_path):
    (images, masks), paths, files = toys.blobs(6), [f"{at}.png" for at in range(6)], tmp_path / "files"
    files.mkdir()
    for path, image, truth in zip(paths, images, rank_jobs.box_of_bright_pixels(masks[:, None].float()), strict=True):
        Image.fromarray(image[0].numpy()).save(files / path)
        box = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>".format(*truth["boxes"][0])
        (files / path).with_suffix(".xml").write_text(
            f"<annotation><object><name>blob</name><bndbox>{box}</bndbox></object></annotation>"
        )
    subprocess.run(["tar", "--sort=name", "-cf", tmp_path / "val.tar", "."], cwd=files, check=True)
    model = Model(rank_jobs.box_of_bright_pixels, task="detection", classes=["blob"])
    got, expected = (Engine().sweep(model, data, {"gaussian_noise": [0.1]}) for data in (tmp_path / "val.tar", files))
    assert_same(got, expected)
    assert expected.table["value"][0] > 0.1


@pytest.mark.parametrize("kind", ["webdataset", "parquet"])
def test_patients_are_found_in_scans_and_named_nowhere(kind, tmp_path):
    table, root = write_study(tmp_path / "files"), tmp_path / MARK
    data = written(kind, root, tmp_path / "files", list(table["path"]), table["label"].tolist(), name=MARK)
    expected = Engine().sweep(
        light, Data(table[["path", "label"]], root=tmp_path / "files", window="lung"), "occlusion"
    )
    result = Engine().sweep(light, Data(data, window="lung"), "occlusion", tmp_path / "run")
    assert_same(result, expected)
    assert result.settings["groups"] == 8 and Engine().names(Data(data))["sample"].tolist() == table["path"].tolist()
    (shard := sorted(root.iterdir())[1]).write_bytes(shard.read_bytes()[:3000])
    with pytest.raises(InputError, match="number 2 of 3: it is cut off") as refusal:
        ids(data)
    Engine().evaluate(light, Data(data, window="lung", skip_unreadable=True), out=tmp_path / "run/short")
    assert MARK not in str(refusal.value) and not leaks(tmp_path / "run")


def test_a_field_of_patients_makes_groups_and_pseudonyms(tmp_path):
    paths, labels = toys.write_folder(root := tmp_path / "files", [f"{MARK}{at}" for at in range(3)], 24)
    table = pd.DataFrame(
        {
            "path": paths,
            "label": labels,
            "patient_id": [f"{MARK}-{at // 2}" for at in range(24)],
            "site": ["a", "b"] * 12,
        }
    )
    expected = Engine().evaluate(toys.Brightest(), Data(table, root=root, by="site"))
    rest = table.drop(columns="path")
    for number, data in enumerate(
        (
            shards.write_webdataset(
                tmp_path / "tar", shards.samples_of(root, paths, json=rest.to_dict("records")), name=MARK
            ),
            shards.write_parquet(
                tmp_path / "parquet", {"image": shards.images_of(root, paths), **rest.to_dict("list")}, name=MARK
            ),
        )
    ):
        assert_same(
            result := Engine().evaluate(toys.Brightest(), Data(data, by="site"), out=tmp_path / f"out/{number}"),
            expected,
        )
        pd.testing.assert_frame_equal(result.tables["strata"], expected.tables["strata"])
        assert result.settings["groups"] == 12
    assert not leaks(tmp_path / "out")


@pytest.mark.parametrize("kind", ["webdataset", "parquet"])
def test_changed_shards_are_noticed_and_touched_ones_are_not(kind, sets, tmp_path):
    first = Engine().evaluate(toys.Brightest(), sets[kind], out=tmp_path / "run")
    (shard := sorted((tmp_path / kind).iterdir())[0]).touch()
    assert Engine().evaluate(toys.Brightest(), sets[kind], out=tmp_path / "run").settings == first.settings
    paths, labels = zip(*sorted(zip(*toys.write_folder(tmp_path / "new", "012", seed=1), strict=True)), strict=True)
    written(kind, tmp_path / "other", tmp_path / "new", paths, labels)

    def overwrites(x):
        if not toys.is_probe():
            shutil.copy(tmp_path / "other" / shard.name, shard)
        return x.mean((2, 3))

    with pytest.raises(DataChanged):
        Engine().evaluate(overwrites, sets[kind])
    with pytest.raises(InputError, match="data"):
        Engine().evaluate(toys.Brightest(), sets[kind], out=tmp_path / "run")


@pytest.mark.slow
def test_opening_takes_memory_in_proportion(tmp_path):
    """A tenth of ImageNet's training set, in a third of the memory that is allowed for all of it."""
    from bench.shards import opening, write_many

    write_many(tmp_path, 128, 1000)
    for kind in ("tar", "parquet"):
        found = opening(f"{tmp_path}/*.{kind}")
        assert found["samples"] == 128_000 and found["megabytes"] < 500 / 3
