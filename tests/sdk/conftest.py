import os
from itertools import count
from unittest.mock import patch

import pytest

from examples.scripted_api import Host, leave_account, scripted_api
from fsstore import FsSessionStore


@pytest.fixture
async def new_store(place):
    """`new_store()` is another store on the place's root, which shares nothing with the rest."""
    stores = []

    def new(at=place):
        stores.append(FsSessionStore(at.url, at.options))
        return stores[-1]

    yield new
    for store in stores:
        await store.aclose()


@pytest.fixture(scope="module")
def api():
    with patch.dict(os.environ), scripted_api() as api:
        leave_account()
        yield api


@pytest.fixture(scope="module")
def new_host(api, tmp_path_factory):
    """`new_host()` is a machine that has never run the CLI. All have one working directory."""
    folder, numbers = tmp_path_factory.mktemp("hosts"), count()
    (folder / "work").mkdir()
    return lambda: Host(api, folder / f"home-{next(numbers)}", folder / "work")


@pytest.fixture(autouse=True)
def _forget_requests(api):
    """No test may pass on a request that an earlier one made."""
    api.requests.clear()
