"""Tables that fit a page. One with too many columns goes on in further tables, which repeat its leading columns.

Widths are in rem, and are estimated for the widest of the usual fonts, DejaVu Sans.
"""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import pandas as pd

from assay.core.formatting import MISSING, decimal
from assay.results.report.wording import title

PAGE = 62.0
_CHARACTER, _BOLD, _PADDING = 0.64, 1.08, 1.2
_LONGEST_WORD = 18
"""A longer word of the user's may be broken."""
_MOST_KEYS = 3
_AXIS_CHARACTERS = 38

_FIGURE = re.compile(rf"(?P<value>{MISSING}|[-+]?\d[\d.,/%e+-]*(?: to [-+]?[\d.]+%?)?)(?: (?P<detail>\(.{{0,40}}))?")


@dataclass(frozen=True)
class Column:
    """Each of the `cells` is a value, and what goes in small print below it, such as its interval."""

    heading: str
    cells: list[tuple[str, str]]
    is_text: bool

    @property
    def has_long_heading(self) -> bool:
        """Whether its heading has a word that may be broken."""
        return any(len(word) > _LONGEST_WORD for word in self.heading.split())

    @property
    def width(self) -> float:
        """The least that it needs, without breaking a figure or an ordinary word."""
        if self.is_text:
            longest = max((_longest_word(text) for text, _ in self.cells), default=0.0)
        else:
            longest = max((max(len(value), 0.82 * len(detail)) for value, detail in self.cells), default=0.0)
        return round(_CHARACTER * max(longest, _BOLD * _longest_word(self.heading)) + _PADDING, 1)


def _longest_word(text: str) -> float:
    """Long text gets room for a long word in any case, so that it does not run down the page in a thin strip."""
    return min(_LONGEST_WORD, max([len(text) / 3, *map(len, text.split())]))


def cell(value: Any) -> str:
    if pd.isna(value) is True:
        return MISSING
    if isinstance(value, Integral) and not isinstance(value, bool):
        return f"{value:,}"
    return decimal(value) if isinstance(value, float) else str(value)


def _column(name: Any, values: pd.Series) -> Column:
    texts = list(map(cell, values.tolist()))
    figures = [_FIGURE.fullmatch(text) for text in texts]
    if all(not text or (found and len(found["value"]) <= 24) for text, found in zip(texts, figures, strict=True)):
        cells = [(found["value"], found["detail"] or "") if found else ("", "") for found in figures]
        return Column(title(str(name)), cells, is_text=False)
    return Column(title(str(name)), [(text, "") for text in texts], is_text=True)


def fitted(table: pd.DataFrame, keys: int | None = None) -> Iterator[list[Column]]:
    """The columns of each table. `keys` columns name a row: by default, those up to the first figure after text."""
    columns = [_column(name, values) for name, values in table.items()]
    if keys is None:
        texts = [at for at, column in enumerate(columns[:_MOST_KEYS]) if column.is_text]
        keys = max(texts, default=0) + 1
    part = columns[:keys]
    for column in columns[keys:]:
        if len(part) > keys and sum(own.width for own in (*part, column)) > PAGE:
            yield part
            part = columns[:keys]
        part.append(column)
    yield part


def cells_across(characters: int, padding: float, taken: float) -> int:
    """How many cells of some small characters fit beside columns that have `taken` some of the width."""
    return max(1, int((PAGE - taken) // (0.86 * _CHARACTER * characters + padding)))


def ticks(labels: Sequence[str]) -> list[tuple[float, str]]:
    """Evenly spaced labels of a chart's axis, each with its share of the width; as many as fit side by side."""
    step = math.ceil((len(labels) - 1) * (max(map(len, labels)) + 0.5) / _AXIS_CHARACTERS)
    return [(at / (len(labels) - 1), labels[at]) for at in range(0, len(labels), step)]


def shortened(text: Any, most: int) -> str:
    """For a label that cannot wrap. Long names often differ only at their ends, so the middle is left out."""
    text = str(text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-((most - 1) // 2) :]}"
