"""What all of a store's sessions share: its storage, its settings and its clock."""

import asyncio
import logging
import math
from collections.abc import Iterable
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from fsstore.backends.storage import Storage
from fsstore.errors import ConfigurationError, UnavailableError, UnsupportedError, contended
from fsstore.formats.features import Features
from fsstore.formats.names import CLOCK, SETTINGS, Key
from fsstore.formats.seal import CorruptError
from fsstore.formats.settings import MISDATED, Settings, decode_settings, encode_settings
from fsstore.log.head import LogHead
from fsstore.runtime import NEVER, Moment
from fsstore.store.copies import Copies, WithCopies
from fsstore.store.liveness import Record, State, state_of
from fsstore.store.mending import Mending
from fsstore.store.retention import Retention
from fsstore.store.roots import Roots
from fsstore.store.written import Written
from fsstore.timing import CLOCK_BLUR, SETTINGS_VALIDITY

if TYPE_CHECKING:
    from fsstore.store.summary import Summary

logger = logging.getLogger("fsstore")


class Context:
    """`logs` holds the immutable objects and `mutable` the rest. Usually both are at one root."""

    def __init__(self, roots: Roots) -> None:
        self.originals, self.copies = roots.logs, Copies(roots.logs)
        self.logs: Storage = WithCopies(self.originals, self.copies, self)
        self.runtime = roots.logs.runtime
        self.may_mend = Mending(roots).is_harmless
        self.roots = roots
        self.retention = Retention(self.originals)
        self.last_appended: Key | None = None
        self.unsaved: WeakValueDictionary[Key, Summary] = WeakValueDictionary()
        self.written = Written(self.runtime.limits.written_bytes)
        self._settings = Settings()
        self._settings_read = NEVER
        self._reading_settings = asyncio.Lock()
        self._failure: UnavailableError | None = None
        self._warned = False
        self._enabling = asyncio.Lock()
        roots.check_writable, roots.enable = self._check_writable, self.enable

    @property
    def mutable(self) -> Storage:
        return self.roots.mutable

    async def now(self, at: Moment | None = None) -> float:
        """Storage's time, now or no later than that moment. Any reply tells it, at no cost."""
        for _ in range(3):
            if self.logs.clock.is_set:
                return self.logs.clock.now() - (self.runtime.since(at) if at else 0)
            await self.logs.get(CLOCK)
        raise UnavailableError("Storage answers too slowly to tell its time. Try again later.")

    async def horizon(self, at: Moment | None = None, max_age: float = SETTINGS_VALIDITY) -> float:
        """A session last active before this had expired at that moment."""
        settings, now = await self.settings(max_age), await self.now(at)
        if settings.is_misdated(now) and not self._warned:
            self._warned = True
            logger.warning(MISDATED)
        return settings.horizon(now)

    async def state_of(self, key: Key, record: Record, at: Moment | None = None) -> State:
        return self.state_by(await self.horizon_for([record], at), key, record)

    def state_by(self, horizon: float, key: Key, record: Record) -> State:
        """For many sessions, by a `horizon` that was just asked for. No held one expires."""
        state = state_of(record, horizon)
        return state_of(record, 0) if state == "expired" and self._settings.holds_on(key) else state

    async def holds_on(self, key: Key, main: LogHead | None) -> list[str]:
        """By settings that are no older than the last change of which the main log tells."""
        changed = main and main.hold_changed
        age = await self.now() - changed - CLOCK_BLUR if changed else math.inf
        return (await self.settings(min(max(age, 0), SETTINGS_VALIDITY))).holds_on(key)

    async def horizon_for(self, records: Iterable[Record], at: Moment | None = None) -> float:
        """The TTL may have just been raised, so only fresh settings can expire a session."""
        horizon = await self.horizon(at)
        if any(state_of(it, horizon) != state_of(it, 0) for it in records):
            return await self.horizon(at, max_age=0)
        return horizon

    @property
    def last_settings(self) -> Settings:
        """As they were last read, however long ago."""
        return self._settings

    @property
    def are_settings_due(self) -> bool:
        return self.runtime.since(self._settings_read) >= SETTINGS_VALIDITY

    async def settings(self, max_age: float = SETTINGS_VALIDITY) -> Settings:
        """The settings as they were at most `max_age` seconds before this call."""
        called, failure, since = self.runtime.now(), self._failure, self.runtime.since

        def is_stale() -> bool:
            return since(self._settings_read) - since(called) >= max_age

        if is_stale():
            async with self._reading_settings:
                # Calls that wait for the lock share one failure, or each would wait out its own.
                if self._failure and self._failure is not failure:
                    raise self._failure
                if is_stale():
                    await self.read_settings()
        return self._settings

    async def read_settings(self) -> tuple[Settings, str | None]:
        """The settings and their version, straight from storage."""
        asked = self.runtime.now()
        try:
            settings, version = await _read_settings(self.mutable)
        except UnavailableError as error:
            self._failure = error
            raise
        if asked.monotonic >= self._settings_read.monotonic:
            self._settings, self._settings_read, self._failure = settings, asked, None
        return settings, version

    async def write_settings(self, settings: Settings, version: str | None) -> None:
        """Replace that version. Read them again to tell: a lost reply looks like a conflict."""
        await self.mutable.put(SETTINGS, encode_settings(settings), version)

    async def enable(self, features: Features) -> None:
        """`require` them at their first use, and say so. From then on this costs nothing."""
        if self._settings.features.has(features):
            return
        url, names = self.logs.backend.url, " ".join(features.read + features.write)
        async with self._enabling:
            if (await self.settings()).features.has(features):
                return
            try:
                changed = await self.require(features)
            except UnsupportedError:
                raise
            except ConfigurationError as error:
                raise ConfigurationError(
                    f"{url} has no {names} yet, and these credentials cannot record that it does. "
                    f"Run `fsstore root enable {names}` once, as its janitor. {error}"
                ) from None
        if changed:
            logger.warning("%s now has %s, so fsstore 0.1.0 can no longer open it.", url, names)

    async def require(self, features: Features) -> bool:
        """Keep out the versions that lack these features, before the first use of any.

        Both roots say so, or a host that is not told of the summaries' root would miss it.
        Returns whether either had to be told.
        """
        await self.settings(max_age=0)
        changed = False
        summaries = (await self.roots.locate()).summaries
        for storage in dict.fromkeys((self.originals, summaries)):
            for _ in range(self.runtime.limits.swaps):
                old, version = await _read_settings(storage)
                new = old._replace(features=old.features.union(features))
                # At the sessions' root any feature keeps 0.1.0 out, and a lock may allow one write.
                if new == old or (storage is not summaries and any(old.features)):
                    break
                await storage.put(SETTINGS, encode_settings(new), version)
                changed = True
            else:
                raise contended(storage.locate(SETTINGS))
        await self.settings(max_age=0)
        return changed

    def _check_writable(self) -> None:
        self._settings.features.check_writable(self.logs.backend.url)


async def _read_settings(storage: Storage) -> tuple[Settings, str | None]:
    blob = await storage.get(SETTINGS)
    try:
        return (decode_settings(blob.data), blob.version) if blob else (Settings(), None)
    except CorruptError as error:
        raise ConfigurationError(
            f"{storage.locate(SETTINGS)} {error}. Restore it. If it is lost, remove it, and run "
            "`fsstore root enable holds` if anything was held, and then `fsstore lifecycle apply`."
        ) from None
