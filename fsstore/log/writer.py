"""Appending to a log. Storage decides the order: whoever creates the next number has it.

All that a store remembers of a log is a `_State`, which only this module assigns to. What it hands
out is frozen.
"""

import asyncio
import logging
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

from fsstore.backends.requester import acting_on
from fsstore.backends.storage import Storage
from fsstore.errors import FsStoreError, UnavailableError
from fsstore.formats.features import HOLDING
from fsstore.formats.jsonl import Entry
from fsstore.formats.names import SEGMENT, LogObject, segment_name
from fsstore.formats.order import Ref
from fsstore.formats.seal import CorruptError
from fsstore.formats.segment import Segment, decode, encode
from fsstore.log import packs, placement, reader
from fsstore.log.contents import Contents, Depth
from fsstore.log.head import LogHead
from fsstore.log.listing import Life, cover, is_deleted
from fsstore.log.resolve import capped
from fsstore.log.scan import Fetcher, LifeEndedError
from fsstore.log.snapshot import Snapshot
from fsstore.log.strays import Sent, is_stray, withdraw
from fsstore.log.window import Window
from fsstore.log.writes import Append, Appended, Outcome, Write
from fsstore.redelivery import Plan
from fsstore.runtime import NEVER, Moment, both, together
from fsstore.timing import (
    LOOK_VALIDITY,
    PACK_VALIDITY,
    PRUNE_RISK_IDLE,
    READ_AHEAD_VALIDITY,
    READ_VALIDITY,
)

logger = logging.getLogger("fsstore")
T = TypeVar("T")

BULK_BYTES = 2**20
"""An import's chunk of this size is as large as a pack would be."""


@dataclass(slots=True)
class _State:
    head: LogHead
    contents: Contents
    shared: bool = False
    """Another writer has been here since the listing, and may have packed."""
    packable: bool = True
    looked: Moment = NEVER
    """When the next number was last seen free. That does not show that the log lives."""

    @property
    def seen(self) -> Moment:
        return max(self.head.checked, self.looked)


@dataclass(slots=True)
class Attempts:
    """One write's way so far. Its sender keeps it between tries, so that it is stored once."""

    id: str
    _sent: Sent | None = None
    _conflicts: int = 0

    @property
    def target(self) -> Ref | None:
        """The entry that the last try would have put its first in front of."""
        if self._sent is None:
            return None
        header = self._sent.segment.header
        moves = (it for it in header.edits if it.op == "before" and it.entry == (header.number, 0))
        return next((move.target for move in moves), None)


@dataclass(frozen=True, slots=True)
class Draft:
    """What a write comes to at one head."""

    write: Write
    attempts: Attempts
    head: LogHead
    change: Plan
    fills: tuple[int, ...]
    landed: bool
    """An earlier try is in the log."""
    _state: _State
    notes_hold: bool = False
    """Its header is to say that the session's holds have just changed."""

    @property
    def needs_segment(self) -> bool:
        repeats = placement.changes_nothing(self.write, self.change) and not self.fills
        return not (self.landed or repeats)

    @property
    def began(self) -> float | None:
        """When the life's first segment was written, if that is known."""
        return self._state.contents.began


class Parent(NamedTuple):
    """The main log that another hangs from, as it was found alive."""

    log: "Log"
    head: LogHead


class Loaded(NamedTuple):
    snapshot: Snapshot
    entries: list[Entry]
    newest: list[Segment]


class _Ahead(NamedTuple):
    life: Life
    listed: Moment
    fetcher: Fetcher
    weight: int


class Log:
    """One log. Hold `appending` from `draft` to `finish`."""

    def __init__(
        self,
        storage: Storage,
        prefix: str,
        fetch_checkpoint: reader.FetchCheckpoint = reader.no_checkpoint,
    ) -> None:
        self.prefix = prefix
        self.appending = asyncio.Lock()
        self._storage, self._runtime = storage, storage.runtime
        self._fetch_checkpoint = fetch_checkpoint
        self._state: _State | None = None
        self._ahead: _Ahead | None = None
        self._opening = asyncio.Lock()
        self._writes = 0

    # What is remembered

    @property
    def weight(self) -> int:
        """Roughly the bytes of memory held."""
        state, ahead = self._state, self._ahead.weight if self._ahead else 0
        known = 2000 + 400 * len(state.head.cover) + state.contents.weight if state else 0
        return 500 + ahead + known

    def remembered(self) -> LogHead | None:
        """The head, if it is known and may still be acted on."""
        state = self._valid_state()
        return state.head if state else None

    def is_valid(self, head: LogHead) -> bool:
        return self._runtime.since(head.checked) <= READ_VALIDITY

    def invalidate(self) -> None:
        self._state = None

    def assume_absent(self, listed: Moment, depth: Depth = Depth.HEAD) -> None:
        """Spare a read. If the log exists after all, the first create meets it or its marker."""
        if self._valid_state() is None:
            contents = Contents(depth, self._runtime.limits)
            self._state = _State(LogHead(self.prefix, 0, listed), contents)

    def drop_outline(self) -> None:
        if self._state and not self.appending.locked():
            self._state.contents.outline = None

    def shed(self) -> None:
        """Give up most of the memory, and nothing that an ordinary append needs."""
        self._ahead = None
        if self._state and not self.appending.locked():
            self._state.contents.shed()

    # Reading

    async def head(self) -> LogHead:
        """The head as it is remembered, or else as it is read."""
        async with self._opening:
            return self.remembered() or (await self.read()).head

    async def newest(self) -> LogHead:
        """The head as of a moment ago. Calls at once share one look for what others have added."""
        if head := self._just_seen():
            return head
        async with self.appending:
            if head := self._just_seen():
                return head
            state, asked = self._valid_state(), self._runtime.now()
            if state and not await self._catch_up(state, width=1):
                state.looked = asked
                return state.head
            return (await self.read()).head

    async def read(self) -> Snapshot:
        return (await self._read(Depth.HEAD))[0].snapshot(self._storage)

    async def read_near(self, window: Window) -> Snapshot:
        """For a page. What is remembered stays as it is, so that polls cost appends nothing."""
        return await reader.read_near(self._storage, self.prefix, window, self._fetch_checkpoint)

    async def load(self) -> Loaded:
        found, _ = await self._read(Depth.IDS | Depth.ENTRIES)
        found.contents.tip.is_loaded = True
        return Loaded(found.snapshot(self._storage), found.entries, found.newest)

    async def load_listed(self, lives: Sequence[Life], listed: Moment, depth: Depth) -> Loaded:
        """Read the log as far as a listing has shown it. An append finds out what came since."""
        writes = self._writes
        found = await reader.read_counting(Fetcher(self._storage), lives, listed, depth, None)
        if writes == self._writes and not self.appending.locked():
            self._state = _State(found.head, found.contents)
        return Loaded(found.snapshot(self._storage), found.entries, found.newest)

    def read_ahead(self, life: Life, listed: Moment, budget: int) -> int:
        """Start on what the next read of a log's only life will want. Returns its bytes."""
        fetcher = Fetcher(self._storage)
        size = fetcher.ask_ahead(cover(life.objects), budget)
        self._ahead = _Ahead(life, listed, fetcher, size + 400 * len(life.objects))
        return size

    async def is_alive(self, head: LogHead) -> bool:
        """Look for the life's deletion marker."""
        if not await is_deleted(self._storage, head.folder):
            return True
        if self._state and self._state.head.folder == head.folder:
            self.invalidate()
        return False

    # Appending

    async def draft(self, write: Write, attempts: Attempts) -> Draft:
        """Know the log well enough to tell what the write would add to it."""
        await self._withdraw_if_stray(attempts)
        state, clock = self._valid_state(), self._storage.clock
        for _ in range(3):  # nothing, then the ids, then the outline
            head, known = (state.head, state.contents) if state else (None, None)
            depth = placement.depth_for(write, attempts.id, head, known, clock.now())
            if state and state.contents.has(depth):
                break
            _, state = await self._read(depth)
        assert state
        state.head.check_writable()
        write = placement.without_redacted(write, state.head.redactions)
        if isinstance(write, Append) and write.cursor and write.birth != state.head.birth:
            write = replace(write, cursor=None)
        writes = state.contents.writes
        needless = isinstance(write, Append) and write.gap and writes.get(write.gap.id)
        if needless or await self._has_landed(state, attempts):
            return Draft(write, attempts, state.head, Plan([], [], None), (), True, state)
        change = placement.place(write, attempts.id, state.head, state.contents, clock.now())
        fills = placement.filled_gaps(write, attempts.id, state.contents)
        return Draft(write, attempts, state.head, change, fills, False, state)

    async def commit(self, draft: Draft, parent: Parent | None) -> Appended:
        """Try for the next number or, if no segment is needed, make sure that the log lives."""
        self._adopt(draft._state)
        outcome = await (self._create if draft.needs_segment else self._confirm)(draft, parent)
        head, sent = draft._state.head, draft.attempts._sent
        later = placement.later_holders(
            draft.write, draft._state.contents, self._storage.clock.now()
        )
        if outcome is Outcome.STORED and sent:
            header = sent.segment.header
            stored = Appended(outcome, head, header.number, header.count, sent.cursor, bool(later))
            return stored._replace(forked=draft._state.contents.fork == header.number)
        return Appended(outcome, head, cursor=draft.change.cursor, overtaken=bool(later))

    def written(self, draft: Draft) -> tuple[Snapshot, list[Segment]]:
        """The log after a commit, and the segment that it stored."""
        sent = draft.attempts._sent
        return self._snapshot(draft._state), [sent.segment] if sent else []

    async def finish(self, draft: Draft) -> None:
        """What is left to do once a write is stored."""
        if sent := draft.attempts._sent:
            proof = self._storage.prove_conditions(sent.name, sent.segment.data)
            await self._beside_pack(proof, draft, before=draft._state.head.next - 1)
            # The proof sends the create again. If we were frozen before that, and the log was
            # deleted and pruned meanwhile, it has put the segment back.
            await self._withdraw_if_stray(draft.attempts)

    async def pack_first(self, parent: Parent) -> None:
        """Raises `LifeEndedError` if the pack may have landed after a delete's sweep."""
        state = self._valid_state()
        if not (state and packs.wants_first(self._snapshot(state), self._runtime.limits)):
            return
        await self.newest()  # we pack what we remember, and no create would meet a redaction
        async with self.appending:
            if not (state is self._state and state.packable and self.is_valid(parent.head)):
                return
            head = state.head._replace(checked=state.seen)
            if written := await packs.write_first(self._storage, self._snapshot(state)):
                alive, late = await both(
                    self._are_alive(head, parent),
                    packs.take_back_if_late(self._storage, head, written),
                )
                if not alive:
                    raise LifeEndedError(f"{head.folder} was deleted while it was packed.")
                self._add_packs(state, [] if late else written)

    async def renew(self, head: LogHead, started: float) -> None:
        """Copy the log into new packs. Its next segment will say so."""
        state = self._state if self._state and self._state.head.same_life(head) else None
        source = Snapshot(self._storage, head, (), dict(state.contents.recent) if state else {})
        if (written := await packs.renew(self._storage, source)) is None:
            self.invalidate()
            return
        for held in state, self._state:
            if held and held.head.same_life(head):
                newer = (it for it in held.head.cover if not written or it.last > written[-1].last)
                held.head = held.head._replace(
                    renewed=started, cover=tuple(cover([*written, *newer]))
                )

    async def _create(self, draft: Draft, parent: Parent | None) -> Outcome:
        state, attempts, head = draft._state, draft.attempts, draft.head
        if not (self._are_valid(head, parent) and self._storage.clock.is_set):
            return Outcome.STALE
        sent = attempts._sent = Sent(self._encode(draft), self._runtime.now(), draft.change.cursor)
        fresh = self._runtime.since(head.checked) < PACK_VALIDITY
        try:
            with acting_on(sent.when):
                version, alive = await self._beside_pack(
                    self._put_and_check(sent, head, parent), draft, before=head.next if fresh else 0
                )
        except UnavailableError:
            if self._runtime.since(sent.when) <= READ_VALIDITY:
                raise
            return Outcome.STALE
        if not alive:
            if self._runtime.since(sent.when) <= READ_VALIDITY:
                attempts._sent = None
                await withdraw(self._storage, sent, sent.when, whole_life=True)
            return Outcome.DELETED
        # We may have been frozen for so long that the marker came and went.
        if not self._are_valid(head, parent):
            return Outcome.STALE
        if version is None:
            attempts._conflicts += 1
            if attempts._conflicts > 2:
                pause = min(0.02 * attempts._conflicts, 0.5)
                await asyncio.sleep(self._runtime.random.uniform(0, pause))
            if not await self._catch_up(state, width=min(2 * attempts._conflicts, 16)):
                self.invalidate()
            return Outcome.CONFLICT
        self._extend(state, sent.segment, version)
        state.head = state.head._replace(checked=sent.when)
        return Outcome.STORED

    async def _put_and_check(
        self, sent: Sent, head: LogHead, parent: Parent | None
    ) -> tuple[str | None, bool]:
        """The new segment's version, and whether the log is alive.

        The marker can be looked for beside the PUT: a delete that it misses overlaps this append,
        which may then fall before it. A prune is different, since it must spare a session that is
        written to. It can close the log at N, mark it and remove N between our GET and our PUT.
        Our create of N then succeeds in a deleted log. So where a prune is possible, look after.
        It is not for a child: its writer has just seen the main log active, or touched it.
        """
        put = self._storage.put(sent.name, sent.segment.data)
        idle = self._storage.clock.now() - head.active
        if parent or not head.started or idle < PRUNE_RISK_IDLE:
            return await both(put, self._are_alive(head, parent))
        return await put, await self.is_alive(head)

    async def _confirm(self, draft: Draft, parent: Parent | None) -> Outcome:
        """No create will meet a marker or a closing segment, so look for both."""
        state = draft._state
        alive, _ = await both(self._are_alive(draft.head, parent), self._catch_up(state, width=1))
        if not alive:
            return Outcome.DELETED
        if state.head.ended or not self._are_valid(draft.head, parent):
            return Outcome.STALE
        if not draft.landed:
            draft.attempts._sent = None
        return Outcome.STORED if draft.landed else Outcome.DUPLICATE

    async def _has_landed(self, state: _State, attempts: Attempts) -> bool:
        """Our PUT lands and its reply is lost. The retry then conflicts with our own segment.
        Or another process has sent this batch from the queue on disk. Only the id tells."""
        head, sent = state.head, attempts._sent
        if written := state.contents.writes.get(attempts.id):
            number = written.number
        elif sent and sent.segment.header.log == head.folder:
            number = sent.segment.header.number
        else:
            return False
        if number >= head.next:
            return False
        found = [segment async for segment in self._snapshot(state).scan(number, number)]
        if not (found and found[0].header.id == attempts.id):
            attempts._sent = None
            return False
        attempts._sent = (sent or Sent(found[0], head.checked, None))._replace(segment=found[0])
        return True

    async def _withdraw_if_stray(self, attempts: Attempts) -> None:
        sent, checked = attempts._sent, self._runtime.now()
        if sent and await is_stray(self._storage, sent):
            attempts._sent = None
            await withdraw(self._storage, sent, checked)
            self.invalidate()

    async def _catch_up(self, state: _State, width: int) -> int:
        """Take in up to `width` segments that others have added. Returns how many."""
        first, folder = state.head.next, state.head.folder
        names = [segment_name(folder, number) for number in range(first, first + width)]
        blobs = await together(*map(self._storage.get, names))
        for number, (name, blob) in enumerate(zip(names, blobs, strict=True), first):
            if blob is None:
                break
            try:
                (segment,) = decode(LogObject(name, number, number, SEGMENT, 0), blob.data)
                if state.head.birth not in ("", segment.header.birth):
                    break
                self._extend(state, segment, blob.version)
            except CorruptError:
                break
            state.shared = True
        return state.head.next - first

    async def _beside_pack(self, job: Awaitable[T], draft: Draft, before: int) -> T:
        """Run a job, and meanwhile pack the segments below `before` if that is due."""
        state, size = draft._state, placement.batch_of(draft.write).size
        wanted = isinstance(draft.write, Append) or 0 < size < BULK_BYTES
        if wanted and state.packable and packs.is_due(self._storage, state.head, before):
            return (await both(job, self._pack(state, before)))[0]
        return await job

    async def _pack(self, state: _State, before: int) -> None:
        """A pack only saves time, so a failure is only logged."""
        try:
            if state.shared:
                self._add_packs(state, await packs.listed(self._storage, state.head, before))
                state.shared = False
            head = state.head
            written = await packs.write_due(self._storage, self._snapshot(state), before)
            state.packable = written is not None
            if written and not await packs.take_back_if_late(self._storage, head, written):
                self._add_packs(state, written)
        except FsStoreError as error:
            state.packable = isinstance(error, UnavailableError)
            logger.warning("A pack was not written, so loads will be slower: %s", error)

    # Keeping the state

    async def _read(self, depth: Depth) -> tuple[reader.Read, _State]:
        ahead, self._ahead, writes, found = self._ahead, None, self._writes, None
        if ahead and self._runtime.since(ahead.listed) < READ_AHEAD_VALIDITY:
            found = await reader.read_if_unchanged(ahead.fetcher, ahead.life, ahead.listed, depth)
        found = found or await reader.read(
            self._storage, self.prefix, depth, self._fetch_checkpoint
        )
        state, old = _State(found.head, found.contents), self._state
        if old and old.head.birth and found.head.same_life(old.head):
            # A renewal shows in storage only with the next segment.
            state.head = state.head._replace(renewed=max(found.head.renewed, old.head.renewed))
            if not depth and old.head.prev == found.head.prev and not self.appending.locked():
                state.contents = old.contents  # a look at the head need not cost the next append
        # An append may have gone through during the read. Its head is then the newer of the two.
        if writes == self._writes:
            self._state = state
        return found, state

    def _adopt(self, state: _State) -> None:
        self._state = state
        self._writes += 1

    def _extend(self, state: _State, segment: Segment, version: str) -> None:
        """Take in a segment that is newer than the listing."""
        number, now = segment.header.number, self._storage.clock.now()
        name = segment_name(state.head.folder, number)
        obj = LogObject(name, number, number, SEGMENT, len(segment.data), version, now)
        state.contents.add(segment)
        state.contents.remember(obj, segment)
        head = state.head.after(segment)
        state.head = head._replace(cover=(*head.cover, obj), active=capped(head.active, now))
        self._writes += 1

    def _add_packs(self, state: _State, written: list[LogObject]) -> None:
        objects = tuple(cover([*state.head.cover, *written]))
        state.head, recent = state.head._replace(cover=objects), state.contents.recent
        state.contents.recent = {it.name: recent[it.name] for it in objects if it.name in recent}

    # Helpers

    def _encode(self, draft: Draft) -> Segment:
        write, head, change = draft.write, draft.head, draft.change
        now = self._storage.clock.stamp(after=head.active)
        birth = head.birth or self._runtime.new_id()
        header = placement.next_header(write, draft.attempts.id, head, change, now, birth)
        header.fills = draft.fills
        if draft.notes_hold:
            header.hold_changed, header.features = now, header.features.union(HOLDING)
        batch = placement.batch_of(write).select(change.keep)
        return encode(header, batch.lines)._replace(parsed=batch.entries)

    def _snapshot(self, state: _State) -> Snapshot:
        return Snapshot(self._storage, state.head, (), dict(state.contents.recent))

    def _valid_state(self) -> _State | None:
        return self._state if self._state and self.is_valid(self._state.head) else None

    def _just_seen(self) -> LogHead | None:
        state = self._valid_state()
        return state.head if state and self._runtime.since(state.seen) <= LOOK_VALIDITY else None

    def _are_valid(self, head: LogHead, parent: Parent | None) -> bool:
        return self.is_valid(head) and self.is_valid(parent.head if parent else head)

    async def _are_alive(self, head: LogHead, parent: Parent | None) -> bool:
        if parent is None:
            return await self.is_alive(head)
        return all(await both(self.is_alive(head), parent.log.is_alive(parent.head)))
