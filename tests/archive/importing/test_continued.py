"""A held session that goes on under another project or tenant is held there too."""

from contextlib import suppress

import pytest

from fsstore import archive
from fsstore.errors import DeniedError, UnavailableError
from tests.archive.agent_files import PROJECT, SESSION, messages, write
from tests.archive.helpers import stop_at_write
from tests.archive.integrity.helpers import flaws
from tests.bucket import WatchedBucket


def view(bucket, tenant):
    return bucket.store().tenant(tenant) if tenant else bucket.store()


async def held_and_moved(bucket, tmp_path, tenant=None, project="-moved"):
    write(tmp_path / "old", messages(1, 2))
    await archive.import_paths(view(bucket, tenant), [tmp_path / "old"])
    write(tmp_path / "new", messages(1, 3), project=project)
    return (await archive.hold_sessions(bucket.store(), [SESSION], reason="Acme v. Us")).hold


async def holds(bucket):
    return [list(it.holds) for it in await archive.list_sessions(bucket.store())]


@pytest.mark.parametrize(
    ("before", "after", "project"),
    [(None, None, "-moved"), ("cy", "cy", "-moved"), (None, "cy", PROJECT), ("cy", None, PROJECT)],
)
async def test_the_copy_comes_under_the_same_hold(bucket, tmp_path, before, after, project):
    hold = await held_and_moved(bucket, tmp_path, before, project)
    report = await archive.import_paths(view(bucket, after), [tmp_path / "new"])
    assert {it.kind for it in report.notices} == {"duplicate"}
    assert not any("fsstore rm" in it.message for it in report.notices)
    assert (await holds(bucket), await flaws(bucket.store())) == ([[hold]] * 2, [])
    await archive.release_sessions(bucket.store(), hold=hold)
    assert (await holds(bucket), bucket.names("held/")) == ([[]] * 2, [])


async def test_a_writers_import_fails_until_a_janitor_has_held_it(bucket, tmp_path):
    def deny(method, name):
        if method == "put" and name.startswith(("holds/", "fsstore.json")):
            raise DeniedError("Access denied.")

    async def failures():
        bucket.before = deny
        report = await archive.import_paths(bucket.store(), [tmp_path / "new"])
        bucket.before = None
        return [it.message for it in report.notices if it.needs_attention]

    hold = await held_and_moved(bucket, tmp_path)
    for _ in range(2):
        (message,) = await failures()
        assert (hold in message, f"hold {SESSION} --project=-moved" in message) == (True, True)
    await archive.hold_sessions(bucket.store(), [SESSION], project="-moved", reason="Acme v. Us")
    assert await failures() == []


@pytest.mark.parametrize("sees_records", [False, True])
async def test_no_import_takes_back_a_release(bucket, tmp_path, sees_records):
    def deny(method, name):
        if name.startswith("holds/") and not sees_records:
            raise DeniedError("Access denied.")

    await held_and_moved(bucket, tmp_path)
    await archive.import_paths(bucket.store(), [tmp_path / "new"])
    await archive.release_sessions(bucket.store(), [SESSION], project="-moved")
    bucket.before = deny
    assert (await archive.import_paths(bucket.store(), [tmp_path / "new"])).notices == []
    bucket.before = None
    assert sorted(map(len, await holds(bucket))) == [0, 1]
    later = await archive.hold_sessions(bucket.store(), [SESSION], project=PROJECT, reason="new")
    await archive.import_paths(bucket.store(), [tmp_path / "new"])
    assert [later.hold] in await holds(bucket)


async def test_a_dry_run_names_the_hold_and_places_none(bucket, tmp_path):
    hold = await held_and_moved(bucket, tmp_path)
    before = bucket.names("")
    report = await archive.import_paths(bucket.store(), [tmp_path / "new"], dry_run=True)
    assert any(f"{hold}. This one would be too." in it.message for it in report.notices)
    assert bucket.names("") == before


@pytest.fixture
async def source():
    yield (other := WatchedBucket()).store("memory://source")
    await other.close()


@pytest.mark.parametrize(("tenant", "project"), [(None, "-moved"), ("cy", PROJECT)])
async def test_so_does_one_that_comes_through_another_store(
    bucket, tmp_path, source, tenant, project
):
    hold = await held_and_moved(bucket, tmp_path, tenant, project)
    await archive.import_paths(source, [tmp_path / "new"])
    await archive.import_store(bucket.store(), source)
    assert (await holds(bucket), await flaws(bucket.store())) == ([[hold]] * 2, [])
    assert (await archive.import_store(bucket.store(), source)).notices == []


async def test_a_backup_holds_only_the_copy_that_its_source_does(bucket, tmp_path, source):
    for project in PROJECT, "-moved":
        write(tmp_path, messages(1, 2), project=project)
    await archive.import_paths(source, [tmp_path])
    await archive.hold_sessions(source, [SESSION], project=PROJECT, reason="Acme v. Us")
    for _ in range(2):
        await archive.import_store(bucket.store(), source)
        assert sorted(map(len, await holds(bucket))) == [0, 1]


@pytest.mark.parametrize("whole_tenant", [False, True])
async def test_no_ttl_keeps_out_what_a_hold_will_cover(bucket, tmp_path, whole_tenant):
    bucket.limit(rules_settle_seconds=0)
    await held_and_moved(bucket, tmp_path, "cy")
    write(tmp_path / "new", messages(1, 2), "unrelated.jsonl")
    if whole_tenant:
        await archive.hold_sessions(view(bucket, "cy"), whole_tenant=True, reason="Audit")
    await archive.apply_ttl(bucket.store(), 30)
    report = await archive.import_paths(view(bucket, "cy"), [tmp_path / "new"])
    assert (report.imported, report.skipped) == ((2, 0) if whole_tenant else (1, 1))
    assert all(await holds(bucket))


@pytest.mark.parametrize("is_copied", [False, True])
@pytest.mark.parametrize("stop", range(2, 11))
async def test_the_next_run_finishes_a_hold_that_a_run_began(
    bucket, tmp_path, source, stop, is_copied
):
    async def run():
        if is_copied:
            return await archive.import_store(bucket.store(), source)
        return await archive.import_paths(bucket.store(), [tmp_path / "new"])

    await held_and_moved(bucket, tmp_path)
    if is_copied:
        write(tmp_path / "other", messages(1, 2), "other.jsonl")
        await archive.import_paths(source, [tmp_path / "other"])
        await archive.hold_sessions(source, ["other"], reason="Audit")
    stop_at_write(bucket, stop)
    with suppress(UnavailableError):
        await run()
    bucket.before = None
    assert not any(it.needs_attention for it in (await run()).notices)
    assert list(map(len, await holds(bucket))) == [1, 1]
    assert {status for _, status, _ in await flaws(bucket.store())} <= {"lagging"}  # a summary


async def test_a_copy_of_some_sessions_holds_no_others(bucket, tmp_path, source):
    for name in "a", "b":
        write(tmp_path / "theirs", messages(1, 2), f"{name}.jsonl")
    write(tmp_path / "ours", messages(1, 2), "own.jsonl")
    await archive.import_paths(source.tenant("cy"), [tmp_path / "theirs"])
    await archive.import_paths(view(bucket, "cy"), [tmp_path / "ours"])
    await archive.hold_sessions(source.tenant("cy"), whole_tenant=True, reason="Audit")
    for chosen, held in (["a"], {"a"}), ([], {"a", "b", "own"}):
        report = await archive.import_store(bucket.store(), source, sessions=chosen)
        assert [it.kind for it in report.notices] == ["held"]
        assert {it.session for it in await archive.list_sessions(bucket.store(), held=True)} == held
    assert (await archive.import_store(bucket.store(), source)).notices == []
