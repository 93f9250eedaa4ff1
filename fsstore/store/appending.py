"""An append to any of a session's logs, and what must come before new activity."""

import logging
from collections import Counter
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import get_args

from fsstore.errors import UnavailableError, contended
from fsstore.formats.lease import Fence
from fsstore.formats.names import Key, LogKind, life_folder
from fsstore.log import file_pieces, gc, packs
from fsstore.log.garbage import dead_lives
from fsstore.log.head import LogHead
from fsstore.log.listing import Life, by_log, deleted_among, is_deleted, list_lives
from fsstore.log.placement import without_redacted
from fsstore.log.reader import read_listed
from fsstore.log.scan import LifeEndedError
from fsstore.log.writer import Attempts, Draft, Log, Parent
from fsstore.log.writes import (
    Append,
    Appended,
    Control,
    FilePiece,
    ImportChunk,
    Outcome,
    Touch,
    Write,
)
from fsstore.runtime import both, each, together
from fsstore.store.deletion import ended_at, log_ended_at
from fsstore.store.keeping import kept_among, renew_marker
from fsstore.store.links import renew_links
from fsstore.store.liveness import state_of
from fsstore.store.logs import SessionLogs
from fsstore.store.preserving import beside_look_for_hold, preserve_write
from fsstore.timing import DAY, REMOVAL_DELAY, SHORTEST_IDLE, TOUCH_INTERVAL

logger = logging.getLogger("fsstore")

MOST_UNSEEN_CONFLICTS = 8
"""How often storage may say that one number is taken, and show no segment there."""

_CAUSES = {
    Outcome.CONFLICT: "other writers took every number first, or storage hides what it has stored",
    Outcome.DELETED: "the log was deleted under every try",
    Outcome.STALE: "the session expired, or needed renewing, under every try",
}


class _RefusedError(Exception):
    """The write was meant for a head or a life that the log has left behind."""

    def __init__(self, outcome: Outcome, head: LogHead) -> None:
        self.result = Appended(outcome, head)


async def append(
    logs: SessionLogs, key: Key, write: Write, attempts: Attempts | None = None
) -> Appended:
    """Store a write, once, however many tries that takes.

    It ends as `CONFLICT` only if it expects a head, and as `DELETED` only then or if it is late.
    Any other write follows the log to its next number, or into its next life.
    """
    runtime = logs.context.runtime
    attempts = attempts or Attempts(runtime.new_id())
    conflicts = Counter[tuple[str, int]]()
    for _ in range(runtime.limits.passes):
        try:
            result = await _try_append(logs, key, write, attempts)
        except _RefusedError as refusal:
            return refusal.result
        except LifeEndedError:
            logs.invalidate()
            result = None
        if result and result.done:
            if result.forked and isinstance(write, Append) and not key.subpath:
                _report_fork(logs, write)
            head = result.head
            if head.started and not (key.subpath or head.hold_changed) and _is_held(logs):
                await note_hold_change(logs)  # we have learnt of the hold only beside the create
            return result
        if result and result.outcome is Outcome.CONFLICT:
            conflicts[result.head.folder, result.head.next] += 1
            if max(conflicts.values()) == MOST_UNSEEN_CONFLICTS:
                break
    cause = _CAUSES[result.outcome if result else Outcome.DELETED]
    raise UnavailableError(f"Nothing was added to {logs.context.logs.locate(key.folder)}: {cause}.")


async def _try_append(logs: SessionLogs, key: Key, write: Write, attempts: Attempts) -> Appended:
    # 1. Find the log. A child hangs from a live main log, which is begun if need be.
    parent = None
    if key.subpath:
        parent = Parent(logs.main, await logs.main.head())
        parent.head.check_writable()
        if await logs.is_over(parent.head):
            async with logs.main.appending:
                return await _end_and_retry(logs, parent.head)
        if not parent.head.birth:
            if isinstance(write, Append):
                logs.refuse_if_moved(parent.head)
            if _is_for_another_life(write, parent.head):
                return await _refuse_or_retry(logs, write)
            await _refuse_if_ended(logs, key, write, parent.head)
            return await _touch_and_retry(logs, write)
    log = logs.log(key, parent.head.birth if parent else "")

    async with log.appending:
        # 2. Read as much of it as the write needs, and work out what would be new.
        draft = await (
            _draft_child(logs, log, write, attempts, parent.head)
            if parent
            else log.draft(write, attempts)
        )
        main = parent.head if parent else draft.head
        if isinstance(write, Append):
            logs.refuse_if_moved(main)
        if not parent and await logs.is_over(main):
            return await _end_and_retry(logs, main)

        # 3. Give up a write that was meant for another head, or for a life that has ended.
        if not draft.landed:
            if _is_for_another_life(write, main):
                return await _refuse_or_retry(logs, write)
            await _check_expectations(logs, key, draft)

        # 4. Before new activity, make the session safe from expiry.
        if draft.needs_segment and not isinstance(write, Control):
            now = await logs.context.now()
            copied = isinstance(write, ImportChunk) and write.active
            if parent and not copied and now - main.active > TOUCH_INTERVAL:
                return await _touch_and_retry(logs, write)
            settings = await logs.context.settings()
            if not parent and main.started and settings.needs_renewal(main.renewed, now):
                await renew(logs, main)
                return Appended(Outcome.STALE, main)

        # 5. Create the next number, beside a look for the deletion marker. A hold has it copied.
        result = await _commit(logs, log, draft, parent)

        # 6. Bring the summary up to date, beside whatever the log has left to do.
        if result.done:
            summarised = not parent and result.head.started
            if summarised and isinstance(write, Append) and write.defers_summary:
                logs.summary.defer(log.written(draft)[0])
                summarised = False
            summary = [logs.summary.after_append(*log.written(draft))] if summarised else []
            await together(log.finish(draft), *summary)
        return result


async def _draft_child(
    logs: SessionLogs, log: Log, write: Write, attempts: Attempts, main: LogHead
) -> Draft:
    """Without the texts that the main log keeps out.

    We remember the main log, a redaction takes its next number, and we write only to a child. The
    redaction takes that of each child too. For one that is yet to begin, we must look ourselves.
    """
    known = log.remembered()
    if (known and known.started) or not isinstance(write, Append):
        draft = await log.draft(write, attempts)
    else:
        draft, main = await both(log.draft(write, attempts), logs.main.newest())
    kept_out = main.redactions
    if isinstance(write, FilePiece):
        piece = await file_pieces.prepare(write, log.written(draft)[0], kept_out)
        return replace(draft, write=piece)
    return await log.draft(without_redacted(draft.write, kept_out), attempts) if kept_out else draft


async def _commit(logs: SessionLogs, log: Log, draft: Draft, parent: Parent | None) -> Appended:
    context, write, main = logs.context, draft.write, parent.head if parent else draft.head
    await context.now()
    # A role that may not delete could not take a queued batch back from a deleted log.
    if isinstance(write, Append) and write.delay() and not await logs.main.is_alive(main):
        return Appended(Outcome.DELETED, draft.head)
    asked = isinstance(write, Control) and write.hold_changed
    if not parent and (asked or (_is_held(logs) and not main.hold_changed)):
        draft = replace(draft, notes_hold=True)
    # A new life may be covered from its start. An import ends with a write to the main log.
    may_be_covered = not main.started and (logs.key.tenant or main.life)
    if may_be_covered or (parent and not isinstance(write, ImportChunk)):
        result = await beside_look_for_hold(logs, main, partial(log.commit, draft, parent))
    else:
        result = await log.commit(draft, parent)
    main = main if parent else result.head
    if result.done and main.started and await context.holds_on(logs.key, main):
        await preserve_write(logs, main, result)
    return result


async def note_hold_change(logs: SessionLogs) -> None:
    """Take a live main log's next number. A running writer then meets it, and reads the holds."""
    for _ in range(logs.context.runtime.limits.passes):
        main = (await logs.read_main()).head
        if not main.started or await logs.is_over(main):
            return None
        if (await append(logs, logs.key, Control(main, hold_changed=True))).done:
            return await logs.summary.flush()
    raise contended(logs.context.logs.locate(logs.key.folder))


def _is_held(logs: SessionLogs) -> bool:
    return bool(logs.context.last_settings.holds_on(logs.key))


async def end(logs: SessionLogs, main: LogHead) -> bool:
    """End the session, unless it has been written to since `main` was read."""
    async with logs.main.appending:
        return await _end(logs, main)


async def renew(logs: SessionLogs, main: LogHead) -> float:
    """Copy every log into new packs, so that a bucket's rule counts their age from now.

    Returns the time before which the session needs no object.
    """
    context, storage = logs.context, logs.context.logs
    started, listed = await context.now(), context.runtime.now()
    prefixes = (logs.key._replace(kind=kind).children(main.birth) for kind in get_args(LogKind))
    lives = list(chain(*await together(*(list_lives(storage, prefix) for prefix in prefixes))))

    async def renew_child(own: list[Life]) -> None:
        marked = await deleted_among(storage, own if any(it.objects for it in own) else ())
        dead = dead_lives(own, [life.folder for life in marked], main.birth)
        # Else the rule could take the marker first, and the deleted log would be back.
        for life in (life for life in dead if life.objects):
            if kept := await kept_among(storage, [life], main.birth, started):
                await renew_marker(storage, *kept)
            else:
                await gc.clear(storage, life.folder, listed)
        if own[-1].objects and own[-1] not in dead:
            await packs.renew(storage, await read_listed(storage, own, listed))

    await each(renew_child, by_log(lives).values(), width=8)
    await renew_links(logs)
    await logs.main.renew(main, started)
    return started


async def _check_expectations(logs: SessionLogs, key: Key, draft: Draft) -> None:
    write, head = draft.write, draft.head
    if isinstance(write, ImportChunk | Control):
        if not head.same_life(write.expect):
            raise _RefusedError(Outcome.DELETED, head)
        if head.next != write.expect.next:
            raise _RefusedError(Outcome.CONFLICT, head)
    else:
        await _refuse_if_ended(logs, key, write, head, draft.began)


def _report_fork(logs: SessionLogs, write: Append) -> None:
    logs.context.logs.counters.forks += 1
    logger.warning(
        "Session %s in %s has forked: two turns went on from one message, and a resume follows "
        "only one. `fsstore show` marks the other. %s",
        logs.key.session,
        logs.key.project,
        "This checkout's turn was stored after its lease had ended, or the other host took none."
        if write.fence
        else "`store.checkout` on every host takes one turn at a time.",
    )


def _is_for_another_life(write: Write, main: LogHead) -> bool:
    """A session is deleted in mid-turn. The rest of the turn must not begin it again."""
    return isinstance(write, Append) and bool(write.fence and _has_passed(main, write.fence))


def _has_passed(main: LogHead, fence: Fence) -> bool:
    return main.birth != fence.birth if fence.birth else main.life > fence.life


async def has_ended(logs: SessionLogs, fence: Fence) -> bool:
    """Whether an append with this fence would be refused. One request, unless there is a marker."""
    if not await is_deleted(logs.context.logs, life_folder(logs.key.log(), fence.life)):
        return False
    logs.invalidate()
    return _has_passed((await logs.read_main()).head, fence)


async def _refuse_or_retry(logs: SessionLogs, write: Write) -> Appended:
    """What we remember may be older than the lease, if its batch was found on disk."""
    logs.invalidate()
    if _is_for_another_life(write, main := (await logs.read_main()).head):
        raise _RefusedError(Outcome.DELETED, main)
    return Appended(Outcome.STALE, main)


async def _refuse_if_ended(
    logs: SessionLogs, key: Key, write: Write, head: LogHead, began: float | None = None
) -> None:
    """A batch is queued in an outage, and another host deletes the session. Stored afterwards,
    the batch would begin a new life and bring deleted text back. Storage tells which came first."""
    if isinstance(write, ImportChunk | Control):
        raise _RefusedError(Outcome.DELETED, head)
    delay = write.delay() if isinstance(write, Append) else None
    if delay is None or (began and began <= delay.outlives):
        return
    ended = await ended_at(logs, key, head.log) or 0
    known = None if key.subpath or not began else (head, began)
    if ended > delay.outlives or await _has_outlasted_markers(logs, delay.outlives, known):
        raise _RefusedError(Outcome.DELETED, head)


async def _has_outlasted_markers(
    logs: SessionLogs, called: float, known: tuple[LogHead, float] | None
) -> bool:
    """Past the TTL, the bucket's rule may have taken the marker of the life that a batch was for.

    The batch has then expired, unless the session that lives now is plainly that life. The main
    log is read only if its head and start are not `known`: a read forgets a renewal just made.
    """
    if called >= await logs.context.horizon():
        return False

    ended = await log_ended_at(logs, logs.key.log())

    def is_later(head: LogHead, began: float) -> bool:
        if began - ended < SHORTEST_IDLE:  # too soon for a life to have come and expired between
            return False
        # Had a life ended in the day before this one began, this would not be life 0.
        return began > called + (0 if head.life else REMOVAL_DELAY)

    if known:
        return is_later(*known)
    main = await logs.read_main()
    async for first in main.scan(0, min(main.head.next - 1, 0)):
        return is_later(main.head, first.header.time)
    return not main.head.started


async def _touch_and_retry(logs: SessionLogs, cause: Write) -> Appended:
    """Record a child's activity in the main log, which alone says whether the session is idle."""
    async with logs.touching:
        main = await logs.main.head()
        if not main.birth or await logs.context.now() - main.active > TOUCH_INTERVAL:
            imported = isinstance(cause, ImportChunk)
            await append(logs, logs.key, Touch(main.dated if imported else None))
    return Appended(Outcome.STALE, main)


async def _end_and_retry(logs: SessionLogs, main: LogHead) -> Appended:
    await _end(logs, main)
    return Appended(Outcome.STALE, main)


async def _end(logs: SessionLogs, main: LogHead) -> bool:
    """The closing segment takes the number that any writer would need, so either that writer
    keeps the session alive, or it finds the session ended. It is never acknowledged in between."""
    context, head = logs.context, main
    if not head.ended:
        draft = await logs.main.draft(Control(main, end=True), Attempts(context.runtime.new_id()))
        head = draft.head
        if head.same_life(main) and head.next == main.next:
            await context.now()
            head = (await logs.main.commit(draft, None)).head
    if not (head.same_life(main) and head.ended):
        return False
    await gc.end_life(context.logs, head, await _time_of_end(logs, head))
    logs.invalidate()
    return True


async def _time_of_end(logs: SessionLogs, head: LogHead) -> float:
    """The marker may be written long after. A batch queued in between is for the next life."""
    now, settings = await logs.context.now(), await logs.context.settings()
    if state_of(head._replace(closed=False, deleted=False), settings.horizon(now)) == "expired":
        expiry = head.active + (settings.ttl_days or 0) * DAY
        return expiry if expiry <= now else head.active
    tombstone = logs.summary.stored
    if head.deleted and tombstone and tombstone.deleted:
        return min(tombstone.time, now)
    return min(head.cover[-1].modified, now) if head.cover else now
