"""A tenant's view sees its own sessions, summaries, leases and queued batches, and no other's."""

import ast
import asyncio
import gc
import json
import logging
import pickle
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import fsstore
from fsstore import (
    ConfigurationError,
    FsSessionStore,
    InvalidInputError,
    SessionBusyError,
    UnavailableError,
    archive,
)
from fsstore.errors import DeniedError
from fsstore.formats.names import Key, parse_lease, parse_log, parse_sidecar
from fsstore.formats.tenants import check_tenant, tenant_folder
from fsstore.store import leased
from tests.store.helpers import KEY, SUB, down, fill, title, titles, turn
from tests.store.test_features import EVERY_CALL, first_release  # noqa: F401 (a fixture)

NAMES = ["acme", "Acme", "leases", "..", "a/b", "project", "会", "\ud83d", "\0", "x" * 5000]


async def test_no_tenant_sees_another_whatever_their_names(place, new_store):
    store = new_store()
    views = [store, *map(store.tenant, [*NAMES, check_tenant(NAMES[-1])])]
    for number, view in enumerate(views):
        assert await view.load(KEY) is None
        assert await view.list_sessions("project") == []
        await view.append(KEY, title(str(number)))
        await view.append({**SUB, "subpath": f"agent-{number}"}, turn(number))
    await views[1].delete(KEY)

    store = new_store()
    for number, name in enumerate([None, *NAMES, check_tenant(NAMES[-1])]):
        view = store if name is None else store.tenant(name)
        seen = await view.load(KEY), await titles(view), await view.list_subkeys(KEY)
        own = title(str(number)), {"session": str(number)}, [f"agent-{number}"]
        assert seen == ((None, {}, []) if name == "acme" else own)


@given(st.text(min_size=1), st.text(min_size=1))
@example("x" * 200, "x" * 201)
@example("a", "A")
def test_each_name_has_a_short_folder_of_its_own_that_tells_whose_it_is(name, other):
    tenant = check_tenant(name)
    folder = tenant_folder(tenant)
    assert folder == folder.lower() and len(folder) <= 105
    assert (folder == tenant_folder(check_tenant(other))) == (name == other)
    key = Key("p", "s", "a", tenant=tenant)
    assert parse_log(key.log("0f")) == (key, "0f")
    assert parse_lease(key.lease) == parse_sidecar(key.sidecar) == key.main


@pytest.mark.parametrize("name", ["", None, 7, b"acme"])
def test_a_missing_name_does_not_stand_for_the_whole_store(name):
    with pytest.raises(InvalidInputError, match="not empty"):
        FsSessionStore("memory://tenants").tenant(name)


def test_a_view_leads_to_no_other_tenant():
    acme = FsSessionStore("memory://tenants").tenant("acme")
    assert repr(acme.tenant("acme")) == "FsSessionStore('memory://tenants').tenant('acme')"
    for leave in lambda: acme.tenant("other"), acme.without_tenants:
        with pytest.raises(InvalidInputError, match="no other"):
            leave()


async def test_a_pickled_view_is_still_its_tenants(tmp_path):
    async with FsSessionStore(tmp_path) as store:
        await store.tenant("acme").append(KEY, turn(0))
        assert await pickle.loads(pickle.dumps(store.tenant("acme"))).load(KEY) == turn(0)


def test_no_key_is_made_without_saying_whose_it_is():
    forgotten = [
        f"{path.name}:{node.lineno}"
        for path in Path(fsstore.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Call) and ast.unparse(node.func) in ("Key", "Key.of")
        if not any(it.arg == "tenant" for it in node.keywords)
        if not any(isinstance(it, ast.Starred) for it in node.args)
    ]
    assert forgotten == []


async def test_a_key_that_would_outgrow_an_object_name_is_refused_before_its_first_write(bucket):
    key = {"project_key": "p" * 240, "session_id": "s" * 240, "subpath": "a" * 240}
    await bucket.store(f"memory://bucket/{'r' * 64}").tenant("t" * 96).append(key, turn(0))
    bucket.requests.clear()
    with pytest.raises(InvalidInputError, match="too long together"):
        await bucket.store(f"memory://bucket/{'r' * 100}").tenant("t" * 96).append(key, turn(0))
    assert bucket.requests == []


async def test_a_tenant_takes_no_set_up_and_only_a_new_sessions_look_for_a_hold(bucket):
    store = bucket.store()
    await store.tenant("first").append(KEY, turn(0))
    first = await bucket.count(store.tenant("new").append(KEY, turn(0)))
    assert ("get", "fsstore.json") in bucket.requests
    assert first == ["get", *await bucket.count(store.append(KEY, turn(0)))]
    for call in (
        lambda it: it.append(KEY, turn(1)),
        lambda it: it.load(KEY),
        lambda it: it.list_sessions("project"),
    ):
        assert await bucket.count(call(store.tenant("new"))) == await bucket.count(call(store))


async def test_listing_a_whole_store_takes_six_requests_for_each_tenant_of_one_session(bucket):
    store, counts = bucket.store(), []
    for name in "abc":
        await store.tenant(name).append(KEY, turn(0))
        counts.append(len(await bucket.count(archive.list_sessions(store))))
    assert counts[2] - counts[1] == 6


async def test_a_tenant_in_use_costs_under_100_kb(bucket):
    store = bucket.store()
    await store.tenant("first").append(KEY, turn(0))
    tracemalloc.start()
    try:
        views = [store.tenant(f"user {number}") for number in range(100)]
        await asyncio.gather(*(view.append(KEY, turn(0)) for view in views))
        assert tracemalloc.get_traced_memory()[0] / len(views) < 100_000
    finally:
        tracemalloc.stop()


async def test_a_lease_is_one_tenants(bucket):
    def lease(name):
        return leased(bucket.store().tenant(name), Key.of(KEY, tenant=name), wait=0)

    async with lease("a"), lease("b"):
        with pytest.raises(SessionBusyError):
            async with lease("a"):
                pass


async def test_closing_or_dropping_a_view_leaves_the_store_connected(bucket):
    view = FsSessionStore("memory://bucket", wiring=bucket.wiring()).tenant("acme")
    async with view.tenant("acme") as brief:
        await fill(brief, 2)
    del brief
    gc.collect()
    await view.append(KEY, turn(2))
    assert bucket.requests.count(("get", "fsstore.root")) == 2  # to find it, and to found it


# The format


@pytest.mark.parametrize("told_of_summaries", [True, False])
async def test_the_first_write_keeps_the_first_release_out_and_says_so(
    first_release,  # noqa: F811
    tmp_path,
    told_of_summaries,
    caplog,
):
    logs, rest = tmp_path / "logs", tmp_path / "rest"
    async with FsSessionStore(logs, summaries_url=rest) as store:
        await store.append(KEY, turn(0))
        acme = store.tenant("acme")
        await acme.load(KEY), await acme.list_sessions("project"), await acme.read(KEY)
        assert list(tmp_path.glob("*/fsstore.json")) == []
        await acme.delete(KEY)  # a write too: its record stops a first batch that is queued
        assert len(list(tmp_path.glob("*/fsstore.json"))) == 2
        await asyncio.gather(*(store.tenant(name).append(KEY, turn(1)) for name in "abc"))
        assert await store.load(KEY) == turn(0)
    for root in logs, rest:
        settings = json.loads((root / "fsstore.json").read_text())
        assert (settings["format"], settings["reader_features"]) == (2, ["tenants"])
    said = [it.getMessage() for it in caplog.records if it.levelno >= logging.WARNING]
    assert said == [f"{logs} now has tenants, so fsstore 0.1.0 can no longer open it."]
    printed = first_release.run(EVERY_CALL, logs, *[rest] * told_of_summaries)
    assert printed.split() == ["refused"] * 6


async def test_without_the_right_to_raise_the_format_nothing_of_a_tenant_is_written(bucket):
    def deny(method, name):
        if (method, name) == ("put", "fsstore.json"):
            raise DeniedError("Access denied.")

    acme, bucket.before = bucket.store().tenant("acme"), deny
    with pytest.raises(ConfigurationError, match="`fsstore root enable tenants`"):
        await acme.append(KEY, turn(0))
    assert bucket.names("acme") == []
    bucket.before = None
    assert await acme.load(KEY) == turn(0)


# Queued batches


async def leave_queued(bucket, url, *names):
    """As a process does that is killed in an outage."""
    bucket.limit(backlog_pause=3600)
    store = bucket.store(url)
    await store.tenant("first").append(KEY, turn(0))
    bucket.before = down
    for name in names:
        with pytest.raises(UnavailableError):
            await store.tenant(name).append(KEY, title(name))
    bucket.before = None
    return store


async def test_a_view_sends_only_its_own_batches_from_disk_and_the_store_sends_all(
    bucket, queue_dir
):
    await leave_queued(bucket, "s3://bucket", "a", "b")
    store = bucket.store("s3://bucket")
    async with store.tenant("a") as view:
        assert await view.load(KEY) == title("a")
    await store.aclose()
    assert (bucket.names("tenant-b"), len(list(queue_dir.glob("*/*")))) == ([], 1)
    await bucket.store("s3://bucket").aclose()
    assert list(queue_dir.glob("*/*")) == []
    assert await bucket.store().tenant("b").load(KEY) == title("b")


async def until(condition):
    async with asyncio.timeout(10):
        while not condition():
            await asyncio.sleep(0.01)


@pytest.mark.parametrize(("tenant", "left"), [(None, 0), ("a", 1)])
async def test_entering_sends_the_queue_on_disk_once_storage_is_back(
    bucket, queue_dir, tenant, left
):
    await leave_queued(bucket, "s3://bucket", "a", "b")
    bucket.limit(backlog_pause=0.01)
    store, bucket.before = bucket.store("s3://bucket"), down
    bucket.requests.clear()
    async with store.tenant(tenant) if tenant else store:
        await until(lambda: len(bucket.requests) > 20)
        bucket.before = None
        await until(lambda: len(list(queue_dir.glob("*/*"))) == left)
    assert bool(bucket.names("sessions/@tenant-b")) != bool(tenant)
    assert await bucket.store().tenant("a").load(KEY) == title("a")


async def test_what_entering_may_not_send_stays_queued_and_fails_no_close(bucket, queue_dir):
    def only_a(method, name):
        if "tenant-b" in name:
            raise DeniedError("denied")

    await leave_queued(bucket, "s3://bucket", "a", "b")
    bucket.before = only_a
    async with bucket.store("s3://bucket") as store:
        assert await store.tenant("a").load(KEY) == title("a")
    assert len(list(queue_dir.glob("*/*"))) == 1


async def test_entering_with_nothing_queued_makes_no_request(bucket):
    async with bucket.store("s3://bucket"):
        await asyncio.sleep(0.05)
    assert bucket.requests == []


async def test_one_tenants_backlog_fails_no_others_close(bucket):
    store = await leave_queued(bucket, "memory://bucket", "a")
    bucket.before = lambda method, name: down(method, name) if "tenant-a" in name else None
    async with store.tenant("b") as view:
        await view.append(KEY, turn(0))
    with pytest.raises(UnavailableError):
        await store.tenant("a").aclose()


async def test_an_unpickled_view_keeps_its_tenant_and_connects_for_itself(tmp_path):
    async with FsSessionStore(tmp_path / "store") as store:
        await store.tenant("ann").append(KEY, turn(0))
        requests, copied = store.counters.requests, pickle.loads(pickle.dumps(store.tenant("ann")))
        assert await copied.load(KEY) == turn(0)
        assert store.counters.requests == requests > 0
