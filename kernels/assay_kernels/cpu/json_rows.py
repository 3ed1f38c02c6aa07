"""Numba body of `assay_kernels.json_rows`. Positions are unsigned, which spares Numba's check for negative ones."""

import numpy as np
from numba import int64, uint64

from assay_kernels.cpu.jit import jit

_QUOTE, _ESCAPE, _COMMA, _COLON, _SPACE, _NEWLINE = b'"\\,: \n'
_OPEN, _CLOSE, _OPEN_LIST, _CLOSE_LIST = b"{}[]"
_ONE = uint64(1)


@jit
def _next(text: np.ndarray, at: int) -> tuple[int, int]:
    """The next byte that is not white space, and the position after it; 0 at the end."""
    while at < uint64(len(text)):
        if text[at] > _SPACE:
            return text[at], at + _ONE
        at += _ONE
    return 0, at


@jit
def _closing_quote(text: np.ndarray, at: int) -> int:
    while at < uint64(len(text)) and text[at] != _QUOTE:
        at += _ONE
        if text[at - _ONE] == _ESCAPE:
            at += _ONE
    return min(at, uint64(len(text)))


@jit
def _end_of_value(text: np.ndarray, at: int) -> int:
    depth = 0
    while at < uint64(len(text)):
        byte = text[at]
        if not _COMMA < byte < _OPEN_LIST:  # Numbers, which are most of it, take one test a byte.
            if byte == _QUOTE:
                at = _closing_quote(text, at + _ONE)
            elif depth == 0 and (byte in (_COMMA, _CLOSE)):
                break
            else:
                depth += (byte in (_OPEN, _OPEN_LIST)) - (byte in (_CLOSE, _CLOSE_LIST))
        at += _ONE
    return at


@jit
def json_rows(text: np.ndarray, keys: np.ndarray, lengths: np.ndarray, out: np.ndarray) -> int:
    spans, at, written, byte = np.empty((len(keys), 2), np.uint64), uint64(0), uint64(0), _COMMA
    while byte == _COMMA:
        byte, at = _next(text, at)
        if byte != _OPEN:
            return -1
        found, byte = 0, _COMMA
        while byte == _COMMA:
            quote, name = _next(text, at)
            name_end = _closing_quote(text, name)
            colon, start = _next(text, name_end + _ONE)
            if quote != _QUOTE or colon != _COLON:
                return -1
            for place in range(name, name_end):
                if text[place] == _ESCAPE:  # It could spell one of the keys.
                    return -1
            end = _end_of_value(text, start)
            for key in range(len(keys)):
                same = name_end - name == uint64(lengths[key])
                for place in range(lengths[key] if same else 0):
                    same &= text[name + uint64(place)] == keys[key, place]
                if same and found >> key & 1:
                    return -1
                if same:
                    spans[key, 0], spans[key, 1], found = start, end, found | 1 << key
            byte, at = _next(text, end)
        if byte != _CLOSE or found != (1 << len(keys)) - 1:
            return -1
        bracket, spans[-1, 0] = _next(text, spans[-1, 0])
        if bracket != _OPEN_LIST:
            return -1
        while spans[-1, 1] > spans[-1, 0] and text[spans[-1, 1]] != _CLOSE_LIST:
            spans[-1, 1] -= _ONE
        for key in range(len(keys)):
            for place in range(spans[key, 0], spans[key, 1]):
                out[written] = max(text[place], _SPACE)
                written += _ONE
            out[written] = _COMMA if key < len(keys) - 1 else _NEWLINE
            written += _ONE
        byte, at = _next(text, at)
    return int64(written) if byte == 0 else -1
