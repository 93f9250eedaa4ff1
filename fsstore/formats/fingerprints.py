"""Knowing a redacted text again, wherever it stands, without keeping it. Pure."""

import re
from collections.abc import Collection, Iterator
from functools import partial
from hashlib import sha256
from typing import NamedTuple

from fsstore.formats.colours import across_colours

SHORTEST_ANYWHERE = 8
"""A shorter text, such as a PIN, would turn up within later words and numbers by chance."""
LONGEST_START = 24
"""A text of this size or more is known by its start too: half of it, and at most so many bytes."""

_LOW_BITS = bytes(it & 15 for it in range(256))
_CUT = re.compile("\u2026|\n?\\.\\.\\.".encode())


class Fingerprint(NamedTuple):
    """Of a text's bytes in UTF-8."""

    digest: str
    size: int
    hint: int
    """The low halves of its first two bytes. Only where those fit is a digest worked out."""
    start: str
    """Enough of a digest to know its start, and too little to work that out by guessing."""
    is_word: bool
    """It counts only with no letter or digit beside it."""

    @classmethod
    def of(cls, data: bytes, *, is_word: bool = False) -> "Fingerprint":
        first, second = data[:2].translate(_LOW_BITS)
        start = _digest(data[: _start_size(len(data))])[:8] if len(data) >= LONGEST_START else ""
        is_word |= len(data) < SHORTEST_ANYWHERE
        return cls(_digest(data), len(data), first << 4 | second, start, is_word)


def find(data: bytes, texts: Collection[Fingerprint]) -> Iterator[tuple[int, int]]:
    """Where the texts lie: whole, cut short or coloured. In no order, and they may overlap."""
    yield from _find(texts, data)
    yield from across_colours(data, partial(_find, texts))


def _find(texts: Collection[Fingerprint], data: bytes) -> Iterator[tuple[int, int]]:
    hints = data.translate(_LOW_BITS)
    for text in texts:
        hint, start = bytes(divmod(text.hint, 16)), -1
        while (start := hints.find(hint, start + 1)) >= 0:
            if end := _end_of(text, data, start):
                yield start, end


def _end_of(text: Fingerprint, data: bytes, start: int) -> int | None:
    end, known = start + text.size, start + _start_size(text.size)
    if text.start and not _digest(data[start:known]).startswith(text.start):
        return None
    if _digest(data[start:end]) == text.digest:
        in_word = data[max(start - 1, 0) : start].isalnum() or data[end : end + 1].isalnum()
        return None if in_word and text.is_word else end
    cut = _CUT.search(data, known, end + 4) if text.start else None
    return cut.start() if cut else None


def _start_size(size: int) -> int:
    return min(LONGEST_START, size // 2)


def _digest(data: bytes) -> str:
    return sha256(data).hexdigest()[:32]
