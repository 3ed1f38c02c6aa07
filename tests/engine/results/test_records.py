import numpy as np
import pytest
import torch

from assay.store import records
from assay.tasks.records import as_table, matrix


@pytest.mark.parametrize("parts", [[[0, 1], [2, 3]], [[3, 1], [0, 2, 1]], [[2, 0, 3, 1]]])
def test_records_are_ordered_once_and_not_copied_again(parts, monkeypatch):
    monkeypatch.setattr(records, "_LARGE", 0)
    held, scores = records.Records(1), torch.arange(12.0).view(4, 3)
    for samples in parts:
        held.add([as_table(np.array(samples), [{"scores": scores[samples]}])])
    (first,), (second,) = held.ordered(), held.ordered()
    assert first["sample"].to_pylist() == [0, 1, 2, 3] and matrix(second, "scores").tolist() == scores.tolist()
    assert np.shares_memory(*(table["scores"].chunk(0).values.to_numpy() for table in (first, second)))
