"""Every stored object and old version that holds a text, whether or not a reader would use it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from fsstore.archive.integrity.evidence import segments_in
from fsstore.archive.integrity.purging import SOFT_DELETED, Retained
from fsstore.archive.lanes import Lanes
from fsstore.archive.redacting.finding import Found
from fsstore.archive.redacting.secret import Secret
from fsstore.backends.history import History
from fsstore.backends.storage import Storage
from fsstore.backends.versions import Version
from fsstore.errors import ConfigurationError, DeniedError
from fsstore.formats.features import HOLDING
from fsstore.formats.jsonl import Entry
from fsstore.formats.names import (
    MARKER,
    Key,
    Project,
    birth_of,
    copy_name,
    folder_of,
    log_of,
    parse_object,
    sessions_prefix,
    unescape,
)
from fsstore.formats.pieces import piece_data
from fsstore.formats.redaction import Redaction
from fsstore.formats.seal import CorruptError
from fsstore.formats.segment import Header, Segment, is_behind
from fsstore.formats.sidecar import Sidecar, decode_index, decode_sidecar
from fsstore.runtime import each
from fsstore.store import PROBES, Repository, Session, is_over
from fsstore.store.raw import context_of

EDGE_BYTES = 16 * 1024
"""Of each end of a file's piece, for a match that lies across two."""


class Trace(NamedTuple):
    storage: Storage
    name: str
    size: int
    version: Version | None = None
    """Given only for an old one."""

    def retained(self, reason: str) -> Retained:
        return Retained(self.storage.locate(self.name), self.version and self.version.id, reason)


@dataclass(slots=True)
class Traces:
    """One session's."""

    logs: list[Trace] = field(default_factory=list)
    summaries: list[Trace] = field(default_factory=list)
    fields: set[str] = field(default_factory=set)
    """Those that hold the text, and that no redaction changes."""
    redacted: dict[str, int] = field(default_factory=dict)
    """For each birth of the main log, the newest segment that redacts it."""
    was_redacted: bool = False
    is_stored: bool = False
    other_case: bool = False
    ended: set[str] = field(default_factory=set)
    """The folders of the deleted or expired lives that go whole."""
    births: set[str] = field(default_factory=set)
    """Those of the main logs that hold the text."""
    unseen: list[Retained] = field(default_factory=list)
    """Where storage may keep the text, and does not let anyone look."""

    def __bool__(self) -> bool:
        return bool(self.logs or self.summaries)


class Tracer:
    def __init__(self, repository: Repository, secret: Secret) -> None:
        self._context, self._secret, self._lanes = context_of(repository), secret, Lanes()
        roots, self._scope = repository.roots, repository.scope
        self._retention = {
            roots.summaries: repository.buckets[-1].retention,
            roots.logs: repository.retention,
        }

    async def check_rights(self) -> None:
        """A writer's role could append the record, and could not remove what that masks."""
        probe = f"{sessions_prefix(self._scope or '')}{PROBES}redact"
        try:
            refused = await self._context.originals.delete([probe])
        except ConfigurationError as error:
            refused = {probe: str(error)}
        if refused:
            raise ConfigurationError(
                "Nothing was changed. To redact takes the rights of `fsstore lifecycle render "
                f"janitor`, and storage refuses these credentials a delete: {refused[probe]}"
            )

    async def of_session(self, session: Session) -> Traces:
        key, traces, context = session.key, Traces(), self._context
        prefixes = [key.folder]
        if (await context.settings()).features.has(HOLDING):
            prefixes.append(copy_name(key.folder))
        objects = [it for at in prefixes for it in await self._under(context.originals, at, traces)]
        births = await self._search_logs(key, objects, traces)
        traces.is_stored = bool(births)
        if traces.logs:
            _add_ended(traces, births, objects, await _live_birth(session))
        for trace in await self._at_both_roots(key.sidecar, traces):
            data = await self._read(trace) or b""
            try:
                quotes = self._quotes(decode_sidecar(key.sidecar, data), traces)
            except CorruptError:
                quotes = self._is_in(data)
            traces.summaries += [trace] * quotes
        parts = {unescape(part) or "" for it in objects for part in it.name.split("/")[1:-2]}
        if any(map(self._secret.spans, (parts - {"main", "sub", "files"}) | {key.tenant})):
            traces.fields.add("name")
        if traces or traces.was_redacted:
            for prefix in prefixes:
                traces.unseen += await self._soft_deleted(context.originals, prefix)
            traces.unseen += await self._soft_deleted(context.roots.summaries, key.sidecar)
        return traces

    async def add_index(self, project: Project, sessions: Mapping[str, Traces]) -> None:
        """Give each session the versions of the index that quote its text."""
        name = project.index_name
        for trace in await self._at_both_roots(name, Traces()):
            try:
                rows = decode_index(name, await self._read(trace) or b"").rows
            except CorruptError:
                continue
            for session in sessions.keys() & rows.keys():
                if self._quotes(rows[session].sidecar, sessions[session]):
                    sessions[session].summaries.append(trace)

    async def locked(self, traces: Collection[Trace]) -> list[Retained]:
        """Those that a lock or a provider's hold keeps."""
        found: list[Retained] = []

        async def look(trace: Trace) -> None:
            history, retention = History.of(trace.storage), self._retention[trace.storage]
            protection = await retention.protection()
            if not (history and protection.lockable):
                return
            versions = [trace.version] if trace.version else []
            with suppress(ConfigurationError):  # the attempt to replace it will tell
                versions = versions or [it async for it in history.walk(trace.name) if it.current]
            for version in (it for it in versions if it.name == trace.name):
                if lock := await retention.lock_of(version):
                    kept = trace.retained("locked")
                    found.append(kept._replace(until=lock.until, held=lock.held, lock=lock.name))

        await each(look, traces, width=16)
        return found

    async def remove(self, traces: Iterable[Trace]) -> dict[Trace, str]:
        """Returns what storage refused."""
        refused: dict[Trace, str] = {}

        async def remove(trace: Trace) -> None:
            try:
                if trace.version and (history := History.of(trace.storage)):
                    reason = await history.delete(trace.version)
                else:
                    reason = (await trace.storage.delete([trace.name])).get(trace.name)
            except ConfigurationError as error:
                reason = str(error)
            refused.update({trace: reason} if reason else {})

        await each(remove, traces, width=16)
        return refused

    async def _search_logs(
        self, key: Key, objects: list[Trace], traces: Traces
    ) -> dict[Trace, str]:
        """Returns the birth of the main log that each object belongs to."""
        holding, headers = set[Trace](), list[tuple[Trace, Header]]()
        edges = defaultdict[tuple[str, str, int], set[tuple[Trace, bytes, bytes]]](set)

        async def search(trace: Trace) -> None:
            obj = parse_object(trace.name, trace.size, "", 0)
            async with self._lanes.admit(obj.size if obj else trace.size):
                data, count = await self._read(trace) or b"", 0
                for segment in segments_in(data, parsed=False):
                    header, count = segment.header, count + 1
                    headers.append((trace, header))
                    traces.other_case = traces.other_case or self._secret.has_other_case(segment)
                    pieces = list(map(piece_data, _pieces(key, segment)))
                    for piece in pieces:
                        ends = trace, piece[:EDGE_BYTES], piece[-EDGE_BYTES:]
                        edges[header.log, header.birth, header.number].add(ends)
                    if any(map(self._is_in, pieces)) or (
                        not pieces and self._says(segment, traces)
                    ):
                        holding.add(trace)
                if not (obj and count == obj.last - obj.first + 1) and self._is_in(data):
                    holding.update([] if trace.name.endswith(f"/{MARKER}") else [trace])

        await each(search, objects, width=16)
        for (log, birth, number), own in edges.items():
            for first, _, end in own:
                for second, start, _ in edges.get((log, birth, number + 1), ()):
                    if any(a < len(end) < b for a, b in self._secret.byte_spans(end + start)):
                        holding.update((first, second))
        records = defaultdict[tuple[str, str], dict[int, Redaction]](dict)
        for _, header in headers:
            if header.redaction:
                records[header.log, header.birth][header.number] = header.redaction
                traces.was_redacted = True
                if header.log.startswith(key.log()) and header.redaction.segments:
                    newest = max(header.number, traces.redacted.get(header.birth, 0))
                    traces.redacted[header.birth] = newest
        holding.update(it for it, head in headers if is_behind(head, records[head.log, head.birth]))
        traces.logs = [it for it in objects if it in holding]
        mains = ((it, head) for it, head in headers if head.log.startswith(key.log()))
        traces.births = {head.birth for it, head in mains if it in holding}
        return {it: birth_of(log_of(head.log)) or head.birth for it, head in headers}

    def _says(self, segment: Segment, traces: Traces) -> bool:
        found = Found()
        try:
            for entry in self._secret.candidates(segment):
                found.add(self._secret, entry)
        except CorruptError:
            return self._is_in(segment.data)
        traces.fields |= found.fields
        return bool(found.masks)

    def _quotes(self, sidecar: Sidecar, traces: Traces) -> bool:
        """One from before a redaction may have the start of the text, as titles are cut short."""
        found = Found()
        found.add(self._secret, {"label": sidecar.label, "data": sidecar.data})
        is_earlier = sidecar.stale or sidecar.last < traces.redacted.get(sidecar.birth, 0)
        is_old = sidecar.birth in traces.births or (sidecar.birth in traces.redacted and is_earlier)
        return bool(found.masks) or (is_old and bool(sidecar.label or sidecar.data))

    def _is_in(self, data: bytes) -> bool:
        return any(self._secret.byte_spans(data))

    async def _at_both_roots(self, name: str, traces: Traces) -> list[Trace]:
        """A host that was not told where the summaries are has put some with the sessions."""
        roots = self._context.roots
        found = await self._under(roots.summaries, name, traces)
        if roots.summaries is not roots.logs:
            with suppress(DeniedError):  # a role that may not look there
                await roots.logs.get(name)
                found += await self._under(roots.logs, name, Traces())
        return [it for it in found if it.name == name]

    async def _under(self, storage: Storage, prefix: str, traces: Traces) -> list[Trace]:
        if prefix.endswith("/"):
            found = [
                Trace(storage, it.name, it.size) for it in (await storage.list(prefix)).objects
            ]
        else:
            found = [Trace(storage, prefix, 0)]
        history = History.of(storage)
        if history and (await self._retention[storage].protection()).versioned is not False:
            try:
                old = [it async for it in history.walk(prefix) if it.is_old]
                found += (Trace(storage, it.name, it.size or 0, it) for it in old)
            except ConfigurationError:
                reason = "these credentials may not list old versions"
                traces.unseen.append(Retained(storage.locate(prefix), None, reason))
        return found

    async def _soft_deleted(self, storage: Storage, prefix: str) -> list[Retained]:
        try:
            if history := History.of(storage):
                return [
                    Retained(
                        storage.locate(it.name), it.id, SOFT_DELETED, it.lock and it.lock.until
                    )
                    async for it in history.walk(prefix, soft_deleted=True)
                ]
        except DeniedError:
            reason = "these credentials may not list what soft delete keeps"
            return [Retained(storage.locate(prefix), None, reason)]
        except ConfigurationError:
            pass  # a bucket without soft delete may refuse the question
        return []

    async def _read(self, trace: Trace) -> bytes | None:
        if trace.version and (history := History.of(trace.storage)):
            return await history.get(trace.version)
        blob = await trace.storage.get(trace.name)
        return blob.data if blob else None


async def _live_birth(session: Session) -> str | None:
    """Empty if no life counts, and `None` if damage hides which does."""
    main = await session.read_main()
    if is_over(await session.state(main.head)):
        return ""
    return None if main.faults else main.head.birth


def _add_ended(
    traces: Traces, births: Mapping[Trace, str], objects: Sequence[Trace], live: str | None
) -> None:
    """Removed in part, an ended session would read as damaged for as long as the rest is kept."""
    marked = {folder_of(it.name) for it in objects if it.name.endswith(MARKER) and not it.version}
    gone = {births.get(it, live) for it in traces.logs} - {live} if live is not None else set()
    folders = {folder_of(it.name) for it in traces.logs} & marked
    doomed = [it for it in births if births[it] in gone or folder_of(it.name) in folders]
    traces.ended = {folder_of(it.name) for it in doomed}
    traces.logs = sorted({*traces.logs, *doomed}, key=lambda it: it.name)


def _pieces(key: Key, segment: Segment) -> list[Entry]:
    return segment.entries() if segment.header.log.startswith(f"{key.folder}files/") else []
