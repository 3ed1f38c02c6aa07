"""Comparing class names as people would."""

import unicodedata
from collections.abc import Iterable


def plain_name(name: object) -> str:
    """Without differences of case, of spacing, of Unicode form, or between spaces and underscores."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).replace("_", " ").casefold().split())


_SYNONYMS = {
    "aeroplane": "airplane",
    "motorbike": "motorcycle",
    "sofa": "couch",
    "tvmonitor": "tv",
    "hairdryer": "hairdrier",
    "doughnut": "donut",
}
"""Pascal VOC's and Darknet's words for COCO's classes."""


def _loose_name(name: str) -> str:
    letters = "".join(filter(str.isalnum, name)) or name
    return _SYNONYMS.get(letters, letters)


def respelt(names: Iterable[object], others: Iterable[object]) -> dict[str, str]:
    """For plain `names` that `others` lack, the one of those that is the same class in another spelling.

    A list that has both spellings means two classes by them.
    """
    own, theirs = (set(map(plain_name, side)) for side in (names, others))
    free = {_loose_name(name): name for name in sorted(theirs - own)}
    return {name: free[_loose_name(name)] for name in own - theirs if _loose_name(name) in free}
