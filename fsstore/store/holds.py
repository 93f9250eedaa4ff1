"""A store's holds: which are in force, and the records of who placed and released them."""

from collections.abc import Callable, Collection
from contextlib import suppress
from hashlib import sha256
from itertools import count

from fsstore.errors import (
    DamagedLogError,
    DeniedError,
    InvalidInputError,
    contended,
)
from fsstore.formats.features import HOLDING
from fsstore.formats.holds import (
    HoldHistory,
    HoldRecord,
    Holds,
    decode_record,
    encode_record,
    record_id,
    record_name,
)
from fsstore.formats.names import HOLDS, SETTINGS, Key, parse_session, sessions_prefix
from fsstore.formats.seal import CorruptError
from fsstore.runtime import each
from fsstore.store.context import Context

MOST_HELD = 100_000
"""Sessions, one by one. Every store object reads their digests with the settings."""

_MOST_LISTED_ALONE = 32


class HoldRegister:
    def __init__(self, context: Context) -> None:
        self._context = context

    async def new_id(self) -> str:
        return record_id(await self._context.now(), self._context.runtime.new_id())

    async def record(self, name: str) -> HoldRecord | None:
        return await self._read(record_name(name))

    async def records(self) -> list[HoldRecord]:
        """Oldest first. They outlast the settings, and so are looked for whatever those say."""
        found: list[HoldRecord] = []

        async def fetch(name: str) -> None:
            found.extend(filter(None, [await self._read(name)]))

        try:
            stats = (await self._context.mutable.list(HOLDS)).objects
        except DeniedError:
            if (await self._context.settings()).features.has(HOLDING):
                raise
            return []  # as under the roles of 0.1.0
        await each(fetch, [it.name for it in stats if it.name.endswith(".json")], width=32)
        return sorted(found, key=lambda it: (it.time, it.id))

    async def history(self) -> HoldHistory | None:
        """`None` where this role may not read the records, as a tenant's may not."""
        with suppress(DeniedError):
            return HoldHistory(await self.records())
        return None

    async def unrecorded(self) -> Holds:
        """What is held although its record is gone, as far as this role can tell.

        A record is written before the settings change, and so is read after them.
        """
        in_force = (await self._context.settings(max_age=0)).holds
        history = await self.history() if in_force else None
        return history.unrecorded(in_force) if history else {}

    async def lost(self, tenant: str, among: Collection[Key] | None = None) -> set[Key]:
        """The sessions that have a copy, and neither a hold nor a release that explains it.

        A hold is declared before it copies, and a release is recorded before it is declared. So
        we read copies, settings and records in that order, and take neither for a loss.
        """
        keys: set[Key] = set()

        async def look(prefix: str) -> None:
            keys.update(await self._copied(prefix))

        if among is not None and len(among) <= _MOST_LISTED_ALONE:
            await each(look, [it.folder for it in among], width=_MOST_LISTED_ALONE)
        else:
            await look(sessions_prefix(tenant))
        if not keys:
            return keys
        settings = await self._context.settings(max_age=0)
        keys = {it for it in keys.intersection(among or keys) if not settings.holds_on(it)}
        history = await self.history() if keys and settings.features.has(HOLDING) else None
        return {it for it in keys if not (history and history.is_released(it))}

    async def copied(self, tenant: str) -> set[Key]:
        """The sessions that have copies, held or not. None where this role may not look."""
        return await self._copied(sessions_prefix(tenant))

    async def write(self, record: HoldRecord) -> str:
        """Returns the id of its hold. One that names none gets the day's hold of its reason."""
        await self._context.enable(HOLDING)
        if not record.holds:
            hold, is_written = await self._begin(record)
            if is_written:
                return hold
            record = record._replace(holds=[hold])
        await self._context.mutable.put(record_name(record.id), encode_record(record))
        return record.holds[0]

    async def change(self, how: Callable[[Holds], Holds]) -> None:
        context = self._context
        for _ in range(context.runtime.limits.swaps):
            old, version = await context.read_settings()
            new = {name: covered for name, covered in how(old.holds).items() if covered}
            if new == old.holds:
                return
            await context.write_settings(old._replace(holds=new), version)
        raise contended(context.mutable.locate(SETTINGS))

    async def _begin(self, record: HoldRecord) -> tuple[str, bool]:
        """A hold's id, and whether this record has become its first.

        We find no hold of this reason, nor does another janitor, and each begins one. So all try
        the same ids in the same order, and whoever loses a create sees the winner's reason.
        """
        context = self._context
        root = (await context.roots.locate()).theirs.record
        store = root.id if root else context.logs.backend.url
        in_force = (await context.settings()).holds
        for number in count():
            hold = record_id(record.time, sha256(f"{store} {number}".encode()).hexdigest())
            first, name = record._replace(id=hold, holds=[hold]), record_name(hold)
            if hold not in in_force and await context.mutable.put(name, encode_record(first)):
                return hold, True
            found = await self.record(hold)
            if found and found.reason == record.reason and not await self._was_released(hold):
                break
        return hold, found == first  # a lost reply looks like a conflict

    async def _was_released(self, hold: str) -> bool:
        return any(it.action == "release" and hold in it.holds for it in await self.records())

    async def _copied(self, prefix: str) -> set[Key]:
        with suppress(DeniedError):
            stats = (await self._context.copies.list(prefix)).objects
            return {key for it in stats if (key := parse_session(it.name))}
        return set()

    async def _read(self, name: str) -> HoldRecord | None:
        blob = await self._context.mutable.get(name)
        try:
            return decode_record(name, blob.data) if blob else None
        except CorruptError as error:
            url = self._context.mutable.locate(name)
            raise DamagedLogError(f"{url} {error}. Restore it from a backup.") from None


def check_room(holds: Holds, more: int) -> None:
    if sum(map(len, holds.values())) + more > MOST_HELD:
        raise InvalidInputError(
            f"A store can hold {MOST_HELD:,} sessions one by one. Hold a whole tenant instead, or "
            "release some."
        )
