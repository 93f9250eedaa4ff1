"""Checking every object of a store against the rest, and against saved heads."""

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from fsstore.archive.find import (
    Period,
    ProjectName,
    When,
    ambiguous,
    check_ids,
    dated,
    find_projects,
)
from fsstore.archive.integrity.audit import Audit
from fsstore.archive.integrity.examiner import Examiner, Fingerprint, fingerprint_of, matching
from fsstore.archive.integrity.flaws import Flaw
from fsstore.archive.integrity.heads import (
    Head,
    contradictions,
    heads_of,
    retention_changes,
    weigh_revision,
)
from fsstore.archive.integrity.revised import find_revisions
from fsstore.archive.progress import Meter, Progress
from fsstore.archive.projects import of_directory
from fsstore.errors import DamagedLogError, InvalidInputError, UnsupportedError
from fsstore.formats.holds import UNRECORDED, HoldHistory, day_of
from fsstore.formats.names import HOLDS, Key, Project, copy_name
from fsstore.formats.tenants import covers
from fsstore.runtime import each
from fsstore.store import FsSessionStore, Repository, Session, operate, traced
from fsstore.store.raw import context_of
from fsstore.templates import check_days
from fsstore.timing import LOOK_VALIDITY


@dataclass(slots=True)
class Verification:
    sessions: int = 0
    objects: int = 0
    size: int = 0
    """The bytes that were read and checked."""
    flaws: list[Flaw] = field(default_factory=list)
    heads: list[Head] = field(default_factory=list)
    """For `save_heads`. Those given for sessions that were not checked are carried over."""
    versions_denied: bool = False
    """Storage would not show old versions, so a hidden end of a log may have been missed."""
    forgiven: list[Flaw] = field(default_factory=list)
    """What has changed since the heads in `replacing`, and would pass once these are saved."""
    none_found: bool = False
    """Not even a marker is here of any session whose heads were checked, as under a wrong URL."""

    @property
    def ok(self) -> bool:
        return not any(flaw.is_failure for flaw in self.flaws)


@traced
async def verify(
    store: FsSessionStore,
    sessions: Sequence[str] = (),
    *,
    project: ProjectName | None = None,
    since: When | None = None,
    until: When | None = None,
    against: Iterable[Head] = (),
    replacing: Iterable[Head] = (),
    accept: Sequence[str] = (),
    accept_ttl: int | None = None,
    progress: Progress | None = None,
) -> Verification:
    """Read all that the sessions, or all sessions, have in storage. Nothing is written.

    Damage is reported, not raised. With heads from an earlier run, a log that has since been
    rewritten, revised, shortened or deleted is damaged too, and so is a shorter TTL. `accept` names
    the sessions whose changes were meant, and `accept_ttl` a TTL, in days, that was.
    Heads that the new ones are `replacing` fail nothing, but what contradicts them is reported.
    The store may be in use meanwhile.
    """
    check_days("accept_ttl", accept_ttl)
    saved: dict[Key, list[Head]] = {}
    for head in against:
        saved.setdefault(head.key, []).append(head)
    replaced: dict[Key, list[Head]] = {}
    for head in replacing:
        if head not in saved.get(head.key, ()):
            replaced.setdefault(head.key, []).append(head)
    names, accepted = check_ids(sessions), check_ids(accept)
    if (accepted or accept_ttl) and not saved:
        raise InvalidInputError("Only a change since saved heads can be accepted. Give --against.")

    async def job(repository: Repository) -> Verification:
        run = _Run(
            repository, saved, replaced, accept_ttl, await Period.of(repository, since, until)
        )
        return await run.verify(names, project, accepted, progress)

    return await operate(store, job)


class _Run:
    def __init__(
        self,
        repository: Repository,
        saved: dict[Key, list[Head]],
        replaced: dict[Key, list[Head]],
        accept_ttl: int | None,
        period: Period,
    ) -> None:
        self._repository, self._examiner = repository, Examiner(repository)
        self._saved, self._accept_ttl, self._period = saved, accept_ttl, period
        self._replaced = replaced
        self._report = Verification()
        self._accepted: set[Key] = set()
        self._checked: set[Key] = set()
        self._versioned: set[Key] = set()
        self._traced: set[Key] = set()
        self._history: HoldHistory | None = None
        self._summaries: dict[Project, dict[str, Fingerprint]] = {}
        """By project and session. The index of each of these projects is checked."""

    async def verify(
        self,
        names: Sequence[str],
        project: ProjectName | None,
        accepted: Sequence[str],
        progress: Progress | None,
    ) -> Verification:
        report = self._report
        settings = await context_of(self._repository).settings(max_age=0)
        keys = await self._select(names, project)
        self._accepted = {_the_one(name, keys) for name in accepted}
        if settings.holds and (self._saved or self._replaced):
            with suppress(DamagedLogError):  # which is reported below
                self._history = await self._repository.holds.history()
        meter = Meter(progress, len(keys))
        await self._repository.walk(sorted(keys), self._visit, on_done=meter.advance)
        await each(self._check_index, self._summaries, width=4)

        if not (names or project or self._period.bounded):
            report.flaws += await _unheld_copies(self._repository)
            report.flaws += await _missing_records(self._repository)
        sought = self._checked & self._saved.keys()
        report.none_found = bool(sought) and sought.isdisjoint(self._traced)
        checked = [head for key in self._checked for head in self._heads_of(key)]
        report.flaws += retention_changes(checked, settings.ttl_days)
        replaced = [head for key in self._checked for head in self._replaced.get(key, ())]
        changes = *report.forgiven, *retention_changes(replaced, settings.ttl_days)
        report.forgiven = sorted(it._replace(status="accepted") for it in changes if it.is_failure)
        for saved in self._saved, self._replaced:
            report.heads += (head for key in saved.keys() - self._checked for head in saved[key])
        report.flaws.sort()
        report.heads.sort()
        report.versions_denied = self._examiner.collector.blind
        return report

    async def _select(self, names: Sequence[str], project: ProjectName | None) -> set[Key]:
        scope = self._repository.scope
        saved = {key for key in (*self._saved, *self._replaced) if covers(scope, key.tenant)}
        keys = self._versioned = set(await self._examiner.find(names, project, saved))
        if names:
            return keys
        self._summaries = {found: {} for found in await find_projects(self._repository, project)}
        self._versioned = set()
        for found in [None] if project is None else self._summaries:
            self._versioned |= await self._examiner.versioned_sessions(found)
        named = {found.name for found in self._summaries}
        more = self._versioned | {it for it in saved if project is None or it.project in named}
        return keys | set(await of_directory(self._repository, list(more - keys), project))

    async def _visit(self, session: Session) -> None:
        key = session.key
        try:
            # What is gone has no date, and so is checked whatever the period.
            view = await session.view() if self._period.bounded else None
            if view is None or await dated(session, view) in self._period:
                await self._check(session)
        except UnsupportedError as error:
            self._report.flaws.append(Flaw.of(key, key.folder, str(error), "none", "unsupported"))

    async def _check(self, session: Session) -> None:
        key, report = session.key, self._report
        audit = await self._examiner.audit(session, versioned=key in self._versioned)
        revisions = await find_revisions(session, audit)
        report.sessions += any(life.objects for life in audit.evidence.lives) or bool(audit.main)
        report.objects += audit.evidence.objects
        report.size += audit.evidence.size
        report.flaws += (
            *audit.flaws,
            *(self._changes(audit, revisions) if self._saved else revisions),
        )
        if replaced := self._replaced.get(key):
            report.forgiven += contradictions(audit, replaced, self._held_since(audit))
            report.forgiven += (weigh_revision(audit, it, replaced) for it in revisions)
        if audit.main and (key in self._versioned or len(audit.evidence.lives) > len(audit.live)):
            report.flaws += await _earlier_lives(session)
        if audit.settings.holds_on(key):
            report.flaws += await _unpreserved(session)
            for name, reason in (await session.compare_copies(mend=False)).items():
                report.flaws.append(Flaw.of(key, name, reason, "restore"))
        report.heads += heads_of(audit)
        self._checked.add(key)
        if audit.evidence.lives or audit.evidence.summary or audit.main:
            self._traced.add(key)
        seen = self._summaries.setdefault(Project.of(key), {})
        if audit.evidence.summary:
            seen[key.session] = fingerprint_of(audit.evidence.summary)

    def _changes(self, audit: Audit, revisions: list[Flaw]) -> list[Flaw]:
        """What saved heads say of a session. Only this can be accepted by name, never damage."""
        heads = self._heads_of(audit.key)
        flaws = [*contradictions(audit, heads, self._held_since(audit))]
        flaws += (weigh_revision(audit, revision, heads) for revision in revisions)
        if audit.key in self._accepted:
            return [it._replace(status="accepted") if it.is_failure else it for it in flaws]
        return flaws

    def _held_since(self, audit: Audit) -> float | None:
        """Without a record, the earliest that it can have been."""
        if not (holds := audit.settings.holds_on(audit.key)):
            return None
        recorded = self._history.held_since(audit.key) if self._history else None
        return recorded or min(map(day_of, holds))

    def _heads_of(self, key: Key) -> list[Head]:
        return [head.allowing(self._accept_ttl) for head in self._saved.get(key, ())]

    async def _check_index(self, project: Project) -> None:
        flaws = await self._examiner.audit_index(project, self._summaries[project])
        self._report.flaws += flaws


async def _unheld_copies(repository: Repository) -> list[Flaw]:
    keys, settings = (
        await repository.holds.copied(repository.scope or ""),
        await repository.settings(),
    )
    reason = (
        "No hold covers this copy. If a release was stopped, run it again. If fsstore.json was "
        "lost, run `fsstore root enable holds`, which holds all that has a copy."
    )
    return [
        Flaw.of(key, copy_name(key.folder), reason, "none", "incomplete")
        for key in keys
        if covers(repository.scope, key.tenant) and not settings.holds_on(key)
    ]


async def _missing_records(repository: Repository) -> list[Flaw]:
    try:
        reasons = [UNRECORDED.format(it) for it in await repository.holds.unrecorded()]
    except DamagedLogError as error:
        reasons = [str(error)]
    return [Flaw("", "", HOLDS, it, "none", "incomplete") for it in reasons]


async def _unpreserved(session: Session) -> list[Flaw]:
    if names := set(await session.unpreserved()):
        await asyncio.sleep(2 * LOOK_VALIDITY)  # a running writer is about to copy its turn
        names &= set(await session.unpreserved())
    key, reason = (
        session.key,
        (
            f"It is held, but {len(names):,} of its objects have no copy out of a rule's reach, as "
            "when a writer's role may not make one. Run the same `fsstore hold` again."
        ),
    )
    return [Flaw.of(key, key.folder, reason, "none", "incomplete")] if names else []


async def _earlier_lives(session: Session) -> list[Flaw]:
    flaws, view = [], await session.view()
    for life in await view.earlier() if view else ():
        head = life.main.head
        reason = f"holds an earlier session of this id, which `show --life {head.birth}` reads"
        if life.state == "retained":
            flaws.append(Flaw.of(session.key, head.folder, reason, "none", "noted"))
    return flaws


def _the_one(name: str, keys: set[Key]) -> Key:
    match matching(name, keys):
        case [key]:
            return key
        case []:
            raise InvalidInputError(f"'{name}' cannot be accepted: no such session is checked.")
        case several:
            raise ambiguous(name, sorted(several))
