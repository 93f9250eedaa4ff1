import pytest

from fsstore import FsSessionStore
from tests.store.conftest import bucket

__all__ = ["bucket"]


@pytest.fixture
async def connect():
    """`connect(place)` is a store that is closed after the test."""
    stores = []

    def new(place):
        stores.append(FsSessionStore(place.url, place.options))
        return stores[-1]

    yield new
    for store in stores:
        await store.aclose()
