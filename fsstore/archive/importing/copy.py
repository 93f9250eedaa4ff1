"""Sessions in another fsstore."""

import math
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from fsstore.archive.attachments import Attachment, newest_version
from fsstore.archive.caveats import losses_beside, losses_in
from fsstore.archive.importing import peek
from fsstore.archive.importing.choice import EXCLUDED, Exclusions
from fsstore.archive.importing.origin import (
    CHUNK_BYTES,
    Chunk,
    Dates,
    DivergedError,
    Feed,
    Opened,
    Part,
    Source,
    digest,
)
from fsstore.archive.importing.provenance import Provenance, has_more, standing_record
from fsstore.archive.importing.report import ImportReport
from fsstore.archive.layout import Notify, name_of, project_key
from fsstore.archive.manifest import Shortfall, find_shortfall, listed_logs
from fsstore.archive.notice import Notice
from fsstore.archive.projects import first_text
from fsstore.formats.erasure import erasure_name, erasure_names
from fsstore.formats.features import TENANTS
from fsstore.formats.jsonl import Batch, Dialect, Entry, parse
from fsstore.formats.names import Key, parse_log
from fsstore.formats.order import Edit, Ref
from fsstore.limits import Limits
from fsstore.store import Child, Remains, Repository, SessionListing, SessionView, Snapshot
from fsstore.timing import SETTINGS_VALIDITY


class Erasure(NamedTuple):
    time: float
    birth: str | None
    """That of the life which the log has begun since, if it has."""
    is_named: bool
    """The log has a marker or a record of its own, and not only its whole tenant's."""


@dataclass
class CopiedSession:
    repository: Repository
    original: Key
    records: Collection[str] | None
    """The names of its store's erasure records, if they may be listed."""
    tenant: str
    """The copy's."""
    size: int = 1  # progress counts sessions, since their bytes are not known in advance
    has_parts: bool = False
    hidden: SessionView | None = None
    """As of the stamp: the session, if it is deleted or expired, and a hold keeps it."""
    remains: Sequence[Remains] = ()
    """As of the stamp: what deletes have hidden of it, and left in storage."""
    has_losses: bool = False
    """One of the logs that have been opened lacks something for good."""
    _directory: str | None = None
    _view: SessionView | None = None
    _listing: SessionListing | None = None
    _birth: str | None = None
    _excluded: set[Key] = field(default_factory=set)
    _marked: set[str] = field(default_factory=set)
    """The logs that have a deletion marker."""

    @property
    def key(self) -> Key:
        return self.original._replace(tenant=self.tenant)

    @property
    def name(self) -> str:
        return self.repository.locate(self.original.folder)

    @property
    def may_have_erased_subagents(self) -> bool:
        return bool(self._marked or self.records)

    @property
    def marked_subagents(self) -> list[Key]:
        """As of the stamp: those that have a deletion marker, by their keys in the copy."""
        keys = (parsed[0] for parsed in map(parse_log, sorted(self._marked)) if parsed)
        return [it._replace(tenant=self.tenant) for it in keys if it.subpath and it.kind == "sub"]

    async def stamp(self, exclusions: Exclusions, report: ImportReport) -> str:
        with self.repository.session(self.original) as session:
            self._listing = listing = await session.listing()
            self._marked = {life.log for life in listing.lives if life.marker}
            view = await session.view() if self._marked and await self.holds() else None
            if view and view.state != "live":
                self.hidden, listing = view, await view.listing()
            if any(life.content and life.log in self._marked for life in self._listing.lives):
                main, now = await session.read_main(), await self.repository.now()
                self.remains = (await session.leftovers(main, now)).remains
        for life in listing.lives:
            if (parsed := parse_log(life.log)) and (key := parsed[0]).subpath:
                self.has_parts = True
                if exclusions.cover(key, name_of(key)):
                    report.pass_over(self.repository.locate(life.log), EXCLUDED)
                    self._excluded.add(key)
        excluded = sorted(self._excluded)
        if self.hidden:  # its objects move to the hold's copy, and that is no change
            head = self.hidden.main.head
            return digest(
                [
                    head.birth,
                    head.next,
                    *sorted(listed_logs(listing, head.birth).items()),
                    *excluded,
                ]
            )
        waiting = sorted(it.subpath for it in self.remains if it.kept_until)
        return digest([*listing.fingerprint, *excluded, (await self.provenance()).fields, *waiting])

    async def holds(self, max_age: float = SETTINGS_VALIDITY) -> list[str]:
        return (await self.repository.settings(max_age)).holds_on(self.original)

    def kept_until(self, key: Key) -> float | None:
        """Until when its store's `prune` keeps this log, which a delete has only hidden."""
        own = (it.kept_until for it in self.remains if it.subpath == key.subpath)
        return max(filter(None, own), default=None)

    async def provenance(self) -> Provenance:
        return await Provenance.of(self.repository, self.original.tenant)

    async def mark(self, copy: SessionView | None) -> Source:
        """What the records of its copy say of where it is from. It has been opened."""
        assert self._view
        provenance, record = await self.provenance(), await standing_record(copy) if copy else {}
        if provenance.is_behind(record):
            mixed = bool(record.get("mixed"))
        else:
            mixed = bool(copy and await has_more(copy, self._view))
        return provenance.fields | ({"mixed": True} if mixed else {})

    async def main(self) -> Snapshot:
        with self.repository.session(self.original) as session:
            log = await session.read_main()
            view = await session.view() if not log.head.started and await self.holds() else None
            return view.main if view else log

    async def dates(self) -> Dates:
        is_held, log = await self.holds(), await self.main()
        active = await self.repository.now() if is_held else log.head.active
        return Dates(await self.began(self.key, log), log.head.dated, active, active)

    async def began(self, key: Key, log: Snapshot) -> float | None:
        """No later than the first entry of one of its logs, which may be older than the log."""
        if not (first := await began(log)):
            return None
        if not (erasure := await self.erasure(key)):
            return min(first, await first_said(log) or first)
        # A life that follows an erasure in its store was let in on purpose, whatever it holds,
        # and though a restored subagent has its session's earlier date.
        follows = erasure.birth and erasure.is_named
        return max(first, math.nextafter(erasure.time, math.inf)) if follows else first

    def home(self) -> str:
        return project_key(self._directory, "claude") if self._directory else self.key.project

    async def first_text(self, field: str) -> str | None:
        return await first_text(await self.main(), field)

    async def sessions_named(self) -> set[str]:
        log = await self.main()
        return {name async for it in log.scan() for name in peek.sessions_in(it.data)}

    def counterpart(self, relative: Key) -> Key | None:
        """What its own store calls a session of the copy's, if that is among what is copied."""
        if relative.tenant == self.tenant:
            return relative._replace(tenant=self.original.tenant)
        return relative if self.repository.scope in (None, relative.tenant) else None

    async def has_outlived(self, relative: Key) -> bool:
        """Whether its store has erased this other copy of it, and kept this."""
        with self.repository.session(relative._replace(tenant=self.original.tenant)) as session:
            return bool(await session.erased_at())

    async def knows_its_tenant(self) -> bool:
        """Whether its store has tenants, so that having one or none is no oversight."""
        features = (await self.repository.settings()).features
        return bool(self.original.tenant) or (not self.tenant and features.has(TENANTS))

    async def erasure(self, key: Key) -> Erasure | None:
        """When one of its logs was last erased. It costs no request if the listings show none."""
        key = key._replace(tenant=self.original.tenant)
        if not (self._may_be_erased(key.log()) or (key.subpath and self.may_have_erased_subagents)):
            return None
        with self.repository.session(self.original) as session:
            if key.subpath:
                if self._birth is None:
                    self._birth = (await session.read_main()).head.birth
                if not self._may_be_erased(key.log(self._birth)):
                    return None
                time = await session.child_erased_at(key.log(self._birth))
                log = await session.read(key)
            else:
                time, log = await session.erased_at(), await session.read_main()
        lives = log and log.head.started and not log.head.ended
        prefix = key.log(self._birth or "") if key.subpath else key.log()
        is_named = prefix in self._marked or erasure_name(prefix) in (self.records or ())
        return Erasure(time, log.head.birth if log and lives else None, is_named) if time else None

    async def open(self, notify: Notify, limits: Limits) -> Opened | None:
        def tell(name: str, losses: Sequence[str]) -> None:
            for loss in losses:
                self.has_losses = True
                notify(Notice("incomplete", name, loss))

        with self.repository.session(self.original) as session:
            view = self.hidden or await session.view()
            if view is None or not (self.hidden or view.state == "live"):
                return None
            self._view = view
            self._directory = view.sidecar.label.get("cwd") if view.sidecar else None
            lacking = (
                Shortfall()
                if self.hidden
                else await find_shortfall(session, view.main, self._listing)
            )
            tell(self.name, [*losses_in(view.main), *await losses_beside(session, view)])
        children = await view.children(self._listing)
        parts = [
            Part(key._replace(tenant=self.tenant), child.url, partial(_open, key, child, tell))
            for key, child in children.items()
            if key not in self._excluded
        ]
        active = view.main.head.active
        return Opened(LogFeed(view.main), parts, active, active, lacking.problems)

    def _may_be_erased(self, log: str) -> bool:
        return log in self._marked or any(it in (self.records or ()) for it in erasure_names(log))


async def began(log: Snapshot) -> float | None:
    """The time of a life's first segment."""
    async for segment in log.scan(0, min(log.head.next - 1, 0)):
        return segment.header.time
    return None


async def first_said(log: Snapshot) -> float:
    async for segment in log.scan():
        if time := peek.first_time(segment.entries()):
            return time
    return 0.0


async def _open(
    key: Key, child: Child, tell: Callable[[str, Sequence[str]], None]
) -> Feed | Attachment | None:
    log = await child.read()
    tell(child.url, losses_in(log))
    return await newest_version(log) if key.kind == "files" else LogFeed(log)


@dataclass(frozen=True)
class LogFeed:
    """A log, with its small segments joined. Its record names the last segment that was read."""

    log: Snapshot

    @property
    def size(self) -> int:
        return self.log.size

    @property
    def birth(self) -> str:
        return self.log.head.birth

    async def began(self) -> float | None:
        return await began(self.log)

    async def after(self, source: Source | None, number: int) -> AsyncIterator[Chunk]:
        first = source.get("segment", -1) if source else 0
        if not 0 <= first < self.log.head.next:
            raise DivergedError
        joined, reached = _Joined(), source or {}
        starts: dict[int, Ref] = {}  # where each segment's first line has gone

        def moved(ref: Ref) -> Ref:
            if ref[0] not in starts:  # copied by an earlier run, or lost
                raise DivergedError
            return starts[ref[0]][0], starts[ref[0]][1] + ref[1]

        async for segment in self.log.segments(first):
            header = segment.header
            if source:
                if segment.digest != source.get("digest"):
                    raise DivergedError
                source = None
                continue
            # Edits open a segment, so that what they name stands in an earlier one, as it did.
            if joined.lines and (header.edits or joined.size >= CHUNK_BYTES):
                yield self._chunk(joined, reached, last=False)
                joined, number = _Joined(), number + 1
            starts[header.number] = number, len(joined.lines)
            joined.add(segment.lines(), header.json)
            joined.edits += (Edit(op, moved(a), n, moved(b)) for op, a, n, b in header.edits)
            reached = {"segment": header.number, "digest": segment.digest}
        yield self._chunk(joined, reached, last=True)

    async def whole(self) -> AsyncIterator[Chunk]:
        joined, head, revised = _Joined(), self.log.head, dict[str, list[Entry]]()
        for revision in await self.log.revisions():
            revised.setdefault(revision.uuid, []).append(revision.old)

        def with_earlier(chunk: Chunk) -> Chunk:
            uuids = enumerate(str(entry.get("uuid")) for entry in chunk.batch.entries)
            return chunk._replace(earlier={i: revised[it] for i, it in uuids if it in revised})

        async for lines, dialect in self.log.lines():
            if joined.size >= CHUNK_BYTES:
                yield with_earlier(self._chunk(joined, {}, last=False))
                joined = _Joined()
            joined.add(lines, dialect)
        reached = {"segment": head.next - 1, "digest": head.prev}
        yield with_earlier(self._chunk(joined, reached, last=True))

    def _chunk(self, joined: "_Joined", source: Source, *, last: bool) -> Chunk:
        batch = Batch(joined.lines, parse(joined.lines, joined.dialect), joined.dialect)
        return Chunk(batch, source, self.log.head.dated, last, tuple(joined.edits))


@dataclass(slots=True)
class _Joined:
    lines: list[bytes] = field(default_factory=list)
    edits: list[Edit] = field(default_factory=list)
    dialect: Dialect = "plain"
    size: int = 0

    def add(self, lines: list[bytes], dialect: Dialect) -> None:
        self.lines += (line + b"\n" for line in lines)
        self.size += sum(map(len, lines))
        if dialect == "wide":
            self.dialect = dialect
