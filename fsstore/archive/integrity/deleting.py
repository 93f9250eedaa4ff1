"""Deleting the sessions that a person has chosen: all are named, and only then does any go."""

import asyncio
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

from fsstore.archive.abandoned import discard_abandoned
from fsstore.archive.find import ProjectName, When, check_ids, select
from fsstore.archive.holds.lost import spare_lost
from fsstore.archive.integrity.copies import former_subagents, other_copies, tenantless_copies
from fsstore.archive.integrity.purging import Deleted, Deletion
from fsstore.archive.naming import Announce, Named, Skipped, name_all, name_holds
from fsstore.archive.progress import Meter, Progress
from fsstore.archive.root import require_tenant
from fsstore.errors import (
    ConfigurationError,
    InvalidInputError,
    SessionHeldError,
)
from fsstore.formats.erasure import tenant_erasure_name
from fsstore.formats.holds import LOST, tenant_digest
from fsstore.formats.names import Key, Project
from fsstore.limits import Limits
from fsstore.runtime import each
from fsstore.store import FsSessionStore, Repository, discard_queued, operate, traced


@dataclass(slots=True)
class Deletions:
    sessions: list[Deleted] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    """Sessions that are no longer as they were confirmed, or that a whole tenant has gained."""
    held: list[Skipped] = field(default_factory=list)
    """Sessions that a hold keeps."""
    tenant_erasure: Literal["record", "none"] | None = None
    """Whether a whole tenant's erasure was recorded. `None` in a dry run, or if none was meant."""
    tenantless: list[Skipped] = field(default_factory=list)
    """Sessions with no tenant and an id of the erased tenant's. They stay, and may be its text."""
    renamed: list[Skipped] = field(default_factory=list)
    """Sessions that were imported from a renamed file of a deleted one. They stay."""


@traced
async def delete_session(
    store: FsSessionStore,
    session: str,
    *,
    project: ProjectName | None = None,
    purge: bool = False,
    dry_run: bool = False,
) -> Deleted:
    """`delete_sessions`, for one."""
    report = await delete_sessions(store, [session], project=project, purge=purge, dry_run=dry_run)
    if not report.sessions:
        kept = report.held[0]
        key = Key(kept.project, kept.session, tenant=kept.tenant)
        holds = (await operate(store, lambda repository: repository.settings())).holds_on(key)
        raise SessionHeldError(f"{kept.session} was not deleted: {kept.reason}.", tuple(holds))
    return report.sessions[0]


@traced
async def delete_sessions(
    store: FsSessionStore,
    sessions: Sequence[str] = (),
    *,
    project: ProjectName | None = None,
    since: When | None = None,
    until: When | None = None,
    whole_project: bool = False,
    whole_tenant: bool = False,
    even_if_empty: bool = False,
    purge: bool = False,
    dry_run: bool = False,
    confirmed: Deletions | None = None,
    announce: Announce | None = None,
    progress: Progress | None = None,
) -> Deletions:
    """Hide the selected sessions from every reader, and remove their logs, files and summaries.

    `purge` also removes the old versions of those, and of the project's index, which quotes the
    summary. What storage refuses to remove is reported, not raised: the session is hidden anyway.
    Given a dry run's report as `confirmed`, it destroys nothing else.

    `whole_tenant` takes a tenant's view. It also keeps out the sessions that are not here now:
    those on a laptop, in a host's queue, or only in a copy. A tenant of which the store has no
    trace is taken for a misspelt one, unless `even_if_empty` is given.
    """
    names, report = check_ids(sessions), Deletions()
    narrowed = bool(names or since is not None or until is not None)
    if whole_tenant:
        if narrowed or whole_project or project is not None or not store.tenant_name:
            raise InvalidInputError("--all takes --tenant, and no ids, project or dates.")
        await require_tenant(store, even_if_empty=even_if_empty)
    elif even_if_empty:
        raise InvalidInputError("--even-if-empty goes with --tenant and --all.")
    else:
        _check_selection(narrowed, project, whole_project)
    hidden: dict[Key | str, float] = {}
    """When each session, or the tenant, was hidden."""

    async def job(repository: Repository) -> None:
        if whole_tenant and repository.scope:
            await _refuse_held_tenant(repository, repository.scope)
        keys = await select(
            repository,
            names,
            project,
            since=since,
            until=until,
            retained=purge or whole_tenant,
            leased=True,
        )
        if whole_project and len({key.tenant for key in keys}) > 1:
            raise InvalidInputError(
                "Several tenants have that project. Give --tenant or --no-tenant."
            )
        if whole_tenant and repository.scope:
            report.tenantless = await tenantless_copies(repository, repository.scope, keys, purge)
        keys, lost = await spare_lost(repository, keys, project, by_name=bool(names))
        named = await name_all(repository, keys)
        # Such as a summary, or a row of the index, that has outlasted its log.
        traces = [it for it in named if it.state == "absent" and whole_tenant and not dry_run]
        if not names:  # what is removed already is deleted again only by name
            done = ("absent",) if purge or whole_tenant else ("absent", "retained")
            named = [it for it in named if it.state not in done]
        parents = await former_subagents(repository, named, purge)
        named += await name_all(repository, list(parents))
        named, report.held = await _spare_held(repository, named)
        report.held += lost
        traces, _ = await _spare_held(repository, traces)
        if confirmed:
            named, report.skipped = _as_confirmed(named, confirmed)
        if announce and not dry_run:
            for one in named:
                announce(one)
        # The tenant's record would also drop the later turns of a held session.
        if whole_tenant and repository.scope and not (dry_run or report.held):
            hidden[repository.scope] = repository.runtime.wall()
            report.tenant_erasure = await _record_tenant(repository, repository.scope)
            traces += await _first_turns(repository, named + traces)
        copies: dict[Key, list[str]] = {}
        if not whole_tenant:
            copies, report.renamed = await other_copies(repository, named, purge)
        meter = Meter(progress, len(named) + len(traces))
        stopped = await repository.stop_checkouts(
            [] if dry_run else [it.key for it in named + traces]
        )
        projects: dict[Project, list[Deleted]] = {}
        for it in named + traces:
            deleted = Deleted(it.project, it.session, active=it.active, written=it.written)
            deleted.title, deleted.state, deleted.tenant = it.title, it.state, it.tenant
            deleted.copies = copies.get(it.key, [])
            projects.setdefault(Project.of(it.key), []).append(deleted)
            deleted.parent, deleted.running = parents.get(it.key), stopped.get(it.key, False)
            report.sessions.append(deleted)

        async def delete(index_turn: asyncio.Lock, deleted: Deleted) -> None:
            started = repository.runtime.wall()
            try:
                await Deletion(repository, deleted, purge, dry_run).run(index_turn)
            except SessionHeldError as error:
                holds = await name_holds(repository, error.holds)
                reason = f"it has come under {holds}" if holds else LOST
                report.held.append(Skipped.of(deleted.key, reason))
                report.sessions.remove(deleted)
            finally:
                if deleted.erasure:
                    hidden[deleted.key] = started
            meter.advance()

        async def delete_all(own: list[Deleted]) -> None:
            width = _at_once(len(own), repository.runtime.limits)
            await each(partial(delete, asyncio.Lock()), own, width=width)

        await each(delete_all, projects.values(), width=8)
        if whole_tenant and not dry_run:
            report.sessions = [
                it
                for it in report.sessions
                if it.state != "absent"
                or it.objects
                or it.purged
                or it.retained
                or it.key in stopped
            ]
            report.skipped = await _still_live(repository, lost)

    try:
        await operate(store, job, writes=not dry_run)
    finally:
        if hidden:
            await discard_queued(store, lambda key: hidden.get(key) or hidden.get(key.tenant, 0))
            await discard_abandoned(store, lambda key: key in hidden or key.tenant in hidden)
    return report


def _at_once(sessions: int, limits: Limits) -> int:
    """Deletes that overlap share a write of their project's index, which costs all of its rows.
    So the more there are to do, the more overlap, and the writes stay few."""
    return max(limits.deletes_at_once, math.ceil(sessions / limits.delete_rounds))


def _check_selection(narrowed: bool, project: ProjectName | None, whole_project: bool) -> None:
    """A list of ids that has come out empty must not mean every session."""
    if whole_project and (narrowed or project is None):
        raise InvalidInputError("--whole-project takes --project, and no ids or dates.")
    if not (narrowed or whole_project):
        raise InvalidInputError(
            "No session is selected. Give ids, --since or --until, --project with "
            "--whole-project, or --tenant with --all."
        )


async def _refuse_held_tenant(repository: Repository, tenant: str) -> None:
    in_force = (await repository.settings(max_age=0)).holds
    if holds := tuple(it for it in in_force if tenant_digest(tenant) in in_force[it]):
        raise SessionHeldError(
            f"Nothing was deleted: the tenant is under {await name_holds(repository, holds)}.",
            holds,
        )


async def _record_tenant(repository: Repository, tenant: str) -> Literal["record", "none"]:
    """Before the last look for sessions. After it, a queued first batch could land in between."""
    time = repository.stamp() or await repository.now()
    try:
        await repository.erasures.write({tenant_erasure_name(tenant): time})
    except ConfigurationError:
        return "none"
    return "record"


async def _first_turns(repository: Repository, going: Sequence[Named]) -> list[Named]:
    """The sessions that are checked out, and have stored nothing yet."""
    others = set(await repository.leased()) - {it.key for it in going}
    named = await name_all(repository, await repository.checked_out(others))
    return [it for it in named if it.state != "live"]


async def _still_live(repository: Repository, lost: Sequence[Skipped]) -> list[Skipped]:
    spared = {(it.project, it.session) for it in lost}
    keys = [it for it in await select(repository) if (it.project, it.session) not in spared]
    named, _ = await _spare_held(repository, await name_all(repository, keys))
    reason = "it has been begun since the tenant's sessions were named"
    return [Skipped.of(it.key, reason) for it in named if it.state == "live"]


async def _spare_held(
    repository: Repository, named: Sequence[Named]
) -> tuple[list[Named], list[Skipped]]:
    settings, free, held = await repository.settings(max_age=0), [], []
    for it in named:
        if not (holds := settings.holds_on(it.key)):
            free.append(it)
        else:
            held.append(Skipped.of(it.key, f"it is under {await name_holds(repository, holds)}"))
    return free, held


def _as_confirmed(named: list[Named], plan: Deletions) -> tuple[list[Named], list[Skipped]]:
    now, chosen, skipped = {it.key: it for it in named}, [], []
    for planned in plan.sessions:
        found = now.get(key := planned.key)
        if found is None:
            skipped.append(Skipped.of(key, "it no longer fits the selection"))
        elif found.state == "live" != planned.state:
            skipped.append(Skipped.of(key, "it has been begun again since it was named"))
        else:
            chosen.append(found)
    return chosen, skipped
