"""Removing idle sessions whole, and last of all the markers that deleted ones leave.

A session goes in steps: it is named, it is ended, it leaves the index, its content is removed, and
a day later its markers are. A run that stops anywhere leaves it whole or absent, and the next run
carries on.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

from fsstore.archive.find import ProjectName, When, check_ids, find_projects, select
from fsstore.archive.holds.lost import spare_lost
from fsstore.archive.naming import Announce, Named, Skipped, by_key, date_of, name, name_holds
from fsstore.archive.progress import Meter, Progress
from fsstore.archive.projects import of_directory
from fsstore.errors import InvalidInputError, UnsupportedError
from fsstore.formats.names import Key, Project
from fsstore.store import (
    FsSessionStore,
    Remains,
    Repository,
    Session,
    SessionView,
    is_over,
    operate,
    state_of,
    traced,
)
from fsstore.timing import SHORTEST_IDLE


class Kept(NamedTuple):
    """What a delete has hidden and could not remove. A prune after `until` removes it."""

    session: Named
    until: datetime


class RetainedSession(NamedTuple):
    """A session that is hidden, and stays in storage."""

    session: Named
    lock: str | None = None
    """What keeps it, in the provider's words. `None` if storage has refused for another cause."""
    until: datetime | None = None
    held: bool = False


@dataclass(slots=True)
class Pruned:
    """What a prune did or, in a dry run, would do."""

    sessions: list[Named] = field(default_factory=list)
    """Those that were expired or idle."""
    deleted: list[Named] = field(default_factory=list)
    """Content that earlier deletes had left."""
    leftovers: int = 0
    """The number of sessions in `deleted`."""
    kept: list[Kept] = field(default_factory=list)
    retained: list[RetainedSession] = field(default_factory=list)
    """Those of `sessions` and `deleted` that are not gone."""
    versioned: bool | None = False
    """Whether the bucket keeps old versions of what was removed. `None` if it does not tell."""
    markers: int = 0
    """Deletion markers and tombstones."""
    skipped: list[Skipped] = field(default_factory=list)
    held: list[Skipped] = field(default_factory=list)
    """Those that would be due, but for a hold."""
    refused: dict[str, str] = field(default_factory=dict)
    """Each object that storage kept, and why."""


@traced
async def prune(
    store: FsSessionStore,
    sessions: Sequence[str] = (),
    *,
    idle: timedelta | None = None,
    project: ProjectName | None = None,
    since: When | None = None,
    until: When | None = None,
    dry_run: bool = False,
    confirmed: Pruned | None = None,
    announce: Announce | None = None,
    progress: Progress | None = None,
) -> Pruned:
    """Remove the sessions that are past the declared TTL, or unwritten for longer than `idle`.

    A selection only narrows that. Given a dry run's report as `confirmed`, it destroys nothing
    else. A session that is written to meanwhile is kept whole, and so is one too damaged to date.
    """
    seconds, names = None if idle is None else seconds_of(idle), check_ids(sessions)

    async def job(repository: Repository) -> Pruned:
        narrowed = names or since is not None or until is not None
        return await prune_repository(
            repository,
            seconds,
            project=project,
            keys=await select(repository, names, project, since=since, until=until)
            if narrowed
            else None,
            by_name=bool(names),
            dry_run=dry_run,
            confirmed=confirmed,
            announce=announce,
            progress=progress,
        )

    return await operate(store, job, writes=not dry_run)


async def prune_repository(
    repository: Repository,
    idle: float | None = None,
    *,
    project: ProjectName | None = None,
    keys: Sequence[Key] | None = None,
    by_name: bool = False,
    dry_run: bool = False,
    confirmed: Pruned | None = None,
    announce: Announce | None = None,
    progress: Progress | None = None,
) -> Pruned:
    if idle is not None and idle < SHORTEST_IDLE:
        raise InvalidInputError(
            "A session that has been idle for under a day may be in use. Give 1d or more, or "
            "delete sessions by name with `fsstore rm`."
        )
    await repository.settings(max_age=0)
    projects: dict[Project, list[Key]] = {}
    by_project = keys is None
    if keys is None:
        projects = {found: [] for found in await find_projects(repository, project)}
        if keys := await repository.catalog.keys(projects):
            projects = projects if project is None else {}
            keys = await of_directory(repository, keys, project)
    for key in keys:
        projects.setdefault(Project.of(key), []).append(key)
    examined = set(keys)
    keys, lost = await spare_lost(repository, keys, project, by_name=by_name)
    run = _Run(repository, idle, dry_run, confirmed, announce, Meter(progress, 2 * len(keys)))
    run.report.skipped, free = lost, set(keys)
    for found, own in projects.items():
        if own:
            await run.prune_project(found, [it for it in own if it in free])
        elif not dry_run:
            run.report.refused |= await repository.catalog.drop_index(found)

    def needs_lease(key: Key) -> bool:
        """A checkout that stored nothing leaves a lease of no session, maybe of no project."""
        if key in examined:
            return key not in run.ended
        return not (by_project and (project is None or Project.of(key) in projects))

    if not dry_run:
        run.report.refused |= await repository.prune_leases(needs_lease)
    return await run.finish()


def seconds_of(idle: timedelta) -> float:
    if not isinstance(idle, timedelta):
        raise InvalidInputError("idle is a datetime.timedelta, such as timedelta(days=90).")
    return idle.total_seconds()


class _Work(NamedTuple):
    """What is to be removed of one session."""

    as_of: float
    named: Sequence[Named] = ()
    retired: str = ""


class _Run:
    def __init__(
        self,
        repository: Repository,
        idle: float | None,
        dry_run: bool,
        confirmed: Pruned | None,
        announce: Announce | None,
        meter: Meter,
    ) -> None:
        self.report = Pruned()
        self.ended = set[Key]()
        """The sessions that were found absent, or have been made so."""
        self._repository = repository
        self._idle = idle
        self._dry_run = dry_run
        self._confirmed = (
            set(map(_identity, confirmed.sessions + confirmed.deleted)) if confirmed else None
        )
        self._announce = announce
        self._meter = meter

    async def prune_project(self, project: Project, keys: Sequence[Key]) -> None:
        work: dict[Key, _Work] = {}

        async def examine(session: Session) -> None:
            try:
                if found := await self._examine(session):
                    work[session.key] = found
            except UnsupportedError as error:
                self._skip(session.key, str(error))

        await self._repository.walk(keys, examine, width=16, on_done=self._meter.advance)
        self._meter.advance(len(keys) - len(work))
        if work and not self._dry_run:
            # A live session among them only costs the next listing one more request.
            await self._repository.catalog.unlist(project, {key.session for key in work})
        await self._repository.walk(
            work, lambda it: self._remove(it, work[it.key]), width=16, on_done=self._meter.advance
        )

    async def finish(self) -> Pruned:
        report = self.report
        report.sessions.sort(key=by_key)
        report.deleted.sort(key=by_key)
        report.kept.sort(key=lambda it: by_key(it.session))
        report.retained.sort(key=lambda it: by_key(it.session))
        report.skipped.sort()
        report.held.sort()
        report.leftovers = len({it.key for it in report.deleted})
        if report.sessions or report.deleted:
            report.versioned = (await self._repository.retention.protection()).versioned
        return report

    async def _examine(self, session: Session) -> _Work | None:
        """Name what is to go, and end the session if it is idle."""
        main, now = await session.read_main(), await self._repository.now()
        key, head = session.key, main.head
        head.check_writable()
        state = await session.state(head)
        if holds := await session.holds(head):
            expired = is_over(state_of(head, await self._repository.horizon()))
            if expired or (head.started and self._is_idle(head.active, now)):
                reason = f"it is under {await name_holds(self._repository, holds)}"
                self.report.held.append(Skipped.of(key, reason))
            return None
        over = is_over(state)
        if main.faults and not over:
            self._skip(key, f"its last write is unknown, as {main.faults[0]}")
            return None
        if over or (head.started and self._is_idle(head.active, now)):
            return await self._retire(session, session.view_of(main, state), now)
        if not head.started:
            self.ended.add(key)

        remains, markers, summary = await session.leftovers(main, now)
        if remains and not (head.started or head.life):
            # Nothing says that these were deleted, so they go only by their own age.
            alone = head._replace(next=1, active=max(it.written for it in remains))
            if await session.state(alone) == "live" and not self._is_idle(alone.active, now):
                self._skip(key, "it has subagent logs or files, but no main log")
                return None
        due = await self._name_remains(session, remains)
        if not self._may_destroy(due):
            return None
        self.report.deleted += due
        if summary and not self._dry_run:
            await session.mend_summary(main)
        self.report.markers += markers if self._dry_run else 0
        return _Work(now, due) if due or summary or markers else None

    async def _retire(self, session: Session, view: SessionView, now: float) -> _Work | None:
        main, named = view.main, await name(session, view)
        remains = (await session.leftovers(main, now)).remains if main.head.life else []
        # Its own children go with it, but an earlier life has a name and a time of its own.
        due = await self._name_remains(session, [it for it in remains if not it.subpath])
        if not self._may_destroy([named, *due]):
            return None
        if not (self._dry_run or await session.retire(main.head)):
            return None
        self.ended.add(session.key)
        self.report.sessions.append(named)
        self.report.deleted += due
        return _Work(now, [named, *due], main.head.folder)

    async def _name_remains(self, session: Session, remains: Sequence[Remains]) -> list[Named]:
        """Report those that are kept, and return the rest."""
        due = []
        for subpath, main, written, kept_until in remains:
            named = await name(session, session.view_of(main, "deleted") if main else None)
            named = named._replace(state="deleted", subpath=subpath)
            if subpath or not main:
                named = named._replace(written=date_of(written) if written else None)
            if kept_until:
                self.report.kept.append(Kept(named, date_of(kept_until)))
            else:
                due.append(named)
        return due

    def _may_destroy(self, named: Sequence[Named]) -> bool:
        if self._confirmed is not None and not self._confirmed.issuperset(map(_identity, named)):
            return False  # it has become due since, and is the next run's
        if self._announce and not self._dry_run:
            for one in named:
                self._announce(one)
        return True

    async def _remove(self, session: Session, work: _Work) -> None:
        refused: dict[str, str] = {}
        if not self._dry_run:
            markers, refused = await session.tidy(work.as_of, work.retired)
            self.report.markers += markers
            self.report.refused |= refused
        if work.named:
            lock = await self._repository.retention.lock_on(session.key, refused=bool(refused))
            if lock or refused:
                self.report.retained += (RetainedSession(it, *lock or ()) for it in work.named)

    def _is_idle(self, written: float, now: float) -> bool:
        return self._idle is not None and now - written > self._idle

    def _skip(self, key: Key, reason: str) -> None:
        self.report.skipped.append(Skipped.of(key, reason))


def _identity(named: Named) -> tuple[object, ...]:
    return *by_key(named), named.written
