"""The benchmarks' own machinery, and the budgets that the GPU path has to keep."""

import numpy as np
import pytest
import torch

from assay.runner.catalogue import SUITES
from bench import cost
from bench.sections import rows_of


def test_the_corruptions_keep_their_budgets_of_launches_and_bytes():
    launches, megabytes, _ = np.array([cost.per_severity(name) for name in SUITES["imagenet-c"]]).T
    assert launches.mean() <= 4 and megabytes.mean() <= 550 and megabytes.max() <= 1600 and megabytes.min() > 115
    assert cost.per_severity("low_dose")[1] <= 4300


@pytest.mark.parametrize(
    ("ending", "why"), [("1 / 0", "ZeroDivisionError"), ("os._exit(1)", "died"), ("time.sleep(99)", "ran out")]
)
def test_a_section_that_does_not_finish_keeps_its_rows(ending, why, tmp_path, monkeypatch):
    (tmp_path / "section.py").write_text(f"import os, time\ndef run(device):\n    yield {{'a': 1}}\n    {ending}\n")
    monkeypatch.syspath_prepend(tmp_path)
    clock = [0]
    monkeypatch.setattr("bench.sections.time", type("Clock", (), {"monotonic": staticmethod(lambda: clock[0])}))
    rows = rows_of("section", torch.device("cpu"), 60)
    assert next(rows) == {"a": 1}
    clock[0] = 60 * (why == "ran out")
    assert why in next(rows) and not list(rows)
