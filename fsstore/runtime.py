"""Clocks, chance and concurrency, in one place so that a simulation can stand in for them."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from random import Random, SystemRandom
from typing import NamedTuple, TypeVar

T = TypeVar("T")

MINUTE = 60
HOUR = 60 * MINUTE
DAY = 24 * HOUR


class Moment(NamedTuple):
    """One instant, by both clocks."""

    wall: float
    monotonic: float


@dataclass(slots=True)
class Host:
    """The machine that a store runs on."""

    wall: Callable[[], float] = time.time
    monotonic: Callable[[], float] = time.monotonic
    random: Random = field(default_factory=SystemRandom)
    _stamped: float = 0.0

    def now(self) -> Moment:
        return Moment(self.wall(), self.monotonic())

    def since(self, moment: Moment) -> float:
        """Seconds elapsed. A freeze can stop the monotonic clock, and the wall clock can be set."""
        return max(self.wall() - moment.wall, self.monotonic() - moment.monotonic)

    def stamp(self) -> float:
        """The wall time in epoch seconds, to the microsecond and later than every stamp before."""
        self._stamped = round(max(self.wall(), self._stamped + 1e-6), 6)
        return self._stamped

    def new_id(self) -> str:
        return f"{self.random.getrandbits(64):016x}"


async def together(*jobs: Awaitable[T]) -> list[T]:
    """Run jobs at once. If any fails, let all finish and raise the first one's error."""
    results = await asyncio.gather(*jobs, return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return results  # type: ignore[return-value]


async def each(job: Callable[[T], Awaitable[None]], items: Iterable[T], *, width: int) -> None:
    """Run `job` on every item, `width` at a time. The first error stops the rest from starting."""
    waiting = iter(items)

    async def work() -> None:
        try:
            for item in waiting:
                await job(item)
        finally:
            for _ in waiting:
                pass

    await together(*(work() for _ in range(width)))
