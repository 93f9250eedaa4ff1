"""Erasing one session, and purging or accounting for the old versions that a bucket keeps of it."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from itertools import compress
from typing import Literal, NamedTuple

from fsstore.backends.history import History
from fsstore.backends.storage import Storage
from fsstore.backends.versions import Version
from fsstore.errors import ConfigurationError, DeniedError
from fsstore.formats.features import HOLDING
from fsstore.formats.names import MARKER, Key, Project, copy_name
from fsstore.log.listing import list_lives
from fsstore.runtime import each, together
from fsstore.store import Locked, Repository, Session, State
from fsstore.store.raw import context_of

SOFT_DELETED = "soft delete"


class Retained(NamedTuple):
    """An object or a version that storage does not let go."""

    url: str
    version: str | None
    reason: str
    until: datetime | None = None
    held: bool = False
    """Under a hold, which has no date."""
    lock: str | None = None
    """What keeps it, in the provider's words, if that is a lock or a hold."""


@dataclass(slots=True)
class Deleted:
    """What a delete did or, in a dry run, would do. The session is named as it was before."""

    project: str
    session: str
    objects: int = 0
    purged: int = 0
    """Old versions that were removed for good."""
    versions_left: int | None = 0
    """Old versions that remain unpurged. `None` if storage would not list them."""
    retained: list[Retained] = field(default_factory=list)
    soft_deleted: int = 0
    """Copies that the provider keeps for a while. With `purge` they are in `retained` instead."""
    active: datetime | None = None
    written: datetime | None = None
    title: str = ""
    state: State = "absent"
    copies: list[str] = field(default_factory=list)
    """The tenant's other projects that still hold a session of this id."""
    erasure: Literal["record", "marker", "none"] | None = None
    """What keeps an import from bringing it back for good. `None` in a dry run."""
    parent: str | None = None
    """It goes with this session, whose subagent it is. Version 0.1.0 stored it as a session."""
    tenant: str = ""
    running: bool = False
    """Its checkout had not ended. A turn that this stores is hidden, and may not be removed."""

    @property
    def key(self) -> Key:
        return Key(self.project, self.session, tenant=self.tenant)


class _Place(NamedTuple):
    """The versions under one of a session's prefixes."""

    storage: Storage
    history: History
    prefix: str
    versions: list[Version]
    locks: dict[Version, Locked]


class Deletion:
    def __init__(self, repository: Repository, report: Deleted, purge: bool, dry_run: bool) -> None:
        self._repository, self._report = repository, report
        self._key = report.key
        self._purging, self._dry_run = purge, dry_run
        self._refused: dict[str, str] = {}
        context = context_of(repository)
        self._retention = {
            context.mutable: repository.buckets[-1].retention,
            context.logs: context.retention,
        }
        self._spared = False
        """A lock or a refusal keeps some of the session, so nothing more of it is purged."""

    async def run(self, index_turn: asyncio.Lock) -> None:
        """A project's purges take turns at its index, or each would count the same versions."""
        context, key, report = context_of(self._repository), self._key, self._report
        lives = await list_lives(context.logs, key.folder, page=None)
        if not self._dry_run:
            self._refused, recorded, marked = await self._repository.erase(key)
            report.erasure = "record" if recorded else "marker" if marked else "none"
        report.objects = len({name for it in lives for name in it.content} - self._refused.keys())

        places = [(context.logs, key.folder), (context.mutable, key.sidecar)]
        if self._purging:
            places.append((context.mutable, key.lease))
        if (await context.settings()).features.has(HOLDING):
            places.append((context.logs, copy_name(key.folder)))
        strays = await self._remove_strays()
        try:
            # Every lock is looked for before any version goes.
            found = [await self._survey(*place) for place in places if History.of(place[0])]
            for name in strays if History.of(context.logs) else ():
                with suppress(ConfigurationError):
                    found.append(await self._survey(context.logs, name))
            for place in found:
                await self._settle(place)
            if self._purging and History.of(context.mutable):
                async with index_turn:
                    index = Project.of(key).index_name
                    await self._settle(await self._survey(context.mutable, index))
        except ConfigurationError as error:
            if self._purging:
                done = "" if self._dry_run else f"{key.session} is deleted, but not purged. "
                raise ConfigurationError(f"{done}{error}") from None
            report.versions_left = None
        for name, reason in () if self._spared else self._refused.items():
            report.retained.append(Retained(context.logs.locate(name), None, reason))
        report.retained.sort(key=lambda kept: (kept.url, kept.version or ""))

    async def _remove_strays(self) -> list[str]:
        """Remove what a host that was not told where the summaries are has put with the sessions.

        Returns the names that may have old versions there.
        """
        roots, key = self._repository.roots, self._key
        names = [key.sidecar, Project.of(key).index_name]
        if roots.summaries is roots.logs:
            return []
        try:
            blobs = await together(*map(roots.logs.get, names))
        except DeniedError:  # a role that may not look there
            return []
        stored = list(compress(names, blobs))
        try:
            refused = await roots.logs.delete(stored) if stored and not self._dry_run else {}
        except ConfigurationError as error:
            refused = dict.fromkeys(stored, str(error))
        self._refused |= refused
        self._report.objects += len(stored) - len(refused)
        return names if self._purging else [key.sidecar]

    async def _survey(self, storage: Storage, prefix: str) -> _Place:
        history, locks = History.of(storage), dict[Version, Locked]()
        assert history
        versions = [it async for it in history.walk(prefix) if _belongs(it, prefix)]

        async def look(version: Version) -> None:
            if lock := await self._retention[storage].lock_of(version):
                locks[version] = lock

        # In a dry run, the current objects stand for the versions that a delete would leave.
        wanted = (
            it
            for it in versions
            if it.is_old or (it.size is not None and (self._dry_run or it.name in self._refused))
        )
        await each(look, wanted, width=16)
        if prefix == self._key.folder:
            self._spared |= any(lock.is_certain for lock in locks.values())
        elif prefix == self._key.sidecar:  # a tombstone's lock outlasts the content's
            self._spared |= any(lock.held for lock in locks.values())
        return _Place(storage, history, prefix, versions, locks)

    async def _settle(self, place: _Place) -> None:
        """Only a delete removes current objects: by now they may be a new life's."""
        report, (storage, history, prefix, versions, locks) = self._report, place
        gone, refusals = set[Version](), dict[Version, str]()
        if self._purging and not self._spared:
            whole = prefix == self._key.folder
            if self._dry_run:
                gone = {it for it in versions if it.is_old and it not in locks}
            else:
                gone, refusals = await _purge(place, whole=whole)
            self._spared = whole and bool(refusals)
        report.purged += len(gone)
        left = [it for it in versions if it not in gone]
        if report.versions_left is not None:
            report.versions_left += sum(it.is_old for it in left)
        for version in left:
            url, version_id = storage.locate(version.name), None if version.current else version.id
            if lock := locks.get(version):
                if version.current:
                    self._refused.pop(version.name, None)
                kept = Retained(url, version_id, "locked", lock.until, lock.held, lock.name)
                report.retained.append(kept)
            elif version in refusals:
                report.retained.append(Retained(url, version_id, refusals[version]))

        async for version in history.walk(prefix, soft_deleted=True):
            if _belongs(version, prefix) and self._purging:
                url, until = storage.locate(version.name), version.lock and version.lock.until
                report.retained.append(Retained(url, version.id or None, SOFT_DELETED, until))
            elif _belongs(version, prefix):
                report.soft_deleted += 1


async def purge_copies(repository: Repository, session: Session) -> list[Retained]:
    """Remove what a hold has left, with the old versions, which no rule would ever take.

    Returns what storage kept.
    """
    storage, prefix = context_of(repository).originals, copy_name(session.key.folder)
    refused, refusals = await session.drop_copies(), dict[Version, str]()
    versioned = (await repository.retention.protection()).versioned
    if (history := History.of(storage)) and (versioned or refused):
        versions = [it async for it in history.walk(prefix)]
        if versioned:
            _, refusals = await _purge(_Place(storage, history, prefix, versions, {}), whole=False)
        refusals |= {
            it: refused.pop(it.name) for it in versions if it.current and it.name in refused
        }
    retained = [Retained(storage.locate(name), None, reason) for name, reason in refused.items()]

    async def look(version: Version) -> None:
        url, version_id = storage.locate(version.name), None if version.current else version.id
        if lock := await repository.retention.lock_of(version):
            retained.append(Retained(url, version_id, "locked", lock.until, lock.held, lock.name))
        else:
            retained.append(Retained(url, version_id, refusals[version]))

    await each(look, refusals, width=16)
    return retained


async def _purge(place: _Place, *, whole: bool) -> tuple[set[Version], dict[Version, str]]:
    """Returns the versions that are gone, and why storage refused others.

    Storage may not have told of a lock. So with `whole`, the likeliest version is tried first:
    under a bucket's lock the newest, and else the oldest, which any hold on the session covers.
    """
    gone, refusals = set[Version](), dict[Version, str]()

    async def delete(version: Version) -> None:
        if reason := await place.history.delete(version):
            refusals[version] = reason
        elif version.is_old:
            gone.add(version)

    old = [it for it in place.versions if it.is_old]
    old.sort(key=lambda it: (it.modified, it.name), reverse=bool(place.locks))
    for some in old[:1], old[1:]:
        if not (whole and refusals):
            await each(delete, some, width=16)
    # Delete markers go only once no version is left behind them, which would be current again.
    if not refusals:
        await each(delete, [it for it in place.versions if it.size is None], width=16)
    return gone, {version: reason for version, reason in refusals.items() if version.is_old}


def _belongs(version: Version, prefix: str) -> bool:
    """Deletion markers are spared: they hold no content, and explain whatever a lock retains."""
    within = prefix.endswith("/") or version.name == prefix
    return within and not version.name.endswith(f"/{MARKER}")
