"""A batch that storage has not taken outlives its process, goes where it belongs, or is loud."""

import asyncio
import json
import os
import resource
import signal
import stat
import subprocess
import sys
import textwrap

import pytest

from fsstore import ConfigurationError, DamagedLogError, FsSessionStore, UnavailableError, archive
from fsstore.errors import TooLargeError
from tests.archive.helpers import age
from tests.archive.integrity.helpers import accept, said
from tests.bucket import Bucket
from tests.cli import fsstore
from tests.store.helpers import KEY, SUB, down, fill, holds, title, turn, turns

URL = "s3://bucket/root"  # of the fake bucket: a store in memory keeps nothing on disk
OTHER = {**KEY, "session_id": "other"}


async def fails(call, error=UnavailableError, match=None):
    with pytest.raises(error, match=match):
        await call


async def queue(bucket, store, *batches, key=KEY):
    bucket.before = down
    for batch in batches:
        await fails(store.append(key, batch))
    bucket.before = None


@pytest.fixture(autouse=True)
def no_retry_in_the_background(bucket):
    bucket.limit(backlog_pause=3600)


def files(queue_dir):
    return sorted(path for path in queue_dir.rglob("*") if path.is_file())


def elsewhere(bucket):
    return bucket.store(URL, queue_dir=False)


def branch(*numbers):
    """Turns of another host, which knew only turn 1."""
    entries = turns(*numbers)
    entries[0]["parentUuid"] = "a1"
    return entries


@pytest.mark.places("minio")
@pytest.mark.parametrize("ending", ["exits", "is killed while it waits"])
async def test_a_turn_outlives_the_process_that_could_not_store_it(place, proxy, queue_dir, ending):
    script = f"""
        import asyncio, contextlib, json, sys
        sys.modules["claude_agent_sdk"] = None
        from fsstore import FsSessionStore, UnavailableError
        from fsstore.limits import Limits
        from fsstore.runtime import Runtime
        from fsstore.store.api import Wiring
        limits = Limits(retry_seconds={0 if ending == "exits" else 60}, spool_silence=0.1)
        wiring = Wiring(lambda: Runtime(limits=limits))
        store = FsSessionStore(*json.loads(sys.argv[1]), wiring=wiring)
        with contextlib.suppress(UnavailableError):
            asyncio.run(store.append({KEY}, {turn(1)}))
    """
    place = place.through(proxy.url)
    async with FsSessionStore(place.url, place.options) as store:
        await store.append(KEY, turn(0))
    proxy.inject(503)
    command = [
        sys.executable,
        "-c",
        textwrap.dedent(script),
        json.dumps([place.url, place.options]),
    ]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while not any(path.suffix == ".jsonl" for path in files(queue_dir)):
            await asyncio.sleep(0.02)
        if ending != "exits":
            process.send_signal(signal.SIGKILL)
    (path,) = files(queue_dir)
    assert [stat.S_IMODE(it.stat().st_mode) for it in (path, path.parent)] == [0o600, 0o700]
    proxy.heal()

    assert fsstore("ls", on=place).code == 0
    assert files(queue_dir) == [path], "a command that only reads has sent it"
    async with FsSessionStore(place.url, place.options) as store:
        assert await store.load(KEY) == turns(0, 1)
    assert files(queue_dir) == []


@pytest.mark.places("minio")
async def test_a_batch_is_not_sent_to_another_server_with_the_same_bucket(place, proxy, watch):
    watch.limit(retry_seconds=0, backlog_pause=3600)
    proxy.inject(503)
    await fails(watch.store(place.url, place.through(proxy.url).options).append(KEY, turn(0)))
    assert await watch.store(place.url, place.options).load(KEY) is None
    proxy.heal()


async def test_a_batch_that_two_store_objects_send_is_stored_once(bucket, queue_dir):
    first = bucket.store(URL)
    await queue(bucket, first, title("a"), title("b"))
    second = bucket.store(URL)
    await asyncio.gather(second.append(KEY, title("c")), first.aclose())
    assert await elsewhere(bucket).load(KEY) == title("a") + title("b") + title("c")
    assert files(queue_dir) == []


async def test_more_on_disk_than_the_backlog_holds_is_sent_in_order(bucket):
    batches = [title(f"{number} {'x' * 100}") for number in range(7)]
    await queue(bucket, bucket.store(URL), *batches)
    bucket.limit(backlog_bytes=200)
    assert await bucket.store(URL).load(KEY) == [batch[0] for batch in batches]


@pytest.mark.parametrize("how", ["argument", "variable"])
async def test_the_queue_can_be_moved_or_turned_off(bucket, monkeypatch, queue_dir, tmp_path, how):
    for given, text in (tmp_path, str(tmp_path)), (False, "off"):
        if how == "variable":
            monkeypatch.setenv("FSSTORE_QUEUE_DIR", text)
        await queue(
            bucket, bucket.store(URL, queue_dir=given if how == "argument" else None), turn(0)
        )
        assert (len(files(tmp_path)), files(queue_dir)) == (1, [])


async def test_a_folder_that_others_can_write_to_is_not_trusted(bucket, queue_dir, caplog):
    await queue(bucket, bucket.store(URL), turn(0))
    files(queue_dir)[0].parent.chmod(0o777)
    assert await bucket.store(URL).load(KEY) is None
    assert "open to others" in caplog.text


async def test_a_disk_that_fails_leaves_the_batch_in_memory(bucket, tmp_path, caplog):
    (tmp_path / "file").touch()
    store = bucket.store(URL, queue_dir=tmp_path / "file")
    await queue(bucket, store, turn(0, "private"))
    assert await store.load(KEY) == turn(0, "private")
    assert "kept only in memory" in caplog.text
    assert "private" not in caplog.text


@pytest.mark.parametrize("state", ["cached", "evicted", "closed", "restarted", "a year out"])
async def test_where_a_late_batch_goes_depends_on_no_cache_and_no_clock(bucket, state):
    bucket.limit(cache_bytes=0 if state == "evicted" else 2**26)
    store, other = bucket.store(URL, skew=3e7 * (state == "a year out")), elsewhere(bucket)
    await fill(store, 2)
    await store.append(OTHER, turn(0))
    await store.append({**KEY, "session_id": "a third"}, turn(0))
    if state == "closed":
        await store.aclose()
    await queue(bucket, store, turn(2), title("queued"))
    await queue(bucket, store, turn(1, "private"), key=OTHER)
    await queue(bucket, store, turn(0, "private"), key={**SUB, **OTHER})
    bucket.ahead += 5
    await other.append(KEY, branch(3, 4))
    await other.delete(OTHER)

    await (bucket.store(URL) if state == "restarted" else store).list_sessions("project")
    assert await other.load(KEY) == turns(0, 1, 2) + title("queued") + branch(3, 4)
    assert await other.load(OTHER) is None
    assert not holds(bucket, "private")


@pytest.mark.parametrize("first_back", [0, 1])
async def test_two_hosts_backlogs_keep_the_order_of_their_calls(bucket, first_back):
    hosts = elsewhere(bucket), elsewhere(bucket)
    await fill(hosts[0], 2)
    await queue(bucket, hosts[0], turn(2))
    await queue(bucket, hosts[1], branch(3))
    await hosts[first_back].aclose()
    assert await hosts[1 - first_back].load(KEY) == turns(0, 1, 2) + branch(3)


@pytest.mark.parametrize("by", ["prune", "the bucket's rule"])
async def test_a_deleted_session_stays_deleted_when_its_marker_is_long_gone(bucket, queue_dir, by):
    janitor = elsewhere(bucket)
    if by != "prune":
        await archive.apply_ttl(janitor, 2)
    await janitor.append(KEY, turn(0))
    await queue(bucket, bucket.store(URL), turn(1, "private"))
    await janitor.delete(KEY)
    age(bucket, 4)
    if by == "prune":
        await archive.prune(janitor)
    for name in bucket.names("sessions/") + bucket.names("summaries/") if by != "prune" else ():
        del bucket.objects[name]
    assert bucket.names("deleted.json") == []
    assert await bucket.store(URL).load(KEY) is None
    assert files(queue_dir) == []


@pytest.mark.parametrize("ended", ["deleted", "expired"])
async def test_a_batch_queued_after_its_session_ended_begins_the_next_life(bucket, ended):
    store = elsewhere(bucket)
    await archive.apply_ttl(store, 2)
    await store.append(KEY, turn(0))
    await store.delete(KEY) if ended == "deleted" else age(bucket, 3)
    await queue(bucket, store, title("anew"))
    bucket.ahead += 5
    await archive.prune(elsewhere(bucket))
    assert await store.load(KEY) == title("anew")


async def test_closing_raises_while_credentials_are_lapsed_and_the_batch_is_tried_again(bucket):
    def lapsed(method, name):
        raise ConfigurationError("The credentials have expired.")

    bucket.limit(backlog_pause=0.01)
    store, bucket.before = bucket.store(), lapsed
    for call in store.append(KEY, turn(0)), store.aclose():
        await fails(call, ConfigurationError, "expired")
    bucket.before = None
    while store.counters.queued_batches:
        await asyncio.sleep(0.01)
    assert await bucket.store().load(KEY) == turn(0)


def limit_bodies(bucket, limit):
    def put(name, data, expect):
        if limit and len(data) > limit:
            raise TooLargeError("The server takes no object this large.")
        return Bucket.put(bucket, name, data, expect)

    bucket.put = put


async def test_a_batch_that_is_too_large_as_a_whole_is_stored_in_parts(bucket):
    limit_bodies(bucket, 2000)
    entries = [entry for number in range(20) for entry in turn(number, "x" * 500) + title("same")]
    await bucket.store().append(KEY, entries)
    assert await bucket.store().load(KEY) == entries


@pytest.mark.parametrize("cure", ["the limit goes", "a re-import", "a repair"])
async def test_an_entry_that_storage_never_takes_leaves_a_loud_gap(bucket, queue_dir, cure):
    limit_bodies(bucket, 2000)
    store, large = bucket.store(URL), turn(1, "x" * 3000)
    await store.append(KEY, turn(0))
    await fails(store.append(KEY, large), ConfigurationError, "Later batches are stored")
    await store.append(KEY, turn(2))
    await fails(store.aclose(), ConfigurationError, "fsstore repair session")
    reader = elsewhere(bucket)
    await fails(reader.load(KEY), DamagedLogError, "a batch that storage refused")
    assert (await reader.salvage(KEY)).entries == turn(0) + large[1:] + turn(2)
    assert not (await archive.verify(reader)).ok
    assert len(await store.list_sessions("project")) == 1

    whole = turn(0) + large + turn(2)
    if cure == "a repair":
        assert (await accept(reader)).ok
        whole.remove(large[0])
    else:
        limit_bodies(bucket, None)
    if cure == "a re-import":
        await reader.append(KEY, whole)
    else:
        await bucket.store(URL).load(KEY)
    assert said(await reader.load(KEY)) == whole
    assert (await archive.verify(reader)).ok
    await store.aclose()
    assert files(queue_dir) == []


async def test_a_batch_that_a_filter_keeps_denying_does_not_hold_up_later_ones(bucket):
    def put(name, data, expect):
        if b"DROP TABLE" in data:
            raise ConfigurationError("403")
        return Bucket.put(bucket, name, data, expect)

    bucket.put, store = put, bucket.store()
    for _ in range(3):  # as the SDK tries it
        await fails(store.append(KEY, turn(0, "DROP TABLE")), ConfigurationError)
    await store.append(KEY, turn(1))
    assert (await store.salvage(KEY)).entries == turn(1)
    await fails(store.load(KEY), DamagedLogError)
    del bucket.put
    assert await store.load(KEY) == turn(0, "DROP TABLE") + turn(1)


async def test_the_limit_holds_across_keys_and_what_it_drops_is_loud(bucket, queue_dir):
    bucket.limit(backlog_bytes=2500)
    store, keys = bucket.store(URL), [{**KEY, "session_id": f"s{n}"} for n in range(5)]
    for key in keys:
        await queue(bucket, store, title("x" * 1000), key=key)
    assert 2000 < store.counters.queued_bytes <= 2500
    assert sum(b"xxx" in path.read_bytes() for path in files(queue_dir)) == 2
    await store.aclose()
    assert [await store.load(key) for key in keys[:2]] == [title("x" * 1000)] * 2
    for key in keys[2:]:
        await fails(store.load(key), DamagedLogError, "storage refused")


async def test_the_retry_of_a_batch_that_had_no_room_fills_its_gap(bucket):
    bucket.limit(backlog_bytes=10)
    store = bucket.store()
    await queue(bucket, store, title("large"))
    bucket.before = lambda method, name: asyncio.sleep(0.01)
    await asyncio.gather(store.list_sessions("project"), store.append(KEY, title("large")))
    assert await store.load(KEY) == title("large")


async def test_one_keys_backlog_does_not_fail_a_listing(bucket):
    def down_for_one(method, name):
        if method == "put" and "/session/" in name:
            raise UnavailableError("503")

    store = bucket.store()
    await store.append(OTHER, turn(0))
    bucket.before = down_for_one
    await fails(store.append(KEY, turn(0)))
    assert [it["session_id"] for it in await store.list_sessions("project")] == ["other"]
    assert [it.session for it in await archive.list_sessions(store)] == ["other"]


def deny_writes(method, name):
    if method == "put":
        raise ConfigurationError("Access is denied.")


@pytest.mark.parametrize(("key", "read"), [(KEY, "load"), (SUB, "list_subkeys")])
async def test_a_read_is_loud_while_this_hosts_batch_is_denied(bucket, key, read):
    await elsewhere(bucket).append(KEY, turn(0))
    bucket.before = deny_writes
    await fails(bucket.store(URL).append(key, turn(1)), ConfigurationError, "stays queued in /")
    store = bucket.store(URL)
    await fails(getattr(store, read)(KEY), ConfigurationError, "would lack the batch")
    assert (await store.salvage(KEY)).entries == turn(0)
    bucket.before = None
    assert (await store.load(key))[-2:] == turn(1)


@pytest.mark.parametrize("harm", ["full disk", "cut file"])
async def test_a_batch_that_the_disk_lost_leaves_a_gap(bucket, queue_dir, harm):
    writer, limits = bucket.store(URL), resource.getrlimit(resource.RLIMIT_FSIZE)
    await writer.append(KEY, turn(0))
    try:
        if harm == "full disk":
            resource.setrlimit(resource.RLIMIT_FSIZE, (2**22, limits[1]))
        await queue(bucket, writer, turn(1, "x" * 2**22), turn(2))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    if harm == "cut file":
        os.truncate(files(queue_dir)[0], 2000)
    await fails(bucket.store(URL).load(KEY), DamagedLogError)
    assert (await elsewhere(bucket).salvage(KEY)).entries == turns(0, 2)
    assert files(queue_dir) == []


async def test_doctor_names_the_queue_and_closing_a_new_store_sends_it(bucket, queue_dir):
    await queue(bucket, bucket.store(URL), turn(0))
    (queued,) = files(queue_dir)
    (check,) = (it for it in await archive.doctor(bucket.store(URL)) if it.name == "queue")
    assert str(queued) in check.message
    await bucket.store(URL).aclose()
    assert await elsewhere(bucket).load(KEY) == turn(0)
