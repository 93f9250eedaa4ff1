"""Finding where a sound log has come to say something else than it first did."""

from array import array
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterable, MutableSequence, Sequence
from itertools import groupby, pairwise

from fsstore.archive import layout
from fsstore.archive.attachments import Attachment, is_version
from fsstore.archive.integrity.audit import Audit, key_of
from fsstore.archive.integrity.chain import Chain
from fsstore.archive.integrity.flaws import Flaw
from fsstore.errors import DamagedLogError
from fsstore.formats.names import segment_name
from fsstore.formats.order import Ref
from fsstore.formats.revisions import NewCopy, displacements
from fsstore.formats.segment import Header
from fsstore.store import LifeEndedError, Session, Snapshot

Change = tuple[int, str]
"""A segment's number, and what it does."""


async def find_revisions(session: Session, audit: Audit) -> list[Flaw]:
    """The audit tells which logs may hold any, and only those are read again."""
    found = []
    for folder, chain in audit.live.items():
        key = key_of(folder)
        files = _replaced_files(chain.headers) if key.kind == "files" else []
        copies = _new_copies(chain)
        for header in chain.headers:
            if header.redaction and (changed := len(header.redaction.segments)):
                name, span = segment_name(folder, header.number), (header.number, header.number)
                reason = f"records a redaction of {changed:,} earlier segment{'s' * (changed > 1)}"
                found.append(Flaw.of(key, name, reason, "none", "noted", span))
        try:
            log = await session.read(key) if files or copies else None
            if log and log.head.birth == chain.birth:
                found += [
                    Flaw.of(key, segment_name(folder, n), reason, "none", "revised", (n, n))
                    async for n, reason in (
                        _of_file(log, files) if files else _of_entries(log, copies)
                    )
                ]
        except LifeEndedError:
            continue  # deleted since the audit, which the next check against heads will tell
    return found


def _new_copies(chain: Chain) -> list[NewCopy]:
    """The entries that displace a stored one, and those that repeat its uuid further on.

    A batch that has a uuid twice is stored with both, and the SDKs then read only the later.
    """
    found = displacements(chain.headers)
    displacing = {it.new for it in found}
    repeated = _repeated(copy.uuids for copy in chain.segments.values())
    latest: dict[int, Ref] = {}
    for number, copy in sorted(chain.segments.items()):
        if copy.header.source and "repaired" in copy.header.source:
            continue  # a stand-in repeats an entry whose segment has since been restored
        for line, uuid in enumerate(copy.uuids):
            if uuid not in repeated:
                continue
            ref = number, line
            if (old := latest.get(uuid, ref))[0] < number and ref not in displacing:
                found.append(NewCopy(copy.header, old, ref))
            elif uuid not in latest or ref in displacing:
                latest[uuid] = ref
    return sorted(found, key=lambda it: it.header.number)


def _repeated(segments: Iterable[Sequence[int]]) -> set[int]:
    """Counted a share at a time: a dict of all would take a hundred bytes for each entry."""
    shares = defaultdict[int, MutableSequence[int]](lambda: array("q"))
    for uuids in segments:
        for uuid in filter(None, uuids):
            shares[uuid % 64].append(uuid)
    return {uuid for it in shares.values() for uuid, count in Counter(it).items() if count > 1}


async def _of_entries(log: Snapshot, copies: Sequence[NewCopy]) -> AsyncIterator[Change]:
    for number, group in groupby(await log.changes(copies), lambda it: it.number):
        first, *others = group
        more = f" and {len(others):,} more" if others else ""
        yield number, f"changes the content of the entry {first.uuid}{more}"


async def _of_file(
    log: Snapshot, versions: Sequence[tuple[Header, Header]]
) -> AsyncIterator[Change]:
    for before, after in versions:
        old, new = Attachment.stored(log, before), Attachment.stored(log, after)
        try:
            grown = await new.extends(old)
        except DamagedLogError:
            grown = False
        if not grown:
            yield after.number, f"changes the content of the file {new.path}"


def _replaced_files(headers: Sequence[Header]) -> list[tuple[Header, Header]]:
    """Each version of a file that the agent never rewrites, with a different one that follows."""
    versions = [(it, it.source) for it in headers if it.source and is_version(it)]
    return [
        (before, after)
        for (before, old), (after, new) in pairwise(versions)
        if old["sha256"] != new["sha256"] and layout.only_grows(old["path"])
    ]
