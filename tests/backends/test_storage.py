"""The retry policy, paging and the proof of conditions, over backends that misbehave."""

import asyncio
from functools import partial

import pytest

from fsstore.backends.base import Page, Stat
from fsstore.backends.memory import MemoryBackend
from fsstore.backends.storage import Counters, Storage
from fsstore.errors import ConfigurationError, UnavailableError
from fsstore.limits import DEFAULTS
from fsstore.runtime import Runtime
from fsstore.timing import DAY
from tests.servers.proxy import UNCONDITIONAL


def over(backend, **clocks):
    return Storage(backend, Runtime(**clocks), Counters())


class Failing(MemoryBackend):
    """Fails its first writes. Each takes `seconds`, by the clock in `now`."""

    def __init__(self, *errors, seconds=0):
        super().__init__()
        self.errors, self.seconds, self.now = list(errors), seconds, 0

    async def put(self, name, data, expect):
        self.now += self.seconds
        if self.errors:
            raise self.errors.pop(0)
        return await super().put(name, data, expect)


class Paged(MemoryBackend):
    """Gives these pages, each a string of one-letter names, whatever is asked for."""

    def __init__(self, *pages, ordered=True):
        super().__init__()
        self.pages, self.ordered = pages, ordered

    async def page(self, prefix, *, after, delimited, limit, cursor):
        at = int(cursor or 0)
        following = str(at + 1) if at + 1 < len(self.pages) else None
        return Page([Stat(name, 0, "", 0) for name in self.pages[at]], [], following)


async def listed(backend, **how):
    listing = await over(backend).list("", **how)
    return "".join(stat.name for stat in listing.objects), listing.complete


async def test_a_passing_failure_is_retried_and_counted():
    storage = over(Failing(UnavailableError(), UnavailableError()))
    assert await storage.put("a", b"123")
    assert await storage.put("a", b"123") is None
    await storage.get("a")
    assert storage.counters == Counters(
        requests=5, retries=2, conflicts=1, bytes_written=3, bytes_read=3
    )


@pytest.mark.parametrize(
    ("error", "retry"), [(ConfigurationError, True), (UnavailableError, False)]
)
async def test_a_lasting_failure_or_a_single_attempt_is_not_retried(error, retry):
    storage = over(Failing(error()))
    with pytest.raises(error):
        await storage.put("a", b"", retry=retry)
    assert storage.counters.requests == 1


@pytest.mark.parametrize("clock", ["wall", "monotonic"])
async def test_retries_end_when_either_clock_says_that_time_is_up(clock):
    backend = Failing(*[UnavailableError()] * 9, seconds=DEFAULTS.retry_seconds * 0.4)
    storage = over(backend, **{clock: lambda: backend.now})
    with pytest.raises(UnavailableError):
        await storage.put("a", b"")
    assert storage.counters.requests == 3


async def test_requests_in_flight_are_bounded():
    storage, flying, peak = over(MemoryBackend()), 0, 0

    async def attempt():
        nonlocal flying, peak
        flying += 1
        peak = max(peak, flying)
        await asyncio.sleep(0)
        flying -= 1

    await asyncio.gather(
        *(storage.request(attempt) for _ in range(DEFAULTS.requests_in_flight * 3))
    )
    assert peak == DEFAULTS.requests_in_flight


async def test_short_and_empty_pages_do_not_end_a_listing():
    assert await listed(Paged("", "a", "", "bc", "")) == ("abc", True)


async def test_a_limited_listing_reads_on_until_it_has_enough():
    assert await listed(Paged("", "a", "bc", "d"), limit=2) == ("abc", False)


async def test_a_server_that_ignores_the_start_gives_the_same_names():
    assert await listed(Paged("ab", "cd", "e"), after="b", limit=2) == ("cd", False)


async def test_an_unordered_server_is_read_to_the_end_and_sorted():
    assert await listed(Paged("cd", "ab", ordered=False), limit=2) == ("abcd", True)


async def test_a_server_caught_out_of_order_is_read_to_the_end():
    assert await listed(Paged("db", "ca"), limit=2) == ("abcd", True)


async def test_a_delete_reports_the_refusals_of_every_batch():
    class Refusing(MemoryBackend):
        async def delete(self, names):
            assert len(names) <= 1000
            return {names[0]: "locked"}

    refused = await over(Refusing()).delete([str(number) for number in range(2001)])
    assert refused == {"0": "locked", "1000": "locked", "2000": "locked"}


async def test_a_trusted_backend_is_not_put_to_the_test():
    storage = over(MemoryBackend())
    await storage.prove_conditions("a", b"")
    assert storage.counters.requests == 0


async def test_a_write_once_bucket_passes_the_test():
    backend = Failing(ConfigurationError("retention"))
    backend.trusted = False
    storage = over(backend)
    await storage.prove_conditions("a", b"")
    assert await storage.put("b", b"")


@pytest.mark.places("moto", "minio")
async def test_an_honest_server_is_tested_once(place, proxy, connect):
    storage = over(await connect(place.through(proxy.url)))
    await storage.put("a", b"1")
    await asyncio.gather(*(storage.prove_conditions("a", b"1") for _ in range(3)))
    assert proxy.count() == 2


@pytest.mark.places("moto")
async def test_a_server_that_ignores_conditions_gets_no_further_write(place, proxy, connect):
    proxy.inject(UNCONDITIONAL)
    storage = over(await connect(place.through(proxy.url)))
    await storage.put("a", b"1")
    with pytest.raises(ConfigurationError, match="ignores conditional writes"):
        await storage.prove_conditions("a", b"1")
    proxy.reset()
    with pytest.raises(ConfigurationError, match="ignores conditional writes"):
        await storage.put("a", b"2")
    assert proxy.count() == 0
    assert (await storage.get("a")).data == b"1"


@pytest.mark.places("local", "minio", "gcs", "azure")
async def test_nothing_is_sent_on_a_read_that_went_stale_within_the_backend(backend):
    clock = [0.0]
    storage = Storage(backend, Runtime(wall=lambda: clock[0]), Counters())
    await storage.put("kept", b"data")

    async def after_a_freeze(call):
        clock[0] += DAY
        return await call()

    for call in partial(backend.delete, ["kept"]), partial(backend.put, "new", b"data", None):
        with pytest.raises(UnavailableError, match="held up"):
            await storage.request(partial(after_a_freeze, call))
    assert [it.name for it in (await storage.list("")).objects] == ["kept"]
