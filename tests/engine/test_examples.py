import doctest
import importlib
import pkgutil

import assay
from assay import facade
from assay.runner import catalogue


def test_docstring_examples(monkeypatch):
    monkeypatch.setattr(catalogue, "_REGISTERED", {})
    parts = [importlib.import_module(part.name) for part in pkgutil.iter_modules(facade.__path__, "assay.facade.")]
    runs = [doctest.testmod(module, extraglobs={"Engine": assay.Engine}) for module in (facade, catalogue, *parts)]
    assert sum(run.attempted for run in runs) > 5
    assert not any(run.failed for run in runs)
