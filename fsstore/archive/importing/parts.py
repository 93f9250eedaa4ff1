"""Sessions in the layout of the Claude SDK's S3 example: one time-named object for each batch."""

import asyncio
import json
import re
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass, field
from functools import partial
from io import BufferedReader, BytesIO

from fsstore.archive.importing import peek
from fsstore.archive.importing.choice import EXCLUDED, Exclusions
from fsstore.archive.importing.clock import HostClock
from fsstore.archive.importing.jsonl import JsonlFeed
from fsstore.archive.importing.origin import Chunk, Dates, Opened, Part, Source, digest
from fsstore.archive.importing.report import ImportReport
from fsstore.archive.layout import Notify, name_of
from fsstore.errors import InvalidInputError
from fsstore.formats.jsonl import Entry
from fsstore.formats.names import Key
from fsstore.limits import Limits
from fsstore.redelivery import Outline, Plan, Seen, meta_of, plan
from fsstore.runtime import each, together
from fsstore.store import ForeignObject, ForeignObjects
from fsstore.timing import REPLAY_WINDOW

_PART = re.compile(r"([^/]+)/([^/]+)/(?:(.+)/)?part-([0-9]{13})-[0-9a-f]{6}\.jsonl")


async def find_parted(
    storage: ForeignObjects, clock: HostClock, tenant: str
) -> list["PartedSession"]:
    sessions: dict[Key, PartedSession] = {}

    async def visit(project: str) -> None:
        for stat in await storage.under(project):
            if match := _PART.fullmatch(stat.name):
                key = Key(match[1], match[2], match[3] or "", tenant=tenant)
                session = sessions.setdefault(key.main, PartedSession(storage, key.main, clock))
                session.logs.setdefault(key, []).append(stat)

    await each(visit, await storage.folders(), width=16)
    return list(sessions.values())


@dataclass
class PartedSession:
    storage: ForeignObjects
    key: Key
    clock: HostClock
    logs: dict[Key, list[ForeignObject]] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self._name(self.key)

    @property
    def size(self) -> int:
        return sum(stat.size for stats in self.logs.values() for stat in stats)

    @property
    def has_parts(self) -> bool:
        return len(self.logs) > 1

    def home(self) -> str:
        return self.key.project

    async def first_text(self, field: str) -> str | None:
        for stat in self.logs.get(self.key, ()):
            data = await self.storage.read(stat) or b""
            if text := peek.first_of(map(_entry, data.splitlines()), field):
                return text
        return None

    async def sessions_named(self) -> set[str]:
        parts = await together(*map(self.storage.read, self.logs.get(self.key, ())))
        return {name for data in parts for name in peek.sessions_in(data or b"")}

    async def dates(self) -> Dates:
        last = max(_time(stats[-1]) for stats in self.logs.values())
        return Dates(min(_time(stats[0]) for stats in self.logs.values()), last, last, last)

    async def stamp(self, exclusions: Exclusions, report: ImportReport) -> str:
        for key in list(self.logs):
            if key.subpath and exclusions.cover(key, name_of(key)):
                report.pass_over(self._name(key), EXCLUDED)
                del self.logs[key]
        return digest((stat.name, stat.size) for stats in self.logs.values() for stat in stats)

    async def open(self, notify: Notify, limits: Limits) -> Opened:
        if self.key not in self.logs:
            raise InvalidInputError(
                "It has no parts of its own. Does the URL end with the example's whole prefix?"
            )
        parts = [
            Part(key, self._name(key), partial(self._feed, key, notify, limits))
            for key in self.logs
            if key.subpath
        ]
        changed = (await self.dates()).active
        return Opened(await self._feed(self.key, notify, limits), parts, changed)

    def _name(self, key: Key) -> str:
        return self.storage.locate("/".join(filter(None, key[:3])))

    async def _feed(self, key: Key, notify: Notify, limits: Limits) -> "PartsFeed":
        return PartsFeed(self.storage, self._name(key), self.logs[key], notify, limits, self.clock)


@dataclass(frozen=True)
class PartsFeed:
    """One log's parts, put together in memory as the example's own `load` does."""

    storage: ForeignObjects
    name: str
    stats: list[ForeignObject]
    notify: Notify
    limits: Limits
    clock: HostClock
    birth = ""

    @property
    def size(self) -> int:
        return sum(stat.size for stat in self.stats)

    async def began(self) -> float:
        return _time(self.stats[0])

    @property
    def dated(self) -> float:
        return _time(self.stats[-1])

    def whole(self) -> AsyncIterator[Chunk]:
        return self.after(None, 0)

    async def after(self, source: Source | None, number: int) -> AsyncIterator[Chunk]:
        data = await asyncio.to_thread(_assemble, await together(*map(self._get, self.stats)))
        file = JsonlFeed(
            self.name,
            lambda: BufferedReader(BytesIO(data)),
            len(data),
            self.dated,
            self.notify,
            self.limits,
            self.clock,
        )
        async for chunk in file.after(source, number):
            yield chunk

    async def _get(self, stat: ForeignObject) -> tuple[float, bytes]:
        if (data := await self.storage.read(stat)) is None:
            raise InvalidInputError("One of its parts was removed during the import.")
        return _time(stat), data


def _assemble(batches: Iterable[tuple[float, bytes]]) -> bytes:
    """The transcript that these appends would have made here: the example keeps every repeat."""
    seen, outline, stored = Seen(), Outline(), list[list[bytes]]()
    cursor, previous = None, 0.0
    for time, data in batches:
        lines = [line + b"\n" for line in data.split(b"\n") if line.strip()]
        entries = list(map(_entry, lines))
        metas = list(map(meta_of, entries))
        cursor = cursor if time - previous < REPLAY_WINDOW else None
        change = Plan(list(range(len(lines))), [], None)
        if cursor or seen.overlaps(entries):
            change = plan(outline, metas, len(stored), cursor=cursor)
        outline.add(len(stored), [metas[i] for i in change.keep], change.edits)
        seen.add(entries)
        stored.append([lines[i] for i in change.keep])
        cursor, previous = change.cursor, time
    return b"".join(stored[number][line] for number, line in outline.order)


def _entry(line: bytes) -> Entry:
    """A damaged line keeps its place, for the feed to deal with."""
    try:
        return {**json.loads(line)}
    except (TypeError, ValueError, RecursionError):
        return {"damaged": line.hex()}


def _time(stat: ForeignObject) -> float:
    return int(stat.name.rsplit("-", 2)[1]) / 1000
