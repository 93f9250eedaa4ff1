"""A backend that is open finds the credentials of a rotation, whichever request was refused."""

import asyncio
from dataclasses import replace

import google.auth
import pytest
from google.auth.exceptions import RefreshError

from fsstore.backends import open_backend
from fsstore.backends.history import History
from fsstore.backends.renewing import Renewing
from fsstore.backends.storage import Counters, Storage
from fsstore.errors import RejectedError
from fsstore.limits import DEFAULTS
from fsstore.runtime import Runtime
from tests.backends.test_gcs import Account, Watched
from tests.servers.gcs import failure, gcs_server


@pytest.fixture
def gcs():
    return Watched()


@pytest.fixture
def key(tmp_path, monkeypatch):
    """The file of default credentials, in a folder of the user's choice."""
    file = tmp_path / "application_default_credentials.json"
    file.write_text("good")
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(tmp_path))

    def default(scopes):
        is_revoked = file.read_text() == "revoked"
        return Account(RefreshError("invalid_grant") if is_revoked else None), "project"

    monkeypatch.setattr(google.auth, "default", default)
    return file


@pytest.fixture
async def open_storage(gcs, key):
    opened, runtime = [], Runtime(limits=replace(DEFAULTS, backlog_pause=0))

    async def open_storage():
        def opener():
            return open_backend(place.url, place.options | {"token": None})

        opened.append(Renewing(await opener(), opener, runtime))
        return Storage(opened[-1], runtime, Counters())

    with gcs_server(gcs) as place:
        yield open_storage
        for backend in opened:
            await backend.close()


async def versions(storage):
    return [it async for it in History.of(storage).walk("")]


@pytest.mark.parametrize("call", [lambda it: it.backend.get("a"), versions], ids=["get", "walk"])
async def test_a_key_that_yields_no_token_is_replaced(open_storage, key, call):
    key.write_text("revoked")
    storage = await open_storage()
    with pytest.raises(RejectedError, match="invalid_grant"):
        await call(storage)
    key.write_text("rotated anew")
    assert not await call(storage)


async def test_a_retry_of_a_request_for_versions_takes_the_new_client(gcs, open_storage, key):
    storage = await open_storage()
    old = storage.backend._backend
    gcs.script = [failure(503, "backendError", "Later.")] * 3
    listing = asyncio.create_task(versions(storage))
    while not storage.counters.retries:
        await asyncio.sleep(0.001)
    key.write_text("rotated")
    storage.backend._is_rejected = True
    await storage.get("a")
    assert storage.backend._backend.client is not old.client
    assert await listing == []
