import pytest

from fsstore import FsSessionStore
from tests.store.helpers import Bucket


@pytest.fixture
async def bucket(monkeypatch):
    bucket = Bucket()
    monkeypatch.setattr("fsstore.store.api.open_backend", bucket.open)
    monkeypatch.setattr("fsstore.store.api.Host", bucket.host)
    monkeypatch.setattr("fsstore.backends.storage.RETRY_SECONDS", 0.1)
    yield bucket
    bucket.before = bucket.after = None
    for store in bucket.stores:
        await store.aclose()


@pytest.fixture
async def host(place):
    """`host()` is another store on the place's root, which shares nothing with the rest."""
    stores = []

    def new(at=place):
        stores.append(FsSessionStore(at.url, at.options))
        return stores[-1]

    yield new
    for store in stores:
        await store.aclose()
