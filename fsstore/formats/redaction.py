"""A redaction's record, and applying it. Pure.

The record holds none of the text. For each string that was changed it has a digest and the changes
to make, so whoever meets that string again, in an old object or a new batch, makes them too.
It also has a fingerprint of each text, by which that is known in any later string.
"""

import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any

from fsstore.formats.fingerprints import Fingerprint, find
from fsstore.formats.jsonl import Batch, Dialect, Entry
from fsstore.formats.pieces import margins_of, piece_data, piece_entry
from fsstore.formats.prose import PLACEHOLDER, reword

Splice = tuple[int, int, str]
"""The characters from the first index up to the second, and what takes their place."""

Masks = Mapping[str, Sequence[Splice]]
"""By the digest of a string, its splices in order."""


@dataclass(frozen=True)
class Redaction:
    masks: Masks = field(default_factory=dict)
    texts: frozenset[Fingerprint] = frozenset()
    segments: Mapping[int, str] = field(default_factory=dict)
    """Each earlier segment that it changes, with the `sha256` that this has afterwards."""

    @classmethod
    def of(cls, stored: Any) -> "Redaction":
        masks, segments, *texts = stored
        return cls(
            {
                it: [(int(a), int(b), str(text)) for a, b, text in masks[it]]
                for it in masks
                if masks[it]
            },
            frozenset(
                Fingerprint(str(a), int(b), int(c) % 256, str(d), bool(e))
                for a, b, c, d, e in texts
            ),
            {int(number): str(digest) for number, digest in dict(segments).items()},
        )

    def as_field(self) -> list[object]:
        return [self.masks, self.segments, *sorted(self.texts)]

    def beyond(self, recorded: "Redactions") -> "Redaction | None":
        """What of it a log with these records lacks, if anything."""
        known = {digest for it in recorded.values() for digest in it.masks}
        masks = {digest: it for digest, it in self.masks.items() if digest not in known}
        texts = self.texts - texts_of(recorded.values())
        return Redaction(masks, texts) if masks or texts else None


Redactions = Mapping[int, Redaction]
"""A life's, by the numbers of their segments, in order."""


def texts_of(redactions: Iterable[Redaction]) -> frozenset[Fingerprint]:
    return frozenset(text for it in redactions for text in it.texts)


def utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def digest_of(text: str) -> str:
    return sha256(utf8(text)).hexdigest()[:32]


def merged(spans: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    joined: list[tuple[int, int]] = []
    for start, end in sorted(spans):
        if joined and start < joined[-1][1]:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        else:
            joined.append((start, end))
    return joined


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
    new = bytearray(whole := before + data + after)
    for start, end in find(whole, texts_of(redactions)):
        new[start:end] = b"*" * (end - start)
    return bytes(new[len(before) : len(before) + len(data)])


def is_masked_start(old: bytes, data: bytes) -> bool:
    """Whether `old` is how the data starts, but for the bytes in which it has `*`."""
    kept = re.finditer(rb"[^*]+", old)
    return (
        b"*" in old
        and len(old) <= len(data)
        and all(data.startswith(it[0], it.start()) for it in kept)
    )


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
    lines, entries, texts = list(batch.lines), list(batch.entries), texts_of(redactions.values())
    for index, entry in enumerate(batch.entries if redactions else ()):
        is_piece = entry.get("type") == "fsstore.file"
        if not is_piece and (new := _mask_new_entry(entry, redactions, texts)) != entry:
            lines[index], entries[index] = line_of(new, batch.dialect), new
    return Batch(lines, entries, batch.dialect)


def _mask_new_entry(entry: Entry, redactions: Redactions, texts: Collection[Fingerprint]) -> Entry:
    def change(text: str) -> str:
        for redaction in redactions.values():
            text = masked(text, redaction.masks)
        data = utf8(text)
        for start, end in reversed(merged(find(data, texts))):
            data = data[:start] + PLACEHOLDER.encode() + data[end:]
        return data.decode(errors="surrogatepass")

    return reword(entry, change)


def line_of(entry: Entry, dialect: Dialect) -> bytes:
    """By the standard library, so that every host comes to the bytes that the record names."""
    return json.dumps(entry, ensure_ascii=dialect == "wide", separators=(",", ":")).encode() + b"\n"
