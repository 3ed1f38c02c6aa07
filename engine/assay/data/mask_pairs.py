"""Finding each image's or prediction's mask by its name."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from assay.data.paths import is_picture, list_files, may_be_dicom, stem

_ENDINGS = re.compile(r"(_0000|_leftimg8bit|_gt(fine|coarse)_label(train)?ids|[_-](masks?|seg\w*|labels?|gt|pred\w*))$")
"""What nnU-Net, Cityscapes and others add to a case's name."""
_OTHER_CITYSCAPES = re.compile(r"_gt(Fine|Coarse)_(color|instance(Train)?Ids)\.png$")


def mask_files(folder: Path) -> list[str]:
    """The files under a folder that may be masks. Of Cityscapes' several for an image, it is the one with classes."""
    names = [name for name in list_files(folder) if not may_be_dicom(name) and not _OTHER_CITYSCAPES.search(name)]
    held = set(names)
    return [
        name
        for name in names
        if not (is_picture(name) and "_labelIds" in name and name.replace("_labelIds", "_labelTrainIds") in held)
    ]


def case_name(name: str) -> str:
    return stem(name[:-3] if name.lower().endswith(".gz") else name)


_KEYS: tuple[Callable[[str], str], ...] = (
    case_name,
    lambda name: _ENDINGS.sub("", case_name(name).casefold()),
    lambda name: _ENDINGS.sub("", case_name(name).casefold()).rpartition("/")[2],
)


def partners(names: Sequence[str], others: Sequence[str]) -> list[str | None]:
    """For each name, the one of `others` that is the same case, if exactly one is.

    Names are compared ever more loosely: without their suffix; then without case or endings; then without folders.
    """
    best: list[str | None] = [None] * len(names)
    for key in _KEYS:
        found, keys = defaultdict(list), list(map(key, names))
        for other in others:
            found[key(other)].append(other)
        option = [found[own][0] if len(found[own]) == 1 else None for own in keys]
        if len(set(keys)) == len(keys) and option.count(None) < best.count(None):
            best = option
        if None not in best:
            break
    return best
