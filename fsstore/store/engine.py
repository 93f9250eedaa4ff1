"""A store's calls, on the one event loop that does a store's I/O."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import partial
from typing import NamedTuple, TypeVar

from fsstore.backends.base import Backend
from fsstore.backends.renewing import Renewing
from fsstore.backends.storage import Counters
from fsstore.backends.watchdog import Watchdog
from fsstore.errors import ConfigurationError, FsStoreError, UnavailableError
from fsstore.formats.conversation import conversation
from fsstore.formats.jsonl import Batch, Entry
from fsstore.formats.names import Key, Project
from fsstore.formats.tenants import Scope, covers
from fsstore.log.scan import Fault
from fsstore.log.writer import Loaded
from fsstore.runtime import Runtime
from fsstore.store.backlog import Backlog
from fsstore.store.catalog import Listed
from fsstore.store.info import SessionInfo, info_of
from fsstore.store.lease import Lease, is_coming
from fsstore.store.links import follow
from fsstore.store.mending import PURPOSE
from fsstore.store.outbox import Outbox, Wanted
from fsstore.store.pages import Page, Query
from fsstore.store.pending import Leaseholder, PendingBatch
from fsstore.store.repository import Repository
from fsstore.store.roots import Roots
from fsstore.store.spool import Spool

T = TypeVar("T")

Opener = Callable[[], Awaitable[Backend]]


class Salvage(NamedTuple):
    """What is intact of a transcript, and what is not."""

    entries: list[Entry]
    faults: list[Fault]


class Engine:
    """Connects on first use, and again after `close`."""

    def __init__(
        self,
        logs: Opener,
        mutable: Opener | None,
        runtime: Runtime,
        counters: Counters,
        spool: Spool | None = None,
        open_recorded: Callable[[str], Awaitable[Backend]] | None = None,
    ) -> None:
        self._openers = [logs, mutable] if mutable else [logs]
        self._open_recorded = open_recorded
        self.runtime = runtime
        self.counters = counters
        self.leases = set[Lease]()
        self.ended_leases: dict[Key, Lease] = {}
        """Those whose holder has left, and that storage still shows as held."""
        self._repository: Repository | None = None
        self._backends: list[Backend] = []
        self._renewing: list[Renewing] = []
        """Those, and the ones that the roots have opened."""
        self._connecting = asyncio.Lock()
        self._watchdog = Watchdog()
        self.backlog = Backlog(runtime, counters, spool)
        self._outbox = Outbox(self.connect, runtime, self._watchdog, self.backlog)
        self._has_run_jobs = False
        self._aside = set[Hashable]()

    @property
    def is_backlog_on_disk(self) -> bool:
        return self._outbox.is_all_on_disk

    async def connect(self) -> Repository:
        async with self._connecting:
            if self._repository is None:
                for opener in self._openers[len(self._backends) :]:
                    with self._watchdog.waiting():
                        self._backends.append(await self._open(opener))
                logs, given = self._backends[0], self._backends[-1]
                recorded = self._open_root if self._open_recorded else None
                roots = Roots(logs, given, recorded, self.runtime, self.counters, self._watchdog)
                self._repository = Repository(roots)
            return self._repository

    def renew_if_refused(self) -> None:
        """Have the next request look for new credentials, if storage has refused any."""
        for backend in self._renewing:
            backend.renew_if_refused()

    async def append(self, key: Key, batch: Batch, lease: Leaseholder | None = None) -> None:
        if batch.lines:
            await self._outbox.adopt(key.tenant)
            await self._outbox.append(key, batch, lease)

    async def load(self, key: Key) -> list[Entry] | None:
        if (loaded := await follow(key, self.load_with_head)) is None:
            return None
        loaded.snapshot.refuse_damage()
        return loaded.entries or None

    async def conversation(self, key: Key) -> list[Entry] | None:
        entries = await self.load(key)
        return entries and conversation(entries)

    async def salvage(self, key: Key) -> Salvage:
        loaded = await follow(key, partial(self.load_with_head, whole=False))
        return Salvage(loaded.entries, list(loaded.snapshot.faults)) if loaded else Salvage([], [])

    async def read(self, key: Key, query: Query) -> Page | None:
        async def page(key: Key) -> Page | None:
            with repository.session(key) as session:
                return await session.page(key, query)

        async with self._after_appends(key, key.is_namesake) as repository:
            repository.roots.expect_load()
            return await follow(key, page)

    async def is_coming(self, key: Key) -> bool:
        async with self.unless_silent():
            repository = await self.connect()
            with repository.session(key.main) as session:
                return await is_coming(repository.roots, session)

    async def info(self, key: Key) -> SessionInfo | None:
        async def describe(key: Key) -> SessionInfo | None:
            with repository.session(key) as session:
                sidecar = await session.summary()
            return sidecar and info_of(key, sidecar, "live")

        async with self._after_appends(key, key.is_namesake) as repository:
            repository.roots.expect_load()
            return await follow(key, describe)

    async def list_subkeys(self, key: Key) -> list[str]:
        async def children(key: Key) -> list[Key]:
            with repository.session(key) as session:
                return await session.children("sub", read_ahead=True)

        async with self._after_appends(
            key, lambda other: other.main.is_namesake(key.main)
        ) as repository:
            return [found.subpath for found in await follow(key, children)]

    async def list_sessions(self, project: Project, *, folded: bool = False) -> list[Listed]:
        def wanted(key: Key) -> bool:
            return Project.of(key) == project

        async with self.unless_silent():
            await self._outbox.adopt_all(project.tenant)
            await self._outbox.settle(wanted)
            repository = await self.connect()
            await repository.flush_summaries(wanted, urgent=True)
            return await repository.catalog.list(project, folded=folded, linked=True)

    async def delete(self, key: Key) -> None:
        async with self.unless_silent():
            await self._outbox.adopt(key.tenant)
            await self._outbox.delete(key)

    async def run(
        self,
        job: Callable[[Repository], Awaitable[T]],
        *,
        scope: Scope = None,
        writes: bool = False,
        confirm: bool = True,
    ) -> T:
        """Only a job that writes sends the batches that other store objects have left on disk."""
        self._has_run_jobs = True
        repository = await self.connect()
        if confirm:
            await repository.roots.confirm()
        if writes:
            await self._outbox.adopt_all(scope or "")
        await self._outbox.settle(lambda key: covers(scope, key.tenant))
        PURPOSE.set("write" if writes else "read")  # each call is a task, with its own context
        return await job(repository.within(scope))

    async def discard_queued(self, until: Callable[[Key], float]) -> None:
        try:
            await self._outbox.discard(until)
        except OSError as error:
            raise ConfigurationError(
                f"The session is deleted, but this host's queue may hold batches of it: {error}. "
                "Mend that, and delete it again."
            ) from None

    async def start_sending(self, tenant: str, new_engine: Callable[[], "Engine"]) -> None:
        """Have what lies in the queue on disk sent in the background, until `close`."""
        if self.backlog.on_disk():
            await self.start_aside(
                ("queue", tenant), lambda engine: engine._send_leftovers(tenant), new_engine
            )

    async def start_aside(
        self,
        name: Hashable,
        job: Callable[["Engine"], Awaitable[None]],
        new_engine: Callable[[], "Engine"],
    ) -> None:
        """Run a job on what other processes have left, until `close`, unless it is running.

        Another engine does that, as another process might. These credentials may have no right to
        some of the batches, which in our own backlog would fill it, and fail our `aclose`.
        """

        async def run(engine: Engine) -> None:
            try:
                await job(engine)
            finally:
                await engine.close()

        if name not in self._aside:
            self._aside.add(name)
            task = self.runtime.spawn(run(new_engine()))
            task.add_done_callback(lambda _: self._aside.remove(name))

    async def adopt_before_close(self, scope: Scope = None) -> None:
        """Closing may be a store's only call. But an archive job has decided for itself, and a
        store that has served tenants' views may have no right to other tenants' batches."""
        if not (self._has_run_jobs or (scope is None and self._outbox.has_served_tenants)):
            await self._outbox.adopt_all(scope or "")

    async def flush(self, *, scope: Scope = None, urgent: bool = False) -> None:
        """Write the backlog and the sidecars that were put off. Raises if any batch is left."""

        def wanted(key: Key) -> bool:
            return covers(scope, key.tenant)

        is_stored = False
        try:
            async with self.unless_silent():
                try:
                    await self._outbox.flush(wanted)
                except ConfigurationError:
                    await self._flush_summaries(wanted, urgent=urgent)  # of those that it did take
                    raise
                is_stored = True
                await self._flush_summaries(wanted, urgent=urgent)
        except UnavailableError:
            if not is_stored:  # a sidecar that lags never fails a call
                raise

    async def flush_session(self, key: Key) -> None:
        """Wait for the batches of all of a session's logs. Raises if any is left."""
        await self._outbox.flush(lambda other: other.main == key.main)

    def unstored(self, key: Key) -> list[PendingBatch]:
        """The batches of all of a session's logs."""
        return self._outbox.unstored(lambda other: other.main == key.main)

    async def close(self) -> None:
        """Stop whatever is still running, and release the leases and the connections."""
        ended = [it.finish() for key, it in self.ended_leases.items() if not self.unstored(key)]
        await asyncio.gather(*ended, *(it.release() for it in self.leases), return_exceptions=True)
        self.ended_leases.clear()
        self._outbox.stop()
        backends, self._backends, self._renewing = self._backends, [], []
        repository, self._repository = self._repository, None
        leftovers = list(self.runtime.tasks)
        for task in leftovers:
            task.cancel()
        await asyncio.gather(*leftovers, return_exceptions=True)
        for backend in backends:
            await backend.close()
        if repository:
            await repository.roots.close()

    async def load_with_head(self, key: Key, *, whole: bool = True) -> Loaded | None:
        async with self._after_appends(key, key.is_namesake, whole=whole) as repository:
            repository.roots.expect_load()
            with repository.session(key) as session:
                return await session.load(key)

    async def load_children(self, key: Key) -> dict[Key, Loaded]:
        async def load(key: Key) -> dict[Key, Loaded]:
            with repository.session(key) as session:
                return await session.load_children()

        async with self._after_appends(
            key, lambda other: other.main.is_namesake(key.main)
        ) as repository:
            return await follow(key, load)

    async def _send_leftovers(self, tenant: str) -> None:
        while await self._outbox.adopt(tenant):
            with suppress(FsStoreError):
                await self.flush()
            while self.counters.queued_batches:  # the outbox goes on trying
                await asyncio.sleep(self.runtime.limits.backlog_pause)
            with suppress(FsStoreError):
                await self.flush()  # their summaries

    async def _open(self, opener: Opener) -> Backend:
        backend = Renewing(await opener(), opener, self.runtime)
        self._renewing.append(backend)
        return backend

    async def _open_root(self, url: str) -> Backend:
        assert self._open_recorded
        return await self._open(partial(self._open_recorded, url))

    async def _flush_summaries(self, wanted: Wanted, *, urgent: bool) -> None:
        if repository := self._repository:
            await repository.flush_summaries(wanted, urgent=urgent)

    @asynccontextmanager
    async def _after_appends(
        self, key: Key, keys: Wanted, *, whole: bool = True
    ) -> AsyncIterator[Repository]:
        async with self.unless_silent():
            await self._outbox.adopt_all(key.tenant)
            try:
                await self._outbox.flush(keys)
            except ConfigurationError as refusal:
                # Storage denies writes, and allows reads. A resume without the queued turn would
                # branch off before it. A batch that was set aside has its gap to say so.
                if whole and (pending := self._outbox.first_waiting(keys)):
                    raise type(refusal)(
                        f"{refusal} A read would lack the batch that is queued in "
                        f"{self.backlog.locate(pending)}. Remove the cause."
                    ) from None
            yield await self.connect()

    def unless_silent(self) -> AbstractAsyncContextManager[None]:
        return self._watchdog.limit(self.runtime.limits.call_silence)
