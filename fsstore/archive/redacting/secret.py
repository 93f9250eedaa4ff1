"""The text to take out, in each form in which a transcript may have it. Pure."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from unicodedata import normalize

from fsstore.archive.searching.pattern import Pattern, Span
from fsstore.errors import InvalidInputError
from fsstore.formats.fingerprints import Fingerprint
from fsstore.formats.jsonl import Entry
from fsstore.formats.pieces import MARGIN_BYTES
from fsstore.formats.prose import PLACEHOLDER
from fsstore.formats.redaction import merged, spliced, utf8
from fsstore.formats.segment import Segment

SHORTEST = 4
LONGEST_BYTES = MARGIN_BYTES // 2
"""With room for its other forms. A longer text could come back across two pieces of a file."""
SHORTEST_START = 12
"""So much of a literal counts as a match where it was cut short, or over half of a shorter one."""

_PLACEHOLDERS = re.compile(re.escape(PLACEHOLDER))
_CUT = re.compile(r"\u2026|\n?\.\.\.")
_KEY = re.compile(r"^[\w+/=-]{16,}$|[\w+/=-]{32,}", re.ASCII)
"""In a text of several lines, such a word with a digit in it is a secret by itself."""
_BETWEEN_LINES = r"\s[\s\d\u2192:|+>#-]*?"
"""Tools number, indent and quote lines, and a title joins them."""
_LAST_WORD = re.compile(r"\S+(?=\u2026$)")


class Secret:
    def __init__(self, text: str, *, regex: bool = False, ignore_case: bool = False) -> None:
        pattern = partial(Pattern, regex=regex, case_sensitive=not ignore_case)
        self._patterns, self._start, self._text = [pattern(text)], None, text
        self._known = set[Fingerprint]()
        if regex:
            return
        if len(text.strip()) < SHORTEST or text.strip("*") in PLACEHOLDER:
            raise InvalidInputError(
                f"The text must have {SHORTEST} characters or more, and be no part of "
                f"{PLACEHOLDER}. Give more of it, or a --regex that says what stands round it."
            )
        if len(utf8(text)) > LONGEST_BYTES:
            raise InvalidInputError(
                f"The text is over {LONGEST_BYTES // 1024} KiB. Give it in parts, or remove its "
                "sessions with `fsstore rm --purge`."
            )
        forms = {text, normalize("NFC", text), normalize("NFD", text)}
        forms |= {re.sub(r"\r?\n", ending, it) for it in forms for ending in ("\n", "\r\n")}
        forms |= {json.dumps(it, ensure_ascii=a)[1:-1] for it in forms for a in (True, False)}
        lines = [line for it in text.splitlines() if (line := it.strip())]
        if len(lines) > 1:
            forms |= {it for line in lines for it in _KEY.findall(line) if re.search(r"\d", it)}
        self._patterns = [*map(pattern, sorted(forms))]
        if len(lines) > 1:
            rest = (f"(?>{_BETWEEN_LINES}{re.escape(it)})" for it in lines[1:])
            self._patterns.append(pattern(re.escape(lines[0]) + "".join(rest), regex=True))
        self._known = {Fingerprint.of(utf8(it)) for it in forms}
        self._start = pattern(text[: max(min(SHORTEST_START, len(text) // 2 + 1), SHORTEST)])

    def candidates(self, segment: Segment) -> list[Entry]:
        """The entries that may hold it. The rest are not parsed."""
        data, patterns = segment.data, filter(None, (*self._patterns, self._start))
        spans = sorted({span for it in patterns for span in it.candidates(data)})
        lines = [data[start:end] for start, end in spans if start]  # the first is the header
        some = replace(segment.header, count=len(lines))
        return Segment(some, segment.digest, b"\n".join((b"", *lines, b""))).entries()

    def fingerprints(self, text: str) -> set[Fingerprint]:
        """Of a literal's forms, and of each match in this text.

        One that counts only by what stands round it may mean something else elsewhere.
        """
        found = set(self._known)
        for it in self._matches(text):
            if len(it) >= SHORTEST and it.strip("*") not in PLACEHOLDER and it in self._matches(it):
                is_word = not any(it in match for match in self._matches(f"a{it}a"))
                found.add(Fingerprint.of(utf8(it), is_word=is_word))
        return found

    def spans(self, text: str) -> list[Span]:
        """What an earlier redaction has put in is no match, or none would ever finish."""
        whole = (span for it in self._patterns for span in it.spans(text))
        found = merged([*whole, *self._cut_short(text)])
        done = [it.span() for it in _PLACEHOLDERS.finditer(text)] if found else []
        return [
            (start, end)
            for start, end in found
            if text[start:end].strip("*") and not any(a <= start and end <= b for a, b in done)
        ]

    def byte_spans(self, data: bytes) -> Iterator[Span]:
        text, position, offset = data.decode(errors="surrogateescape"), 0, 0
        for start, end in self.spans(text):
            first = offset + len(text[position:start].encode(errors="surrogateescape"))
            position, offset = end, first + len(text[start:end].encode(errors="surrogateescape"))
            yield first, offset

    def hidden(self, text: str) -> str:
        """For a report. A title's last word goes too if it was cut, as no pattern may know it."""
        return _LAST_WORD.sub("", spliced(text, ((*it, PLACEHOLDER) for it in self.spans(text))))

    def _matches(self, text: str) -> set[str]:
        return {text[start:end] for it in self._patterns for start, end in it.spans(text)}

    def _cut_short(self, text: str) -> Iterator[Span]:
        """The agent shortens prompts and results, and a summary shortens titles."""
        for start, end in self._start.spans(text) if self._start else ():
            cut = _CUT.search(text, end, start + len(self._text) + 4)
            if cut and self._text.casefold().startswith(text[start : cut.start()].casefold()):
                yield start, cut.start()
