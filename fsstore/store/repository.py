"""A connected store: its sessions, kept in a bounded cache, its catalog and its settings."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from copy import copy
from functools import partial

from fsstore.backends.requester import refuse_if_stale
from fsstore.errors import NotRemovedError, SessionHeldError
from fsstore.formats.advice import command_for
from fsstore.formats.names import Key, Project
from fsstore.formats.sidecar import Sidecar
from fsstore.formats.tenants import Scope, covers
from fsstore.runtime import each
from fsstore.store import deletion, links, preserving, reading
from fsstore.store.buckets import Bucket, buckets_of
from fsstore.store.cache import SessionCache
from fsstore.store.catalog import Catalog
from fsstore.store.context import Context
from fsstore.store.erasures import Erasures, record_erasure
from fsstore.store.foreign import ForeignObjects
from fsstore.store.holds import HoldRegister
from fsstore.store.lease_object import is_checked_out, is_running, list_leases, prune_leases
from fsstore.store.logs import SessionLogs
from fsstore.store.roots import Roots
from fsstore.store.session import Session
from fsstore.timing import DAY, RECOVERY_TIME

SESSIONS_AT_ONCE = 32


class Repository:
    """All of a store or, from `within`, one tenant's part. That lists and opens no other."""

    def __init__(self, roots: Roots) -> None:
        self._context = context = Context(roots)
        self.roots, logs = roots, roots.logs
        self.url = logs.backend.url
        self.runtime = logs.runtime
        self.scope: Scope = None
        self.catalog = Catalog(context, self._summarise, None)
        self.foreign = ForeignObjects(logs)
        self.erasures = Erasures(context, None)
        self.holds = HoldRegister(context)
        self.retention = context.retention
        self.locate = logs.locate
        self.now = context.now
        self.state_of = context.state_of
        self.horizon = context.horizon
        self.settings = context.settings
        self.read_settings = context.read_settings
        self.write_settings = context.write_settings
        self.require = context.require
        self._cache = SessionCache(context)

    def within(self, scope: Scope) -> "Repository":
        """It shares the connections, the settings, the cache and the sessions' locks."""
        if scope == self.scope:
            return self
        assert self.scope is None, "no tenant's part leads to another's"
        return self._part(scope)

    def without_tenant(self) -> "Repository":
        """The sessions that have none. Some may be a tenant's, imported without it."""
        return self._part("")

    def _part(self, scope: Scope) -> "Repository":
        part = copy(self)
        part.scope = scope
        part.catalog = Catalog(self._context, self._summarise, scope)
        part.erasures = Erasures(self._context, scope)
        return part

    @property
    def buckets(self) -> list[Bucket]:
        return buckets_of(self.roots.logs, self.roots.summaries)

    @contextmanager
    def session(self, key: Key) -> Iterator[Session]:
        """A key's session, of which as much is remembered afterwards as the cache holds."""
        logs = self._logs_of(key)
        try:
            yield Session(logs)
        finally:
            self._cache.keep(logs)

    async def walk(
        self,
        keys: Iterable[Key],
        visit: Callable[[Session], Awaitable[object]],
        *,
        width: int = SESSIONS_AT_ONCE,
        on_done: Callable[[], None] = lambda: None,
    ) -> None:
        """Visit many sessions side by side. None of them displaces one in use from the cache."""

        async def run(key: Key) -> None:
            logs = self._logs_of(key)
            await visit(Session(logs))
            if logs.key in self._cache:
                self._cache.keep(logs)
            on_done()

        await self._context.settings()
        await each(run, keys, width=width)

    def cached_projects(self, key: Key) -> list[str]:
        """Those in which its tenant has used this id lately."""
        return [other.project for other in self._cache if other.is_namesake(key.main)]

    def stamp(self) -> float | None:
        """Storage's time, if it is known without asking. It is later than every stamp so far."""
        clock = self._context.logs.clock
        return clock.stamp() if clock.is_set else None

    def clock_error(self) -> float:
        """What to add to a time by this host's clock, such as a file's, to have storage's."""
        return self._context.logs.clock.now() - self.runtime.wall()

    async def erase(
        self, key: Key, *, record: bool = True, follow: bool = False, as_of: float | None = None
    ) -> deletion.Erased:
        """Hide a key, record that, and remove what it held.

        Without `record`, only a session under a TTL gets one: the bucket's rule will take its
        marker, which elsewhere stays until a prune has written the record. With `follow`, a link
        raises `MovedError`. `as_of` is as for `deletion.hide`.
        """
        started, logs = self.runtime.now(), self._logs_of(key)
        ended, traced = await deletion.hide(logs, key, follow=follow, as_of=as_of)
        by_rule = bool((await self._context.settings()).ttl_days)
        recorded = False
        # With no live session to mark, only a record stops a first batch that is queued elsewhere.
        unmarked = not ended and (await self.roots.locate()).has_record
        if not key.subpath and (record or unmarked or (traced and by_rule)):
            await self.now()
            time = as_of or self._context.logs.clock.stamp()
            recorded = await record_erasure(self._context, key.log(), time)
        if not key.subpath and (traced or await self.catalog.is_indexed(key)):
            await self.catalog.unlist(Project.of(key), [key.session])
        refused = await deletion.sweep(logs, partial(deletion.belongs_to, key), whole=record)
        await logs.refuse_if_held()
        refused |= await preserving.drop_copies(logs, key)
        if not key.subpath:
            logs.invalidate()
        self._cache.keep(logs)
        # If we were frozen until our marker expired, the sweep has seen nothing to remove.
        refuse_if_stale(self.runtime, started)
        return deletion.Erased(refused, recorded, marked=traced and not by_rule)

    async def hide(self, key: Key, *, even_if_held: bool, as_of: float | None = None) -> None:
        """Delete a key as the writer's role does: all that it held stays in storage."""
        logs = self._logs_of(key)
        await deletion.hide(logs, key, even_if_held=even_if_held, as_of=as_of)
        if (await self.settings(max_age=0)).holds_on(key):
            await preserving.preserve(logs)  # or a rule would take the marker, and not the copy
        if not key.subpath:
            await self.catalog.unlist(Project.of(key), [key.session])
        self._cache.keep(logs)

    async def stop_checkouts(self, keys: Iterable[Key]) -> dict[Key, bool]:
        """Hide those that are running, and give their holders the time to notice.

        We mark and sweep, and the holder's next create lands beside its look for the marker. Under
        a role that may not delete, it cannot take that turn back. So the sweep must come later.
        Returns for each whether it is running still.
        """
        running, limits = dict[Key, bool](), self.runtime.limits

        async def stop(key: Key) -> None:
            if await is_running(self.roots, key):
                with suppress(SessionHeldError):  # its delete reports that
                    await self.hide(key, even_if_held=False)
                    running[key] = True

        async def look(key: Key) -> None:
            running[key] = await is_running(self.roots, key)

        await each(stop, keys, width=SESSIONS_AT_ONCE)
        hidden = self.runtime.now()
        while any(running.values()) and self.runtime.since(hidden) < limits.holder_wait:
            await asyncio.sleep(min(limits.lease_poll, limits.holder_wait) / 4)
            await each(look, [it for it in running if running[it]], width=SESSIONS_AT_ONCE)
        return running

    async def delete(self, key: Key) -> None:
        erased = await links.follow(key, partial(self.erase, record=False, follow=True))
        if refused := erased.refused:
            name, reason = next(iter(refused.items()))
            at_once = "" if key.subpath else f", and {command_for('rm', key)} at once"
            raise NotRemovedError(
                f"The session is hidden, but storage kept {len(refused)} of its objects, such as "
                f"{self.locate(name)}: {reason}. A janitor's `fsstore prune` removes them after "
                f"{RECOVERY_TIME // DAY} days{at_once}."
            )

    async def leased(self) -> list[Key]:
        """The sessions that have a lease, released or not."""
        keys: list[Key] = []

        async def add(tenant: str) -> None:
            keys.extend(await list_leases(self.roots, tenant))

        await each(add, await self.catalog.tenants(), width=16)
        return keys

    async def checked_out(self, keys: Iterable[Key]) -> list[Key]:
        """Those of these sessions whose lease has not been released."""
        found: list[Key] = []

        async def look(key: Key) -> None:
            if await is_checked_out(self.roots, key):
                found.append(key)

        await each(look, keys, width=SESSIONS_AT_ONCE)
        return sorted(found)

    async def prune_leases(self, is_needed: Callable[[Key], bool]) -> dict[str, str]:
        refused: dict[str, str] = {}

        async def prune(tenant: str) -> None:
            refused.update(await prune_leases(self.roots, tenant, is_needed))

        await each(prune, await self.catalog.tenants(), width=16)
        return refused

    async def flush_summaries(self, wanted: Callable[[Key], bool], *, urgent: bool) -> None:
        """Write the sidecars that were put off, or only those that listings would miss."""
        owed = [
            summary
            for key, summary in self._context.unsaved.items()
            if wanted(key) and (summary.urgent or not urgent)
        ]
        await each(lambda summary: summary.flush(), owed, width=32)

    def _logs_of(self, key: Key) -> SessionLogs:
        assert covers(self.scope, key.tenant), "the key is another tenant's"
        return self._cache.get(key)

    async def _summarise(self, key: Key) -> Sidecar | None:
        logs = self._logs_of(key)
        try:
            return await reading.summarise(logs)
        finally:
            self._cache.keep(logs)
