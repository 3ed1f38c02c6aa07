"""Comparing class names as people would."""

import unicodedata


def plain_name(name: object) -> str:
    """Without differences of case, of spacing, of Unicode form, or between spaces and underscores."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).replace("_", " ").casefold().split())
