"""Without a folder, the data is hashed only when the result is saved or shown."""

import pickle

import pytest

from assay import Engine, InputError, Model
from assay.data.sources.files import FileSource
from tests import toys


@pytest.fixture(params=["files", "tensors"])
def case(request, tmp_path):
    """The data, and a function that changes one of its images."""
    if request.param == "tensors":
        images, labels = toys.images(6)
        return (images, labels), lambda: images.numpy()[3].fill(7)
    paths, _ = toys.write_folder(folder := tmp_path / "data")
    return folder, lambda: (folder / paths[0]).write_bytes((folder / paths[1]).read_bytes())


def evaluate(data, out=None):
    return Engine().evaluate(Model(toys.Brightest(), classes=toys.NAMES), data, out=out)


def test_a_late_hash_is_the_one_that_a_folder_gets(case, tmp_path):
    result = evaluate(case[0])
    assert pickle.loads(pickle.dumps(result)).identity == evaluate(case[0], tmp_path / "run").identity
    assert result.identity["data"] and evaluate(case[0], result.save(tmp_path / "saved")).metrics == result.metrics


def test_a_result_never_answers_for_data_that_changed_after_its_run(case, tmp_path):
    data, change = case
    result = evaluate(data)
    change()
    result.save(tmp_path / "saved")
    assert result.identity["data"] is None
    with pytest.raises(InputError, match="differs in data"):
        evaluate(data, tmp_path / "saved")


def test_metrics_alone_hash_no_file(tmp_path, monkeypatch):
    toys.write_folder(tmp_path)
    monkeypatch.setattr(FileSource, "content_digest", lambda self: pytest.fail("the files were hashed"))
    assert "accuracy" in repr(evaluate(tmp_path))
