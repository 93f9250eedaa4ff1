"""What a bucket keeps besides its current objects: old versions, and locks on them.

Only the archive operations look there. A provider that has versions has a `versions.py` beside
its client, whose `Versions` class takes the backend.
"""

from collections.abc import AsyncIterator
from datetime import datetime
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from itertools import count
from typing import NamedTuple, Protocol

from fsstore.backends.storage import Storage


class Lock(NamedTuple):
    """What keeps a version from being deleted."""

    until: datetime | None = None
    held: bool = False
    """A hold has no date: it lasts until someone lifts it."""


class Version(NamedTuple):
    name: str
    id: str
    current: bool
    modified: float
    size: int | None
    """`None` for a delete marker, which has no bytes and only hides the versions before it."""
    lock: Lock | None = None
    """`None` where a listing does not tell."""
    rank: int = 0
    """Higher for a name's later versions, which `modified` may be too coarse to tell."""

    @property
    def is_old(self) -> bool:
        """Whether it has bytes that a plain read no longer gives."""
        return not self.current and self.size is not None


class Protection(NamedTuple):
    """A bucket's settings."""

    versioned: bool | None
    """`None` where the settings do not tell."""
    locks: bool
    """Whatever is written stays for some time."""
    write_once: bool = False
    """Nor can a newer version be put in front of it."""


class Versions(Protocol):
    """As on a `Backend`, a call makes one attempt and raises only our two errors."""

    newest_first: bool
    """The order in which a name's versions are listed."""

    async def page(
        self, prefix: str, cursor: str | None, *, soft_deleted: bool
    ) -> tuple[list[Version], str | None]:
        """Some versions of the names that start with `prefix`, and the cursor for more.

        `soft_deleted` asks instead for what the provider keeps for a while after a deletion.
        """

    async def get(self, version: Version) -> bytes | None:
        """`None` means that the version is gone."""

    async def delete(self, version: Version) -> str | None:
        """Remove a version for good. Returns the reason if storage refuses."""

    async def lock(self, version: Version) -> Lock: ...

    async def protection(self) -> Protection: ...


class History:
    """A provider's `Versions` under the store's retry policy."""

    def __init__(self, storage: Storage, versions: Versions) -> None:
        self._request = storage.request
        self._counters = storage.counters
        self._versions = versions

    @classmethod
    def of(cls, storage: Storage) -> "History | None":
        """`None` for storage that has no versions, such as a folder."""
        package, _, module = type(storage.backend).__module__.rpartition(".")
        if module != "backend" or find_spec(f"{package}.versions") is None:
            return None
        return cls(storage, import_module(f"{package}.versions").Versions(storage.backend))

    async def walk(self, prefix: str, *, soft_deleted: bool = False) -> AsyncIterator[Version]:
        cursor, ranks = None, count(0, -1 if self._versions.newest_first else 1)
        while True:
            ask = partial(self._versions.page, prefix, cursor, soft_deleted=soft_deleted)
            versions, cursor = await self._request(ask)
            for version in versions:
                yield version._replace(rank=next(ranks))
            if cursor is None:
                return

    async def get(self, version: Version) -> bytes | None:
        data = await self._request(partial(self._versions.get, version))
        self._counters.bytes_read += len(data or b"")
        return data

    async def delete(self, version: Version) -> str | None:
        return await self._request(partial(self._versions.delete, version))

    async def lock(self, version: Version) -> Lock:
        return version.lock or await self._request(partial(self._versions.lock, version))

    async def protection(self) -> Protection:
        return await self._request(self._versions.protection)
