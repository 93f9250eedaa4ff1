"""Deleting a session or one of its logs: first hide it, then remove what it held."""

from collections.abc import Callable
from typing import NamedTuple

from fsstore.errors import SessionHeldError
from fsstore.formats.features import HOLDING
from fsstore.formats.holds import LOST
from fsstore.formats.names import Key, birth_of, parse_log
from fsstore.log import gc
from fsstore.log.garbage import dead_lives
from fsstore.log.head import LogHead
from fsstore.log.listing import Life, deleted_among, last_ended, list_lives
from fsstore.log.snapshot import Snapshot
from fsstore.runtime import both, each, together
from fsstore.store.erasures import erased_at, record_erasure
from fsstore.store.holds import HoldRegister
from fsstore.store.keeping import kept_among, removable
from fsstore.store.lease_object import is_checked_out
from fsstore.store.logs import SessionLogs


class Erased(NamedTuple):
    refused: dict[str, str]
    """What storage kept, and why."""
    recorded: bool
    marked: bool
    """It has a marker that stays until there is a record."""


async def hide(
    logs: SessionLogs,
    key: Key,
    *,
    follow: bool = False,
    even_if_held: bool = False,
    as_of: float | None = None,
) -> tuple[bool, bool]:
    """Make a key absent. Returns whether that ended a life, and whether there is any trace.

    `as_of` dates a delete that was made in another store, so that it binds no life begun since.
    """
    log = await logs.read_main()  # expired or not: its bytes must go too
    if follow:
        logs.refuse_if_moved(log.head)
    if not even_if_held:
        await logs.refuse_if_held(log.head)
        await _refuse_if_hold_is_lost(logs, log.head)
    if key.subpath:
        if not log.head.birth:
            return False, False
        log.head.check_writable()
        log = await logs.log(key, log.head.birth).read()
    head, stored = log.head, logs.summary.stored
    alive = bool(head.started or log.faults)
    if alive:
        await logs.context.now()
        await gc.end_life(logs.context.logs, head, as_of or logs.context.logs.clock.stamp())
        logs.invalidate()
    if key.subpath:
        # The marker tells nothing to a copy of the session, or to its next life. And a bucket's
        # rule may take it while the session lives on, and the subagent would pass for a lost one.
        if alive:
            await record_erasure(logs.context, head.log, as_of or logs.context.logs.clock.stamp())
        return alive, alive or head.life > 0
    if (not alive or await logs.is_over(head)) and await _end_first_turn(logs, key):
        return True, True
    if alive:
        await logs.summary.write_tombstone(head.life, head.birth)
    elif head.life:  # an earlier delete may have stopped halfway
        await logs.summary.write_tombstone(head.life - 1, stored.birth if stored else "")
    return alive, alive or head.life > 0 or stored is not None


async def _refuse_if_hold_is_lost(logs: SessionLogs, main: LogHead) -> None:
    """It costs no request in a store that has never held anything."""
    key, context = logs.key, logs.context
    may_have_copy = main.hold_changed or context.last_settings.features.has(HOLDING)
    if may_have_copy and await HoldRegister(context).lost(key.tenant, [key]):
        raise SessionHeldError(f"Session {key.session!r} was not deleted: {LOST}.", ())


async def _end_first_turn(logs: SessionLogs, key: Key) -> bool:
    """A new session is checked out, we find nothing to delete, and then its first turn is stored.
    So the life that it would begin is marked. Every append looks for that beside its create."""
    context = logs.context
    if not await is_checked_out(context.roots, key):
        return False
    head = (await logs.read_main()).head
    await context.now()
    await gc.end_life(context.logs, head, context.logs.clock.stamp())
    logs.invalidate()
    await logs.summary.write_tombstone(head.life, head.birth)
    return True


async def sweep(
    logs: SessionLogs,
    doomed: Callable[[Life], bool] = lambda life: False,
    as_of: float | None = None,
    *,
    whole: bool = False,
) -> dict[str, str]:
    """Remove the content of every life that has ended. Returns what storage refused, and why.

    A life that is kept, now or `as_of` then, stays unless the caller has `doomed` it itself.
    With `whole`, nothing is removed for good while a lock keeps any of the session.
    """
    storage, checked = logs.context.logs, logs.context.runtime.now()
    # We find no hold, one is placed, and we write the marker. Then its holder finds the session
    # hidden, or we find the hold now, and in neither case is anything that it covers removed.
    lives, (settings, _) = await both(
        list_lives(storage, logs.key.folder, page=None), logs.context.read_settings()
    )
    if settings.holds_on(logs.key) or not any(life.content for life in lives):
        return {}
    marked = [life.folder for life in await deleted_among(storage, lives)]
    # The main log is read after the listing. Read before it, it could be the old life's while the
    # listing held a new life's children, which we would then take for orphans.
    has_children = any(birth_of(life.log) for life in lives)
    birth = await known_birth(logs, await logs.read_main()) if has_children else None
    dead = [life for life in dead_lives(lives, marked, birth) if life.content]
    now, unmarked = await logs.context.now(), [life for life in dead if not life.marker]
    others = [life for life in dead if not doomed(life)]
    kept = await kept_among(storage, others, birth, as_of or now)
    await each(
        lambda it: gc.write_marker(storage, it.folder, checked, now, it.last), unmarked, width=16
    )
    names = [name for life in dead for name in removable(life, () if doomed(life) else kept)]
    if whole and names and (lock := await logs.context.retention.lock_in_place(logs.key)):
        return dict.fromkeys(names, f"{lock.name} keeps the session")
    return await gc.remove(storage, names, checked)


def belongs_to(key: Key, life: Life) -> bool:
    """Whether deleting the key means this life, which is one of its session's."""
    parsed = parse_log(life.log)
    return not key.subpath or (parsed is not None and parsed[0] == key)


async def known_birth(logs: SessionLogs, main: Snapshot) -> str | None:
    """The birth whose children are no orphans. `None` if damage may hide it."""
    return main.head.birth if not main.faults or await logs.is_over(main.head) else None


async def ended_at(logs: SessionLogs, key: Key, log: str) -> float | None:
    """When this log, or the session that it belongs to, was last deleted or ended."""
    own = dict.fromkeys((log, key.main.log()))
    return max(await together(*(log_ended_at(logs, it) for it in own))) or None


async def log_ended_at(logs: SessionLogs, log: str) -> float:
    """The same of one log alone, and 0 for never."""
    context = logs.context
    # The record is read after the marker, since a prune writes it before it removes that.
    # It is the later of the two if a session was erased after it had expired.
    return max(await last_ended(context.logs, log) or 0.0, await erased_at(context, log) or 0.0)
