"""Holding a session's lease from the caller's event loop, whichever it is."""

import math
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress

from fsstore.errors import FsStoreError, InvalidInputError, SessionBusyError
from fsstore.formats.jsonl import Entry, freeze
from fsstore.formats.lease import Fence
from fsstore.formats.names import Key
from fsstore.log.writer import Loaded
from fsstore.store.api import FsSessionStore, check_storable
from fsstore.store.lease import Lease
from fsstore.store.links import follow


class Holder:
    """A session that is ours. Each method raises once it no longer is: `SessionBusyError` if
    another holder has taken over, and `SessionNotFoundError` if the session has been deleted."""

    def __init__(self, store: FsSessionStore, key: Key) -> None:
        self.key, self._url = key, store.url
        self.entries: list[Entry] | None = None
        """The main transcript as it was when the lease was taken."""
        self._bridge, self._pid = store._bridge, os.getpid()
        self._lease = Lease(self._bridge.engine, key)

    async def append(self, key: Key, entries: Sequence[Mapping[str, object]]) -> None:
        """As the store's, for any of the session's logs. It displaces no later holder's turn."""
        if key.main != self.key:
            raise InvalidInputError(f"Only session {self.key.session!r} is checked out here.")
        check_storable(key, self._url)
        batch = freeze(entries, self._bridge.engine.runtime.limits)
        stored = key._replace(project=self._lease.key.project)
        await self._call(lambda: self._lease.append(stored, batch))

    async def repeat(self, take: Callable[[], Sequence[Entry]]) -> None:
        """Store these entries again, unless anyone else has written since the lease was taken."""
        await self._call(lambda: self._lease.repeat(take))

    @property
    def fence(self) -> Fence:
        return self._lease.fence

    @property
    def home(self) -> Key:
        """Where the session is stored. That is not `key` if it was asked for from a worktree."""
        return self._lease.key

    def on_loss(self, call: Callable[[FsStoreError], None]) -> None:
        """It is called on the store's loop, once the session is known to be ours no more."""
        self._lease.on_loss = call

    def watch_if(self, condition: Callable[[], bool]) -> None:
        """Only while it holds is a delete looked for between appends."""
        self._lease.is_watched = condition

    def hurry_if(self, condition: Callable[[], bool]) -> None:
        """While it holds, wait only briefly for what is safe on disk."""
        self._lease.is_hurried = condition

    async def load_children(self) -> dict[Key, Loaded]:
        """The session's subagents and files, all read at once."""
        return await self._bridge.read(lambda _: self._lease.load_children())

    async def confirm(self) -> None:
        """Call it before a write that has no fence. It is free unless a renewal is overdue."""
        await self._call(self._lease.confirm)

    async def _take(self, wait: float, existing: bool) -> None:
        async def take(key: Key) -> None:
            if key != self._lease.key:  # a session that has moved has one lease, at its home
                await self._release()
                self._lease = Lease(self._bridge.engine, key)
            lease = self._lease
            self.entries = await self._bridge.read(lambda _: lease.take(wait, existing=existing))

        await follow(self.key, take)

    async def _release(self) -> None:
        if os.getpid() == self._pid:  # a forked child leaves the lease to its parent
            await self._call(self._lease.release)

    async def _call(self, job: Callable[[], Awaitable[None]]) -> None:
        if os.getpid() != self._pid:
            raise SessionBusyError(
                f"Session {self.key.session!r} was checked out before this process was forked, "
                "and stays with the parent. Check it out again in the child."
            )
        await self._bridge.call(lambda _: job())


@asynccontextmanager
async def leased(
    store: FsSessionStore, key: Key, *, wait: float, existing: bool = False
) -> AsyncIterator[Holder]:
    """Be a session's only holder, after waiting up to `wait` seconds for the one before.

    With `existing`, a session that has no transcript raises `SessionNotFoundError`. Leaving raises
    if a batch is unstored or the lease was lost, unless the block is raising already. The release
    goes through even if the caller is cancelled.
    """
    if isinstance(wait, bool) or not isinstance(wait, int | float) or not 0 <= wait <= math.inf:
        raise InvalidInputError("wait is a number of seconds, 0 or more.")
    assert key.tenant == (store.tenant_name or ""), "the key is another tenant's"
    holder = Holder(store, key.main)
    try:
        await holder._take(wait, existing)
        yield holder
    except BaseException:
        with suppress(FsStoreError):
            await holder._release()
        raise
    await holder._release()
