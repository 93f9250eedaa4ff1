"""One log that is being imported into.

Its newest header records, as `source`, how much of the origin it holds. Any other writer's entries
end that record, so while it stands and says `only`, the rest of the origin can simply be added.
"""

from collections.abc import Awaitable, Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import sha256
from typing import NamedTuple

from fsstore.archive import layout
from fsstore.archive.attachments import (
    Attachment,
    is_superseded,
    newest_version,
    open_attachment,
    versions_of,
)
from fsstore.archive.importing.evidence import (
    changed_texts,
    displaced,
    only_relocated,
    replaced_by,
    with_entries,
)
from fsstore.archive.importing.origin import Chunk, DivergedError, Feed, Source
from fsstore.errors import DamagedLogError, InvalidInputError, UnavailableError
from fsstore.formats.jsonl import Batch, freeze
from fsstore.formats.names import Key, LogObject
from fsstore.formats.order import Edit
from fsstore.formats.pieces import piece_entry
from fsstore.formats.redaction import Redaction, Redactions, is_redacted_file, mask_batch
from fsstore.formats.segment import Span, redact
from fsstore.redelivery import ReplayCursor
from fsstore.store import (
    NO_ENTRIES,
    Appended,
    Control,
    ImportChunk,
    LogHead,
    Outcome,
    Session,
    Snapshot,
)

MOST_CONFLICTS = 200

OnChunk = Callable[[Chunk], Awaitable[None]]

_POSITION = ("offset", "sha256", "metadata", "segment", "digest")


class DeletedError(Exception):
    """The session ended during the import. Going on would bring it back."""


class Mode(NamedTuple):
    force: bool = False
    revise: bool = False
    dry_run: bool = False


@dataclass
class Destination:
    session: Session
    key: Key
    head: LogHead
    found: Snapshot | None
    """The log as the import found it, unless a listing had shown it absent."""
    dated: float
    """For a new log whose entries do not tell."""
    mode: Mode
    active: float | None = None
    """A copy's last activity, which is the original's."""
    carried: Source = field(default_factory=dict)
    """What each record of this import says, beside how far it has come."""
    added: int = 0
    kept: list[str] = field(default_factory=list)
    """The uuids of the entries, or the file, that the origin has changed and the log has not."""
    behind: bool = False
    """The origin has a version of a file, or of metadata, that the log has superseded."""
    _reached: Source = field(default_factory=dict)

    @property
    def source(self) -> Source:
        header = self.head.header
        return dict(header.source) if header and header.source else {}

    @property
    def is_damaged(self) -> bool:
        """Whether the log was found to have a loss that no repair has accepted."""
        if not (log := self.found):
            return False
        return bool(log.faults) or has_holes(log.head.cover, log.head.next, log.head.lost)

    async def take(self, feed: Feed, on_chunk: OnChunk, closing: Source) -> None:
        """Bring the log up to date with a feed. `closing` may go with its last entries.

        `on_chunk` has stored a chunk's damage before any record says that the chunk is done.
        """
        self.carried |= {"origin": feed.birth} if feed.birth else {}
        is_sound = not (self.mode.force or self.is_damaged)
        if not self.head.started or (self.source and is_sound):
            with suppress(DivergedError):
                return await self._extend(feed, on_chunk, closing)
        cursor = None
        async for chunk in feed.whole():
            if chunk.batch.lines:
                cursor = await self._merge(chunk, cursor, await self._merge_earlier(chunk, cursor))
            await on_chunk(chunk)
        self.session.drop_outline(self.key, self.head)  # makes room for the summary's own pass
        # Where text was kept, the next import must meet the difference again.
        self._reached = _position(self.source if self.kept else chunk.source)
        if self.key.subpath:
            await self._record({})
        return None

    async def reopen(self, stamp: str) -> None:
        """Before the session's other logs: begin the main log, or say that an import is on."""
        if not self.head.started or self.source.get("stamp") != stamp:
            await self._record({})

    async def close(self, closing: Source, dated: float | None = None) -> None:
        """Say that the import is done, if it has stored anything."""
        if self.head.started:
            await self._record(closing, dated)

    async def keep_out(self, origin: Snapshot | None) -> bool:
        """Take over an original's redactions, so that no later import brings their text in.

        Returns `False` if this log has that text. Only a person's own `redact` rewrites an archive.
        """
        for redaction in origin.head.redactions.values() if origin else ():
            new = redaction.beyond(self.head.redactions)
            if new and self.mode.dry_run:
                if self.found and await _would_change(self.found, new):
                    return False
            elif new and self.head.started:
                if (log := await self.session.read(self.key)) is None:
                    raise DeletedError
                if (head := await self.session.keep_out(self.key, log, new)) is None:
                    return False
                self.head = head
        return True

    async def begin_without(self, redaction: Redaction, dated: float) -> None:
        """Begin the log with this record. A run that stops can then leave no log without it."""
        for _ in range(MOST_CONFLICTS):
            if self.mode.dry_run or not (new := redaction.beyond(self.head.redactions)):
                return
            record = self._under_way
            await self._append(
                ImportChunk(self.head, NO_ENTRIES, dated, record, active=self.active, redaction=new)
            )
        raise self._busy()

    async def attach(self, file: Attachment) -> None:
        if is_redacted_file(file.sha256, self.head.redactions):
            return
        file = await self._masked(file)
        is_sound = not (self.mode.force or self.is_damaged)
        stored = self.source.get("sha256"), self.source.get("removed", False)
        is_stored = stored == (file.sha256, file.removed)
        is_whole = is_stored and (is_sound or await self._is_whole())
        # An original may have been changed, and changed back, since it was last copied.
        if is_whole and not (file.log and file.written > self.source.get("time", file.written)):
            return
        versions = await _versions(self.found)
        if not is_stored and await _is_behind(file, versions):
            self.behind = True
            return
        if not self.mode.revise and layout.only_grows(file.path) and await self._is_changed(file):
            self.kept.append(file.path)
            return
        since = versions[-1].written if versions else 0
        between = [it for it in await _versions(file.log) if since < it.written < file.written]
        for earlier in between:
            with suppress(DamagedLogError):  # a loss that its store has accepted
                if not is_redacted_file(earlier.sha256, self.head.redactions):
                    await self._store(await self._masked(earlier))
        if between or not is_whole:
            await self._store(file)

    @property
    def _redactions(self) -> list[Redactions]:
        """The log's own, and then its session's."""
        main = self.session.remembered() if self.key.subpath else None
        return [it.redactions for it in (self.head, main) if it and it.redactions]

    async def _masked(self, file: Attachment) -> Attachment:
        redactions = [it for own in self._redactions for it in own.values()]
        if not redactions or file.sha256 == self.source.get("sha256"):
            return file
        with suppress(DamagedLogError):
            if (
                archived := self.found
                and self.head.redactions
                and await open_attachment(self.found)
            ):
                return await file.masked(redactions, archived)
        return await file.masked(redactions)

    async def _store(self, file: Attachment) -> None:
        known = {
            "time": file.written if file.log else 0,
            "turn": file.turn,
            "removed": file.removed,
        }
        first, hashed, size = self.head.next, sha256(), 0
        pieces = file.pieces()
        piece: bytes | None = await anext(pieces, b"")
        while piece is not None:
            hashed.update(piece)
            size += len(piece)
            batch, piece = freeze([piece_entry(piece)]), await anext(pieces, None)
            span = {"first": first, "last": self.head.next}
            source = {"path": file.path, "sha256": hashed.hexdigest(), "size": size, **span}
            source |= {name: value for name, value in known.items() if value}
            if not await self._add(batch, file.dated, source=source if piece is None else None):
                if self.source.get("sha256") == file.sha256:
                    return
                raise InvalidInputError("Another import is storing it. Run this one again later.")

    async def _extend(self, feed: Feed, on_chunk: OnChunk, closing: Source) -> None:
        only = not self.head.started or bool(self.source.get("only"))
        async for chunk in feed.after(self.source or None, self.head.next):
            source = chunk.source | {"only": only} | self.carried | (closing if chunk.last else {})
            if chunk.batch.lines or chunk.edits:
                record = self._under_way if chunk.damage else source
                if not (only and await self._add(chunk.batch, chunk.dated, record, chunk.edits)):
                    raise DivergedError
            elif chunk.damage and not self.head.started:
                await self._add(NO_ENTRIES, None, self._under_way)
            await on_chunk(chunk)
            pending = self.head.started and _position(self.source) != chunk.source
            if pending and not await self._add(NO_ENTRIES, None, source=source):
                raise DivergedError
            self._reached = chunk.source
        if self.key.subpath and self.head.started and feed.birth:
            await self._record({})  # a copy that 0.1.0 began does not name its origin yet

    @property
    def _under_way(self) -> Source:
        """A record of no position, which still shows that an import has not finished."""
        return {"only": False} | self.carried

    async def _record(self, closing: Source, dated: float | None = None) -> None:
        """Note what the log holds, unless it says so already."""
        for _ in range(MOST_CONFLICTS):
            stands = self.source.get("only") and _position(self.source) == self._reached
            only = bool(stands or not self.head.started)
            source = self._reached | {"only": only} | self.carried | closing
            if source == self.source and dated in (None, self.head.dated):
                return
            if dated and not self.mode.dry_run:
                if (await self._append(Control(self.head, source=source, dated=dated))).done:
                    return
            elif await self._add(NO_ENTRIES, None, source):
                return
        raise self._busy()

    async def _merge_earlier(self, chunk: Chunk, cursor: ReplayCursor | None) -> Collection[int]:
        """Store what its new entries said before they were revised. Returns their places."""
        if self.mode.dry_run or not chunk.earlier:
            return ()
        log, plan = await self.session.plan(self.key, self.head, chunk.batch, cursor)
        new = set(plan.keep) - set(() if self.mode.revise else replaced_by(log, plan).values())
        earlier = {index: texts for index, texts in chunk.earlier.items() if index in new}
        for step in range(max(map(len, earlier.values()), default=0)):
            texts = {index: it[min(step, len(it) - 1)] for index, it in earlier.items()}
            await self._merge(
                chunk._replace(batch=with_entries(chunk.batch, texts)), cursor, earlier
            )
        return earlier

    async def _merge(
        self, chunk: Chunk, cursor: ReplayCursor | None, revisable: Collection[int]
    ) -> ReplayCursor | None:
        batch = chunk.batch
        for redactions in self._redactions:
            batch = mask_batch(batch, redactions)
        for _ in range(MOST_CONFLICTS):
            log, plan = await self.session.plan(self.key, self.head, batch, cursor)
            if not log.head.same_life(self.head):
                raise DeletedError
            self.head = log.head
            olds = await displaced(log, plan)
            if relocated := only_relocated(batch, olds):
                batch = with_entries(batch, relocated)
                continue
            changed = {} if self.mode.revise else await changed_texts(log, batch, plan, olds)
            if archived := {i: entry for i, entry in changed.items() if i not in revisable}:
                self.kept += (str(it.get("uuid", "a queued prompt")) for it in archived.values())
                batch = with_entries(batch, archived)
            elif self.mode.dry_run:
                self.added += len(plan.keep)
                return None if plan.keep else plan.cursor
            else:
                dated, record = self._dated(chunk.dated), self._under_way
                write = ImportChunk(
                    self.head, batch, dated, record, merge=True, plan=plan, active=self.active
                )
                if (result := await self._append(write)).done:
                    return result.cursor
        raise self._busy()

    async def _add(
        self,
        batch: Batch,
        dated: float | None,
        source: Source | None = None,
        edits: tuple[Edit, ...] = (),
    ) -> bool:
        """Write at the end of the log as it is known. `False` means that it has grown since."""
        if self.mode.dry_run:
            self.added += len(batch.lines)
            return True
        head = self.head
        if batch.lines or not head.started or head.active < (self.active or 0):
            chunk = ImportChunk(head, batch, self._dated(dated), source, edits, active=self.active)
            return (await self._append(chunk)).done
        return (await self._append(Control(head, source=source, edits=edits))).done

    async def _append(self, write: ImportChunk | Control) -> Appended:
        result = await self.session.append(self.key, write)
        if result.outcome is Outcome.DELETED:
            raise DeletedError
        self.head = result.head
        self.added += result.added
        return result

    def _dated(self, dated: float | None) -> float:
        return max(self.head.dated, dated or 0) or self.dated

    def _busy(self) -> UnavailableError:
        return UnavailableError(f"{self.key.session} is written to without a pause. Try again.")

    async def _is_changed(self, file: Attachment) -> bool:
        """Whether a version is archived, and this is more than that with something added."""
        with suppress(DamagedLogError):
            if archived := self.found and await open_attachment(self.found):
                return not await file.extends(archived)
        return False

    async def _is_whole(self) -> bool:
        try:
            if file := self.found and await newest_version(self.found):
                async for _ in file.pieces():
                    pass
        except DamagedLogError:
            return False
        return bool(file)


def has_holes(objects: Iterable[LogObject], count: int, lost: Iterable[Span] = ()) -> bool:
    """Whether any of a life's first `count` segments is neither in these objects nor `lost`."""
    reached = 0
    for first, last in sorted([*((it.first, it.last) for it in objects), *lost]):
        if first <= reached:
            reached = max(reached, last + 1)
    return reached < count


async def _would_change(log: Snapshot, redaction: Redaction) -> bool:
    async for segment in log.scan():
        if redact(segment, redaction.masks) is not segment:
            return True
    return False


async def _versions(log: Snapshot | None) -> list[Attachment]:
    with suppress(DamagedLogError):  # the newest is stored all the same
        return await versions_of(log) if log else []
    return []


async def _is_behind(file: Attachment, versions: list[Attachment]) -> bool:
    if is_superseded(versions, file.sha256, file.written, file.turn):
        return True
    with suppress(DamagedLogError):
        if versions and layout.only_grows(file.path) and file.size < versions[-1].size:
            return await versions[-1].extends(file)
    return False


def _position(source: Source) -> Source:
    return {name: source[name] for name in _POSITION if name in source}
