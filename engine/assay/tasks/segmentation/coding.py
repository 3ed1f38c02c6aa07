"""What the values in a data set's masks mean. It loads no torch."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np

from assay.core.errors import listing
from assay.data.headers import Unreadable

WHITE = 255
_DEEP_VOID = np.iinfo(np.int16).max
_ENOUGH = 64


def is_black_and_white(mask: np.ndarray) -> bool:
    return mask.dtype == np.uint8 and (mask + np.uint8(1)).max() <= 1


def are_black_and_white(masks: Iterable[np.ndarray]) -> bool:
    """Whether the first few masks that are not empty hold only 0 and 255."""
    verdicts = (is_black_and_white(mask) for mask in masks if mask.any())
    return next(verdicts, False) and all(islice(verdicts, _ENOUGH))


@dataclass(frozen=True, kw_only=True)
class MaskCoding:
    """Brings masks to class numbers below `classes`. Any higher value is then void, as negative ones were.

    Attributes:
        ignore: The values that the user called void. So is 255, unless it is a class or the foreground.
        from_one: Whether 0 is void, and each class is written as its number plus 1.
        is_white: Whether the masks are black and white.
    """

    classes: int
    ignore: Sequence[int] = ()
    from_one: bool = False
    is_white: bool = False

    @property
    def dtype(self) -> type:
        return np.uint8 if self.classes <= WHITE else np.int16

    @cached_property
    def _table(self) -> np.ndarray:
        """Indexed by any int16 value. It has -1 for those that mean nothing."""
        table, void = np.full(2**16, -1, np.int16), WHITE if self.dtype is np.uint8 else _DEEP_VOID
        table[[0, WHITE] if self.from_one else WHITE] = table[2**15 :] = void
        if self.is_white:
            table[[0, WHITE]] = 0, 1
        else:
            table[self.from_one : self.from_one + self.classes] = np.arange(self.classes)
        table[[value for value in self.ignore if abs(value) < 2**15]] = void
        return table

    def _refusal(self, mask: np.ndarray) -> Unreadable:
        values = np.unique(mask)
        if self.is_white:
            return Unreadable(
                f"holds the values {listing(values.tolist())}, but other masks only 0 and 255. "
                "If 255 is void, say so with --ignore 255"
            )
        hint = "If that is void, name it with --ignore"
        if values[self._table[values] < 0].tolist() == [self.classes] and not self.from_one:
            hint += "; if 0 is unlabelled, use --numbering 1; if each output is a structure of its own, --sigmoid"
        return Unreadable(
            f"holds the values {listing(values.tolist())}, but the classes are {int(self.from_one)} to "
            f"{self.from_one + self.classes - 1}. {hint}"
        )

    def __call__(self, mask: np.ndarray) -> np.ndarray:
        is_plain = not (self.from_one or self.is_white or set(self.ignore) - {WHITE}) and self.classes < WHITE
        if is_plain and mask.dtype == np.uint8 and (mask + np.uint8(1)).max() <= self.classes:
            return mask
        if self.is_white and not self.ignore and is_black_and_white(mask):
            return mask & np.uint8(1)
        if (coded := self._table[mask]).min() < 0:
            raise self._refusal(mask)
        return coded.astype(self.dtype, copy=False)


def as_layers(mask: np.ndarray, regions: Sequence[Sequence[int]], classes: int) -> np.ndarray:
    """A binary mask for each of a sigmoid head's `regions`, from class numbers."""
    layers = np.stack([np.isin(mask, region) for region in regions]).astype(np.uint8)
    layers[:, mask >= classes] = WHITE
    return layers
