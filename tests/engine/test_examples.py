import doctest

import pytest

from assay import facade
from assay.jobs import catalogue


@pytest.mark.parametrize("module", [facade, catalogue])
def test_docstring_examples(module, monkeypatch):
    monkeypatch.setattr(catalogue, "_REGISTERED", {})
    failed, tried = doctest.testmod(module)
    assert tried and not failed
