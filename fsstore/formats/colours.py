"""Finding a text that has a terminal's colour codes in it, which nobody sees. Pure."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate
from typing import AnyStr

CODE = r"(?:\[[0-9;:]*[mK]|\(B)"
"""What follows the escape character."""

_IN_TEXT = re.compile(rf"\x1b{CODE}")
_IN_BYTES = re.compile(_IN_TEXT.pattern.encode())


def plain(text: str) -> str:
    return _IN_TEXT.sub("", text)


def across_colours(
    text: AnyStr, find: Callable[[AnyStr], Iterable[tuple[int, int]]]
) -> Iterator[tuple[int, int]]:
    """What is found once the codes are taken out, as spans of the text that has them."""
    code = _IN_TEXT if isinstance(text, str) else _IN_BYTES
    codes: list[tuple[int, int]] = [it.span() for it in code.finditer(text)]
    if not codes:
        return
    removed = [0, *accumulate(end - start for start, end in codes)]
    places = [start - before for (start, _), before in zip(codes, removed, strict=False)]
    for start, end in find(code.sub(text[:0], text)):
        yield start + removed[bisect_right(places, start)], end + removed[bisect_left(places, end)]
