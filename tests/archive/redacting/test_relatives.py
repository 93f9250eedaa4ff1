"""A copy of the old file does not bring the text back as another session."""

import pytest

from fsstore import FsSessionStore, UnavailableError, archive
from tests.archive.agent_files import KEY, SESSION, kinds, lines, message, write
from tests.archive.helpers import stop_at_write, writes
from tests.archive.integrity.helpers import flaws
from tests.archive.redacting.test_run import GONE, SECRET, without
from tests.bucket import WatchedBucket
from tests.store.helpers import holds

OTHER = "22222222-2222-4222-8222-222222222222"


def lay_out(config, name=SESSION, project=KEY["project_key"], **fields):
    fields = {"sessionId": SESSION} | fields
    entries = [message(1, f"use {SECRET}", **fields), message(2, **fields)]
    write(config, entries, f"{name}.jsonl", project=project)
    write(config, [message(5, f"a {SECRET}")], f"{name}/subagents/agent-a.jsonl", project=project)
    write(config, f"key={SECRET}\n".encode(), f"{name}/tool-results/env.txt", project=project)
    return {"project_key": project, "session_id": name}, entries


async def redacted(bucket, config, tenant=None):
    lay_out(config)
    await archive.import_paths(view(bucket, tenant), [config])
    assert (await archive.redact(bucket.store(), SECRET)).ok


def view(bucket, tenant):
    return bucket.store().tenant(tenant) if tenant else bucket.store()


@pytest.mark.parametrize(
    ("copy", "before", "after"),
    [
        ({"project": "-moved"}, None, None),
        ({"name": f"{SESSION} copy"}, None, None),
        ({"name": "backup", "project": "-moved"}, "cy", "cy"),
        ({"name": OTHER, "sessionId": OTHER, "forkedFrom": {"sessionId": SESSION}}, None, None),
        ({"name": OTHER, "sessionId": OTHER, "requestSessionId": SESSION}, None, None),
        ({"project": "-moved", "cwd": "/moved"}, None, "cy"),
        ({}, None, "cy"),
        ({}, "cy", None),
    ],
    ids=[
        "moved",
        "renamed",
        "both",
        "forked",
        "forked by the CLI",
        "moved to a tenant",
        "given a tenant",
        "tenant forgotten",
    ],
)
async def test_a_copy_is_redacted_on_its_way_in(bucket, tmp_path, copy, before, after):
    await redacted(bucket, tmp_path / "first", before)
    key, entries = lay_out(tmp_path / "copy", **copy)
    bucket.requests.clear()
    await archive.import_paths(view(bucket, after), [tmp_path / "copy"], dry_run=True)
    assert writes(bucket) == []
    report = await archive.import_paths(store := view(bucket, after), [tmp_path / "copy"])
    assert (report.failed, report.imported, report.entries, report.files) == (0, 1, 3, 1)
    assert await store.load(key) == without(entries)
    assert await store.load(key | {"subpath": "subagents/agent-a"}) == [message(5, f"a {GONE}")]
    assert len({it.active for it in await archive.list_sessions(bucket.store())}) == 1
    assert (await archive.import_paths(store, [tmp_path / "copy"])).unchanged == 1
    assert not holds(bucket, SECRET)
    assert (await archive.redact(bucket.store(), SECRET)).sessions == []
    assert {status for _, status, _ in await flaws(bucket.store())} == {"noted"}


@pytest.mark.parametrize("stop", range(6))
async def test_an_import_that_stops_anywhere_lets_none_of_it_in(bucket, tmp_path, stop):
    await redacted(bucket, tmp_path / "first")
    key, entries = lay_out(tmp_path / "copy", project="-moved")
    stop_at_write(bucket, stop)
    with pytest.raises(UnavailableError):
        await archive.import_paths(bucket.store(), [tmp_path / "copy"])
    bucket.before = None
    assert (await archive.import_paths(store := bucket.store(), [tmp_path / "copy"])).failed == 0
    assert await store.load(key) == without(entries)
    assert (await archive.redact(store, SECRET)).sessions == []


async def test_another_tenants_redaction_binds_no_import(bucket, tmp_path):
    await redacted(bucket, tmp_path / "first", "cy")
    key, entries = lay_out(tmp_path / "copy")
    await archive.import_paths(store := view(bucket, "di"), [tmp_path / "copy"])
    assert await store.load(key) == entries


async def test_a_fork_inherits_through_one_that_is_not_stored_yet(bucket, tmp_path):
    await redacted(bucket, tmp_path / "first")
    third = "00000000-0000-4000-8000-000000000000"
    for name, parent in (OTHER, SESSION), (third, OTHER):
        lay_out(tmp_path / "forks", name, sessionId=name, forkedFrom={"sessionId": parent})
    assert (await archive.import_paths(bucket.store(), [tmp_path / "forks"])).imported == 2
    assert not holds(bucket, SECRET)


async def test_what_only_a_subagents_mask_knows_stays_out_too(bucket, tmp_path):
    for project in "-first", "-moved":
        lay_out(tmp_path / project, project=project)
        cut = [message(7, f"{SECRET[:9]}...")]
        write(tmp_path / project, cut, f"{SESSION}/subagents/agent-b.jsonl", project=project)
    await archive.import_paths(bucket.store(), [tmp_path / "-first"])
    await archive.redact(bucket.store(), SECRET)
    await archive.import_paths(bucket.store(), [tmp_path / "-moved"])
    assert not holds(bucket, SECRET[:9])


async def imported_elsewhere(config):
    source = (other := WatchedBucket()).store("memory://source")
    await archive.import_paths(source, [config])
    return other, source


@pytest.mark.parametrize(
    ("copy", "before"),
    [
        ({"project": "-moved"}, None),
        ({"name": f"{SESSION} copy"}, None),
        ({"name": OTHER, "sessionId": OTHER, "forkedFrom": {"sessionId": SESSION}}, None),
        ({}, "cy"),
    ],
    ids=["moved", "renamed", "forked", "tenant forgotten"],
)
async def test_so_is_one_that_comes_through_another_store(bucket, tmp_path, copy, before):
    await redacted(bucket, tmp_path / "first", before)
    key, entries = lay_out(tmp_path / "copy", **copy)
    other, source = await imported_elsewhere(tmp_path / "copy")
    report = await archive.import_store(store := bucket.store(), source)
    assert (report.imported, await store.load(key)) == (1, without(entries))
    assert kinds(report) == ([] if "forkedFrom" in copy else ["duplicate"])
    await source.append(key, [message(3, f"again {SECRET}")])
    report = await archive.import_store(store, source)
    assert (report.entries, report.notices) == (1, [])
    assert (await archive.import_store(store, source)).unchanged == 1
    assert not holds(bucket, SECRET)
    await other.close()


async def test_so_is_one_in_the_layout_of_the_sdks_example(bucket, tmp_path):
    await redacted(bucket, tmp_path / "first")
    entries = [message(1, f"use {SECRET}", sessionId=SESSION)]
    part = tmp_path / "parts" / "-moved" / "backup" / "part-1740787200000-abcdef.jsonl"
    part.parent.mkdir(parents=True)
    part.write_bytes(lines(entries))
    async with FsSessionStore(tmp_path / "parts") as source:
        assert (await archive.import_store(bucket.store(), source)).imported == 1
    assert not holds(bucket, SECRET)


async def test_a_backup_is_as_its_source_where_that_redacted_only_one_copy(bucket, tmp_path):
    lay_out(tmp_path)
    key, entries = lay_out(tmp_path, project="-moved")
    other, source = await imported_elsewhere(tmp_path)
    await archive.redact(source, SECRET, project=KEY["project_key"])
    for project in KEY["project_key"], None:
        await archive.import_store(bucket.store(), source, project=project)
    assert await bucket.store().load(key) == entries
    await other.close()


@pytest.mark.parametrize("is_same", [True, False])
async def test_an_id_that_is_no_uuid_counts_with_the_same_first_entry(bucket, tmp_path, is_same):
    lay_out(tmp_path / "first", "main", sessionId="main")
    await archive.import_paths(store := bucket.store(), [tmp_path / "first"])
    await archive.redact(store, SECRET)
    entries = [message(1 if is_same else 9, f"use {SECRET}", sessionId="main")]
    write(tmp_path / "copy", entries, "main.jsonl", project="-moved")
    await archive.import_paths(store, [tmp_path / "copy"])
    loaded = await store.load({"project_key": "-moved", "session_id": "main"})
    assert loaded == (without(entries) if is_same else entries)


@pytest.mark.parametrize("dry_run", [True, False])
async def test_a_copy_that_has_what_its_source_redacted_is_a_failure(bucket, tmp_path, dry_run):
    lay_out(tmp_path)
    other, source = await imported_elsewhere(tmp_path)
    await archive.import_store(bucket.store(), source)
    await archive.redact(source, SECRET)
    report = await archive.import_store(bucket.store(), source, dry_run=dry_run)
    told = [it.kind for it in report.notices if "redacted at the source" in it.message]
    assert (told, report.failed, report.unchanged) == (["differs"] * 3, 1, 0)
    await other.close()
