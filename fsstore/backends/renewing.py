"""A backend that is opened again once storage has rejected its credentials.

A client reads its credentials as it is built, so only a new one finds those of a rotation.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from operator import attrgetter
from typing import Any, TypeVar, cast

from fsstore.backends.base import Backend, Blob, Page
from fsstore.backends.rules import Rules
from fsstore.backends.versions import Versions
from fsstore.errors import ConfigurationError, DeniedError, RejectedError
from fsstore.runtime import NEVER, Runtime

T = TypeVar("T")


class Renewing:
    """The rejected request fails. The next one has the new client."""

    def __init__(
        self, backend: Backend, reopen: Callable[[], Awaitable[Backend]], runtime: Runtime
    ) -> None:
        self.url, self.account = backend.url, backend.account
        self.trusted, self.delete_limit = backend.trusted, backend.delete_limit
        self._backend, self._reopen, self._runtime = backend, reopen, runtime
        self._in_flight = Counter[Backend]()
        self._opening = asyncio.Lock()
        self._opened = NEVER
        self._is_rejected = self._was_denied = False

    @property
    def ordered(self) -> bool:
        return self._backend.ordered

    @property
    def versions(self) -> Versions | None:
        return self._backend.versions and cast(Versions, _Part(self, "versions"))

    @property
    def rules(self) -> Rules | None:
        return self._backend.rules and cast(Rules, _Part(self, "rules"))

    async def get(self, name: str) -> Blob | None:
        return await self._call(lambda it: it.get(name))

    async def put(self, name: str, data: bytes, expect: str | None) -> str | None:
        return await self._call(lambda it: it.put(name, data, expect))

    async def page(
        self, prefix: str, *, after: str, delimited: bool, limit: int, cursor: str | None
    ) -> Page:
        return await self._call(
            lambda it: it.page(prefix, after=after, delimited=delimited, limit=limit, cursor=cursor)
        )

    async def delete(self, names: Sequence[str]) -> dict[str, str]:
        return await self._call(lambda it: it.delete(names))

    async def close(self) -> None:
        await self._backend.close()

    def renew_if_refused(self) -> None:
        """Without a pause, and also after a denial: an old key may only have lost its rights."""
        self._is_rejected |= self._was_denied
        self._opened = NEVER

    @property
    def _is_due(self) -> bool:
        """A client is costly to build, and wrong credentials may stay wrong."""
        pause = self._runtime.limits.backlog_pause
        return self._is_rejected and self._runtime.since(self._opened) >= pause

    async def _call(self, request: Callable[[Backend], Awaitable[T]]) -> T:
        if self._is_due:
            await self._renew()
        backend = self._backend
        self._in_flight[backend] += 1
        try:
            return await request(backend)
        except RejectedError:
            self._is_rejected |= backend is self._backend
            raise
        except DeniedError:
            self._was_denied = True
            raise
        finally:
            self._in_flight[backend] -= 1
            if backend is not self._backend:
                await self._retire(backend)

    async def _renew(self) -> None:
        async with self._opening:
            if not self._is_due:
                return
            try:
                old, new = self._backend, await self._reopen()
            finally:
                self._opened = self._runtime.now()
            if _server_of(new) != _server_of(old):  # what the store remembers is not true there
                await new.close()
                raise ConfigurationError(
                    f"{self.url} has refused the credentials, and the settings now lead to another "
                    "server or account. Restore them, or make a new store object."
                )
            self._backend, self._is_rejected, self._was_denied = new, False, False
            await self._retire(old)

    async def _retire(self, backend: Backend) -> None:
        if not self._in_flight[backend]:
            del self._in_flight[backend]
            await asyncio.shield(backend.close())


class _Part:
    """A part of whichever backend is in use when a call is made.

    A request fails, another is rejected and has the client closed, and the first is tried again.
    """

    def __init__(self, owner: Renewing, part: str) -> None:
        self._owner, self._part = owner, part

    def __getattr__(self, name: str) -> Any:
        of = attrgetter(f"{self._part}.{name}")
        if not callable(found := of(self._owner._backend)):
            return found
        return lambda *args, **kwargs: self._owner._call(lambda it: of(it)(*args, **kwargs))


def _server_of(backend: Backend) -> tuple[str, object]:
    return backend.account, getattr(backend, "endpoint", None)
