"""Writing the roots' records: with a new store's first write, or at a janitor's word."""

import logging
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from fsstore.backends.storage import Storage
from fsstore.errors import ConfigurationError, DeniedError, contended
from fsstore.formats.names import (
    ERASED,
    ROOT_RECORD,
    SESSIONS,
    SETTINGS,
    SUMMARIES,
    is_a_tenants,
    life_folder,
    segment_name,
)
from fsstore.formats.root import RootRecord
from fsstore.runtime import both
from fsstore.store import survey
from fsstore.store.locating import Found, Location, Open, locate, read_record, write_record
from fsstore.store.pairing import check_is_sessions_root, claims, same_root, taken

announcer = logging.getLogger("fsstore.new")

_FIRST_SEGMENT = segment_name(life_folder("/main/", 0), 0)


class Recorded(NamedTuple):
    """What `supersede` did or, in a dry run, would do. See `archive.RootChange`."""

    changes: bool
    replaces: bool
    refused: dict[str, str]
    needs_flag: bool
    strays: list[str]


def begins_store(name: str) -> bool:
    """Whether an object of this name can be a store's first. A tenant's follows the settings."""
    return name == SETTINGS or (name.endswith(_FIRST_SEGMENT) and not is_a_tenants(name))


async def found(logs: Storage, location: Location, *, has_logs: bool) -> Location | None:
    """Give a new store its records. `None` if another host has written one first.

    One that exists gets none: whoever forgot to name its summaries would record the wrong place.
    """
    mutable, own, theirs = location.summaries, location.own or Found(), location.theirs
    if (record := own.record) is None:
        if has_logs or not await _is_blank(logs, mutable):
            return location
        where = "" if mutable is logs else f", with its summaries in {mutable.backend.url}"
        announcer.info("Starting a new store in %s%s.", logs.backend.url, where)
        if own.denied:
            return location
        record = _record(
            theirs.record.id if theirs.record else logs.runtime.new_id(), logs, mutable
        )
    claim = record if mutable is logs else record._replace(holds="summaries")
    try:
        # This one first: of two hosts that begin a store, the winner's answer is the store's.
        if not (own.record or await write_record(logs, record)):
            return None
        if not (mutable is logs or theirs.record or await write_record(mutable, claim)):
            return None
    except ConfigurationError:  # a role that may not. The store works without.
        return location
    return Location(mutable, Found(record), theirs if theirs.record else Found(claim))


async def supersede(
    logs: Storage, mutable: Storage, open_: Open, *, take_over: bool, lost: bool, dry_run: bool
) -> Recorded:
    """Record that the summaries are in `mutable`, whatever was said before. None is moved."""
    url, place = logs.backend.url, mutable.backend.url
    own, theirs = await both(*(read_record(it, damaged_ok=True) for it in (logs, mutable)))
    for storage, read in (logs, own), (mutable, theirs):
        if read.denied:
            await storage.get(ROOT_RECORD)  # raises the reason
    _check_owner(logs, SESSIONS)
    _check_owner(mutable, SUMMARIES)
    check_is_sessions_root(url, own.record)
    await survey.check_not_nested(logs)
    if mutable is not logs:
        await _check_available(logs, mutable, theirs.record, take_over=take_over)
    if not (own.record or theirs.record or lost):  # nothing else would show a mistyped place
        await survey.sample(mutable, SUMMARIES)  # raises under a role that was made for another
        await survey.check_unrecorded(logs, mutable)
    old = None
    with suppress(ConfigurationError):  # lost, or the original's if this store is a copy
        old = await locate(logs, None, open_, briefly=False) if own.record else None
    strays = [] if mutable is logs else await find_strays(logs)
    if old and old.summaries is mutable and old.theirs.record:
        return Recorded(False, False, {}, False, strays)
    if old and await old.summaries.get(SETTINGS) and not await mutable.get(SETTINGS):
        raise ConfigurationError(
            f"{old.summaries.locate(SETTINGS)} declares this store's TTL, and {place} has none. "
            "Copy it there first, with summaries/ and erased/."
        )
    if (before := old.summaries if old else logs) is not mutable:
        await _check_erasures(before, mutable)
        strays += [] if before is logs else await find_strays(before)
    record = _record(logs.runtime.new_id(), logs, mutable)
    record = record._replace(supersedes=own.record.id if own.record else "")
    steps = [(logs, record, own.version)]
    if old and old.summaries is not logs:
        left = record._replace(holds="nothing", sessions=url, summaries=place)
        # First, so that a run which stops halfway leaves no host on the old summaries. But it must
        # not lead to the sessions' root until that is known to take the new record.
        steps.insert(int(mutable is logs), (old.summaries, left, old.theirs.version))
    if dry_run:
        return Recorded(True, own.record is not None, {}, False, strays)
    # The summaries' record counts before the other, which a lock may keep from being replaced.
    if mutable is not logs:
        await _replace(mutable, record._replace(holds="summaries"), theirs.version)
    refused: dict[str, str] = {}
    for storage, new, version in steps:
        try:
            await _replace(storage, new, version)
        except ConfigurationError as error:
            if storage is mutable:
                raise
            refused[storage.locate(ROOT_RECORD)] = str(error)
    return Recorded(True, own.record is not None, refused, len(refused) == len(steps), strays)


async def _check_erasures(old: Storage, new: Storage) -> None:
    try:
        had, has = await both(old.list(ERASED), new.list(ERASED))
    except DeniedError:  # as under the roles of 0.1.0, which write none
        return
    if {it.name for it in had.objects} - {it.name for it in has.objects}:
        raise ConfigurationError(
            f"{old.locate(ERASED)} has erasure records that {new.backend.url} lacks, so an import "
            "would bring those sessions back. Copy it there first, with summaries/."
        )


async def _replace(storage: Storage, record: RootRecord, version: str | None) -> None:
    if not await write_record(storage, record, version):
        raise contended(storage.locate(ROOT_RECORD))


def _check_owner(storage: Storage, folder: str) -> None:
    """The store's own user could not read a record that root wrote, and would go on without."""
    path = Path(storage.locate(folder))
    if path.is_absolute() and os.geteuid() == 0 and path.exists() and path.stat().st_uid:
        raise ConfigurationError(f"{path} is another user's. Run this command as that user.")


async def _check_available(
    logs: Storage, mutable: Storage, theirs: RootRecord | None, *, take_over: bool
) -> None:
    place = mutable.backend.url
    if theirs and theirs.holds in ("all", "sessions"):
        raise taken(place, theirs._replace(sessions=""))
    if take_over or claims(theirs, logs.backend.url, place):
        return
    if theirs is None:
        await survey.check_not_shared(logs, mutable, await survey.sample(mutable, SUMMARIES))
    elif theirs.holds == "summaries" and same_root(theirs.summaries, place):
        advice = "If that store has moved here for good, add --take-over."
        raise ConfigurationError(f"{taken(place, theirs)} {advice}")


async def _is_blank(logs: Storage, mutable: Storage) -> bool:
    """Whether roots with no log have nothing else of a store either. Raises if it is another's."""
    await survey.check_not_nested(logs)
    summaries, used = await both(survey.sample(mutable, SUMMARIES), survey.was_used(mutable))
    if summaries:
        await survey.check_not_shared(logs, mutable, summaries)
    return not (summaries or used or (mutable is not logs and await find_strays(logs)))


async def find_strays(logs: Storage) -> list[str]:
    """What lies at a root that is not the summaries', and belongs with them."""
    found = []
    for name, look in (SUMMARIES, survey.sample), (SETTINGS, _declares_ttl):
        with suppress(ConfigurationError):  # the roles for this root may not look there
            found += [logs.locate(name)] if await look(logs, name) else []
    return found


async def _declares_ttl(storage: Storage, name: str) -> bool:
    return (await survey.read_settings(storage)).ttl_days is not None


def _record(store_id: str, logs: Storage, mutable: Storage) -> RootRecord:
    if mutable is logs:
        return RootRecord(store_id, "all")
    return RootRecord(store_id, "sessions", logs.backend.url, mutable.backend.url)
