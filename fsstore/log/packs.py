"""Which segments to roll into a pack, and writing it.

A read takes one request for each pack and each loose segment. Both are kept few, while each byte
of a log's first thousand appends is rewritten twice at most.
"""

import asyncio
from collections.abc import Sequence

from fsstore.backends.requester import acting_on
from fsstore.backends.storage import Storage
from fsstore.errors import TooLargeError
from fsstore.formats.names import FULL, RENEWED, SEGMENT, SMALLEST, LogObject, pack_name
from fsstore.formats.seal import compress
from fsstore.formats.segment import Segment
from fsstore.limits import Limits
from fsstore.log.contents import Depth
from fsstore.log.gc import remove
from fsstore.log.head import LogHead
from fsstore.log.listing import lives_of
from fsstore.log.reader import read, restless
from fsstore.log.scan import Fault
from fsstore.log.snapshot import Snapshot
from fsstore.timing import PACK_LANDING, PACK_VALIDITY


def due(cover: Sequence[LogObject], limits: Limits) -> tuple[list[LogObject], int]:
    """The objects that the next pack should hold, if one is due, and its rank."""
    packs: list[LogObject] = []
    loose: list[LogObject] = []
    for obj in cover:
        run = loose or packs
        if (run and run[-1].last + 1 < obj.first) or (loose and obj.rank != SEGMENT):
            if len(loose) >= limits.pack_every:
                break
            packs, loose = [], []
        if obj.rank <= FULL:
            packs = []
        else:
            (loose if obj.rank == SEGMENT else packs).append(obj)
    if len(loose) < limits.pack_every:
        return [], SMALLEST

    size = 0
    for count, obj in enumerate(packs + loose, 1):
        if (size := size + obj.size) >= limits.full_pack_bytes:
            return (packs + loose)[:count], FULL
    if len(packs) < min(limits.most_packs, 4 + loose[-1].last // 24):
        return loose, SMALLEST
    rank = packs[-1].rank
    while packs and packs[-1].rank >= rank:
        loose.insert(0, packs.pop())
    return loose, max(rank - 1, FULL + 1)


def is_due(storage: Storage, head: LogHead, before: int) -> bool:
    is_long = len(head.cover) >= storage.runtime.limits.pack_every
    return is_long and bool(_due_before(storage, head, before)[0])


async def listed(storage: Storage, head: LogHead, before: int) -> list[LogObject]:
    """The packs of the segments below `before` that any writer has made."""
    own = (life for life in await lives_of(storage, head.log) if life.number == head.life)
    return [
        obj for life in own for obj in life.objects if obj.rank != SEGMENT and obj.last < before
    ]


async def write_due(storage: Storage, log: Snapshot, before: int) -> list[LogObject] | None:
    """Pack segments below `before`, if that is due. `None` if some of them are damaged."""
    sources, rank = _due_before(storage, log.head, before)
    if not sources:
        return []
    scan = log.scan(sources[0].first, sources[-1].last)
    segments = [segment async for segment in scan]
    # Named for its content, so that racing writers make one pack between them.
    return None if scan.faults else await _write(storage, log, segments, rank, None)


async def take_back_if_late(storage: Storage, head: LogHead, written: list[LogObject]) -> bool:
    """We read the segments, a redaction or a delete takes the text away, and then our pack lands.
    A redaction waits `PACK_LANDING` for that, so after a slower pack it is we who must look."""
    if not written or storage.runtime.since(head.checked) <= PACK_LANDING:
        return False
    now = (await read(storage, head.log, Depth.HEAD)).head
    if is_late := not now.same_life(head) or now.redactions.keys() != head.redactions.keys():
        await remove(storage, [obj.name for obj in written], now.checked)
    return is_late


async def renew(storage: Storage, log: Snapshot) -> list[LogObject] | None:
    """`repack` against a bucket's rule. No create has gone ahead that would meet a redaction.

    `None` if one has come since `log` was read. The packs are then of the log as it is now.
    """
    source = await _redacted_since(storage, log.head, PACK_VALIDITY) or log
    for _ in range(storage.runtime.limits.passes):
        written, _ = await repack(storage, source, RENEWED)
        if not (now := await _redacted_since(storage, source.head, PACK_LANDING)):
            return written if source is log else None
        await remove(storage, [obj.name for obj in written], now.head.checked)
        source = now
    raise restless(log.url)


async def _redacted_since(storage: Storage, head: LogHead, trusted: float) -> Snapshot | None:
    if storage.runtime.since(head.checked) <= trusted:
        return None
    now = await read(storage, head.log, Depth.HEAD)
    is_redacted = now.head.redactions.keys() != head.redactions.keys()
    return now.snapshot(storage) if is_redacted and now.head.same_life(head) else None


def wants_first(log: Snapshot, limits: Limits) -> bool:
    """Whether a log is too short to have a pack, and takes several requests to read."""
    cover = log.head.cover
    is_loose = all(obj.rank == SEGMENT for obj in cover)
    return is_loose and len(cover) >= limits.least_first_pack and log.size < limits.full_pack_bytes


async def write_first(storage: Storage, log: Snapshot) -> list[LogObject]:
    scan = log.scan()
    segments = [segment async for segment in scan]
    return [] if scan.faults else await _write(storage, log, segments, SMALLEST, None)


async def repack(
    storage: Storage, log: Snapshot, rank: int, *, level: int = 3
) -> tuple[list[LogObject], list[Fault]]:
    """Copy every intact segment into new packs. Returns them, and what could not be copied."""
    log.head.check_writable()
    packs: list[LogObject] = []
    run: list[Segment] = []
    size, runtime, scan = 0, storage.runtime, log.scan()
    async for segment in scan:
        full = size >= runtime.limits.full_pack_bytes
        if run and (full or run[-1].header.number + 1 < segment.header.number):
            packs += await _write(storage, log, run, rank, runtime.new_id(), level)
            run, size = [], 0
        run.append(segment)
        size += len(segment.data)
    if run:
        packs += await _write(storage, log, run, rank, runtime.new_id(), level)
    return packs, scan.faults


def _due_before(storage: Storage, head: LogHead, before: int) -> tuple[list[LogObject], int]:
    return due([obj for obj in head.cover if obj.last < before], storage.runtime.limits)


async def _write(
    storage: Storage,
    log: Snapshot,
    segments: list[Segment],
    rank: int,
    tag: str | None,
    level: int = 3,
) -> list[LogObject]:
    """One pack or, where storage takes none so large, several."""
    data = b"".join(segment.data for segment in segments)
    first, last = segments[0].header.number, segments[-1].header.number
    name = pack_name(log.head.folder, rank, first, last, len(data), tag or segments[-1].digest[:16])
    packed = await asyncio.to_thread(compress, data, level)
    # In a long freeze the log may have been deleted and its marker pruned. This would revive it.
    try:
        with acting_on(log.head.checked):
            version = await storage.put(name, packed)
    except TooLargeError:
        if tag is None or not (half := len(segments) // 2):
            raise
        halves = segments[:half], segments[half:]
        return [obj for it in halves for obj in await _write(storage, log, it, rank, tag, level)]
    return [LogObject(name, first, last, rank, len(data), version or "", storage.clock.now())]
