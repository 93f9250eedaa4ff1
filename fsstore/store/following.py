"""Polling a transcript, on the caller's own loop."""

from collections.abc import AsyncIterator, Awaitable, Callable

from fsstore.errors import HistoryChangedError
from fsstore.limits import Limits
from fsstore.store.pages import Page


async def follow(
    read: Callable[[str | None], Awaitable[Page | None]],
    sleep: Callable[[float], Awaitable[None]],
    cursor: str | None,
    limits: Limits,
    is_coming: Callable[[], Awaitable[bool]] | None = None,
) -> AsyncIterator[Page]:
    """Each page that `read` gives after the last, unless it is empty, until the transcript ends.

    One that is absent from the start is waited for, as long as it `is_coming`.
    """
    pause = limits.follow_pause
    while True:
        try:
            page = await read(cursor)
        except HistoryChangedError as error:
            if error.ended:
                return
            raise
        if page is not None:
            cursor = page.cursor
            if page.entries:
                pause = limits.follow_pause
                yield page
        elif cursor or not is_coming:
            return
        elif not await is_coming():
            # We find nothing, the holder stores its turn and leaves, and then we find no holder.
            is_coming = None
            continue
        await sleep(pause)
        pause = min(1.5 * pause, limits.follow_idle_pause)
