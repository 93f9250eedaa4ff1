"""The one policy for making a request: its turn, its resends, and when to give it up."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Generic, Protocol, TypeVar

from fsstore import tracing
from fsstore.backends.base import Exchange
from fsstore.backends.clock import StorageClock
from fsstore.backends.pacing import Latency, Stall, Window
from fsstore.backends.watchdog import Watchdog
from fsstore.errors import UnavailableError
from fsstore.runtime import NEVER, Moment, Runtime
from fsstore.timing import MINUTE, READ_VALIDITY

logger = logging.getLogger("fsstore")
T = TypeVar("T")

RESTARTS = 3
"""How often a large transfer that broke off gets a new budget."""
LONGEST_STALL = MINUTE
"""After a longer one this process was frozen. Sent again now, a write would act on an old read."""

_NO_WAIT = nullcontext()
_ahead = ContextVar("ahead", default=False)
_read = ContextVar[Moment | None]("read", default=None)


@contextmanager
def ahead_of_others() -> Iterator[None]:
    """For a few small requests that must not wait for a slot. They use the hedges' connections."""
    token = _ahead.set(True)
    try:
        yield
    finally:
        _ahead.reset(token)


@contextmanager
def acting_on(read: Moment) -> Iterator[None]:
    """For writes and removals that rest on a read. None is sent once that is stale."""
    token = _read.set(read)
    try:
        yield
    finally:
        _read.reset(token)


def refuse_if_stale(runtime: Runtime, read: Moment) -> None:
    """We list a deleted life and are frozen. Its marker is pruned, and a new log starts again at
    life 0, segment 0. If we went on, we would change its objects by the old one's names."""
    if runtime.since(read) > READ_VALIDITY:
        raise UnavailableError("A request was held up for over an hour, and stopped. Try again.")


class Counts(Protocol):
    requests: int
    retries: int


@dataclass
class Requester:
    """Makes the requests of one `Storage`."""

    runtime: Runtime
    counters: Counts
    clock: StorageClock
    watchdog: Watchdog

    def __post_init__(self) -> None:
        limits, monotonic = self.runtime.limits, self.runtime.monotonic
        self.latency = Latency()
        self._slots = asyncio.Semaphore(limits.requests_in_flight)
        self._uploads = Window(limits, self.latency, monotonic)
        self._downloads = Window(limits, self.latency, monotonic)

    async def request(
        self, call: Callable[[], Awaitable[T]], *, retry: bool, sends: int, receives: int
    ) -> T:
        """Make one request, again and again for some seconds while it fails for a passing cause."""
        runtime, limits = self.runtime, self.runtime.limits
        size, window = max(sends, receives), self._uploads if sends else self._downloads
        check = partial(refuse_if_stale, runtime, _read.get() or runtime.now())
        pause, spent, restarts = 0.05, 0.0, 0
        with self.watchdog.waiting():
            while True:
                attempt = _Attempt(self, call, check, size, hedge=retry)
                turn = window.admit(size) if size > limits.small_bytes else _NO_WAIT
                try:
                    async with turn, _NO_WAIT if _ahead.get() else self._slots:
                        admitted = runtime.now()  # the wait until here costs no budget
                        check()
                        return await attempt.run()
                except UnavailableError as error:
                    check()
                    if not retry:
                        raise
                    if attempt.broke_off and restarts < RESTARTS:
                        admitted, spent, restarts = runtime.now(), 0.0, restarts + 1
                    await asyncio.sleep(pause * runtime.random.uniform(0.5, 1))
                    # Judged after the pause, so that a process frozen in it sends nothing stale.
                    if (spent := spent + runtime.since(admitted)) > limits.retry_seconds:
                        raise
                    logger.info("Trying again: %s", error)
                    self.counters.retries += 1
                    pause = min(pause * 2, 1.0)


class _Attempt(Generic[T]):
    """A request, and its hedge: the same request on a new connection, sent if the first stalls.

    Whichever is answered first counts. The first is not given up, since the server may only be
    slow. If both land, a write fails its own condition, as it does after a lost reply.
    """

    def __init__(
        self,
        requester: Requester,
        call: Callable[[], Awaitable[T]],
        check: Callable[[], None],
        size: int,
        hedge: bool,
    ) -> None:
        self._moved, self._check = 0, check
        self._requester, self._call, self._size, self._may_hedge = requester, call, size, hedge
        self._limits = requester.runtime.limits
        self._stall: Stall | None = None
        self._hedge: asyncio.Task[T] | None = None
        self._hedge_moved = 0
        self._active = NEVER

    @property
    def broke_off(self) -> bool:
        """Whether a large transfer was under way until lately."""
        return self._moved > self._limits.small_bytes and self._is_recent

    async def run(self) -> T:
        self._active = self._requester.runtime.now()
        try:
            async with asyncio.timeout(None) as self._first:
                try:
                    return await self._exchange(is_hedge=False)
                finally:
                    self._may_hedge = False
        except (TimeoutError, UnavailableError):
            if self._hedge and (self._first.expired() or self._hedge_moved):
                return await self._hedge
            raise
        finally:
            if self._stall:
                self._stall.cancel()
                self._stall = None  # a cycle would keep the body until the next collection
            if self._hedge:
                self._hedge.cancel()

    async def _exchange(self, is_hedge: bool) -> T:
        requester = self._requester
        requester.counters.requests += 1
        tracing.count(requests=1)
        sent, wants_date = requester.runtime.now(), not requester.clock.is_set
        exchange = Exchange(self._hedge_moves if is_hedge else self._moves, wants_date)
        exchange.sending, exchange.wants_new_connection = self._sending, is_hedge
        exchange.refuse_if_stale = self._check
        exchange.begin()
        try:
            result = await self._call()
        finally:
            exchange.end()
        requester.watchdog.hear()
        if wants_date or exchange.date is not None:
            requester.clock.read(exchange.date, sent)
        if self._is_small:
            requester.latency.add(requester.runtime.monotonic() - sent.monotonic)
        return result

    @property
    def _is_small(self) -> bool:
        return max(self._size, self._moved) <= self._limits.small_bytes

    @property
    def _is_recent(self) -> bool:
        return self._requester.runtime.since(self._active) < LONGEST_STALL

    def _moves(self, size: int) -> None:
        if size:
            self._moved += size
            if self._is_recent:
                self._active = self._requester.runtime.now()
            self._requester.watchdog.hear()
            if self._hedge and not (self._hedge_moved or self._is_small):
                self._hedge.cancel()  # a large transfer has begun after all
                self._hedge = None

    def _hedge_moves(self, size: int) -> None:
        self._hedge_moved += size
        self._moves(size)

    def _sending(self, grace: float) -> None:
        self._check()
        self._requester.watchdog.grace = grace
        if self._may_hedge and not self._stall:
            seconds = max(self._limits.hedge_seconds, 1.5 * self._requester.latency.usual)
            self._stall = Stall(seconds, lambda: self._moved, self._send_hedge)

    def _send_hedge(self) -> None:
        # A second large transfer would only compete with one that has begun.
        if self._may_hedge and self._is_recent and (self._is_small or not self._moved):
            if self._hedge:
                self._hedge.cancel()
            logger.info("Sending a stalled request again.")
            self._requester.counters.retries += 1
            self._hedge, self._hedge_moved = asyncio.create_task(self._exchange(is_hedge=True)), 0
            self._hedge.add_done_callback(self._hedge_ended)

    def _hedge_ended(self, hedge: asyncio.Task[T]) -> None:
        if hedge.cancelled() or isinstance(hedge.exception(), UnavailableError):
            return
        if self._may_hedge and hedge is self._hedge:
            self._may_hedge = False
            self._first.reschedule(asyncio.get_running_loop().time())
