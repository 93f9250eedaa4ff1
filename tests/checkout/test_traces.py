"""The real CLI leaves nothing of a session on the host, and its tools keep the host's caches."""

import json
import sys

import pytest

from examples.scripted_api import run_turn
from tests.checkout import mcp_server
from tests.checkout.helpers import last_result
from tests.checkout.test_real_cli import store  # noqa: F401 (a fixture)
from tests.sdk.helpers import tool_call

# ruff: noqa: F811

pytestmark = pytest.mark.skipif(sys.platform == "darwin", reason="the CLI's cache stays put there")

LOOK = tool_call("mcp__crm__look", customer="Mia")
WITH_SERVER = {
    "mcp_servers": {"crm": {"command": sys.executable, "args": [mcp_server.__file__]}},
    "allowed_tools": ["Agent", "Bash", "mcp__crm__look"],
}


@pytest.fixture(autouse=True)
def _no_cache_of_our_own(monkeypatch):
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)


def files_in(folder):
    return [it for it in folder.rglob("*") if it.is_file()]


@pytest.mark.parametrize("has_cache", [False, True])
async def test_no_file_is_left_in_the_home_or_the_temporary_folder(
    store, new_host, checkouts, has_cache
):
    given = (host := new_host()).options(**WITH_SERVER)
    (host.home / "tmp").mkdir()
    given.env["TMPDIR"] = str(host.home / "tmp")
    given.env |= {"XDG_CACHE_HOME": str(host.home / "caches")} if has_cache else {}
    async with store.checkout(given) as options:
        await run_turn(tool_call("Bash", command="seq 1 30000; exit 3"), options)
        helper = tool_call("Agent", description="Helper", prompt=LOOK, run_in_background=False)
        await run_turn(helper, options)
        assert any("Mia" in it.read_text() for it in checkouts.glob("*/tmp/**/mcp-logs-crm/*"))
    assert files_in(host.home) == files_in(host.cwd) == []


@pytest.mark.parametrize("named_in", ["nothing", "env", "settings"])
async def test_commands_and_servers_have_the_cache_that_they_would_have_had(
    api, store, new_host, named_in
):
    given = (host := new_host()).options(**WITH_SERVER)
    cache = host.home / (".cache" if named_in == "nothing" else "caches")
    if named_in == "env":
        given.env["XDG_CACHE_HOME"] = str(cache)
    elif named_in == "settings":
        given.settings = json.dumps({"env": {"XDG_CACHE_HOME": str(cache)}})
    async with store.checkout(given) as options:
        for prompt in LOOK, tool_call("Bash", command='echo "cache=$XDG_CACHE_HOME;"'):
            await run_turn(prompt, options)
            assert f"cache={cache};" in last_result(api)
    assert files_in(host.home) == []
