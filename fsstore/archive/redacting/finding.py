"""Where a text is in a log, and the masks that take it out."""

from base64 import b64encode
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from datetime import datetime
from hashlib import sha256
from typing import NamedTuple

from fsstore.archive.attachments import ends_version
from fsstore.archive.naming import date_of
from fsstore.archive.redacting.secret import Secret
from fsstore.archive.searching.pattern import Span
from fsstore.formats.jsonl import Entry, parse
from fsstore.formats.label import fold_label, title_of
from fsstore.formats.names import Key
from fsstore.formats.pieces import piece_data
from fsstore.formats.prose import PLACEHOLDER, encoded_file, reword
from fsstore.formats.redaction import (
    Splice,
    digest_of,
    mask_entry,
    merged,
    spliced,
)
from fsstore.redelivery import meta_of
from fsstore.store import Snapshot

CONTEXT = 40
"""The characters that are shown on each side."""


class Occurrence(NamedTuple):
    """An entry or a file that holds the text."""

    subpath: str
    """Of a subagent or a file. Empty for the main transcript."""
    kind: str
    """The entry's `type`, or `file`."""
    time: datetime | None
    count: int  # type: ignore[assignment]
    excerpt: str
    """What stands round the first match, without the text."""


@dataclass(slots=True)
class Found:
    masks: dict[str, list[Splice]] = field(default_factory=dict)
    matches: set[str] = field(default_factory=set, repr=False)
    occurrences: list[Occurrence] = field(default_factory=list)
    fields: set[str] = field(default_factory=set)
    """Those that hold the text, and must stay as they are."""

    async def title(self, main: Snapshot) -> str:
        """As it will be. The present one may have the text in a form that no pattern fits."""
        label: dict[str, str] = {}
        async for segment, start, stop in main.runs(main.scan()):
            entries = parse(segment.lines()[start:stop], segment.header.json)
            label = fold_label(label, [mask_entry(it, self.masks) for it in entries])
        return title_of(label)

    def add(self, secret: Secret, entry: Entry, subpath: str = "") -> None:
        matches, encoded = list[tuple[int, str]](), encoded_file(entry)

        def change(text: str) -> str:
            if text != encoded and (spans := secret.spans(text)):
                self.masks[digest_of(text)] = [(*span, PLACEHOLDER) for span in spans]
                self.matches |= secret.matches(text)
                matches.append((len(spans), _excerpt(text, spans)))
            return text

        def spare(name: str, value: object) -> None:
            if secret.spans(name) or (isinstance(value, str) and secret.spans(value)):
                self.fields.add(name)

        reword(entry, change, spare)
        if matches:
            time, count = meta_of(entry).time, sum(count for count, _ in matches)
            kind, when = str(entry.get("type", "")), date_of(time) if time else None
            self.occurrences.append(Occurrence(subpath, kind, when, count, matches[0][1]))


async def find_in(log: Snapshot, key: Key, secret: Secret) -> Found:
    """In every segment that is intact, and so also in the entries that others have displaced."""
    if key.kind == "files":
        return await _find_in_file(log, key, secret)
    found = Found()
    async for segment in log.scan():
        for entry in secret.candidates(segment):
            found.add(secret, entry, key.subpath)
    return found


async def _find_in_file(log: Snapshot, key: Key, secret: Secret) -> Found:
    """Each byte of a match becomes `*`, so that sizes and offsets stay."""
    found, spans, reach = Found(), dict[str, list[Span]](), 0
    async for piece, following in _with_next(log):
        data = piece_data(piece)
        own = [it for it in secret.byte_spans(data + following) if it[0] < len(data)]
        if own:
            around = data[max(own[0][0] - 4096, 0) :] + following
            text = around[: own[0][1] - own[0][0] + 8192].decode(errors="replace")
            excerpt = _excerpt(text, matches) if (matches := secret.spans(text)) else PLACEHOLDER
            found.matches |= secret.matches((data + following).decode(errors="replace"))
            found.occurrences.append(Occurrence(key.subpath, "file", None, len(own), excerpt))
        if own := [(0, reach)] * (reach > 0) + own:
            digest, reach = digest_of(_spelling(piece)), own[-1][1] - len(data)
            clipped = ((start, min(end, len(data))) for start, end in own)
            spans[digest] = merged([*spans.get(digest, ()), *clipped])
            found.masks[digest] = _splices(piece, data, spans[digest])
    if found.masks:
        found.masks |= await _new_digests(log, found)
    return found


async def _with_next(log: Snapshot) -> AsyncIterator[tuple[Entry, bytes]]:
    """Each piece, and the bytes of the next one of its version, into which a match may go on."""
    waiting: Entry | None = None
    async for segment in log.scan():
        for piece in segment.entries():
            if waiting:
                yield waiting, piece_data(piece)
            waiting = piece
        if waiting and ends_version(segment.header):
            yield waiting, b""
            waiting = None
    if waiting:
        yield waiting, b""


async def _new_digests(log: Snapshot, found: Found) -> dict[str, list[Splice]]:
    digests: dict[str, list[Splice]] = {}
    for source in [it.header.source or {} async for it in log.scan() if ends_version(it.header)]:
        hashed, scan = sha256(), log.scan(source["first"], source["last"])
        async for segment in scan:
            for piece in segment.entries():
                hashed.update(piece_data(mask_entry(piece, found.masks)))
        if not scan.faults and hashed.hexdigest() != (old := source["sha256"]):
            digests[digest_of(old)] = [(0, len(old), hashed.hexdigest())]
    return digests


def _spelling(piece: Entry) -> str:
    return str(piece["text"] if "text" in piece else piece["base64"])


def _splices(piece: Entry, data: bytes, spans: list[Span]) -> list[Splice]:
    """Spans of a piece's bytes, as changes to the string that spells it."""
    if "text" in piece:
        splices, position, done = list[Splice](), 0, 0
        for start, end in spans:
            first = position + len(data[done:start].decode())
            position, done = first + len(data[start:end].decode()), end
            splices.append((first, position, "*" * (end - start)))
        return splices
    new = bytearray(data)
    for start, end in spans:
        new[start:end] = b"*" * (end - start)
    groups = merged((start // 3, -(-end // 3)) for start, end in spans)
    return [(4 * a, 4 * b, b64encode(new[3 * a : 3 * b]).decode()) for a, b in groups]


def _excerpt(text: str, spans: list[Span]) -> str:
    new, start = spliced(text, ((*span, PLACEHOLDER) for span in spans)), spans[0][0]
    return " ".join(new[max(start - CONTEXT, 0) : start + len(PLACEHOLDER) + CONTEXT].split())
