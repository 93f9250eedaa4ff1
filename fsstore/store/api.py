"""The class that the SDKs are given."""

import os
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from copy import copy
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from fsstore.backends import check_url, endpoint_of, open_backend
from fsstore.backends.base import Backend
from fsstore.backends.storage import Counters
from fsstore.errors import ConfigurationError, InvalidInputError
from fsstore.formats.jsonl import freeze
from fsstore.formats.names import Key, Project, check_length, check_part
from fsstore.formats.tenants import Scope, check_tenant
from fsstore.runtime import Runtime
from fsstore.store.bridge import Bridge, sleep
from fsstore.store.checkout_dir import base_in_use
from fsstore.store.engine import Engine, Salvage
from fsstore.store.following import follow
from fsstore.store.info import SessionInfo
from fsstore.store.pages import Page, Query
from fsstore.store.spool import QueueDir, Spool, check_queue_dir, queue_folder
from fsstore.tracing import Tracing

if TYPE_CHECKING:
    from claude_agent_sdk import ClaudeAgentOptions

SessionKey = Mapping[str, object]


class Wiring(NamedTuple):
    """What a store is built on. Only tests and benchmarks give their own."""

    runtime: Callable[[], Runtime] = Runtime
    open_backend: Callable[[str, Mapping[str, Any]], Awaitable[Backend]] = open_backend
    tracer_provider: Any = None


class FsSessionStore:
    """A `SessionStore` for the Claude and Qoder Agent SDKs, in a bucket or a folder.

    `url` is a path, or starts with `s3://`, `gs://`, `az://`, `abfs://` or `memory://`.
    `storage_options` go to that provider's fsspec filesystem. `summaries_url` moves the few
    objects that get overwritten elsewhere, for a bucket that forbids it. A new store records it,
    and from then on needs no telling and refuses any other. `summaries_options` default to
    `storage_options` when the provider is the same. Batches that storage has not taken wait on
    disk, in `queue_dir`; `False` keeps them only in memory.

    The constructor does no I/O. One store may be used from any event loop or thread, and after
    a fork. Every error is an `FsStoreError`.
    """

    def __init__(
        self,
        url: str | os.PathLike[str],
        storage_options: Mapping[str, Any] | None = None,
        *,
        summaries_url: str | os.PathLike[str] | None = None,
        summaries_options: Mapping[str, Any] | None = None,
        queue_dir: QueueDir = None,
        wiring: Wiring = Wiring(),  # noqa: B008 (immutable)
    ) -> None:
        self._wiring = wiring
        self.url = check_url(url)
        self.summaries_url = None if summaries_url is None else check_url(summaries_url)
        options = _check_options("storage_options", storage_options)
        self._queue_dir = check_queue_dir(queue_dir)
        self._find_endpoint = partial(endpoint_of, self.url, options)
        self._open_logs = partial(wiring.open_backend, self.url, options)
        if summaries_options is not None:
            summaries_options = _check_options("summaries_options", summaries_options)
        self._open_summaries = partial(
            _open_summaries, wiring, self.url, options, summaries_options
        )
        self._address: str | None = None
        self._bridges: dict[int, Bridge] = {}
        self._tracing = Tracing(wiring.tracer_provider)
        self._scope: Scope = None
        self._whole: Self | None = None

    def __repr__(self) -> str:
        views = {None: "", "": ".without_tenants()"}
        return f"FsSessionStore({self.url!r}){views.get(self._scope, f'.tenant({self._scope!r})')}"

    def __eq__(self, other: object) -> bool:
        """Two views of one store object and one tenant are the same."""
        return isinstance(other, FsSessionStore) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def tenant(self, name: str) -> Self:
        """A view that sees only this tenant's sessions, and is usable wherever a store is.

        Any string will do as a name. It does no I/O, and shares the store's connections, cache,
        counters and TTL, so make one whenever it is needed.
        """
        return self._view(check_tenant(name))

    def without_tenants(self) -> Self:
        """A view of the sessions that have no tenant.

        The store's own methods see no others. It is `fsstore.archive` that covers every tenant.
        """
        return self._view("")

    @property
    def tenant_name(self) -> str | None:
        """A view's tenant, as reports name it: empty for `without_tenants`. A store has `None`."""
        return self._scope

    def __getstate__(self) -> dict[str, Any]:
        """A copy, or an unpickled store, connects for itself."""
        return vars(self) | {"_bridges": {}}

    @property
    def counters(self) -> Counters:
        """A snapshot of the requests, bytes, retries, conflicts, backlog and forks so far."""
        return replace(self._bridge.engine.counters)

    def checkout(
        self,
        options: "ClaudeAgentOptions",
        wait: float = 60,
        *,
        checkout_dir: str | os.PathLike[str] | None = None,
    ) -> "AbstractAsyncContextManager[ClaudeAgentOptions]":
        """Have a whole session on this host, and on no other, for the length of a block.

            async with store.checkout(options) as options:
                async for message in query(prompt=prompt, options=options):
                    ...

        The options that it yields point at a private folder under `checkout_dir`, by default the
        system's temporary one. Entering raises `SessionNotFoundError` for an unknown `resume`, and
        `SessionBusyError` if another checkout outlasts `wait` seconds. Leaving raises unless all is
        in storage.
        """
        from fsstore.checkout import check_out

        return check_out(self, options, wait, checkout_dir)

    async def append(self, key: SessionKey, entries: Sequence[Mapping[str, object]]) -> None:
        """Once this returns, every later `load` from any host has these entries.

        If it raises for want of storage, the batch stays queued ahead of the key's next call,
        in this process or the next.
        """
        checked = self._key(key)
        with span(self, "append", checked):
            batch = freeze(entries, self._bridge.engine.runtime.limits)
            check_storable(checked, self.url)
            await self._bridge.call(lambda engine: engine.append(checked, batch))

    async def load(self, key: SessionKey) -> list[Any] | None:
        """The whole transcript, or `None`. Raises `DamagedLogError` rather than return a part."""
        checked = self._key(key)
        with span(self, "load", checked):
            return await self._bridge.read(lambda engine: engine.load(checked))

    async def read(
        self,
        key: SessionKey,
        *,
        last: int | None = None,
        before: str | None = None,
        after: str | None = None,
    ) -> Page | None:
        """A part of what `load` would return, at the cost of that part. `None` for an absent key.

        It is the `last` entries, or those `before` a cursor, or all that came `after` one. Raises
        `HistoryChangedError` if what lies before the cursor has changed since it was given.
        """
        checked = self._key(key)
        with span(self, "read", checked):
            query = Query.of(checked, last, before, after)
            return await self._bridge.read(lambda engine: engine.read(checked, query))

    def follow(self, key: SessionKey, *, after: str | None = None) -> AsyncIterator[Page]:
        """What any host appends after the cursor, or from the start, a page at a time.

        It polls, more slowly while nothing is new, and ends when the key is absent or deleted.
        While its session is checked out, a key that is absent from the start is waited for.
        """
        checked = self._key(key)
        try:
            Query.of(checked, None, None, after)  # refused now, and not at the first page
        except InvalidInputError:
            with span(self, "read", checked):
                raise
        key, limits = dict(key), self._bridge.engine.runtime.limits

        async def is_coming() -> bool:
            return await self._bridge.read(lambda engine: engine.is_coming(checked))

        return follow(lambda cursor: self.read(key, after=cursor), sleep, after, limits, is_coming)

    async def conversation(self, key: SessionKey) -> list[Any] | None:
        """The messages that a resume would go on from: one branch, since the last compaction."""
        checked = self._key(key)
        with span(self, "conversation", checked):
            if checked.subpath:
                raise InvalidInputError(
                    "A conversation is a session's own. Leave out the subpath, or `read` the "
                    "subagent."
                )
            return await self._bridge.read(lambda engine: engine.conversation(checked))

    async def info(self, key: SessionKey) -> SessionInfo | None:
        """A session's title, size and dates, in one request. `None` if no listing would have it."""
        checked = self._key(key).main
        with span(self, "info", checked):
            return await self._bridge.read(lambda engine: engine.info(checked))

    async def salvage(self, key: SessionKey) -> Salvage:
        """The entries that are intact, and a fault for each object that is not."""
        checked = self._key(key)
        with span(self, "salvage", checked):
            return await self._bridge.read(lambda engine: engine.salvage(checked))

    async def list_sessions(self, project_key: str) -> list[Any]:
        """A `session_id` and an `mtime`, in epoch milliseconds, for each main transcript."""
        project = self._project(project_key)
        with span(self, "list_sessions", project):
            listed = await self._bridge.read(lambda engine: engine.list_sessions(project))
        return [{"session_id": session, "mtime": mtime} for session, mtime, _ in listed]

    async def list_session_summaries(self, project_key: str) -> list[Any]:
        """The Claude SDK's summary of each session. One that cannot be folded is left out."""
        project = self._project(project_key)
        with span(self, "list_session_summaries", project):
            listed = await self._bridge.read(
                lambda engine: engine.list_sessions(project, folded=True)
            )
        return [
            {"session_id": session, "mtime": mtime, "data": dict(sidecar.data)}
            for session, mtime, sidecar in listed
            if sidecar.data is not None
        ]

    async def list_subkeys(self, key: SessionKey) -> list[str]:
        """The subpaths of a session's subagent transcripts."""
        checked = self._key(key).main
        with span(self, "list_subkeys", checked):
            return await self._bridge.read(lambda engine: engine.list_subkeys(checked))

    async def delete(self, key: SessionKey) -> None:
        """Delete a session with all that belongs to it or, given a subpath, that one transcript."""
        checked = self._key(key)
        with span(self, "delete", checked):
            await self._bridge.call(lambda engine: engine.delete(checked))

    async def aclose(self) -> None:
        """Write what is queued and release the connections. The store can be used again.

        Raises while any batch is unstored, and goes on trying. A view writes its own tenant's
        batches, and leaves the connections to the store.
        """
        with span(self, "aclose"):
            if self._whole:
                await self._bridge.call(lambda engine: _close_view(engine, self._scope))
            else:
                await self._bridge.close()

    async def __aenter__(self) -> Self:
        """Start storing what earlier processes have left on this host: in its queue, and in the
        folders of checkouts that were killed. It waits for no storage, and so does not raise in an
        outage. A view stores only its own tenant's."""
        tenant, new_engine = self._scope or "", self._new_engine
        await self._bridge.call(lambda engine: engine.start_sending(tenant, new_engine))
        if base := base_in_use():
            from fsstore.checkout import recover_abandoned

            name, job = ("folders", self._scope), partial(recover_abandoned, self, base)
            await self._bridge.call(lambda engine: engine.start_aside(name, job, new_engine))
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    @property
    def _identity(self) -> tuple[int, Scope]:
        return id(self._whole or self), self._scope

    def _view(self, scope: str) -> Self:
        if self._scope not in (None, scope):
            raise InvalidInputError("A tenant's view leads to no other. Ask the store itself.")
        view = copy(self)
        view._scope, view._whole = scope, self._whole or self
        return view

    def _key(self, key: SessionKey) -> Key:
        return Key.of(key, tenant=self._scope or "")

    def _project(self, project_key: str) -> Project:
        return Project(check_part("project_key", project_key), self._scope or "")

    @property
    def _bridge(self) -> Bridge:
        """This process's own, so that a forked child starts afresh."""
        if self._whole:
            return self._whole._bridge
        if (bridge := self._bridges.get(os.getpid())) is None:
            bridge = self._bridges.setdefault(os.getpid(), Bridge(self._new_engine()))
            weakref.finalize(self, bridge.abandon).atexit = False
        return bridge

    def _new_engine(self) -> Engine:
        return Engine(
            self._open_logs,
            partial(self._open_summaries, self.summaries_url) if self.summaries_url else None,
            self._wiring.runtime(),
            Counters(),
            self._spool(),
            self._open_summaries,
        )

    def _spool(self) -> Spool | None:
        if self._queue_dir is False or self.url.startswith("memory://"):  # which goes with us
            return None
        return Spool(queue_folder(self._queue_dir, self.url), self._find_endpoint)


def span(
    store: FsSessionStore, name: str, about: Key | Project | None = None
) -> AbstractContextManager[None]:
    """A call's span, if the application has a trace."""
    key = about if isinstance(about, Key) else None
    return store._tracing.span(
        name,
        tenant=store._scope,
        project_key=about[0] if about else None,
        session_id=key and key.session,
        subpath=key and key.subpath,
    )


def check_storable(key: Key, url: str) -> None:
    """Before a log's first write. Only with a tenant can a key outgrow a bucket's usual prefix."""
    if key.tenant and "://" in url:
        prefix = url.partition("://")[2].partition("/")[2]
        check_length(key, prefix and f"{prefix}/")


async def _close_view(engine: Engine, scope: Scope) -> None:
    await engine.adopt_before_close(scope)
    await engine.flush(scope=scope)


async def _open_summaries(
    wiring: Wiring,
    store_url: str,
    store_options: Mapping[str, Any],
    options: Mapping[str, Any] | None,
    url: str,
) -> Backend:
    if options is None:
        options = store_options if same_provider(store_url, url) else {}
    return await wiring.open_backend(url, options)


def _check_options(name: str, options: Mapping[str, Any] | None) -> dict[str, Any]:
    if options is None:
        return {}
    if not isinstance(options, Mapping) or not all(isinstance(key, str) for key in options):
        raise ConfigurationError(f"{name} is a dict from the names of options to their values.")
    return dict(options)


def same_provider(url: str, other: str) -> bool:
    return url.rpartition("://")[0] == other.rpartition("://")[0]
