"""The text to take out, in each form in which a transcript may have it. Pure."""

import json
import re
from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby
from operator import itemgetter
from unicodedata import normalize

from fsstore.archive.searching.pattern import Pattern, Span
from fsstore.errors import InvalidInputError
from fsstore.formats.colours import across_colours, plain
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

_FEW = 8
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
        self._patterns, self._known = [pattern(text)], set[Fingerprint]()
        self._starts = _Starts((), ignore_case)
        self._ignores_case, self._exact = ignore_case, ""
        self._any_case: Pattern | None = None
        self.is_regex = regex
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
        self._starts = _Starts([text], ignore_case)
        self._exact = json.dumps(text, ensure_ascii=False)[1:-1]
        self._any_case = None if ignore_case else Pattern(text)

    def learn(self, matches: Iterable[str]) -> bool:
        """From now on, find an expression's matches also cut short. Returns whether any can be."""
        long = {it for it in matches if len(it) > SHORTEST_START}
        self._starts = _Starts(long, self._ignores_case)
        return bool(long)

    def has_other_case(self, segment: Segment) -> bool:
        """Whether a literal is there in a case that does not count."""
        if not self._any_case:
            return False
        spans = self._any_case.candidates(segment.data)
        lines = (segment.data[start:end].decode(errors="replace") for start, end in spans if start)
        return any(
            self._exact.casefold() in it.replace(self._exact, " ").casefold() for it in lines
        )

    def candidates(self, segment: Segment) -> list[Entry]:
        """The entries that may hold it. The rest are not parsed."""
        data, patterns = segment.data, (*self._patterns, *self._starts.signs)
        spans = sorted({span for it in patterns for span in it.candidates(data)})
        lines = [data[start:end] for start, end in spans if start]  # the first is the header
        some = replace(segment.header, count=len(lines))
        return Segment(some, segment.digest, b"\n".join((b"", *lines, b""))).entries()

    def matches(self, text: str) -> set[str]:
        """Each as it stands, and without any colour codes."""
        found = {text[start:end] for it in self._patterns for start, end in it.spans(text)}
        return found | set(map(plain, found))

    def fingerprints(self, matches: Iterable[str]) -> set[Fingerprint]:
        """Of a literal's forms, and of these matches.

        One that counts only by what stands round it may mean something else elsewhere.
        """
        found = set(self._known)
        for it in matches:
            if len(it) >= SHORTEST and it.strip("*") not in PLACEHOLDER and it in self.matches(it):
                is_word = not any(it in match for match in self.matches(f"a{it}a"))
                found.add(Fingerprint.of(utf8(it), is_word=is_word))
        return found

    def spans(self, text: str) -> list[Span]:
        """What an earlier redaction has put in is no match, or none would ever finish."""
        whole = (span for it in self._patterns for span in it.spans(text))
        found = merged(
            [*whole, *self._starts.spans(text), *across_colours(text, self._starts.spans)]
        )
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


class _Starts:
    """Texts as they are cut short: by the agent in prompts and results, and by a summary."""

    def __init__(self, texts: Collection[str], ignore_case: bool) -> None:
        self._texts = sorted(map(_squeezed, texts))
        self._reach = 2 * max(map(len, texts), default=0) + len("\n...")
        starts = {it[: max(min(SHORTEST_START, len(it) // 2 + 1), SHORTEST)] for it in texts}
        tree = _any_of({re.sub(r"\s+", " ", it).strip() for it in starts})
        self._start = re.compile(f"(?=({tree}))", re.I if ignore_case else 0)
        self.signs = [*map(Pattern, starts if len(starts) <= _FEW else ("\u2026", "..."))]
        """A line with none of these has no such text."""

    def spans(self, text: str) -> Iterator[Span]:
        cuts = (it.start() for it in _CUT.finditer(text)) if self._texts else ()
        near = merged((max(it - self._reach, 0), it) for it in cuts)
        for match in (match for span in near for match in self._start.finditer(text, *span)):
            start, end = match.span(1)
            if cut := _CUT.search(text, end, start + self._reach):
                kept = _squeezed(text[start : cut.start()])
                place = bisect_left(self._texts, kept)
                if any(it.startswith(kept) for it in self._texts[place : place + 1]):
                    yield start, cut.start()


def _any_of(texts: Collection[str]) -> str:
    """An expression that branches at each character. A flat one would try every text in turn."""
    if "" in texts:
        return ""
    branches = (
        (r"\s+" if first == " " else re.escape(first)) + _any_of([it[1:] for it in same])
        for first, same in groupby(sorted(texts), itemgetter(0))
    )
    return f"(?:{'|'.join(branches)})"


def _squeezed(text: str) -> str:
    """Without what joining or numbering its lines would change."""
    return re.sub(r"\s+(?:\d+[\u2192\t])?", "", text).casefold()
