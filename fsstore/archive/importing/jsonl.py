"""A JSON Lines file as a feed. Its record is the length and the hash of what has been read."""

import asyncio
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from hashlib import sha256
from io import BufferedReader
from pathlib import PurePath

from fsstore.archive.attachments import Attachment
from fsstore.archive.importing import peek
from fsstore.archive.importing.clock import HostClock
from fsstore.archive.importing.lines import Lines
from fsstore.archive.importing.origin import (
    CHUNK_BYTES,
    Chunk,
    DivergedError,
    Source,
    digest,
    latest,
)
from fsstore.archive.layout import Notify
from fsstore.archive.notice import Notice
from fsstore.formats.jsonl import Entry, freeze
from fsstore.limits import Limits


@dataclass(frozen=True)
class JsonlFeed:
    name: str
    open: Callable[[], BufferedReader]
    size: int
    dated: float
    notify: Notify
    limits: Limits
    clock: HostClock
    metadata: Entry | None = None
    """A subagent's, which follows its lines."""
    described: float = 0.0
    """When that was written."""
    birth = ""

    async def began(self) -> float | None:
        with self.open() as file:
            return self.clock.earliest(peek.first_time(peek.opening_of(file)))

    def whole(self) -> AsyncIterator[Chunk]:
        return self.after(None, 0)

    async def after(self, source: Source | None, number: int) -> AsyncIterator[Chunk]:
        with self.open() as file:
            cursor = _Cursor(file, self.limits)
            if source and not await asyncio.to_thread(cursor.skip, source):
                raise DivergedError
            known = source.get("metadata") if source else None
            while not cursor.done:
                # Not on a thread: parsing holds the GIL, and the loop would queue for it.
                yield self._chunk(cursor, known)
        if cursor.torn:
            message = f"Line {cursor.line} is still being written. A later import will add it."
            self.notify(Notice("incomplete", self.name, message))
        if broken := cursor.damaged - cursor.too_long:
            self.notify(_damage_notice(self.name, sorted(broken), "not one JSON object in UTF-8"))
        if cursor.too_long:
            fault = f"over an entry's limit of {self.limits.entry_bytes >> 20} MiB"
            self.notify(_damage_notice(self.name, sorted(cursor.too_long), fault))

    def _chunk(self, cursor: "_Cursor", metadata: str | None) -> Chunk:
        start, lines = cursor.offset, cursor.read()
        if cursor.done and self.metadata and metadata != (current := digest([self.metadata])):
            lines.add(freeze([self.metadata]).lines[0], 0)
            metadata = current
        return Chunk(
            lines.batch,
            cursor.source | ({"metadata": metadata} if metadata else {}),
            latest(lines.entries, self.dated, self.clock),
            last=cursor.done,
            damage=_damage(self.name, lines, self.dated),
            size=cursor.offset - start,
        )


def _damage(name: str, lines: Lines, written: float) -> Attachment | None:
    """Named for its content, so that it is stored once, and never in place of other damage."""
    if not lines.damaged:
        return None
    data = b"".join(lines.damaged.values())
    leaf = f"{PurePath(name).stem[:50]}.line-{min(lines.damaged)}.{sha256(data).hexdigest()[:8]}"
    return Attachment.of(f"damaged-lines/{leaf}.bin", data, written)


def _damage_notice(name: str, numbers: list[int], fault: str) -> Notice:
    which = f"Line {numbers[0]} is"
    if len(numbers) > 1:
        more = f" and {len(numbers) - 5:,} more" if len(numbers) > 5 else ""
        which = f"Lines {', '.join(map(str, numbers[:5]))}{more} are"
    return Notice(
        "damaged",
        name,
        f"{which} {fault}. Any whole records there were imported, and the "
        "raw bytes are archived in the session's damaged-lines/, which `fsstore export` writes.",
    )


class _Cursor:
    """How far a file has been read."""

    def __init__(self, file: BufferedReader, limits: Limits) -> None:
        self._limits = limits
        self.offset = 0
        self.line = 1
        self.done = self.torn = False
        self.damaged: set[int] = set()
        self.too_long: set[int] = set()
        self._file = file
        self._hash = sha256()

    @property
    def source(self) -> Source:
        return {"offset": self.offset, "sha256": self._hash.hexdigest()}

    def skip(self, source: Source) -> bool:
        """Pass over what was read before. Returns whether the file still starts with that."""
        while data := self._file.read(min(source.get("offset", 0) - self.offset, CHUNK_BYTES)):
            self._take(data, data.count(b"\n"))
        return self.source.items() <= source.items()

    def read(self) -> Lines:
        lines, stop = Lines(self._limits.entry_bytes), self.offset + CHUNK_BYTES
        while raw := self._file.readline(lines.longest):
            if not lines.add(raw, self.line):
                self.torn = True
                break
            self._take(raw, raw.endswith(b"\n"))
            if self.offset >= stop or len(lines.entries) >= self._limits.chunk_lines:
                break
        self.done = self.torn or not self._file.peek(1)
        self.damaged.update(lines.damaged)
        self.too_long |= lines.too_long
        return lines

    def _take(self, data: bytes, lines: int) -> None:
        self._hash.update(data)
        self.offset += len(data)
        self.line += lines
