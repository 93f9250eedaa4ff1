"""Shared fixtures, such as `place` for every kind of storage, and plain `async def` tests.

`@pytest.mark.places("local", "minio")` keeps a test to some places.
`@pytest.mark.needs("jq")` names a program that it runs.
FSSTORE_REQUIRE_SERVERS=1 makes a missing server or program a failure instead of a skip.
FSSTORE_TEST_URL runs the unmarked tests on a real bucket instead, with your own credentials and
with FSSTORE_TEST_OPTIONS, in JSON, as the storage_options. See test_own_bucket.py for more.
"""

import asyncio
import gc
import inspect
import json
import math
import os
import shutil
import uuid
from contextlib import AsyncExitStack, ExitStack, closing, suppress

import pytest
from claude_agent_sdk._internal.query import Query
from fsspec.asyn import get_loop, sync

from examples.scripted_api import leave_account, scripted_api
from fsstore import FsSessionStore, FsStoreError
from fsstore.backends import open_backend
from fsstore.backends.storage import Counters, Storage
from fsstore.runtime import Runtime
from fsstore.store import bridge
from tests.bucket import Watch, WatchedBucket
from tests.servers import Place, ServerMissingError, scrub_environment
from tests.servers.azure_hns import azure_hns_server
from tests.servers.azurite import azurite_server
from tests.servers.gcs import gcs_server
from tests.servers.minio import minio_server
from tests.servers.moto import moto_server, new_bucket, s3_client
from tests.servers.proxy import proxy_for

SERVERS = {
    "moto": moto_server,
    "minio": minio_server,
    "gcs": gcs_server,
    "azure": azurite_server,
    "azure-hns": azure_hns_server,
}
REAL_URL = os.environ.get("FSSTORE_TEST_URL")
PLACES = ["real"] if REAL_URL else ["local", "memory", *SERVERS]


def pytest_configure(config):
    config.addinivalue_line("markers", "places(*names): run only on these kinds of storage")
    config.addinivalue_line("markers", "needs(program): skip unless this program is installed")
    leave_account()
    if not REAL_URL:
        scrub_environment()


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Tests also wait, so one more than the cores. Each worker starts servers of its own."""
    return min((os.cpu_count() or 1) + 1, 8)


def pytest_collection_finish():
    # Searching the SDKs' modules and the clients' models for cycles was half of many tests' time.
    gc.freeze()
    gc.set_threshold(50_000)


def pytest_runtest_setup(item):
    for marker in item.iter_markers("needs"):
        if not shutil.which(*marker.args):
            _missing(f"{marker.args[0]} is not installed: .ci/run shows how to get it")


@pytest.hookimpl(wrapper=True)
def pytest_pycollect_makeitem(collector, name, obj):
    if collector.istestfunction(obj, name) and inspect.iscoroutinefunction(obj):
        pytest.mark.usefixtures("anyio_backend")(obj)
    return (yield)


def pytest_generate_tests(metafunc):
    if "place" in metafunc.fixturenames:
        marker = metafunc.definition.get_closest_marker("places")
        wanted = marker.args if marker else PLACES
        if unknown := set(wanted) - {"real", "local", "memory", *SERVERS}:
            raise pytest.UsageError(f"{metafunc.definition.nodeid} names no place: {unknown}")
        metafunc.parametrize("place", [name for name in PLACES if name in wanted], indirect=True)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Whether a query that is left running leaks is a race with the end of its event loop."""
    result = yield
    if "api" in item.fixturenames:
        queries = (it for it in gc.get_objects() if type(it) is Query)
        if any(it._message_receive.statistics().open_receive_streams for it in queries):
            pytest.fail("A query or client of the SDK is still open. Read it to its end.")
    return result


@pytest.fixture(autouse=True)
def _leftovers(request):
    """What a test leaves unclosed warns in that test, and its stores write nothing after it.

    Being first by name, this fixture ends last.
    """
    earlier = set(bridge._open)
    yield
    for left in bridge._open - earlier:
        if left.engine.counters.queued_bytes:
            sync(get_loop(), _drop_backlog, left.engine)
    request.node.funcargs.clear()
    # The young generations hold all that a test has made, unless it has made very much.
    gc.collect(2 if "api" in request.fixturenames else 1)


@pytest.fixture(autouse=True)
def queue_dir(tmp_path_factory, monkeypatch):
    """Each test is a host of its own, with no batches left from another."""
    folder = tmp_path_factory.getbasetemp() / "queues" / uuid.uuid4().hex
    monkeypatch.setenv("FSSTORE_QUEUE_DIR", str(folder))
    return folder


@pytest.fixture(autouse=True)
def checkouts(tmp_path_factory, monkeypatch):
    """Nor with a folder left from another. This is where its checkouts lie."""
    folder = tmp_path_factory.getbasetemp() / "checkouts" / uuid.uuid4().hex[:8]
    monkeypatch.setenv("FSSTORE_CHECKOUT_DIR", str(folder))
    return folder / f"fsstore-{os.geteuid()}"


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def server():
    """`server("minio")` is the place of that server's bucket. Each starts at its first use."""
    started = {}

    def start(name):
        if name not in started:
            try:
                started[name] = stack.enter_context(SERVERS[name]())
            except ServerMissingError as missing:
                _missing(str(missing))
        return started[name]

    with ExitStack() as stack:
        yield start


@pytest.fixture
def place(request):
    """A fresh, empty root."""
    fresh = f"test-{uuid.uuid4().hex[:12]}"
    match request.param:
        case "local":
            yield Place("local", str(request.getfixturevalue("tmp_path") / "store"))
        case "memory":
            yield Place("memory", f"memory://{fresh}")
        case "real":
            options = json.loads(os.environ.get("FSSTORE_TEST_OPTIONS", "{}"))
            real = Place("real", REAL_URL, options).child(fresh)
            yield real
            assert asyncio.run(_empty(real)) == {}, f"{real.url} could not be removed"
        case name:
            yield request.getfixturevalue("server")(name).child(fresh)


@pytest.fixture
def proxy(place):
    """A proxy in front of the place's server. `place.through(proxy.url)` goes by way of it."""
    with proxy_for(place.endpoint) as proxy:
        yield proxy


@pytest.fixture
def s3(place):
    """A client that changes the place's buckets from outside."""
    with closing(s3_client(place)) as client:
        yield client


@pytest.fixture
def versioned(place, s3):
    name = f"versioned-{uuid.uuid4().hex[:8]}"
    made = new_bucket(place.name, place.endpoint, name)
    s3.put_bucket_versioning(Bucket=name, VersioningConfiguration={"Status": "Enabled"})
    return made


@pytest.fixture
def locked(place, s3):
    """A bucket that keeps each version for a day, whoever asks."""
    name = f"locked-{uuid.uuid4().hex[:8]}"
    made = new_bucket(place.name, place.endpoint, name, ObjectLockEnabledForBucket=True)
    rule = {"DefaultRetention": {"Mode": "COMPLIANCE", "Days": 1}}
    s3.put_object_lock_configuration(
        Bucket=name, ObjectLockConfiguration={"ObjectLockEnabled": "Enabled", "Rule": rule}
    )
    return made


@pytest.fixture
async def open_store():
    """`open_store(place)` is a store that shares nothing with the rest. It is closed afterwards."""

    def open_store(place):
        store = FsSessionStore(place.url, place.options)
        stack.push_async_callback(store.aclose)
        return store

    async with AsyncExitStack() as stack:
        yield open_store


@pytest.fixture
def new_store(place, open_store):
    """`new_store()` is another store on the test's own place."""
    return lambda at=place: open_store(at)


@pytest.fixture
async def bucket():
    """A fake bucket. `bucket.store()` is a store on it."""
    yield (bucket := WatchedBucket(retry_seconds=0.1, holder_wait=0.05))
    await bucket.close()


@pytest.fixture
async def watch():
    """`watch.store(url)` is a store on real storage, whose requests the test sees."""
    yield (watch := Watch())
    await watch.close()


@pytest.fixture(scope="session")
def api_server():
    with scripted_api() as api:
        yield api


@pytest.fixture
def api(api_server):
    """The scripted model. No test may pass on a request that an earlier one made."""
    api_server.requests.clear()
    api_server.before_reply = lambda request: None
    return api_server


def _missing(reason):
    (pytest.fail if os.environ.get("FSSTORE_REQUIRE_SERVERS") == "1" else pytest.skip)(reason)


async def _drop_backlog(engine):
    with suppress(FsStoreError):
        await engine.discard_queued(lambda _: math.inf)


async def _empty(place):
    storage = Storage(await open_backend(place.url, place.options), Runtime(), Counters())
    try:
        return await storage.delete([stat.name for stat in (await storage.list("")).objects])
    finally:
        await storage.backend.close()
