"""Giving up on dead storage once for a whole call, and not once for each of its steps."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from fsstore.backends.storage import Storage
from fsstore.errors import UnavailableError

SILENCE = 14.0
"""Longer than one request takes to give up, since its error says more than this one."""


@asynccontextmanager
async def watchdog(storages: Sequence[Storage]) -> AsyncIterator[None]:
    """End the block once requests have failed, and none has been answered, for `SILENCE`.

    Silence alone is not enough: a large object on a slow link takes longer than that.
    """
    loop = asyncio.get_running_loop()
    started = loop.time()
    timer: asyncio.TimerHandle

    def check() -> None:
        nonlocal timer
        heard = max([started, *(storage.last_reply for storage in storages)])
        left = heard + SILENCE - loop.time()
        if left <= 0 and any(storage.last_failure > heard for storage in storages):
            deadline.reschedule(loop.time())
        else:
            timer = loop.call_later(max(left, 0.5), check)

    timer = loop.call_later(SILENCE, check)
    try:
        async with asyncio.timeout(None) as deadline:
            yield
    except TimeoutError:
        raise UnavailableError("Storage is not answering. Try again later.") from None
    finally:
        timer.cancel()
