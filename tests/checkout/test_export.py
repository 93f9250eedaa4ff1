"""Exporting a session that has run under a checkout."""

import pytest

from fsstore import archive
from tests.checkout.helpers import SESSION, begun, resumed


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


async def test_it_says_where_the_tool_results_are_unless_it_rewrites_the_paths(bucket, tmp_path):
    async with begun(bucket.store()) as agent:
        agent.write("tool-results/a.txt", "output")
        await agent.say(f"Full output saved to: {agent.path('tool-results/a.txt')}")
    (notice,) = (await archive.export_sessions(bucket.store(), tmp_path)).notices
    assert notice.kind == "incomplete"
    assert f"{tmp_path}/projects/-work/{SESSION}/tool-results" in notice.message
    moved = await archive.export_sessions(bucket.store(), tmp_path, [SESSION], to_project="/other")
    assert kinds(moved) == []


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
