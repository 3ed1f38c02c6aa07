import doctest

from assay import engine
from assay.runner import catalogue


def test_docstring_examples(monkeypatch):
    monkeypatch.setattr(catalogue, "_REGISTERED", {})
    runs = [doctest.testmod(module) for module in (engine, catalogue)]
    assert sum(run.attempted for run in runs) > 5
    assert not any(run.failed for run in runs)
