"""Exporting a session that has run under a checkout."""

import json
from dataclasses import replace

import pytest

from fsstore import archive
from tests.checkout.helpers import KEY, SESSION, Agent, begun, message, options_for, resumed, said


def kinds(report):
    return [it.kind for it in report.notices]


@pytest.fixture
async def task(bucket, tmp_path):
    """A laptop's file of a task that a checkout has deleted since."""
    async with begun(bucket.store()) as agent:
        agent.write("@tasks/1.json", "pending")
        await agent.say("first")
    await archive.export_sessions(bucket.store(), tmp_path)
    async with resumed(bucket.store()) as agent:
        agent.path("@tasks/1.json").unlink()
        await agent.say("second")
    return tmp_path / "tasks" / SESSION / "1.json"


async def test_a_deleted_task_is_moved_away_and_stays_deleted(bucket, tmp_path, task):
    store = bucket.store()
    assert kinds(await archive.export_sessions(store, tmp_path, dry_run=True)) == ["replaced"]
    assert task.exists()
    assert kinds(await archive.export_sessions(store, tmp_path)) == ["replaced"]
    assert not task.exists()
    assert [it.read_text() for it in tmp_path.glob("fsstore-replaced/*/*")] == ["pending"]
    assert kinds(await archive.export_sessions(store, tmp_path)) == []
    await archive.import_paths(store, [tmp_path])
    async with resumed(store) as agent:
        assert not agent.path("@tasks/1.json").exists()


async def test_one_that_has_changed_here_is_left_unless_asked(bucket, tmp_path, task):
    task.write_text("changed")
    assert kinds(await archive.export_sessions(bucket.store(), tmp_path)) == ["differs"]
    assert task.read_text() == "changed"
    await archive.export_sessions(bucket.store(), tmp_path, overwrite=True)
    assert not task.exists()


async def test_a_copy_of_the_store_follows_a_removal(bucket, watch, tmp_path):
    source, copy, late = bucket.store(), watch.store(tmp_path / "a"), watch.store(tmp_path / "b")
    async with begun(source) as agent:
        agent.write("@memory/note.md", "forget me")
        agent.write("@memory/empty.md", "")
        await agent.say("first")
    await archive.import_store(copy, source)
    await archive.export_sessions(copy, tmp_path / "out")
    async with resumed(source) as agent:
        agent.path("@memory/note.md").unlink()
        agent.path("@memory/empty.md").unlink()
        await agent.say("second")
    for store in copy, late:
        report = await archive.import_store(store, source)
        assert (report.notices, report.files) == ([], 2)
        assert (await archive.import_store(store, source, force=True)).files == 0
        async with resumed(store) as agent:
            assert list(agent.path("@memory/").glob("*")) == []
    assert kinds(await archive.export_sessions(late, tmp_path / "out")) == ["replaced"] * 2


@pytest.fixture
async def exported(bucket, tmp_path):
    """The transcript of a session that was told paths in its checkout's folder."""
    async with begun(bucket.store()) as agent:
        agent.write("tool-results/a.txt", "output")
        agent.write("@plans/red.md", "plan")
        result, plan = agent.path("tool-results/a.txt"), agent.path("@plans/red.md")
        prompt = {"type": "prompt_snapshot", "text": f"Memory is at `{agent.path('@memory/')}/`."}
        for uuid, attachment in ("a", prompt), ("b", {"planFilePath": str(plan)}):
            agent.note(entry := {"type": "attachment", "uuid": uuid, "attachment": attachment})
            await agent.options.session_store.append(KEY | {"project_key": "session"}, [entry])
        await agent.say(f"Full output saved to: {result}")
        await agent.say(f"Compare {result} with {plan}, please")
        agent.note({"type": "last-prompt", "lastPrompt": f"Read {result}"})
    assert (await archive.export_sessions(bucket.store(), tmp_path / "my config")).notices == []
    return tmp_path / "my config/projects/-work" / f"{SESSION}.jsonl"


async def test_an_export_names_its_own_files_in_place_of_the_checkouts(bucket, exported):
    config, folder = exported.parents[2], exported.with_suffix("")
    result, plan = folder / "tool-results/a.txt", config / "plans/red.md"
    entries = list(map(json.loads, exported.read_bytes().splitlines()))
    assert (result.read_text(), plan.read_text()) == ("output", "plan")
    assert said(entries)[-1] == f"Compare {result} with {plan}, please"
    assert f"`{folder}/@memory/`" in exported.read_text()
    again = await archive.export_sessions(bucket.store(), config)
    assert (again.written, again.notices) == (0, [])


@pytest.mark.parametrize("revise", [False, True])
async def test_importing_that_export_adds_only_its_new_turns(bucket, exported, revise):
    store, turn = bucket.store(), message("on the laptop")
    before = await store.load(KEY)
    exported.write_text(f"{exported.read_text()}{json.dumps(turn)}\n")
    report = await archive.import_paths(store, [exported], revise=revise)
    assert (report.entries, report.notices) == (1, [])
    assert await store.load(KEY) == [*before, turn]


@pytest.mark.parametrize("word", ["Compare", " with ", "please"])
async def test_other_text_beside_those_paths_still_differs(bucket, exported, word):
    exported.write_text(exported.read_text().replace(word, " not "))
    assert kinds(await archive.import_paths(bucket.store(), [exported])) == ["differs"]


async def test_a_checkout_under_the_new_project_has_the_memory_in_its_own_folder(
    bucket, exported, tmp_path
):
    store = bucket.store()
    await archive.export_sessions(store, tmp_path / "moved", [SESSION], to_project="/other")
    await archive.import_paths(store, [tmp_path / "moved"])
    options = replace(options_for(resume=SESSION), cwd="/other")
    async with store.checkout(options) as options:
        agent = Agent(options)
        assert f"`{agent.path('@memory/')}/`" in agent.path().read_text()


@pytest.mark.parametrize("to_project", [None, "/other"])
async def test_a_path_that_is_used_before_it_is_given_is_no_difference(
    bucket, tmp_path, to_project
):
    store = bucket.store()
    async with begun(store) as agent:
        await agent.say(f"The subagent left {agent.path('tool-results/a.txt')}")
        await agent.say(f"Full output saved to: {agent.path('tool-results/b.txt')}")
    await archive.export_sessions(store, tmp_path, [SESSION], to_project=to_project)
    await store.append(KEY, [message("later")])
    report = await archive.export_sessions(store, tmp_path, [SESSION], to_project=to_project)
    assert (report.written, report.notices) == (1, [])
