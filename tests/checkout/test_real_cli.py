"""Checkouts of the real CLI, judged by the request that reaches the model."""

import json
import os
import re
import subprocess
import sys
from contextlib import suppress
from copy import copy
from dataclasses import replace
from pathlib import Path

import anyio
import pytest
from claude_agent_sdk import ClaudeSDKClient, MirrorErrorMessage, ProcessError, ResultMessage, query

from examples.scripted_api import Host, Said, run_turn
from fsstore import (
    FsSessionStore,
    InvalidInputError,
    SessionBusyError,
    SessionNotFoundError,
    archive,
)
from fsstore.archive.layout import project_key
from fsstore.store import lease
from fsstore.timing import LEASE_TERM
from tests.checkout.helpers import WITH_TOOLS, Agent, last_result, said, told
from tests.sdk.helpers import dialogue, tool_call

# Under trio the SDK leaves its own generators to be collected, with or without a store.
pytestmark = pytest.mark.filterwarnings("ignore:Async generator 'claude_agent_sdk:ResourceWarning")

either_loop = pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])

LARGE = tool_call("Bash", command="seq 1 30000")
OUTPUT = r"saved to: (\S+\.txt)"
MEMORY = r"(/[^\s\"`]+/memory/)"


@pytest.fixture
async def store(tmp_path, checkouts):
    async with FsSessionStore(tmp_path / "store") as store:
        yield store
    assert list(checkouts.glob("*")) == []


@pytest.fixture
def ask(store, new_host):
    async def ask(prompt, host=None, **options):
        async with store.checkout((host or new_host()).options(**options)) as options:
            return (await run_turn(prompt, options)).session_id

    return ask


@pytest.fixture
def key(tmp_path):
    project = project_key(str(tmp_path / "work"), "claude")
    return lambda session: {"project_key": project, "session_id": session}


async def reply(client, prompt):
    await client.query(prompt)
    return [message async for message in client.receive_response()][-1]


async def finish(messages):
    """End a query that has outlived its block. Its `aclose` would only leave that to a task of the
    event loop's, which the end of the test cancels."""
    with suppress(ProcessError):  # the checkout has stopped the CLI
        async for message in messages:
            assert not isinstance(message, MirrorErrorMessage)


@either_loop
@pytest.mark.parametrize("flush", ["batched", "eager"])
async def test_new_resume_continue_and_fork_each_take_up_the_right_turns(api, ask, flush):
    session = await ask("first", continue_conversation=True, session_store_flush=flush)
    await ask("in another session")
    await ask("resumed", resume=session, session_store_flush=flush)
    assert await ask("continued", continue_conversation=True) == session
    fork = await ask("forked", resume=session, fork_session=True, session_store_flush=flush)
    await ask("in the fork", resume=fork)
    await ask("in the original", resume=session)
    shared = "first", "resumed", "continued"
    assert api.sent_with("in the fork") == dialogue(*shared, "forked", "in the fork")
    assert api.sent_with("in the original") == dialogue(*shared, "in the original")


@either_loop
async def test_a_client_keeps_its_turns_and_its_cost(api, store, new_host):
    async with store.checkout(new_host().options()) as options, ClaudeSDKClient(options) as client:
        first, second = await reply(client, "one"), await reply(client, "two")
    async with store.checkout(new_host().options(resume=first.session_id)) as options:
        third = await run_turn("three", options)
    assert api.sent_with("three") == dialogue("one", "two", "three")
    assert third.total_cost_usd == pytest.approx(first.total_cost_usd + second.total_cost_usd)


async def test_queries_in_one_block_go_on_from_each_other_and_none_runs_after(api, store, new_host):
    async with store.checkout(new_host().options()) as options:
        await run_turn("one", options)
        await run_turn("two", options)
    assert api.sent_with("two") == dialogue("one", "two")
    with pytest.raises(RuntimeError, match="checkout has ended"):
        await run_turn("three", options)


@pytest.mark.parametrize("fork", [False, True])
async def test_a_copy_of_the_options_follows_the_session(api, ask, store, new_host, fork):
    original = await ask("zero") if fork else None
    async with store.checkout(new_host().options(resume=original, fork_session=fork)) as options:
        changed = replace(options, max_turns=3, env={**options.env})
        await run_turn("one", changed)
        await run_turn("two", changed)
    assert api.sent_with("two") == dialogue(*["zero"] * fork, "one", "two")


async def test_no_copy_of_the_options_runs_after_the_block(store, new_host):
    async with store.checkout(new_host().options()) as options:
        copies = [replace(options, max_turns=3), copy(options)]
    for late in *copies, replace(options):
        with pytest.raises(RuntimeError, match="checkout has ended"):
            await run_turn("late", late)


async def test_a_turn_is_stored_or_refused_where_history_is_turned_off(store, new_host, key):
    off = {"CLAUDE_CODE_SKIP_PROMPT_HISTORY": "1"}
    given = (host := new_host()).options()
    given.env, given.setting_sources = given.env | off, ["user", "project"]
    (host.config / "settings.json").write_text(json.dumps({"env": off}))
    async with store.checkout(given) as options:
        session = (await run_turn("one", options)).session_id
    assert "one" in said(await store.load(key(session)))
    (host.cwd / ".claude").mkdir(exist_ok=True)
    (host.cwd / ".claude/settings.json").write_text(json.dumps({"env": off}))
    with pytest.raises(InvalidInputError, match=r"env of \.claude/settings\.json"):
        async with store.checkout(given):
            pass


async def test_a_double_send_loses_no_turn(api, ask):
    session = await ask("first")
    async with anyio.create_task_group() as group:
        for prompt in "left", "right":
            group.start_soon(lambda prompt=prompt: ask(prompt, resume=session))
    await ask("last", resume=session)
    asked = [text for role, text in api.sent_with("last") if role == "user"]
    assert sorted(asked) == ["first", "last", "left", "right"]


async def test_a_fork_has_its_own_copy_of_the_files(api, ask, store, key):
    original = await ask(LARGE, **WITH_TOOLS)
    remember = tool_call("Write", file_path=told(api, MEMORY) + "MEMORY.md", content="- Thursday")
    await ask(remember, resume=original, **WITH_TOOLS)
    fork = await ask("forked", resume=original, fork_session=True, **WITH_TOOLS)
    await store.delete(key(original))
    await ask("later", resume=fork, **WITH_TOOLS)
    command = f"tail -1 {told(api, OUTPUT)}; cat {told(api, MEMORY)}MEMORY.md"
    await ask(tool_call("Bash", command=command), resume=fork, **WITH_TOOLS)
    assert json.loads(last_result(api)) == "30000\n- Thursday"


@pytest.mark.parametrize("origin", ["laptop", "other folder"])
async def test_a_session_that_ran_elsewhere_is_told_its_new_paths(
    api, ask, store, new_host, tmp_path, checkouts, origin
):
    host = new_host()
    if origin == "laptop":
        session = await host.ask(LARGE, **WITH_TOOLS)
        await archive.import_paths(store, [host.config])
    else:
        async with store.checkout(host.options(**WITH_TOOLS), checkout_dir=tmp_path) as options:
            session = (await run_turn(LARGE, options)).session_id
    host.wipe()
    await ask("moved", resume=session, **WITH_TOOLS)
    read = tool_call("Read", file_path=told(api, OUTPUT), offset=29999)
    await ask(read, resume=session, **WITH_TOOLS)
    assert "30000" in last_result(api)
    assert {Path(it).parents[3] for it in re.findall(MEMORY, json.dumps(api.requests[-1]))} == {
        checkouts
    }


async def test_a_session_stays_under_one_key_in_a_git_worktree(api, ask, store, key, tmp_path):
    git = ["git", "-C", tmp_path / "work", "-c", "user.name=A", "-c", "user.email=a@example.com"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "First"], check=True)
    session = await ask(LARGE, **WITH_TOOLS)
    output = told(api, OUTPUT)
    await ask(tool_call("EnterWorktree", name="side"), resume=session, **WITH_TOOLS)
    await ask(tool_call("Bash", command=f"pwd; tail -1 {output}"), resume=session, **WITH_TOOLS)
    assert json.loads(last_result(api)).endswith("worktrees/side\n30000")
    assert [it.name for it in tmp_path.glob("store/sessions/*")] == [key(session)["project_key"]]

    inside = Host(api, tmp_path / "inside", tmp_path / "work/.claude/worktrees/side")
    await ask("in the worktree", inside, resume=session)
    output = told(api, OUTPUT)
    for fork in False, True:
        read = tool_call("Bash", command=f"tail -1 {output}")
        await ask(read, inside, continue_conversation=True, fork_session=fork, **WITH_TOOLS)
        assert Said("user", "in the worktree") in api.sent_with(read)
        assert fork or json.loads(last_result(api)) == "30000"


async def test_a_tenants_session_stays_its_own_in_a_git_worktree(api, store, new_host, tmp_path):
    async def ask(tenant, prompt, **options):
        async with store.tenant(tenant).checkout(new_host().options(**options)) as options:
            return (await run_turn(prompt, options)).session_id

    git = ["git", "-C", tmp_path / "work", "-c", "user.name=A", "-c", "user.email=a@example.com"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "First"], check=True)
    session = await ask("ann", tool_call("EnterWorktree", name="side"), **WITH_TOOLS)
    await ask("ann", tool_call("Bash", command="pwd"), resume=session, **WITH_TOOLS)
    assert json.loads(last_result(api)).endswith("worktrees/side")
    with pytest.raises(SessionNotFoundError):
        await ask("bob", "mine", resume=session)
    assert [it.parent.name for it in tmp_path.glob("store/sessions/*/*")] == ["@tenant-ann"]


async def test_after_clear_both_sessions_are_stored(api, ask, store, new_host):
    async with store.checkout(new_host().options()) as options, ClaudeSDKClient(options) as client:
        before = (await reply(client, "before")).session_id
        await reply(client, "/clear")
        cleared = options.resume
        after = (await reply(client, "after")).session_id
    assert after == cleared != before
    for session, known, unknown in (before, "before", "after"), (after, "after", "before"):
        await ask("next", resume=session)
        assert Said("user", unknown) not in api.sent_with("next")
        assert Said("user", known) in api.sent_with("next")


async def test_memory_that_is_written_after_clear_is_only_the_new_sessions(api, store, new_host):
    async def remember(name):
        await reply(client, tool_call("Write", file_path=told(api, MEMORY) + name, content="-"))

    given = new_host().options(**WITH_TOOLS)
    async with store.checkout(given) as options, ClaudeSDKClient(options) as client:
        old = (await reply(client, "one")).session_id
        await remember("before.md")
        await reply(client, "/clear")
        new = (await reply(client, "two")).session_id
        await remember("after.md")
    for session, names in (old, {"before.md"}), (new, {"before.md", "after.md"}):
        async with store.checkout(replace(given, resume=session)) as options:
            stored = {it.name for it in Agent(options).path("@memory/").iterdir()}
        assert stored - {"MEMORY.md"} == names  # the CLI may write that index itself


async def test_a_warm_host_gives_nothing_of_another_session(api, ask, store, new_host, key):
    host = new_host()
    local = await host.ask("on this disk", **WITH_TOOLS)
    Path(told(api, MEMORY), "MEMORY.md").write_text("- Private to the user")
    first = await ask("first", host, **WITH_TOOLS)
    secret = tool_call("Write", file_path=told(api, MEMORY) + "MEMORY.md", content="- Private too")
    await ask(secret, host, resume=first, **WITH_TOOLS)

    api.requests.clear()
    await ask(
        tool_call(
            "Bash", command='grep -Rl -e "Private to[o ]" -e "this dis[k]" $CLAUDE_CONFIG_DIR'
        ),
        host,
        **WITH_TOOLS,
    )
    assert "/" not in last_result(api)
    assert "- Private" not in json.dumps(api.requests)
    await store.delete(key(first))
    for session in local, first:
        with pytest.raises(SessionNotFoundError):
            await ask("again", host, resume=session)


async def test_the_agent_has_the_users_login_settings_skills_and_agents(api, store, new_host):
    options = (host := new_host()).options(**WITH_TOOLS)
    options.setting_sources = ["user"]
    del options.env["ANTHROPIC_API_KEY"]
    login = {"accessToken": "not-a-token", "expiresAt": 2**42, "scopes": ["user:inference"]}
    for name, text in {
        ".credentials.json": json.dumps({"claudeAiOauth": login}),
        "settings.json": json.dumps({"env": {"SHADE": "teal", "CLAUDE_CONFIG_DIR": "/elsewhere"}}),
        "CLAUDE.md": "Answer in haiku.",
        "skills/knots/SKILL.md": "---\nname: knots\ndescription: Ties a bowline\n---\nLoop it.",
        "agents/cook.md": "---\nname: cook\ndescription: Bakes a flan\n---\nYou cook.",
    }.items():
        (host.config / name).parent.mkdir(parents=True, exist_ok=True)
        (host.config / name).write_text(text)
    before = sorted(host.config.rglob("*"))
    async with store.checkout(options) as options:
        await run_turn(tool_call("Bash", command="echo $SHADE"), options)
    assert "teal" in last_result(api)
    for text in "Answer in haiku.", "Ties a bowline", "Bakes a flan":
        assert text in json.dumps(api.requests[-1])
    assert sorted(host.config.rglob("*")) == before


async def test_returning_at_the_result_leaves_nothing(api, ask, store, new_host, checkouts):
    async with store.checkout(new_host().options()) as options:
        async for message in (messages := query(prompt="first", options=options)):
            if isinstance(message, ResultMessage):
                break
    assert list(checkouts.iterdir()) == []
    await finish(messages)
    assert list(checkouts.iterdir()) == []
    await ask("second", resume=message.session_id)
    assert api.sent_with("second") == dialogue("first", "second")


@either_loop
@pytest.mark.parametrize("ending", ["error", "cancellation"])
async def test_a_turn_that_is_cut_short_is_stored(ask, store, new_host, key, tmp_path, ending):
    session, started = await ask("first"), tmp_path / "started"
    slow = tool_call("Bash", command=f"touch {started}; tail -f /dev/null")
    with anyio.CancelScope() as scope, pytest.raises(ZeroDivisionError):
        async with store.checkout(new_host().options(resume=session, **WITH_TOOLS)) as options:
            await anext(messages := query(prompt=slow, options=options))
            while not started.exists():
                await anyio.sleep(0.05)
            if ending == "error":
                raise ZeroDivisionError
            scope.cancel()
            await anyio.sleep_forever()
    assert slow in said(await store.load(key(session)))
    await finish(messages)


async def test_what_a_killed_process_left_is_stored_by_the_next_checkout(
    api, ask, store, new_host, tmp_path, checkouts
):
    session, options = await ask("first"), new_host().options()
    program = """
import asyncio, os, sys
from claude_agent_sdk import ClaudeAgentOptions, query
from fsstore import FsSessionStore

async def main(url, session, prompt):
    options = ClaudeAgentOptions(resume=session, allowed_tools=["Bash"], setting_sources=[])
    async with FsSessionStore(url).checkout(options) as options:
        async for _ in query(prompt=prompt.replace("PID", str(os.getpid())), options=options):
            pass

asyncio.run(main(*sys.argv[1:]))
"""
    fatal = tool_call("Bash", command="kill -9 PID; tail -f /dev/null")
    env = os.environ | options.env | {"PYTHONPATH": str(Path(__file__).parents[2])}
    command = [sys.executable, "-c", program, store.url, session, fatal]
    ran = await anyio.to_thread.run_sync(lambda: subprocess.run(command, env=env, cwd=options.cwd))
    assert ran.returncode == -9
    assert len(list(checkouts.iterdir())) == 1

    async with store.checkout(new_host().options(resume=session), wait=0) as options:
        await run_turn("next", options)
    assert any("kill -9" in text for _, text in api.sent_with("next"))


@pytest.mark.parametrize("folder", ["plain", "odd (a, b) [c]"])
async def test_a_prompt_cannot_mention_another_sessions_files(api, new_host, tmp_path, folder):
    store, under = FsSessionStore(tmp_path / folder / "store"), tmp_path / folder
    host = new_host()
    async with store.checkout(host.options(tools=[]), checkout_dir=under) as theirs:
        await run_turn("The secret is 4711.", theirs)
        (own := tmp_path / "own.txt").write_text("Its own is 0815.")
        paths = [own, *under.glob("fsstore-*/*/projects/*/*.jsonl"), *under.rglob("*00.jsonl")]
        assert len(paths) >= 3
        async with store.checkout(host.options(tools=[]), checkout_dir=under) as ours:
            await run_turn(" ".join(f'@"{path}"' for path in paths), ours)
    sent = json.dumps(api.requests[-1])
    assert ("Its own is 0815." in sent, "The secret is" in sent) == (True, False)


@pytest.mark.parametrize("error", [SessionBusyError, SessionNotFoundError])
async def test_a_client_whose_session_is_lost_takes_no_more_turns(
    bucket, new_host, key, tmp_path, error
):
    host = new_host()
    with pytest.raises(error, match=r"taken over|was deleted"):
        async with (
            bucket.store().checkout(host.options(**WITH_TOOLS)) as options,
            ClaudeSDKClient(options) as client,
        ):
            session = (await reply(client, "one")).session_id
            if error is SessionBusyError:
                # As if it had lapsed. Were the clock put forward first, its holder would renew it.
                bucket.delete(*bucket.names(".lease"))
                async with bucket.store().checkout(host.options(resume=session), wait=0):
                    bucket.ahead += LEASE_TERM
            else:
                await bucket.store().delete(key(session))
            await reply(client, "in which it learns of that")
            await reply(client, tool_call("Bash", command="sleep 2; touch acted"))
    assert not (tmp_path / "work" / "acted").exists()


async def test_a_delete_stops_a_tool_that_is_running(bucket, new_host, key, tmp_path, monkeypatch):
    async def delete_once_it_runs(session):
        while not (pid.exists() and pid.read_text()):
            await anyio.sleep(0.05)
        await bucket.store().delete(key(session))

    monkeypatch.setattr(lease, "LEASE_RENEWAL", 1)
    pid, acted = tmp_path / "pid", tmp_path / "acted"
    slow = tool_call("Bash", command=f"echo $$ > {pid}; sleep 30; touch {acted}")
    async with anyio.create_task_group() as group:
        with pytest.raises(SessionNotFoundError, match="was deleted"):
            async with bucket.store().checkout(new_host().options(**WITH_TOOLS)) as options:
                group.start_soon(delete_once_it_runs, options.session_id)
                await run_turn(slow, options)
    command = Path(f"/proc/{pid.read_text().strip()}/cmdline")
    assert not (acted.exists() or (command.exists() and command.read_bytes()))
