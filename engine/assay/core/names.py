"""Comparing class names as people would."""

import unicodedata
from collections.abc import Iterable


def plain_name(name: object) -> str:
    """A name in a form that ignores case, spacing, Unicode form, and the choice of spaces or underscores."""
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
    """Map each of `names` that `others` lacks to its other spelling there, such as "sofa" to "couch".

    A list that has both spellings is taken to mean two classes, so those are not mapped.
    """
    own, theirs = (set(map(plain_name, side)) for side in (names, others))
    free = {_loose_name(name): name for name in sorted(theirs - own)}
    return {name: free[_loose_name(name)] for name in own - theirs if _loose_name(name) in free}
