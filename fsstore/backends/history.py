"""A bucket's old versions, as the layers above reach them."""

from collections.abc import AsyncIterator
from functools import partial
from itertools import count

from fsstore import tracing
from fsstore.backends.storage import Storage
from fsstore.backends.versions import Lock, Protection, Version, Versions
from fsstore.errors import UnavailableError


class History:
    """A provider's `Versions` under the store's retry policy."""

    def __init__(self, storage: Storage, versions: Versions) -> None:
        self._request, self._locate = storage.request, storage.locate
        self._counters = storage.counters
        self._versions = versions
        self.lock_name, self.hold_name = versions.lock_name, versions.hold_name

    @classmethod
    def of(cls, storage: Storage) -> "History | None":
        """`None` for storage that has no versions, such as a folder."""
        versions = storage.backend.versions
        return None if versions is None else cls(storage, versions)

    async def walk(self, prefix: str, *, soft_deleted: bool = False) -> AsyncIterator[Version]:
        cursor, ranks = None, count(0, -1 if self._versions.newest_first else 1)
        cursors = set[str]()
        while True:
            ask = partial(self._versions.page, prefix, cursor, soft_deleted=soft_deleted)
            versions, cursor = await self._request(ask)
            if cursor in cursors:
                raise UnavailableError(
                    f"Cannot list the versions in {self._locate(prefix)}: the server gives the "
                    "same page again."
                )
            for version in versions:
                yield version._replace(rank=next(ranks))
            if cursor is None:
                return
            cursors.add(cursor)

    async def get(self, version: Version) -> bytes | None:
        data = await self._request(partial(self._versions.get, version), receives=version.size or 0)
        self._counters.bytes_read += len(data or b"")
        tracing.count(read=len(data or b""))
        return data

    async def delete(self, version: Version) -> str | None:
        return await self._request(partial(self._versions.delete, version))

    async def lock(self, version: Version) -> Lock:
        return version.lock or await self._request(partial(self._versions.lock, version))

    async def protection(self) -> Protection:
        return await self._request(self._versions.protection)
