"""What every data source provides."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from typing import Any, ClassVar

import numpy as np
import torch

from assay.core.calibration import Scan
from assay.core.errors import DataChanged
from assay.core.fingerprint import fingerprint
from assay.core.hashing import digest
from assay.core.pixels import Normalisation
from assay.core.preprocessing import Preprocessing
from assay.data.annotations.base import Annotations
from assay.data.batch import Batch
from assay.data.decode.images import fit
from assay.data.decode.masks import is_mask, mask_values
from assay.data.decode.options import ReadOptions
from assay.data.headers import Unreadable
from assay.data.options import Data
from assay.data.paths import printable
from assay.data.pseudonyms import group_pseudonyms, sample_pseudonyms
from assay.data.scans.windows import Scaling

Chunks = Sequence[np.ndarray] | np.ndarray
"""Sample indices, in the portions to read at a time."""


@dataclass(kw_only=True)
class Source(ABC):
    """Samples in a fixed order.

    Attributes:
        name: What to call it in a report.
        ids: Each sample's relative path, or its index.
        keys: Each sample's int64 key for random draws.
        labels: Each sample's label as the user gave it; None if there are none, or if they come with the images.
        groups: Each sample's group, if any.
        attack_targets: The class that a targeted attack should make of each sample, if the user chose them.
        normalised: How the user's floats were normalised, if they were.
        annotations: The label files that the boxes in `labels` came from.
        label_columns: For labels with a column for each class, the classes.
        class_names: What the data itself calls each of its numbered labels, if it says.
        numbering: How numbered labels count the model's outputs, if the user said.
        box_format: The layout in which the user's boxes came, if the user said.
        ignore: The values in masks that the user called void.
        has_background: False where a layout shows that class 0 of the masks is a class like any other.
        states_orientation: Whether the user chose the volumes' axes.
        label_question: What to ask before a model is scored on it, where a table may have labels that were not found.
        strata: For each column to break results down by, each sample's value.
        scaling: How values become pixels, and distances mm.
        pseudonymise: Whether results number the samples and groups instead of naming them.
        text_free: Whether the user vouched that no image has burnt-in text.
        has_16_bits: Whether pictures have been read whose white was taken to be 65,535.
        notes: What the user should know about how it was read.
    """

    is_stored: ClassVar[bool] = True
    """Whether the samples lie ready. Otherwise the user's code makes them, perhaps differently each time."""
    from_disk: ClassVar[bool] = False
    """Otherwise the samples may be the user's tensors, which a GPU may still be working on."""
    lies_in_files: ClassVar[bool] = False
    """Whether each sample is a file of its own, of which its id is the path."""
    unlike_on_ranks: ClassVar[str | None] = None
    """What to say if the ranks hold different samples, where that has a usual cause."""

    name: str
    ids: np.ndarray
    keys: np.ndarray
    labels: Sequence[Any] | None = None
    groups: np.ndarray | None = None
    attack_targets: Sequence[Any] | None = None
    normalised: Normalisation | None = None
    annotations: Annotations | None = None
    label_columns: Sequence[str] | None = None
    class_names: Mapping[int, str] | None = None
    numbering: str | None = None
    box_format: str | None = None
    ignore: tuple[int, ...] = ()
    has_background: bool = True
    states_orientation: bool = False
    label_question: str | None = None
    strata: dict[str, np.ndarray] = field(default_factory=dict)
    scaling: Scaling = field(default_factory=Scaling)
    pseudonymise: bool = False
    text_free: bool = False
    has_16_bits: bool = False
    notes: list[str] = field(default_factory=list)
    _pinned: int | None = field(default=None, init=False)
    _contents: str | None = field(default=None, init=False)

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def has_boxes(self) -> bool:
        return bool(self.labels) and isinstance((self.labels or [])[0], Mapping)

    @property
    def label_layout(self) -> str | None:
        """Of the boxes in batches. Those from label files have been brought to pixel xyxy."""
        return None if self.annotations else self.box_format

    @property
    def has_masks(self) -> bool:
        return bool(self.labels) and is_mask((self.labels or [])[0])

    @property
    def task(self) -> str | None:
        """The task that the labels show, if they show one."""
        if self.label_columns or self.has_boxes:
            return "multilabel" if self.label_columns else "detection"
        return "segmentation" if self.has_masks else None

    @property
    def has_scans(self) -> bool:
        """Whether any sample is a DICOM, NIfTI, NRRD or MetaImage file."""
        return False

    def is_private(self, options: Data) -> bool:
        """Whether it is to be pseudonymised."""
        is_medical = self.has_scans or bool(options.window or options.bits) or self.groups is not None
        return is_medical if options.pseudonymise is None else bool(options.pseudonymise)

    def may_show(self, scan: Scan | None) -> bool:
        """Whether a report may draw a sample. Scanners and viewers burn patients' names into many kinds of image."""
        if scan and scan.annotated:
            return False
        return self.text_free or bool(scan and scan.text_free) or not (self.pseudonymise or self.has_scans)

    @property
    def shown_name(self) -> str:
        return "pseudonymised data" if self.pseudonymise else self.name

    @cached_property
    def shown_ids(self) -> np.ndarray:
        """A pseudonym is a place in the data, from 1: only someone who has the data can undo it."""
        if self.pseudonymise:
            return sample_pseudonyms(np.arange(len(self)))
        return np.array(list(map(printable, self.ids)), object) if self.ids.dtype == object else self.ids

    @cached_property
    def shown_groups(self) -> np.ndarray | None:
        if self.groups is None or not self.pseudonymise:
            return self.groups
        return group_pseudonyms(self.groups)

    def _private_words(self) -> Iterator[Any]:
        yield self.name
        for values in (self.ids, self.groups, self.labels):
            yield from () if values is None else values

    def redacted(self, message: str) -> str:
        """An error's text without anything of the data's that it may quote, so that it can be saved."""
        words = (word for word in self._private_words() if isinstance(word, str) and len(word) > 2 and word in message)
        for word in sorted(set(words), key=len, reverse=True) if self.pseudonymise else ():
            message = re.sub(rf"(?<![^\W_]){re.escape(word)}(?![^\W_])", "(withheld)", message)
        return message

    @cached_property
    def _statements(self) -> list[str]:
        """Everything that is said of the images."""
        labels = fingerprint(self.labels) if self.has_boxes or self.has_masks else repr(self.labels)
        columns = {
            name: None if values is None else values.tolist()
            for name, values in {"": self.groups, **self.strata}.items()
        }
        names = self.annotations.classes if self.annotations else self.label_columns
        stated = [own for own in (self.class_names, self.numbering, self.box_format, self.ignore) if own]
        return [labels, repr((columns, self.normalised, names, *stated))]

    @cached_property
    def digest(self) -> str | None:
        """A hash of the images and their labels. None if there can be none, or if they changed after `pin`."""
        contents = self.content_digest()
        if contents is None or (self._pinned is not None and self._pinned != self.checksum()):
            return None
        self._contents = contents
        return digest([contents, self.keys, *self._statements])

    def listing_digest(self) -> str:
        """A hash of all but the images."""
        return digest([self.keys, *self._statements])

    def pin(self) -> None:
        """Note the data's state, so that the `digest`, which reads all of it, can wait until it is wanted."""
        if self._pinned is None:
            self._pinned, _ = self.checksum(), self._statements

    def check_unchanged(self) -> None:
        """Raise if files have changed since `pin`. Their times may have, if the `digest` shows the same contents."""
        is_touched = self.from_disk and self._pinned is not None and self._pinned != self.checksum()
        if is_touched and (self._contents is None or self._contents != self.content_digest()):
            raise self._changed()

    def _changed(self) -> DataChanged:
        return DataChanged(
            f"Files of {self.shown_name} changed while they were being read, so the results would mix two "
            "versions of the data. Run it again once nothing writes to them."
        )

    def checksums(self, indices: np.ndarray) -> np.ndarray | None:
        """Of samples that have been read, where there is no `digest` to tell this data from other data."""
        return None

    def checksum(self) -> int:
        """Is quick to take, and changes with the images."""
        return 0

    def resize(self, pixels: torch.Tensor, preprocessing: Preprocessing) -> torch.Tensor:
        """What reading does to a scan's pixels after the window."""
        return fit(pixels, preprocessing)

    def labels_of(self, indices: Iterable[int]) -> list[Any] | None:
        return None if self.labels is None else [self.labels[index] for index in indices]

    def note(self, *notes: str) -> None:
        self.notes += [note for note in notes if note not in self.notes]

    def _singly(self, indices: np.ndarray) -> Iterator[Batch]:
        reading = ReadOptions(
            preprocessing=Preprocessing(), device=torch.device("cpu"), skip_unreadable=True, threads=1
        )
        return self.read(indices[:, None], reading)

    def first_scan(self) -> Scan | None:
        """Of the first sample that can be read."""
        first = next(self._singly(np.arange(min(len(self), 16))), None)
        return None if first is None else first.scans[0] if first.scans else Scan(shape=tuple(first.pixels.shape[2:]))

    def holds_volumes(self) -> bool:
        return (scan := self.first_scan()) is not None and len(scan.shape) == 3

    def _spread(self) -> np.ndarray:
        """All samples, in an order of which any start comes from all over the data."""
        return np.argsort(np.arange(len(self)) * 0.6180339887 % 1)

    def some_masks(self) -> Iterator[np.ndarray]:
        """As many as are asked for, where they lie ready. A Dataset gives up to 64."""
        masks: Iterator[Any]
        if self.is_stored:
            masks = (self.labels[index] for index in self._spread()) if self.labels else iter(())
        else:
            masks = (batch.labels and batch.labels[0] for batch in self._singly(self._spread()[:64]))
        with suppress(Unreadable):  # Reading reports it.
            yield from map(mask_values, takewhile(is_mask, masks))

    @abstractmethod
    def read(self, chunks: Chunks, reading: ReadOptions) -> Iterator[Batch]:
        """Decode, resize and crop each sample once. The pieces may be of any length, and on any device."""

    @abstractmethod
    def content_digest(self) -> str | None:
        """A hash of the images, or None if only reading them all could tell."""

    def typical_pixels(self) -> int:
        """Pixels per image, to size batches by; a guess where only reading could tell."""
        return 224 * 224

    @property
    def run_length(self) -> int:
        """How many neighbouring samples should go to one rank, because they are read together."""
        return 1

    def turn_pixels(self, reading: ReadOptions) -> int | None:
        """How much to read at a time if that takes turns with the model. None where others do the reading."""
        return None

    def decoder(self, reading: ReadOptions) -> str:
        """What turns this source into pixels."""
        return "tensors"
