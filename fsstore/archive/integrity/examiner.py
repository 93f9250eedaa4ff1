"""Auditing sessions that may be in use, without taking a race for damage."""

from collections.abc import Collection, Sequence

from fsstore.archive.caveats import LOST_AT_SOURCE
from fsstore.archive.find import check_ids, select
from fsstore.archive.integrity.audit import Audit
from fsstore.archive.integrity.evidence import Collector, Evidence, object_of
from fsstore.archive.integrity.flaws import Flaw
from fsstore.archive.manifest import Manifest, shortfall_of
from fsstore.archive.projects import ProjectName, check_project, match_projects, of_directory
from fsstore.backends.versions import Version
from fsstore.errors import InvalidInputError, UnsupportedError
from fsstore.formats.jsonl import fingerprint
from fsstore.formats.names import (
    Key,
    Project,
    folder_of,
    parse_log,
    parse_session,
    sessions_prefix,
)
from fsstore.formats.seal import CorruptError
from fsstore.formats.sidecar import Row, decode_index
from fsstore.formats.tenants import covers
from fsstore.store import Repository, Session, SessionListing
from fsstore.store.raw import context_of
from fsstore.timing import SETTINGS_VALIDITY

MOST_PASSES = 5

_OLD_HOST = (
    " A host on fsstore 0.1.0 leaves this: it stores a session's start, with no tenant, and then "
    "refuses the store. Upgrade any such host. If the session is a tenant's, remove this one with "
    "`fsstore rm --no-tenant`."
)

Fingerprint = tuple[str, int]
"""A sidecar's version, and a hash of what it said."""


class Examiner:
    def __init__(self, repository: Repository) -> None:
        self.collector = Collector(context_of(repository))
        self._repository = repository
        self._context = context_of(repository)

    async def audit(self, session: Session, *, versioned: bool = True) -> Audit:
        """A listing is no snapshot, so a failure counts only if the next pass finds it again."""
        earlier: set[Flaw] = set()
        for _ in range(MOST_PASSES):
            audit = await self._audit_once(
                session, versioned=versioned, max_age=0 if earlier else SETTINGS_VALIDITY
            )
            if audit.failures <= earlier:
                break
            earlier = audit.failures
        return audit

    async def _audit_once(self, session: Session, *, versioned: bool, max_age: float) -> Audit:
        key, context, started = session.key, self._context, self._context.runtime.now()
        # First, so that the marker of any delete that has hidden these is in the evidence.
        versions = await self.collector.old_objects(key) if versioned else []
        evidence = await self.collector.gather(key)
        settings, now = await context.settings(max_age), await context.now(started)
        audit = Audit(evidence, settings, now)
        ended = {life.folder for life in evidence.lives if life.marker} - audit.live.keys()
        versions = [version for version in versions if folder_of(version.name) not in ended]
        if audit.failures or _are_suspect(versions, evidence, audit.horizon):
            await self.collector.dig(evidence, versions)
            audit = Audit(evidence, settings, now)
        if audit.main:
            audit.flaws += await _missing_parts(
                session, audit, SessionListing(evidence.lives, started)
            )
        return audit

    async def audit_index(self, project: Project, seen: dict[str, Fingerprint]) -> list[Flaw]:
        """An index may lack a session or lag. What it says of a sidecar's version must be so."""
        name = project.index_name
        if (blob := await self._context.mutable.get(name)) is None:
            return []
        try:
            rows = decode_index(name, blob.data).rows
        except UnsupportedError:
            return []
        except CorruptError as error:
            return [Flaw.of(project.key(""), name, str(error), "rebuild")]
        return [
            Flaw.of(project.key(session), name, f"misquotes the summary of {session}", "rebuild")
            for session, row in rows.items()
            if session in seen
            and seen[session][0] == row.version
            and seen[session] != fingerprint_of(row)
            if not (row.sidecar.empty and row.sidecar.stale)  # blanked at its expiry
        ]

    async def versioned_sessions(self, project: Project | None = None) -> set[Key]:
        """The sessions that have old versions, even if nothing else is left of them."""
        scope = self._repository.scope
        prefix = project.sessions if project else sessions_prefix(scope or "")
        keys = {parse_session(it.name) async for it in self.collector.walk_old(prefix)}
        return {key for key in keys if key and covers(scope, key.tenant)}

    async def find(
        self, names: Sequence[str], project: ProjectName | None, saved: Collection[Key] = ()
    ) -> list[Key]:
        """As `select`, which knows no session that is only old versions or `saved` heads by now."""
        names = check_ids(names)
        try:
            return await select(self._repository, names, project)
        except InvalidInputError:
            if not names:
                raise
            listed = await select(self._repository)
            known = within(project, {*listed, *saved, *await self.versioned_sessions()})
            found = [
                await of_directory(self._repository, matching(name, known), project)
                for name in names
            ]
            if all(len(keys) == 1 for keys in found):
                return [key for (key,) in found]
            raise


def within(project: ProjectName | None, keys: Collection[Key]) -> set[Key]:
    if project is None:
        return set(keys)
    projects = match_projects({key.project for key in keys}, check_project(project))
    return {key for key in keys if key.project in projects}


def matching(name: str, keys: Collection[Key]) -> list[Key]:
    """The sessions with this id or, if there is none, with this prefix."""
    exact = [key for key in keys if key.session == name]
    return exact or [key for key in keys if name and key.session.startswith(name)]


def fingerprint_of(row: Row) -> Fingerprint:
    return row.version, fingerprint(row.sidecar._asdict())


async def _missing_parts(session: Session, audit: Audit, listing: SessionListing) -> list[Flaw]:
    """The subagents and files that the main log tells of, and that storage lacks."""
    key, folder = session.key, audit.homes[session.key.log()].folder
    if any(flaw.name.startswith(folder) for flaw in audit.failures):
        return []  # the import's last record may be in what is damaged
    shortfall = await shortfall_of(session, audit.source, audit.birth, listing)
    if shortfall:
        problems = shortfall.problems
        if shortfall.unfinished and any(audit.settings.features) and not key.tenant:
            problems[0] += _OLD_HOST
        return [Flaw.of(key, key.folder, it, "import", "incomplete") for it in problems]
    logs = (parsed[0] for life in listing.lives if (parsed := parse_log(life.log)))
    unstored = audit.evidence.mentions[folder].unstored(logs)
    flaws = [Flaw.of(key, key.folder, it, "import", "noted") for it in unstored]
    if Manifest.of(audit.source).lost_at_source:
        flaws.append(Flaw.of(key, key.folder, LOST_AT_SOURCE, "none", "accepted"))
    return flaws


def _are_suspect(versions: Sequence[Version], evidence: Evidence, horizon: float) -> bool:
    """Whether any was overwritten, or lies past the end. Expiry and compaction leave neither."""
    present = {obj.name for life in evidence.lives for obj in life.objects}
    ends = {life.folder: life.last for life in evidence.lives}
    return any(
        obj.name in present
        or (obj.modified >= horizon and obj.last > ends.get(folder_of(obj.name), -1))
        for obj in filter(None, map(object_of, versions))
    )
