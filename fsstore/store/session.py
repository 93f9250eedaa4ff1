"""All that can be done to one session. What it returns is frozen, and what it takes is typed."""

from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress
from typing import Any

from fsstore.errors import contended
from fsstore.formats.directories import projects_visited
from fsstore.formats.jsonl import Batch
from fsstore.formats.lease import Fence
from fsstore.formats.names import Key, LogKind, birth_of
from fsstore.formats.redaction import Redaction
from fsstore.formats.sidecar import Sidecar, is_by_0_1_0
from fsstore.log.contents import Depth
from fsstore.log.head import LogHead
from fsstore.log.placement import batch_of
from fsstore.log.scan import LifeEndedError
from fsstore.log.snapshot import Snapshot
from fsstore.log.writer import Attempts, Loaded, Parent
from fsstore.log.writes import Appended, Control, ImportChunk, Outcome, Write
from fsstore.redelivery import Plan, ReplayCursor
from fsstore.runtime import Moment
from fsstore.store import (
    appending,
    compaction,
    deletion,
    links,
    pages,
    preserving,
    pruning,
    reading,
    redacting,
)
from fsstore.store.liveness import State
from fsstore.store.logs import MovedError, SessionLogs
from fsstore.store.summary import Summary


class Session:
    def __init__(self, logs: SessionLogs) -> None:
        self.key = logs.key
        self._logs = logs

    # Reading

    async def load(self, key: Key) -> Loaded | None:
        return await reading.load(self._logs, key)

    async def read(self, key: Key) -> Snapshot | None:
        """One of its logs. `None` unless the SDKs can see the session."""
        with suppress(MovedError):
            return await reading.read(self._logs, key)
        return None

    async def page(self, key: Key, query: pages.Query) -> pages.Page | None:
        return await pages.read_page(self._logs, key, query)

    async def read_main(self) -> Snapshot:
        """The main log's life that counts, expired or not."""
        return await self._logs.read_main()

    async def head(self) -> LogHead:
        """The main log's, as it is remembered or else as it is read."""
        return await self._logs.main.head()

    def remembered(self) -> LogHead | None:
        return self._logs.main.remembered()

    async def view(self) -> reading.SessionView | None:
        """The session, also if it is hidden. `None` if no content of it is left."""
        return await reading.view(self._logs)

    def view_of(self, main: Snapshot, state: State) -> reading.SessionView:
        """The view of a main log that has been read already. It costs no request."""
        return reading.SessionView(self._logs, state, main)

    async def listing(self) -> reading.SessionListing:
        return await reading.list_session(self._logs)

    async def children(self, kind: LogKind, *, read_ahead: bool = False) -> list[Key]:
        return await reading.list_children(self._logs, kind, read_ahead=read_ahead)

    async def load_children(self) -> dict[Key, Loaded]:
        """Raises `LifeEndedError` unless the session lives."""
        return await reading.load_children(self._logs)

    async def child_erased_at(self, log: str) -> float | None:
        """When this one log was last deleted, by marker or record."""
        return await deletion.log_ended_at(self._logs, log) or None

    async def import_record(self, main: Snapshot) -> dict[str, Any] | None:
        """The newest `source` in a main log that was just read. Live entries may have followed."""
        header, stored = main.head.header, self._logs.summary.stored
        if header is None or header.source:
            return header.source if header else None
        if stored and not stored.deleted and stored.birth == header.birth:
            return stored.source
        sources = [it.header.source async for it in main.scan() if it.header.source]
        return sources[-1] if sources else None

    async def state(self, main: LogHead) -> State:
        return await self._logs.context.state_of(self.key, main, main.checked)

    async def ended_at(self, key: Key, head: LogHead) -> float | None:
        """When the log that has this head, or the session, was last deleted or ended."""
        return await deletion.ended_at(self._logs, key, head.log)

    async def erased_at(self) -> float | None:
        """When the session was last deleted, pruned or ended by expiry, by marker or record.

        It may have begun a new life since.
        """
        return await deletion.ended_at(self._logs, self.key, self.key.log())

    async def has_ended(self, fence: Fence) -> bool:
        """Whether the life that was leased has been deleted or ended."""
        return await appending.has_ended(self._logs, fence)

    # Writing

    async def append(self, key: Key, write: Write, attempts: Attempts | None = None) -> Appended:
        result = await appending.append(self._logs, key, write, attempts)
        if result.done and not key.subpath:
            await links.link_from(self._logs, projects_visited(batch_of(write).entries))
        return result

    async def plan(
        self, key: Key, head: LogHead, batch: Batch, cursor: ReplayCursor | None
    ) -> tuple[Snapshot, Plan]:
        """The log as it is now, and what this chunk of a file would change in it."""
        log = self._logs.log(key, birth_of(head.log))
        async with log.appending:
            write = ImportChunk(head, batch, head.dated, merge=True, cursor=cursor)
            draft = await log.draft(write, Attempts(self._logs.context.runtime.new_id()))
            return log.written(draft)[0], draft.change

    def assume_absent(
        self, key: Key, listed: Moment, birth: str = "", depth: Depth = Depth.HEAD
    ) -> LogHead:
        """The head of a log that a listing did not show. If that is wrong, a write finds out."""
        log = self._logs.log(key, birth)
        log.assume_absent(listed, depth)
        return log.remembered() or LogHead(log.prefix, 0, listed)

    def drop_outline(self, key: Key, head: LogHead) -> None:
        """Free what a merge has kept in memory."""
        self._logs.log(key, birth_of(head.log)).drop_outline()

    # Links

    def home(self, main: LogHead) -> str | None:
        """The project that the session is stored in, if this key has only a link to it."""
        return self._logs.home(main)

    async def link(self, home: str) -> None:
        await links.link(self._logs, home)

    # The summary

    async def sidecar(self) -> Sidecar | None:
        """What is stored, which may lag or be a tombstone."""
        return await self._logs.summary.fetch()

    async def summary(self) -> Sidecar | None:
        """What a listing would show of the session, if it would list it."""
        return await reading.summary_of(self._logs)

    async def is_written_by_0_1_0(self) -> bool:
        """As far as the sidecar tells."""
        blob = await self._logs.context.mutable.get(self.key.sidecar)
        return blob is not None and is_by_0_1_0(blob.data)

    async def has_summary(self) -> bool:
        """Whether a live one is stored. Unlike `sidecar`, it may run beside a load."""
        stored = await Summary(self._logs.context, self.key).fetch()
        return stored is not None and not stored.deleted

    async def mend_summary(self, main: Snapshot) -> None:
        await self._logs.summary.after_read(main)

    async def relabel(self, main: Snapshot) -> Sidecar | None:
        """The summary with the SDK's title, which is stored if that is allowed."""
        return await self._logs.summary.relabel(main)

    async def flush_summary(self) -> None:
        await self._logs.summary.flush()

    # Holds

    async def holds(self, main: LogHead) -> list[str]:
        return await self._logs.context.holds_on(self.key, main)

    async def note_hold_change(self) -> None:
        await appending.note_hold_change(self._logs)

    async def preserve(self) -> None:
        await preserving.preserve(self._logs)

    async def preserve_retained(self, view: reading.SessionView) -> bool:
        old, head = view._old, view.main.head
        return old is None or await preserving.preserve_retained(self._logs, old, head)

    async def compare_copies(self, *, mend: bool) -> dict[str, str]:
        return await preserving.compare(self._logs, mend=mend)

    async def unpreserved(self) -> list[str]:
        """The objects of a held session that have no copy."""
        return await preserving.unpreserved(self._logs)

    async def restore(self, main: LogHead) -> None:
        await preserving.restore(self._logs, main)

    async def drop_copies(self) -> dict[str, str]:
        return await preserving.drop_copies(self._logs, self.key)

    # Redaction

    async def redact(self, key: Key, log: Snapshot, new: Redaction | None) -> dict[str, str]:
        """Record what is new, and rewrite the log's objects. Returns what storage refused."""
        async with self.copying():
            head = await redacting.record(self._logs, key, log, new) if new else log.head
            return await redacting.rewrite(self._logs, head or log.head)

    async def keep_out(self, key: Key, log: Snapshot, new: Redaction) -> LogHead | None:
        """Record it for what is yet to come. `None` if the log holds what it would change."""
        return await redacting.record(self._logs, key, log, new, only_ahead=True)

    async def keep_out_of_children(self) -> None:
        with suppress(LifeEndedError, MovedError):
            await redacting.tell_children(self._logs)

    async def remove_ended(self, folders: Collection[str]) -> dict[str, str]:
        """Remove those of these lives that have ended, even if a delete has only hidden them."""
        return await deletion.sweep(self._logs, lambda life: life.folder in folders)

    # Upkeep

    async def end(self, main: LogHead) -> bool:
        """End the session, unless it has been written to since `main` was read."""
        return await appending.end(self._logs, main)

    async def retire(self, main: LogHead) -> bool:
        """`end`, and take the summary's content away."""
        return await pruning.retire(self._logs, main)

    async def leftovers(self, main: Snapshot, now: float) -> pruning.Leftovers:
        return await pruning.find_leftovers(self._logs, main, now)

    async def tidy(self, as_of: float, retired: str = "") -> pruning.Tidied:
        """Remove the content of ended lives, and the markers that are spent.

        What `leftovers` called kept at that time stays. `retired` is a life that the caller ended.
        """
        return await pruning.tidy(self._logs, as_of, retired)

    async def renew(self, main: LogHead) -> None:
        """Copy the session into new packs, and say so. It is no activity, and delays no expiry."""
        async with self.copying():
            renewed = await appending.renew(self._logs, main)
            for _ in range(self._logs.context.runtime.limits.passes):
                result = await self.append(self.key, Control(main, renewed=renewed))
                if result.outcome is Outcome.DELETED:
                    raise LifeEndedError(f"{main.folder} was deleted during its renewal.")
                if result.done:
                    return
                main = result.head
            raise contended(self._logs.context.logs.locate(main.folder))

    async def pack_first(self, key: Key) -> None:
        """Give a child's log, as far as it is remembered, its first pack early."""
        if (main := self.remembered()) and main.birth and not main.ended:
            async with self.copying():
                await self._logs.log(key, main.birth).pack_first(Parent(self._logs.main, main))

    async def compact(
        self, key: Key, log: Snapshot, *, dry_run: bool
    ) -> compaction.Compaction | None:
        async with self.copying():
            return await compaction.compact(self._logs, key, log, dry_run)

    @asynccontextmanager
    async def copying(self) -> AsyncIterator[None]:
        """For work that copies a log's text, and raises `LifeEndedError` if that is deleted.

        We read the segments, a delete marks the life and sweeps it, and then our copy lands. Nobody
        else knows of it, so we sweep again.
        """
        try:
            yield
        except LifeEndedError:
            await deletion.sweep(self._logs)
            raise
