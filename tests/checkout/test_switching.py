"""Which session a checkout goes on with: the one after `/clear`, and a project's first."""

import asyncio
import shutil

import pytest

from fsstore import SessionBusyError, UnavailableError, archive
from fsstore.store import lease
from tests.checkout.helpers import KEY, SESSION, Agent, begun, message, options_for, resumed, said
from tests.store.helpers import down

NEW = SESSION[:-1] + "2"
SHARED = "@memory/a.md", "@memory/gone.md", "@plans/a.md"


async def clear(old):
    for name in SHARED:
        old.write(name, "before")
    await old.say("before")
    new = Agent(old.options)
    new.session = NEW
    await new.say("/clear")
    return new


def change(agent):
    for name in SHARED:
        agent.write(name, "after")
    agent.path("@memory/gone.md").unlink()


async def shared_of(store, session):
    async with resumed(store, session) as agent:
        return [it.read_text() if it.exists() else None for it in map(agent.path, SHARED)]


@pytest.mark.parametrize("is_killed", [False, True])
async def test_the_old_session_stops_changing_at_clear(bucket, tmp_path, is_killed):
    async with begun(bucket.store()) as old:
        new = await clear(old)
        closing = {"project_key": "session", "session_id": SESSION}, [{"type": "last-prompt"}]
        await old.options.session_store.append(*closing)
        if is_killed:
            new.config = shutil.copytree(old.config, tmp_path / "copy")
        change(new)
    if is_killed:
        new.config.rename(old.config)
    assert await shared_of(bucket.store(), SESSION) == ["before"] * 3
    assert await shared_of(bucket.store(), NEW) == ["after", None, "after"]


async def test_a_session_that_is_resumed_after_clear_has_its_changes_stored_again(bucket):
    async with begun(bucket.store()) as old:
        await clear(old)
        await old.say("back")
        change(old)
    assert await shared_of(bucket.store(), SESSION) == ["after", None, "after"]
    assert await shared_of(bucket.store(), NEW) == ["before"] * 3


async def test_checkouts_that_continue_an_empty_project_at_once_make_one_session(bucket):
    async def go_on(text):
        async with bucket.store().checkout(options_for(continue_conversation=True), 20) as options:
            await asyncio.sleep(0.1)
            await (agent := Agent(options)).say(text)
            return agent.session, len(said(agent.entries()))

    sessions, lengths = zip(*await asyncio.gather(*map(go_on, "abc")), strict=True)
    assert (len(set(sessions)), sorted(lengths)) == (1, [1, 2, 3])
    assert [it.session for it in await archive.list_sessions(bucket.store())] == [sessions[0]]
    assert (await archive.verify(bucket.store())).flaws == []


async def test_an_empty_project_is_busy_until_its_first_checkout_is_left(bucket):
    given = options_for(continue_conversation=True)
    async with bucket.store().checkout(given):
        with pytest.raises(SessionBusyError, match="first session"):
            async with bucket.store().checkout(given, wait=0):
                pass
    async with bucket.store().checkout(given, wait=0) as options:
        assert options.resume is None


async def clear_in_an_outage(bucket, old):
    await old.say("before")
    new, bucket.before = Agent(old.options), down
    new.session = NEW
    new.note(first := message("first"))
    for _ in range(2):  # the SDK tries again, and then drops the batch
        with pytest.raises(UnavailableError):
            await old.options.session_store.append({**KEY, "session_id": NEW}, [first])
    return new


@pytest.mark.parametrize("later", [[], ["second"]])
async def test_an_outage_at_clear_loses_no_turn(bucket, later):
    async with begun(bucket.store()) as old:
        new = await clear_in_an_outage(bucket, old)
        bucket.before = None
        for text in later:
            await new.say(text)
    assert said(await bucket.store().load({**KEY, "session_id": NEW})) == ["first", *later]


async def test_a_session_after_clear_that_could_not_be_begun_is_kept_on_disk(bucket, checkouts):
    url = "s3://bucket/root"  # a store in memory keeps nothing on disk
    with pytest.raises(UnavailableError, match=r"after /clear.* is kept"):
        async with begun(bucket.store(url)) as old:
            new = await clear_in_an_outage(bucket, old)
            new.write("@memory/a.md", "after")
    bucket.before = None
    async with resumed(bucket.store(url), NEW) as agent:
        assert (said(agent.entries()), agent.path("@memory/a.md").read_text()) == (
            ["first"],
            "after",
        )
    assert list(checkouts.iterdir()) == []


async def test_a_delete_of_the_session_before_clear_does_not_end_the_block(bucket, monkeypatch):
    monkeypatch.setattr(lease, "LEASE_RENEWAL", 0.05)
    bucket.limit(lease_poll=0.01)
    async with begun(bucket.store()) as old:
        new = await clear(old)
        await bucket.store().delete(KEY)
        bucket.requests.clear()
        while sum(name.endswith(f"{SESSION}.lease") for _, name in list(bucket.requests)) < 3:
            await asyncio.sleep(0.01)
        await new.say("after")
