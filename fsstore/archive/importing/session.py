"""Importing one session: its main log, then the others, then the stamp that says all is done."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from fsstore.archive.attachments import Attachment, attachment_key
from fsstore.archive.find import OUTSIDE
from fsstore.archive.importing import peek
from fsstore.archive.importing.admission import Admission, Refusal
from fsstore.archive.importing.choice import Exclusions
from fsstore.archive.importing.copy import CopiedSession, LogFeed
from fsstore.archive.importing.destination import DeletedError, Destination, Mode, has_holes
from fsstore.archive.importing.duplicates import Duplicates
from fsstore.archive.importing.evidence import is_stale_metadata
from fsstore.archive.importing.history import History
from fsstore.archive.importing.holds import Continued
from fsstore.archive.importing.jsonl import JsonlFeed
from fsstore.archive.importing.local import LocalSession
from fsstore.archive.importing.origin import Chunk, Feed, Incoming, Opened, Part, Source, digest
from fsstore.archive.importing.relatives import Relatives
from fsstore.archive.importing.report import ImportReport, Result
from fsstore.archive.importing.tenants import Across
from fsstore.archive.lanes import LOGS_AT_ONCE, Lanes
from fsstore.archive.manifest import Manifest, Shortfall, shortfall_of
from fsstore.archive.notice import Notice
from fsstore.archive.period import Period
from fsstore.archive.progress import Meter
from fsstore.errors import DamagedLogError, InvalidInputError, UnavailableError, UnsupportedError
from fsstore.formats.advice import command, command_for
from fsstore.formats.jsonl import parse
from fsstore.formats.names import Key, Project, check_part, life_folder
from fsstore.runtime import Moment, each
from fsstore.store import (
    LifeEndedError,
    LogHead,
    MovedError,
    Repository,
    Session,
    Snapshot,
    check_storable,
)

# The faults of one file or log. Those of a whole storage, which would recur, end the run.
_FAULTS = (
    OSError,
    MemoryError,
    InvalidInputError,
    DamagedLogError,
    LifeEndedError,
    UnsupportedError,
)

STUB_DATE = 1.0
"""For a listed session that holds no conversation, so that every other is taken before it."""
MOST_STAMPS = 5
"""So many machines can each import a session that none has changed, and write nothing."""


@dataclass(frozen=True)
class Run:
    """What one tenant's sessions share in an import."""

    repository: Repository
    mode: Mode
    exclusions: Exclusions
    history: History
    report: ImportReport
    meter: Meter
    lanes: Lanes
    duplicates: Duplicates
    by_name: bool
    """The sessions were asked for by their ids, so one that is left out is told of."""
    across: Across | None
    incoming: Mapping[str, Incoming]
    """By id."""
    continued: Continued
    changed: set[Project] = field(default_factory=set)
    """Those that may have been written to."""


@dataclass
class SessionImport:
    run: Run
    session: Session
    incoming: Incoming
    period: Period
    _entries: int = 0
    _files: int = 0
    _counted: int = 0
    _failed: bool = False
    _unsettled: bool = False
    """Archived text was kept against the origin's."""
    _behind: bool = False
    _damaged: bool = False
    """One of its logs has lost segments."""
    _lacking: Shortfall = field(default_factory=Shortfall)
    _fresh: Moment | None = None
    """When this import began the session's life, if it did: no other log can be there yet."""
    _stored: dict[Key, int] = field(default_factory=dict)
    _opened: set[Key] = field(default_factory=set)
    _main: Destination = field(init=False)

    @cached_property
    def _relatives(self) -> Relatives:
        run = self.run
        return Relatives(self.incoming, run.repository, run.history, run.across, run.incoming)

    @cached_property
    def _admission(self) -> Admission:
        run = self.run
        rules = run.mode, run.across, self._relatives, run.report.notify
        return Admission(run.repository, run.history, self.session, self.incoming, *rules)

    async def carry_out(self) -> Result | None:
        key, name, report = self.incoming.key, self.incoming.name, self.run.report
        try:
            check_part("project's name", key.project)
            check_part("session's name", key.session)
            check_storable(key, self.run.repository.url)
            outcome = await self._import()
        except DeletedError:
            outcome = Refusal("hidden", "It was deleted from the store during its import.")
        except _FAULTS as error:
            report.notify(Notice.failure(name, error))
            outcome, self._failed = False, True
        result: Result | None = None
        if isinstance(outcome, Refusal):
            report.notify(outcome.of(name))
            result = "skipped"
        elif self._failed:
            result = "failed"
        elif self._entries or self._files:
            result = "imported"
            if self.run.mode.dry_run:
                added = f"Entries to add: {self._entries:,}. Files: {self._files:,}."
                report.notify(Notice("pending", name, added))
        elif outcome:
            result = "failed" if self._unsettled else "unchanged"
        if result == "imported" or (result not in (None, "skipped") and self._is_stored):
            await self.run.continued.note(self.session, self._relatives)
        report.entries += self._entries
        report.files += self._files
        self.run.meter.advance(self.incoming.size - self._counted)
        return result

    @property
    def _is_stored(self) -> bool:
        return self.run.history.is_traced(self.session.key)

    async def _import(self) -> Refusal | bool:
        """Returns whether the origin had such a session, and not just a trace of one."""
        if not await self._is_wanted():
            return False
        stamp = await self.incoming.stamp(self.run.exclusions, self.run.report)
        if not self.run.mode.force and await self._is_unchanged(stamp):
            return True
        return await self._store(stamp)

    async def _is_wanted(self) -> bool:
        wanted = not self.period.bounded or (await self.incoming.dates()).dated in self.period
        if self.run.by_name and not wanted:
            self.run.report.notify(Notice("ignored", self.incoming.name, f"It {OUTSIDE}"))
        return wanted

    async def _store(self, stamp: str) -> Refusal | bool:
        run, session = self.run, self.session
        opened = await self.incoming.open(run.report.notify, run.repository.runtime.limits)
        if opened is None:
            is_untold = run.by_name and not self._admission.replaced
            return is_untold and Refusal("hidden", "It is deleted or expired at the source.")
        if opened.problems:  # the copy stays unfinished, so that each run says so
            run.report.notify(Notice("damaged", self.incoming.name, " ".join(opened.problems)))
            self._failed = True
        async with run.lanes.admit(opened.main.size):
            if isinstance(found := await self._open_main(), Refusal):
                return found
            head, log, before = found
            if opened.as_stub and not (log and await _has_entries(log)):
                opened = opened.as_stub
            run.changed.add(Project.of(session.key))
            await self._take_main(opened, head, log, before, stamp)
        if opened.others:
            await self._main.reopen(stamp)
            await each(self._part, opened.others, width=LOGS_AT_ONCE)
        await self._finish(opened, before, self._timed(stamp) if self._behind else stamp)
        if not (self._main.head.started or self._entries or self._files or self._failed):
            run.report.pass_over(self.incoming.name, "It holds no entries.")
            return False
        run.duplicates.found += await self._admission.duplicates(opened.others)
        if not run.mode.dry_run:
            run.history.add(session.key)
            if log and head.started and not self._main.added:  # an earlier run may have ended here
                await session.mend_summary(log)
            await session.flush_summary()
        return True

    def _timed(self, stamp: str) -> str:
        """The stamp of files that are behind. Written again, the same bytes are a change back."""
        return digest(
            [stamp, self.incoming.times if isinstance(self.incoming, LocalSession) else ()]
        )

    async def _is_unchanged(self, stamp: str) -> bool:
        """Whether just these files have been imported, and all that was stored is still there."""
        session = self.session
        sidecar = await session.sidecar() if self._is_stored else None
        source = sidecar.source if sidecar else None
        if not (sidecar and source and {stamp, self._timed(stamp)} & set(stamps_in(source))):
            return False
        if await self.run.repository.state_of(session.key, sidecar) != "live":
            return False
        if self.incoming.has_parts and "manifest" not in source:  # imported by 0.1.0
            return False
        listing = await session.listing()
        self._lacking = await shortfall_of(session, source, sidecar.birth, listing)
        lives = {it.folder: it for it in listing.lives if not it.marker}
        main = lives.get(life_folder(session.key.log(), sidecar.life))
        if self._lacking or not main or main.last < sidecar.last:
            return False
        return not any(has_holes(it.objects, it.last + 1) for it in lives.values())

    async def _open_main(self) -> tuple[LogHead, Snapshot | None, Source | None] | Refusal:
        """The head to write at, the log as it is, and the last import's record."""
        run, session, key = self.run, self.session, self.session.key
        if not self._is_stored:
            head = session.assume_absent(key, run.history.listed)
            return await self._admission.refuse_session(head, live=False) or (head, None, None)
        for attempt in range(run.repository.runtime.limits.passes):
            log = await session.read_main()
            head, state = log.head, await session.state(log.head)
            if isinstance(self.incoming, LocalSession) and (home := session.home(head)):
                raise MovedError(key, home)
            live = state == "live"
            before = await session.import_record(log) if live else None
            imported = log if before and "only" in before else None  # a repair leaves a record too
            if not attempt and (
                refusal := await self._admission.refuse_session(head, live=live, imported=imported)
            ):
                return refusal
            if run.mode.dry_run and (not live or key in self._admission.replaced):
                return LogHead(head.log, head.life, head.checked), None, None
            if state in ("live", "absent"):
                return head, log, before
            await session.end(head)
        raise UnavailableError(f"{log.url} changed under every read. Try again.")

    async def _take_main(
        self, opened: Opened, head: LogHead, log: Snapshot | None, before: Source | None, stamp: str
    ) -> None:
        self._fresh = None if head.started else head.checked
        # A forced copy of what would expire at once is given a whole term. So is one of what was
        # erased here, or this store's own copies would take it for the life that was erased.
        lasts = opened.active and opened.active >= await self.run.repository.horizon()
        if lasts and self.run.mode.force and not head.started:
            lasts = not await self.run.history.erased_at(self.session, self.session.key, head)
        mode = self.run.mode._replace(force=self.run.mode.force or bool(self._lacking.files))
        active = opened.active if lasts else None
        key, fields = self.session.key, Manifest.of(before).fields
        if isinstance(self.incoming, CopiedSession):
            copy = self.session.view_of(log, "live") if log and log.head.started else None
            fields = fields | await self.incoming.mark(copy)
        self._main = Destination(self.session, key, head, log, opened.changed, mode, active, fields)
        if not head.started and (redaction := await self._relatives.redacted()):
            dates = await self.incoming.dates()
            await self._main.begin_without(redaction, min(dates.began or dates.dated, dates.dated))
        closing = (
            {} if self.incoming.has_parts or self._failed else {"stamp": stamp}
        )  # saves a write
        await self._take(self._main, opened.main, self.incoming.name, closing)

    async def _finish(self, opened: Opened, before: Source | None, stamp: str) -> None:
        main, name, report = self._main, self.incoming.name, self.run.report
        if self._failed:
            return
        manifest = Manifest.of(before).plus(self._stored)
        if isinstance(self.incoming, CopiedSession) and self.incoming.has_losses:
            manifest = manifest._replace(lost_at_source=True)
        closing: Source = {"stamp": stamp} | manifest.fields
        if self.incoming.has_parts:
            closing.setdefault("manifest", {})
        if self._unsettled:
            closing["unsettled"] = True
        elif before and not (self._entries or self._files):
            # What the other machines have is then as much in the store as it was before.
            also = [it for it in stamps_in(before) if it != stamp][: MOST_STAMPS - 1]
            closing |= {"also": also} if also else {}
        is_listed_stub = opened.as_stub and main.found and not await _has_conversation(main.found)
        await main.close(closing, STUB_DATE if is_listed_stub else None)
        lost = Shortfall()
        if manifest.lacking(self._stored) and not self.run.mode.dry_run:
            lost = await shortfall_of(self.session, closing, main.head.birth)
        if lost:
            repair = command_for("repair", main.key)
            advice = f"The origin no longer has that. {repair} accepts the loss."
            report.notify(Notice("damaged", name, " ".join((*lost.problems, advice))))
            self._failed = True
        if self._damaged:
            message = (
                "It is damaged in the store. What the origin has of any lost segments is stored "
                f"again, but it reads as damaged until you run {command_for('repair', main.key)}."
            )
            report.notify(Notice("damaged", name, message))
            self._failed = True
        elif self._lacking and not lost:
            message = f"The store had lost part of it. {' '.join(self._lacking.problems)}"
            report.notify(Notice("mended", name, f"{message} An import restores that."))

    async def _part(self, part: Part) -> None:
        try:
            check_part("subagent's name", part.key.subpath)
            check_storable(part.key, self.run.repository.url)
            if (content := await part.open()) is None:
                return
            async with self.run.lanes.admit(content.size):
                destination = await self._open_child(part.key)
                if isinstance(content, Attachment):
                    await self._attach(destination, content, part.name)
                elif refusal := await self._admission.refuse_subagent(part, destination, content):
                    self.run.report.notify(refusal.of(part.name))
                else:
                    await self._take(
                        destination, await _current(destination, content), part.name, {}
                    )
        except _FAULTS as error:
            self.run.report.notify(Notice.failure(part.name, error))
            self._failed = True

    async def _open_child(self, key: Key) -> Destination:
        main, first = self._main, key not in self._opened
        self._opened.add(key)
        if self.run.mode.dry_run and (self._fresh or key in self._admission.replaced):
            head, log = LogHead(key.log(), 0, main.head.checked), None
        elif self._fresh and main.head.birth and first:
            head, log = self.session.assume_absent(key, self._fresh, main.head.birth), None
        elif log := await self.session.read(key):
            head = log.head
        else:
            raise DeletedError
        return Destination(self.session, key, head, log, main.dated, main.mode, main.active)

    async def _take(self, destination: Destination, feed: Feed, name: str, closing: Source) -> None:
        async def on_chunk(chunk: Chunk) -> None:
            if chunk.damage:
                keeper = await self._open_child(attachment_key(destination.key, chunk.damage.path))
                await self._attach(keeper, chunk.damage, name)
            size = min(chunk.size, self.incoming.size - self._counted)
            self._counted += size
            self.run.meter.advance(size)

        try:
            await destination.take(feed, on_chunk, closing)
        finally:
            self._entries += destination.added
        if not await destination.keep_out(feed.log if isinstance(feed, LogFeed) else None):
            self._unredacted(name)
        elif kept := list(dict.fromkeys(destination.kept)):
            which = ", ".join(kept[:3]) + (f" and {len(kept) - 3:,} more" if kept[3:] else "")
            self._differs(name, f"The text of {which} differs from the archived one")
        self._note(destination)

    async def _attach(self, destination: Destination, file: Attachment, name: str) -> None:
        await destination.attach(file)
        self._files += destination.added > 0
        if not await destination.keep_out(file.log):
            self._unredacted(name)
        elif destination.kept:
            self._differs(name, "It differs from the archived file")
        self._note(destination)

    def _note(self, destination: Destination) -> None:
        self._behind |= destination.behind
        self._damaged |= destination.is_damaged
        if destination.key.subpath and destination.head.started:
            self._stored[destination.key] = destination.head.next

    def _unredacted(self, name: str) -> None:
        advice = command("redact", self.session.key.tenant)
        message = f"It was redacted at the source, and this copy has the text. Run {advice} here."
        self.run.report.notify(Notice("differs", name, message))
        self._unsettled = True

    def _differs(self, name: str, what: str) -> None:
        export = command("export", self.session.key.tenant)
        advice = f"Put that back from {export}, or store the change with --revise."
        self.run.report.notify(Notice("differs", name, f"{what}, which was kept. {advice}"))
        self._unsettled = True


def stamps_in(source: Source) -> list[str]:
    """Those of the origins that have nothing to add."""
    is_settled = "stamp" in source and not source.get("unsettled")
    return [source["stamp"], *source.get("also", ())] if is_settled else []


async def _current(destination: Destination, feed: Feed) -> Feed:
    """A subagent's feed, without its metadata if that is behind the archive's."""
    if not (isinstance(feed, JsonlFeed) and feed.metadata and (log := destination.found)):
        return feed
    is_new = destination.source.get("metadata") != digest([feed.metadata])
    destination.behind = is_new and await is_stale_metadata(log, feed.metadata, feed.described)
    return replace(feed, metadata=None) if destination.behind else feed


async def _has_entries(log: Snapshot) -> bool:
    async for segment in log.scan():
        if segment.header.count:
            return True
    return False


async def _has_conversation(log: Snapshot) -> bool:
    async for lines, dialect in log.lines():
        if any(map(peek.is_conversation, parse(lines, dialect))):
            return True
    return False
