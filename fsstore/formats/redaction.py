"""A redaction's record, and applying it. Pure.

The record holds none of the text. For each string that was changed it has a digest and the changes
to make, so whoever meets that string again, in an old object or a new batch, makes them too.
One of those strings is the text alone, by which it is known in any later string as well.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from typing import Any

from fsstore.formats.jsonl import Batch, Dialect, Entry
from fsstore.formats.pieces import margins_of, piece_data, piece_entry
from fsstore.formats.prose import PLACEHOLDER, reword

Splice = tuple[int, int, str]
"""The characters from the first index up to the second, and what takes their place."""

Masks = Mapping[str, Sequence[Splice]]
"""By the digest of a string, its splices in order."""

SHORTEST_KNOWN = 8
"""A shorter text, such as a PIN, would turn up in later turns by chance."""
MOST_LENGTHS = 16
"""Each costs a digest for each word of a batch. A pattern with matches of more has no one text."""

_WORD_START = re.compile(r"(?<![^\W_])\S")


@dataclass(frozen=True)
class Redaction:
    masks: Masks
    segments: Mapping[int, str]
    """Each earlier segment that it changes, with the `sha256` that this has afterwards."""

    @classmethod
    def of(cls, field: Any) -> "Redaction":
        masks, segments = field
        return cls(
            {
                it: [(int(a), int(b), str(text)) for a, b, text in masks[it]]
                for it in masks
                if masks[it]
            },
            {int(number): str(digest) for number, digest in dict(segments).items()},
        )

    def find(self, text: str) -> Iterator[tuple[int, int]]:
        """Where a text that it has taken out starts a word of this string."""
        lengths, done = [it for it in self._lengths if it <= len(text)], 0
        for start in map(re.Match.start, _WORD_START.finditer(text if lengths else "")):
            for end in (start + it for it in lengths if done <= start <= len(text) - it):
                if self.masks.get(digest_of(text[start:end])) == mask_of_whole(end - start):
                    yield start, (done := end)

    @property
    def texts(self) -> Masks:
        """The masks that stand for a text alone."""
        return {
            digest: it
            for digest, it in self.masks.items()
            if it == mask_of_whole(it[0][1]) and it[0][1] >= SHORTEST_KNOWN
        }

    @cached_property
    def _lengths(self) -> list[int]:
        lengths = sorted({it[0][1] for it in self.texts.values()}, reverse=True)
        return lengths if len(lengths) <= MOST_LENGTHS else []


Redactions = Mapping[int, Redaction]
"""A life's, by the numbers of their segments, in order."""


def digest_of(text: str) -> str:
    return sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]


def unrecorded(masks: Masks, redactions: Redactions) -> dict[str, Sequence[Splice]]:
    known = {digest for it in redactions.values() for digest in it.masks}
    return {digest: it for digest, it in masks.items() if digest not in known}


def mask_of_whole(length: int) -> list[Splice]:
    return [(0, length, PLACEHOLDER)]


def spliced(text: str, splices: Iterable[Splice]) -> str:
    parts, done = list[str](), 0
    for start, end, new in splices:
        parts += text[done:start], new
        done = end
    return "".join((*parts, text[done:]))


def masked(text: str, masks: Masks) -> str:
    splices = masks.get(digest_of(text))
    return spliced(text, splices) if splices else text


def mask_entry(entry: Entry, masks: Masks) -> Entry:
    return reword(entry, lambda text: masked(text, masks))


def mask_source(source: dict[str, Any] | None, masks: Masks) -> dict[str, Any] | None:
    """The end of a file's version names the digest of its content, which changes with that."""
    if not (source and "path" in source):
        return source
    return source | {"sha256": masked(source["sha256"], masks)}


def is_redacted_file(digest: str, redactions: Redactions) -> bool:
    return any(digest_of(digest) in it.masks for it in redactions.values())


def mask_bytes(before: bytes, data: bytes, after: bytes, redactions: Iterable[Redaction]) -> bytes:
    """A part of a file, with a `*` for each byte of the texts that were taken out."""
    text = (before + data + after).decode(errors="surrogateescape")
    for redaction in redactions:
        spans = [
            (a, b, text[a:b].encode(errors="surrogateescape")) for a, b in redaction.find(text)
        ]
        text = spliced(text, ((start, end, "*" * len(old)) for start, end, old in spans))
    return text.encode(errors="surrogateescape")[len(before) : len(before) + len(data)]


def mask_piece(piece: Entry, redactions: Sequence[Redaction]) -> Entry:
    """A labelled piece, without its margins."""
    (before, after), known = margins_of(piece), piece
    for redaction in redactions:
        known = mask_entry(known, redaction.masks)
    # Each finds its texts in the bytes as they came: half a text, once masked, would hide the rest.
    data, by_digest = piece_data(piece), piece_data(known)
    new = mask_bytes(before, data, after, redactions)
    if by_digest != data:
        new = bytes(a if a != old else b for old, a, b in zip(data, by_digest, new, strict=True))
    return piece_entry(new) | {"file": known["file"], "piece": piece["piece"]}


def mask_batch(batch: Batch, redactions: Redactions) -> Batch:
    """What comes after a redaction, as that would have left it.

    A piece of a file is passed over, since it can change only along with the digest of all of it.
    """
    lines, entries = list(batch.lines), list(batch.entries)
    for index, entry in enumerate(batch.entries if redactions else ()):
        is_piece = entry.get("type") == "fsstore.file"
        if not is_piece and (new := _mask_new_entry(entry, redactions)) != entry:
            lines[index], entries[index] = line_of(new, batch.dialect), new
    return Batch(lines, entries, batch.dialect)


def _mask_new_entry(entry: Entry, redactions: Redactions) -> Entry:
    def change(text: str) -> str:
        for redaction in redactions.values():
            text = masked(text, redaction.masks)
        for redaction in redactions.values():
            text = spliced(text, ((*span, PLACEHOLDER) for span in redaction.find(text)))
        return text

    return reword(entry, change)


def line_of(entry: Entry, dialect: Dialect) -> bytes:
    """By the standard library, so that every host comes to the bytes that the record names."""
    return json.dumps(entry, ensure_ascii=dialect == "wide", separators=(",", ":")).encode() + b"\n"
