"""Whether a source's session can be copied whole, for when a part of it would do harm."""

from collections.abc import Iterable

from fsstore.archive.caveats import losses_beside, losses_in
from fsstore.archive.importing.copy import CopiedSession
from fsstore.archive.importing.provenance import has_more
from fsstore.archive.manifest import find_shortfall
from fsstore.errors import DamagedLogError
from fsstore.formats.names import Key
from fsstore.store import SessionView, Snapshot


async def flaws_of_next_life(copied: CopiedSession, key: Key, copy: SessionView) -> str:
    """What is wrong with the life that a log has begun at the source since it was erased there.

    That life may have been restored from `copy`, which is then the only one that is whole.
    """
    with copied.repository.session(copied.original) as session:
        if not (view := await session.view()) or view.state != "live":
            return ""
        if key.subpath:
            child = (await view.children()).get(key._replace(tenant=view.key.tenant))
            logs, problems, losses = [await child.read()] if child else [], [], []
        else:
            logs = await logs_of(view)
            problems = (await find_shortfall(session, view.main)).problems
            losses = await losses_beside(session, view)
    losses += (it for log in logs for it in losses_in(log))
    if losses and await has_more(copy, view):
        problems += losses
    return await damage_in(logs) or " ".join(problems)


async def logs_of(view: SessionView) -> list[Snapshot]:
    return [view.main, *[await it.read() for it in (await view.children()).values()]]


async def damage_in(logs: Iterable[Snapshot]) -> str:
    """The first that is met in reading them through. Empty if there is none."""
    try:
        for log in logs:
            async for _ in log.segments():
                pass
    except DamagedLogError as error:
        return str(error)
    return ""
