"""Leases in storage: reading one, swapping it, and removing those that no session needs."""

from collections.abc import Callable
from typing import NamedTuple

from fsstore.backends.requester import ahead_of_others
from fsstore.errors import UnavailableError, contended
from fsstore.formats.lease import LeaseRecord, decode_lease, encode_lease
from fsstore.formats.names import Key, leases_prefix, parse_lease
from fsstore.log.garbage import is_spent
from fsstore.log.gc import remove
from fsstore.store.roots import Roots


class Found(NamedTuple):
    record: LeaseRecord | None
    version: str | None
    """`None` if there is no object."""


class LeaseObject:
    """Its requests wait behind no others, so that a busy holder keeps its lease."""

    def __init__(self, roots: Roots, key: Key) -> None:
        self._roots, self._name = roots, key.lease

    async def read(self) -> Found:
        with ahead_of_others():
            blob = await self._roots.mutable.get(self._name)
        return (
            Found(decode_lease(self._name, blob.data), blob.version) if blob else Found(None, None)
        )

    async def swap(self, record: LeaseRecord, version: str | None) -> Found:
        """Replace that version, or any that the same holder wrote. Returns what is there now.

        Our PUT lands and its reply is lost. The next one then fails its condition against our own
        write, which only a read can tell from another host's.
        """
        data = encode_lease(self._name, record)
        for _ in range(self._roots.logs.runtime.limits.swaps):
            with ahead_of_others():
                if written := await self._roots.mutable.put(self._name, data, version):
                    return Found(record, written)
            found = await self.read()
            is_ours = found.record and found.record.holder == record.holder
            if found.record == record or not (is_ours or found.version == version):
                return found
            version = found.version
        raise contended(self._roots.summaries.locate(self._name))

    async def now(self) -> float:
        """By the clock of the storage that holds the lease. Any reply tells it."""
        for _ in range(3):
            if (clock := self._roots.summaries.clock).is_set:
                return clock.now()
            await self.read()
        raise UnavailableError("Storage answers too slowly to tell its time. Try again later.")


async def release_abandoned(roots: Roots, key: Key, token: int) -> None:
    """Spare the next holder the wait for one that is known to be dead."""
    lease = LeaseObject(roots, key)
    record, version = await lease.read()
    if record and record.token == token and not record.released:
        await lease.swap(record._replace(released=True, last=None), version)


async def is_checked_out(roots: Roots, key: Key) -> bool:
    """A lease that has lapsed counts, since its holder may thaw and renew it."""
    record, _ = await LeaseObject(roots, key).read()
    return bool(record and not record.released)


async def is_running(roots: Roots, key: Key) -> bool:
    """Whether a holder has renewed its lease lately, and not released it."""
    stored = LeaseObject(roots, key)
    record, now = (await stored.read()).record, await stored.now()
    return bool(record and record.is_in_force(now, now))


async def list_leases(roots: Roots, tenant: str) -> list[Key]:
    stats = (await roots.mutable.list(leases_prefix(tenant))).objects
    return [key for stat in stats if (key := parse_lease(stat.name))]


async def prune_leases(
    roots: Roots, tenant: str, is_needed: Callable[[Key], bool]
) -> dict[str, str]:
    """Remove the leases that are a day old and not needed. Returns what storage refused, by URL.

    A removal has no condition, so it could take a lease that a host has taken since the listing.
    That is why a live session's stays, however old it is. The day spares that of a session which
    has begun since the caller looked, or is begun again right after its delete.
    """
    checked = roots.logs.runtime.now()
    stats = (await roots.mutable.list(leases_prefix(tenant))).objects
    now = roots.summaries.clock.now() - roots.logs.runtime.since(checked)
    keys = (parse_lease(stat.name) for stat in stats if is_spent(stat.modified, now))
    names = [key.lease for key in keys if key and not is_needed(key)]
    refused = await remove(roots.mutable, names, checked)
    return {roots.summaries.locate(name): why for name, why in refused.items()}
