"""Ending a life, and removing objects. The marker comes first, so no reader sees half a log."""

from collections.abc import Sequence

from fsstore.backends.requester import acting_on
from fsstore.backends.storage import Storage
from fsstore.errors import contended
from fsstore.formats.names import MARKER, life_folder
from fsstore.formats.segment import encode_marker, is_marker_of
from fsstore.log.garbage import strays_in
from fsstore.log.head import LogHead
from fsstore.log.listing import list_lives
from fsstore.runtime import Moment


async def end_life(storage: Storage, head: LogHead, ended: float) -> None:
    """Make a log absent, as of that time."""
    head.check_writable()
    if head.passed_over:  # or the stray would count once the real life is marked
        await write_marker(storage, life_folder(head.log, head.passed_over), head.checked, ended)
    await write_marker(storage, head.folder, head.checked, ended, head.next - 1)


async def write_marker(
    storage: Storage, folder: str, checked: Moment, ended: float, last: int = -1
) -> None:
    """From now on the life is absent, whatever remains of it or lands late."""
    name, marker = folder + MARKER, encode_marker(folder, ended, last)
    expect = None
    for _ in range(storage.runtime.limits.swaps):
        with acting_on(checked):
            if await storage.put(name, marker, expect):
                return
        blob = await storage.get(name)
        if blob and is_marker_of(blob.data, folder):
            return
        expect = blob.version if blob else None
    raise contended(storage.locate(name))


async def remove(storage: Storage, names: Sequence[str], checked: Moment) -> dict[str, str]:
    """Remove objects that were found needless at `checked`. Returns what storage refused."""
    with acting_on(checked):
        return await storage.delete(names) if names else {}


async def clear(storage: Storage, folder: str, checked: Moment) -> dict[str, str]:
    """Remove the content of a life that was found deleted at `checked`."""
    lives = await list_lives(storage, folder, page=None)
    return await remove(storage, [name for life in lives for name in life.content], checked)


async def take_back(storage: Storage, folder: str, own: str, checked: Moment) -> dict[str, str]:
    """Remove what a writer has put in a life that it then found deleted. `own` is its segment."""
    lives = await list_lives(storage, folder, page=None)
    return await remove(storage, [name for life in lives for name in strays_in(life, own)], checked)
