"""The `place` fixture, which runs a test on every kind of storage, and plain `async def` tests.

`@pytest.mark.places("local", "minio")` keeps a test to some places.
FSSTORE_REQUIRE_SERVERS=1 makes a server that is not installed a failure instead of a skip.
FSSTORE_TEST_URL runs the unmarked tests on a real bucket instead, with your own credentials and
with FSSTORE_TEST_OPTIONS, in JSON, as the storage_options.
"""

import asyncio
import inspect
import json
import os
import uuid
from contextlib import ExitStack

import pytest

from fsstore.backends import open_backend
from fsstore.backends.storage import Counters, Storage
from fsstore.runtime import Host
from tests.servers import Place, ServerMissingError, scrub_environment
from tests.servers.azure_hns import azure_hns_server
from tests.servers.azurite import azurite_server
from tests.servers.gcs import gcs_server
from tests.servers.minio import minio_server
from tests.servers.moto import moto_server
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
    if not REAL_URL:
        scrub_environment()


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
                required = os.environ.get("FSSTORE_REQUIRE_SERVERS") == "1"
                (pytest.fail if required else pytest.skip)(str(missing))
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


async def _empty(place):
    storage = Storage(await open_backend(place.url, place.options), Host(), Counters())
    try:
        return await storage.delete([stat.name for stat in (await storage.list("")).objects])
    finally:
        await storage.backend.close()
