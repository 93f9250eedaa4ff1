from itertools import count

import pytest

from examples.scripted_api import Host


@pytest.fixture(scope="module")
def new_host(api_server, tmp_path_factory):
    """`new_host()` is a machine that has never run the CLI. All have one working directory."""
    folder, numbers = tmp_path_factory.mktemp("hosts"), count()
    (folder / "work").mkdir()
    return lambda: Host(api_server, folder / f"home-{next(numbers)}", folder / "work")
