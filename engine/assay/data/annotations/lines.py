"""Many text files of boxes, cut into lines and cells at once."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from assay.core.errors import InputError
from assay.core.text import as_text
from assay.data.annotations.base import read_bytes

_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_HEADER = re.compile(rb'^"?(class|cls|label|name|category)\w*"?([ \t,;]+"?[a-z_][\w-]*"?){4,}[ \t,;]*$', re.I | re.M)


@dataclass(frozen=True)
class Lines:
    """The lines that hold anything. Line i has the cells ``starts[i]:starts[i + 1]``; `values` is NaN for a word."""

    paths: Sequence[str]
    files: np.ndarray
    numbers: np.ndarray
    starts: np.ndarray
    cells: pa.Array
    values: np.ndarray

    def where(self, line: int) -> str:
        return f"{self.paths[self.files[line]]}, line {self.numbers[line]}"

    def refuse(self, bad: np.ndarray, problem: str) -> None:
        """Raise for the first of the lines that are `bad`, if there is one."""
        if bad.any():
            line = int(bad.argmax())
            text = " ".join(self.cells[self.starts[line] : self.starts[line + 1]].to_pylist())
            raise InputError(f"{self.where(line)}: {problem} The line reads {text[:120]!r}.")


def _tidied(content: bytes) -> bytes:
    if not content.isascii():
        content = as_text(content).encode()
    if b"\r" in content:
        content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    # A header goes, with whatever stands above it, but their lines still count.
    if not content[:1].isdigit() and (header := _HEADER.search(content, 0, 1000)):
        return b"\n" * content.count(b"\n", 0, header.end()) + content[header.end() :]
    return content


def _with_spaces(lines: pa.Array) -> pa.Array:
    """Commas, semicolons and quotes become spaces; but where spaces part the cells already, 0,5 is a decimal."""
    lines = pc.replace_substring_regex(lines, r'[;"]|,+\s|,+$', " ")
    spaced = pc.match_substring_regex(lines, r"(\s+[-+\d,eE]+){4}\s*$")
    return pc.if_else(spaced, pc.replace_substring(lines, ",", "."), pc.replace_substring(lines, ",", " "))


def read_lines(paths: Sequence[str], held: Sequence[str] | None = None) -> Lines:
    """`held` has the files' texts, where they have been read already."""
    contents = list(map(_tidied, map(read_bytes, paths) if held is None else map(str.encode, held)))
    per_file = pc.split_pattern(pa.array(contents, pa.large_binary()).view(pa.large_string()), "\n")
    lines, files = per_file.flatten(), pc.list_parent_indices(per_file).to_numpy()
    if any(b"," in content or b";" in content or b'"' in content for content in contents):
        lines = _with_spaces(lines)
    lines = pc.ascii_trim_whitespace(lines)
    used = np.flatnonzero(
        pc.and_not(pc.not_equal(lines, ""), pc.starts_with(lines, "#")).to_numpy(zero_copy_only=False)
    )
    per_line = pc.ascii_split_whitespace(lines.take(used))
    cells = per_line.flatten()
    try:
        values = cells.cast(pa.float64())
    except pa.ArrowInvalid:
        values = pc.if_else(pc.match_substring_regex(cells, _NUMBER), cells, None).cast(pa.float64())
    numbers = used - per_file.offsets.to_numpy()[files[used]] + 1
    return Lines(paths, files[used], numbers, per_line.offsets.to_numpy(), cells, values.to_numpy(zero_copy_only=False))
