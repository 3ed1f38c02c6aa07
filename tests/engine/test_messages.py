"""Messages name the thing, and their counts agree with their nouns."""

import ast
import re

import pytest
import torch

from assay import Engine, InputError, Model
from assay.core.formatting import count
from tests import toys
from tests.conftest import ROOT

BRACKETED = re.compile(r"[a-z]\((e?s|ies|ren)\)")


def texts(path):
    """Of Python, only the strings: ``len(s)`` is no plural."""
    if path.suffix != ".py":
        return [path.read_text()]
    nodes = ast.walk(ast.parse(path.read_text()))
    return [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]


def test_no_plural_is_in_brackets():
    patterns = ("engine/**/*.py", "engine/**/*.html", "kernels/**/*.py", "docs/*.md", "README.md")
    paths = [path for pattern in patterns for path in ROOT.glob(pattern) if BRACKETED.search(path.read_text())]
    assert not [f"{path.name}: {text[:80]}" for path in paths for text in texts(path) if BRACKETED.search(text)]


def test_a_count_agrees_with_its_noun():
    assert [count(number, "class") for number in (0, 1, 1200)] == ["0 classes", "1 class", "1,200 classes"]
    assert [count(2, noun) for noun in ("box", "batch", "image")] == ["2 boxes", "2 batches", "2 images"]
    assert count(2, "index", "indices") == "2 indices"


def test_errors_quote_what_was_given():
    pixels, labels = toys.images(4)
    boxes = [{"boxes": torch.tensor([[0.0, 0, 9, 9]]), "labels": torch.tensor([0])}] * 4
    detector = Model(lambda x: [{"boxes": x[0, 0], "conf": x[0, 0]}] * len(x), task="detection")
    with pytest.raises(InputError, match="whose first item is a dict of 'boxes', 'conf'"):
        Engine().evaluate(detector, (pixels, boxes))
    with pytest.raises(InputError, match=r"mean 0\.5 has no std"):
        Engine().evaluate(Model(toys.Brightest(), mean=0.5), (pixels, labels))
    with pytest.raises(InputError, match=r"not 2\.5"):
        Engine().perturb(pixels, "fog", 1, keys=[0, 1, 2.5, 3])
