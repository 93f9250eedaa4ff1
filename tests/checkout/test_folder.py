"""What is in the folder, what can be kept out of it, and what a killed process leaves."""

import os
import shutil
from dataclasses import replace

import pytest

from fsstore import ConfigurationError, SessionNotFoundError, UnavailableError, archive
from fsstore.archive.attachments import attachment_key
from fsstore.formats.names import Key
from fsstore.formats.pieces import PIECE_BYTES, labelled_pieces
from fsstore.store import leased
from tests.checkout.helpers import KEY, SESSION, Agent, begun, message, options_for, resumed, said
from tests.released import Released
from tests.store.helpers import down, holds

FILES = {
    "tool-results/a.txt": b"output",
    "tool-results/empty.txt": b"",
    "tool-results/large.bin": bytes(range(256)) * (PIECE_BYTES // 100),
    f"tool-results/{'é' * 100}.txt": b"too long for a key",
    "@tasks/1.json": b"{}",
    "@plans/calm-river.md": b"1. Ship it",
    "@memory/notes/MEMORY.md": b"- Thursday",
}
SUB = "subagents/agent-a"


@pytest.mark.places("local", "minio", "gcs", "azure")
async def test_every_file_comes_back_at_its_path(new_store, checkouts):
    async with begun(new_store()) as first:
        for name, data in FILES.items():
            first.write(name, data)
        await first.say("task", SUB)
        first.write(f"{SUB}.meta.json", '{"finished": true}')
        await first.say("hello")
    assert list(checkouts.iterdir()) == []
    async with resumed(new_store()) as agent:
        assert agent.config == first.config
        assert agent.config.stat().st_mode & 0o077 == 0
        assert {name: agent.path(name).read_bytes() for name in FILES} == FILES
        assert said(agent.entries(f"{SUB}.jsonl")) == ["task"]
        assert agent.entries(f"{SUB}.meta.json") == [{"finished": True}]
    assert (await archive.verify(new_store())).flaws == []


async def test_0_1_0_loads_verifies_and_exports_what_a_checkout_stored(watch, tmp_path):
    async with begun(watch.store(tmp_path / "store")) as agent:
        for name, data in FILES.items():
            agent.write(name, data)
        for subpath in SUB, SUB, SUB, None:
            await agent.say("hello", subpath)
    script = f"""
        print(len(asyncio.run(store.load({ {**KEY, "subpath": SUB} }))))
        print(asyncio.run(archive.verify(store)).flaws)
        asyncio.run(archive.export_sessions(store, "out"))
    """
    assert Released("0.1.0", tmp_path).run(script, tmp_path / "store").split() == ["3", "[]"]
    (exported,) = tmp_path.glob("out/**/large.bin")
    assert exported.read_bytes() == FILES["tool-results/large.bin"]


async def test_a_removed_file_stays_removed_until_it_is_written_again(bucket, tmp_path):
    async with begun(bucket.store()) as agent:
        agent.write("@tasks/1.json", "{}")
        await agent.say("hello")
    async with resumed(bucket.store()) as agent:
        agent.path("@tasks/1.json").unlink()
    await archive.export_sessions(bucket.store(), tmp_path / "out")
    assert not (tmp_path / "out" / "tasks").exists()
    async with resumed(bucket.store()) as agent:
        assert not agent.path("@tasks/1.json").exists()
        agent.write("@tasks/1.json", "{}")
    async with resumed(bucket.store()) as agent:
        assert agent.path("@tasks/1.json").read_text() == "{}"


async def test_a_folder_that_is_cleared_away_takes_no_stored_file_with_it(bucket):
    async with begun(bucket.store()) as agent:
        agent.write("@tasks/1.json", "{}")
        await agent.say("hello")
    async with resumed(bucket.store()) as agent:
        shutil.rmtree(agent.config)
    async with resumed(bucket.store()) as agent:
        assert agent.path("@tasks/1.json").exists()


async def test_memory_is_exported_beside_the_users_own_and_imported_back(
    bucket, tmp_path, open_store
):
    async with begun(bucket.store()) as agent:
        agent.write("@memory/MEMORY.md", "the session's")
        await agent.say("hello")
    (own := tmp_path / "projects/-work/memory/MEMORY.md").parent.mkdir(parents=True)
    own.write_text("the user's")
    await archive.export_sessions(bucket.store(), tmp_path)
    assert own.read_text() == "the user's"
    bucket.objects.clear()
    await archive.import_paths(bucket.store(), [tmp_path])
    async with resumed(bucket.store()) as agent:
        assert agent.path("@memory/MEMORY.md").read_text() == "the session's"


async def test_a_fork_has_its_originals_subagents_and_does_not_wait_for_it(bucket):
    async with begun(bucket.store()) as original:
        for subpath in SUB, "subagents/agent-b", None:
            await original.say("first", subpath)
        async with resumed(bucket.store(), fork_session=True) as fork:
            await fork.say("second", SUB)
            await fork.say("forked")
    async with resumed(bucket.store(), fork.session) as agent:
        assert said(agent.entries(f"{SUB}.jsonl")) == ["first", "second"]
        assert said(agent.entries("subagents/agent-b.jsonl")) == ["first"]
    assert said(await bucket.store().load({**KEY, "subpath": SUB})) == ["first"]


async def test_a_link_that_the_agent_makes_is_not_followed(bucket, tmp_path):
    (tmp_path / "secret").write_text("not the session's")
    async with begun(bucket.store()) as agent:
        agent.write("tool-results/a.txt", "output")
        agent.path("tool-results/b.txt").symlink_to(tmp_path / "secret")
        agent.path("tool-results/c").symlink_to(tmp_path)
        await agent.say("hello")
    assert not holds(bucket, "not the session's")
    assert (tmp_path / "secret").exists()


HOSTILE = [
    *("../" * depth + "out" for depth in (1, 3, 4, 5)),
    "@memory/../../../settings",
    "@tasks/../../hooks/out",
    "@plans/../out.md",
    "a//out",
    "out\0",
    "\ud800out",
]


async def test_no_stored_name_leads_out_of_its_place(bucket, checkouts, tmp_path, caplog):
    store = bucket.store()
    await store.append(KEY, [message("hello")])
    async with leased(store, Key.of(KEY), wait=0) as holder:
        for name in *HOSTILE, f"{tmp_path}/out", "clash", "clash/below", "x" * 300, "@stub.jsonl":
            await holder.append(attachment_key(holder.key, name), labelled_pieces(name, b"evil"))
        for name in *HOSTILE, f"{tmp_path}/out":
            await store.append({**KEY, "subpath": name}, [message("evil")])
    before = bucket.names("sessions/")
    async with resumed(store) as agent:
        written = {path for path in checkouts.parent.rglob("*") if path.is_file()}
        own = {agent.config / "fsstore.json", agent.config / ".claude.json"}
        assert written == {agent.path(), agent.path("clash"), *own}
        assert said(agent.entries()) == ["hello"]
    assert list(tmp_path.iterdir()) == []
    assert "no safe path" in caplog.text
    assert bucket.names("sessions/") == before


@pytest.mark.parametrize("session", ["../../x", "a title", SESSION])
async def test_an_unknown_id_is_not_found_and_leaves_nothing(bucket, checkouts, session):
    for fork in False, True:
        with pytest.raises(SessionNotFoundError):
            async with resumed(bucket.store(), session, fork_session=fork):
                pass
    assert bucket.objects == {}
    assert not checkouts.exists()


@pytest.mark.parametrize(
    "trap", ["another user's", "open", "link", "open above", "another's above"]
)
async def test_a_folder_that_others_control_is_refused(bucket, checkouts, tmp_path, trap):
    if "another" in trap and os.geteuid():
        pytest.skip("only root can give a folder away")
    checkouts.mkdir(mode=0o700, parents=True)
    match trap:
        case "another user's":
            os.chown(checkouts, 54321, -1)
        case "another's above":
            os.chown(checkouts.parent, 54321, -1)
        case "open":
            checkouts.chmod(0o755)
        case "open above":
            checkouts.parent.chmod(0o777)
        case "link":
            checkouts.symlink_to(checkouts.rename(tmp_path / "target"))
    with pytest.raises(ConfigurationError, match="FSSTORE_CHECKOUT_DIR"):
        async with begun(bucket.store()):
            pass
    assert list(checkouts.iterdir()) == []
    assert bucket.objects == {}


async def test_equal_ids_in_two_stores_share_nothing(watch, tmp_path):
    async with begun(watch.store(tmp_path / "a")) as one, begun(watch.store(tmp_path / "b")) as two:
        await one.say("hello")
        assert not two.path().exists()


async def killed_in_a_turn(bucket, tmp_path, *, is_new=False):
    """Returns a function that puts back the folder as it was in mid-turn, with nobody's lock."""
    if not is_new:
        async with begun(bucket.store()) as agent:
            await agent.say("first")
    async with (begun if is_new else resumed)(bucket.store()) as agent:
        copy = Agent(agent.options)
        copy.config = shutil.copytree(agent.config, tmp_path / "copy")
    copy.note(message("cut short"))
    copy.write("", '{"type": "torn', "ab")
    copy.write("@tasks/1.json", "from the killed turn")
    return lambda: copy.config.rename(agent.config)


async def check_out_another(store):
    async with store.checkout(options_for()):
        pass


@pytest.mark.parametrize("is_new", [False, True])
async def test_any_checkout_stores_what_was_left(bucket, tmp_path, checkouts, is_new):
    (await killed_in_a_turn(bucket, tmp_path, is_new=is_new))()
    await check_out_another(bucket.store())
    assert list(checkouts.iterdir()) == []
    async with resumed(bucket.store()) as agent:
        assert said(agent.entries()) == ["first", "cut short"][is_new:]
        assert agent.path("@tasks/1.json").exists()


async def test_what_was_left_displaces_no_later_turn(bucket, tmp_path):
    put_back = await killed_in_a_turn(bucket, tmp_path)
    async with resumed(bucket.store()) as agent:
        await agent.say("later")
    put_back()
    async with resumed(bucket.store()) as agent:
        assert said(agent.entries()) == ["first", "cut short", "later"]
        assert not agent.path("@tasks/1.json").exists()


@pytest.mark.parametrize("is_new", [False, True])
async def test_what_was_left_of_a_deleted_session_is_only_removed(
    bucket, tmp_path, checkouts, is_new
):
    (await killed_in_a_turn(bucket, tmp_path, is_new=is_new))()
    await bucket.store().append(KEY, [message("elsewhere")])
    await bucket.store().delete(KEY)
    with pytest.raises(SessionNotFoundError):
        async with resumed(bucket.store()):
            pass
    assert list(checkouts.iterdir()) == []
    assert not holds(bucket, "cut short")
    assert not holds(bucket, "killed turn")


async def test_what_was_left_outlasts_an_outage_and_other_stores(bucket, tmp_path, watch):
    (await killed_in_a_turn(bucket, tmp_path))()
    await check_out_another(watch.store(tmp_path / "other"))
    bucket.before = down
    with pytest.raises(UnavailableError):
        await check_out_another(bucket.store())
    bucket.before = None
    async with resumed(bucket.store()) as agent:
        assert said(agent.entries()) == ["first", "cut short"]


async def test_what_was_left_in_a_worktree_goes_to_the_sessions_home(bucket, tmp_path, checkouts):
    worktree, store = "/work/.claude/worktrees/side", bucket.store()
    async with begun(store) as agent:
        await agent.say("first")
        agent.note({"type": "relocated", "relocatedCwd": worktree})
    async with store.checkout(replace(options_for(resume=SESSION), cwd=worktree)) as options:
        shutil.copytree((agent := Agent(options)).config, tmp_path / "copy")
    (tmp_path / "copy").rename(agent.config)
    agent.note(message("cut short"))
    await check_out_another(bucket.store())
    assert list(checkouts.iterdir()) == []
    assert said(await store.load(KEY)) == ["first", "cut short"]
