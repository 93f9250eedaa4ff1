"""Mending one session: first its objects, then what is derived, and last of all its losses.

No object is replaced or removed before its bytes have been set aside in the session's folder.
A run that stops anywhere leaves the session no worse, and the next run carries on.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from hashlib import sha256

from fsstore.archive.find import Period, ProjectName, When, dated
from fsstore.archive.integrity.audit import Audit, key_of
from fsstore.archive.integrity.chain import Copy, merge
from fsstore.archive.integrity.evidence import segments_in
from fsstore.archive.integrity.examiner import Examiner, fingerprint_of
from fsstore.archive.integrity.flaws import Flaw, Remedy
from fsstore.archive.integrity.merging import merge_life
from fsstore.archive.integrity.relink import relink
from fsstore.archive.manifest import Manifest, listed_logs
from fsstore.backends.storage import Storage
from fsstore.backends.versions import Version
from fsstore.errors import ConfigurationError, InvalidInputError, UnavailableError, UnsupportedError
from fsstore.formats.jsonl import freeze
from fsstore.formats.names import ASIDE, Key, Project, folder_of, log_of, segment_name
from fsstore.formats.segment import Segment
from fsstore.log.contents import Depth
from fsstore.log.gc import remove, write_marker
from fsstore.log.listing import is_deleted
from fsstore.log.reader import read
from fsstore.runtime import each, together
from fsstore.store import (
    Control,
    FsSessionStore,
    LifeEndedError,
    Repository,
    Session,
    SessionListing,
    operate,
    traced,
)
from fsstore.store.raw import context_of, summary_of


@dataclass(slots=True)
class Repaired:
    """What a repair did or, in a dry run, would do."""

    project: str
    session: str
    mended: list[Flaw] = field(default_factory=list)
    losses: list[Flaw] = field(default_factory=list)
    """What nothing in storage can bring back. Pass them as `accept` to go on without them."""
    accepted: list[Flaw] = field(default_factory=list)
    left: list[Flaw] = field(default_factory=list)
    """Damage that a person must see to."""
    relinked: int = 0
    """The places at which the conversation was joined up."""
    set_aside: list[str] = field(default_factory=list)
    refused: dict[str, str] = field(default_factory=dict)
    tenant: str = ""

    @property
    def ok(self) -> bool:
        return not (self.losses or self.left)


@traced
async def repair(
    store: FsSessionStore,
    session: str,
    *,
    project: ProjectName | None = None,
    accept: Collection[Flaw] = (),
    dry_run: bool = False,
) -> Repaired:
    """Mend all of a session that storage can bring back, and report what it cannot.

    To make a session with `losses` load again, call again with those as `accept`: they are recorded
    in its chain for good. If more has been lost meanwhile, nothing is accepted.
    """

    async def job(repository: Repository) -> Repaired:
        if repository.scope is None and accept:  # the same id may be another tenant's too
            repository = repository.within(next(iter(accept)).tenant)
        examiner = Examiner(repository)
        (key,) = await examiner.find([session], project)
        with repository.session(key) as opened:
            return await _Repair(repository, examiner, opened).run(accept, dry_run)

    return await operate(store, job, writes=not dry_run)


@traced
async def repair_sessions(
    store: FsSessionStore,
    sessions: Sequence[str] = (),
    *,
    project: ProjectName | None = None,
    since: When | None = None,
    until: When | None = None,
    dry_run: bool = False,
) -> list[Repaired]:
    """As `repair`, for each session of a selection. Losses are accepted through `repair`."""
    if not (sessions or store.tenant_name) and project is None and since is None and until is None:
        raise InvalidInputError(
            "Name the sessions to repair: by ID, --project, --tenant, --since or --until."
        )

    async def job(repository: Repository) -> list[Repaired]:
        examiner, period = Examiner(repository), await Period.of(repository, since, until)
        reports: dict[Key, Repaired] = {}

        async def visit(session: Session) -> None:
            key = session.key
            try:
                view = await session.view() if period.bounded else None
                if not period.bounded or (view and await dated(session, view) in period):
                    reports[key] = await _Repair(repository, examiner, session).run((), dry_run)
            except UnsupportedError as error:
                flaw = Flaw.of(key, key.folder, str(error), "none", "unsupported")
                reports[key] = Repaired(key.project, key.session, left=[flaw], tenant=key.tenant)

        await repository.walk(await examiner.find(sessions, project), visit, width=8)
        return [reports[key] for key in sorted(reports)]

    return await operate(store, job, writes=not dry_run)


class _Repair:
    def __init__(self, repository: Repository, examiner: Examiner, session: Session) -> None:
        self._catalog = repository.catalog
        self._context, self._logs = context_of(repository), context_of(repository).logs
        self._examiner = examiner
        self._session, self._key = session, session.key
        self._project = Project.of(session.key)
        self._checked = repository.runtime.now()
        self._report = Repaired(session.key.project, session.key.session, tenant=session.key.tenant)

    async def run(self, accept: Collection[Flaw], dry_run: bool) -> Repaired:
        report = self._report
        is_held = (await self._context.settings()).holds_on(self._key)
        twins = await self._session.compare_copies(mend=not dry_run) if is_held else {}
        audit = await self._audit()
        found = audit.flaws
        # While it is unclear which life is the log, any change may be the wrong one.
        stuck = any(it.remedy == "none" and it.name.endswith("/") for it in found)
        if not (dry_run or stuck):
            try:
                async with self._session.copying():
                    audit = await self._mend_unless_deleted(audit, accept)
            except LifeEndedError:
                raise self._changed(self._key.folder) from None
        for flaw in audit.flaws:
            if _is_loss(flaw) and not stuck:
                report.losses.append(flaw)
            elif flaw.is_failure and (flaw.remedy == "none" or stuck or not dry_run):
                report.left.append(flaw)
        unsolved = () if dry_run else audit.flaws
        mendable = (
            it for it in found if it.remedy not in ("accept", "import", "none") and not stuck
        )
        report.mended = [flaw for flaw in mendable if flaw not in unsolved]
        report.mended += (Flaw.of(self._key, *it, "restore") for it in twins.items())
        return report

    async def _audit(self) -> Audit:
        self._checked = self._context.runtime.now()
        audit = await self._examiner.audit(self._session)
        summary = audit.evidence.summary
        seen = {self._key.session: fingerprint_of(summary)} if summary else {}
        audit.flaws += await self._examiner.audit_index(self._project, seen)
        return audit

    async def _mend_unless_deleted(self, audit: Audit, accept: Collection[Flaw]) -> Audit:
        for chain in audit.live.values():
            if chain.head:
                chain.head.features.check_writable(chain.head.log)
        try:
            return await self._mend(audit, accept)
        finally:
            live = list(audit.live) if audit.flaws else []
            if any(await together(*(is_deleted(self._logs, folder) for folder in live))):
                raise LifeEndedError(f"{self._key.folder} was deleted during its repair.")

    async def _mend(self, audit: Audit, accept: Collection[Flaw]) -> Audit:
        """Returns the audit of what has come of it."""
        if changed := any(_wanting(audit, "restore", "discard", "mark")):
            await self._mend_objects(audit)
            audit = await self._audit()
        if shadowed := list(_wanting(audit, "merge")):
            for flaw in shadowed:
                await merge_life(self._context, self._session, key_of(flaw.name), flaw.name)
            await self._session.flush_summary()
            audit = await self._audit()
        losses = list(filter(_is_loss, audit.flaws))
        rebuilds = {flaw.name: flaw for flaw in _wanting(audit, "rebuild")}
        # A sidecar that records a loss stays until that is accepted.
        if (summary := rebuilds.pop(self._key.sidecar, None)) or (
            changed and audit.main and not losses
        ):
            await self._rebuild_sidecar(audit, keep=summary is not None and summary.is_failure)
        if rebuilds:
            await self._catalog.unlist(self._project, [self._key.session])
            await self._catalog.list(self._project)
        if set(losses) <= set(accept) and not self._report.refused:
            await self._record(audit, losses)
        report = self._report
        wrote = summary or rebuilds or report.accepted or report.relinked or changed
        return await self._audit() if wrote else audit

    # Objects

    async def _mend_objects(self, audit: Audit) -> None:
        listed = {p.name: p.version for life in audit.evidence.lives for p in life.objects}
        moved = {
            flaw.name: await self._set_aside(self._logs, flaw.name, _home(audit, flaw.name))
            for flaw in _wanting(audit, "restore", "discard", "mark")
        }
        holders: dict[tuple[str, Version | None], list[Copy]] = {}
        for flaw in _wanting(audit, "restore"):
            chain = audit.live[folder_of(flaw.name)]
            for copy in map(chain.segments.__getitem__, range(flaw.first, flaw.last + 1)):
                # Of two objects that were swapped, the second is overwritten before it is read.
                holder = copy.holder if copy.old else moved.get(copy.holder) or copy.holder
                holders.setdefault((holder, copy.old), []).append(copy)

        await each(lambda it: self._restore(*it, holders[it], listed), holders, width=4)
        for flaw in _wanting(audit, "mark"):
            await write_marker(
                self._logs, folder_of(flaw.name), self._checked, await self._context.now()
            )
        if not self._report.refused:  # else a pack that is bad in part may still be needed
            needless = [flaw.name for flaw in _wanting(audit, "discard")]
            self._report.refused |= await remove(self._logs, needless, self._checked)

    async def _restore(
        self, holder: str, old: Version | None, copies: Sequence[Copy], listed: dict[str, str]
    ) -> None:
        data = await self._examiner.collector.read(holder, old)
        wanted = {copy.digest for copy in copies}
        segments = [segment for segment in segments_in(data) if segment.digest in wanted]
        if len(segments) < len(wanted):
            raise self._changed(holder)

        async def write(segment: Segment) -> None:
            name = segment_name(segment.header.log, segment.header.number)
            try:
                if not await self._logs.put(name, segment.data, listed.get(name)):
                    blob = await self._logs.get(name)
                    if not (blob and blob.data == segment.data):
                        self._report.refused[name] = "another writer came first"
            except ConfigurationError as error:
                self._report.refused[name] = str(error)

        await each(write, segments, width=16)

    async def _set_aside(self, storage: Storage, name: str, home: str) -> str | None:
        """Copy an object to where no reader looks. It goes when the life `home` is deleted."""
        if (blob := await storage.get(name)) is None:
            return None
        aside = f"{home}{ASIDE}{sha256(blob.data).hexdigest()[:32]}"
        await self._logs.put(aside, blob.data)  # a conflict is with the same bytes
        self._report.set_aside.append(aside)
        return aside

    # What is derived

    async def _rebuild_sidecar(self, audit: Audit, *, keep: bool) -> None:
        life, summary = audit.homes[self._key.log()], summary_of(self._session)
        if audit.main is None:
            await summary.fetch()
            await summary.write_tombstone(life.number, audit.birth)
            await self._catalog.unlist(self._project, [self._key.session])
            return
        if keep:  # it may be the only trace of a history that was replaced
            await self._set_aside(self._context.mutable, self._key.sidecar, life.folder)
        # Read with no checkpoint, or the old sidecar would have a say in the new one.
        await summary.rebuild((await read(self._logs, life.log, Depth.HEAD)).snapshot(self._logs))

    # Losses

    async def _record(self, audit: Audit, losses: Sequence[Flaw]) -> None:
        """Accept the losses, and relink each log that has any, new or old."""
        for folder in sorted(audit.live, key=lambda it: key_of(it).subpath):  # the main log first
            chain = audit.live[folder]
            new = [it for it in losses if it.remedy == "accept" and folder_of(it.name) == folder]
            new += (it for it in losses if it.remedy == "import" and chain is audit.main)
            if new or (chain.head and chain.head.lost):
                await self._note(audit, folder, new)
                self._report.accepted += new

    async def _note(self, audit: Audit, folder: str, losses: Sequence[Flaw]) -> None:
        key, chain = key_of(folder), audit.live[folder]
        log = await self._session.read(key)
        if log and log.head.folder == folder:
            entries, edits = await relink(log)
            if not (losses or edits):
                return
            lost = [(flaw.first, flaw.last) for flaw in losses if flaw.remedy == "accept"]
            manifest = Manifest.of(audit.source if chain is audit.main else None)
            if any(flaw.remedy == "import" for flaw in losses):
                listing = SessionListing(audit.evidence.lives, self._checked)
                manifest = Manifest(lost=True, lost_at_source=manifest.lost_at_source).plus(
                    listed_logs(listing, chain.birth)
                )
            record = Control(
                log.head,
                lost=merge([*lost, *log.head.lost]),
                batch=freeze(entries),
                edits=tuple(edits),
                birth=chain.birth,
                time=audit.active,
                # With no stamp, or an import would find nothing to add.
                source={"repaired": True, **manifest.fields},
            )
            if (await self._session.append(key, record)).done:
                self._report.relinked += len({edit.entry for edit in edits})
                await self._session.flush_summary()
                return
        raise self._changed(folder)

    def _changed(self, name: str) -> UnavailableError:
        return UnavailableError(f"{self._logs.locate(name)} has just changed. Repair again.")


def _is_loss(flaw: Flaw) -> bool:
    return flaw.is_failure and flaw.remedy in ("accept", "import")


def _wanting(audit: Audit, *remedies: Remedy) -> Iterator[Flaw]:
    return (flaw for flaw in audit.flaws if flaw.remedy in remedies)


def _home(audit: Audit, name: str) -> str:
    """The life that counts in an object's log: a copy in any other might pass for a new life."""
    life = audit.homes.get(log_of(folder_of(name)))
    return life.folder if life else folder_of(name)
