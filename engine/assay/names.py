"""Comparing class names as people would."""


def plain_name(name: object) -> str:
    """Without differences of case, of spacing, or between spaces and underscores."""
    return " ".join(str(name).replace("_", " ").casefold().split())
