"""One holder's lease on a session, from the wait for it to its release.

The lease keeps holders apart, as long as each can renew it in time. The fence is for one that
could not: its batches carry its token, and the log puts them in front of any greater token's.
"""

import asyncio
import logging
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import TYPE_CHECKING

from fsstore.backends.clock import DRIFT
from fsstore.errors import FsStoreError, SessionBusyError, SessionNotFoundError, UnavailableError
from fsstore.formats.jsonl import Batch, Entry, freeze
from fsstore.formats.lease import Fence, LeaseRecord, next_token
from fsstore.formats.names import Key, birth_of
from fsstore.log.contents import Depth
from fsstore.log.head import LogHead
from fsstore.log.writer import Loaded
from fsstore.log.writes import Appended, ImportChunk, Outcome
from fsstore.runtime import NEVER, Moment, both, together
from fsstore.store.lease_object import Found, LeaseObject
from fsstore.store.liveness import is_over
from fsstore.store.patience import unless_queued
from fsstore.store.roots import Roots
from fsstore.store.session import Session
from fsstore.timing import LEASE_RENEWAL, LEASE_TERM, LEASE_VALIDITY

if TYPE_CHECKING:
    from fsstore.store.engine import Engine

logger = logging.getLogger("fsstore")

Transcript = tuple[list[Entry] | None, LogHead]


class Lease:
    """It is taken once. Call `release` in the end, also if `take` failed or was cancelled."""

    _object: LeaseObject
    _session: Session
    """Keeps the log's head in memory, however full the cache is."""
    fence: Fence

    def __init__(self, engine: "Engine", key: Key) -> None:
        self.key = key
        self.is_hurried: Callable[[], bool] = lambda: False
        """Whether the holder is cancelled, and so waits for nothing that is safe on disk."""
        self.is_watched: Callable[[], bool] = lambda: True
        """Whether the holder wants to hear of a delete while it appends nothing."""
        self.on_loss: Callable[[FsStoreError], None] = lambda _: None
        """Is called once it is known that the session was taken over or deleted."""
        self._engine, self._runtime = engine, engine.runtime
        self._claim: LeaseRecord | None = None
        """What we have written, or may have."""
        self._version: str | None = None
        self._renewed = NEVER
        self._lost: FsStoreError | None = None
        self._taken = self._releasing = False
        self._writing = asyncio.Lock()
        self._repeating = asyncio.Lock()
        self._next = 0
        """The main log's first number, since the lease was taken, that is not known to be ours."""
        self._keeper: asyncio.Task[None] | None = None
        self._unacknowledged: dict[Key, Batch] = {}
        self._children = set[Key]()
        self._listed = NEVER
        """When the session had no other logs than those."""
        self._grown: dict[Key, None] = {}
        """The subagents that were appended to, in order."""

    async def take(self, wait: float, *, existing: bool) -> list[Entry] | None:
        """Wait for the lease, and return the transcript with all that earlier holders stored.

        With `existing`, a session that has no transcript raises `SessionNotFoundError`.
        """
        repository, started = await self._engine.connect(), self._runtime.monotonic()
        if ended := self._engine.ended_leases.get(self.key):
            await ended.finish()
        with repository.session(self.key) as self._session:
            self._object = LeaseObject(repository.roots, self.key)
        self._engine.leases.add(self)
        limits = self._runtime.limits
        pause, transcript = limits.lease_poll / 8, await self._try_at_once(existing)
        looked = -math.inf
        while transcript is None:
            left = started + wait - (now := self._runtime.monotonic())
            if existing and (left <= 0 or now - looked >= LEASE_RENEWAL):
                looked = now
                if await is_deleted_under(self._session, (await self._object.read()).record):
                    raise not_found(self.key)
            if left <= 0:
                raise SessionBusyError(
                    f"Session {self.key.session!r} is still checked out elsewhere after {wait:g} "
                    "s. Try again when that turn is over, or give a longer `wait`."
                )
            await asyncio.sleep(min(pause * self._runtime.random.uniform(0.5, 1), left))
            pause, transcript = min(2 * pause, limits.lease_poll), await self._try_again(existing)
        entries, head = transcript
        if existing and not entries:
            raise not_found(self.key)
        assert self._claim
        if head.started and is_over(await self._session.state(head)):
            self.fence = Fence(self._claim.token, max(head.life, head.passed_over) + 1, "")
        else:
            self.fence = Fence(self._claim.token, head.life, head.birth)
        self._taken, self._next = True, head.next
        if not self.fence.birth:
            self._listed = head.checked
        await self.confirm()
        return entries

    async def load_children(self) -> dict[Key, Loaded]:
        """The subagents and files. The first append to any other then needs no read."""
        listed, children = self._runtime.now(), await self._engine.load_children(self.key)
        self._children.update(children)
        self._listed = listed
        return children

    async def append(self, key: Key, batch: Batch) -> None:
        """Store a batch, and return only if the next holder is sure to see it."""
        if key.subpath and key not in self._children and self.fence.birth:
            self._session.assume_absent(key, self._listed, self.fence.birth, Depth.IDS)
        self._children.add(key)
        if key.subpath and key.kind == "sub":
            self._grown[key] = None
        # The SDK retries what we stored and did not acknowledge. It must not be stored twice.
        if self._unacknowledged.get(key) != batch:
            await self._engine.append(key, batch, self)
            self._unacknowledged[key] = batch
        await self.confirm()
        self._unacknowledged.pop(key, None)

    async def repeat(self, take: Callable[[], Sequence[Entry]]) -> None:
        """For a title, which the SDK's readers look for only near the ends of a transcript.

        We see no other writer, a rename lands, and then our repeat. So that is for exactly the next
        number, and is never queued. If it fails, the title is stored all the same.
        """
        async with self._repeating:
            entries, head = take(), self._session.remembered()
            if not (entries and head and head.next == self._next) or self._engine.unstored(
                self.key
            ):
                return
            write = ImportChunk(head, freeze(entries, self._runtime.limits), head.dated)
            with suppress(FsStoreError):
                await self.confirm()
                async with self._patiently():
                    self._count(await self._session.append(self.key, write))

    async def confirm(self) -> None:
        """Raise unless the lease is still ours. That costs a request only if it is overdue."""
        async with self.unless_queued():
            await self._renew(LEASE_VALIDITY)
        if self._lost:
            raise self._lost.with_traceback(None)

    def observe(self, result: Appended) -> None:
        """Take in how one of our batches has ended, be it long after its call."""
        self._count(result)
        if result.outcome is Outcome.DELETED:
            self._lose(self._deleted())
        elif result.overtaken:
            self._lose(self._lost or self._taken_over())
        elif not self.fence.birth:
            self.fence = self.fence._replace(birth=birth_of(result.head.log) or result.head.birth)

    def unless_queued(self, times: int = 1) -> AbstractAsyncContextManager[None]:
        return unless_queued(
            lambda: self._engine.unstored(self.key),
            self.is_hurried,
            times * self._runtime.limits.queued_wait,
        )

    async def release(self) -> None:
        """Raises if a batch is left unstored, or if the lease was lost on the way."""
        if self._releasing:
            return
        self._releasing = True
        try:
            if self._taken:
                async with self.unless_queued(times=2):
                    await self._engine.flush_session(self.key)
                await self.confirm()
        except FsStoreError as error:
            if isinstance(error, UnavailableError) or self._has_backlog():
                self._stop()
                self._finish_later()
            else:
                await self._give_up()
            raise
        await together(self._give_up(), self._flush_summary(), *map(self._pack, self._grown))

    async def finish(self) -> None:
        """Store the backlog and write the release, which `release` could not. Raises if either
        fails again."""
        try:
            if self._has_backlog():
                await self._engine.flush_session(self.key)
        except FsStoreError:
            if self._has_backlog():
                raise
        await self._write_release()
        self._forget()

    # Taking

    async def _try_at_once(self, existing: bool) -> Transcript | None:
        """The lease is read beside the log's listing, and written beside the reads of the log."""
        asked, loading = self._runtime.now(), self._runtime.spawn(self._load())
        try:
            found, plausible = await both(self._object.read(), self._is_plausible(existing))
            if await self._is_in_force(found, asked):
                return None
            # An unknown id leaves nothing in storage.
            if not (
                plausible or (await loading)[0] or (await self._load_if_behind(found, loading))[0]
            ):
                raise not_found(self.key)
            return await self._load_if_behind(found, loading) if await self._win(found) else None
        finally:
            loading.cancel()

    async def _try_again(self, existing: bool) -> Transcript | None:
        """The log is read after the lease was seen free. The swap shows that it has stayed so."""
        asked, found = self._runtime.now(), await self._object.read()
        if await self._is_in_force(found, asked):
            return None
        if found.version is None:  # the session was deleted while we waited
            return await self._try_at_once(existing)
        loading = self._runtime.spawn(self._load())
        try:
            return await loading if await self._win(found) else None
        finally:
            loading.cancel()

    async def _load_if_behind(self, found: Found, loading: Awaitable[Transcript]) -> Transcript:
        """We list the log, its holder appends and releases, and then we read the lease as free."""
        (entries, head), record = await loading, found.record
        if record and record.released and record.last != (head.prev or ""):
            return await self._load()
        return entries, head

    async def _load(self) -> Transcript:
        if (loaded := await self._engine.load_with_head(self.key)) is None:
            return None, await self._session.head()
        loaded.snapshot.refuse_damage()
        return loaded.entries or None, loaded.snapshot.head

    async def _is_plausible(self, existing: bool) -> bool:
        return not existing or await self._session.has_summary()

    async def _is_in_force(self, found: Found, asked: Moment) -> bool:
        """As of `asked`: a holder may be acknowledged until then, and no listing came before it."""
        now = await self._object.now()
        return bool(found.record and found.record.is_in_force(now - self._age(asked), now))

    async def _win(self, found: Found) -> bool:
        token = next_token(found.record.token if found.record else 0, await self._object.now())
        self._claim, self._version = LeaseRecord(self._runtime.new_id(), token, 0), found.version
        async with self._writing:
            if await self._write():
                self._claim = None
                return False
        self._keeper = self._runtime.spawn(self._keep())
        return True

    # Holding

    async def _keep(self) -> None:
        while not self._lost:
            due = LEASE_RENEWAL - self._runtime.since(self._renewed)
            await asyncio.sleep(max(due, self._runtime.limits.lease_poll))
            try:
                await self._renew(LEASE_RENEWAL / 2)
            except FsStoreError as error:
                logger.info("The lease of %s was not renewed: %s", self.key.folder, error)
            else:
                await self._look_for_delete()

    async def _look_for_delete(self) -> None:
        """A long tool call appends nothing, so nothing else would tell. It delays no renewal."""
        if self._taken and not (self._lost or self._releasing) and self.is_watched():
            with suppress(FsStoreError, TimeoutError):
                async with asyncio.timeout(LEASE_RENEWAL):
                    if await self._session.has_ended(self.fence) and not self._releasing:
                        self._lose(self._deleted())

    def _count(self, result: Appended) -> None:
        if result.done and result.head.log == self.key.log() and result.number == self._next:
            self._next += 1

    async def _renew(self, max_age: float) -> None:
        """A lease that has lapsed is renewed too. The swap shows that nobody took it meanwhile."""

        def is_due() -> bool:
            return not self._lost and self._age(self._renewed) >= max_age

        if is_due():
            async with self._engine.unless_silent(), self._writing:
                if is_due() and (other := await self._write()):
                    self._lose(self._taken_over() if other.version else self._deleted())
                    logger.warning("%s", self._lost)

    def _lose(self, error: FsStoreError) -> None:
        was_ours, self._lost = not self._lost, error
        if was_ours:
            self.on_loss(error)

    async def _write(self) -> Found | None:
        """Store the claim, dated now. Returns what is there instead, if the lease is not ours."""
        assert self._claim
        sent = self._runtime.now()  # before the date is taken, as a freeze may come in between
        record = self._claim._replace(time=await self._object.now())
        found = await self._object.swap(record, self._version)
        if found.record != record:
            return found
        self._version, self._renewed = found.version, sent
        return None

    def _age(self, moment: Moment) -> float:
        """The machine is suspended, which stops one clock, and on waking its other is put back.
        Neither shows the time that has passed, so where they disagree, assume the worst."""
        now = self._runtime.now()
        agree = abs((now.wall - moment.wall) - (now.monotonic - moment.monotonic)) < DRIFT
        return self._runtime.since(moment) if agree else math.inf

    # Releasing

    async def _flush_summary(self) -> None:
        if self._taken:
            with suppress(UnavailableError):  # a sidecar that lags never fails a call
                async with self._patiently():
                    await self._session.flush_summary()

    async def _pack(self, subagent: Key) -> None:
        """So that the next holder reads it with one request. A failure only costs that one time."""
        try:
            async with self._patiently():
                await self._session.pack_first(subagent)
        except FsStoreError as error:
            logger.info("A subagent of %s was not packed: %s", self.key.folder, error)

    def _stop(self) -> None:
        if self._keeper:
            self._keeper.cancel()
        self._engine.leases.discard(self)
        self._lost = self._lost or SessionBusyError(
            f"Session {self.key.session!r} is no longer checked out here. Check it out again."
        )

    async def _give_up(self) -> None:
        """At worst, a failure makes the next holder wait until the lease has lapsed."""
        self._stop()
        try:
            await self._write_release()
        except FsStoreError as error:
            logger.warning("The lease of %s is not released yet: %s", self.key.folder, error)
            self._finish_later()

    async def _write_release(self) -> None:
        if self._claim is None:
            return
        head = self._session.remembered() if self._taken else None
        last = head and (head.prev if head.started else "")
        async with self._patiently(), self._writing:
            if self._claim:
                self._claim = self._claim._replace(released=True, last=last)
                await self._write()
                self._claim = None

    def _has_backlog(self) -> bool:
        """Whether the next holder would go on without a batch of ours, and see no gap for it."""
        return not all(it.is_set_aside for it in self._engine.unstored(self.key))

    def _finish_later(self) -> None:
        """Released now, the next holder would go on without our turn. So what is left of the term
        goes to the queue. It is not renewed, or our outage would shut out every other host."""

        async def keep_trying() -> None:
            while self._claim and self._runtime.since(self._renewed) < LEASE_TERM:
                await asyncio.sleep(self._runtime.limits.lease_poll)
                with suppress(FsStoreError):
                    await self.finish()
            self._forget()

        self.is_hurried = lambda: False
        if self._runtime.since(self._renewed) < LEASE_TERM:
            self._engine.ended_leases[self.key] = self
            self._runtime.spawn(keep_trying())

    def _forget(self) -> None:
        if self._engine.ended_leases.get(self.key) is self:
            del self._engine.ended_leases[self.key]

    @asynccontextmanager
    async def _patiently(self) -> AsyncIterator[None]:
        async with self._engine.unless_silent(), self.unless_queued(times=2):
            yield

    # Errors

    def _deleted(self) -> FsStoreError:
        return SessionNotFoundError(
            f"Session {self.key.session!r} was deleted or expired while it was checked out, and "
            "this turn went with it. Start a new session."
        )

    def _taken_over(self) -> FsStoreError:
        return SessionBusyError(
            f"Session {self.key.session!r} was taken over while this host was frozen or cut off. "
            "What it appends is kept, but a resume goes on from the later holder's turns. Check "
            "the session out again."
        )


async def is_deleted_under(session: Session, lease: LeaseRecord | None) -> bool:
    """Whether the session is absent because it was deleted after this lease was taken. A new one
    is absent too, until its holder has stored a turn."""
    if not (lease and (await session.erased_at() or 0) * 1000 > lease.token):
        return False
    main = await session.read(session.key)
    return not (main and main.head.started)


async def is_coming(roots: Roots, session: Session) -> bool:
    """Whether a checkout has the session, and may yet store what is absent of it."""
    stored = LeaseObject(roots, session.key)
    record, now = (await stored.read()).record, await stored.now()
    is_held = record and record.is_in_force(now, now)
    return bool(is_held) and not await is_deleted_under(session, record)


def not_found(key: Key) -> FsStoreError:
    return SessionNotFoundError(
        f"There is no session {key.session!r} in the project {key.project!r}. It may "
        "have been deleted, have expired, or belong to another working directory."
    )
