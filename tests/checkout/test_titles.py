"""A rename or a tag that comes from elsewhere, while the session is checked out or deleted."""

import asyncio
import shutil
from contextlib import suppress

import pytest
from claude_agent_sdk import (
    get_session_info_from_store,
    rename_session_via_store,
    tag_session_via_store,
)

from examples.scripted_api import run_turn
from fsstore import SessionNotFoundError, UnavailableError, archive
from tests.checkout.helpers import KEY, SESSION, Agent, begun, message, options_for, resumed, said
from tests.checkout.test_folder import check_out_another
from tests.store.helpers import down, title

OLD = [*title("old"), {"type": "tag", "tag": "old"}]


async def name(store, text, session=SESSION, directory="/work"):
    await rename_session_via_store(store, session, text, directory)
    await tag_session_via_store(store, session, text, directory)


async def names(store, session=SESSION, directory="/work"):
    """As the SDK finds them, which looks only at the two ends of a transcript."""
    info = await get_session_info_from_store(store, session, directory)
    return info.custom_title, info.tag


@pytest.fixture
async def store(bucket):
    async with begun(bucket.store()) as agent:
        await agent.say("x" * 100_000)
    await name(store := bucket.store(), "old")
    return store


@pytest.mark.parametrize("mirrored", [True, False])
@pytest.mark.parametrize("through", ["another store", "the block's"])
async def test_the_clis_repeat_does_not_undo_a_rename(bucket, store, mirrored, through):
    async with resumed(store) as agent:
        await name(
            bucket.store() if through == "another store" else agent.options.session_store, "new"
        )
        await agent.mirror(message("second"), *OLD) if mirrored else agent.note(*OLD)
    assert await names(bucket.store()) == ("new", "new")
    assert (await bucket.store().info(KEY)).title == "new"


async def test_nor_does_it_if_the_rename_lands_just_before_it(bucket, store):
    async def rename_first(method, path):
        if method == "put" and "/main/" in path:
            bucket.before = None
            await name(bucket.store(), "new")

    async with resumed(store) as agent:
        bucket.before = rename_first
        await agent.mirror(*OLD)
    assert (bucket.before, await names(bucket.store())) == (None, ("new", "new"))


async def test_nor_does_a_killed_turns_which_keeps_its_tasks(bucket, store, tmp_path):
    async with resumed(store) as agent:
        copy = Agent(agent.options)
        copy.config = shutil.copytree(agent.config, tmp_path / "copy")
    copy.note(message("cut short"), *OLD)
    copy.write("@tasks/1.json", "{}")
    await name(bucket.store(), "new")
    copy.config.rename(agent.config)
    await check_out_another(store)
    assert await names(bucket.store()) == ("new", "new")
    async with resumed(store) as agent:
        assert agent.path("@tasks/1.json").exists()


@pytest.mark.parametrize("mirrored", [True, False])
async def test_with_no_rename_the_title_stays_near_the_end(bucket, store, mirrored):
    async with resumed(store) as agent:
        await agent.say("x" * 100_000)
        await agent.mirror(*OLD) if mirrored else agent.note(*OLD)
    assert await names(bucket.store()) == ("old", "old")
    assert (await archive.verify(bucket.store())).ok


async def test_the_clis_own_renames_are_stored_once_though_they_are_retried(bucket, store):
    async with resumed(store) as agent:
        agent.note(*(batch := [*title("new"), {"type": "mode"}]))
        for bucket.before in down, None:
            with suppress(UnavailableError):
                await agent.options.session_store.append(KEY | {"project_key": "session"}, batch)
        await agent.mirror(*title("old"))
    assert (await store.load(KEY))[3:] == [*batch, *title("old")]


async def test_the_real_cli_does_not_undo_a_rename(api, bucket, new_host):
    async with bucket.store().checkout((host := new_host()).options()) as options:
        where = (await run_turn("one", options)).session_id, str(host.cwd)
    await name(bucket.store(), "old", *where)
    api.before_reply = lambda _: asyncio.run(name(bucket.store(), "new", *where))
    async with bucket.store().checkout(host.options(resume=where[0])) as options:
        await run_turn("two", options)
    assert await names(bucket.store(), *where) == ("new", "new")


async def test_a_rename_after_a_delete_is_no_session_to_go_on_with(bucket, store):
    await store.delete(KEY)
    await name(store, "late")
    for options in {}, {"fork_session": True}:
        with pytest.raises(SessionNotFoundError):
            async with resumed(store, **options):
                pass
    async with store.checkout(options_for(continue_conversation=True)) as options:
        assert options.resume is None
        async with begun(bucket.store()) as agent:  # its id is free, and so is its lease
            await agent.say("afresh")
    assert said(await store.load(KEY)) == ["afresh"]
