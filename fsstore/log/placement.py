"""From a write to the segment that it calls for. Pure."""

import math
from dataclasses import replace
from functools import partial

from fsstore.formats.features import REDACTING
from fsstore.formats.jsonl import Batch
from fsstore.formats.lease import is_later
from fsstore.formats.redaction import Redactions, mask_batch
from fsstore.formats.segment import WRITER_LENGTH, Header
from fsstore.log.contents import Contents, Depth
from fsstore.log.head import LogHead
from fsstore.log.writes import NO_ENTRIES, Append, Control, FilePiece, ImportChunk, Touch, Write
from fsstore.redelivery import Plan, meta_of, plan
from fsstore.timing import CLOCK_TOLERANCE


def batch_of(write: Write) -> Batch:
    return NO_ENTRIES if isinstance(write, Touch) else write.batch


def without_redacted(write: Write, redactions: Redactions) -> Write:
    """A batch that is sent again, or was queued, must not bring a redacted text back."""
    if not (redactions and isinstance(write, Append | ImportChunk)):
        return write
    return replace(write, batch=mask_batch(write.batch, redactions))


def depth_for(
    write: Write, write_id: str, head: LogHead | None, contents: Contents | None, now: float
) -> Depth:
    """How well the log must be known to place a write. Knowing it better may raise the answer."""
    if isinstance(write, ImportChunk) and write.merge:
        return Depth.OUTLINE
    if not isinstance(write, Append):
        return Depth.HEAD
    if isinstance(write, FilePiece):
        # A segment without a fence, such as a redaction's, does not tell whose came before it.
        newest = (head.header.fence or math.inf) if head and head.header else 0
        in_doubt = write.gap or write.delay() or (write.fence and write.fence.token < newest)
        return Depth.IDS if in_doubt else Depth.HEAD
    if contents is None or contents.seen is None or write.gap:
        return Depth.IDS
    late = _follows(write, write_id, contents, now) is not None
    replay = write.cursor or contents.seen.overlaps(write.batch.entries)
    return Depth.IDS | Depth.OUTLINE if late or replay else Depth.IDS


def place(write: Write, write_id: str, head: LogHead, contents: Contents, now: float) -> Plan:
    """Which of the entries are new, and where they go."""
    if isinstance(write, ImportChunk) and write.plan:
        return write.plan
    if isinstance(write, FilePiece) and later_holders(write, contents, now):
        return Plan([], [], None)
    entries = batch_of(write).entries
    planned = Depth.OUTLINE in depth_for(write, write_id, head, contents, now)
    if not (planned and contents.outline and isinstance(write, Append | ImportChunk)):
        edits = write.edits if isinstance(write, ImportChunk | Control) else ()
        return Plan(list(range(len(entries))), list(edits), None)
    follows = _follows(write, write_id, contents, now) if isinstance(write, Append) else None
    later = later_holders(write, contents, now)
    gap = _own_gap(write_id, contents)
    passed = _since_gap(gap, contents)
    return plan(
        contents.outline,
        list(map(meta_of, entries)),
        head.next,
        cursor=write.cursor if gap is None else None,  # that of a replay which has gone on
        follows=follows,
        behind=_own_earlier(write, contents, follows) - passed.union(later),
        ahead_of=passed,
        yields_to=later,
        before=None if gap is None else contents.gaps[gap].before,
        own=partial(_segments_of, write_id[:WRITER_LENGTH], contents),
        delivery=isinstance(write, ImportChunk),
    )


def later_holders(write: Write, contents: Contents, now: float) -> list[int]:
    """The segments that were appended under a later lease than this write."""
    if not (isinstance(write, Append) and write.fence and write.fence.token < contents.fence):
        return []
    token = write.fence.token
    return [it.number for it in contents.writes if is_later(it.fence, token, now)]


def filled_gaps(write: Write, write_id: str, contents: Contents) -> tuple[int, ...]:
    """The gaps that this write closes: it is their batch, or a re-import that holds it."""
    if not contents.gaps or not isinstance(write, Append | ImportChunk):
        return ()
    uuids = {meta_of(entry).uuid for entry in write.batch.entries} - {None}
    return tuple(n for n, gap in contents.gaps.items() if gap.id == write_id or gap.uuid in uuids)


def changes_nothing(write: Write, change: Plan) -> bool:
    """Whether the write is a batch that the log has already. Any other is stored as it is."""
    compared = not write.gap if isinstance(write, Append) else getattr(write, "merge", False)
    return compared and not (change.keep or change.edits)


def next_header(
    write: Write, write_id: str, head: LogHead, change: Plan, now: float, birth: str
) -> Header:
    last = head.header or Header(head.folder, -1, "", None, now)
    header = last.successor(head.next, write_id, head.prev, now)
    header.birth, header.renewed = birth, head.renewed if head.started else now
    header.count, header.json = len(change.keep), batch_of(write).dialect
    header.edits, header.edited = tuple(change.edits), last.edited or bool(change.edits)
    header.source = None if change.keep or change.edits else last.source
    if isinstance(write, ImportChunk | Control) and write.redaction:
        header.redaction, header.redactions = write.redaction, (*last.redactions, head.next)
        header.features = last.features.union(REDACTING)
    match write:
        case Append():
            header.fence = write.fence.token if write.fence else 0
            if (said := _when_said(write, change)) is not None:
                header.dated = min(max(said, head.dated), now)
            if write.gap:
                return replace(header, gap=write.gap, source=None)
            if isinstance(write, FilePiece):
                return replace(header, source=write.source)
            return header
        case Touch():
            return replace(header, dated=write.dated and min(write.dated, now))
        case ImportChunk():
            time = min(max(write.active, head.active), now) if write.active else now
            source = write.source or header.source
            return replace(header, time=time, dated=min(write.dated, time), source=source)
        case Control():
            return replace(
                header,
                birth=write.birth or header.birth,
                time=head.active or write.time,
                dated=write.dated or last.dated,
                end=write.end,
                compacted=write.compacted or header.compacted,
                renewed=write.renewed or header.renewed,
                source=write.source or header.source,
                lost=write.lost or header.lost,
            )


def _when_said(write: Append, change: Plan) -> float | None:
    """If that was not just now. Dated by its call, a re-import of an old turn would pass for newer
    than another host's backlog, which would then go in front of it."""
    times = [delay.called] if (delay := write.delay()) else []
    if change.cursor and change.cursor.chunk:
        times += [max(change.cursor.time, *(meta_of(it).time for it in write.batch.entries))]
    return min(times, default=None)


def _segments_of(writers: str | tuple[str, ...], contents: Contents) -> set[int]:
    return {it.number for id_, it in contents.writes.newest_first() if id_.startswith(writers)}


def _own_gap(write_id: str, contents: Contents) -> int | None:
    return next((number for number, gap in contents.gaps.items() if gap.id == write_id), None)


def _since_gap(gap: int | None, contents: Contents) -> set[int]:
    """The segments that have passed a batch while it was set aside."""
    return set() if gap is None else {it.number for it in contents.writes if it.turn > gap}


def _own_earlier(write: Write, contents: Contents, follows: int | None) -> set[int]:
    """The segments after `follows` from the writers ahead of this batch in its queue.

    One store object can hold a lapsed lease and the next, so a later holder's may be among those.
    """
    if follows is None or not (isinstance(write, Append) and (delay := write.delay())):
        return set()
    return {number for number in _segments_of(delay.writers, contents) if number > follows}


def _follows(write: Append, write_id: str, contents: Contents, now: float) -> int | None:
    """The segment that a late batch belongs after, if others have been stored since.

    It is read off the log, so the answer is the same in any process and with any cache.
    """
    queued = _before_outage(write, write_id, contents, now)
    if later := later_holders(write, contents, now):
        return later[0] - 1 if queued is None else min(later[0] - 1, queued)
    return queued


def _before_outage(write: Append, write_id: str, contents: Contents, now: float) -> int | None:
    """The newest segment from before the outage, or else its writer's own batch before it.

    Our batch is queued, and a holder before us thaws and appends. Its segment is newer than our
    outage, but its turn is not. So an earlier holder's counts as our own.
    """
    if (delay := write.delay()) is None:
        return None
    own_gap = _own_gap(write_id, contents)
    token, passed = write.fence.token if write.fence else 0, False
    for other_id, (number, dated, at_end, _, fence) in contents.writes.newest_first():
        earlier = not delay.since < dated < now + CLOCK_TOLERANCE
        own = at_end and (other_id.startswith(delay.writers) or 0 < fence <= token)
        if (earlier or own) and (own_gap is None or number < own_gap):
            return number if passed else None
        passed = True
    return -1 if passed else None
