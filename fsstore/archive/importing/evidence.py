"""Whether an origin would replace what was archived, and not just add to it."""

import json
from hashlib import sha256

from fsstore.archive.attachments import Attachment, is_superseded
from fsstore.archive.exporting.relocation import has_left_checkout
from fsstore.formats.jsonl import Batch, Entry, freeze
from fsstore.formats.order import Ref
from fsstore.formats.revisions import changes_content, wording
from fsstore.formats.speech import said_in
from fsstore.redelivery import Plan
from fsstore.store import Snapshot


def replaced_by(log: Snapshot, plan: Plan) -> dict[Ref, int]:
    """The archived entries that this plan displaces, and by which lines of the batch."""
    return {
        edit.target: plan.keep[edit.entry[1]]
        for edit in plan.edits
        if edit.op == "over" and edit.target[0] < edit.entry[0] == log.head.next
    }


async def displaced(log: Snapshot, plan: Plan) -> dict[int, Entry]:
    """The archived entries that this plan displaces, by the places in the batch of the new ones."""
    if not (replacing := replaced_by(log, plan)):
        return {}
    found, numbers = {}, {number for number, _ in replacing}
    async for segment in log.scan(min(numbers), max(numbers)):
        number = segment.header.number
        for line, old in enumerate(segment.entries() if number in numbers else ()):
            if (index := replacing.get((number, line))) is not None:
                found[index] = old
    return found


def only_relocated(batch: Batch, olds: dict[int, Entry]) -> dict[int, Entry]:
    """Those of the `displaced` entries in which an export has rewritten paths, and nothing else."""
    return {i: old for i, old in olds.items() if has_left_checkout(old, batch.entries[i])}


async def changed_texts(
    log: Snapshot, batch: Batch, plan: Plan, olds: dict[int, Entry]
) -> dict[int, Entry]:
    """Those whose text would change, and the records of queued prompts whose text would."""
    changed = {i: old for i, old in olds.items() if changes_content(old, batch.entries[i])}
    retyped = {it.text for index in changed for it in said_in(batch.entries[index])}
    return changed | await _changed_in_queue(log, batch, plan, retyped)


async def _changed_in_queue(
    log: Snapshot, batch: Batch, plan: Plan, retyped: set[str]
) -> dict[int, Entry]:
    """The record of a queued prompt has no uuid. It goes by its time, or with its turn's text."""
    new = {
        mark: i
        for i in plan.keep
        if (mark := _queued_at(entry := batch.entries[i]))
        if "timestamp" in entry or str(entry.get("content")) in retyped
    }
    if not new:
        return {}
    in_batch = {(mark, _prompt(it)) for it in batch.entries if (mark := _queued_at(it))}
    return {
        new[mark]: old
        async for segment in log.scan()
        for old in segment.entries()
        if (mark := _queued_at(old)) in new and (mark, _prompt(old)) not in in_batch
    }


def _queued_at(entry: Entry) -> str:
    is_queued = entry.get("type") == "queue-operation"
    return f"{entry.get('operation')} {entry.get('timestamp')}" if is_queued else ""


def _prompt(entry: Entry) -> str:
    return wording({"message": {"content": entry.get("content")}})


async def is_stale_metadata(log: Snapshot, metadata: Entry, written: float) -> bool:
    """`is_superseded`, for a subagent's metadata, whose versions are entries."""
    versions = [
        Attachment.of("", _spelled(entry), 0)._replace(written=segment.header.time)
        async for segment in log.scan()
        for entry in segment.entries()
        if entry.get("type") == "agent_metadata"
    ]
    return is_superseded(versions, sha256(_spelled(metadata)).hexdigest(), written, 0)


def _spelled(entry: Entry) -> bytes:
    return json.dumps(entry, sort_keys=True).encode()


def with_entries(batch: Batch, entries: dict[int, Entry]) -> Batch:
    """The batch with these in place of its own, so that all else is planned round them."""
    lines, copies, dialect = list(batch.lines), list(batch.entries), batch.dialect
    for index, entry in entries.items():
        (lines[index],), (copies[index],), own = freeze([entry])
        dialect = own if own == "wide" else dialect
    return Batch(lines, copies, dialect)
