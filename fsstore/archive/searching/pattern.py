"""What is looked for, and where it lies in a text. Pure."""

import re
import warnings
from collections.abc import Iterator
from functools import partial
from unicodedata import normalize

from fsstore.archive.searching.prefilter import Prefilter
from fsstore.errors import InvalidInputError
from fsstore.formats.colours import across_colours, plain
from fsstore.formats.redaction import merged

Span = tuple[int, int]
"""A match's start and end, as for a slice."""

_LONGEST_FOLDING = 3


class Pattern:
    """A literal text or a regular expression. No repr or error holds it: it may be a secret.

    A literal that ignores case is compared by Unicode case folding, so `STRASSE` finds `Straße`,
    and with its accents both composed and decomposed. An expression is Python's, in which `^` and
    `$` match at each line.
    """

    def __init__(self, text: str, *, regex: bool = False, case_sensitive: bool = False) -> None:
        if not isinstance(text, str):
            raise InvalidInputError(f"The pattern is a string, not {type(text).__name__}.")
        if not text:
            raise InvalidInputError("The pattern is empty. Give the text to look for.")
        self.regex, self.case_sensitive = regex, case_sensitive
        self._folds = not (regex or case_sensitive)
        self.longest: int | None = None
        """The most characters that a match of a literal can have."""
        if regex:
            self._expression = _compile(text, re.M if case_sensitive else re.M | re.I)
            self._prefilter = Prefilter.of_expression(self._expression)
            return
        forms = [text]
        if self._folds:
            spellings = text, normalize("NFC", text), normalize("NFD", text)
            forms = sorted({it.casefold() for it in spellings}, key=lambda it: (-len(it), it))
        self.longest = len(forms[0])
        self._expression = re.compile("|".join(map(re.escape, forms)))
        self._prefilter = Prefilter.of_literals(forms)

    def __repr__(self) -> str:
        return f"Pattern(..., regex={self.regex}, case_sensitive={self.case_sensitive})"

    def spans(self, text: str, start: int = 0) -> Iterator[Span]:
        """The matches from `start` on, in order. None is empty, and none overlaps another.

        A match may have a terminal's colour codes in it, which nobody sees.
        """
        if "\x1b" not in text:
            return self._spans(text, start)
        find = partial(self._spans, start=len(plain(text[:start])))
        return iter(merged([*self._spans(text, start), *across_colours(text, find)]))

    def _spans(self, text: str, start: int) -> Iterator[Span]:
        searched = text.casefold() if self._folds else text
        same = len(searched) == len(text)
        matches = self._expression.finditer(
            searched, start if same else len(text[:start].casefold())
        )
        found = (it.span() for it in matches if it.end() > it.start())
        return found if same else _unfolded(found, text)

    def matches(self, text: str) -> bool:
        return next(self.spans(text), None) is not None

    def candidates(self, data: bytes) -> list[Span]:
        """Where the JSON lines lie in which a string or key may match, however it is escaped.

        They come in order, and without their line feeds. It knows nothing of base64.
        """
        return self._prefilter.lines(data)


def _compile(text: str, flags: int) -> re.Pattern[str]:
    try:
        with warnings.catch_warnings(action="error", category=FutureWarning):
            return re.compile(text, flags)
    except re.error as error:
        # Some of the messages quote a part of the expression.
        cause = re.split(r"""['"\\]|(?<=range) |(?<=extension) """, error.msg)[0].strip()
        cause += "" if error.pos is None else f" at character {error.pos + 1}"
    except FutureWarning:
        cause = "a set has `[`, `--`, `&&`, `~~` or `||` unescaped; for [[:digit:]] write \\d"
    except (OverflowError, RecursionError, ValueError):
        cause = "it repeats or nests too much, or its flags conflict"
    raise InvalidInputError(
        f"The pattern is not a regular expression in Python's syntax: {cause}. "
        "Correct it, or leave out --regex to look for the text as it stands."
    )


def _unfolded(spans: Iterator[Span], text: str) -> Iterator[Span]:
    """Spans in the folded text as spans in `text`, some of whose characters fold to several."""
    index = folded = done = 0

    def index_of(place: int) -> int:
        """Go on to the character whose folding has this place."""
        nonlocal index, folded
        while True:
            step = (place - folded) // _LONGEST_FOLDING or 1
            after = folded + len(text[index : index + step].casefold())
            if after > place:
                return index
            index, folded = index + step, after

    for start, end in spans:
        start, end = max(index_of(start), done), index_of(end - 1) + 1
        if start < end:
            yield start, (done := end)
