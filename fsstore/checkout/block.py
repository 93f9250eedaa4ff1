"""What the caller and the SDK are given, on whichever event loop they use."""

import asyncio
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING

from fsstore.checkout.lifecycle import Checkout, ended
from fsstore.checkout.options import Yielded, read_request
from fsstore.errors import FsStoreError, SessionBusyError
from fsstore.formats.names import Key, Project
from fsstore.store import FsSessionStore
from fsstore.store.access import local_folders
from fsstore.store.api import span
from fsstore.store.checkout_dir import FolderName, base_folder

if TYPE_CHECKING:
    from claude_agent_sdk import ClaudeAgentOptions


@asynccontextmanager
async def check_out(
    store: FsSessionStore, options: "ClaudeAgentOptions", wait: float, under: FolderName | None
) -> AsyncIterator["ClaudeAgentOptions"]:
    request = read_request(options, store)
    base = base_folder(under)
    view = View(store, checkout := Checkout(store, request, base), request.project)
    # The SDK waits for its appends before it lets a cancellation reach us. Only asyncio tells.
    with suppress(RuntimeError):
        if task := asyncio.current_task():
            earlier = task.cancelling()
            checkout.is_cancelled = lambda: task.cancelling() > earlier
    try:
        yield await view.open(options, wait)
    except BaseException as error:
        is_cancelled = not isinstance(error, Exception)
        was_stopped = checkout.loss and not is_cancelled
        checkout.is_cancelled = lambda: is_cancelled
        try:
            await view.close()
        except FsStoreError as cause:  # it has been logged, and must not hide the block's own
            if was_stopped:  # which then says only that the CLI has died
                raise cause from error
        raise
    await view.close()


class View:
    """The SDK's `session_store` for the length of a checkout."""

    def __init__(self, store: FsSessionStore, checkout: Checkout, project: Project) -> None:
        self._span, self._project = partial(span, store), project
        self._session: Key | None = None
        self._hidden = local_folders(store)
        self._bridge, self._checkout = store._bridge, checkout
        self._tenant, self._pid = store.tenant_name or "", os.getpid()
        self._yielded: Yielded | None = None
        self._begun = set[str]()
        self._is_closed = False

    async def append(
        self, key: Mapping[str, object], entries: Sequence[Mapping[str, object]]
    ) -> None:
        """The key's project is the CLI's folder, and not the store's project."""
        if os.getpid() != self._pid:
            raise SessionBusyError(
                "The session was checked out before this process was forked, and stays with the "
                "parent. Check it out again in the child."
            )
        checked = Key.of(key, tenant=self._tenant)
        # After `/clear`, the old session's closing entries come behind the new one's first.
        if self._yielded and entries and not checked.subpath and checked.session not in self._begun:
            self._begun.add(checked.session)
            self._yielded.go_on_with(checked.session)
        with self._span(
            "append", self._project.key(checked.session)._replace(subpath=checked.subpath)
        ):
            await self._bridge.call(lambda _: self._checkout.append(checked, entries))

    async def load(self, key: Mapping[str, object]) -> None:
        """With `None` the SDK makes no folder of its own, and the CLI resumes from ours."""
        if self._is_closed:
            raise ended()
        if loss := self._checkout.loss:
            raise loss.with_traceback(None)

    async def open(self, options: "ClaudeAgentOptions", wait: float) -> "ClaudeAgentOptions":
        with self._span(
            "checkout.enter", self._project.key(options.resume or options.session_id or "")
        ):
            opened = await self._bridge.read(lambda _: self._checkout.enter(wait))
        self._session = self._project.key(opened.session)
        opened = opened._replace(hidden=self._hidden)
        self._yielded = Yielded(options, opened, self, self._checkout.hear)
        return self._yielded.options

    async def close(self) -> None:
        import anyio  # which the SDK depends on

        self._is_closed = True
        if self._yielded:
            self._yielded.end()
        if os.getpid() == self._pid:  # a forked child leaves all to its parent
            with anyio.CancelScope(shield=True), self._span("checkout.leave", self._session):
                try:
                    await self._bridge.call(lambda _: self._checkout.catch_up())
                finally:
                    await self._bridge.call(lambda _: self._checkout.leave())
