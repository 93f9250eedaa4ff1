"""What a lock or a hold retains is called retained, and can be read."""

import json
import re
from datetime import timedelta
from uuid import uuid4

import pytest

from fsstore import DamagedLogError
from fsstore.archive import (
    apply_ttl,
    check_lifecycle,
    delete_session,
    list_sessions,
    open_transcript,
    prune,
)
from fsstore.timing import DAY
from tests.archive.integrity.helpers import all_versions, forged, name_of
from tests.cli import fsstore
from tests.servers.gcs import Gcs, gcs_server
from tests.servers.moto import new_bucket
from tests.store.helpers import KEY, MAIN, SUB, fill, segment, title, turn, turns

on_minio = pytest.mark.places("minio")
on_s3 = pytest.mark.places("moto", "minio")


async def stock(store):
    entries = await fill(store, 10)  # enough for a pack
    await store.append(KEY, title("The deploy"))
    await fill(store, 2, SUB)
    await store.aclose()
    return entries + title("The deploy")


async def shown(store, **which):
    return [entry async for entry in await open_transcript(store, "session", **which)]


def remove_current(s3, place):
    """As a prune does with the markers a day later, or a bucket's rule with everything."""
    for it in s3.list_objects_v2(Bucket=name_of(place))["Contents"]:
        if it["Key"].startswith(("sessions/", "summaries/")):
            s3.delete_object(Bucket=name_of(place), Key=it["Key"])


def lock_for(s3, place, **period):
    rule = {"DefaultRetention": {"Mode": "COMPLIANCE", **period}}
    settings = {"ObjectLockEnabled": "Enabled", "Rule": rule}
    s3.put_object_lock_configuration(Bucket=name_of(place), ObjectLockConfiguration=settings)


@on_s3
async def test_a_locked_session_is_listed_shown_and_exported_after_rm(
    locked, new_store, s3, tmp_path
):
    entries = await stock(store := new_store(locked))
    fsstore("export", tmp_path / "before", on=locked)
    for words in ("--dry-run",), ("--yes",), ("--yes", "--purge"):
        ran = fsstore("rm", "session", *words, on=locked)
        assert (ran.code, "Retained by S3 Object Lock until 2" in ran.out) == (1, True)
        assert "The deploy" in ran.out
        assert "Deleted" not in ran.out

    def files(name):
        found = (tmp_path / name).rglob("*.jsonl")
        return {it.relative_to(tmp_path / name): it.read_bytes() for it in found}

    for stage in "marked", "unmarked":
        assert await list_sessions(store) == []
        (info,) = await list_sessions(store, hidden=True)
        assert (info.session, info.state) == ("session", "retained")
        assert await shown(store) == entries
        assert await shown(store, subagent="1") == turns(0, 1)
        assert fsstore("export", tmp_path / stage, "--hidden", on=locked).code == 0
        assert files(stage) == files("before")
        assert len(files(stage)) == 2
        assert await store.load(KEY) is None
        remove_current(s3, locked)


@on_minio
def test_an_imported_session_is_retained_with_its_files(locked, tmp_path):
    (folder := tmp_path / "home/projects/-app/session/tool-results").mkdir(parents=True)
    (folder / "big.txt").write_text("output")
    (folder.parents[1] / "session.jsonl").write_text(f"{json.dumps(turn(0)[0])}\n")
    assert fsstore("import", tmp_path / "home/projects", on=locked).code == 0
    assert fsstore("rm", "session", "--yes", on=locked).code == 1
    assert fsstore("export", tmp_path / "out", "session", on=locked).code == 0
    assert [it.read_text() for it in (tmp_path / "out").rglob("big.txt")] == ["output"]
    assert fsstore("verify", on=locked).code == 0


@on_s3
@pytest.mark.parametrize(
    ("kept_by", "code", "said"),
    [("locked", 1, "S3 Object Lock keeps it until 2"), ("versioned", 0, "keeps old versions")],
)
async def test_a_backup_tells_what_it_keeps_of_an_erased_session(
    place, request, tmp_path, watch, kept_by, code, said
):
    backup, url = request.getfixturevalue(kept_by), (tmp_path / "store").as_uri()
    await stock(store := watch.store(url))
    assert fsstore("import", url, on=backup).code == 0
    await delete_session(store, "session")
    ran = fsstore("import", url, on=backup)
    told = ran.out + ran.err
    assert (ran.code, said in told, "rm session --purge" in told) == (code, True, True)
    assert fsstore("import", url, on=backup).code == code


@on_s3
async def test_prune_names_the_lock(locked, s3, watch):
    lock_for(s3, locked, Years=7)
    entries = await stock(watch.store(locked.url, locked.options))
    watch.ahead = 3 * DAY
    for mode in "--dry-run", "--yes":
        ran = fsstore("prune", "--idle", "2d", mode, on=locked, wiring=watch.wiring())
        assert (ran.code, "but retained by S3 Object Lock until 2" in ran.out) == (1, True)
        assert not re.search(r"emoved? \d+ session", ran.out)
    assert await shown(watch.store(locked.url, locked.options)) == entries


@on_s3
async def test_a_legal_hold_on_one_object_is_named(place, s3, watch):
    held = new_bucket(place.name, place.endpoint, "held", ObjectLockEnabledForBucket=True)
    await stock(watch.store(held.url, held.options))
    s3.put_object_legal_hold(Bucket="held", Key=segment(3), LegalHold={"Status": "ON"})
    watch.ahead = 3 * DAY
    store = watch.store(held.url, held.options)
    (pruned,) = (await prune(store, idle=timedelta(days=2))).retained
    assert (pruned.lock, pruned.held) == ("a legal hold", True)
    (kept,) = (await delete_session(store, "session")).retained
    assert (kept.url, kept.lock) == (f"{held.url}/{segment(3)}", "a legal hold")


@on_minio
async def test_old_versions_with_no_lock_remain_until_they_are_purged(versioned, new_store):
    await stock(store := new_store(versioned))
    ran = fsstore("rm", "session", "--yes", on=versioned)
    assert (ran.code, "old versions remain" in ran.out) == (0, True)
    assert [it.state for it in await list_sessions(store, hidden=True)] == ["retained"]
    assert fsstore("rm", "session", "--yes", "--purge", on=versioned).code == 0
    assert await list_sessions(store, hidden=True) == []


@on_minio
async def test_a_retained_log_is_read_as_first_written_and_never_in_part(versioned, new_store, s3):
    entries, bucket = await fill(store := new_store(versioned), 3), name_of(versioned)
    with s3.get_object(Bucket=bucket, Key=segment(2))["Body"] as body:
        original = body.read()
    await store.delete(KEY)
    s3.put_object(Bucket=bucket, Key=segment(2), Body=forged(original))
    assert await shown(store) == entries

    (lost,) = (it for it in all_versions(s3, versioned)[0] if it["Key"] == segment(1))
    s3.delete_object(Bucket=bucket, Key=segment(1), VersionId=lost["VersionId"])
    with pytest.raises(DamagedLogError, match=r"0000000001\.jsonl is missing"):
        await shown(store)


@on_minio
async def test_of_two_logs_that_had_one_folder_the_last_is_read(versioned, new_store, s3):
    await fill(store := new_store(versioned), 3)
    await store.delete(KEY)
    remove_current(s3, versioned)
    await (store := new_store(versioned)).append(KEY, turn(7))
    await store.delete(KEY)
    assert all(
        it["Key"].startswith(MAIN) for it in all_versions(s3, versioned)[0] if "/main/" in it["Key"]
    )
    assert await shown(store) == turn(7)


async def test_what_gcs_retains_is_named_and_read(tmp_path, watch):
    with gcs_server(Gcs(locked=True)) as place:
        store = watch.store(place.url, place.options, summaries_url=tmp_path)
        entries = await stock(store)
        report = await delete_session(store, "session")
        assert {kept.lock for kept in report.retained} == {"a retention policy"}
        assert [it.state for it in await list_sessions(store, hidden=True)] == ["retained"]
        assert await shown(store) == entries
        watch.ahead = 8 * DAY
        later = watch.store(place.url, place.options, summaries_url=tmp_path)
        assert [it.lock for it in (await prune(later)).retained] == ["a retention policy"]
        await watch.close()


@on_s3
async def test_a_ttl_shorter_than_the_lock_gets_a_warning(locked, new_store, s3):
    def about_the_lock(findings):
        return [it.level for it in findings if "locks what is written for 2,555" in it.message]

    lock_for(s3, locked, Years=7)
    await (store := new_store(locked)).append(KEY, turn(0))
    assert about_the_lock((await apply_ttl(store, 2555, dry_run=True)).findings) == []
    assert about_the_lock((await apply_ttl(store, 90, skip_rules=True)).findings) == ["warning"]
    assert about_the_lock((await check_lifecycle(store)).findings) == ["warning"]
    assert "locks what is written for 2,555" in fsstore("doctor", on=locked).out


@pytest.fixture
def holdable(place):
    return new_bucket(
        place.name, place.endpoint, f"held-{uuid4().hex}", ObjectLockEnabledForBucket=True
    )


def versions_of(s3, place, part):
    return [it for it in all_versions(s3, place)[0] if part in it["Key"] and ".jsonl" in it["Key"]]


def destroy(s3, place, part):
    """As a rule for old versions does."""
    for it in versions_of(s3, place, part):
        s3.delete_object(Bucket=name_of(place), Key=it["Key"], VersionId=it["VersionId"])


@on_minio
@pytest.mark.parametrize("part", [segment(3), "/sub/"])
async def test_nothing_of_a_session_is_purged_while_any_of_it_is_held(
    holdable, new_store, s3, part
):
    entries = await stock(store := new_store(holdable))
    before, held = versions_of(s3, holdable, "sessions/"), versions_of(s3, holdable, part)[0]
    where = {"Bucket": name_of(holdable), "Key": held["Key"], "VersionId": held["VersionId"]}
    s3.put_object_legal_hold(**where, LegalHold={"Status": "ON"})
    assert (await delete_session(store, "session", purge=True, dry_run=True)).purged == 0
    ran = fsstore("rm", "session", "--purge", "--yes", on=holdable)
    assert (ran.code, "Nothing of it is purged" in ran.out) == (1, True)
    assert len(versions_of(s3, holdable, "sessions/")) == len(before)
    assert (await shown(store), await shown(store, subagent="1")) == (entries, turns(0, 1))

    s3.put_object_legal_hold(**where, LegalHold={"Status": "OFF"})
    assert fsstore("rm", "session", "--purge", "--yes", on=holdable).code == 0
    assert versions_of(s3, holdable, "sessions/") == []


@pytest.mark.parametrize("how", ["rm", "prune"])
async def test_nor_is_any_removed_where_that_would_leave_no_version(watch, how):
    with gcs_server(gcs := Gcs(write_interval=0)) as place:
        entries = await stock(watch.store(place.url, place.options))
        gcs.held, watch.ahead = {segment(0)}, 3 * DAY
        store = watch.store(place.url, place.options)
        removing = (
            delete_session(store, "session") if how == "rm" else prune(store, idle=timedelta(2))
        )
        assert [it.lock for it in (await removing).retained] == ["an object hold"]
        assert (await shown(store), await shown(store, subagent="1")) == (entries, turns(0, 1))
        await watch.close()


@on_minio
async def test_a_retained_log_that_has_lost_its_end_says_so(versioned, new_store, s3):
    await fill(store := new_store(versioned), 3)
    await fill(store, 2, SUB)
    await store.delete(KEY)
    destroy(s3, versioned, segment(2))
    destroy(s3, versioned, "agent-1/000000/0000000001")
    for which in (), ("--subagent", "1"):
        ran = fsstore("show", "session", *which, on=versioned)
        assert (ran.code, "text 0" in ran.out, "only in part" in ran.err) == (1, True, True)


@on_minio
async def test_a_subagent_that_alone_is_retained_is_listed_and_read(
    versioned, new_store, s3, tmp_path
):
    await stock(store := new_store(versioned))
    await store.delete(KEY)
    destroy(s3, versioned, "/main/")
    assert [it.state for it in await list_sessions(store, hidden=True)] == ["retained"]
    assert await shown(store, subagent="1") == turns(0, 1)
    ran = fsstore("show", "session", on=versioned)
    assert (ran.code, "agent-1" in ran.out, "only in part" in ran.err) == (1, True, True)
    assert fsstore("export", tmp_path, "session", on=versioned).code == 1
    assert [it.name for it in tmp_path.rglob("*.jsonl")] == ["agent-1.jsonl"]


async def test_what_soft_delete_keeps_is_not_called_gone(open_store, tmp_path):
    with gcs_server(gcs := Gcs(write_interval=0)) as place:
        gcs.soft_deleted = {}
        await stock(open_store(place))
        assert fsstore("rm", "session", "--yes", on=place).code == 0
        readers = ("show", "session"), ("export", tmp_path, "session")
        for words in readers:
            assert "soft delete keeps its objects until 2100" in fsstore(*words, on=place).err
        gcs.soft_deleted = None
        assert all("is gone" in fsstore(*words, on=place).err for words in readers)


@on_minio
@pytest.mark.parametrize("pruned", [False, True])
async def test_a_locked_session_stays_in_sight_when_its_id_is_used_again(
    locked, new_store, s3, tmp_path, pruned
):
    entries = await stock(store := new_store(locked))
    await delete_session(store, "session")
    if pruned:  # and so both have one folder
        remove_current(s3, locked)
    async with new_store(locked) as later:
        await later.append(KEY, turn(0, "edited"))
    live, earlier = await list_sessions(store, hidden=True)
    assert (live.state, live.life, earlier.state) == ("live", None, "retained")
    assert await shown(store) == turn(0, "edited")
    assert await shown(store, life=earlier.life) == entries
    assert await shown(store, life=earlier.life, subagent="1") == turns(0, 1)
    for words in ("ls", "--hidden"), ("show", "session"), ("verify",):
        ran = fsstore(*words, on=locked)
        assert (ran.code, f"--life {earlier.life}" in ran.out + ran.err) == (0, True)
    assert fsstore("export", tmp_path, "--hidden", on=locked).code == 0
    old, new = (
        it / "projects/project/session.jsonl"
        for it in (tmp_path / "earlier" / earlier.life, tmp_path)
    )
    assert list(map(json.loads, old.read_text().splitlines())) == entries
    assert "edited" in new.read_text()
