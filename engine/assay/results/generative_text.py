"""FID and face-swap results as plain text."""

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from assay.results.result import Result

BODIES: dict[str, Callable[["Result"], list[str]]] = {}
