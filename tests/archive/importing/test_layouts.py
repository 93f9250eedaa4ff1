"""All of a session, wherever an agent has put it."""

import json
from datetime import UTC, datetime

import pytest

from fsstore import InvalidInputError
from fsstore.archive import export_sessions, import_paths, list_sessions, verify
from fsstore.archive.attachments import Attachment
from fsstore.archive.exporting.folder import Folder
from fsstore.archive.layout import project_key
from fsstore.formats.names import Key
from tests.archive.agent_files import (
    KEY,
    PROJECT,
    SESSION,
    START,
    kinds,
    lines,
    message,
    messages,
    tree,
    write,
    write_whole_session,
)

STUB = "66666666-7777-4888-8999-000000000000"
SUMMARY = {"type": "summary", "summary": "A report", "leafUuid": "u2"}
HELPER = [message(n, sessionId=SESSION, isSidechain=True) for n in (11, 12)]
SUBAGENT = {**KEY, "subpath": "subagents/agent-ab12"}


def put(config, name, data=b"{}"):
    (config / name).parent.mkdir(parents=True, exist_ok=True)
    (config / name).write_bytes(data)


@pytest.fixture
def old_layout(config):
    write(config, messages(1, 2))
    write(config, HELPER, "agent-ab12.jsonl")
    write(config, [SUMMARY], f"{STUB}.jsonl")


@pytest.mark.usefixtures("old_layout")
async def test_the_old_layout_is_one_session_with_its_subagent(store, cron, tmp_path):
    assert not (await cron()).notices
    assert [row["session_id"] for row in await store.list_sessions(PROJECT)] == [SESSION]
    assert await store.load(SUBAGENT) == HELPER
    assert (await cron()).unchanged == 2
    await export_sessions(store, tmp_path / "out")
    assert lines([SUMMARY]) in tree(tmp_path / "out").values()


@pytest.mark.usefixtures("old_layout")
async def test_each_file_of_the_old_layout_can_be_given(store, config):
    await import_paths(store, config.glob("projects/*/agent-*.jsonl"))
    assert (await store.load(KEY), await store.load(SUBAGENT)) == (messages(1, 2), HELPER)


async def test_a_stub_with_a_torn_line_is_not_listed_either(store, config, cron):
    write(config, lines([SUMMARY]) + b'{"type":"summ')
    assert ((await cron()).files, await store.list_sessions(PROJECT)) == (1, [])


@pytest.mark.usefixtures("old_layout")
async def test_a_stub_that_grows_into_a_conversation_is_listed(store, config, cron):
    await cron()
    write(config, [SUMMARY, message(1)], f"{STUB}.jsonl")
    await cron()
    assert await store.load({**KEY, "session_id": STUB}) == [SUMMARY, message(1)]


@pytest.mark.usefixtures("old_layout")
@pytest.mark.parametrize("deleted", [False, True])
async def test_what_0_1_0_made_of_the_old_layout_is_put_right(
    released, root, store, config, cron, deleted
):
    released.run(f"asyncio.run(archive.import_paths(store, [{str(config)!r}]))", root)
    if deleted:
        await store.delete({**KEY, "session_id": "agent-ab12"})
    assert kinds(await cron()) == ["hidden" if deleted else "duplicate"]
    assert await store.load(SUBAGENT) == (None if deleted else HELPER)
    dates = {row["session_id"]: row["mtime"] for row in await store.list_sessions(PROJECT)}
    assert dates[STUB] < dates[SESSION]
    assert not (await verify(store)).flaws
    assert (await cron()).counters.bytes_written == 0


async def test_each_of_qoders_layouts_is_imported(store, config, cron, tmp_path):
    write(config, messages(1, 2), "a.jsonl")
    write(config, b'{"title":"A"}', "a-session.json")
    write(config, messages(1, 3), "transcript/b.jsonl")
    write(config, b"result", "b/tool-results/x.txt")
    put(config, "projects/c.jsonl", lines(messages(1, 4)))
    put(config, "projects/d.x.jsonl", lines([{"role": "user", "message": {}}]))
    put(config, "projects/d.x-session.json", json.dumps({"working_dir": "d:/x"}).encode())
    report = await cron()
    assert (report.imported, report.files, report.notices, report.passed_over) == (4, 3, [], [])
    found = {(it.project, it.session) for it in await list_sessions(store)}
    assert found == {(PROJECT, "a"), (PROJECT, "b"), (PROJECT, "c"), ("d--x", "d.x")}


@pytest.mark.parametrize("folder", [f"{PROJECT}/transcript", "."])
async def test_an_export_keeps_qoders_files_where_they_are(store, config, cron, folder):
    put(config, f"projects/{folder}/{SESSION}.jsonl", lines(messages(1, 2)))
    put(config, f"projects/{folder}/{SESSION}-session.json")
    await cron()
    await store.append(KEY, messages(3, 4))
    names = tree(config).keys()
    assert not (await export_sessions(store, config)).notices
    assert (tree(config).keys(), lines(messages(1, 4)) in tree(config).values()) == (names, True)


@pytest.mark.parametrize("same", [False, True])
async def test_qoders_two_transcripts_are_merged_if_they_open_alike(
    store, config, cron, tmp_path, same
):
    write(config, messages(1, 2))
    write(config, messages(1, 4) if same else messages(11, 12), f"transcript/{SESSION}.jsonl")
    assert ((report := await cron()).imported, report.unchanged) == (1, 0)
    assert await store.load(KEY) == messages(1, 4 if same else 2)
    await cron()
    assert ((report := await cron()).unchanged, report.counters.bytes_written) == (1, 0)
    await export_sessions(store, tmp_path / "out")
    assert same or tree(tmp_path / "out") == tree(config)


@pytest.mark.parametrize("directory", ["/srv/a_b", "C:\\😀", "/長" * 150, "/x" * 101, "/😀" * 99])
def test_a_project_key_is_qoders(directory):
    sessions = pytest.importorskip("qoder_agent_sdk._internal.sessions")
    assert project_key(directory, "qoder") == sessions._sanitize_path(directory)


async def test_tasks_and_plans_go_with_their_session_and_may_change(store, config, cron, tmp_path):
    write(config, [message(1), message(2, slug="calm-fox")])
    for name in "calm-fox.md", "calm-fox-agent-a1.md", "calm-foxes.md":
        put(config, f"plans/{name}", name.encode())
    for name in f"{SESSION}/1.json", f"{SESSION}/.lock", "other/1.json":
        put(config, f"tasks/{name}")
    assert (await cron()).files == 3
    put(config, f"tasks/{SESSION}/1.json", b"done")
    put(config, "plans/calm-fox.md", b"changed")
    report = await cron()
    assert (report.files, report.notices) == (2, [])
    await export_sessions(store, tmp_path / "out")
    assert {b"done", b"changed", b"calm-fox-agent-a1.md"} < set(tree(tmp_path / "out").values())


async def test_what_is_passed_over_is_listed(config, cron):
    write_whole_session(config)
    others = "memory/MEMORY.md", "sessions-index.json", "._x.jsonl"
    for name in others:
        write(config, b"{}", name)
    put(config, "projects/stray.jsonl")
    names = {notice.path.rpartition("/")[2] for notice in (await cron()).passed_over}
    assert names == {"memory", *others[1:], "stray.jsonl"}


@pytest.mark.parametrize(
    ("options", "sessions", "files"),
    [
        ({"exclude": ["/srv/app"]}, {"b"}, 0),
        ({"exclude": ["/srv/ot*"]}, {SESSION, "a"}, 3),
        ({"exclude": ["-srv-other", SESSION]}, {"a"}, 0),
        ({"exclude": [SESSION[:8]]}, {"a", "b"}, 0),
        ({"exclude": ["*.png"]}, {SESSION, "a", "b"}, 2),
        ({"exclude": "tool-results"}, {SESSION, "a", "b"}, 0),
        ({"sessions": ["1111", "b"]}, {SESSION, "b"}, 3),
        ({"project": "/srv/other"}, {"b"}, 0),
    ],
)
async def test_only_what_is_chosen_is_imported(store, config, cron, options, sessions, files):
    write_whole_session(config)
    write(config, messages(1, 2), "a.jsonl")
    write(config, messages(1, 2), "b.jsonl", project="-srv-other")
    report = await cron(**options)
    assert {it.session for it in await list_sessions(store)} == sessions
    assert (report.files, report.notices) == (files, [])
    assert bool(report.passed_over) == ("exclude" in options)


async def test_a_period_goes_by_the_entries_and_not_by_the_files(store, config, cron):
    for last in 2, 4, 6:
        write(config, messages(1, last), f"s{last}.jsonl")
    since, until = (datetime.fromtimestamp(START + n, UTC) for n in (4, 6))
    await cron(since=since, until=until)
    assert [it.session for it in await list_sessions(store)] == ["s4"]


async def test_a_choice_that_fits_nothing_is_no_silent_success(config, cron):
    write_whole_session(config)
    for options in {"sessions": ["2"]}, {"project": "/nowhere"}, {"exclude": [""]}:
        with pytest.raises(InvalidInputError):
            await cron(**options)
    assert kinds(await cron(exclude=["/srv/typo"])) == ["ignored"]


async def test_a_dry_run_counts_what_the_real_one_adds_and_writes_nothing(store, config, cron):
    async def compare():
        dry, real = await cron(dry_run=True), await cron()
        assert (dry.counters.bytes_written, kinds(dry)) == (0, ["pending"])
        assert (dry.imported, dry.entries, dry.files) == (1, real.entries, real.files)

    write_whole_session(config)
    await compare()
    write(config, messages(1, 6))
    write(config, messages(31, 32), f"{SESSION}/subagents/agent-new.jsonl")
    await compare()
    await store.append(KEY, messages(9, 10))
    write(config, messages(1, 10))
    await compare()


async def test_a_moved_project_is_named(config, cron):
    write(config, messages(1, 2)).parent.rename(config / "projects/-first")
    await cron()
    (config / "projects/-first").rename(config / "projects/-second")
    (notice,) = (await cron()).notices
    assert (notice.kind, "--project=-first" in notice.message) == ("duplicate", True)


async def test_a_linked_project_is_named(config, cron):
    (config / "projects/-link").parent.mkdir(parents=True)
    (config / "projects/-link").symlink_to(write(config, messages(1, 2)).parent)
    report = await cron()
    assert kinds(report) == ["duplicate", "duplicate"]
    assert sum("fsstore rm" in notice.message for notice in report.notices) == 1


async def test_an_unknown_users_home_is_refused(store):
    with pytest.raises(InvalidInputError, match="~nouser is no user's home"):
        await import_paths(store, ["~nouser/x"])


async def test_a_raw_export_is_not_taken_for_transcripts(store, config, tmp_path):
    write_whole_session(config)
    await import_paths(store, [config])
    await export_sessions(store, tmp_path / "out", raw=True)
    report = await import_paths(store, [tmp_path / "out/raw"])
    assert (kinds(report), report.entries, report.files) == (["failed"], 0, 0)
    assert "--raw" in report.notices[0].message
    assert await store.load(KEY) == messages(1, 4)


async def test_an_excluded_project_gains_nothing_from_its_worktree(store, config):
    moved = [*messages(1, 2), {"type": "relocated", "relocatedCwd": "/srv/app/worktree"}]
    await store.append(KEY, moved)
    write(config, [*moved, message(3)], project=f"{PROJECT}-worktree")
    report = await import_paths(store, [config], exclude=["/srv/app"])
    assert (report.imported, report.notices, len(report.passed_over)) == (0, [], 1)
    assert await store.load(KEY) == moved
    assert (await import_paths(store, [config])).entries == 1
    assert await store.load(KEY) == [*moved, message(3)]


async def test_the_draft_of_an_export_under_way_is_not_archived(store, config):
    write(config, messages(1, 2))
    folder = Folder(config, raw=False, dry_run=False)
    target = folder.target(Key(PROJECT, SESSION), "tool-results/a.txt")
    async with folder.draft(target, b"half", Attachment.of("", b"", 0).pieces(), START):
        report = await import_paths(store, [config])
    assert (report.imported, report.files, len(report.passed_over)) == (1, 0, 1)
