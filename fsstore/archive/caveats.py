"""What whoever reads a session must be told, beside its entries. `show` and `export` ask here."""

from fsstore.archive.manifest import Manifest, listed_logs
from fsstore.formats.names import Key
from fsstore.store import Repository, Session, SessionView, Snapshot

_UNLESS = "unless an import has brought that back since."
LOST_AT_SOURCE = (
    "A store that it was copied from had lost a part of it. That is missing here too, unless an "
    "import brought it before or since."
)


async def absence(repository: Repository, key: Key) -> str:
    """Why a session has no view, as the end of a sentence about it."""
    if not (copies := await repository.retention.soft_deleted(key)):
        return "is gone: nothing of it is stored."
    until = max((it.lock.until for it in copies if it.lock and it.lock.until), default=None)
    end = f" until {until:%Y-%m-%d}" if until else ""
    return (
        f"is deleted, and soft delete keeps its objects{end}. "
        "They can be read once the provider has restored them."
    )


def losses_in(log: Snapshot) -> list[str]:
    """A sentence for what a repair has accepted as lost of one log, if it has."""
    spans = ", ".join(str(a) if a == b else f"{a} to {b}" for a, b in log.head.lost)
    lost = f"A repair accepted the loss of a part of it (segments {spans}): entries are missing,"
    return [f"{lost} {_UNLESS}"] if spans else []


async def losses_beside(session: Session, view: SessionView) -> list[str]:
    """The same for whole subagents and files, and for those that are not retained with the rest."""
    manifest, found = Manifest.of(await session.import_record(view.main)), []
    if manifest.lost:
        found.append(
            f"A repair accepted the loss of a subagent, a file or a part of one, {_UNLESS}"
        )
    if manifest.lost_at_source:
        found.append(LOST_AT_SOURCE)
    if view.state != "live" and manifest.fields:
        found += manifest.lacking(listed_logs(await view.listing(), view.main.head.birth)).problems
    return found
