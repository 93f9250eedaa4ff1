import pytest

from fsstore import FsSessionStore


@pytest.fixture
def root(tmp_path):
    return tmp_path / "store"


@pytest.fixture
async def store(root):
    async with FsSessionStore(root) as store:
        yield store
