"""Timing a job on each store in turn, and counting what it asked of the server."""

import gc
import time
from collections.abc import Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

from fsstore.backends import open_backend
from fsstore.backends.storage import Counters, Storage
from fsstore.runtime import Runtime
from tests.servers import Place

DELAY = 0.02
READ_DOLLARS, WRITE_DOLLARS = 0.0004 / 1000, 0.005 / 1000  # S3 Standard; a listing is a write


class Result(NamedTuple):
    ms: float
    requests: float | None = None
    dollars: float | None = None


@dataclass
class Contender:
    """A kind of store, on a root of its own."""

    name: str
    factory: Callable
    place: Place
    proxy: object = None

    @asynccontextmanager
    async def store(self, *, direct=False, warm=True):
        """A new store that knows of no session. `direct` skips the delay, and `warm` connects."""
        place = self.place if direct or not self.proxy else self.place.through(self.proxy.url)
        store = self.factory(place.url, place.options)
        try:
            if warm:
                await store.load({"project_key": "warm", "session_id": "up"})
            yield store
        finally:
            if hasattr(store, "aclose"):
                await store.aclose()

    async def measure(self, job, *, collect=True):
        """Run `job()` once."""
        if collect:
            gc.collect()
        if self.proxy:
            self.proxy.reset()
        started = time.perf_counter()
        await job()
        ms = (time.perf_counter() - started) * 1000
        if not self.proxy:
            return Result(ms)
        requests = self.proxy.requests()
        return Result(ms, len(requests), sum(map(_price, requests)))

    async def stored_bytes(self, containing=""):
        backend = await open_backend(self.place.url, self.place.options)
        try:
            objects = (await Storage(backend, Runtime(), Counters()).list("")).objects
            return sum(stat.size for stat in objects if containing in stat.name)
        finally:
            await backend.close()


async def race(contenders, job, rounds):
    """Each contender's median for `job(store)`, on a new store each time, taking turns."""
    results = {contender.name: [] for contender in contenders}
    for _ in range(rounds):
        for contender in contenders:
            async with contender.store() as store:
                results[contender.name].append(await contender.measure(lambda: job(store)))
    return {name: middle(found) for name, found in results.items()}


def middle(results, average=median):
    return Result(
        *(None if None in column else average(column) for column in zip(*results, strict=True))
    )


class Table:
    """Markdown, printed a row at a time."""

    def __init__(self, title, contenders):
        self._names = [contender.name for contender in contenders]
        ratios = [f"{name} / {self._names[0]}" for name in self._names[1:]]
        print(f"\n## {title}\n\n| Job | {' | '.join(self._names + ratios)} |")
        print("|---" * (2 * len(self._names)) + "|")

    def row(self, job, results):
        ours, *others = (results.get(name) for name in self._names)
        ratios = [f"{other.ms / ours.ms:.2f}x" if other else "" for other in others]
        self.text(job, *map(_cell, (ours, *others)), *ratios)

    def text(self, *cells):
        padding = [""] * (2 * len(self._names) - len(cells))
        print(f"| {' | '.join([*cells, *padding])} |", flush=True)


def _cell(result):
    if result is None:
        return ""
    time_taken = f"{result.ms:,.{0 if result.ms >= 10 else 1}f} ms"
    if result.requests is None:
        return time_taken
    return f"{time_taken}, {round(result.requests, 1):,g} req, ${result.dollars * 1000:.3f}/k"


def _price(request):
    is_read = request.method in ("GET", "HEAD") and "list-type=" not in request.target
    return READ_DOLLARS if is_read else WRITE_DOLLARS
