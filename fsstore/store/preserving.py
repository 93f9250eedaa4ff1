"""Keeping a held session's copy complete, and taking it away after a release."""

import logging
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from contextlib import suppress

from fsstore.backends.requester import acting_on
from fsstore.backends.storage import Storage
from fsstore.errors import ConfigurationError, DeniedError
from fsstore.formats.features import HOLDING
from fsstore.formats.names import HELD, SEGMENT, Key, LogObject, birth_of, copy_name, segment_name
from fsstore.formats.seal import CorruptError
from fsstore.formats.segment import Segment, decode
from fsstore.log import gc
from fsstore.log.garbage import dead_lives
from fsstore.log.head import LogHead
from fsstore.log.listing import Life, cover, list_lives
from fsstore.log.writes import Appended
from fsstore.runtime import both, each
from fsstore.store.deletion import belongs_to
from fsstore.store.logs import SessionLogs
from fsstore.timing import LOOK_VALIDITY

logger = logging.getLogger("fsstore")


async def beside_look_for_hold(
    logs: SessionLogs, main: LogHead, create: Callable[[], Awaitable[Appended]]
) -> Appended:
    """For a create that cannot meet a hold's notice: a child's, or a session's first.

    We look and find no hold. One is placed, its holder waits out `LOOK_VALIDITY` and lists what to
    copy, and only then does our create land. So after a slow create, we look once more.
    """
    context = logs.context

    async def look() -> None:
        # Settings that list holds may be large, and the main log's next number tells as much.
        is_cheaper = main.started and context.last_settings.holds
        if not is_cheaper or await context.logs.get(segment_name(main.folder, main.next)):
            await context.read_settings()

    looked = context.runtime.now()
    result, _ = await both(create(), look())
    if result.done and context.runtime.since(looked) > LOOK_VALIDITY:
        await look()
    return result


async def preserve_write(logs: SessionLogs, main: LogHead, result: Appended) -> None:
    """Copy a write, and whatever a writer that was killed or unaware has left uncopied."""
    context, folder, number = logs.context, result.head.folder, result.head.next - 1
    if logs.preserved.get(folder) == (main.birth, main.hold_changed, number - 1):
        await _copy(context.originals, context.copies, [segment_name(folder, number)])
    else:
        try:
            names = await unpreserved(logs)
        except DeniedError:
            await context.originals.get(segment_name(folder, number))  # lapsed credentials raise
            logger.warning(
                "%s is held, and this role may not copy its turns to %s. Render the role's policy "
                "again, and run `fsstore hold` once more.",
                logs.key.folder,
                HELD,
            )
            return
        await _copy(context.originals, context.copies, names)
    logs.preserved[folder] = main.birth, main.hold_changed, number


async def preserve(logs: SessionLogs) -> None:
    """Copy all that is stored of a session, hidden or not."""
    await _copy(logs.context.originals, logs.context.copies, await unpreserved(logs))


async def preserve_retained(logs: SessionLogs, old: Storage, ended: LogHead) -> bool:
    """Copy an ended session of which old versions are left, which a rule takes after some days.

    `False` if a later session of the id has its place.
    """
    context, checked = logs.context, logs.context.runtime.now()
    main = (await logs.read_main()).head
    if main.started and main.life <= ended.life and main.birth != ended.birth:
        return False
    lives = await list_lives(old, logs.key.folder, page=None)
    lives = [it for it in lives if it.folder == ended.folder or birth_of(it.log) == ended.birth]
    # Its marker may have been pruned, and without one the copy would bring the session back.
    for storage in context.originals, context.copies:
        await gc.write_marker(storage, ended.folder, checked, ended.active, ended.next - 1)
    copies = await list_lives(context.copies, logs.key.folder, page=None)
    await _copy(old, context.copies, _lacking(lives, copies))
    return True


async def unpreserved(logs: SessionLogs) -> list[str]:
    originals, copies = await _both_places(logs)
    return _lacking(originals, copies)


async def compare(logs: SessionLogs, *, mend: bool) -> dict[str, str]:
    """Each object or copy that is not as its twin, and how. With `mend`, the twin replaces it."""
    context, (originals, copies) = logs.context, await _both_places(logs)
    copied, found = {obj.name for life in copies for obj in life.objects}, dict[str, str]()

    async def check(obj: LogObject) -> None:
        original, copy = await both(context.originals.get(obj.name), context.copies.get(obj.name))
        if not (original and copy) or original.data == copy.data:
            return
        ours, theirs = _segments(obj, original.data), _segments(obj, copy.data)
        if ours and theirs and ours[0].header.birth != theirs[0].header.birth:
            raise ConfigurationError(
                f"{context.copies.locate(obj.name)} is the copy of an earlier session of this id, "
                "which an earlier hold has left. Move its folder out of the store."
            )
        if theirs and [it.digest for it in ours] != [it.digest for it in theirs]:
            found[obj.name] = "is not as its held copy"
            if mend:
                await context.originals.put(obj.name, copy.data, original.version)
        elif ours and not theirs:
            found[copy_name(obj.name)] = "is damaged, and its original is not"
            if mend:
                await context.copies.put(obj.name, original.data, copy.version)

    twins = [it for life in originals for it in _before_end(life) if it.name in copied]
    await each(check, twins, width=8)
    if bereft := await _only_copied(logs, copies, originals):
        found |= {life.folder: "lacks segments that only its held copy has" for life in bereft}
        if mend:
            await _copy(context.copies, context.originals, _lacking(bereft, originals))
    return found


def _before_end(life: Life) -> list[LogObject]:
    """A life is deleted and swept, and a slow create then lands where a copied segment was."""
    return [it for it in life.objects if not (life.marker and it.modified > life.marker.modified)]


async def _only_copied(logs: SessionLogs, copies: list[Life], originals: list[Life]) -> list[Life]:
    """The copies of live logs whose originals have lost what no bucket's rule can have taken."""
    context, settings = logs.context, await logs.context.settings()
    if not (settings.holds_on(logs.key) and _uncovered(copies, originals)):
        return []
    # We list the originals, a writer adds a turn and its copy, and we list the copies.
    originals = await list_lives(context.originals, logs.key.folder, page=None)
    main = (await logs.read_main()).head
    may_be_taken = main.renewed < settings.removable(await context.now())
    if may_be_taken or not main.started or await logs.is_over(main):
        return []
    marked = [life.folder for life in (*originals, *copies) if life.marker]
    dead = dead_lives(copies, marked, main.birth)
    return [life for life in _uncovered(copies, originals) if life not in dead]


def _uncovered(source: Iterable[Life], target: Iterable[Life]) -> list[Life]:
    numbers = {life.folder: _numbers(life) for life in target}
    return [life for life in source if not _numbers(life) <= numbers.get(life.folder, set())]


def _numbers(life: Life) -> set[int]:
    return {n for obj in cover(life.objects) for n in range(obj.first, obj.last + 1)}


async def restore(logs: SessionLogs, main: LogHead) -> None:
    """Put back what only the copy has, or has intact, of the lives that have not ended."""
    originals, copies = await _both_places(logs)
    if copies:
        await compare(logs, mend=True)
    marked = [life.folder for life in (*originals, *copies) if life.marker]
    dead = dead_lives(copies, marked, main.birth or None)
    names = _lacking((life for life in copies if life not in dead), originals)
    await _copy(logs.context.copies, logs.context.originals, names)


async def drop_copies(logs: SessionLogs, key: Key) -> dict[str, str]:
    """Remove a session's or one log's copies, unless it is held. Returns what storage refused."""
    context, checked, names = logs.context, logs.context.runtime.now(), list[str]()
    settings = await context.settings()
    if settings.features.has(HOLDING) and not settings.holds_on(logs.key):
        with suppress(DeniedError):  # such a role may not remove them either
            lives = await list_lives(context.copies, key.folder, page=None)
            own = [life for life in lives if belongs_to(key, life)]
            names = [name for life in own for name in life.content]
            names += (life.marker.name for life in own if life.marker)
    if not names or (await context.settings(max_age=0)).holds_on(logs.key):
        return {}
    refused = await gc.remove(context.copies, names, checked)
    # A new hold may have found these copies in place just before we removed them.
    if (await context.settings(max_age=0)).holds_on(logs.key):
        await preserve(logs)
    return {copy_name(name): reason for name, reason in refused.items()}


async def _both_places(logs: SessionLogs) -> tuple[list[Life], list[Life]]:
    return await both(
        list_lives(logs.context.originals, logs.key.folder, page=None),
        list_lives(logs.context.copies, logs.key.folder, page=None),
    )


def _segments(obj: LogObject, data: bytes) -> list[Segment]:
    with suppress(CorruptError):
        return decode(obj, data)
    return []


def _lacking(source: Iterable[Life], target: Sequence[Life]) -> list[str]:
    """A pack is copied only if it adds a segment, or each renewal would add a copy of the log."""
    others, names = {life.folder: life for life in target}, list[str]()
    for life in source:
        other = others.get(life.folder) or Life(life.log)
        numbers = _numbers(other)
        packs = (it for it in cover(life.objects) if it.rank != SEGMENT)
        wanted = {it.name for it in packs if not numbers.issuperset(range(it.first, it.last + 1))}
        wanted.update(life.aside, (it.name for it in life.objects if it.rank == SEGMENT))
        names += [life.marker.name] if life.marker and not other.marker else []
        names += sorted(wanted.difference(other.content))
    return names


async def _copy(source: Storage, target: Storage, names: Collection[str]) -> None:
    checked = source.runtime.now()

    async def copy(name: str) -> None:
        if blob := await source.get(name):
            with acting_on(checked):
                await target.put(name, blob.data)  # a conflict is with the same bytes

    await each(copy, names, width=8)
