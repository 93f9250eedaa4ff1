"""What else a store holds of the sessions that are to be deleted, under other keys."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from fsstore.archive.find import select
from fsstore.archive.naming import Named, Skipped, name_all
from fsstore.archive.projects import first_text
from fsstore.errors import DeniedError, UnsupportedError
from fsstore.formats.advice import command_for
from fsstore.formats.erasure import erasure_name
from fsstore.formats.names import Key, Project, is_uuid
from fsstore.store import Repository, Session


async def former_subagents(
    repository: Repository, named: Sequence[Named], purge: bool
) -> dict[Key, str]:
    """The subagents of these sessions that 0.1.0 stored as sessions, each with its parent's id."""
    going = {it.key for it in named}
    keys = await repository.catalog.keys({Project.of(it) for it in going}, retained=purge)
    others = (it for it in keys if it.session.startswith("agent-") and it not in going)
    parents = await _ids_in_entries(repository, others, purge)
    return {key: parent for key, parent in parents.items() if key.sibling(parent) in going}


async def other_copies(
    repository: Repository, named: Sequence[Named], purge: bool
) -> tuple[dict[Key, list[str]], list[Skipped]]:
    """For each, the projects in which a namesake stays, as after a move. And the renamed copies."""
    going, projects, renamed = {it.key for it in named}, dict[Key, list[str]](), list[Skipped]()
    for tenant in sorted({it.tenant for it in going}):
        own = [it for it in going if it.tenant == tenant]
        ids = {it.session for it in own}
        keys = [it for it in await select(repository.within(tenant)) if it not in going]
        namesakes: dict[str, list[str]] = {}
        for key in await _stored(repository, [it for it in keys if it.session in ids]):
            namesakes.setdefault(key.session, []).append(key.project)
        projects |= {it: list(namesakes.get(it.session, ())) for it in own}
        for key, original in (await _renamed(repository, keys, own, purge)).items():
            reason = (
                f"is a renamed copy of {original}, and stays. {_removal(key, purge)} deletes it"
            )
            renamed.append(Skipped.of(key, reason))
    return projects, sorted(renamed)


async def tenantless_copies(
    repository: Repository, tenant: str, keys: Sequence[Key], purge: bool
) -> list[Skipped]:
    """What an import without --tenant, or one by 0.1.0, has stored of the tenant's sessions."""

    def left(key: Key) -> Skipped:
        return Skipped.of(
            key,
            "is also stored with no tenant, as by an import without --tenant or by fsstore 0.1.0, "
            f"and that stays. If it is this tenant's, run {_removal(key, purge)}",
        )

    with suppress(DeniedError):  # a role of the tenant's own
        others, ids = repository.without_tenant(), {it.session for it in keys}
        if stored := await select(others, retained=purge):
            erased = await repository.erasures.listed() or {}  # all that a prune leaves of an id
            renamed = await _renamed(others, stored, keys, purge)
            same = [
                it
                for it in stored
                if it.session in ids
                or it in renamed
                or erasure_name(it._replace(tenant=tenant).log()) in erased
            ]
            done = ("absent",) if purge else ("absent", "retained")
            return [left(it.key) for it in await name_all(others, same) if it.state not in done]
    return []


def _removal(key: Key, purge: bool) -> str:
    return command_for("rm", key, f"--project={key.project}", *["--purge"] * purge)


async def _stored(repository: Repository, keys: Iterable[Key]) -> list[Key]:
    stored: list[Key] = []

    async def visit(session: Session) -> None:
        with suppress(UnsupportedError):  # a later version's is a copy all the same
            if await session.view() is None:
                return
        stored.append(session.key)

    await repository.walk(keys, visit)
    return sorted(stored)


async def _renamed(
    repository: Repository, keys: Iterable[Key], originals: Sequence[Key], purge: bool
) -> dict[Key, str]:
    """Those that an import took from a file of one of the originals, each with the id of that."""
    ids = {it.session for it in originals if is_uuid(it.session)}
    others = [it for it in keys if ids and not is_uuid(it.session)]
    found = await _ids_in_entries(repository, others, purge)
    return {key: original for key, original in found.items() if original in ids}


async def _ids_in_entries(
    repository: Repository, keys: Iterable[Key], purge: bool
) -> dict[Key, str]:
    found: dict[Key, str] = {}

    async def visit(session: Session) -> None:
        with suppress(UnsupportedError):
            view = await session.view()
            is_left = view and (purge or view.state != "retained")
            if view and is_left and (name := await first_text(view.main, "sessionId")):
                found[session.key] = name

    await repository.walk(keys, visit)
    return found
