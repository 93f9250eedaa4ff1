"""What every backend promises, on every kind of storage."""

import asyncio
import random
import time
from dataclasses import replace

import pytest

from fsstore.backends.base import Blob
from fsstore.errors import ConfigurationError, UnavailableError
from fsstore.runtime import each
from tests.conftest import SERVERS
from tests.servers.proxy import CUT, DROP, RESET

on_servers = pytest.mark.places(*SERVERS)

RACERS = 16
LARGE = 9 * 2**20  # past the sizes at which clients start to upload in parts
ODD_NAMES = [
    "-pack-0-9.jsonl.zst",
    "-home-me/@index.json.zst",
    "a%2Fb/%25%2E%2E.json",
    "a%20b",
    "a+b",
    "a b",
    "a=b&c,d~e_f",
    "g/a[1]",
    "g/a1",
    "g/a*",
    "k#x",
    "k?versionId=3",
    "会话/é.json",
]


async def fill(storage, names):
    async def create(name):
        assert await storage.put(name, name.encode())

    await each(create, names, width=16)


async def listed(storage, prefix="", **how):
    return [stat.name for stat in (await storage.list(prefix, **how)).objects]


async def race(storage, name, bodies, expect):
    versions = await asyncio.gather(*(storage.put(name, body, expect) for body in bodies))
    winners = [Blob(*pair) for pair in zip(bodies, versions, strict=True) if pair[1]]
    assert len(winners) == 1
    assert await storage.get(name) == winners[0]
    return winners[0].version


async def test_a_new_root_is_empty(backend):
    assert await backend.get("a/b") is None
    for delimited in (False, True):
        page = await backend.page("", after="", delimited=delimited, limit=10, cursor=None)
        assert page == ([], [], None)


@pytest.mark.parametrize("data", [b"", b"text\n", bytes(range(256)), b"\x1f\x8b\x08 not gzip"])
async def test_a_read_gives_the_bytes_and_version_of_the_write(backend, data):
    version = await backend.put("a/b", data, None)
    assert await backend.get("a/b") == (data, version)


async def test_another_client_sees_each_write_at_once(place, connect, storage):
    other = await connect(place)

    async def seen():
        page = await other.page("a/", after="", delimited=False, limit=10, cursor=None)
        return await other.get("a/b"), [stat.version for stat in page.objects]

    assert await seen() == (None, [])
    first = await storage.put("a/b", b"1")
    assert await seen() == ((b"1", first), [first])
    second = await storage.put("a/b", b"longer", first)
    assert await seen() == ((b"longer", second), [second])


async def test_a_create_never_overwrites(storage):
    version = await storage.put("a", b"first")
    for data in (b"second", b"first", b""):
        assert await storage.put("a", data) is None
    assert await storage.get("a") == (b"first", version)


async def test_a_replace_needs_the_current_version(storage):
    first = await storage.put("a", b"1")
    second = await storage.put("a", b"2", first)
    assert second not in (None, first)
    assert await storage.put("a", b"3", first) is None
    assert await storage.get("a") == (b"2", second)


# MinIO ignores If-Match when the key is missing, so nothing above the backends may count on this.
@pytest.mark.places(*{"local", "memory", *SERVERS} - {"minio"})
async def test_a_replace_does_not_bring_back_a_deleted_object(storage):
    version = await storage.put("a", b"1")
    await storage.delete(["a"])
    assert await storage.put("a", b"2", version) is None
    assert await storage.get("a") is None


async def test_a_race_to_create_has_one_winner(storage):
    for turn in range(5):
        await race(storage, f"race/{turn}", [b"%d" % racer for racer in range(RACERS)], None)


async def test_a_race_to_replace_has_one_winner(storage):
    version = await storage.put("race", b"start")
    for turn in range(2):
        bodies = [b"%d %d" % (turn, racer) for racer in range(RACERS)]
        version = await race(storage, "race", bodies, version)


async def test_conditions_hold_for_a_large_body(storage):
    bodies = [random.Random(seed).randbytes(LARGE) for seed in range(6)]
    first = await race(storage, "large", bodies[:3], None)
    await race(storage, "large", bodies[3:], first)
    assert await storage.put("large", bodies[0], first) is None


async def test_names_are_taken_literally(storage):
    await fill(storage, ODD_NAMES)
    assert await listed(storage) == sorted(ODD_NAMES)
    assert await listed(storage, "a%2Fb/") == ["a%2Fb/%25%2E%2E.json"]
    assert await listed(storage, after="a%20b") == [n for n in sorted(ODD_NAMES) if n > "a%20b"]
    folders = (await storage.list("", delimited=True)).folders
    assert folders == ["-home-me/", "a%2Fb/", "g/", "会话/"]
    for name in ODD_NAMES:
        assert (await storage.get(name)).data == name.encode()
    assert await storage.delete([name for name in ODD_NAMES if name != "g/a1"]) == {}
    assert await listed(storage) == ["g/a1"]


async def test_a_listing_gives_size_version_and_time(storage):
    version = await storage.put("a/b", b"12345")
    [stat] = (await storage.list("a/")).objects
    assert stat[:3] == ("a/b", 5, version)
    assert stat.modified == pytest.approx(time.time(), abs=600)  # epoch seconds, in no time zone


async def test_a_listing_keeps_to_its_prefix_and_root(place, connect, storage):
    await fill(storage, ["r/a/1", "r/a/b/2", "r/a-b/3", "r/ab/4", "r2/a/5"])
    backend = await connect(place.child("r"))
    everything = await backend.page("", after="", delimited=False, limit=10, cursor=None)
    assert sorted(it.name for it in everything.objects) == ["a-b/3", "a/1", "a/b/2", "ab/4"]
    assert await listed(storage, "r/a/") == ["r/a/1", "r/a/b/2"]


async def test_a_delimited_listing_reports_deeper_names_as_folders(storage):
    await fill(storage, ["p/1", "p/a/1", "p/a/2", "p/a-b/c/d", "p/z", "q/1"])
    listing = await storage.list("p/", delimited=True)
    assert [stat.name for stat in listing.objects] == ["p/1", "p/z"]
    assert listing.folders == ["p/a-b/", "p/a/"]


@pytest.mark.parametrize("delimited", [False, True])
async def test_small_pages_give_each_name_once(backend, storage, delimited):
    names = ["p/-x", "p/0", "p/a-b", "p/a/1", "p/a/2", "p/b/c/1", "p/c"]
    await fill(storage, names)
    seen, cursor = [], None
    while True:
        page = await backend.page("p/", after="", delimited=delimited, limit=2, cursor=cursor)
        assert len(page.objects) <= 2
        seen += [stat.name for stat in page.objects] + page.folders
        if (cursor := page.cursor) is None:
            break
    assert sorted(seen) == (["p/-x", "p/0", "p/a-b", "p/a/", "p/b/", "p/c"] if delimited else names)


async def test_a_listing_starts_after_any_name(storage):
    names = ["p/a-b", "p/a/1", "p/a/2", "p/b"]
    await fill(storage, names)
    for after in ("a", "p/", "p/a", "p/a-b", "p/a/", "p/a/1", "p/a/15", "p/b", "q"):
        assert await listed(storage, "p/", after=after) == [n for n in names if n > after]


async def test_listing_and_deleting_go_past_a_thousand_names(storage):
    names = [f"log/{number:010}" for number in range(1010)]
    await fill(storage, names)
    assert await listed(storage, "log/") == names
    assert await listed(storage, "log/", after=names[4]) == names[5:]
    start = await listed(storage, "log/", limit=7)
    assert start == names[: max(7, len(start))]
    assert await storage.delete(names) == {}
    assert await listed(storage) == []


async def test_a_delete_leaves_no_object_or_folder_and_frees_the_name(storage):
    await fill(storage, ["p/a/b/1", "p/c/1"])
    assert await storage.delete(["p/a/b/1", "p/never/there"]) == {}
    assert await storage.get("p/a/b/1") is None
    assert (await storage.list("p/", delimited=True)).folders == ["p/c/"]
    assert await storage.put("p/a/b/1", b"again")


async def test_a_delete_of_nothing_succeeds(backend):
    assert await backend.delete([]) == {}


async def test_closing_twice_is_harmless_and_keeps_the_objects(place, connect, backend):
    version = await backend.put("a", b"1", None)
    await backend.close()
    await backend.close()
    assert await (await connect(place)).get("a") == (b"1", version)


CALLS = {
    "get": lambda backend: backend.get("a"),
    "put": lambda backend: backend.put("a", b"1", None),
    "page": lambda backend: backend.page("", after="", delimited=False, limit=9, cursor=None),
}
each_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


@pytest.fixture
async def proxied(place, proxy, connect):
    return await connect(place.through(proxy.url))


@on_servers
async def test_opening_sends_nothing_and_each_call_one_request(proxy, proxied):
    assert proxy.count() == 0
    await proxied.put("a", b"1", None)
    await proxied.put("empty", b"", None)
    assert proxy.count() == 2
    await proxied.get("a")
    assert proxy.count() == 3
    await CALLS["page"](proxied)
    assert proxy.count() == 4
    await proxied.get("missing")
    assert proxy.count() == 5


@on_servers
@each_call
async def test_a_missing_bucket_is_not_a_missing_object(place, connect, call):
    scheme = place.url.partition("://")[0]
    backend = await connect(replace(place, url=f"{scheme}://no-such-bucket/prefix"))
    with pytest.raises(ConfigurationError, match="no-such-bucket"):
        await call(backend)


@on_servers
@each_call
async def test_denied_access_is_not_a_missing_object(proxy, proxied, call):
    proxy.inject(403)
    with pytest.raises(ConfigurationError):
        await call(proxied)
    assert proxy.count() == 1


@on_servers
@each_call
async def test_a_busy_server_gets_one_attempt(proxy, proxied, call):
    for status in (429, 500, 503):
        proxy.inject(status, times=1)
        with pytest.raises(UnavailableError):
            await call(proxied)
    assert proxy.count() == 3


@on_servers
@each_call
async def test_a_broken_connection_is_a_passing_failure(proxy, proxied, call):
    proxy.inject(RESET)
    with pytest.raises(UnavailableError):
        await call(proxied)


@on_servers
@pytest.mark.parametrize("call", ["get", "page"])
async def test_half_a_reply_is_never_taken_for_the_whole(proxy, proxied, call):
    await proxied.put("a", b"x" * 1000, None)
    proxy.inject(CUT)
    with pytest.raises(UnavailableError):
        await CALLS[call](proxied)


@on_servers
async def test_a_write_whose_reply_is_lost_lands_once(proxy, proxied):
    proxy.inject(DROP)
    with pytest.raises(UnavailableError):
        await proxied.put("a", b"first", None)
    proxy.heal()
    assert await proxied.put("a", b"second", None) is None
    assert (await proxied.get("a")).data == b"first"
