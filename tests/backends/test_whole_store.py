"""The whole store, where it meets what only GCS or Azure does."""

import asyncio
import json
import subprocess
import sys

import pytest

from fsstore import FsSessionStore
from tests.servers.azure_hns import HierarchicalAccount, azure_hns_server
from tests.servers.gcs import Gcs, gcs_server

KEY = {"project_key": "p", "session_id": "s"}

SCRIPT = """
import asyncio, gc, json, os, sys, warnings
from fsstore import FsSessionStore

warnings.filterwarnings("ignore", ".*multi-threaded.*")  # Python's own remark on any such fork

store = FsSessionStore(sys.argv[1], json.loads(sys.argv[2]))
key = {"project_key": "p", "session_id": "s"}

def say(prompt):
    asyncio.run(store.append(key, [{"type": "last-prompt", "lastPrompt": prompt}]))

say("first")
if sys.argv[3] == "forked":
    if os.fork() == 0:
        say("child")
        gc.collect()
        sys.exit()
    assert os.wait()[1] == 0
say("last")
assert store.counters.retries == 0  # the connections from before the fork still work
if sys.argv[3] == "closed":
    asyncio.run(store.aclose())
"""


def prompt(text):
    return {"type": "last-prompt", "lastPrompt": str(text)}


async def last_prompt(place):
    async with FsSessionStore(place.url, place.options) as reader:
        [summary] = await reader.list_session_summaries("p")
    return summary["data"]["last_prompt"]


async def test_an_eager_burst_on_gcs_neither_fails_nor_waits_for_the_summary():
    gcs = Gcs()
    with gcs_server(gcs) as place:
        async with FsSessionStore(place.url, place.options) as store:
            await store.append(KEY, [prompt(0)])
            before = store.counters
            for number in range(1, 21):
                await store.append(KEY, [prompt(number)])
            assert store.counters.retries == 0
            assert store.counters.requests - before.requests <= 4 * 20
            assert await store.load(KEY) == [prompt(number) for number in range(21)]
        assert await last_prompt(place) == "20"


async def test_an_append_does_not_queue_behind_a_summary_that_is_still_throttled():
    gcs = Gcs(write_interval=3600)
    with gcs_server(gcs) as place:
        async with FsSessionStore(place.url, place.options) as store:
            for number in range(2):
                await store.append(KEY, [prompt(number)])
            await asyncio.sleep(1.2)  # the store tries the summary again after a second
            before = store.counters
            await store.append(KEY, [prompt(2)])
            waited_out = store.counters.retries - before.retries
            gcs.write_interval = 0
        assert waited_out <= 1
        assert await last_prompt(place) == "2"


async def test_a_locked_bucket_on_gcs_works_with_summaries_elsewhere(tmp_path):
    with gcs_server(Gcs(locked=True)) as place:
        async with FsSessionStore(place.url, place.options, summaries_url=tmp_path) as store:
            for number in range(3):
                await store.append(KEY, [prompt(number)])
            assert await store.load(KEY) == [prompt(number) for number in range(3)]
            [summary] = await store.list_session_summaries("p")
            assert summary["data"]["last_prompt"] == "2"


async def test_folders_that_outlive_their_blobs_on_azure_are_no_sessions():
    account = HierarchicalAccount()
    with azure_hns_server(account) as place:
        async with FsSessionStore(place.url, place.options) as store:
            await store.append(KEY, [prompt(0)])
            await store.append(KEY | {"subpath": "subagents/a"}, [prompt(0)])
        # What a lifecycle rule leaves.
        account.nodes = {name: node for name, node in account.nodes.items() if node.data is None}
        async with FsSessionStore(place.url, place.options) as store:
            assert await store.list_sessions("p") == []
            assert await store.list_subkeys(KEY) == []
            assert await store.load(KEY) is None
            await store.append(KEY, [prompt(1)])
            assert await store.load(KEY) == [prompt(1)]


@pytest.mark.places("gcs", "azure")
@pytest.mark.parametrize("ending", ["closed", "open", "forked"])
async def test_a_process_exits_in_silence_with_its_summary_written(place, ending):
    arguments = [place.url, json.dumps(place.options), ending]
    command = [sys.executable, "-X", "dev", "-c", SCRIPT, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=90)
    # Dev mode also reports any step of the loop over 100 ms, which a busy machine can cause.
    noise = [line for line in done.stderr.splitlines() if not line.startswith("Executing <")]
    assert (done.returncode, noise) == (0, [])
    assert await last_prompt(place) == "last"
