"""Which store and tenant a session was copied from, so that only their erasures reach it."""

from contextlib import suppress
from typing import NamedTuple

from fsstore.archive.importing.origin import Source, digest
from fsstore.archive.manifest import Manifest, listed_logs
from fsstore.formats.jsonl import fingerprint
from fsstore.formats.names import Key
from fsstore.store import LifeEndedError, Repository, SessionView, Snapshot


class Provenance(NamedTuple):
    """One tenant of a source, in digests. Neither id nor URL alone tells it from all others:
    a clone of a store has its id, and a folder on another host may have its URL."""

    store: str
    """By the id in its root's record or, if it has none, by its URL."""
    url: str
    former: str
    """By the id that its record has superseded."""

    @classmethod
    async def of(cls, origin: Repository, tenant: str) -> "Provenance":
        record = (await origin.roots.locate()).theirs.record
        names = record and record.id, origin.url, record and record.supersedes
        return cls(*(digest([name or origin.url, tenant])[:16] for name in names))

    @property
    def fields(self) -> Source:
        return {"from_store": self.store, "from_url": self.url}

    def may_be_behind(self, record: Source) -> bool:
        return record.get("from_store") in self or record.get("from_url") == self.url

    def is_behind(self, record: Source, *, anywhere: bool = False) -> bool:
        """Whether it wrote this record. With `anywhere`, it may have had another URL then."""
        return record.get("from_store") in self and (anywhere or record.get("from_url") == self.url)


async def standing_record(session: SessionView) -> Source:
    """That of the last import, unless another writer has added to any of its logs since."""
    record, listing = newest_source(session.main), await session.listing()
    manifest, lengths = Manifest.of(record), listed_logs(listing, session.main.head.birth)
    for key, child in (await session.children(listing)).items():
        with suppress(LifeEndedError):
            if lengths.get(key) != manifest.length(key) and not _is_copied(await child.read()):
                return {}
    return record


def newest_source(log: Snapshot) -> Source:
    header = log.head.header
    return (header and header.source) or {}


def _is_copied(child: Snapshot) -> bool:
    """A copied subagent names its `origin`, and a copied file its first `time`."""
    return not newest_source(child).keys().isdisjoint(("origin", "time"))


async def has_more(session: SessionView, original: SessionView) -> bool:
    """Whether a session has an entry or a file that the one to be merged into it lacks."""
    theirs = await original.children()
    if not await _contents(session.key, session.main) <= await _contents(
        session.key, original.main
    ):
        return True
    for key, child in (await session.children()).items():
        other = theirs.get(key._replace(tenant=original.key.tenant))
        known = await _contents(key, await other.read()) if other else set()
        if not await _contents(key, await child.read()) <= known:
            return True
    return False


async def _contents(key: Key, log: Snapshot) -> set[str | int]:
    if key.kind == "files":
        ends = [it.header.source async for it in log.scan()]
        return {it["sha256"] for it in ends if it and "sha256" in it}
    return {
        uuid if isinstance(uuid := entry.get("uuid"), str) else fingerprint(entry)
        async for segment in log.scan()
        for entry in segment.entries()
    }
