"""Whether JSON may hold a match, told from its bytes without parsing it. Pure.

A match needs certain words. A word is either there in its *usual* spelling, as `bytes.lower` leaves
it, or one of its characters has an *unusual* one: an escape, or a capital outside ASCII. Bytes
with neither cannot hold the word.
"""

import json
import re
from collections.abc import Iterable, Iterator
from functools import cache
from importlib import import_module
from itertools import chain
from typing import Any, NamedTuple

from stringzilla import find, translate

from fsstore.formats.colours import CODE

MOST_WORDS = 4
"""Of those that are all needed, the longest are looked for."""
_LOWERED = bytes(range(256)).lower()

BLOCK = 2**17
"""About so many bytes are searched at a time, so that every pass finds them in the CPU's cache."""
STRETCH = 4096
"""Escapes come in runs, so after each one so many bytes are searched by an expression."""

_BREAKS = re.compile("[\\s\u0131\u0307]+")
"""Space, where a reader's text may join two strings; and what `re` takes for a plain `i`."""
_ADDED = "/!#():"
"""What `formats.speech` may put round a word, as in the `!ls` of `<bash-input>ls`."""
_LAST_CASED = 0x1F000
_COLOUR = re.compile(rf"\\u001b{CODE}".encode(), re.I)

_Line = tuple[int, int]


class _Word:
    def __init__(self, folded: str) -> None:
        self.length = len(folded)
        self._usual = _utf8(json.dumps(folded, ensure_ascii=False)[1:-1])
        others = {other for char in folded for other in _other_cases().get(char, "")}
        self._unusual = [_utf8(it) for it in others if not it.isascii()]
        self._unusual += [rb"\/"] if "/" in folded else []
        # Of a surrogate pair, the second half will do.
        units = {it.encode("utf-16-be", "surrogatepass")[-2:].hex() for it in (*folded, *others)}
        self._escapes = re.compile(rf"\\u(?:{'|'.join(sorted(units))})".encode())

    def lines(self, lowered: bytes) -> Iterator[_Line]:
        # A search for one byte is the quickest of all.
        unusual = (it for it in self._unusual if it[0] in lowered)
        for spelling in self._usual, *unusual:
            end = 0
            while (found := find(lowered, spelling, end)) >= 0:
                start, end = line_at(lowered, found)
                yield start, end
        end = 0
        while (found := find(lowered, rb"\u", end)) >= 0:
            end = found + STRETCH
            if escape := self._escapes.search(lowered, found, end + len(r"\u0000")):
                start, end = line_at(lowered, escape.start())
                yield start, end


class _Either(NamedTuple):
    choices: list["Prefilter"]

    @property
    def length(self) -> int:
        return min(it.needs[0].length if it.needs else 0 for it in self.choices)

    def lines(self, lowered: bytes) -> Iterator[_Line]:
        for choice in self.choices:
            yield from choice.passing(lowered)


class Prefilter:
    """What every match needs. It ignores case, whether or not the pattern does."""

    def __init__(self, needs: Iterable[_Word | _Either]) -> None:
        telling = (it for it in needs if it.length)
        self.needs = sorted(telling, key=lambda it: -it.length)[:MOST_WORDS]

    @classmethod
    def of_literals(cls, texts: Iterable[str]) -> "Prefilter":
        return cls([_Either([cls(_words(text)) for text in texts])])

    @classmethod
    def of_expression(cls, expression: re.Pattern[str]) -> "Prefilter":
        try:
            tree = import_module("re._parser").parse(expression.pattern, expression.flags)
            return cls(_needs(tree))
        except (ImportError, AttributeError, TypeError, ValueError, RecursionError):
            return cls([])  # the parser is private to `re`, and without it everything passes

    def lines(self, data: bytes) -> list[_Line]:
        if not self.needs:
            return [it.span() for it in re.finditer(b".+", data)]
        return sorted(set(self._in_blocks(data)))

    def _in_blocks(self, data: bytes) -> Iterator[_Line]:
        offset = 0
        while offset < len(data):
            stop = data.find(b"\n", offset + BLOCK) + 1 or len(data)
            lowered = translate(data[offset:stop], _LOWERED)
            for start, end in chain(self.passing(lowered), self._coloured(lowered)):
                yield offset + start, offset + end
            offset = stop

    def _coloured(self, lowered: bytes) -> Iterator[_Line]:
        """A colour code may lie within a word."""
        end = 0
        while (found := find(lowered, rb"\u001b", end)) >= 0:
            start, end = line_at(lowered, found)
            if any(self.passing(_COLOUR.sub(b"", lowered[start:end]))):
                yield start, end

    def passing(self, lowered: bytes) -> Iterator[_Line]:
        """In no order, and some more than once."""
        first, *others = self.needs
        for start, end in first.lines(lowered):
            if all(any(it.lines(lowered[start:end])) for it in others):
                yield start, end


def line_at(data: bytes, place: int) -> _Line:
    end = data.find(b"\n", place)
    return data.rfind(b"\n", 0, place) + 1, len(data) if end < 0 else end


def _needs(tree: Iterable[tuple[Any, Any]]) -> Iterator[_Word | _Either]:
    """What a parsed expression needs. Whatever is not known here needs nothing."""
    literal = ""
    for operator, operand in tree:
        if operator.name == "LITERAL":
            literal += chr(operand)
            continue
        yield from _words(literal)
        literal = ""
        match operator.name:
            case "SUBPATTERN":
                yield from _needs(operand[-1])
            case "ATOMIC_GROUP":
                yield from _needs(operand)
            case "MAX_REPEAT" | "MIN_REPEAT" | "POSSESSIVE_REPEAT" if operand[0] > 0:
                yield from _needs(operand[-1])
            case "BRANCH":
                yield _Either([Prefilter(_needs(it)) for it in operand[-1]])
    yield from _words(literal)


def _words(text: str) -> list[_Word]:
    words = {it.strip(_ADDED) for it in _BREAKS.split(text.casefold())} - {""}
    return [_Word(it) for it in sorted(words, key=lambda it: (-len(it), it))[:MOST_WORDS]]


@cache
def _other_cases() -> dict[str, str]:
    """For a folded character, each other one whose folding has it."""
    others = {"i": "\u0131"}
    for start in range(0, _LAST_CASED, 256):
        block = "".join(map(chr, range(start, start + 256)))
        for char in block if block.casefold() != block else "":
            for part in folded if (folded := char.casefold()) != char else "":
                others[part] = others.get(part, "") + char
    return others


def _utf8(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")
