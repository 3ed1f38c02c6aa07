"""Several files for each sample, of any sizes, read side by side by the usual loaders."""

from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace

import torch

from assay.core.hashing import digest
from assay.core.pixels import send
from assay.data.batch import Batch
from assay.data.decode.options import ReadOptions
from assay.data.sources.base import Chunks, Source
from assay.data.sources.files import FileSource

_NETWORK_PIXELS = 299 * 299


def _by_chunk(
    files: FileSource, chunks: Chunks, reading: ReadOptions
) -> Generator[dict[int, torch.Tensor], None, None]:
    """Each chunk's images on the device, by index. A sample whose path is "" has none."""
    chunks = [chunk[files.ids[chunk] != ""] for chunk in chunks]
    pieces = files.read(chunks, replace(reading, skip_unreadable=False, may_skip=False, skipped={}))
    for chunk in chunks:
        images: dict[int, torch.Tensor] = {}
        while len(images) < len(chunk):
            piece = next(pieces)
            images.update(zip(piece.indices.tolist(), send(piece.pixels, reading.device), strict=True))
        yield images


@dataclass(kw_only=True)
class Bundles(Source):
    """A batch's `labels` are dicts of (channels, h, w) pixels under the names of `columns`; its `pixels` are empty.

    `pixels` is the size of a typical image.
    """

    from_disk = True

    columns: Mapping[str, FileSource]
    pixels: int

    def typical_pixels(self) -> int:
        """Networks see small copies, and they take most of the memory."""
        return max(self.pixels // 4, _NETWORK_PIXELS)

    def decoder(self, reading: ReadOptions) -> str:
        return reading.loader

    def content_digest(self) -> str:
        return digest(part for name, files in self.columns.items() for part in (name, files.content_digest()))

    def checksum(self) -> int:
        return hash(tuple(files.checksum() for files in self.columns.values()))

    def read(self, chunks: Chunks, reading: ReadOptions) -> Iterator[Batch]:
        with ExitStack() as stack:
            streams = {
                name: stack.enter_context(closing(_by_chunk(files, chunks, reading)))
                for name, files in self.columns.items()
            }
            for chunk in chunks:
                read = {name: next(stream) for name, stream in streams.items()}
                labels = [{name: own[at] for name, own in read.items() if at in own} for at in chunk.tolist()]
                yield Batch(chunk, torch.empty((len(chunk), 0), device=reading.device), labels)
