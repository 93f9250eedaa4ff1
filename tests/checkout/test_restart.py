"""Entering a store recovers the folders that this host's killed processes have left."""

import asyncio
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from fsstore import FsSessionStore, archive
from tests.checkout.helpers import KEY, Agent, begun, message, resumed, said
from tests.checkout.test_failures import denying
from tests.checkout.test_folder import check_out_another, killed_in_a_turn
from tests.store.helpers import down, holds


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)


async def until_recovered(store):
    await until(lambda: not store._bridge.engine._aside)


async def abandon(store, tmp_path):
    async with begun(store) as agent:
        copy = Agent(agent.options)
        copy.config = shutil.copytree(agent.config, tmp_path / "copy")
    copy.note(message("cut short"))
    return lambda: copy.config.rename(agent.config)


@pytest.fixture
async def left(bucket, tmp_path):
    return (await killed_in_a_turn(bucket, tmp_path))()


async def test_a_restarted_worker_stores_the_killed_turn_and_frees_its_session(tmp_path, checkouts):
    program = """
import asyncio, os, sys
from fsstore import FsSessionStore
from tests.checkout.helpers import begun, message

async def main():
    async with begun(FsSessionStore(sys.argv[1])) as agent:
        await agent.say("first")
        agent.note(message("cut short"))
        agent.write("@memory/MEMORY.md", "- Thursday")
        os._exit(9)

asyncio.run(main())
"""
    command, root = [sys.executable, "-c", program, tmp_path / "store"], Path(__file__).parents[2]
    assert (await asyncio.to_thread(subprocess.run, command, cwd=root)).returncode == 9
    async with FsSessionStore(tmp_path / "store"):
        await until(lambda: not any(checkouts.iterdir()))
    async with FsSessionStore(tmp_path / "store") as other, resumed(other, wait=0) as agent:
        assert said(agent.entries()) == ["first", "cut short"]
        assert agent.path("@memory/MEMORY.md").read_text() == "- Thursday"


async def test_an_erased_tenants_folder_is_only_removed(bucket, tmp_path, checkouts):
    put_back = await abandon(ann := bucket.store().tenant("ann"), tmp_path)
    await archive.delete_sessions(ann, whole_tenant=True)
    put_back()
    async with bucket.store() as store:
        await until_recovered(store)
    assert (list(checkouts.iterdir()), holds(bucket, "cut short")) == ([], False)


async def test_a_view_recovers_only_its_own_tenants(bucket, tmp_path):
    folder = (await abandon(bucket.store().tenant("ann"), tmp_path))()
    for tenant in "bob", "ann":
        bucket.requests.clear()
        async with bucket.store().tenant(tenant) as view:
            await until_recovered(view)
            assert (folder.exists(), not bucket.requests) == (tenant == "bob",) * 2


async def test_a_folder_in_use_or_of_another_store_costs_no_request(bucket, watch, tmp_path):
    put_back = await abandon(watch.store(tmp_path / "other"), tmp_path)
    async with begun(bucket.store()) as agent:
        folder = put_back()
        bucket.requests.clear()
        async with bucket.store() as store:
            await until_recovered(store)
            assert bucket.requests == []
        assert (folder.exists(), agent.config.exists()) == (True, True)


@pytest.mark.parametrize("names", [[], ["ab" * 12]])
def test_no_sdk_is_imported_and_with_no_folder_no_checkout(tmp_path, checkouts, names):
    checkouts.mkdir(mode=0o700, parents=True)
    for name in names:
        (checkouts / name).mkdir()
    program = """
import asyncio, os, sys
from fsstore import FsSessionStore

async def main():
    async with FsSessionStore(sys.argv[1]):
        while os.listdir(sys.argv[2]):
            await asyncio.sleep(0.01)
    print(*{"claude_agent_sdk", "fsstore.checkout"} & set(sys.modules))

asyncio.run(main())
"""
    command = [sys.executable, "-c", program, tmp_path / "store", checkouts]
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)
    assert printed.split() == ["fsstore.checkout"] * len(names)


async def test_it_outlasts_an_outage(bucket, left, caplog):
    bucket.limit(backlog_pause=0.01)
    bucket.before = down
    async with bucket.store() as store:
        await until(lambda: "is not stored yet" in caplog.text)
        bucket.before = None
        await until(lambda: not left.exists())
        assert said(await store.load(KEY)) == ["first", "cut short"]


async def test_a_refusal_leaves_the_folder_and_fails_nothing(bucket, left):
    bucket.before = denying("")
    async with bucket.store() as store:
        await until_recovered(store)
    assert (left.exists(), store.counters.queued_batches) == (True, 0)


async def test_a_folder_that_others_can_open_is_left_alone(bucket, left, caplog):
    left.parent.chmod(0o755)
    async with bucket.store() as store:
        await until_recovered(store)
    assert (left.exists(), "is not looked at" in caplog.text) == (True, True)


class Stall:
    """Holds the first write that the killed turn's recovery makes."""

    def __init__(self, bucket):
        self.is_reached = self.is_over = False
        bucket.before = self._wait

    async def _wait(self, method, name):
        if method == "put" and "/main/" in name and not self.is_reached:
            self.is_reached = True
            await until(lambda: self.is_over)


async def test_closing_stops_it_and_the_next_checkout_goes_on(bucket, left):
    stall = Stall(bucket)
    async with asyncio.timeout(10), bucket.store() as store:
        await until(lambda: stall.is_reached)
    assert (left.exists(), store._bridge.engine.runtime.tasks) == (True, set())
    async with resumed(bucket.store()) as agent:
        assert said(agent.entries()) == ["first", "cut short"]
        assert agent.path("@tasks/1.json").exists()


async def test_only_a_checkout_of_that_session_waits_for_it(bucket, left):
    async def resume():
        async with resumed(bucket.store(), wait=0) as agent:
            return said(agent.entries()), agent.config

    stall = Stall(bucket)
    async with bucket.store():
        await until(lambda: stall.is_reached)
        resuming = asyncio.create_task(resume())
        async with asyncio.timeout(10):
            await check_out_another(bucket.store())
        await asyncio.wait([resuming], timeout=0.3)
        stall.is_over = True
        assert await resuming == (["first", "cut short"], left)


async def test_reading_recovers_nothing(bucket, left):
    store = bucket.store()
    bucket.requests.clear()
    assert said(await store.load(KEY)) == ["first"]
    await archive.list_sessions(store)
    await store.aclose()
    assert (left.exists(), holds(bucket, "cut short")) == (True, False)
