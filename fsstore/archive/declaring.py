"""Changing what a store declares of itself: its features, and where its summaries are."""

import logging
from typing import NamedTuple

from fsstore.archive.holds.placing import hold_copies_again
from fsstore.archive.root import check_start
from fsstore.errors import InvalidInputError
from fsstore.formats.features import HOLDING, REDACTING, TENANTS
from fsstore.store import FsSessionStore, Repository, operate, traced

logger = logging.getLogger("fsstore")

FEATURES = {"tenants": TENANTS, "holds": HOLDING, "redactions": REDACTING}


class RootChange(NamedTuple):
    """What was done or, in a dry run, would be."""

    url: str
    summaries_url: str
    changes: bool
    replaces: bool
    """There was a record, and it said something else."""
    refused: dict[str, str]
    """Old records that storage kept, as under a lock. The new one counts before them."""
    needs_flag: bool
    """No record leads to the new one, so every host must still be told where the summaries are."""
    strays: list[str]
    """Summaries or settings at the sessions' root or the old one, which nothing reads any more."""


@traced
async def enable_feature(store: FsSessionStore, name: str, *, dry_run: bool = False) -> bool:
    """Do what a feature's first use would, for writers that may not. Returns whether it was due.

    Versions that lack the feature refuse the whole store from then on.
    """
    if not (isinstance(name, str) and name in FEATURES):
        raise InvalidInputError(f"There is no feature '{name}'. Choose from {', '.join(FEATURES)}.")

    async def job(repository: Repository) -> bool:
        await check_start(repository, strict=True)
        if dry_run:
            return not (await repository.settings(max_age=0)).features.has(FEATURES[name])
        changed = await repository.require(FEATURES[name])
        if FEATURES[name] == HOLDING:
            await _recover_holds(repository)
        return changed

    return await operate(store, job, writes=not dry_run)


@traced
async def set_root(
    store: FsSessionStore,
    *,
    here: bool = False,
    take_over: bool = False,
    lost: bool = False,
    dry_run: bool = False,
) -> RootChange:
    """Record that the summaries are at the store's `summaries_url`, or `here`. None is moved.

    `take_over` takes them from the store that they belong to, which is refused from then on.
    `lost` lets a store with no record name a place that has none of its summaries.
    """
    if store.tenant_name is not None:
        raise InvalidInputError(
            "All tenants keep their summaries in one place. Leave out --tenant and --no-tenant."
        )
    if here == (store.summaries_url is not None):
        raise InvalidInputError(
            "Say where the summaries are: give either --summaries-store (summaries_url) or --here."
        )

    async def job(repository: Repository) -> RootChange:
        done = await repository.roots.supersede(take_over=take_over, lost=lost, dry_run=dry_run)
        if not dry_run:
            await _recover_holds(repository)
        return RootChange(store.url, store.summaries_url or store.url, *done)

    return await operate(store, job, confirm=False)


async def _recover_holds(repository: Repository) -> None:
    if (held := await hold_copies_again(repository)).hold and held.sessions:
        logger.warning(
            "%d sessions had copies and no hold, so they are now under the hold %s. Hold any whole "
            "tenant again.",
            len(held.sessions),
            held.hold,
        )
