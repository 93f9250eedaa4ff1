"""The same session on the other side of `--tenant`, which may be forgotten, or be given later."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress

from fsstore.archive.importing.history import History
from fsstore.errors import DeniedError
from fsstore.formats.erasure import erasure_name, erasures_prefix
from fsstore.formats.names import Key, Project
from fsstore.store import Repository, Session

MOST_TENANTS = 1000
"""In a store with more, only the erasure records are asked."""
MOST_RECORDS = 100_000
"""A hundred listings' worth. In a store with more, only the tenants' folders are asked."""


class Tenants:
    """For sessions with no tenant. Each listing is made once, and only if a session needs it."""

    where = " as a tenant's"

    def __init__(self, repository: Repository) -> None:
        self.repository = repository
        self._history = History(repository, ())
        self._projects: dict[str, list[Project]] | None = None
        """The tenants' projects, by name."""
        self._records: dict[str, list[str]] = {}
        """The tenants' erasure records, by the name that the same would have with no tenant."""
        self._lock = asyncio.Lock()

    async def fate(self, key: Key, home: Callable[[], str]) -> tuple[list[Key], float | None]:
        """The tenants' live sessions of this id, and when another was last erased.

        They are looked for in its project, and in `home`, where it says that it ran.
        """
        names, live, times = {key.project, home()}, list[Key](), list[float | None]()
        with suppress(DeniedError):
            async with self._lock:
                if self._projects is None:
                    self._projects = {}
                    await self._survey(self._projects)
                projects = [it for name in names for it in self._projects.get(name, ())]
                await self._history.list_projects(projects)
            for other in filter(self._history.is_traced, (it.key(key.session) for it in projects)):
                is_live, erased = await self._history.fate(other)
                live += [other] * is_live
                times.append(erased)
        for name in names:
            for record in self._records.get(erasure_name(key._replace(project=name).log()), ()):
                times.append(await self.repository.erasures.time(record))
        return sorted(live), max(filter(None, times), default=None)

    async def _survey(self, projects: dict[str, list[Project]]) -> None:
        for record in await self.repository.erasures.listed(MOST_RECORDS) or ():
            if (bare := _without_tenant(record)) != record:
                self._records.setdefault(bare, []).append(record)
        if len(await self.repository.catalog.tenants()) - 1 <= MOST_TENANTS:
            for project in await self.repository.catalog.projects():
                if project.tenant:
                    projects.setdefault(project.name, []).append(project)


class Tenantless:
    """For a tenant's sessions, which may have been imported before the store had tenants."""

    where = " when it had no tenant"

    def __init__(self, repository: Repository) -> None:
        self.repository = repository
        self._history = History(repository.without_tenant(), ())
        self._is_denied = False
        self._lock = asyncio.Lock()

    async def fate(self, key: Key, home: Callable[[], str]) -> tuple[list[Key], float | None]:
        """As `Tenants.fate`. A role of the tenant's own learns nothing."""
        if self._is_denied:
            return [], None
        bare = key._replace(tenant="")
        try:
            async with self._lock:
                await self._history.list_projects({Project.of(bare)})
            others = [bare, *await self._history.namesakes(bare, home)]
            fates = {it: await self._history.fate(it) for it in others}
        except DeniedError:
            self._is_denied = True
            return [], None
        times = (erased for _, erased in fates.values() if erased)
        return [it for it in others if fates[it][0]], max(times, default=None)


Across = Tenants | Tenantless


def session_across(repository: Repository, key: Key) -> AbstractContextManager[Session]:
    """A session of the repository's, or one that `Tenantless` has found."""
    return (repository if key.tenant else repository.without_tenant()).session(key)


def _without_tenant(record: str) -> str:
    return erasures_prefix("") + record.rpartition("/")[2]
