"""A hold: record it, declare it, tell each session's writers, and copy."""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from fsstore.archive.find import ProjectName, When, check_ids, select
from fsstore.archive.holds.records import (
    check_selection,
    check_text,
    let_writers_look,
    who,
    write_record,
)
from fsstore.archive.naming import Named, Skipped, name_all
from fsstore.archive.progress import Meter, Progress
from fsstore.archive.root import require_store
from fsstore.errors import InvalidInputError
from fsstore.formats.holds import (
    RECOVERED,
    HoldRecord,
    Holds,
    holds_on,
    session_digest,
    tenant_digest,
)
from fsstore.formats.names import Key
from fsstore.store import (
    FsSessionStore,
    Repository,
    Session,
    check_room,
    is_over,
    operate,
    traced,
)
from fsstore.timing import CLOCK_BLUR, TOUCH_INTERVAL

logger = logging.getLogger("fsstore")


@dataclass(slots=True)
class Held:
    """What was done or, in a dry run, would be."""

    hold: str | None = None
    """The hold's id. A dry run has none for a new one."""
    sessions: list[Named] = field(default_factory=list)
    incomplete: list[Skipped] = field(default_factory=list)
    """Sessions that are held, and of which something is damaged or could not be copied."""


@traced
async def hold_sessions(
    store: FsSessionStore,
    sessions: Sequence[str] = (),
    *,
    reason: str,
    by: str | None = None,
    project: ProjectName | None = None,
    since: When | None = None,
    until: When | None = None,
    whole_tenant: bool = False,
    dry_run: bool = False,
    progress: Progress | None = None,
) -> Held:
    """Keep sessions, with their subagents, files and later turns, until they are released.

    The same `reason` adds to the same hold. `whole_tenant` takes a tenant's view, and also covers
    the sessions that it has yet to begin. `by` is this user and host, unless it is given.
    """
    names, reason, by = check_ids(sessions), check_text("reason", reason), who(by)
    check_selection(store, bool(names or project or since or until), whole_tenant)
    await require_store(store)

    async def job(repository: Repository) -> Held:
        keys = await select(repository, names, project, since=since, until=until)
        tenants = [store.tenant_name or ""] * whole_tenant
        report = await place(repository, keys, tenants, reason, by, dry_run, progress)
        if not (report.sessions or whole_tenant):
            raise InvalidInputError("Nothing of the selection is stored, so nothing was held.")
        return report

    return await operate(store, job, writes=not dry_run)


async def hold_copies_again(repository: Repository) -> Held:
    """For when the settings were lost. A copy may be all that is left of a held session."""
    settings = await repository.settings(max_age=0)
    keys = [it for it in await repository.holds.copied("") if not settings.holds_on(it)]
    return await place(repository, sorted(keys), [], RECOVERED, "fsstore", even_if_absent=True)


async def place(
    repository: Repository,
    keys: Sequence[Key],
    tenants: Sequence[str],
    reason: str,
    by: str,
    dry_run: bool = False,
    progress: Progress | None = None,
    *,
    even_if_absent: bool = False,
) -> Held:
    in_force = (await repository.settings(max_age=0)).holds
    report = Held(await with_reason(repository, in_force, reason), await _stored(repository, keys))
    keys = keys if even_if_absent else [it.key for it in report.sessions]
    covered = in_force.get(report.hold or "", frozenset())
    new_tenants = [it for it in tenants if tenant_digest(it) not in covered]
    new = [it for it in keys if it.tenant not in tenants and session_digest(it) not in covered]
    check_room(in_force, len(new))
    if dry_run or not (keys or tenants):
        return report
    if digests := {*map(session_digest, new), *map(tenant_digest, new_tenants)}:
        record_id, now = await repository.holds.new_id(), await repository.now()
        same = [report.hold] if report.hold else []
        record = HoldRecord(record_id, "hold", same, by, reason, now, new, new_tenants)
        hold = report.hold = await write_record(repository, record)
        unheld = [it for it in keys if not (even_if_absent or holds_on(in_force, it))]
        await repository.walk(unheld, _prepare)
        await repository.holds.change(
            lambda holds: {**holds, hold: holds.get(hold, frozenset()) | digests}
        )
    if tenants:  # a session may have been begun by a writer who did not know yet
        await let_writers_look()
        keys = sorted(
            {*keys, *[it for name in tenants for it in await select(repository.within(name))]}
        )
    meter = Meter(progress, 2 * len(keys))
    unaware_until = await _unaware_until(repository, report.sessions)
    await repository.walk(keys, Session.note_hold_change, on_done=meter.advance)
    await let_writers_look()
    if (wait := unaware_until - await repository.now()) > 0:
        logger.warning("Waiting %.0f s, for the last turns of a writer on fsstore 0.1.0.", wait)
        await asyncio.sleep(wait)
    await repository.walk(keys, partial(_preserve, report), width=8, on_done=meter.advance)
    # A delete may have come first, and then only what it has left is held.
    report.sessions = await _stored(repository, keys)
    report.incomplete.sort()
    return report


async def _unaware_until(repository: Repository, named: Sequence[Named]) -> float:
    """0.1.0 appends to a subagent without a look at the main log, until that has been quiet."""
    now, ends, quiet = await repository.now(), [0.0], TOUCH_INTERVAL + CLOCK_BLUR
    times = {it.key: it.written.timestamp() + quiet for it in named if it.written}

    async def look(session: Session) -> None:
        if await session.is_written_by_0_1_0():
            ends.append(times[session.key])

    await repository.walk([key for key, end in times.items() if end > now], look)
    return min(max(ends), now + quiet)


async def _stored(repository: Repository, keys: Sequence[Key]) -> list[Named]:
    return [it for it in await name_all(repository, keys) if it.state != "absent"]


async def with_reason(repository: Repository, in_force: Holds, reason: str) -> str | None:
    records = await repository.holds.records() if in_force else []
    holds = (it.holds[0] for it in records if it.action == "hold" and it.reason == reason)
    return next((it for it in holds if it in in_force), None)


async def _prepare(session: Session) -> None:
    """Expiry is final, so a hold must not bring back a session that a rule may have cut."""
    await session.compare_copies(mend=False)  # raises for what an earlier hold has left
    main = (await session.read_main()).head
    if is_over(await session.state(main)):
        await session.retire(main)


async def _preserve(report: Held, session: Session) -> None:
    view = await session.view()
    await session.preserve()
    await session.compare_copies(mend=True)
    for life in [view, *await view.earlier()] if view else ():
        if not await session.preserve_retained(life):
            reason = f"its earlier life {life.main.head.birth} has no copy: `export --hidden` it"
            report.incomplete.append(Skipped.of(session.key, reason))
    if view and view.state == "live":
        scan = (await session.read_main()).scan()
        async for _ in scan:
            pass
        if faults := view.main.head.unaccepted(scan.faults):
            reason = f"it is damaged, as {faults[0]}. Restore that, and hold it again"
            report.incomplete.append(Skipped.of(session.key, reason))
