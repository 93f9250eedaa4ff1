"""`rm`, and what it has in common with the other subcommands that destroy."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from fsstore import ConfigurationError, UnavailableError
from fsstore.archive import apply_ttl, delete_session, prune
from fsstore.errors import DeniedError, NotRemovedError
from tests.archive.helpers import MONTH, age, writes
from tests.cli import fsstore
from tests.store.helpers import KEY, down, holds, title, turn

DESTROYERS = [
    ("rm", "--until", "30d"),
    ("prune", "--idle", "30d"),
    ("lifecycle", "apply", "--ttl", "30d"),
]


def key(session, project="project"):
    return {"project_key": project, "session_id": session}


async def add(bucket, *sessions, project="project"):
    async with bucket.store() as store:
        for session in sessions:
            await store.append(key(session, project), turn(0) + title(f"About {session}"))


async def left(bucket, project="project"):
    return sorted(it["session_id"] for it in await bucket.store().list_sessions(project))


def elsewhere(job):
    with ThreadPoolExecutor(1) as thread:
        thread.submit(asyncio.run, job).result()


async def test_rm_deletes_only_once_confirmed(bucket, answer):
    await add(bucket, "session")
    ran = fsstore("rm", "sess", on=bucket)
    assert (ran.code, "--yes" in ran.err, "About session" in ran.err) == (2, True, True)
    ran = fsstore("rm", "sess", "--dry-run", on=bucket)
    assert ran.out.startswith("Would delete 1 session: 1 object.\n")
    answer(False)
    assert fsstore("rm", "sess", on=bucket).code == 130
    assert await left(bucket) == ["session"]

    answer(True)
    ran = fsstore("rm", "sess", "--purge", "--json", on=bucket)
    assert (
        ran.json.items()
        >= {
            **{"project": "project", "session": "session", "objects": 1, "erasure": "record"},
            **{"purged": 0, "versions_left": 0, "retained": [], "title": "About session"},
        }.items()
    )
    assert "other hosts" in ran.err
    assert not holds(bucket, "About")


@pytest.mark.parametrize("words", DESTROYERS, ids=lambda words: words[0])
@pytest.mark.parametrize("mode", ["--yes", "--dry-run"])
async def test_every_session_is_named_with_its_title_and_dates(bucket, words, mode):
    sessions = [f"s{number:02}" for number in range(25)]
    await add(bucket, *sessions)
    age(bucket, 40)
    ran = fsstore(*words, "--dry-run", on=bucket)
    assert all(f"About {it}" in ran.out for it in sessions)
    assert ran.out.count("  written 2") == 25
    report = fsstore(*words, mode, "--json", on=bucket).json
    named = report.get("sessions") or report["expired"]
    assert [it["title"] for it in named] == [f"About {it}" for it in sessions]
    assert all(it["active"] and it["written"] for it in named)


@pytest.mark.parametrize("words", DESTROYERS, ids=lambda words: words[0])
async def test_with_yes_a_session_is_named_before_the_first_write(bucket, words):
    await add(bucket, "old")
    age(bucket, 40)

    def refuse(method, name):
        if method in ("put", "delete"):
            raise DeniedError("denied")

    bucket.before = refuse
    ran = fsstore(*words, "--yes", "--json", on=bucket)
    assert (ran.code, "About old" in ran.err) == (3, True)


@pytest.mark.parametrize("words", DESTROYERS, ids=lambda words: words[0])
async def test_what_becomes_due_while_the_person_thinks_is_not_destroyed(bucket, answer, words):
    await add(bucket, "named")
    age(bucket, 11)
    await add(bucket, "unnamed")
    age(bucket, 29)
    answer(True, meanwhile=lambda: age(bucket, 2))
    ran = fsstore(*words, on=bucket)
    refuses = words[0] == "lifecycle"  # a TTL cannot spare one session
    assert (ran.code, await left(bucket)) == (
        (4, ["named", "unnamed"]) if refuses else (0, ["unnamed"])
    )


async def test_rm_spares_a_session_that_is_resumed_while_the_person_thinks(bucket, answer):
    await add(bucket, "a", "b")
    age(bucket, 40)
    answer(True, meanwhile=lambda: elsewhere(bucket.store().append(key("a"), turn(1))))
    ran = fsstore("rm", "--until", "30d", on=bucket)
    assert (ran.code, "a was left as it is" in ran.err, await left(bucket)) == (1, True, ["a"])


@pytest.mark.parametrize(
    "words",
    [(), ("-p", "project"), ("",), ("--whole-project",), ("--until", ""), ("a", "missing")],
    ids=str,
)
async def test_no_selection_never_means_everything(bucket, words):
    await add(bucket, "a", "b")
    bucket.requests.clear()
    assert (fsstore("rm", *words, "--yes", on=bucket).code, writes(bucket)) == (2, [])


async def test_rm_takes_ids_a_period_or_a_whole_project(bucket):
    await add(bucket, "a", "b", "c", "d")
    await add(bucket, "e", project="other")
    age(bucket, 10)
    await add(bucket, "f", "g")
    for words, rest in [
        (("a", "b"), "cdfg"),
        (("c", "f", "--until", "5d"), "dfg"),
        (("--since", "5d", "--project", "project"), "d"),
        (("--project", "project", "--whole-project"), ""),
    ]:
        assert fsstore("rm", *words, "--yes", on=bucket).code == 0
        assert await left(bucket) == list(rest)
    assert await left(bucket, "other") == ["e"]
    assert len(bucket.names("erased/")) == 6


@pytest.mark.parametrize("words", [("a",), ("--until", "45d")], ids=str)
async def test_a_selection_narrows_prune_and_compact(bucket, words):
    for session in "a", "b":
        for _ in range(3):
            await bucket.store().append(key(session), title(f"{bucket.wall()}"))
        age(bucket, 10 if session == "a" else 40)
    assert fsstore("compact", *words, "--json", on=bucket).json["sessions"] == 1
    assert fsstore("prune", *words, "--yes", "--json", on=bucket).json["sessions"] == []
    ran = fsstore("prune", *words, "--idle", "30d", "--yes", on=bucket)
    assert ("goes by the date 'written'" in ran.err, await left(bucket)) == (True, ["b"])


async def test_rm_names_every_other_copy(bucket):
    projects = [f"moved{number}" for number in range(5)]
    for project in projects:
        await add(bucket, "session", project=project)
    ran = fsstore("rm", "session", "--yes", on=bucket)
    assert (ran.code, all(it in ran.err for it in projects)) == (2, True)
    for at, project in enumerate(projects[:2], 1):
        ran = fsstore("rm", "session", "--project", project, "--yes", "--json", on=bucket)
        assert ran.json["copies"] == projects[at:]
        assert ran.err.count("is also stored in") == len(projects) - at


async def test_rm_finds_a_session_that_only_the_index_still_quotes(bucket):
    await add(bucket, *(f"s{number}" for number in range(9)))
    await left(bucket)
    for name in bucket.names("/s0"):
        bucket.delete(name)
    assert holds(bucket, "About s0")
    assert fsstore("rm", "s0", "--yes", "--json", on=bucket).json["erasure"] == "record"
    assert not holds(bucket, "About s0")


@pytest.mark.parametrize(("ttl", "code", "erasure"), [(None, 0, "marker"), (30, 1, "none")])
async def test_rm_says_so_if_its_role_may_write_no_record(bucket, ttl, code, erasure):
    def deny(method, name):
        if "erased/" in name:
            raise DeniedError("denied")

    await add(bucket, "session")
    await apply_ttl(bucket.store(), ttl)
    bucket.before = deny
    ran = fsstore("rm", "session", "--yes", "--json", on=bucket)
    assert (ran.code, ran.json["erasure"], "erasure records" in ran.err) == (code, erasure, True)


@pytest.mark.parametrize("holder", ["this store", "another"])
async def test_rm_leaves_none_of_the_sessions_batches_in_this_hosts_queue(
    watch, tmp_path, queue_dir, holder
):
    def refuse_segments(method, name):
        if method == "put" and name.endswith(".jsonl"):
            raise DeniedError("denied")

    await (writer := watch.store(tmp_path)).append(KEY, turn(0))
    watch.before = refuse_segments
    for target in KEY, {**KEY, "subpath": "subagents/agent-1"}, key("other"):
        with pytest.raises(ConfigurationError):
            await writer.append(target, turn(1, f"of {target['session_id']}"))
    await delete_session(writer if holder == "this store" else watch.store(tmp_path), "session")
    (queued,) = queue_dir.rglob("*.jsonl")
    assert "of other" in queued.read_text()
    watch.before = None
    await writer.aclose()
    assert await writer.load(KEY) is None
    assert await writer.load(key("other")) == turn(1, "of other")


async def test_a_batch_queued_after_a_prune_obeys_a_later_rm(bucket):
    await add(bucket, "session")
    age(bucket, 40)
    await prune(bucket.store(), idle=MONTH)
    age(bucket, 0.1)
    janitor, writer = bucket.store(), bucket.store()
    bucket.before = down
    with pytest.raises(UnavailableError):
        await writer.append(KEY, turn(1, "private"))
    bucket.before = lambda method, name: down(method, name) if "/000001/0" in name else None
    age(bucket, 0.1)
    await delete_session(janitor, "session")
    bucket.before = None
    await writer.aclose()
    assert not holds(bucket, "private")


@pytest.mark.parametrize("ttl", [None, 30])
async def test_an_erased_session_stays_away_through_prune_expiry_and_import(bucket, tmp_path, ttl):
    (folder := tmp_path / "projects/project").mkdir(parents=True)
    (folder / "session.jsonl").write_text(f"{json.dumps(turn(0, 'private')[0])}\n")
    fsstore("import", folder.parent, on=bucket)
    await apply_ttl(bucket.store(), ttl)
    assert fsstore("rm", "session", "--purge", "--yes", on=bucket).code == 0
    for _ in range(2):
        age(bucket, 2)
        for name in [*bucket.names("sessions/"), *bucket.names("summaries/")] if ttl else ():
            bucket.delete(name)
        assert fsstore("prune", "--yes", on=bucket).code == 0
    assert bucket.names("session") == []
    fsstore("import", folder.parent, on=bucket)
    assert not holds(bucket, "private")
    fsstore("import", folder.parent, "--force", on=bucket)
    assert await left(bucket) == ["session"]


async def test_rm_names_a_session_once_and_says_no_more_than_applies(bucket):
    await add(bucket, "first", "second")
    for mode in "--dry-run", "--yes":
        ran = fsstore("rm", "first", "second", mode, on=bucket)
        assert (ran.out + ran.err).count("  first  ") == 1
    assert (ran.out, "other hosts" in ran.err) == ("Deleted 2 sessions: 2 objects.\n", False)


@pytest.mark.parametrize("command", ["rm", "prune"])
@pytest.mark.parametrize("option", ["--since", "--until"])
async def test_what_destroys_does_not_guess_whether_m_is_minutes(bucket, command, option):
    await add(bucket, "session")
    age(bucket, 1)
    ran = fsstore(command, option, "3m", "--yes", on=bucket)
    assert (ran.code, "3min, or 90d" in ran.err, await left(bucket)) == (2, True, ["session"])
    assert fsstore("ls", option, "3m", on=bucket).code == 0
    assert fsstore("rm", "--until", "3min", "--yes", on=bucket).code == 0
    assert await left(bucket) == []


async def test_rm_takes_along_a_subagent_that_was_stored_as_a_session(bucket):
    async with bucket.store() as store:
        for session, parent in ("b", "b"), ("agent-1", "b"), ("agent-2", "c"), ("fork", "b"):
            await store.append(key(session), [turn(0, f"of {session}")[0] | {"sessionId": parent}])
    assert "agent-1 is a subagent of b" in fsstore("rm", "b", "--dry-run", on=bucket).out
    report = fsstore("rm", "b", "--purge", "--yes", "--json", on=bucket).json
    assert (report["session"], [it["parent"] for it in report["sessions"]]) == ("b", [None, "b"])
    assert (await left(bucket), holds(bucket, "of agent-1")) == (["agent-2", "fork"], False)


async def test_a_copy_sends_nothing_of_its_sources_queue(watch, tmp_path, queue_dir):
    watch.limit(backlog_pause=3600, retry_seconds=0.1)
    await (writer := watch.store(tmp_path / "source")).append(KEY, turn(0))
    watch.before = down
    with pytest.raises(UnavailableError):
        await writer.append(KEY, turn(1))
    assert fsstore("import", f"file://{tmp_path}/source", on=tmp_path / "copy").code == 0
    assert len(list(queue_dir.rglob("*.jsonl"))) == 1


async def test_a_refused_removal_names_the_command_that_need_not_wait_for_prune(bucket):
    await (ann := bucket.store().tenant("ann")).append(KEY, turn(0, "private"))
    bucket.refusal = "denied"
    with pytest.raises(NotRemovedError, match="after 7 days, and `fsstore rm") as raised:
        await ann.delete(KEY)
    bucket.refusal = None
    await prune(bucket.store())
    assert holds(bucket, "private")
    fsstore(*str(raised.value).split("`")[-2].split()[1:], "--yes", on=bucket)
    assert not holds(bucket, "private")
