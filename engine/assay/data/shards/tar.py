"""The members of a tar file. Python's tarfile takes twenty times as long, and passes over a file that is cut off."""

import os
import re
import struct
from collections.abc import Iterator
from typing import BinaryIO

from assay.data.headers import Unreadable

_BLOCK = 512
_HEADER = struct.Struct("100s24x12s20xc100x6s82x155s12x")
"""The name, the size, the kind of member, the format's mark, and what comes before the name."""
_POSIX, _GNU = b"ustar\0", b"ustar "
_PAX_PATH = re.compile(rb"(?:^|\n)\d+ path=([^\n]*)\n")
_MOST_PADDING = 2**20
"""Writers fill their last record with zeros. More than this was set aside for a download that did not finish."""
_CUT_OFF = "it is cut off after {:,} bytes"


def _past_padding(file: BinaryIO, at: int, length: int) -> int:
    """Where the zeros that end an archive end. Another archive follows them if several were joined by cat."""
    file.seek(at)
    rest = file.read(_MOST_PADDING + 2 * _BLOCK)
    if (zeros := len(rest) - len(rest.lstrip(b"\0"))) > _MOST_PADDING + _BLOCK:
        raise Unreadable(_CUT_OFF.format(at) + ", and only zeros follow")
    return length if zeros == len(rest) else at + max(_BLOCK, zeros // _BLOCK * _BLOCK)


def members(file: BinaryIO) -> Iterator[tuple[bytes, int, int]]:
    """Each file's name, offset and size, with `file` at that offset. A link has no contents, so its size is 0."""
    length, seek, read, unpack = os.fstat(file.fileno()).st_size, file.seek, file.read, _HEADER.unpack
    at, long_name = 0, b""
    while True:
        seek(at)
        if len(header := read(_BLOCK)) < _BLOCK:
            raise Unreadable(_CUT_OFF.format(length))
        name, digits, kind, mark, prefix = unpack(header)
        try:
            size = int(digits.rstrip(b"\0"), 8) if mark in (_POSIX, _GNU) else -1
        except ValueError:
            size = -1
        if size < 0:
            if any(header):
                raise Unreadable(f"it is damaged at byte {at:,}" if at else "it is not an uncompressed tar file")
            if (at := _past_padding(file, at, length)) == length:
                return
            continue
        start = at + _BLOCK
        if (at := start + (size + _BLOCK - 1 & -_BLOCK)) > length:
            raise Unreadable(_CUT_OFF.format(length))
        if kind == b"x":
            if b" path=" in (records := read(min(size, _MOST_PADDING))) and (found := _PAX_PATH.search(records)):
                long_name = found[1]
        elif kind == b"L":
            long_name = read(min(size, _MOST_PADDING)).rstrip(b"\0")
        elif kind not in b"Kg":
            name = long_name or name.partition(b"\0")[0]
            if prefix[0] and mark == _POSIX and not long_name:
                name = prefix.partition(b"\0")[0] + b"/" + name
            long_name = b""
            if kind != b"5":
                yield name, start, size if kind in b"0\x007" else 0
