"""Whether there is a store at a URL, and what its roots say of it."""

import logging
from contextlib import suppress
from typing import NamedTuple

from fsstore.errors import ConfigurationError, DeniedError
from fsstore.formats.features import TENANTS
from fsstore.formats.tenants import of_tenant
from fsstore.store import FsSessionStore, Repository, operate, traced

logger = logging.getLogger("fsstore")


class RootInfo(NamedTuple):
    url: str
    summaries_url: str
    id: str | None
    """`None` if the store has no record, or these credentials may not read it."""


async def require_store(store: FsSessionStore, *, sessions: bool = False) -> None:
    """Raise unless a store is or was in use here, so that a wrong URL passes for nothing.

    With `sessions`, one that expiry has emptied will not do. A root's record never does.
    A tenant's view needs a trace of that tenant.
    """

    async def job(repository: Repository) -> bool:
        if tenant := repository.scope:
            return await repository.roots.holds_tenant(tenant, emptied_too=not sessions)
        return await repository.roots.holds_store(emptied_too=not sessions)

    if not await operate(store, job, confirm=False):  # which it does beside its own requests
        whose = of_tenant(store.tenant_name or "")
        options = "--store and --tenant" if whose else "--store"
        raise ConfigurationError(f"{store.url} holds no sessions{whose}. Check {options}.")


async def require_tenant(view: FsSessionStore, *, even_if_empty: bool) -> None:
    """Before an erasure, for which neither a misspelt name nor a wrong URL must pass."""

    async def job(repository: Repository) -> bool:
        roots = repository.roots
        if await roots.holds_tenant(repository.scope or "", emptied_too=True):
            return True
        if not even_if_empty:
            raise ConfigurationError(
                f"{view.url} holds no sessions{of_tenant(repository.scope or '')}. Check --store "
                "and --tenant. If both are right, --even-if-empty (even_if_empty=True) records the "
                "erasure, for what is queued, on a laptop or in a copy."
            )
        # A role of this tenant's may read the settings, and list nothing of the others.
        has_tenants = (await repository.settings()).features.has(TENANTS)
        return has_tenants or await roots.holds_store(emptied_too=True)

    if not await operate(view, job, confirm=False):
        raise ConfigurationError(f"{view.url} holds no sessions. Check --store.")


async def check_start(repository: Repository, *, strict: bool) -> None:
    """Before a command that may begin a store, whose summaries a lock would then keep unasked.

    Version 0.1.0 allowed that, so what it could do is not `strict`, and only warns.
    """
    location = await repository.roots.locate()
    if repository.roots.given or location.has_record or location.is_unknown:
        return
    if not (await repository.retention.protection()).locks:
        return
    with suppress(DeniedError):  # as under a role that was made for summaries elsewhere
        if await repository.roots.holds_store(emptied_too=True):
            return
    message = (
        f"{repository.url} has a lock, which would keep every state of a new store's summaries, "
        "with their titles. Give --summaries-store (summaries_url) in a bucket with none, or run "
        "`fsstore root set --here` to keep them under the lock."
    )
    if strict:
        raise ConfigurationError(f"Nothing was written. {message}")
    logger.warning(message)


@traced
async def describe_root(store: FsSessionStore) -> RootInfo:
    async def job(repository: Repository) -> RootInfo:
        location = await repository.roots.locate()
        record = location.theirs.record
        return RootInfo(store.url, location.summaries.backend.url, record.id if record else None)

    return await operate(store, job)
