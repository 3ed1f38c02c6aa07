"""An IterableDataset is read once, and gives what a Dataset of the same samples gives."""

import itertools
import types

import pandas as pd
import pytest
import torch
import webdataset
from torch.utils.data import DataLoader

from assay import Data, Engine, InputError, Model
from assay.data.sources import streams
from tests import rank_jobs, ranks, shards, toys
from tests.shards import Stream

IMAGES, LABELS = toys.images(11)
ITEMS = list(zip(IMAGES, LABELS, strict=True))


def samples(data, model=None):
    return Engine().sweep(model or toys.Brightest(), data, {"gaussian_noise": [0.2]}).samples


def test_samples_batches_and_loaders_are_read_in_one_pass_with_no_tail_dropped():
    def collate(items):
        return {"image": torch.stack([own["x"] for own in items]), "label": [own["y"] for own in items]}

    expected = samples((IMAGES, LABELS))
    for data in (
        Stream(ITEMS),
        Stream(zip(IMAGES.split(4), LABELS.split(4), strict=True)),
        DataLoader(Stream(ITEMS), 4, drop_last=True),
        DataLoader(Stream(zip(IMAGES.split(5), LABELS.split(5), strict=True)), None),
        DataLoader(Stream({"x": x, "y": y} for x, y in ITEMS), 4, collate_fn=collate, drop_last=True),
    ):
        pd.testing.assert_frame_equal(samples(data), expected)


def test_webdatasets_own_pipeline_gives_the_files_scores(tmp_path):
    paths, labels = toys.write_folder(tmp_path / "files", "012")
    pattern = shards.write_webdataset(tmp_path / "tar", shards.samples_of(tmp_path / "files", paths, cls=labels))
    stream = webdataset.WebDataset(pattern, shardshuffle=False).decode("pil").to_tuple("png", "cls")
    got, expected = (Engine().evaluate(toys.Brightest(), data).samples.drop(columns="id") for data in (stream, pattern))
    pd.testing.assert_frame_equal(got, expected)


@pytest.mark.slow
def test_masks_volumes_and_boxes_come_through():
    (images, masks), segmenter = toys.blobs(5), Model(toys.bright_pixels, task="segmentation")
    boxes = [
        {"boxes": torch.tensor(own["boxes"]), "labels": torch.tensor([0])}
        for own in rank_jobs.box_of_bright_pixels(masks[:, None].float())
    ]
    for model, pixels, labels in (
        (segmenter, images, masks),
        (segmenter, images.unflatten(3, (4, 6)), masks.unflatten(2, (4, 6))),
        (Model(rank_jobs.box_of_bright_pixels, task="detection"), images, boxes),
    ):
        items = list(zip(pixels, labels, strict=True))
        pd.testing.assert_frame_equal(samples(Stream(items), model), samples(items, model))


def test_a_run_folder_knows_its_stream_even_if_that_shuffles(tmp_path):
    def run(items):
        shuffled = (items[at] for _ in "1" for at in torch.randperm(11))
        return Engine().evaluate(model, Data(Stream(shuffled), groups=range(11)), out=tmp_path / "run")

    model, state = toys.Brightest(), torch.get_rng_state()
    first = run(ITEMS)
    assert torch.equal(state, torch.get_rng_state())
    torch.rand(1)
    assert run(ITEMS).settings == first.settings
    with pytest.raises(InputError, match="data"):
        run([(255 - IMAGES[0], LABELS[0]), *ITEMS[1:]])


def test_streams_that_never_end_or_repeat_themselves_say_so(monkeypatch):
    monkeypatch.setattr(streams, "_ENDLESS_AFTER", 50)
    with pytest.raises(InputError, match=r"again and again.*with_epoch"):
        samples(Stream(itertools.cycle(ITEMS)))
    with pytest.raises(InputError, match="2 workers gave all of Stream"):
        samples(DataLoader(Stream(ITEMS), 4, num_workers=2))
    assert "repeated earlier samples 2 times" in str(
        Engine().evaluate(toys.Brightest(), Stream(ITEMS + ITEMS[:2])).notes
    )
    monkeypatch.setattr("shutil.disk_usage", lambda _: types.SimpleNamespace(free=100_000))
    with pytest.raises(InputError, match=r"half of the free space.*TMPDIR"):
        samples(Stream((torch.rand(3, 20, 20), 0) for _ in itertools.count()))


@pytest.mark.slow
def test_ranks_share_a_whole_stream_and_refuse_a_split_one():
    expected = Engine().evaluate(toys.Brightest(), toys.images(12)).samples
    for got in ranks.results(2, shards.evaluate_stream, False):
        pd.testing.assert_frame_equal(got, expected, atol=1e-6)
    assert all(
        "give every rank the whole stream" in str(own)
        for own in ranks.Ranks(2, shards.evaluate_stream, True).outcomes()
    )
