"""Weights that their makers publish: downloaded once and checked, or read from a folder that the user names."""

from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path

import torch

from assay.core.errors import InputError
from assay.core.hashing import file_digest


class Unavailable(InputError):
    """A network's weights are not at hand. A job that can do without it gives this as the reason."""


@dataclass(frozen=True, kw_only=True)
class Published:
    """A file and its maker's address. Without a checksum it is not downloaded: `url` then tells people where to go."""

    file: str
    url: str
    sha256: str | None

    def locate(self, folder: str | Path | None) -> Path:
        """The file in `folder`, with no download; without a folder, in torch's cache."""
        if folder is not None and not Path(folder).expanduser().is_dir():
            raise InputError(f"The weights folder {folder} does not exist.")
        path = (Path(torch.hub.get_dir(), "checkpoints") if folder is None else Path(folder).expanduser()) / self.file
        advice = f"Get it from {self.url} and put it in a folder named with --weights (weights=...)"
        if not path.is_file():
            if folder is not None or self.sha256 is None:
                raise Unavailable(f"{self.file} is not in the weights folder. {advice}")
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                torch.hub.download_url_to_file(self.url, str(path), hash_prefix=self.sha256, progress=False)
            except (OSError, HTTPException, RuntimeError) as error:  # The last is a wrong checksum.
                cause = getattr(error, "strerror", None) or error
                raise Unavailable(f"{self.file} could not be downloaded ({cause}). {advice}") from error
        if self.sha256 and file_digest(path) != self.sha256:
            raise InputError(f"{path} is not the published file: its SHA-256 differs. Replace it with {self.url}")
        return path
