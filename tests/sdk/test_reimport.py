"""What the real CLI mirrored is replayed with losses, imported again, and resumed."""

import asyncio
import copy
from pathlib import Path
from typing import NamedTuple

import pytest
from claude_agent_sdk import (
    ClaudeSDKClient,
    InMemorySessionStore,
    get_session_info_from_store,
    import_session_to_store,
    list_sessions_from_store,
    rename_session_via_store,
    tag_session_via_store,
)

from fsstore.archive import import_paths
from tests.sdk.helpers import dialogue

PROMPTS = [f"turn {number}" for number in range(1, 6)]
LOSSES = [(1,), (2,), (3,), (4,), (5,), (1, 2, 3), (2, 4)]


class Recorder(InMemorySessionStore):
    def __init__(self):
        super().__init__()
        self.turns = [[]]

    async def append(self, key, entries):
        self.key = key
        self.turns[-1].append(copy.deepcopy(entries))


class Recording(NamedTuple):
    key: dict
    turns: list
    """The batches that each turn mirrored, then those of the closing."""
    config: Path
    cwd: str

    @property
    def session(self):
        return self.key["session_id"]

    async def replay(self, store, lost=()):
        for number, batches in enumerate(self.turns, 1):
            for batch in [] if number in lost else batches:
                await store.append(self.key, batch)

    async def import_into(self, store, size):
        """By the SDK in chunks of this size or, with none, as `fsstore import` does it."""
        if size:
            await import_session_to_store(self.session, store, directory=self.cwd, batch_size=size)
        else:
            await import_paths(store, [self.config])


async def record(host, flush):
    recorder = Recorder()
    options = host.options(
        session_store=recorder, session_store_flush=flush, extra_args={"name": "Old title"}
    )
    async with ClaudeSDKClient(options) as client:
        for prompt in PROMPTS:
            await client.query(prompt)
            async for _ in client.receive_response():
                pass
            recorder.turns.append([])
    return Recording(recorder.key, recorder.turns, host.config, str(host.cwd))


@pytest.fixture(scope="module", params=["batched", "eager"])
def recording(request, new_host):
    return asyncio.run(record(new_host(), request.param))


@pytest.fixture(autouse=True)
def _import_from_the_recording(recording, monkeypatch):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(recording.config))


@pytest.mark.places("memory")
async def test_a_lost_turn_hides_others_from_a_resume(recording, api, new_host, new_store):
    await recording.replay(new_store(), lost=[3])
    await new_host().ask("next", session_store=new_store(), resume=recording.session)
    assert not set(dialogue("turn 2", "turn 3")) <= set(api.sent_with("next"))


@pytest.mark.places("memory")
@pytest.mark.parametrize("lost", LOSSES, ids=str)
async def test_after_a_reimport_the_resume_sends_every_turn_once_and_in_order(
    recording, lost, api, place, new_host, new_store
):
    for size in 1, 4, 500, None:
        root = place.child(f"size-{size}")
        await recording.replay(new_store(root), lost)
        await recording.import_into(new_store(root), size)
        prompt = f"after chunks of {size}"
        await new_host().ask(prompt, session_store=new_store(root), resume=recording.session)
        assert api.sent_with(prompt) == dialogue(*PROMPTS, prompt)


@pytest.mark.places("memory")
@pytest.mark.parametrize(
    ("lost", "size"), [((), 1), ((), 500), ((), None), ((5,), 1), ((5,), None)], ids=str
)
async def test_a_stale_reimport_keeps_the_newer_turns_title_and_tag(
    recording, lost, size, api, new_host, new_store
):
    store, session, cwd = new_store(), recording.session, recording.cwd
    await recording.replay(store, lost)
    assert (await get_session_info_from_store(store, session, cwd)).custom_title == "Old title"
    await rename_session_via_store(store, session, "New title", cwd)
    await tag_session_via_store(store, session, "new", cwd)
    await new_host().ask("elsewhere", session_store=store, resume=session)

    await recording.import_into(new_store(), size)
    [listed] = await list_sessions_from_store(new_store(), cwd)
    for info in listed, await get_session_info_from_store(new_store(), session, cwd):
        assert (info.custom_title, info.tag) == ("New title", "new")
    await new_host().ask("next", session_store=new_store(), resume=session)
    assert api.sent_with("next") == dialogue(*PROMPTS[: 5 - len(lost)], "elsewhere", "next")
