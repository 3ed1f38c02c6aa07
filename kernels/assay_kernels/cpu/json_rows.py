"""Numba body of `assay_kernels.json_rows`. Positions are unsigned, which spares Numba's check for negative ones."""

import numpy as np
from numba import int64, uint64

from assay_kernels.cpu.jit import jit

_QUOTE, _ESCAPE, _COMMA, _COLON, _SPACE, _NEWLINE = b'"\\,: \n'
_OPEN, _CLOSE, _OPEN_LIST, _CLOSE_LIST = b"{}[]"
_ONE, _DIGIT = uint64(1), ord("0")
_SIZE, _COUNTS = (np.array(list(name), np.uint8) for name in (b'size"', b'counts"'))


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
def json_rows(
    text: np.ndarray, keys: np.ndarray, lengths: np.ndarray, out: np.ndarray, noted: np.ndarray
) -> tuple[int, int]:
    """The length of `out`, or -1; and the number of objects."""
    count = 0
    spans, at, written, byte = np.empty((len(keys), 2), np.uint64), uint64(0), uint64(0), _COMMA
    while byte == _COMMA:
        byte, at = _next(text, at)
        if byte != _OPEN:
            return -1, 0
        found, byte = 0, _COMMA
        while byte == _COMMA:
            quote, name = _next(text, at)
            name_end = _closing_quote(text, name)
            colon, start = _next(text, name_end + _ONE)
            if quote != _QUOTE or colon != _COLON:
                return -1, 0
            for place in range(name, name_end):
                if text[place] == _ESCAPE:  # It could spell one of the keys.
                    return -1, 0
            end = _end_of_value(text, start)
            for key in range(len(keys)):
                same = name_end - name == uint64(lengths[key])
                for place in range(lengths[key] if same else 0):
                    same &= text[name + uint64(place)] == keys[key, place]
                if same and found >> key & 1:
                    return -1, 0
                if same:
                    spans[key, 0], spans[key, 1], found = start, end, found | 1 << key
            byte, at = _next(text, end)
        if byte != _CLOSE or found != (1 << len(keys)) - 1:
            return -1, 0
        bracket, spans[-1, 0] = _next(text, spans[-1, 0])
        if bracket != _OPEN_LIST:
            return -1, 0
        while spans[-1, 1] > spans[-1, 0] and text[spans[-1, 1]] != _CLOSE_LIST:
            spans[-1, 1] -= _ONE
        if len(noted):
            noted[count, 0], noted[count, 1] = spans[0, 0], spans[0, 1]
        count += 1
        for key in range(min(1, len(noted)), len(keys)):
            for place in range(spans[key, 0], spans[key, 1]):
                out[written] = max(text[place], _SPACE)
                written += _ONE
            out[written] = _COMMA if key < len(keys) - 1 else _NEWLINE
            written += _ONE
        byte, at = _next(text, at)
    return int64(written) if byte == 0 else -1, count


@jit
def _spells(text: np.ndarray, at: int, word: np.ndarray) -> bool:
    if at + uint64(len(word)) > uint64(len(text)):
        return False
    same = True
    for place in range(len(word)):
        same &= text[at + uint64(place)] == word[place]
    return same


@jit
def _unescaped(text: np.ndarray, at: int, out: np.ndarray) -> tuple[int, int]:
    """Copy a string's characters to the same place in `out`. Returns where each ends; 0 for an unusual escape."""
    written = at
    while at + _ONE < uint64(len(text)) and text[at] != _QUOTE:
        out[written] = text[at]
        if text[at] == _ESCAPE:
            at += _ONE
            if text[at] != _ESCAPE:
                return at, uint64(0)
        at, written = at + _ONE, written + _ONE
    return at + _ONE, written


@jit
def _two_numbers(text: np.ndarray, start: int, stop: int, out: np.ndarray) -> bool:
    out[:], place = 0, 0
    for at in range(start, stop):
        if text[at] == _COMMA:
            place += 1
        elif 0 <= text[at] - _DIGIT < 10 and place < 2 and out[place] < 2**31:
            out[place] = 10 * out[place] + text[at] - _DIGIT
        elif text[at] > _SPACE and text[at] != _OPEN_LIST and text[at] != _CLOSE_LIST:
            return False
    return place == 1


@jit
def run_length_objects(text: np.ndarray, spans: np.ndarray, sizes: np.ndarray, out: np.ndarray) -> bool:
    for row in range(len(spans)):
        (byte, at), found = _next(text, uint64(spans[row, 0])), 0
        if byte != _OPEN:
            return False
        for _ in range(2):
            name = _next(text, at)[1]
            start = _next(text, _closing_quote(text, name) + _ONE)[1]
            (first, inside), end = _next(text, start), start
            if _spells(text, name, _SIZE):
                end = _end_of_value(text, start)
                found += _two_numbers(text, start, end, sizes[row])
            elif _spells(text, name, _COUNTS) and first == _QUOTE:
                end, last = _unescaped(text, inside, out)
                spans[row, 0], spans[row, 1] = inside, last
                found += 2 * (spans[row, 1] > 0)
            byte, at = _next(text, end)
        if found != 3 or byte != _CLOSE:
            return False
    return True
