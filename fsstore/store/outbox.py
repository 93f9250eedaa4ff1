"""Batches on their way to storage: in call order for each key, and kept through an outage.

The SDK gives up on a batch after a second, and a hole hides every later turn from a resume. So a
batch that fails is reported and also stays at the head of its key's queue.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from fsstore.backends.storage import Counters
from fsstore.errors import UnavailableError
from fsstore.formats.jsonl import Batch
from fsstore.formats.names import Key
from fsstore.log.tail import Tail
from fsstore.log.writer import Write
from fsstore.runtime import MINUTE, Host
from fsstore.store.root import Root

logger = logging.getLogger("fsstore")

PATIENCE = 12.0
"""How long a caller waits with no reply at all from storage."""
SHORT_PATIENCE = 2.0
"""How long it waits behind a backlog, so that an outage does not stall the agent."""
RETRY_PAUSE = 5.0
MAX_BACKLOG_BYTES = 256 * 2**20


@dataclass(slots=True, eq=False)
class _Parcel:
    write: Write
    size: int
    outcome: asyncio.Future[Exception | None]
    """How the current try ended."""
    after: list[asyncio.Task[None]]
    """Deletes that were called before it."""
    awaited: bool = True
    held: bool = False
    """It has failed once, and counts as backlog."""
    folder: str = ""
    birth: str = ""
    """The life that it was meant for, where that is known."""

    def is_wanted_in(self, tail: Tail) -> bool:
        """Backlog that nobody waits for goes with the session that it belonged to."""
        if self.awaited or not self.folder:
            return True
        return tail.folder == self.folder and self.birth in ("", tail.birth)


@dataclass(slots=True)
class _Lane:
    queue: deque[_Parcel] = field(default_factory=deque)
    reported: list[_Parcel] = field(default_factory=list)
    """Failures since the last new batch: a caller may be about to send one of them again."""
    worker: asyncio.Task[None] | None = None
    timer: asyncio.TimerHandle | None = None


class Outbox:
    def __init__(
        self, connect: Callable[[], Awaitable[Root]], host: Host, counters: Counters
    ) -> None:
        self._connect = connect
        self._host = host
        self._counters = counters
        self._lanes: dict[Key, _Lane] = {}
        self._deletes: dict[asyncio.Task[None], Key] = {}
        self._root: Root | None = None

    async def append(self, key: Key, batch: Batch) -> None:
        lane = self._lanes.setdefault(key, _Lane())
        behind = any(parcel.held for parcel in lane.queue)
        parcel = self._claim(lane, batch) or self._admit(key, lane, batch, behind)
        self._start(key, lane)
        try:
            await self._wait(parcel, SHORT_PATIENCE if behind else PATIENCE)
        except Exception:
            parcel.awaited = False
            lane.reported.append(parcel)
            if parcel in lane.queue:
                self._hold(key, lane, parcel)
            raise

    async def flush(self, wanted: Callable[[Key], bool]) -> None:
        """Wait for what was appended to these keys before this call. Raises if any is left."""
        waits = []
        for key, lane in self._lanes.items():
            if lane.queue and wanted(key):
                self._start(key, lane)
                waits.append(lane.queue[-1])
        outcomes = await asyncio.gather(
            *(self._wait(parcel, PATIENCE) for parcel in waits), return_exceptions=True
        )
        for outcome in outcomes:
            if outcome:
                raise outcome

    async def delete(self, key: Key) -> None:
        """Delete after the earlier appends and before the later ones. Backlog is discarded."""
        lanes = {k: lane for k, lane in self._lanes.items() if _covers(key, k)}
        earlier = {parcel: lane for lane in lanes.values() for parcel in lane.queue}
        for lane in lanes.values():
            lane.reported.clear()
        for parcel, lane in earlier.items():
            if not parcel.awaited and not (lane.worker and parcel is lane.queue[0]):
                self._drop(lane, parcel)
        tries = [parcel.outcome for parcel, lane in earlier.items() if parcel in lane.queue]

        async def run() -> None:
            if tries:
                await asyncio.wait(tries)
            for parcel, lane in earlier.items():
                if parcel in lane.queue and not (lane.worker and parcel is lane.queue[0]):
                    self._drop(lane, parcel)
            await (await self._connect()).delete(key)

        task = self._host.spawn(run())
        self._deletes[task] = key
        task.add_done_callback(self._deletes.pop)
        await task

    def stop(self) -> None:
        """Stop retrying in the background. What is queued waits for the key's next call."""
        self._root = None
        for key, lane in list(self._lanes.items()):
            if lane.timer:
                lane.timer.cancel()
            if not (lane.queue or lane.worker):
                del self._lanes[key]

    def _claim(self, lane: _Lane, batch: Batch) -> _Parcel | None:
        """The failed batch that this call is a retry of, if any."""
        parcel = next((p for p in lane.reported if p.write.batch.lines == batch.lines), None)
        if parcel:
            lane.reported.remove(parcel)
            parcel.awaited = True
            if parcel not in lane.queue:  # stored since: its write id will be found in the log
                parcel.held, parcel.outcome = False, _future()
                lane.queue.append(parcel)
        return parcel

    def _admit(self, key: Key, lane: _Lane, batch: Batch, behind: bool) -> _Parcel:
        size = batch.size
        if behind and self._counters.queued_bytes + size > MAX_BACKLOG_BYTES:
            self._start(key, lane)
            raise UnavailableError(
                f"Storage is down and {MAX_BACKLOG_BYTES >> 20} MiB are queued, so this batch was "
                "not kept. Once storage is back, import the session again to fill the gap."
            )
        deletes = [task for task, deleted in self._deletes.items() if _covers(deleted, key)]
        parcel = _Parcel(Write(self._host.new_id(), batch), size, _future(), deletes)
        lane.reported.clear()
        lane.queue.append(parcel)
        return parcel

    def _hold(self, key: Key, lane: _Lane, parcel: _Parcel) -> None:
        """Make a batch backlog, and note what it followed in case another host writes first."""
        if parcel.held:
            return
        parcel.held = True
        self._counters.queued_batches += 1
        self._counters.queued_bytes += parcel.size
        logger.warning("A batch for %s is queued until storage takes it.", key.folder)
        first = lane.queue[0]
        if first is not parcel and first.folder:
            parcel.folder, parcel.birth = first.folder, first.birth
            parcel.write.follows = first.write.follows
        elif self._root and not parcel.after:
            with self._root.session(key) as session:
                if tail := session.remembered(key):
                    parcel.folder, parcel.birth = tail.folder, tail.birth
                    parcel.write.follows = tail.next - 1

    def _start(self, key: Key, lane: _Lane) -> None:
        if lane.timer:
            lane.timer.cancel()
        if lane.worker is None:
            lane.worker = self._host.spawn(self._drain(key, lane))

    async def _drain(self, key: Key, lane: _Lane) -> None:
        loop = asyncio.get_running_loop()
        try:
            while lane.queue:
                await self._send(key, lane, lane.queue[0])
                self._drop(lane, lane.queue[0])
        except Exception as error:
            for parcel in lane.queue:
                parcel.outcome.set_result(error)
                parcel.outcome = _future()
            if isinstance(error, UnavailableError):
                lane.timer = loop.call_later(RETRY_PAUSE, self._start, key, lane)
        else:
            if lane.reported:
                lane.timer = loop.call_later(MINUTE, self._lanes.pop, key, None)
            else:
                del self._lanes[key]
        finally:
            lane.worker = None

    async def _send(self, key: Key, lane: _Lane, parcel: _Parcel) -> None:
        if parcel.after:
            await asyncio.wait(parcel.after)
            parcel.after = []
        write, self._root = parcel.write, await self._connect()
        write.requires = parcel.is_wanted_in
        try:
            with self._root.session(key) as session:
                if not await session.append(key, write):
                    logger.warning("A queued batch was dropped: %s has been deleted.", key.folder)
        finally:
            write.requires = None
        # Where no other host came between, the rest of the backlog now follows this batch.
        if write.sent and write.follows == write.sent.segment.header.number - 1:
            for later in lane.queue:
                if later is not parcel and later.write.follows == write.follows:
                    later.write.follows = write.sent.segment.header.number

    def _drop(self, lane: _Lane, parcel: _Parcel) -> None:
        lane.queue.remove(parcel)
        parcel.outcome.set_result(None)
        if parcel.held:
            self._counters.queued_batches -= 1
            self._counters.queued_bytes -= parcel.size

    async def _wait(self, parcel: _Parcel, patience: float) -> None:
        """Wait for the current try, for as long as storage keeps answering."""
        loop, outcome = asyncio.get_running_loop(), parcel.outcome
        heard = loop.time()
        while not outcome.done():
            await asyncio.wait([outcome], timeout=heard + patience - loop.time())
            if not outcome.done():
                last_reply = self._root.context.logs.last_reply if self._root else 0.0
                if last_reply <= heard:
                    raise UnavailableError(
                        "Storage is not answering. The batch stays queued, and is stored as soon "
                        "as storage is back."
                    )
                heard = last_reply
        if error := outcome.result():
            raise error


def _covers(deleted: Key, key: Key) -> bool:
    return deleted in (key, key.main)


def _future() -> asyncio.Future[Exception | None]:
    return asyncio.get_running_loop().create_future()
