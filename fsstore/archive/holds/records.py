"""The record of holds and releases, and what both begin with."""

import asyncio
import getpass
import logging
import socket
from collections.abc import Collection
from datetime import datetime
from typing import Literal, NamedTuple

from fsstore.archive.find import select
from fsstore.archive.naming import date_of
from fsstore.errors import ConfigurationError, InvalidInputError
from fsstore.formats.holds import (
    LOST,
    HoldHistory,
    HoldRecord,
    day_of,
    session_digest,
    tenant_digest,
)
from fsstore.formats.names import Key
from fsstore.formats.tenants import covers, of_tenant
from fsstore.store import (
    FsSessionStore,
    Repository,
    operate,
    traced,
)
from fsstore.timing import LOOK_VALIDITY

logger = logging.getLogger("fsstore")

MOST_CHARACTERS = 1000
MISSING = "(its record is missing)"


class HeldSession(NamedTuple):
    project: str
    session: str
    tenant: str


class HoldEvent(NamedTuple):
    """Who held or released what, when and why."""

    action: Literal["hold", "release"]
    holds: list[str]
    by: str
    reason: str
    time: datetime
    sessions: list[HeldSession]
    tenants: list[str]
    """Those that were meant whole."""
    in_force: bool
    """It placed a hold that still covers something."""


@traced
async def list_holds(store: FsSessionStore) -> list[HoldEvent]:
    """Every hold and release that the store has had, oldest first.

    A hold whose record is gone has no `by`, and only the day as its time.
    """

    async def job(repository: Repository) -> list[HoldEvent]:
        in_force, events = (await repository.settings(max_age=0)).holds, []
        records = await repository.holds.records()
        for hold, unrecorded in HoldHistory(records).unrecorded(in_force).items():
            covered = await covered_by(repository, unrecorded)
            records.append(HoldRecord(hold, "hold", [hold], "", MISSING, day_of(hold), *covered))
        for key in sorted(await repository.holds.lost(repository.scope or "")):
            if covers(repository.scope, key.tenant):
                logger.warning("%s%s is not held: %s.", key.session, of_tenant(key.tenant), LOST)
        for it in sorted(records, key=lambda it: it.time):
            keys = [key for key in it.sessions if covers(repository.scope, key.tenant)]
            tenants = [tenant for tenant in it.tenants if covers(repository.scope, tenant)]
            digests = {*map(session_digest, keys), *map(tenant_digest, tenants)}
            stands = it.action == "hold" and not digests.isdisjoint(in_force.get(it.holds[0], ()))
            sessions = [HeldSession(key.project, key.session, key.tenant) for key in keys]
            facts = it.action, it.holds, it.by, it.reason, date_of(it.time)
            events += [HoldEvent(*facts, sessions, tenants, stands)] if digests else []
        return events

    return await operate(store, job)


async def covered_by(
    repository: Repository, digests: Collection[str]
) -> tuple[list[Key], list[str]]:
    """The sessions and tenants in scope that these stand for, where no record tells."""
    keys = [it for it in await select(repository) if session_digest(it) in digests]
    return keys, [it for it in await repository.catalog.tenants() if tenant_digest(it) in digests]


def check_selection(store: FsSessionStore, narrowed: bool, whole_tenant: bool) -> None:
    if whole_tenant and (narrowed or not store.tenant_name):
        raise InvalidInputError("--all takes --tenant, and no ids, project or dates.")
    if not (narrowed or whole_tenant):
        raise InvalidInputError(
            "No session is selected. Give ids, --project, --since or --until, or --tenant with "
            "--all."
        )


def check_text(name: str, text: object) -> str:
    if not (isinstance(text, str) and text.strip() and len(text) <= MOST_CHARACTERS):
        raise InvalidInputError(f"Give --{name} as a text of 1 to {MOST_CHARACTERS:,} characters.")
    return text.strip()


def who(by: str | None) -> str:
    if by is None:
        try:
            return f"{getpass.getuser()}@{socket.gethostname()}"
        except (KeyError, OSError):
            raise InvalidInputError("This user has no name. Say who you are with --by.") from None
    return check_text("by", by)


async def write_record(repository: Repository, record: HoldRecord) -> str:
    try:
        return await repository.holds.write(record)
    except ConfigurationError as error:
        raise ConfigurationError(
            f"Nothing was changed. To {record.action} takes the rights of `fsstore lifecycle "
            f"render janitor`, for the whole store. {error}"
        ) from None


async def let_writers_look() -> None:
    """After this, any create that has landed came before our change, or its writer knows of it."""
    await asyncio.sleep(2 * LOOK_VALIDITY)
