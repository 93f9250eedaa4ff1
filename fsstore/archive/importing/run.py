"""Importing sessions side by side. One that is at fault never stops the rest."""

import asyncio
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from fsstore.archive.find import Period, ProjectName, When, check_ids, select
from fsstore.archive.importing.choice import EXCLUDED, Directories, Exclusions, choose
from fsstore.archive.importing.clock import HostClock
from fsstore.archive.importing.copy import CopiedSession
from fsstore.archive.importing.copying import SessionCopy
from fsstore.archive.importing.destination import Mode
from fsstore.archive.importing.discovery import Finder, default_folder
from fsstore.archive.importing.duplicates import Duplicates
from fsstore.archive.importing.erasures import Carrier
from fsstore.archive.importing.history import History
from fsstore.archive.importing.holds import Continued, carry_holds
from fsstore.archive.importing.local import LocalSession
from fsstore.archive.importing.origin import Incoming
from fsstore.archive.importing.parts import find_parted
from fsstore.archive.importing.peek import first_text
from fsstore.archive.importing.report import ImportReport, Result
from fsstore.archive.importing.session import Run, SessionImport
from fsstore.archive.importing.tenants import Tenantless, Tenants
from fsstore.archive.lanes import Lanes
from fsstore.archive.layout import Agent
from fsstore.archive.notice import Notice
from fsstore.archive.progress import Meter, Progress
from fsstore.archive.projects import check_project, directories
from fsstore.archive.root import check_start
from fsstore.errors import InvalidInputError
from fsstore.formats.features import TENANTS
from fsstore.formats.names import Key, Project
from fsstore.formats.tenants import of_tenant
from fsstore.runtime import each
from fsstore.store import FsSessionStore, MovedError, Repository, Session, operate, traced

Paths = Iterable[str | os.PathLike[str]]


@traced
async def import_paths(
    store: FsSessionStore,
    paths: Paths = (),
    *,
    agent: Agent = "claude",
    sessions: Sequence[str] = (),
    project: ProjectName | None = None,
    since: When | None = None,
    until: When | None = None,
    exclude: Paths = (),
    force: bool = False,
    revise: bool = False,
    dry_run: bool = False,
    progress: Progress | None = None,
) -> ImportReport:
    """Archive config folders, projects folders, projects or transcripts: by default the agent's.

    `force` merges also what seems unchanged, and takes erased and expired sessions. `revise` lets
    a changed entry or tool result take the place of the archived one.
    """
    given = [os.fspath(it) for it in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    mode = Mode(force, revise, dry_run)
    job = _Job(sessions, project, since, until, Exclusions(exclude), mode, progress)

    def find(finder: Finder) -> list[LocalSession]:
        found = []
        for path in given or [default_folder(agent)]:
            found += (local := finder.find(path))
            if given and not local:
                raise InvalidInputError(
                    f"{path} holds no sessions. Give the agent's folder, such as ~/.{agent}, "
                    "a folder under its projects/, or a transcript. Name a store to copy by its "
                    "URL, as in file:///path."
                )
        return found

    async def run(repository: Repository) -> ImportReport:
        report, tenant = ImportReport(), repository.scope or ""
        await check_start(repository, strict=bool(tenant))
        finder = Finder(report, await _host_clock(repository), tenant)
        return await job.run(repository, await asyncio.to_thread(find, finder), report)

    return await operate(store, run, writes=not dry_run)


@traced
async def import_store(
    store: FsSessionStore,
    source: FsSessionStore,
    *,
    sessions: Sequence[str] = (),
    project: ProjectName | None = None,
    since: When | None = None,
    until: When | None = None,
    exclude: Paths = (),
    force: bool = False,
    revise: bool = False,
    keep_erased: bool = False,
    dry_run: bool = False,
    progress: Progress | None = None,
) -> ImportReport:
    """Copy the live sessions under another root, which is only read, and follow its erasures.

    It may be an fsstore, or in the layout of the SDK's S3 example. Giving `store` itself as the
    source migrates the latter in place. With `keep_erased`, the copy loses nothing.

    Each session keeps its tenant, unless `store` is a tenant's view. That takes the sessions of
    a `source` that is a view too or has no tenants, and from any other only its own tenant's.
    """
    mode = Mode(force, revise, dry_run)
    job = _Job(sessions, project, since, until, Exclusions(exclude), mode, progress)

    async def run(repository: Repository, origin: Repository) -> ImportReport:
        report = ImportReport()
        repository, origin = await _pair(repository, origin)
        await origin.settings(max_age=0)  # its holds
        keys = [] if source == store else await select(origin)
        has_tenants = bool(repository.scope) or any(it.tenant for it in keys)
        await check_start(repository, strict=has_tenants)
        parted = []
        if source == store or not (keys or origin.scope):
            clock = await _host_clock(origin)
            parted = await find_parted(origin.foreign, clock, repository.scope or "")
        if parted:
            return await job.run(repository, parted, report)
        if source == store:
            raise InvalidInputError(
                f"{source.url} is the store itself, and holds nothing to migrate. To copy it, "
                "give another as --store."
            )
        records = await origin.erasures.listed()
        if not (keys or records):
            raise InvalidInputError(
                f"{source.url} holds no sessions{of_tenant(origin.scope or '')} to copy. Give the "
                "root of another fsstore, or the prefix that the SDK's S3 example was given."
            )
        carrier = None if keep_erased else Carrier(repository, origin, records, report, dry_run)
        if carrier:
            keys += await carrier.gone(set(keys))
        await _compare_ttls(repository, origin, report, follows=not keep_erased)
        scope = repository.scope
        copied = [
            CopiedSession(origin, key, records, key.tenant if scope is None else scope)
            for key in keys
        ]
        return await job.run(repository, copied, report, carrier)

    return await operate(
        source, lambda origin: operate(store, partial(run, origin=origin), writes=not dry_run)
    )


@dataclass
class _Job:
    sessions: Sequence[str]
    project: ProjectName | None
    since: When | None
    until: When | None
    exclusions: Exclusions
    mode: Mode
    progress: Progress | None

    async def run(
        self,
        repository: Repository,
        found: Sequence[Incoming],
        report: ImportReport,
        carrier: Carrier | None = None,
    ) -> ImportReport:
        period = await Period.of(repository, self.since, self.until)
        if self.project is not None or self.exclusions.patterns:
            self.exclusions.directories = await _directories(found)
        by_key = self._chosen(found, report)
        meter = Meter(self.progress, sum(it.size for same in by_key.values() for it in same))
        lanes, duplicates, runs = Lanes(), Duplicates(), dict[str, Run]()
        by_tenant: dict[str, list[Key]] = {}
        for key in by_key:
            by_tenant.setdefault(key.tenant, []).append(key)

        has_tenants = by_key and (await repository.settings()).features.has(TENANTS)
        tenants = Tenants(repository) if repository.scope is None and has_tenants else None
        continued = Continued(repository, dry_run=self.mode.dry_run)
        by_id: dict[str, dict[str, Incoming]] = {}
        for it in found:
            by_id.setdefault(it.key.tenant, {})[it.key.session] = it

        async def prepare(tenant: str) -> None:
            """One tenant's session is no copy of another's, and is not bound by its erasure."""
            own = repository.within(tenant)
            history = History(own, by_tenant[tenant])
            await history.list_projects(set(map(Project.of, by_tenant[tenant])))
            across = Tenantless(own) if tenant else tenants
            shared = report, meter, lanes, duplicates, bool(self.sessions), across, by_id[tenant]
            runs[tenant] = Run(own, self.mode, self.exclusions, history, *shared, continued)

        await each(prepare, by_tenant, width=16)

        async def import_at_home(incoming: Incoming, home: str) -> Result | None:
            """The agent moves a session's files to a worktree's folder, and the store does not."""
            assert isinstance(incoming, LocalSession)
            incoming.key = incoming.key._replace(project=home)
            if self.exclusions.cover(incoming.key):
                report.pass_over(incoming.name, EXCLUDED)
                return None
            run = runs[incoming.key.tenant]
            await run.history.list_projects({Project.of(incoming.key)})
            with repository.session(incoming.key) as session:
                try:
                    return await SessionImport(run, session, incoming, period).carry_out()
                except MovedError as error:
                    report.notify(Notice.failure(incoming.name, error))
                    return "failed"

        async def visit(session: Session) -> None:
            results = set()
            for incoming in by_key[session.key]:  # copies of one session go in turn
                run = runs[session.key.tenant]
                job = (  # what a copy has read is freed with its job
                    SessionCopy(run, session, replace(incoming), period, carrier=carrier)
                    if isinstance(incoming, CopiedSession)
                    else SessionImport(run, session, incoming, period)
                )
                try:
                    result = await job.carry_out()
                except MovedError as moved:
                    result = await import_at_home(incoming, moved.home)
                results.add(result)
            report.count(results)

        await repository.walk(list(by_key), visit)
        if copied := [it for it, *_ in by_key.values() if isinstance(it, CopiedSession)]:
            whole, dry_run = not self.sessions and self.project is None, self.mode.dry_run
            await carry_holds(repository, copied, report, whole_tenants=whole, dry_run=dry_run)
        await continued.hold(report)
        await duplicates.name(repository, report, dry_run=self.mode.dry_run)
        if carrier:
            await carrier.carry_records()
        if not self.mode.dry_run:
            await each(_update_indexes, runs.values(), width=16)
        for pattern in self.exclusions.unused:
            report.notify(Notice("ignored", pattern, "This pattern excluded nothing."))
        report.notices = sorted(set(report.notices))
        report.passed_over = sorted(set(report.passed_over))
        return report

    def _chosen(self, found: Sequence[Incoming], report: ImportReport) -> dict[Key, list[Incoming]]:
        project = None if self.project is None else check_project(self.project)
        keys = choose(
            {it.key for it in found}, check_ids(self.sessions), project, self.exclusions.directories
        )
        by_key: dict[Key, list[Incoming]] = {}
        for it in {it.name: it for it in found if it.key in keys}.values():
            path = Path(it.name) if isinstance(it, LocalSession) else None
            if self.exclusions.cover(it.key, path=path):
                report.pass_over(it.name, EXCLUDED)
            else:
                by_key.setdefault(it.key, []).append(it)
        return by_key


async def _update_indexes(run: Run) -> None:
    """So that the next listing is as fast as later ones. None would index a smaller project."""
    sizes, least = run.history.sizes(), run.repository.runtime.limits.index_rewrite_at
    projects = sorted(it for it in run.changed if sizes[it] >= least)
    await each(run.repository.catalog.update, projects, width=16)


async def _pair(copy: Repository, origin: Repository) -> tuple[Repository, Repository]:
    """Both whole, or one tenant of each. Two tenants' sessions never come under one."""
    if origin.scope is not None:
        return copy.within(origin.scope) if copy.scope is None else copy, origin
    if copy.scope is None:
        return copy, origin
    has_tenants = (await origin.settings(max_age=0)).features.has(TENANTS)
    return copy, origin.within(copy.scope if has_tenants else "")


async def _directories(found: Sequence[Incoming]) -> Directories:
    if copied := [it for it in found if isinstance(it, CopiedSession)]:
        known = await directories(copied[0].repository, [it.original for it in copied])
        return {it.key: known.get(it.original) for it in copied}
    local = [it for it in found if isinstance(it, LocalSession)]
    return await asyncio.to_thread(
        lambda: {it.key: first_text(it.transcript, "cwd") for it in local}
    )


async def _host_clock(repository: Repository) -> HostClock:
    await repository.horizon()  # the settings are needed anyway, and their reply tells the time
    return HostClock(repository.runtime.wall, repository.clock_error())


async def _compare_ttls(
    repository: Repository, origin: Repository, report: ImportReport, *, follows: bool
) -> None:
    theirs, ours = await origin.settings(), await repository.settings()
    if theirs.ttl_days and not (ours.ttl_days and ours.ttl_days <= theirs.ttl_days):
        fate = (
            "A copy stays until a run finds that `prune` has removed its original, and is then "
            "erased, unless you give --keep-erased."
            if follows
            else "Their copies will outlast them."
        )
        message = (
            f"Its sessions expire after {theirs.ttl_days:,} idle days. {fate} "
            "`fsstore lifecycle apply` gives this store the same TTL."
        )
        report.notify(Notice("ignored", origin.url, message))
