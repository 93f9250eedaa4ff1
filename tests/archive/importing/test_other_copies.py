"""What is deleted from one copy of a session comes back through no other, and `rm` names each."""

import pytest

from fsstore import archive
from tests.archive.agent_files import KEY, PROJECT, SESSION, kinds, message, write
from tests.bucket import WatchedBucket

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
