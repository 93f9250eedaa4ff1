"""Ten times the everyday size and more: what grows faster than the job?"""

import asyncio
import gc
import multiprocessing
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median

from benchmarks.harness import race
from benchmarks.jobs import fill, load_by_length, loads
from benchmarks.workload import PROJECT, Conversation
from fsstore import FsSessionStore
from fsstore.runtime import each


async def long_history(table, contenders, rounds):
    await load_by_length(table, contenders, 3, lengths=[10_000])


async def large_session(table, contenders, rounds):
    talk = Conversation("large", entry_bytes=66_000)
    batches = [talk.batch() for _ in range(1000)]
    await fill(contenders, talk.key, batches)
    table.row("load, 200 MB in 1,000 appends", await race(contenders, loads(talk.key, batches), 3))
    place = contenders[0].place
    peak, held = await _in_new_process(_memory_of_load, place.url, place.options, talk.key)
    table.text(
        "its peak memory, against the entries'", f"{peak:.0f} / {held:.0f} MB = {peak / held:.2f}"
    )


async def many_sessions(table, contenders, rounds):
    async def add(seeds):
        for contender in contenders:
            async with contender.store(direct=True) as store:

                def append(seed, store=store):
                    talk = Conversation(seed, entry_bytes=100)
                    return store.append(talk.key, [*talk.batch(), {"lastPrompt": str(time.time())}])

                await each(append, seeds, width=16)

    async def job(store):
        assert len(await store.list_sessions(PROJECT)) == 10_000

    await add(range(10_000))
    table.row("`list_sessions`, 10,000, none listed before", await race(contenders, job, 1))
    table.row("`list_sessions`, 10,000, none changed", await race(contenders, job, 3))
    await add(range(0, 10_000, 100))
    table.row("`list_sessions`, 10,000, 1% changed", await race(contenders, job, 1))


async def many_writers(table, contenders, rounds):
    async def converse(store, talk):
        for number in range(5):
            await store.append(talk.key, talk.batch(prompt=number % 2 == 0))

    async def job(store):
        await asyncio.gather(*(converse(store, Conversation(seed)) for seed in range(200)))

    table.row("200 sessions at once, 5 appends each", await race(contenders, job, 1))


async def many_keys(table, folder):
    sizes = await _in_new_process(_memory_by_keys, folder)
    table.text("memory after each 20,000 keys, local", ", ".join(f"{s:.0f}" for s in sizes) + " MB")


def import_time(table):
    code = "import time; t = time.perf_counter(); import fsstore; fsstore.FsSessionStore"
    command = [sys.executable, "-c", f"{code}; print(time.perf_counter() - t)"]
    seconds = median(float(subprocess.check_output(command)) for _ in range(9))
    table.text("`import fsstore`", f"{seconds * 1000:.0f} ms")


async def _in_new_process(job, *args):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return await asyncio.wrap_future(pool.submit(_run, job, *args))


def _run(job, *args):
    return asyncio.run(job(*args))


def _resident(field="VmRSS"):
    """Megabytes, now or (VmHWM) at the peak. Linux only."""
    status = Path("/proc/self/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0]) * 1024 / 1e6


async def _memory_of_load(url, options, key):
    async with FsSessionStore(url, options) as store:
        await store.load({"project_key": "warm", "session_id": "up"})
        gc.collect()
        before = _resident()
        entries = await store.load(key)
        return _resident("VmHWM") - before, _size_of(entries) / 1e6


def _size_of(root):
    sizes, waiting = {}, [root]
    while waiting:
        value = waiting.pop()
        sizes[id(value)] = sys.getsizeof(value)
        if isinstance(value, dict | list):
            waiting += [*value, *value.values()] if isinstance(value, dict) else value
    return sum(sizes.values())


async def _memory_by_keys(folder):
    def append(seed):
        talk = Conversation(seed, entry_bytes=100)
        return store.append({**talk.key, "project_key": f"p{seed % 100}"}, talk.batch())

    sizes = []
    async with FsSessionStore(folder) as store:
        for start in range(0, 100_000, 20_000):
            await each(append, range(start, start + 20_000), width=16)
            sizes.append(_resident())
    return sizes
