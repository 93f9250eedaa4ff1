"""What a store knows of the sessions that are new to it."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Collection

from fsstore.errors import ConfigurationError
from fsstore.formats.erasure import erasure_name
from fsstore.formats.names import MAX_PART, Key, Project, escape
from fsstore.store import LogHead, Repository, Session

logger = logging.getLogger("fsstore")

_DENIED = (
    "This role may not read the erasure records. Render its policy again, with `fsstore lifecycle "
    "render`."
)
MOST_RECORDS = 1000
"""One listing's worth. In a store with more, each new session asks for its own record."""
MOST_PROJECTS = 100
"""In a store with more, a moved session is looked for only where its entries say that it ran."""


class History:
    """Each listing is made once for all of a tenant's sessions, and only if one needs it."""

    def __init__(self, repository: Repository, incoming: Collection[Key]) -> None:
        self.listed = repository.runtime.now()
        self._repository = repository
        self._traced: dict[str, set[Project]] = {}
        """For each id, the projects that hold a trace of it."""
        self._incoming: dict[str, set[Project]] = {}
        for key in incoming:
            self._incoming.setdefault(key.session, set()).add(Project.of(key))
        self._listed: set[Project] = set()
        self._projects: set[Project] | None = None
        self._records: Collection[str] | None = None
        self._has_listed_records = self._has_tried_records = False
        self._lock = asyncio.Lock()

    async def list_projects(self, projects: Collection[Project]) -> None:
        fresh = {
            it for it in projects if it not in self._listed and len(escape(it.name)) <= MAX_PART
        }
        for key in await self._repository.catalog.keys(fresh):
            self.add(key)
        self._listed |= fresh

    def add(self, key: Key) -> None:
        self._traced.setdefault(key.session, set()).add(Project.of(key))

    def sizes(self) -> Counter[Project]:
        """How many sessions each project that was listed holds a trace of."""
        return Counter(project for projects in self._traced.values() for project in projects)

    def is_traced(self, key: Key) -> bool:
        return Project.of(key) in self._traced.get(key.session, ())

    def is_incoming(self, key: Key) -> bool:
        return Project.of(key) in self._incoming.get(key.session, ())

    async def erased_at(self, session: Session, key: Key, head: LogHead) -> float | None:
        """When the log with this head was last erased. It may have begun again since."""
        if not (head.life or head.ended):
            return await self._recorded(head.log)
        if key.subpath:
            return await session.child_erased_at(head.log)
        tombstone = await session.sidecar() if head.deleted else None
        return await session.erased_at() or (tombstone.time if tombstone else None)

    async def namesakes(self, key: Key, home: Callable[[], str]) -> list[Key]:
        """Where else the store has, or has had, a session with this id.

        `home` gives the project of the directory that the session says it ran in.
        """

        def at_home() -> Project:
            return Project(home(), key.tenant)

        async with self._lock:
            if self._projects is None:
                self._projects = set(await self._repository.catalog.projects())
            few = len(self._projects) <= MOST_PROJECTS
            await self.list_projects(self._projects if few else self._projects & {at_home()})
        found = {*self._traced.get(key.session, ()), *self._incoming.get(key.session, ())}
        if (records := await self._record_names()) is None:
            found.add(at_home())
        elif records:
            projects = {at_home(), *self._listed} if few else {at_home()}
            found |= {it for it in projects if erasure_name(it.key(key.session).log()) in records}
        return [project.key(key.session) for project in sorted(found - {Project.of(key)})]

    async def fate(self, key: Key) -> tuple[bool, float | None]:
        """Whether another session is live, and if not, when it was erased."""
        if not self.is_traced(key):
            return False, await self._recorded(key.log())
        with self._repository.session(key) as session:
            head = (await session.read_main()).head
            if await session.state(head) == "live":
                return True, None
            return False, await self.erased_at(session, key, head)

    async def require_records(self) -> None:
        """Under a role that may not read them, what was erased and pruned would come back."""
        is_listed = await self._record_names() is not None
        async with self._lock:
            if not (is_listed or self._has_tried_records):
                if await self._repository.erasures.is_denied():
                    if self._repository.scope:
                        raise ConfigurationError(f"The tenant may have been erased. {_DENIED}")
                    logger.warning("Sessions that were erased may come back. %s", _DENIED)
                self._has_tried_records = True

    async def _recorded(self, log: str) -> float | None:
        return await self._repository.erasures.time_for(log, await self._record_names())

    async def _record_names(self) -> Collection[str] | None:
        async with self._lock:
            if not self._has_listed_records:
                self._records = await self._repository.erasures.listed(MOST_RECORDS)
                self._has_listed_records = True
        return self._records
