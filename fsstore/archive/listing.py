"""The sessions of a whole store, from their summaries."""

from datetime import UTC, datetime
from typing import NamedTuple

from fsstore.archive.find import find_projects
from fsstore.runtime import each
from fsstore.store.api import FsSessionStore, operate
from fsstore.store.root import Root


class SessionInfo(NamedTuple):
    project: str
    session: str
    title: str
    directory: str | None
    active: datetime
    size: int  # of the main transcript, before compression


async def list_sessions(
    store: FsSessionStore, *, project: str | None = None, since: datetime | None = None
) -> list[SessionInfo]:
    """The live sessions of one project or of all, newest first."""
    return await operate(store, lambda root: describe(root, project, since))


async def describe(root: Root, project: str | None, since: datetime | None) -> list[SessionInfo]:
    found: list[SessionInfo] = []

    async def add(name: str) -> None:
        for session, _, sidecar in await root.catalog.list(name):
            if since is None or sidecar.dated >= since.timestamp():
                active, cwd = datetime.fromtimestamp(sidecar.dated, UTC), sidecar.label.get("cwd")
                found.append(SessionInfo(name, session, sidecar.title, cwd, active, sidecar.size))

    await each(add, await find_projects(root, project), width=16)
    return sorted(found, key=lambda info: (info.active, info.project, info.session), reverse=True)
