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
    """A file and its maker's address. Without a checksum it is not downloaded: `url` then tells people where to go.

    Attributes:
        url: Names one version of the file, by a commit, a release or the like, and never by a branch.
        hub: For a file on the Hugging Face hub, its repository and commit.
    """

    file: str
    url: str
    sha256: str | None
    hub: tuple[str, str] | None = None

    @classmethod
    def on_hub(cls, *, file: str, repository: str, revision: str, sha256: str) -> "Published":
        url = f"https://huggingface.co/{repository}/resolve/{revision}/{file}"
        return cls(file=file, url=url, sha256=sha256, hub=(repository, revision))

    def _downloaded(self) -> Path:
        """The hub's client has a cache of its own, and follows the user's mirror and offline settings."""
        if self.hub:
            from huggingface_hub import hf_hub_download

            return Path(hf_hub_download(self.hub[0], self.file, revision=self.hub[1]))
        path = Path(torch.hub.get_dir(), "checkpoints", self.file)
        if not path.is_file() and self.sha256:
            path.parent.mkdir(parents=True, exist_ok=True)
            torch.hub.download_url_to_file(self.url, str(path), hash_prefix=self.sha256, progress=False)
        return path

    def locate(self, folder: str | Path | None) -> Path:
        """The file in `folder`, with no download; without a folder, in the cache."""
        if folder is not None and not Path(folder).expanduser().is_dir():
            raise InputError(f"The weights folder {folder} does not exist.")
        advice = f"Get it from {self.url} and put it in a folder named with --weights (weights=...)"
        try:
            path = self._downloaded() if folder is None else Path(folder).expanduser() / self.file
        except (OSError, HTTPException, RuntimeError) as error:  # The last is a wrong checksum.
            cause = getattr(error, "strerror", None) or error
            raise Unavailable(f"{self.file} could not be downloaded ({cause}). {advice}") from error
        if not path.is_file():
            raise Unavailable(f"{self.file} is not in the weights folder. {advice}")
        if self.sha256 and file_digest(path) != self.sha256:
            raise InputError(f"{path} is not the published file: its SHA-256 differs. Replace it with {self.url}")
        return path
