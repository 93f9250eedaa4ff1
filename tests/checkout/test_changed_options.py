"""Whatever a caller does to the yielded options, the CLI stays in its folder or does not run."""

import json
from dataclasses import replace

import pytest
from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient, InMemorySessionStore

from examples.scripted_api import run_turn
from fsstore import ConfigurationError, InvalidInputError
from tests.checkout.helpers import options_for, said
from tests.checkout.test_real_cli import key, reply, store  # noqa: F401 (fixtures)

# ruff: noqa: F811


def replaced(options, **changes):
    return replace(options, **changes)


def assigned(options, **changes):
    for name, value in changes.items():
        setattr(options, name, value)
    return options


def mutated(options, **changes):
    for name, value in changes.items():
        (held := getattr(options, name)).clear()
        held.update(value) if name == "env" else held.extend(value)
    return options


@pytest.mark.parametrize("change", [replaced, assigned, mutated])
async def test_the_folder_and_its_rules_outlast_a_change(bucket, change):
    env = {"USER_ID": "ann", "CLAUDE_CONFIG_DIR": "/host"}
    async with bucket.store().checkout(options_for()) as options:
        own = {name: it for name, it in options.env.items() if name.startswith(("CLAUDE", "XDG"))}
        rules = list(options.disallowed_tools)
        changed = change(options, env=env, disallowed_tools=["Bash"])
        assert changed.env == {"USER_ID": "ann", **own}
        assert changed.disallowed_tools == ["Bash", *rules]
    assert env == {"USER_ID": "ann", "CLAUDE_CONFIG_DIR": "/host"}  # it may serve other tenants


async def test_another_stderr_still_tells_of_a_full_disk(bucket):
    heard, line = [], "could not save all of this session's transcript (ENOSPC)"
    with pytest.raises(ConfigurationError, match="ENOSPC"):
        async with bucket.store().checkout(options_for()) as options:
            replace(options, stderr=heard.append).stderr(line)
    assert heard == [line]


async def test_a_turn_with_another_env_leaves_nothing_on_the_host(store, new_host, key):
    given = (host := new_host()).options()
    async with store.checkout(given) as options:
        result = await run_turn("private", replace(options, env=given.env | {"USER_ID": "ann"}))
    assert list(host.config.rglob("*.jsonl")) == []
    assert "private" in said(await store.load(key(result.session_id)))


@pytest.mark.parametrize(
    "changes",
    [{"disallowed_tools": []}, {"extra_args": {"disallowedTools": "Bash"}}, {"settings": "{}"}],
    ids=str,
)
async def test_other_rules_open_no_other_checkout(api, store, new_host, checkouts, changes):
    async with store.checkout(new_host().options(tools=[])) as theirs:
        await run_turn("The secret is 4711.", theirs)
        (path,) = checkouts.glob("*/projects/*/*.jsonl")
        async with store.checkout(new_host().options(tools=[])) as ours:
            await run_turn(f'@"{path}"', replace(ours, **changes))
    assert "The secret is" not in json.dumps(api.requests[-1])


@pytest.mark.parametrize(
    "changes",
    [
        {"session_store": None},
        {"session_store": InMemorySessionStore()},
        {"settings": '{"env": {"CLAUDE_CONFIG_DIR": "/host"}}'},
        {"settings": '{"env": {"CLAUDE_CONFIG_DIR": ""}}'},
        {"extra_args": {"settings": '{"env": {"CLAUDE_CODE_PROJECT_DIR_NAME": "other"}}'}},
        {"extra_args": {"no-session-persistence": None}},
    ],
    ids=lambda it: next(iter(it)),
)
async def test_what_cannot_be_put_right_is_refused_before_a_cli_starts(
    api, store, new_host, changes
):
    async with store.checkout(new_host().options()) as options:
        with pytest.raises(InvalidInputError):
            await run_turn("private", replace(options, **changes))
        with pytest.raises(InvalidInputError):
            async with ClaudeSDKClient(assigned(options, **changes)):
                pass
    assert api.requests == []


async def test_no_new_session_begins_in_the_folder_after_the_block(store, new_host):
    async with store.checkout(new_host().options()) as options:
        pass
    with pytest.raises(RuntimeError, match="checkout has ended"):
        await run_turn("late", replace(options, resume=None))


@pytest.mark.parametrize("has_id", [False, True])
async def test_a_cli_outside_the_folder_is_stopped_and_leaving_raises(
    api, store, new_host, key, has_id
):
    given = new_host().options()
    with pytest.raises(InvalidInputError, match="outside the checkout's folder"):
        async with store.checkout(given) as options:
            own = {"session_store": options.session_store}
            own |= {"session_id": options.session_id} if has_id else {}
            async with ClaudeSDKClient(ClaudeAgentOptions(**vars(given) | own)) as client:
                await reply(client, "one")
                await reply(client, "two")
    assert len(api.requests) == 1
    assert await store.list_sessions(key("")["project_key"]) == []
