"""Redacting one log: first a record, from which on every reader masks the text, then the objects.

A rewritten segment keeps its place in the chain under the digest that it had. So any mix of old and
new objects is a whole log, writers go on undisturbed, and the work can stop anywhere.
"""

import asyncio
from dataclasses import replace
from typing import get_args

from fsstore.backends.requester import acting_on
from fsstore.errors import ConfigurationError, contended
from fsstore.formats.features import REDACTING
from fsstore.formats.names import SEGMENT, Key, LogKind, LogObject, birth_of, pack_name
from fsstore.formats.redaction import Redaction, mask_source, texts_of
from fsstore.formats.seal import CorruptError, compress
from fsstore.formats.segment import decode, redact, up_to_date
from fsstore.log import gc
from fsstore.log.head import LogHead
from fsstore.log.listing import is_deleted, list_lives
from fsstore.log.scan import LifeEndedError
from fsstore.log.snapshot import Snapshot
from fsstore.log.writes import Control
from fsstore.runtime import both, each
from fsstore.store import reading
from fsstore.store.appending import append
from fsstore.store.logs import SessionLogs
from fsstore.timing import TOUCH_INTERVAL


async def record(
    logs: SessionLogs, key: Key, log: Snapshot, redaction: Redaction, *, only_ahead: bool = False
) -> LogHead | None:
    """Append the record. With `only_ahead`, `None` instead if it would change a stored segment.

    Also `None` if a file's log has grown. We work out the new digests of its versions, and another
    version ends, whose first pieces these masks change. Its digest would no longer fit.
    """
    masks, changed, done = redaction.masks, dict[int, str](), 0
    for _ in range(logs.context.runtime.limits.passes):
        head = log.head
        async for segment in log.scan(done):
            if (new := redact(segment, masks)) is not segment:
                changed[segment.header.number] = new.sha256
        if changed and (only_ahead or (done and key.kind == "files")):
            return None
        if changed:
            await _refuse_if_held(logs)
        await logs.context.enable(REDACTING)
        source = mask_source(head.header.source if head.header else None, masks)
        write = Control(head, source=source, redaction=replace(redaction, segments=changed))
        if (result := await append(logs, key, write)).done:
            await logs.summary.flush()
            return result.head
        again = await reading.read(logs, key)
        if again is None or not again.head.same_life(head):
            raise LifeEndedError(f"{log.url} was deleted during its redaction.")
        log, done = again, head.next
        if log.head.redactions != head.redactions:  # which have changed what we had seen
            changed, done = {}, 0
    raise contended(log.url)


async def tell_children(logs: SessionLogs) -> None:
    """Record the session's texts in each child log, if a writer may still be at work on it.

    A subagent runs while the main log is idle. Its writer goes by the main log as it remembers it,
    until it touches that, and would store the text again. Now its next create meets our record.
    """
    main = await reading.read(logs, logs.key)
    if main is None or await logs.context.now() - main.head.active > 2 * TOUCH_INTERVAL:
        return

    texts = Redaction(texts=texts_of(main.head.redactions.values()))

    async def tell(key: Key) -> None:
        log = await reading.read(logs, key)
        if log and (news := texts.beyond(log.head.redactions)):
            await record(logs, key, log, news)

    if texts.texts:
        for kind in get_args(LogKind):
            await each(tell, await reading.list_children(logs, kind), width=8)


async def rewrite(logs: SessionLogs, head: LogHead) -> dict[str, str]:
    """Replace each object that still holds what a record masks. Returns what storage refused."""
    storage, checked = logs.context.originals, logs.context.runtime.now()
    numbers = {number for it in head.redactions.values() for number in it.segments}
    refused: dict[str, str] = {}

    async def rewrite_one(obj: LogObject) -> None:
        if (blob := await storage.get(obj.name)) is None:
            return
        old = decode(obj, blob.data)
        data = b"".join(up_to_date(it, head.redactions).data for it in old)
        if old[0].header.birth != head.birth or data == b"".join(it.data for it in old):
            return
        if obj.rank == SEGMENT:  # its number stays taken, for a writer who has not seen it yet
            await storage.put(obj.name, data, blob.version)
        else:
            tag = storage.runtime.new_id()
            name = pack_name(head.folder, obj.rank, obj.first, obj.last, len(data), tag)
            await storage.put(name, await asyncio.to_thread(compress, data))
            kept = await gc.remove(logs.context.logs, [obj.name], checked)
            refused.update(kept)

    async def attempt(obj: LogObject) -> None:
        try:
            await rewrite_one(obj)
        except (ConfigurationError, CorruptError) as error:
            refused[obj.name] = str(error)

    lives, _ = await both(list_lives(storage, head.folder, page=None), _refuse_if_held(logs))
    objects = (obj for life in lives for obj in life.objects)
    due = [it for it in objects if not numbers.isdisjoint(range(it.first, it.last + 1))]
    with acting_on(head.checked):
        await each(attempt, due, width=4)
    main = (await logs.read_main()).head
    if main.birth not in (head.birth, birth_of(head.log)) or await is_deleted(storage, head.folder):
        raise LifeEndedError(f"{storage.locate(head.folder)} was deleted during its redaction.")
    return refused


async def _refuse_if_held(logs: SessionLogs) -> None:
    await logs.context.read_settings()
    await logs.refuse_if_held()
