"""One checkout from entering to leaving, on the store's I/O loop."""

import asyncio
import logging
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from fsstore.archive.checkouts import ADVICE, TEMPORARY, Record
from fsstore.archive.cli_process import stop_cli, stop_stray_cli
from fsstore.archive.layout import TRANSCRIPT, only_grows
from fsstore.checkout.absence import not_stored_yet
from fsstore.checkout.folder import PROJECT, Folder
from fsstore.checkout.mirror import has_message, is_written_elsewhere
from fsstore.checkout.options import Opened, Request, is_session_id
from fsstore.checkout.placing import place
from fsstore.checkout.profile import give_profile
from fsstore.checkout.recovery import recover_all, recover_session
from fsstore.checkout.saving import Saver
from fsstore.checkout.stored import Stored
from fsstore.errors import (
    ConfigurationError,
    FsStoreError,
    InvalidInputError,
    QueueFullError,
    SessionBusyError,
    SessionNotFoundError,
    UnavailableError,
)
from fsstore.formats.lease import Fence
from fsstore.formats.names import Key
from fsstore.runtime import in_thread, together
from fsstore.store import FsSessionStore, Holder, LifeEndedError, leased
from fsstore.store.access import address_of
from fsstore.store.lease import not_found

logger = logging.getLogger("fsstore")

FIRST = "00000000-0000-0000-0000-000000000000"
"""No session's id. Its lease is held by the checkout that continues a project with no session."""


class Checkout:
    """Call `leave` in the end, also if `enter` failed or was cancelled."""

    _address: str

    def __init__(self, store: FsSessionStore, request: Request, base: Path) -> None:
        self._store, self._request, self._base = store, request, base
        self._engine = store._bridge.engine
        self._leases = AsyncExitStack()
        self._holders: dict[str, Holder] = {}
        self._savers: dict[str, Saver] = {}
        self._folder: Folder | None = None
        self._record: Record | None = None
        self._early: dict[str, list[tuple[Key, Sequence[Any]]]] = {}
        """The batches of a session that `/clear` has begun, until its lease could be taken."""
        self._unbegun: FsStoreError | None = None
        """Why such a session still had no lease on leaving."""
        self._changing = asyncio.Lock()
        """Held while sessions are added, and while they are left."""
        self._has_left = False
        self.is_cancelled: Callable[[], bool] = lambda: False
        """Whether the block is. It then waits for nothing that is safe on disk."""
        self.loss: FsStoreError | None = None
        """Why the CLI was stopped in the block: its session was taken over or deleted, or it ran
        outside the folder."""
        self._stray: FsStoreError | None = None

    async def enter(self, wait: float) -> Opened:
        async with self._changing:
            with self._disk_errors():
                self._address = await address_of(self._store)
                await recover_all(self._engine, self._base, self._address, is_needed=self._may_open)
                found = await self._find(wait) or await self._wait_for_first(wait)
                is_resumed = found and not self._request.fork
                own = (
                    found if found and is_resumed else await self._begin(self._request.new_id, wait)
                )
                return await self._fill_folder(own.key, found)

    async def append(self, key: Key, entries: Sequence[Any]) -> None:
        if not entries:
            return
        self._refuse_if_stray(key, entries)
        if not (saver := self._savers.get(key.session)):
            early = self._early.setdefault(key.session, [])
            early += [] if early[-1:] == [(key, entries)] else [(key, entries)]  # the SDK's retry
            await self._append_early(key.session)
            return
        if self._has_left:
            # We stop the CLI, and the SDK sends its last frames while we are still reading the same
            # entries from its files. Only once we have left can we tell whether any is missing.
            async with self._changing:
                if saver.mirrors[key.subpath].lacks_messages_of(entries):
                    raise ended()
            return
        try:
            is_aside = not (saver.is_current or key.subpath)
            if is_aside and saver.mirrors[""].lacks_messages_of(entries):
                await self._go_back_to(saver)
            await saver.append(key.subpath, entries, by_cli=key.project == PROJECT)
        finally:
            if not (key.subpath or self._has_left or saver.is_save_waiting):
                self._engine.runtime.spawn(self._after_turn(saver))

    async def catch_up(self) -> None:
        """Before leaving: begin the sessions that an outage at `/clear` has held up."""
        for session in list(self._early):
            try:
                await self._append_early(session)
            except FsStoreError as error:
                if session not in self._savers:  # else its batches are queued, as leaving tells
                    self._unbegun = type(error)(
                        f"Session {session!r}, which began after /clear, is not stored. {error}"
                    )

    def hear(self, line: str) -> None:
        """Take in a line of the CLI's stderr, on any thread."""
        if self._folder:
            self._folder.hear(line)

    async def leave(self) -> None:
        """Raises unless all is in storage."""
        try:
            async with self._changing:
                if self._folder:
                    await self._leave_folder(self._folder)
                else:
                    self._has_left = True
                    await self._leases.aclose()
        except FsStoreError as error:
            logger.warning("A checkout has ended with an error: %s", error)
            raise

    # Entering

    def _may_open(self, record: Record) -> bool:
        request = self._request
        is_named = not record.fences.keys().isdisjoint((request.resume, request.new_id))
        return record.project == request.project and (is_named or request.resume_newest)

    async def _find(self, wait: float) -> Stored | None:
        """The session to resume or to fork, if there is to be one."""
        request = self._request
        if request.resume:
            key = request.project.key(request.resume)
            try:
                return await self._fetch(key, wait)
            except SessionNotFoundError:
                if is_session_id(key.session) and (it := await not_stored_yet(self._engine, key)):
                    raise it from None
                raise
        listed = await self._engine.list_sessions(request.project) if request.resume_newest else []
        for session, *_ in sorted(listed, key=lambda it: it[1], reverse=True):
            with suppress(SessionNotFoundError):  # it has been deleted since the listing
                found = await self._fetch(request.project.key(session), wait)
                if found.transcripts[""][0].get("isSidechain") is not True:
                    return found
            self._holders.clear()
            await self._leases.aclose()
        return None

    async def _wait_for_first(self, wait: float) -> Stored | None:
        """Two checkouts both list an empty project. One begins a session, and the other goes on."""
        if not self._request.resume_newest or self._request.fork:
            return None
        key, runtime = self._request.project.key(FIRST), self._engine.runtime
        started, first = runtime.monotonic(), AsyncExitStack()

        async def release() -> None:
            with suppress(FsStoreError):  # nothing is stored under it
                await first.aclose()

        try:
            await first.enter_async_context(leased(self._store, key, wait=wait))
        except SessionBusyError:
            raise SessionBusyError(
                f"The project's first session is still checked out elsewhere after {wait:g} s. "
                "Try again when that turn is over, or give a longer `wait`."
            ) from None
        try:
            found = await self._find(max(started + wait - runtime.monotonic(), 0))
        except BaseException:
            await release()
            raise
        if found:
            await release()
        else:
            self._leases.push_async_callback(release)
        return found

    async def _fetch(self, key: Key, wait: float) -> Stored:
        """A fork only reads its original, so it takes no lease on that and waits for none."""
        if not is_session_id(key.session):
            raise not_found(key)
        try:
            if self._request.fork:
                if not has_message(entries := await self._engine.load(key) or []):
                    raise not_found(key)
                return await Stored.of(key, entries, await self._engine.load_children(key))
            holder = await self._take_lease(key, wait, existing=True)
            if not (holder.entries and has_message(holder.entries)):
                raise not_found(key)
            return await Stored.of(key, holder.entries, await holder.load_children())
        except LifeEndedError:
            raise not_found(key) from None

    async def _begin(self, session: str | None, wait: float) -> Stored:
        key = self._request.project.key(session or str(uuid.uuid4()))
        if has_message((await self._take_lease(key, wait, existing=False)).entries or ()):
            raise InvalidInputError(
                f"Session {key.session!r} exists already. Give its id as `resume` to go on with it."
            )
        return Stored(key)

    async def _take_lease(self, key: Key, wait: float, *, existing: bool) -> Holder:
        holder = await self._leases.enter_async_context(
            leased(self._store, key, wait=wait, existing=existing)
        )
        if await recover_session(self._engine, self._base, self._address, key):
            holder.entries = await self._engine.load(key)
        self._holders[key.session] = holder
        holder.hurry_if(lambda: self.is_cancelled())
        holder.watch_if(partial(self._is_current, key.session))
        holder.on_loss(partial(self._stop_turns, key.session))
        return holder

    async def _fill_folder(self, key: Key, found: Stored | None) -> Opened:
        self._folder = folder = Folder.create(self._base, self._address, key)
        placed = found and await place(found, folder, key.session, self._request.directory)
        (folder.path / TEMPORARY).mkdir(mode=0o700)
        await self._give_profile(folder)
        saver = self._add_saver(placed if placed and placed.key == key else Stored(key))
        if placed and placed.key != key:
            saver.inherit(placed.transcripts)
        return Opened(folder.path, key.session, found.key.session if found else None)

    async def _give_profile(self, folder: Folder) -> None:
        """A cancellation waits for the copying, which would else make a removed folder again."""
        copying = asyncio.ensure_future(in_thread(give_profile, self._request, folder.path))
        try:
            await asyncio.shield(copying)
        finally:
            await asyncio.gather(copying, return_exceptions=True)

    def _add_saver(self, stored: Stored) -> Saver:
        assert self._folder
        holder = self._holders[stored.key.session]
        holder.entries = None  # they may be large, and the checkout long
        saver = self._savers[stored.key.session] = Saver(
            self._folder, stored, partial(self._send, holder)
        )
        self._write_record()
        return saver

    def _write_record(self) -> None:
        """A new session's fence changes with its first batch."""
        fences = {session: self._holders[session].fence for session in self._savers}
        project = self._request.project
        homes = {it: self._holders[it].home.project for it in fences}
        homes = {session: home for session, home in homes.items() if home != project.name}
        if fences:  # a session that has no lease yet is recovered under that of the one before
            fence = Fence(min(it.token for it in fences.values()), 0, "")
            fences |= {it: fence for it in self._early if it not in fences and is_session_id(it)}
        record = Record(self._address, project, fences, homes)
        if self._folder and record != self._record:
            self._folder.write_record(record)
            self._record = record

    # Inside

    def _refuse_if_stray(self, key: Key, entries: Sequence[Any]) -> None:
        """Options that were built anew, with our `session_store`, run the CLI in the host's own
        config folder. Its first batch is the first that we hear of it."""
        if key.project == PROJECT:
            return
        folder = None if self._has_left or key.subpath else self._folder
        path = folder and is_session_id(key.session) and folder.place(key.session, TRANSCRIPT)
        if path and is_written_elsewhere(path, entries):
            self.loss = self._stray = _strayed(key.session)
            stop_stray_cli(key.session, self._base)
        if self._stray:
            raise self._stray.with_traceback(None)

    async def _send(self, holder: Holder, key: Key, entries: Sequence[Any]) -> None:
        try:
            await holder.append(key, entries)
        except UnavailableError as error:
            # On leaving, the release tries a queued batch once more, and raises if it is left.
            if isinstance(error, QueueFullError) or not self._has_left:
                raise

    async def _append_early(self, session: str) -> None:
        try:
            await self._follow_clear(session)
        except InvalidInputError:
            self._early.pop(session, None)
            raise
        failure = None
        for key, entries in self._early.pop(session, ()):
            try:
                await self.append(key, entries)
            except FsStoreError as error:  # the others must still be queued
                failure = error
        if failure:
            raise failure

    async def _follow_clear(self, session: str) -> None:
        """After `/clear` the CLI goes on under a new id, with the same memory."""
        async with self._changing:
            if self._has_left or not is_session_id(session):
                raise ended()
            with self._disk_errors():
                if session not in self._savers:
                    await self._set_current_aside()
                    self._write_record()
                    self._add_saver(await self._begin(session, 0))

    async def _go_back_to(self, saver: Saver) -> None:
        """The caller has resumed an earlier session of this block. The record names it last."""
        await self._set_current_aside()
        saver.is_current = True
        self._savers[saver.key.session] = self._savers.pop(saver.key.session)
        self._record = None  # records that differ only in their order are equal

    async def _set_current_aside(self) -> None:
        """It keeps the memory and plans as they are now. What follows is the next session's."""
        for saver in [it for it in self._savers.values() if it.is_current]:
            with suppress(FsStoreError, OSError):  # what fails is queued, or raised on leaving
                await saver.save_files()
            saver.is_current = False

    async def _after_turn(self, saver: Saver) -> None:
        """Whatever fails here is queued, or is tried again on leaving."""
        try:
            await (holder := self._holders[saver.key.session]).confirm()
            if not self._has_left:
                self._write_record()
                await together(saver.save_files(), holder.repeat(saver.take_repeats))
        except (FsStoreError, OSError) as error:
            logger.info("The files of %s are not all stored yet: %s", saver.key.folder, error)

    def _is_current(self, session: str) -> bool:
        """`/clear` leaves one behind."""
        return session == next(reversed(self._savers), None)

    def _stop_turns(self, session: str, error: FsStoreError) -> None:
        """A long-lived client would go on running tools, for turns that no resume will see."""
        if self._folder and self._is_current(session) and not self._has_left:
            self.loss, runtime = error, self._engine.runtime
            runtime.spawn(stop_cli(self._folder.path, runtime.limits, at_once=True))

    # Leaving

    async def _leave_folder(self, folder: Folder) -> None:
        """It goes before the lease does, so that the next holder on this host gets its path. But
        while it is the turn's only copy on disk, it stays."""
        is_removed, failure = False, self._stray or self._unbegun
        try:
            async with self._leases:
                try:
                    with self._disk_errors():
                        await self._save_folder(folder)
                finally:
                    self._has_left = True
                    if is_removed := not self._is_last_copy():
                        await in_thread(folder.remove)
        except FsStoreError as error:
            failure = failure or error
        finally:
            is_last_copy = not is_removed and self._is_last_copy()
            if is_kept := is_last_copy and self._engine.backlog.has_disk:
                folder.keep()
            elif not is_removed:
                await in_thread(folder.remove)
        if failure and is_last_copy:
            failure = _not_queued(failure, folder.path if is_kept else None)
        if folder.write_failure:
            raise _not_written(folder, failure)
        if failure:
            raise failure

    async def _save_folder(self, folder: Folder) -> None:
        await stop_cli(folder.path, self._engine.runtime.limits)
        self._has_left = True
        if self._savers:
            folder.try_writing()
        for saver in self._savers.values():
            if not folder.write_failure and await in_thread(saver.has_torn_line):
                folder.write_failure = "a transcript has a line cut short, as by a full disk"
        await together(*map(self._save_rest, self._savers.values()))

    async def _save_rest(self, saver: Saver) -> None:
        try:
            await self._holders[saver.key.session].confirm()
        except SessionBusyError:
            # The turn is kept for the record. Its tasks, plan and memory are no longer current.
            await saver.save_rest(only_grows)
            raise
        except (UnavailableError, ConfigurationError):
            pass  # the rest must be queued all the same
        try:
            await saver.save_rest()
        except (UnavailableError, ConfigurationError):
            if not saver.dropped:
                raise
        if saver.dropped:
            raise saver.dropped[0]
        await self._holders[saver.key.session].repeat(saver.take_repeats)

    def _is_last_copy(self) -> bool:
        """Whether the folder has something that is neither in storage nor in the queue on disk."""
        dropped = (error for saver in self._savers.values() for error in saver.dropped)
        queued = (it for own in self._holders.values() for it in self._engine.unstored(own.home))
        is_lost = self._unbegun or any(isinstance(error, QueueFullError) for error in dropped)
        return bool(is_lost) or not all(it.on_disk and it.is_kept for it in queued)

    @contextmanager
    def _disk_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ConfigurationError(
                f"A checkout cannot use {error.filename or self._base}: {error.strerror}. {ADVICE}"
            ) from None


def _not_queued(error: FsStoreError, kept: Path | None) -> FsStoreError:
    is_full = isinstance(error, QueueFullError)  # its own advice is for a host that has the files
    cause = "Storage failed, and the queue is full." if is_full else str(error)
    if kept:
        result = (
            f"The queue on disk could not take the turn, so {kept} is kept. The next checkout "
            "from this store on this host stores what is there, and removes it."
        )
    elif is_full:
        result = "Part of the turn is lost, as queue_dir is off. Accept that with `fsstore repair`."
    else:
        result = (
            "As queue_dir is off, the turn may be lost, and is lost if this process ends first."
        )
    return type(error)(f"{cause} {result}")


def _not_written(folder: Folder, other: FsStoreError | None) -> FsStoreError:
    message = (
        f"Writes to {folder.path.parent} failed during the checkout ({folder.write_failure}), so "
        "the stored session may lack turns, and lacks later changes to its tasks, plan and memory. "
        f"Make room on that disk. {ADVICE}"
    )
    return type(other)(f"{other} {message}") if other else ConfigurationError(message)


def _strayed(session: str) -> InvalidInputError:
    return InvalidInputError(
        f"The CLI ran outside the checkout's folder, so its turn is not stored. Session {session!r}"
        " and the agent's memory are in the host's own config folder: remove them there. Give the "
        "SDK the options that the checkout yields, or a `dataclasses.replace` of them."
    )


def ended() -> InvalidInputError:
    return InvalidInputError("These options' checkout has ended. Check the session out again.")
