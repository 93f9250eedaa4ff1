"""What entering, an append and leaving cost, in round trips and in requests."""

import asyncio
import inspect
from contextlib import AsyncExitStack

import pytest
from fsspec.asyn import get_loop

from fsstore.log import writer
from tests.checkout.helpers import KEY, begun, resumed
from tests.store.helpers import title


async def until_idle():
    """On the stores' loop: until only storage's answer or a timer could set anything going."""

    def waits_for_thread(task):
        job = task.get_coro()
        while inspect.iscoroutine(job) and job.__name__ not in ("in_thread", "to_thread"):
            job = job.cr_await
        return inspect.iscoroutine(job)

    while get_loop()._ready or any(map(waits_for_thread, asyncio.all_tasks())):
        await asyncio.sleep(0.001)


class RoundTrips:
    """Holds requests until the store has no more to send, and then answers them all."""

    def __init__(self, bucket):
        self._bucket, self._count, self._round = bucket, 0, None

    async def settle(self):
        """Let the work that follows a turn in the background come to its end."""
        await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(until_idle(), get_loop()))

    async def of(self, job):
        await self.settle()
        self._bucket.requests.clear()
        self._bucket.before, self._count = self._wait, 0
        await job
        self._bucket.before = None
        return self._count

    async def _wait(self, method, name):
        if self._round is None or self._round.done():
            self._count += 1
            self._round = asyncio.ensure_future(until_idle())
        await asyncio.shield(self._round)


@pytest.fixture
def trips(bucket, monkeypatch):
    monkeypatch.setattr(writer, "LOOK_VALIDITY", 3600)
    bucket.limit(sidecar_seconds=3600, hedge_seconds=3600)
    return RoundTrips(bucket)


async def fill(bucket, subagents=0, files=0):
    async with begun(bucket.store()) as agent:
        for number in range(files):
            agent.write(f"@tasks/{number}.json", "{}")
        for subpath in None, *(f"subagents/agent-{number}" for number in range(subagents)):
            for _ in range(3):
                await agent.say("hello", subpath)


@pytest.mark.parametrize(("subagents", "files", "more"), [(0, 0, 1), (12, 0, 2), (12, 12, 2)])
async def test_entering_is_a_load_and_one_round_trip_or_two(bucket, trips, subagents, files, more):
    await fill(bucket, subagents, files)
    load, requests = await trips.of(bucket.store().load(KEY)), len(bucket.requests)
    async with AsyncExitStack() as stack:
        assert await trips.of(stack.enter_async_context(resumed(bucket.store()))) == load + more
        # The lease twice, the sidecar, the marker, two listings, and one for each other log.
        assert len(bucket.requests) == requests + 6 + subagents + files


async def test_each_append_is_one_round_trip(bucket, trips):
    await fill(bucket, subagents=1)
    async with resumed(bucket.store()) as agent:
        for subpath in None, None, "subagents/agent-0", "subagents/agent-new":
            assert await trips.of(agent.say("hello", subpath)) == 1
        assert await trips.of(agent.options.session_store.append(KEY, title("new"))) == 1


async def test_new_files_after_a_pause_share_one_look_for_a_redaction(bucket, trips, monkeypatch):
    await fill(bucket)
    agent = await (stack := AsyncExitStack()).enter_async_context(resumed(bucket.store()))
    await agent.say("hello")
    await trips.settle()
    for number in range(3):
        agent.write(f"tool-results/{number}.txt", "new")
    monkeypatch.setattr(writer, "LOOK_VALIDITY", 5)
    bucket.ahead += 6
    await trips.of(stack.aclose())
    assert sum("/main/" in name and name.endswith(".jsonl") for _, name in bucket.requests) == 1


async def test_leaving_is_two_round_trips(bucket, trips):
    await fill(bucket, subagents=2, files=2)
    agent = await (stack := AsyncExitStack()).enter_async_context(resumed(bucket.store()))
    await agent.say("hello")
    await trips.settle()
    agent.write("@tasks/0.json", "changed")
    agent.write("tool-results/new.txt", "new")
    agent.note(*title("closing"))
    assert await trips.of(stack.aclose()) == 2
    (summary,) = await bucket.store().list_session_summaries(KEY["project_key"])
    assert summary["data"]["custom_title"] == "closing"


async def test_packing_subagents_makes_that_three(bucket, trips):
    agent = await (stack := AsyncExitStack()).enter_async_context(begun(bucket.store()))
    for subpath in None, *["subagents/agent-a", "subagents/agent-b"] * 3:
        await agent.say("hello", subpath)
    agent.note(*title("closing"))
    assert await trips.of(stack.aclose()) == 3
    assert len(bucket.names("-pack-")) == 2


async def test_an_unchanged_file_is_never_sent_again(bucket):
    await fill(bucket, subagents=2, files=2)
    bucket.requests.clear()
    async with resumed(bucket.store()) as agent:
        agent.write("@tasks/0.json", "{}")
        agent.write("tool-results/new.txt", "new")
        for _ in range(3):
            await agent.say("hello")
    others = [name for method, name in bucket.requests if method == "put" and "/main/" not in name]
    assert [name.split("/")[5] for name in others if name.startswith("sessions/")] == [
        "tool-results%2Fnew%2Etxt"
    ]


async def test_the_sidecar_and_the_files_follow_a_turn_without_leaving(bucket):
    async with begun(bucket.store()) as agent:
        agent.write("@tasks/1.json", "{}")
        await agent.say("hello")
        async with asyncio.timeout(30):
            while not (bucket.names("/files/") and bucket.names("summaries/-work/")):
                await asyncio.sleep(0.01)
