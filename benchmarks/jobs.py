"""What the SDK does to a store, at everyday sizes. Every result is checked as well as timed."""

from functools import partial
from statistics import mean

from claude_agent_sdk import list_sessions_from_store

from benchmarks.harness import middle, race
from benchmarks.workload import DIRECTORY, PROJECT, Conversation
from fsstore.backends import open_backend
from fsstore.backends.storage import Counters
from fsstore.formats.jsonl import freeze
from fsstore.formats.names import Key
from fsstore.runtime import Runtime, each
from fsstore.store.engine import Engine

LENGTHS = 1, 5, 8, 20, 50, 100, 112, 200, 424, 500, 976, 1000
"""Round numbers, and the lengths near them at which a load takes the most requests."""


async def fill(contenders, key, batches):
    for contender in contenders:
        async with contender.store(direct=True) as store:
            for batch in batches:
                await store.append(key, batch)


def loads(key, batches):
    count = sum(map(len, batches))

    async def job(store):
        assert len(await store.load(key)) == count

    return job


def turns(talk, appends):
    return [talk.batch(prompt=number % 2 == 0) for number in range(appends)]


async def time_loads(table, contenders, rounds, talk, lengths):
    batches, written, curve = turns(talk, lengths[-1]), 0, {}
    for length in lengths:
        await fill(contenders, talk.key, batches[written:length])
        written = length
        curve[length] = await race(contenders, loads(talk.key, batches[:length]), rounds)
        table.row(f"load, {length:,} appends", curve[length])
    return curve


async def load_at_three_lengths(table, contenders, rounds):
    await time_loads(table, contenders, rounds, Conversation("load"), (5, 100, 1000))


async def load_by_length(table, contenders, rounds, lengths=LENGTHS):
    talk = Conversation("load")
    curve = await time_loads(table, contenders, rounds, talk, lengths)
    stored = [await it.stored_bytes(talk.key["session_id"]) for it in contenders]
    packs = await contenders[0].stored_bytes("/-pack-")
    table.text(f"stored at {lengths[-1]:,} appends", *(f"{size / 1e6:.2f} MB" for size in stored))
    table.text("of which packs add", f"{packs / (stored[0] - packs):.0%}")
    return curve


async def load_after_functions(table, contenders, rounds):
    """Each turn is written by an engine that starts from nothing and is never closed."""
    place = contenders[0].place
    backend = await open_backend(place.url, place.options)

    async def connected():
        return backend

    for length in 100, 1000:
        talk = Conversation(f"functions {length}")
        batches = turns(talk, length)
        for number, batch in enumerate(batches):
            if number % 2 == 0:
                engine = Engine(connected, None, Runtime(), Counters())
            await engine.append(Key.of(talk.key), freeze(batch))
        await fill(contenders[1:], talk.key, batches)
        results = await race(contenders, loads(talk.key, batches), rounds)
        table.row(f"load, {length:,} appends, a new writer each turn", results)
    await backend.close()


async def resume(store, key):
    """The SDK's calls, in its order."""
    logs = [await store.load(key)]
    for subpath in await store.list_subkeys(key):
        logs.append(await store.load({**key, "subpath": subpath}))
    return logs


def with_subagents(talk):
    """The key and the batches of each transcript."""
    yield talk.key, turns(talk, 110)
    for number in range(12):
        key = {**talk.key, "subpath": f"subagents/agent-{number:02}"}
        agent = Conversation(number)
        yield key, [agent.batch() for _ in range(6)]


async def resume_with_subagents(table, contenders, rounds):
    talk = Conversation("subagents")
    for key, batches in with_subagents(talk):
        await fill(contenders, key, batches)

    async def job(store):
        assert list(map(len, await resume(store, talk.key))) == [385] + [18] * 12

    table.row("resume, 110 appends and 12 subagents of 6", await race(contenders, job, rounds))


async def take_turn(talk, store):
    await resume(store, talk.key)
    for batch in turns(talk, 2):
        await store.append(talk.key, batch)


async def whole_turn(table, contenders, rounds):
    talk = Conversation("turn")
    await fill(contenders, talk.key, turns(talk, 100))
    results = await race(contenders, partial(take_turn, talk), rounds)
    table.row("a function's turn at 100 appends", results)


async def listing(table, contenders, rounds):
    async def fill_one(store, seed):
        talk = Conversation(seed)
        for batch in turns(talk, 10):
            await store.append(talk.key, batch)

    for contender in contenders:
        async with contender.store(direct=True) as store:
            await each(lambda seed, store=store: fill_one(store, seed), range(200), width=4)

    async def sessions(store):
        assert len(await store.list_sessions(PROJECT)) == 200

    async def from_store(store):
        assert len(await list_sessions_from_store(store, DIRECTORY)) == 200

    table.row(
        "`list_sessions`, 200 sessions, none listed before", await race(contenders, sessions, 1)
    )
    table.row(
        "`list_sessions`, 200 sessions of 10 appends", await race(contenders, sessions, rounds)
    )
    table.row("`list_sessions_from_store`, the same", await race(contenders, from_store, 3))


async def appends(table, contenders, rounds):
    """The mean of a run, so that the appends that also write a pack are counted."""
    for title, prompt in ("leaves the summary alone", False), ("changes the summary", True):
        results = {}
        for contender in contenders:
            talk, timed = Conversation(title), []
            async with contender.store() as store:
                await store.append(talk.key, talk.batch())
                for _ in range(16 * rounds):
                    batch = talk.batch(prompt=prompt)
                    job = lambda talk=talk, batch=batch: store.append(talk.key, batch)  # noqa: E731
                    timed.append(await contender.measure(job, collect=False))
            results[contender.name] = middle(timed, mean)
        table.row(f"append that {title}", results)
