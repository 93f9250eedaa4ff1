"""What `verify` says of a store whose every object is sound."""

import tracemalloc

import pytest

from fsstore import InvalidInputError, UnavailableError
from fsstore.archive import apply_ttl, compact, import_paths, load_heads, prune, repair, verify
from tests.archive.agent_files import (
    KEY,
    SESSION,
    message,
    messages,
    write,
    write_whole_session,
)
from tests.archive.helpers import age, stop_at_write
from tests.archive.integrity.helpers import accept
from tests.cli import fsstore
from tests.released import Released
from tests.store.helpers import resealed

SUB = {**KEY, "subpath": "subagents/agent-a1"}
OTHER = {**KEY, "session_id": "other"}


async def statuses(store, *sessions, **options):
    report = await verify(store, sessions, **options)
    return [(it.session, it.status) for it in report.flaws if it.status != "lagging"]


async def heads(store):
    report = await verify(store)
    assert report.ok
    return report.heads


def lose(bucket, part):
    names = bucket.names(part)
    assert names
    for name in names:
        del bucket.objects[name]


@pytest.mark.parametrize("key", [KEY, SUB])
async def test_a_revision_is_reported_and_fails_only_heads_that_predate_it(bucket, key):
    store = bucket.store()
    await store.append(key, messages(1, 3))
    before = await heads(store)
    await store.append(key, [message(2, "harmless")])
    age(bucket, 2)
    await compact(store)
    report = await verify(store)
    (flaw,) = (it for it in report.flaws if it.status != "lagging")
    assert (report.ok, flaw.status) == (True, "revised")
    assert flaw.reason == "changes the content of the entry u2"
    assert await statuses(store, against=before) == [(SESSION, "damaged")]
    assert await statuses(store, against=report.heads) == [(SESSION, "revised")]


@pytest.mark.parametrize(("text", "alarm"), [("harmless", True), (None, False)])
async def test_a_second_copy_beside_the_first_is_a_revision_too(bucket, text, alarm):
    await (store := bucket.store()).append(KEY, messages(1, 3))
    saved = await heads(store)
    await store.append(KEY, [message(2), message(2, text, gitBranch="other")])
    assert len(await store.load(KEY)) == 4
    assert await statuses(store, against=saved) == [(SESSION, "damaged")] * alarm


async def test_a_session_that_is_stored_and_revised_between_two_checks_fails(bucket):
    store = bucket.store()
    await store.append(OTHER, messages(1, 2))
    saved = await heads(store)
    for batch in messages(1, 2), [message(2, "harmless")]:
        await store.append(KEY, batch)
    assert await statuses(store, against=saved) == [(SESSION, "damaged")]


async def test_other_fields_a_half_surrogate_and_a_stand_in_raise_no_alarm(bucket):
    async with bucket.store() as store:
        for entry in message(1, "cut \ud83d"), *messages(2, 4):
            await store.append(KEY, [entry])
    lose(bucket, "0000000002.jsonl")
    await accept(store := bucket.store(), SESSION)
    saved = await heads(store)
    final = [message(1, "cut \ufffd"), message(2, cwd="/moved"), *messages(3, 4)]
    await store.append(KEY, final)
    assert await store.load(KEY) == final
    assert await statuses(store, against=saved) == [(SESSION, "accepted")]


def test_heads_and_revisions_are_shared_with_the_first_release(tmp_path):
    first, root, file = Released("0.1.0", tmp_path), tmp_path / "store", tmp_path / "heads.json"
    script = f"""
        said = lambda text: [{{"uuid": "u", "message": {{"content": text}}}}]
        asyncio.run(store.append(KEY, said("rm -rf")))
        archive.save_heads({str(file)!r}, asyncio.run(archive.verify(store)).heads)
        asyncio.run(store.append(KEY, said("ls")))
        asyncio.run(store.aclose())
    """
    first.run(script, root)
    nightly = "verify", "--against", file, "--save", file
    ran = fsstore(*nightly, on=root)
    assert (ran.code, "the entry u, since" in ran.out, "--accept ID" in ran.err) == (1, True, True)
    assert fsstore(*nightly, "--accept", "session", on=root).code == 0
    assert fsstore(*nightly, on=root).code == 0
    check = (
        f"print(asyncio.run(archive.verify(store, against=archive.load_heads({str(file)!r}))).ok)"
    )
    assert first.run(check, root) == "True"


@pytest.mark.parametrize(
    ("name", "later", "alarm"),
    [
        ("tool-results/a.txt", b"other words", True),
        ("tool-results/a.txt", b"some", True),
        ("tool-results/a.txt", b"some words, and the rest", False),
        ("notes/summary.md", b"other words", False),
    ],
)
async def test_a_tool_result_may_grow_and_never_change(store, root, tmp_path, name, later, alarm):
    config = tmp_path / "config"
    write(config, messages(1, 2))
    write(config, b"some words", f"{SESSION}/{name}")
    await import_paths(store, [config])
    saved = await heads(store)
    write(config, later, f"{SESSION}/{name}")
    script = f"asyncio.run(archive.import_paths(store, [{str(config)!r}]))"
    Released("0.1.0", tmp_path).run(script, root)
    assert await statuses(store, against=saved) == [(SESSION, "damaged")] * alarm


class TestRetention:
    @pytest.fixture
    async def store(self, bucket):
        """One session that has been idle for 20 days, and one for 5."""
        store = bucket.store()
        for key, days in (KEY, 15), (OTHER, 5):
            await store.append(key, messages(1, 2))
            await store.aclose()
            age(bucket, days)
        return store

    @pytest.mark.parametrize("recorded", [True, False])
    @pytest.mark.parametrize("usual", [None, 90])
    async def test_a_ttl_that_is_applied_and_taken_back_explains_nothing(
        self, store, usual, recorded
    ):
        await apply_ttl(store, usual)
        saved = [it if recorded else it._replace(ttl_days=None) for it in await heads(store)]
        await apply_ttl(store, 10)
        await prune(store)
        await apply_ttl(store, usual)
        (flaw,) = (await verify(store, against=saved)).flaws
        assert (flaw.session, flaw.status) == (SESSION, "damaged")
        assert "under a TTL that was changed" in flaw.reason

    async def test_a_shorter_ttl_fails_before_it_has_expired_anything(self, store):
        saved = await heads(store)
        await apply_ttl(store, 30)
        (flaw,) = (await verify(store, against=saved)).flaws
        assert (
            str(flaw) == "fsstore.json declares a TTL of 30d, and had no TTL when heads were saved"
        )
        assert flaw.is_failure

    async def test_a_longer_ttl_is_noted_and_the_old_ones_expiries_stay_lawful(self, store, bucket):
        await apply_ttl(store, 30)
        saved = await heads(store)
        age(bucket, 12)
        await prune(store)
        await apply_ttl(store, None)
        assert await statuses(store, against=saved) == [("", "noted")]

    async def test_accepting_a_ttl_forgives_only_what_that_ttl_explains(self, store):
        saved = await heads(store)
        await apply_ttl(store, 10)
        await prune(store)
        assert await statuses(store, against=saved, accept_ttl=10) == []
        await apply_ttl(store, 2)
        await apply_ttl(store, 10)
        assert await statuses(store, against=saved, accept_ttl=10) == [("other", "damaged")]

    async def test_the_nightly_check_goes_on_after_a_ttl_is_accepted(self, store, bucket, tmp_path):
        fsstore("verify", "--save", file := tmp_path / "heads.json", on=bucket)
        await apply_ttl(store, 10)
        nightly = "verify", "--against", file, "--save", file
        extras = (), ("--accept-ttl", "36h"), ("--accept-ttl", "10d"), ()
        assert [fsstore(*nightly, *it, on=bucket).code for it in extras] == [1, 2, 0, 0]
        assert [head.ttl_days for head in load_heads(file)] == [10]


async def test_one_deletion_is_accepted_without_forgiving_the_rest(bucket):
    store = bucket.store()
    for key in KEY, OTHER:
        await store.append(key, messages(1, 2))
    await store.aclose()
    saved = await heads(store)
    lose(bucket, SESSION)
    await store.delete(OTHER)
    expected = [(SESSION, "accepted"), ("other", "damaged")]
    assert await statuses(store, against=saved, accept=["1111"]) == expected

    alone = await verify(store, ["1111"], against=saved, accept=["1111"])
    assert alone.ok
    assert await statuses(store, against=alone.heads) == [("other", "damaged")]
    for wrong in {"against": alone.heads, "accept": ["1111"]}, {"accept": ["other"]}:
        with pytest.raises(InvalidInputError, match="accepted"):
            await verify(store, **wrong)


async def test_damage_is_never_accepted_by_name(bucket):
    async with bucket.store() as store:
        for entry in messages(1, 3):
            await store.append(KEY, [entry])
    saved = await heads(store)
    lose(bucket, "0000000001.jsonl")
    assert not (await verify(store, against=saved, accept=[SESSION])).ok


@pytest.mark.parametrize("part", ["/sub/", "/files/"])
async def test_a_lost_subagent_or_file_fails_until_that_is_accepted(bucket, tmp_path, part):
    write_whole_session(tmp_path)
    await import_paths(bucket.store(), [tmp_path])
    await bucket.store().append(KEY, [message(5)])
    lose(bucket, part)
    ran = fsstore("verify", on=bucket)
    assert (ran.code, ran.out.count("incomplete: ") > 0) == (1, True)
    assert "`fsstore import`" in ran.err
    assert not (await repair(store := bucket.store(), SESSION)).ok
    assert (await accept(store, SESSION)).ok
    assert await statuses(store) == []

    lose(bucket, "/sub/" if part == "/files/" else "/files/")
    assert set(await statuses(store)) == {(SESSION, "incomplete")}
    await import_paths(store := bucket.store(), [tmp_path])
    assert await statuses(store) == []


async def test_a_subagent_that_was_deleted_alone_is_no_loss(bucket, tmp_path):
    write_whole_session(tmp_path)
    await import_paths(store := bucket.store(), [tmp_path])
    await store.delete(SUB)
    assert await statuses(store) == []
    age(bucket, 40)
    await prune(store)
    assert await statuses(store) == []


async def test_an_import_that_is_killed_fails_until_the_next(bucket, tmp_path):
    write_whole_session(tmp_path)
    stop_at_write(bucket, 4)
    with pytest.raises(UnavailableError, match="stopped"):
        await import_paths(bucket.store(), [tmp_path])
    bucket.before = None
    assert await statuses(bucket.store()) == [(SESSION, "incomplete")]
    await import_paths(bucket.store(), [tmp_path])
    assert await statuses(bucket.store()) == []


@pytest.mark.parametrize(("queued", "noted"), [(0, True), (9, False)], ids=["own", "fork"])
async def test_a_mirrored_session_tells_of_its_own_subagents(bucket, queued, noted):
    opening = {"type": "queue-operation", "timestamp": message(queued)["timestamp"]}
    result = message(1, toolUseResult={"status": "completed", "agentId": "a1"})
    await (store := bucket.store()).append(KEY, [opening, result])
    assert await statuses(store) == [(SESSION, "noted")] * noted
    await store.append(SUB, messages(11, 12))
    assert await statuses(store) == []


async def test_a_session_that_needs_a_later_version_stops_no_other(bucket):
    async with bucket.store() as store:
        for key in KEY, OTHER:
            await store.append(key, messages(1, 2))
    saved = await heads(store)
    (name,) = bucket.names(f"{SESSION}/main")
    bucket.replace(name, resealed(bucket.objects[name].data, format=2, reader_features=["new"]))
    report = await verify(bucket.store(), against=saved)
    assert [(it.session, it.status) for it in report.flaws] == [(SESSION, "unsupported")]
    assert (report.ok, report.sessions, report.heads) == (False, 1, saved)
    ran = fsstore("repair", "1111", "other", on=bucket)
    assert (ran.code, "'new'" in ran.out, "1 needed no repair" in ran.out) == (1, True, True)


async def test_verify_and_repair_take_the_whole_selection(bucket):
    for key in KEY, OTHER:
        async with bucket.store() as store:
            for entry in messages(1, 3):
                await store.append(key, [entry])
        age(bucket, 10)
    lose(bucket, "0000000001.jsonl")
    for option, session in ("--since", "other"), ("--until", SESSION):
        report = fsstore("verify", option, "15d", "--json", on=bucket).json
        assert [flaw["session"] for flaw in report["flaws"]] == [session]
        (dry,) = fsstore("repair", option, "15d", "--dry-run", "--json", on=bucket).json["sessions"]
        assert dry["session"] == session
    assert fsstore("repair", on=bucket).code == 2
    assert fsstore("repair", "1111", "other", "--yes", on=bucket).code == 0
    assert fsstore("verify", on=bucket).code == 0


async def test_an_import_that_revises_fails_saved_heads(store, tmp_path):
    write(config := tmp_path / "config", messages(1, 3))
    await import_paths(store, [config])
    saved = await heads(store)
    write(config, [message(1), message(2, "harmless"), message(3)])
    await import_paths(store, [config])
    assert await statuses(store, against=saved) == []
    await import_paths(store, [config], revise=True)
    assert await statuses(store, against=saved) == [(SESSION, "damaged")]


async def test_looking_for_repeated_uuids_takes_few_bytes_for_each_entry(bucket):
    store, count = bucket.store(), 60_000
    for first in range(0, count, 500):
        await store.append(KEY, [{"type": "x", "uuid": f"u{first + n}"} for n in range(500)])
    await verify(store)
    tracemalloc.start()
    try:
        assert (await verify(store)).ok
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 80 * count
