"""Format 1 is frozen. `format_1/` was written by the first release, and is never written again.

It holds segments, packs, a compaction, a redelivery, a repair, an import, deleted lives, sidecars,
an index and settings, whose TTL is a century. `format_2/` has a sample of each later feature.
"""

import hashlib
import json
import shutil
from pathlib import Path

import pytest

from fsstore import DamagedLogError, FsSessionStore, archive
from fsstore.formats.erasure import erasure_name, tenant_erasure_name
from fsstore.formats.lease import decode_lease
from fsstore.formats.names import Key, Project
from fsstore.formats.sidecar import decode_index
from fsstore.store import operate
from tests import reference_reader
from tests.checkout.helpers import resumed
from tests.format_2 import make
from tests.released import Released, ReleasedError
from tests.store.helpers import KEY, holds, resealed, segment, titles, turn

FROZEN = Path(__file__).parent / "format_1"
PROJECT = "-srv-app"
LOGS = [json.loads(line) for line in (FROZEN / "expected.jsonl").read_bytes().splitlines()]
LIVE = {"compacted", "imported", "packed", "reborn", "redelivered", "repaired", "wide/会."}


@pytest.fixture
def root(tmp_path):
    return shutil.copytree(FROZEN / "store", tmp_path / "store")


@pytest.fixture
async def store(root):
    async with FsSessionStore(root) as store:
        yield store


@pytest.mark.parametrize("log", LOGS, ids=lambda log: ascii(log["key"]["session_id"]))
async def test_every_log_opens_whole_and_takes_an_append(root, store, log):
    key, entries, more = log["key"], log["entries"], [{"type": "more"}]
    assert await store.load(key) == entries
    assert reference_reader.load(root, *key.values()) == entries
    await store.append(key, more)
    assert await store.load(key) == (entries or []) + more
    assert reference_reader.load(root, *key.values()) == (entries or []) + more


async def test_the_sidecars_the_index_and_the_settings_open(root, store):
    name = Project(PROJECT, "").index_name
    assert decode_index(name, (root / name).read_bytes()).rows["packed"].sidecar.title == "Packed"
    summaries = {s["session_id"]: s["data"] for s in await store.list_session_summaries(PROJECT)}
    assert summaries.keys() == LIVE
    assert summaries["packed"]["custom_title"] == "Packed"
    assert (await archive.check_lifecycle(store)).ttl_days == 36500


async def test_it_verifies_and_gives_back_its_archived_file(store, tmp_path):
    assert (await archive.verify(store)).ok
    await archive.export_sessions(store, tmp_path / "out", ["imported"])
    exported = tmp_path / "out/projects" / PROJECT / "imported/tool-results/a.txt"
    assert exported.read_text() == "a long result\n"


def test_a_segment_is_plain_jsonl_that_verifies_itself():
    (path,) = FROZEN.glob("store/sessions/*/packed/main/*/0000000003.jsonl")
    header, *entries = map(json.loads, path.read_bytes().splitlines())
    assert header["sha256"] == hashlib.sha256(path.read_bytes()[77:]).hexdigest()
    assert [entry["uuid"] for entry in entries] == ["u3", "a3"]


@pytest.mark.parametrize(
    "name", ["acme", "Ann@example.com", "会" * 40, f"a~{'0' * 32}"], ids=range(4)
)
async def test_a_tenants_sessions_are_where_the_format_says(root, store, name):
    key, entries = {"project_key": PROJECT, "session_id": "packed"}, [{"type": "theirs"}]
    await store.tenant(name).append(key, entries)
    assert reference_reader.load(root, *key.values(), tenant=name) == entries
    assert reference_reader.load(root, *key.values()) == await store.load(key) != entries


# The samples of format_2/

SAMPLES = [sample.__name__ for sample in make.SAMPLES]
FORMAT_1 = {"root", "checkout", "gaps", "links"}


def expected(sample):
    return json.loads((make.HERE / sample / "expected.json").read_bytes())


@pytest.fixture
async def bucket():
    yield (bucket := make.TwoBuckets())
    await bucket.close()


def opened(bucket, sample):
    for part, own in bucket.parts.items():
        for path in (folder := make.HERE / sample / part).rglob("*"):
            if path.is_file():
                own.put(str(path.relative_to(folder)), path.read_bytes(), None)
    return bucket.store()


@pytest.mark.parametrize("sample", SAMPLES)
async def test_a_sample_opens_in_both_readers_and_takes_an_append(bucket, sample):
    store, folder, more = opened(bucket, sample), make.HERE / sample / "store", [{"type": "more"}]
    assert (await archive.verify(store)).ok == (sample not in ("gaps", "half_redacted"))
    logs = [
        (store.tenant(it["tenant"]) if it["tenant"] else store, *it.values())
        for it in expected(sample)
    ]
    for view, key, tenant, entries in logs:
        if entries == "damaged":
            with pytest.raises(DamagedLogError, match="a batch that storage refused"):
                await view.load(key)
            with pytest.raises(AssertionError):
                reference_reader.load(folder, *key.values())
        else:
            assert await view.load(key) == entries
            assert reference_reader.load(folder, *key.values(), tenant=tenant) == entries
    view, key, _, entries = logs[0]
    await view.append(key, more)
    assert await view.load(key) == entries + more


@pytest.fixture(scope="module")
def first_release(tmp_path_factory):
    return Released("0.1.0", tmp_path_factory.mktemp("released"))


@pytest.mark.parametrize("sample", SAMPLES)
async def test_0_1_0_reads_a_sample_or_refuses_it(first_release, sample, tmp_path):
    folder, log = shutil.copytree(make.HERE / sample, tmp_path / "copy"), expected(sample)[0]
    async with first_release.running(*sorted(folder.glob("s*"))) as old:
        if sample in FORMAT_1:
            assert await old(f"store.load({log['key']})") == log["entries"]
        else:
            with pytest.raises(ReleasedError, match="format 2"):
                await old(f"store.load({log['key']})")


async def test_the_roots_record_leads_to_the_summaries(bucket):
    store = opened(bucket, "root")
    assert await titles(store) == {"session": "Apart"}
    await store.append(make.OTHER, turn(0))
    assert (len(bucket.summaries.names("summaries/")), bucket.names("summaries/")) == (2, [])


async def test_the_erasure_records_open(bucket):
    records = await operate(opened(bucket, "erasures"), lambda it: it.erasures.read())
    logs = Key.of(make.OTHER).log(), Key.of(KEY, tenant="acme").log()
    assert records.keys() == {*map(erasure_name, logs), tenant_erasure_name("acme")}


async def test_the_lease_can_be_taken_and_the_files_come_back(bucket):
    store = opened(bucket, "checkout")
    (name,) = bucket.names(".lease")
    first = decode_lease(name, bucket.objects[name].data)
    async with resumed(store) as agent:
        tasks = agent.path("@tasks/1.json").parent.glob("*.json")
        assert {it.name: it.read_text() for it in tasks} == {"1.json": "second"}
        assert decode_lease(name, bucket.objects[name].data).token > first.token
    assert first.released


async def test_the_holds_open_and_can_be_released(bucket):
    store = opened(bucket, "holds")
    assert bucket.names("sessions/") == []
    events = await archive.list_holds(store)
    assert [(it.action, it.by, it.reason, it.tenants, it.in_force) for it in events] == [
        ("hold", "ann", "Suit", [], True),
        ("hold", "bob", "Audit", ["acme"], True),
        ("release", "ann", "Not a party", [], False),
    ]
    assert len((await archive.release_sessions(store, hold=events[0].holds[0])).expired) == 1
    assert (await store.load(KEY), bucket.names("held/project/")) == (None, [])


@pytest.mark.parametrize("sample", ["redacted", "half_redacted"])
async def test_a_redaction_can_be_finished_and_keeps_its_text_out(bucket, sample):
    store = opened(bucket, sample)
    assert holds(bucket, make.SECRET) == (sample == "half_redacted")
    assert (await archive.redact(store, make.SECRET)).ok
    await store.append(KEY, turn(0, make.SECRET))
    assert not holds(bucket, make.SECRET)
    assert await store.load(KEY) == expected(sample)[0]["entries"]
    assert (await archive.verify(store)).ok


async def test_a_stored_fingerprint_knows_its_text_within_a_word_and_cut_short(bucket):
    store = opened(bucket, "kept_out")
    await store.append(KEY, turn(1, f"a{make.LONG_SECRET}z {make.LONG_SECRET[:20]}…"))
    assert (await store.load(KEY))[2:] == turn(1, "a[REDACTED]z [REDACTED]…")


@pytest.mark.parametrize("fields", [{"masked": 1}, {"format": 2, "reader_features": ["shards"]}])
def test_the_reference_reader_refuses_a_forged_redaction_and_an_unknown_feature(fields, tmp_path):
    root = shutil.copytree(make.HERE / "redacted/store", tmp_path / "store")
    data = (root / segment(9)).read_bytes()
    was = json.loads(data.splitlines()[0])["sha256"]
    (root / segment(9)).write_bytes(resealed(data, was=was, **fields))
    with pytest.raises(AssertionError):
        reference_reader.load(root, *KEY.values())
