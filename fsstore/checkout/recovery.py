"""Storing and removing what is in this host's abandoned folders.

It is appended under the dead holder's fence, as if that had been frozen and had thawed. So it needs
no lease, displaces no later turn, and begins no deleted session again.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    ExitStack,
    asynccontextmanager,
    nullcontext,
    suppress,
)
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from fsstore.archive import layout
from fsstore.archive.checkouts import RECORD, Record, folders_in, read_record
from fsstore.archive.cli_process import stop_cli
from fsstore.checkout.folder import Folder
from fsstore.checkout.gaps import Gaps
from fsstore.checkout.options import is_session_id
from fsstore.checkout.saving import Saver
from fsstore.checkout.stored import Stored
from fsstore.errors import FsStoreError, UnavailableError
from fsstore.formats.jsonl import Entry, freeze
from fsstore.formats.lease import Fence
from fsstore.formats.names import Key, Project
from fsstore.formats.tenants import Scope, covers
from fsstore.runtime import together
from fsstore.store import Appended, FsSessionStore, address_of
from fsstore.store.engine import Engine
from fsstore.store.lease_object import release_abandoned
from fsstore.store.links import follow

logger = logging.getLogger("fsstore")

_POLL_SECONDS = 0.01
_LONGEST_PAUSE = 30.0


@dataclass
class _DeadHolder:
    fence: Fence

    def observe(self, result: Appended) -> None:
        """Nobody is left to tell."""

    def unless_queued(self) -> AbstractAsyncContextManager[None]:
        return nullcontext()


async def recover_abandoned(store: FsSessionStore, base: Path, engine: Engine) -> None:
    """For a store that has been entered. It outlasts an outage, but not a refusal."""
    pause = engine.runtime.limits.backlog_pause
    while True:
        try:
            address = await address_of(store)
            failures = await recover_all(engine, base, address, scope=store.tenant_name)
        except (FsStoreError, OSError) as error:
            logger.warning("What checkouts have left in %s is not looked at: %s", base, error)
            failures = [error]
        if not any(isinstance(it, UnavailableError) for it in failures):
            return
        await asyncio.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE)


async def recover_all(
    engine: Engine,
    base: Path,
    store: str,
    *,
    scope: Scope = None,
    is_needed: Callable[[Record], bool] = lambda _: False,
) -> list[Exception]:
    """One that fails stays, and holds up no other session. Nor does one that someone else is
    recovering, unless it `is_needed`. Returns the failures."""
    failures = list[Exception]()

    async def recover(path: Path) -> None:
        try:
            record = read_record(path)
            if not record or (record.store == store and covers(scope, record.project.tenant)):
                async with _in_turn(engine, path, waits=bool(record and is_needed(record))) as ours:
                    if ours:
                        await _recover(engine, path, store)
        except (FsStoreError, OSError) as error:
            logger.warning("What a checkout left in %s is not stored yet: %s", path, error)
            failures.append(error)

    await together(*map(recover, list(folders_in(base))))
    return failures


async def recover_session(engine: Engine, base: Path, store: str, key: Key) -> bool:
    """Whether anything of this session was left. Its holder may have died while we waited."""
    found = False
    for path in list(folders_in(base)):
        record = read_record(path)
        if record and record[:2] == (store, Project.of(key)) and key.session in record.fences:
            async with _in_turn(engine, path, waits=True):
                found |= await _recover(engine, path, store) or not path.exists()
    return found


@asynccontextmanager
async def _in_turn(engine: Engine, path: Path, *, waits: bool) -> AsyncIterator[bool]:
    """Whether nobody else is recovering this folder. Whoever is, in any process, locks its record.

    A restarted worker begins to recover a folder, and is at once asked for that session. By the
    folder's own lock the checkout would take it for a live holder's, and go on without its turn.
    """
    import fcntl

    runtime, is_ours = engine.runtime, True
    until = runtime.monotonic() + waits * runtime.limits.call_silence  # the other may be frozen
    with ExitStack() as stack:
        with suppress(FileNotFoundError, NotADirectoryError):  # then there is nothing to store
            record = stack.enter_context((path / RECORD).open("rb"))
            stack.callback(fcntl.flock, record, fcntl.LOCK_UN)  # a forked child shares the lock
            while True:
                with suppress(BlockingIOError):
                    fcntl.flock(record, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                if not (is_ours := runtime.monotonic() < until):
                    break
                await asyncio.sleep(_POLL_SECONDS)
        yield is_ours


async def _recover(engine: Engine, path: Path, store: str) -> bool:
    if not (folder := Folder.lock(path)):
        return False
    is_stored = False
    try:
        record = read_record(path)  # it may have been written meanwhile
        if not record or record.store == store:
            await stop_cli(path, engine.runtime.limits)
            for session, fence in record.fences.items() if record else ():
                if record and is_session_id(session):
                    key = record.project.key(session)
                    await follow(key, partial(_store, engine, folder, fence=fence, record=record))
            is_stored = True
    finally:
        folder.remove() if is_stored else folder.unlock()
    return is_stored


async def _store(engine: Engine, folder: Folder, key: Key, fence: Fence, record: Record) -> None:
    async def append(key: Key, entries: Sequence[Entry]) -> None:
        await engine.append(key, freeze(entries, engine.runtime.limits), _DeadHolder(fence))

    repository, gaps = await engine.connect(), Gaps(fence)
    if stored := await _stored_if_wanted(engine, key, gaps):
        saver = Saver(folder, stored, append)
        saver.is_current = key.session == list(record.fences)[-1]
        mirror = saver.mirrors[""]
        has_gone_on = mirror.has_gone_on_from(saver.transcript)
        await saver.fill_holes(stored)
        if not has_gone_on:
            await saver.save_rest()
        elif mirror.lacks_messages_of(mirror.rest_of(saver.transcript)):
            # The turn is kept for the record. Its tasks, plan and memory are no longer current.
            await saver.save_rest(layout.only_grows)
        else:
            await saver.save_files(layout.only_grows)
        await gaps.close(repository)
        await repository.flush_summaries(key.__eq__, urgent=False)
    await release_abandoned(repository.roots, key, fence.token)


async def _stored_if_wanted(engine: Engine, key: Key, gaps: Gaps) -> Stored | None:
    """`None` if the session has been deleted or has expired since it was checked out."""
    repository, loaded = await engine.connect(), await engine.load_with_head(key)
    fence = gaps.fence
    if loaded and loaded.snapshot.head.birth:
        if fence.birth and loaded.snapshot.head.birth != fence.birth:
            return None
        return await gaps.read_past(key, loaded, await engine.load_children(key))
    with repository.session(key) as session:
        ended = max(await session.erased_at() or 0, await repository.horizon())
    return None if fence.birth or ended * 1000 > fence.token else Stored(key)
