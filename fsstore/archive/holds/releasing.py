"""A release: record it, let each session stand without its copy, declare it, and drop the copy."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial

from fsstore.archive.find import ProjectName, When, check_ids, select
from fsstore.archive.holds.records import (
    check_selection,
    check_text,
    covered_by,
    let_writers_look,
    who,
    write_record,
)
from fsstore.archive.integrity.purging import Retained, purge_copies
from fsstore.archive.naming import Announce, Named, name_all, name_holds
from fsstore.archive.progress import Meter, Progress
from fsstore.errors import InvalidInputError, UnavailableError
from fsstore.formats.holds import (
    HoldHistory,
    HoldRecord,
    Holds,
    holds_on,
    session_digest,
    tenant_digest,
)
from fsstore.formats.names import Key
from fsstore.formats.tenants import covers
from fsstore.store import (
    FsSessionStore,
    Repository,
    Session,
    is_over,
    operate,
    state_of,
    traced,
)


@dataclass(slots=True)
class Released:
    """What was done or, in a dry run, would be."""

    holds: list[str] = field(default_factory=list)
    """Those that were lifted from the selection."""
    reasons: str = ""
    """The same in words, with why each was placed."""
    sessions: list[Named] = field(default_factory=list)
    """Those that nothing holds any more."""
    expired: list[Named] = field(default_factory=list)
    """Those of them that are past the TTL, and so end at once."""
    still_held: list[Named] = field(default_factory=list)
    """Another hold, or their tenant's, covers these."""
    retained: list[Retained] = field(default_factory=list)
    """Each copy that storage kept, and under which lock."""


@traced
async def release_sessions(
    store: FsSessionStore,
    sessions: Sequence[str] = (),
    *,
    hold: str | None = None,
    reason: str | None = None,
    by: str | None = None,
    project: ProjectName | None = None,
    since: When | None = None,
    until: When | None = None,
    whole_tenant: bool = False,
    dry_run: bool = False,
    confirmed: Released | None = None,
    announce: Announce | None = None,
    progress: Progress | None = None,
) -> Released:
    """Lift every hold on the selected sessions, or only `hold`. With that alone, lift all of it.

    The usual retention then applies, so a session that is past the TTL ends. Given a dry run's
    report as `confirmed`, it changes nothing if one would be freed or end that this does not name.
    """
    names, why, by = (
        check_ids(sessions),
        "" if reason is None else check_text("reason", reason),
        who(by),
    )
    narrowed = bool(names or project or since or until)
    if narrowed or whole_tenant or hold is None:
        check_selection(store, narrowed, whole_tenant)

    async def job(repository: Repository) -> Released:
        before = (await repository.settings(max_age=0)).holds
        records = (
            [it for it in await repository.holds.records() if hold in it.holds] if hold else []
        )
        if hold is not None and not (records or hold in before):
            raise InvalidInputError(f"There is no hold '{hold}'. `fsstore holds` lists them.")
        unrecorded = frozenset[str]()
        if narrowed or whole_tenant:
            keys = await select(repository, names, project, since=since, until=until)
            tenants = [store.tenant_name or ""] * whole_tenant
        else:
            unrecorded = HoldHistory(records).unrecorded(before).get(hold or "", unrecorded)
            keys, tenants = await _ever_covered(repository, records, unrecorded)
        # The end of a tenant's audit is not that of a lawsuit over one of its sessions.
        digests = {*map(session_digest, () if whole_tenant else keys), *map(tenant_digest, tenants)}
        if repository.scope is None:  # even those of which nothing is stored
            digests |= unrecorded

        def lift(holds: Holds) -> Holds:
            meant = {hold} if hold else before.keys()  # and none that has been placed since
            return {it: own - digests if it in meant else own for it, own in holds.items()}

        after = lift(before)
        report = Released([it for it in sorted(before) if before[it] != after[it]])
        report.reasons = await name_holds(repository, report.holds)
        lifted = {digest for it in report.holds for digest in before[it] - after[it]}
        changed = [it for it in keys if holds_on(before, it) != holds_on(after, it)]
        freed = [it for it in changed if not holds_on(after, it)]
        kept = [it for it in (keys if narrowed else changed) if holds_on(after, it)]
        report.sessions = [it for it in await name_all(repository, freed) if it.state != "absent"]
        report.still_held = await name_all(repository, kept)
        horizon = await repository.horizon()
        live = (it for it in report.sessions if it.state == "live")
        report.expired = [it for it in live if it.written and it.written.timestamp() < horizon]
        if dry_run:
            return report
        _check_confirmed(report, confirmed)
        if announce:
            for named in report.expired:
                announce(named)
        if lifted:
            own = [it for it in keys if session_digest(it) in lifted]
            whole = [it for it in tenants if tenant_digest(it) in lifted]
            record_id, now = await repository.holds.new_id(), await repository.now()
            record = HoldRecord(record_id, "release", report.holds, by, why, now, own, whole)
            await write_record(repository, record)
        meter = Meter(progress, len(freed) + len(keys))
        await repository.walk(freed, partial(_free, repository, lift), on_done=meter.advance)
        await repository.holds.change(lift)
        # Another release may have lifted a session's other hold meanwhile.
        settings = await repository.settings()
        unheld = [it for it in keys if not settings.holds_on(it)]
        report.still_held = [it for it in report.still_held if settings.holds_on(it.key)]
        meter.advance(len(keys) - len(unheld))
        await repository.walk(changed, Session.note_hold_change)
        await let_writers_look()

        async def drop(session: Session) -> None:
            """Also what a run that stopped has left, of which the copy may be all that there is."""
            main = (await session.read_main()).head
            if main.started or not await session.erased_at():
                await session.restore(main)
            report.retained.extend(await purge_copies(repository, session))

        await repository.walk(unheld, drop, on_done=meter.advance)
        report.retained.sort(key=lambda it: (it.url, it.version or ""))
        return report

    return await operate(store, job, writes=not dry_run)


def _check_confirmed(report: Released, plan: Released | None) -> None:
    def keys(named: Collection[Named]) -> set[Key]:
        return {it.key for it in named}

    if plan and not (
        keys(report.sessions) <= keys(plan.sessions) and keys(report.expired) <= keys(plan.expired)
    ):
        raise UnavailableError(
            "Nothing was released, since more would be freed or end than you confirmed. Run this "
            "again."
        )


async def _ever_covered(
    repository: Repository, records: Sequence[HoldRecord], unrecorded: Collection[str]
) -> tuple[list[Key], list[str]]:
    """The sessions and whole tenants that these name, as far as they are in scope."""
    scope = repository.scope
    keys = {key for it in records for key in it.sessions if covers(scope, key.tenant)}
    tenants = {name for it in records for name in it.tenants if covers(scope, name)}
    if unrecorded:
        own, whole = await covered_by(repository, unrecorded)
        keys, tenants = keys.union(own), tenants.union(whole)
    for tenant in tenants:
        keys.update(await select(repository.within(tenant)))
    return sorted(keys), sorted(tenants)


async def _free(repository: Repository, lift: Callable[[Holds], Holds], session: Session) -> None:
    """A host may take the session for held for another hour. It must find it whole, or ended."""
    for _ in range(repository.runtime.limits.passes):
        main = (await session.read_main()).head
        if holds_on(lift((await repository.settings(max_age=0)).holds), session.key):
            return
        state = state_of(main, await repository.horizon())
        if state == "live":
            await session.restore(main)
        if not is_over(state) or await session.retire(main):
            return
    raise UnavailableError(f"{session.key.session} changed under every look. Try again.")
