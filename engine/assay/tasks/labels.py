"""Matches the data's labels to the model's outputs: by name or by number, never by sorting."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from assay.core.errors import InputError, listing, unknown
from assay.core.names import plain_name
from assay.data.decode.masks import is_mask
from assay.metrics.measures import distinct_names

NUMBERING = "--numbering {} (assay.Data(numbering=...))"
_WHOLE = re.compile(r"[+-]?\d+([.,]0*)?")
_WORDNET = re.compile(r"n\d{8}")


def whole_number(label: Any) -> int | None:
    """The integer that a label spells, such as 3, 3.0, "03" or True."""
    text = {"true": "1", "false": "0"}.get(str(label).lower(), str(label))
    return int(re.split("[.,]", text)[0]) if _WHOLE.fullmatch(text) else None


class Labels:
    """The classes of a model with `count` of them; `classes` holds each one's names, where they are known."""

    def __init__(self, count: int, classes: Sequence[Sequence[str]] | None) -> None:
        if classes is not None and len(classes) != count:
            raise InputError(f"The model has outputs for {count} classes, but {len(classes)} class names were given.")
        self.count = count
        self.names = [names[0] for names in classes] if classes else [str(index) for index in range(count)]
        self.is_named = classes is not None
        self.numeric = True
        """Whether every label so far was a number."""
        self._exact: dict[str, set[int]] = defaultdict(set)
        self._loose: dict[str, set[int]] = defaultdict(set)
        for index, names in enumerate(classes or ()):
            self._exact[names[0]].add(index)
            for name in names:
                self._loose[plain_name(name)].add(index)
        # Classes called "0", "1", "10", "2" are names in an order of their own, not positions.
        self._numbered = {
            number: index for index, name in enumerate(self.names) if (number := whole_number(name)) is not None
        }
        if len(self._numbered) < count:
            self._numbered = {index: index for index in range(count)}
        self._known: dict[Any, int] = {}
        self.outputs: Mapping[int, int] | None = None
        """The output of each of the data's numbered labels, if they are not simply the model's numbers."""

    def find(self, label: Any) -> int | None:
        """A label's output, or None. Text is tried as a name first; numbers from tensors are always positions."""
        number = whole_number(label)
        if not isinstance(label, str):
            return number if number is not None and 0 <= number < self.count else None
        matches = self._exact.get(label) or self._loose.get(plain_name(label)) or set()
        if len(matches) > 1:
            raise InputError(f"The label {label!r} names the model's classes {sorted(matches)}. Use numbers for it.")
        return next(iter(matches), None if number is None else self._numbered.get(number))

    @cached_property
    def distinct(self) -> list[str]:
        """The names as metrics have them."""
        return distinct_names(self.names, range(self.count)).tolist()

    def named(self, name: str) -> int:
        """The output that a metric's name means."""
        if (output := self.distinct.index(name) if name in self.distinct else self.find(name)) is None:
            raise unknown("class", name, self.distinct)
        return output

    def of_label(self, label: Any) -> int | None:
        """`find` for one of the data's labels."""
        number = whole_number(label)
        return self.find(label) if self.outputs is None or number is None else self.outputs.get(number)

    def encode(self, labels: Sequence[Any]) -> list[int]:
        kinds = dict(zip(map(type, labels), labels, strict=True)).values()
        if any(isinstance(label, dict) for label in kinds):
            raise InputError("The labels are dicts. If they hold boxes, use assay.Model(model, task='detection').")
        if any(isinstance(label, list) for label in kinds):
            raise InputError(
                "Each sample needs one label, not a vector. For one-hot labels, pass their argmax; "
                "for several at once, use assay.Model(model, task='multilabel')."
            )
        if any(is_mask(label) for label in kinds):
            raise InputError("The labels are masks. Use assay.Model(model, task='segmentation').")
        found = {label: self.of_label(label) for label in set(labels) - self._known.keys()}
        if None in found.values():
            raise self._mismatch(found)
        self._known |= {label: index for label, index in found.items() if index is not None}
        self.numeric &= all(whole_number(label) is not None for label in found)
        return [self._known[label] for label in labels]

    def _mismatch(self, found: dict[Any, int | None]) -> InputError:
        lost = sorted((label for label, index in found.items() if index is None), key=str)
        numbers = [number for label in found if (number := whole_number(label)) is not None]
        if len(numbers) == len(found) and self.outputs is not None:
            return InputError(
                f"As the data names or numbers its classes, the label {listing(lost)} is none of the model's "
                f"{self.count}. Rename it, or say how the labels count with {NUMBERING.format('0, 1 or text')}."
            )
        if len(numbers) == len(found):
            is_from_one = min(numbers) >= 1 and max(numbers) == self.count
            hint = f" If they are 1-based, use {NUMBERING.format(1)}." * is_from_one
            own = (
                listing(sorted(map(str, self._numbered)), 3)
                if max(self._numbered) != self.count - 1
                else f"0 to {self.count - 1}"
            )
            span = f"{min(numbers)} to {max(numbers)}"
            return InputError(f"The labels run from {span}, but the model's {self.count} classes are {own}.{hint}")
        words = [label for label in lost if isinstance(label, str) and whole_number(label) is None]
        if not words:
            return InputError(f"Labels must be whole numbers or class names, not {listing(lost)}.")
        if any("|" in word for word in words):
            return InputError("Some labels list several classes. Use --task multilabel, with --classes.")
        if self.is_named:
            return InputError(
                f"{unknown('label', words[0], self.names)} The model has no class for {listing(lost, 4)}. "
                "Rename the labels, or give the model's own names with --classes (assay.Model(classes=[...]))."
            )
        if len(numbers) > len(words):
            return InputError(f"Most labels are numbers, but not {listing([repr(word) for word in words])}.")
        names = sorted(map(str, found))
        example = f" ImageFolder would have used --classes {','.join(names)}" if len(names) == self.count <= 40 else ""
        return InputError(
            f"The labels are names ({listing(names)}), and the order of the model's {self.count} classes is not known. "
            f"Give it with --classes (assay.Model(classes=[...])).{example}"
        )


def are_wordnet_ids(labels: Iterable[Any]) -> bool:
    return all(_WORDNET.fullmatch(str(label)) for label in labels)
