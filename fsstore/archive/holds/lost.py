"""Sessions whose hold is no longer declared, and which a command that destroys must spare."""

from collections.abc import Sequence

from fsstore.archive.naming import Skipped, name_all
from fsstore.archive.projects import ProjectName, check_project, match_projects
from fsstore.formats.holds import LOST
from fsstore.formats.names import Key
from fsstore.formats.tenants import covers
from fsstore.store import Repository

_REMOVED = ("absent", "retained")


async def spare_lost(
    repository: Repository, keys: Sequence[Key], project: ProjectName | None, *, by_name: bool
) -> tuple[list[Key], list[Skipped]]:
    """The rest of a selection, and those of it whose hold is lost.

    One of which only the copy is left has no date and may be in no listing, and yet may be meant.
    """
    found = await repository.holds.lost(repository.scope or "", keys if by_name else None)
    others = [it for it in found.difference(keys) if covers(repository.scope, it.tenant)]
    if project is not None:
        projects = match_projects({it.project for it in others}, check_project(project))
        others = [it for it in others if it.project in projects]
    unseen = (it.key for it in await name_all(repository, others) if it.state in _REMOVED)
    lost = sorted(found.intersection(keys).union(unseen))
    return [it for it in keys if it not in found], [Skipped.of(it, LOST) for it in lost]
