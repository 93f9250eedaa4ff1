"""Records that a log was deleted, for when its marker is gone. They hold a digest and a time."""

from collections.abc import Collection, Mapping
from contextlib import suppress

from fsstore.backends.storage import Listing
from fsstore.errors import ConfigurationError, DeniedError, contended
from fsstore.formats.erasure import (
    decode_erasure,
    encode_erasure,
    erasure_name,
    erasure_names,
    erasures_prefix,
)
from fsstore.formats.tenants import Scope
from fsstore.runtime import each, together
from fsstore.store.context import Context


class Erasures:
    """A store's records, by name. `erasure_name` gives a log the same name in every store."""

    def __init__(self, context: Context, scope: Scope) -> None:
        self._context, self._scope = context, scope

    async def read(self) -> dict[str, float] | None:
        """The time in each record. `None` where these credentials may not look."""
        found: dict[str, float] = {}

        async def fetch(name: str) -> None:
            if (time := await _read(self._context, name)) is not None:
                found[name] = time

        try:
            listing = await self._list()
            await each(fetch, [stat.name for stat in listing.objects], width=32)
        except DeniedError:
            return None
        return found

    async def listed(self, most: int | None = None) -> dict[str, float] | None:
        """When each record was written. `None` if there are more, or nobody may look."""
        try:
            listing = await self._list(most)
        except DeniedError:
            return None
        return {stat.name: stat.modified for stat in listing.objects} if listing.complete else None

    async def is_denied(self) -> bool:
        with suppress(DeniedError):
            await self._list(1)
            return False
        return True

    async def time(self, name: str) -> float | None:
        """The time in one record. `None` also where these credentials may not look."""
        try:
            return await _read(self._context, name)
        except DeniedError:
            return None

    async def time_for(self, log: str, listed: Collection[str] | None = None) -> float | None:
        """When a log, or its tenant, was last erased. Only `listed` records are asked for."""
        names = [name for name in erasure_names(log) if listed is None or name in listed]
        return max(filter(None, await together(*map(self.time, names))), default=None)

    async def write(self, records: Mapping[str, float]) -> None:
        """No record is set back. Raises `ConfigurationError` under a role that may not write."""
        await each(lambda name: _write(self._context, name, records[name]), records, width=32)

    async def _list(self, most: int | None = None) -> Listing:
        prefix = erasures_prefix(self._scope or "")
        return await self._context.mutable.list(prefix, delimited=self._scope == "", limit=most)


async def erased_at(context: Context, log: str) -> float | None:
    """`None` also where these credentials may not look."""
    return await Erasures(context, None).time_for(log)


async def record_erasure(context: Context, log: str, time: float) -> bool:
    """`False` under a role that may not."""
    try:
        await _write(context, erasure_name(log), time)
    except ConfigurationError:
        return False
    return True


async def _read(context: Context, name: str) -> float | None:
    blob = await context.mutable.get(name)
    return decode_erasure(name, blob.data) if blob else None


async def _write(context: Context, name: str, time: float) -> None:
    version = None
    for _ in range(context.runtime.limits.swaps):
        if await context.mutable.put(name, encode_erasure(name, time), version):
            return
        blob = await context.mutable.get(name)
        if blob and (decode_erasure(name, blob.data) or 0) >= time:
            return
        version = blob.version if blob else None
    raise contended(context.mutable.locate(name))
