import json
import pickle
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
import torch

import assay
from assay import Engine, InputError, Model
from assay.store.lock import lock_folder
from tests import toys


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("job", ["sweep", "evaluate"])
def test_a_result_survives_saving_loading_and_pickling(tmp_path, job):
    result = getattr(Engine(), job)(toys.Brightest(), toys.images())
    assay.load(result.save(tmp_path / "first")).save(tmp_path / "second")
    for other in (assay.load(tmp_path / "second"), pickle.loads(pickle.dumps(result))):
        assert (other.metrics, other.notes, other.settings, str(other)) == (
            result.metrics,
            result.notes,
            result.settings,
            str(result),
        )
        assert other.html() == result.html() == (tmp_path / "second/report.html").read_text()
        for name in result.tables:
            pd.testing.assert_frame_equal(other.tables[name], result.tables[name])
        pd.testing.assert_frame_equal(other.table, result.table)
        pd.testing.assert_frame_equal(other.samples, result.samples)
    names = {path.name for path in (tmp_path / "second").iterdir()}
    assert names == {
        "result.json",
        "table.csv",
        "table.parquet",
        "tables",
        "samples.parquet",
        "outcomes.parquet",
        "pictures.parquet",
        "report.html",
    }
    assert json.loads((tmp_path / "second/result.json").read_text())["format"] == 2


class Interruptible(toys.Brightest):
    """Its state is on the class, where it is no part of the model's hash."""

    calls, stop_at = 0, None

    def forward(self, x):
        Interruptible.calls += not toys.is_probe()
        if self.calls == self.stop_at:
            raise KeyboardInterrupt
        return super().forward(x)


def test_a_stopped_run_carries_on_and_a_finished_one_is_returned(tmp_path):
    model, data = Interruptible(), toys.images()
    Interruptible.stop_at = 16 * 3 + 5
    with pytest.raises(KeyboardInterrupt):
        Engine(batch_size=4, dtype="float32").sweep(model, data, out=tmp_path)
    with pytest.raises(InputError, match="has not finished"):
        assay.load(tmp_path)
    for calls in (16 * 3, 0):
        Interruptible.calls, Interruptible.stop_at = 0, None
        resumed = Engine(batch_size=6, dtype="float32").sweep(model, data, out=tmp_path)
        assert model.calls == calls
    whole = Engine().sweep(model, data)
    pd.testing.assert_frame_equal(resumed.table, whole.table)
    pd.testing.assert_frame_equal(resumed.samples, whole.samples, atol=1e-4)


def test_a_different_run_is_refused_by_name_and_nothing_changes(tmp_path):
    (pixels, labels), other, tweaked = toys.images(), toys.Brightest(), toys.Brightest()
    other.mix.weight.data *= 2
    tweaked.norm.eps = 0.1
    Engine().sweep(toys.Brightest(), (pixels, labels), out=tmp_path)
    before = contents(tmp_path)
    for name, engine, model, data, options in [
        ("weights", Engine(), other, (pixels, labels), {}),
        ("weights", Engine(), tweaked, (pixels, labels), {}),
        ("data", Engine(), toys.Brightest(), (pixels + 1, labels), {}),
        ("data", Engine(), toys.Brightest(), (pixels, labels.flip(0)), {}),
        ("seed", Engine(seed=1), toys.Brightest(), (pixels, labels), {}),
        ("preprocessing", Engine(), Model(toys.Brightest(), size=8), (pixels, labels), {}),
        ("perturbations", Engine(), toys.Brightest(), (pixels, labels), {"perturbations": "occlusion"}),
    ]:
        with pytest.raises(InputError, match=f"differs in {name}\\."):
            engine.sweep(model, data, out=tmp_path, **options)
    assert contents(tmp_path) == before


def test_what_cannot_be_hashed_needs_a_run_id(tmp_path):
    def model(x):
        return 9 * x.mean((2, 3))

    Engine().evaluate(model, toys.images(), out=tmp_path / "a")
    with pytest.raises(InputError, match="run_id"):
        Engine().evaluate(model, toys.images(), out=tmp_path / "a")
    first, again = (Engine().evaluate(model, toys.images(), out=tmp_path / "b", run_id="v1") for _ in range(2))
    assert first.settings == again.settings


def test_other_peoples_files_and_other_processes_are_respected(tmp_path):
    result = Engine().evaluate(toys.Brightest(), toys.images())
    with lock_folder(tmp_path / "busy", result.identity), pytest.raises(InputError, match="Another process"):
        result.save(tmp_path / "busy")
    (tmp_path / "result.json").write_text("[1, 2]")
    with pytest.raises(InputError, match="other files"):
        result.save(tmp_path)
    assert contents(tmp_path) == {tmp_path / "result.json": b"[1, 2]"}


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "result.json").write_text('{"format": 99}')
    with pytest.raises(InputError, match="format 99"):
        assay.load(tmp_path)


class Tags(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.sources, self.text = [], [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_report_is_whole_offline_and_keeps_users_text_as_text(tmp_path):
    names = ["<script>alert(1)<script>", "=SUM(A1)", '"><b onload=x>']
    toys.write_folder(tmp_path / "data", names=names, count=30)
    model = Model(toys.Brightest(), classes=names)
    page = Tags(Engine().sweep(model, tmp_path / "data").html())
    assert "script" not in page.tags and names[0] in page.text and str(tmp_path) not in page.text
    assert page.tags.count("svg") == 3 and page.tags.count("polygon") == 3
    assert len(page.sources) > 36 and all(source.startswith("data:image/") for source in page.sources)
    assert page.text.index("accuracy is") < page.text.index("How fast it breaks") < page.text.index("Settings")
    assert Tags(Engine().sweep(model, tmp_path / "data", pictures=False).html()).sources == []
    Engine().evaluate(model, tmp_path / "data", out=tmp_path / "run")
    assert "'=SUM(A1)" in (tmp_path / "run/table.csv").read_text()
    assert assay.load(tmp_path / "run").table["name"].tolist() == names
    assert "script" not in Tags((tmp_path / "run/report.html").read_text()).tags


@pytest.mark.parametrize("job", ["sweep", "evaluate"])
@pytest.mark.parametrize("pixels", [torch.rand(1, 1, 1, 1), torch.rand(3, 5, 9, 9), torch.rand(2, 1, 4, 6, 6)])
def test_reports_of_unusual_unlabelled_data(job, pixels):
    result = getattr(Engine(), job)(lambda x: 9 * x.flatten(1)[:, :1].expand(-1, 3) - 20, pixels)
    assert "no labels" in Tags(result.html()).text and "no labels" in str(result)


def test_options_may_be_numpy_numbers(tmp_path):
    model = Model(toys.Brightest(2), size=np.int64(8), resize=np.int64(9), mean=np.zeros(3), std=torch.ones(3))
    Engine(seed=np.int64(2)).sweep(
        model, toys.images(classes=2), {"fog": np.arange(1, 3)}, tmp_path, positive=np.int64(0)
    )
    assert assay.load(tmp_path).settings["positive"] == "0"
