"""Lists of class names: ``classes.txt``, ``*.names``, and YOLO's ``data.yaml``."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from assay.core.errors import InputError, listing
from assay.data.annotations.base import Hints, read_text

_YAML_NAMES = ("data.yaml", "data.yml", "dataset.yaml")
_LEVELS = 3
"""A folder of labels and the two above it, as in ``ROOT/labels/val``."""


def read_yaml(path: Path) -> dict[str, Any]:
    import yaml

    try:
        content = yaml.safe_load(read_text(path))
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {error}") from error
    return content if isinstance(content, dict) else {}


def is_class_list(name: str) -> bool:
    return name.lower() == "classes.txt" or name.lower().endswith(".names")


def read_classes(given: Sequence[str] | str | Path) -> dict[int, str]:
    """Names by number. In a file, blank lines are passed over."""
    if not isinstance(given, str | Path):
        names: Any = given
    elif isinstance(given, str) and not (Path(given).suffix or "/" in given or Path(given).exists()):
        names = [given]
    elif (path := Path(given).expanduser()).suffix.lower() not in (".yaml", ".yml"):
        names = [line for line in read_text(path).splitlines() if line.strip()]
    else:
        names = read_yaml(path).get("names") or []
        names = [names] if isinstance(names, str) else names
    numbered = names if isinstance(names, dict) else dict(enumerate(names))
    if not all(str(number).isdecimal() for number in numbered):
        raise InputError(f"The class names in {given} must be a list, or be keyed by whole numbers.")
    return {int(number): str(name).strip() for number, name in numbered.items()}


def find_classes(folder: Path, hints: Hints) -> tuple[dict[int, str], Path] | None:
    """The class list in or nearest above a folder of labels."""
    for level in [folder.absolute(), *folder.absolute().parents][:_LEVELS]:
        names = os.listdir(level) if os.access(level, os.R_OK) else []  # noqa: PTH208 - no Path for each label file
        files = [level / name for name in sorted(names) if is_class_list(name) or name.lower() in _YAML_NAMES]
        if lists := [(classes, path) for path in files if (classes := read_classes(path))]:
            if any(classes != lists[0][0] for classes, _ in lists):
                raise InputError(f"{listing(files)} list different classes. Choose one with {hints.option('classes')}.")
            return lists[0]
    return None
