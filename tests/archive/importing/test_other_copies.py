"""What is deleted from one copy of a session comes back through no other, and `rm` names each."""

from datetime import UTC, datetime

import pytest

from fsstore import archive
from fsstore.errors import DeniedError, UnavailableError
from tests.archive.agent_files import KEY, PROJECT, SESSION, kinds, message, write
from tests.archive.helpers import age
from tests.bucket import WatchedBucket
from tests.store.helpers import holds

RENAMED = f"{SESSION} copy"
SUBAGENT = {"subpath": "subagents/agent-a"}


def lay_out(config, name=SESSION, project=PROJECT):
    write(config, [message(1, sessionId=SESSION)], f"{name}.jsonl", project=project)
    write(config, [message(5)], f"{name}/subagents/agent-a.jsonl", project=project)
    return {"project_key": project, "session_id": name}


def view(bucket, tenant):
    return bucket.store().tenant(tenant) if tenant else bucket.store()


@pytest.fixture
async def source():
    yield (other := WatchedBucket()).store("memory://source")
    await other.close()


@pytest.fixture(params=["files", "store"])
def take(request, source):
    """Import a folder, by itself or through another store."""

    async def take(store, config, **options):
        if request.param == "files":
            return await archive.import_paths(store, [config], **options)
        await archive.import_paths(source, [config])
        return await archive.import_store(store, source, **options)

    return take


@pytest.mark.parametrize("name", [SESSION, RENAMED])
@pytest.mark.parametrize(("before", "after"), [(None, None), ("cy", None), (None, "cy")])
async def test_an_erased_session_stays_out(bucket, tmp_path, take, name, before, after):
    lay_out(tmp_path / "first")
    await archive.import_paths(view(bucket, before), [tmp_path / "first"])
    await archive.delete_session(bucket.store(), SESSION)
    lay_out(tmp_path / "copy", name)
    report = await take(view(bucket, after), tmp_path / "copy")
    assert (report.skipped, await archive.list_sessions(bucket.store())) == (1, [])


@pytest.mark.parametrize(
    ("copy", "tenant"), [({"project": "-moved"}, None), ({"name": RENAMED}, None), ({}, "cy")]
)
async def test_so_does_a_subagent_that_was_deleted_alone(bucket, tmp_path, take, copy, tenant):
    lay_out(tmp_path / "first")
    await archive.import_paths(bucket.store(), [tmp_path / "first"])
    await bucket.store().delete(KEY | SUBAGENT)
    key, store = lay_out(tmp_path / "copy", **copy), view(bucket, tenant)
    report = await take(store, tmp_path / "copy")
    assert (report.imported, kinds(report).count("hidden")) == (1, 1)
    await bucket.store().delete(KEY)
    grown = [message(1, sessionId=SESSION), message(2)]
    write(tmp_path / "copy", grown, f"{key['session_id']}.jsonl", project=key["project_key"])
    assert (await take(store, tmp_path / "copy")).entries == 1
    assert await store.load(key | SUBAGENT) is None
    await take(store, tmp_path / "copy", force=True)
    assert await store.load(key | SUBAGENT) == [message(5)]


async def test_even_where_it_came_to_the_source_only_afterwards(bucket, tmp_path, take):
    lay_out(tmp_path)
    await archive.import_paths(bucket.store(), [tmp_path])
    await bucket.store().delete(KEY | SUBAGENT)
    await take(bucket.store(), tmp_path)
    assert await bucket.store().load(KEY | SUBAGENT) is None


async def test_a_backup_keeps_the_subagent_that_its_source_does(bucket, tmp_path, source):
    lay_out(tmp_path)
    key = lay_out(tmp_path, project="-moved")
    await archive.import_paths(source, [tmp_path])
    await archive.import_store(bucket.store(), source, project=PROJECT)
    await source.delete(KEY | SUBAGENT)
    for project in PROJECT, None:
        await archive.import_store(bucket.store(), source, project=project)
    assert await bucket.store().load(key | SUBAGENT) == [message(5)]


async def test_a_renamed_copy_is_named_by_import_and_by_rm(bucket, tmp_path):
    for name in SESSION, RENAMED:
        lay_out(tmp_path, name)
    write(tmp_path, [message(1, sessionId="other")], "other.jsonl")
    (notice,) = (await archive.import_paths(bucket.store(), [tmp_path])).notices
    assert (notice.kind, f"rm '{RENAMED}'" in notice.message) == ("duplicate", True)
    report = await archive.delete_sessions(bucket.store(), [SESSION])
    assert [it.session for it in report.renamed] == [RENAMED]


async def test_a_tenants_erasure_names_a_renamed_copy_that_has_no_tenant(bucket, tmp_path):
    for name, tenant in (SESSION, "cy"), (RENAMED, None):
        lay_out(tmp_path / name, name)
        await archive.import_paths(view(bucket, tenant), [tmp_path / name])
    report = await archive.delete_sessions(view(bucket, "cy"), whole_tenant=True)
    assert [it.session for it in report.tenantless] == [RENAMED]


async def test_no_rm_is_advised_of_the_only_copy_of_a_files_earlier_version(bucket, tmp_path):
    for project, text in (PROJECT, b"draft"), (PROJECT, b"final"), ("-moved", b"final"):
        lay_out(tmp_path / project, project=project)
        write(tmp_path / project, text, f"{SESSION}/notes.md", project=project)
        report = await archive.import_paths(bucket.store(), [tmp_path / project])
    (notice,) = report.notices
    assert "Keep both" in notice.message


@pytest.mark.parametrize("is_recorded", [True, False], ids=["recorded", "only marked"])
async def test_a_restore_keeps_a_deleted_subagent_out(bucket, tmp_path, source, is_recorded):
    def deny(method, name):
        if method == "put" and name.startswith("erased/") and not is_recorded:
            raise DeniedError("Access denied.")

    lay_out(tmp_path)
    await archive.import_paths(bucket.store(), [tmp_path])
    bucket.before = deny
    await bucket.store().delete(KEY | SUBAGENT)
    await archive.import_store(source, bucket.store())
    report = await archive.import_paths(source, [tmp_path])
    assert (kinds(report), await source.load(KEY | SUBAGENT)) == (["hidden"], None)


@pytest.mark.parametrize("is_held", [False, True])
async def test_a_session_that_expires_and_goes_on_regains_nothing_that_was_taken_out(
    bucket, tmp_path, is_held
):
    bucket.limit(rules_settle_seconds=0)
    lay_out(tmp_path)
    await archive.import_paths(bucket.store(), [tmp_path])
    await bucket.store().delete(KEY | SUBAGENT)
    await archive.redact(bucket.store(), "message 1")
    await archive.apply_ttl(bucket.store(), 30)
    age(bucket, 31)
    if is_held:
        await archive.hold_sessions(bucket.store(), [SESSION], reason="Acme v. Us")
    later = message(2, timestamp=datetime.fromtimestamp(bucket.wall(), UTC).isoformat())
    write(tmp_path, [message(1, sessionId=SESSION), later], mtime=bucket.wall())
    report = await archive.import_paths(store := bucket.store(), [tmp_path])
    assert (report.imported, kinds(report)) == (1, ["hidden"])
    assert await store.load(KEY) == [message(1, "[REDACTED]", sessionId=SESSION), later]
    assert await store.load(KEY | SUBAGENT) is None


@pytest.mark.parametrize("tenant", [None, "cy"])
@pytest.mark.parametrize("is_copied_again", [False, True])
@pytest.mark.parametrize(
    "extra", ["turn", "subagent's turn", "subagent", "file", "live", "live a", "live b"]
)
async def test_a_sources_erasure_takes_nothing_that_the_source_never_had(
    bucket, tmp_path, source, extra, is_copied_again, tenant
):
    lay_out(tmp_path)
    await archive.import_paths(source, [tmp_path])
    await archive.import_store(store := view(bucket, tenant), source)
    if extra == "live":
        await store.append(KEY, [message(2)])
    elif extra.startswith("live"):
        await store.append(KEY | {"subpath": f"subagents/agent-{extra[-1]}"}, [message(6)])
    else:
        content, name = {
            "turn": ([message(1, sessionId=SESSION), message(2)], ".jsonl"),
            "subagent's turn": ([message(5), message(6)], "/subagents/agent-a.jsonl"),
            "subagent": ([message(7)], "/subagents/agent-b.jsonl"),
            "file": (b"output", "/tool-results/a.txt"),
        }[extra]
        write(tmp_path, content, SESSION + name)
        await archive.import_paths(store, [tmp_path])
    if is_copied_again:
        await source.append(KEY, [message(3)])
        await archive.import_store(view(bucket, tenant), source)
    await archive.delete_session(source, SESSION)
    report = await archive.import_store(store := view(bucket, tenant), source)
    assert (kinds(report), report.erased, bool(await store.load(KEY))) == (["failed"], 0, True)


async def test_but_it_takes_a_session_that_came_both_ways_alike(bucket, tmp_path, source):
    lay_out(tmp_path)
    write(tmp_path, b"output", f"{SESSION}/tool-results/a.txt")
    for store in source, view(bucket, "cy"):
        await archive.import_paths(store, [tmp_path])
    await archive.import_store(view(bucket, "cy"), source)
    await archive.delete_session(source, SESSION)
    (notice,) = (await archive.import_store(view(bucket, "cy"), source)).notices
    assert (notice.kind, "message 1" in notice.message) == ("erased", False)


async def test_the_next_run_removes_what_a_stopped_one_left_of_an_erased_session(
    bucket, tmp_path, source
):
    def stop(method, name):
        if method == "delete" and any("/sub/" in it for it in name):
            raise UnavailableError("stopped")

    lay_out(tmp_path)
    await archive.import_paths(source, [tmp_path])
    await archive.import_store(bucket.store(), source)
    await archive.delete_session(source, SESSION)
    bucket.before = stop
    with pytest.raises(UnavailableError):
        await archive.import_store(bucket.store(), source)
    bucket.before = None
    for name in bucket.names("/main/"):
        if name.endswith(".jsonl"):
            bucket.delete(name)
    assert holds(bucket, "message 5")
    for expected in ["erased"], []:
        assert kinds(await archive.import_store(bucket.store(), source)) == expected
    assert not holds(bucket, "message 5")


@pytest.mark.parametrize("lost", [["/main/"], ["/main/", "summaries/"]])
async def test_but_not_what_is_left_of_a_damaged_one(bucket, tmp_path, source, lost):
    lay_out(tmp_path)
    for store in source, bucket.store():
        await archive.import_paths(store, [tmp_path])
    for part in lost:
        for name in bucket.names(part):
            bucket.delete(name)
    await archive.delete_session(source, SESSION)
    for _ in range(2):
        assert (await archive.import_store(bucket.store(), source)).erased == 0
    assert holds(bucket, "message 5")


async def test_a_forgotten_tenant_is_named(bucket, tmp_path, take):
    lay_out(tmp_path)
    await archive.import_paths(view(bucket, "cy"), [tmp_path])
    (notice,) = (await take(bucket.store(), tmp_path)).notices
    assert (notice.kind, "--tenant cy" in notice.message) == ("duplicate", True)


async def test_what_a_source_erased_under_a_tenants_hold_is_left_to_a_person(
    bucket, tmp_path, source
):
    await view(bucket, "cy").append({**KEY, "session_id": "other"}, [message(1)])
    await archive.hold_sessions(view(bucket, "cy"), whole_tenant=True, reason="Audit")
    lay_out(tmp_path)
    await archive.import_paths(source, [tmp_path])
    await archive.delete_session(source, SESSION)
    await archive.import_store(view(bucket, "cy"), source)
    assert kinds(await archive.import_paths(view(bucket, "cy"), [tmp_path])) == ["differs"]


async def test_a_copy_that_was_redacted_before_it_knew_of_a_hold_says_so(bucket, tmp_path, source):
    lay_out(tmp_path)
    await archive.import_paths(source, [tmp_path])
    await archive.import_store(bucket.store(), source)
    await archive.hold_sessions(source, [SESSION], reason="Acme v. Us")
    await archive.redact(bucket.store(), "message 1")
    assert sorted(kinds(await archive.import_store(bucket.store(), source))) == [
        "held",
        "incomplete",
    ]
