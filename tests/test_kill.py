"""Real writers on a real server, killed at random moments while replies go missing."""

import asyncio
import itertools
import json
import subprocess
import sys
from pathlib import Path
from random import Random

import pytest

from fsstore import FsSessionStore
from tests.servers.proxy import DROP

KEYS = [
    {"project_key": "p", "session_id": "s"},
    {"project_key": "p", "session_id": "s", "subpath": "subagents/agent-1"},
]
WRITERS_AT_ONCE = 2
ROUNDS = 3


def batch(writer, number):
    """Every other one has no uuid, so that only its write id can keep it from repeating."""
    title = {"type": "custom-title", "customTitle": f"{writer} {number}", "by": [writer, number]}
    message = {"type": "user", "uuid": f"{writer} {number}", "by": [writer, number]}
    return [title] if number % 2 else [message, title]


def key_of(number):
    return KEYS[number % 3 == 2]


async def write_for_ever(url, options, writer):
    store = FsSessionStore(url, json.loads(options))
    for number in itertools.count():
        await store.append(key_of(number), batch(writer, number))
        print(number, flush=True)


async def write_until_killed(place, writer, random):
    """Returns how many batches were acknowledged."""
    # Without the SDK, whose import would take most of a short life. Readers fold for it.
    program = (
        "import asyncio, sys; sys.modules['claude_agent_sdk'] = None; "
        f"from {__name__} import write_for_ever; asyncio.run(write_for_ever(*sys.argv[1:]))"
    )
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-c", program, place.url, json.dumps(place.options), writer),
        stdout=subprocess.PIPE,
        cwd=Path(__file__).parents[1],
    )
    try:
        lines = [await process.stdout.readline() for _ in range(random.randint(5, 15))]
        assert all(lines), "a writer ended before it was killed"
        await asyncio.sleep(random.uniform(0, 0.3))
    finally:
        if process.returncode is None:
            process.kill()
        rest, _ = await process.communicate()
    return len(lines) + len(rest.splitlines())


@pytest.mark.places("minio")
async def test_every_acknowledged_batch_outlives_sigkill_and_lost_replies(place, proxy):
    random, acknowledged = Random(0), {}
    proxy.inject(DROP, chance=0.15)

    async def one_after_another(lane):
        for writer in (f"{lane}.{round}" for round in range(ROUNDS)):
            acknowledged[writer] = await write_until_killed(
                place.through(proxy.url), writer, random
            )

    await asyncio.gather(*map(one_after_another, range(WRITERS_AT_ONCE)))

    async with FsSessionStore(place.url, place.options) as store:
        loaded = [await store.load(key) for key in KEYS]
        (summary,) = await store.list_session_summaries("p")
    for (writer, count), (key, entries) in itertools.product(
        acknowledged.items(), zip(KEYS, loaded, strict=True)
    ):
        # The batch that was on its way may be there too, but only whole.
        allowed = [
            [entry for n in range(stop) if key_of(n) == key for entry in batch(writer, n)]
            for stop in (count, count + 1)
        ]
        assert [entry for entry in entries if entry["by"][0] == writer] in allowed
    assert summary["data"]["custom_title"] == loaded[0][-1]["customTitle"]
