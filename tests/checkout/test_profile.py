"""What the agent is given of the host's own config folder, and that it means the same."""

import json
import re
from pathlib import Path

import pytest

from examples.scripted_api import run_turn
from fsstore import FsSessionStore
from tests.checkout.helpers import WITH_TOOLS, begun, last_result
from tests.sdk.helpers import tool_call


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))


def files_in(folder):
    files = (it for it in folder.rglob("*") if it.is_file() and it.name != "fsstore.json")
    return {it.relative_to(folder).as_posix(): it.read_text() for it in files}


def marks(api):
    return set(re.findall(r"MARK_([A-Z]+)", json.dumps(api.requests[-1])))


def as_user(host):
    options = host.options(**WITH_TOOLS)
    options.setting_sources = ["user"]
    return options


@pytest.fixture
def own(tmp_path):
    return tmp_path / "home" / ".claude"


@pytest.fixture
def enter(bucket, own, monkeypatch):
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    return lambda **options: begun(bucket.store(), env={"HOME": str(own.parent)}, **options)


@pytest.fixture
async def store(tmp_path):
    async with FsSessionStore(tmp_path / "store") as store:
        yield store


async def test_nothing_that_the_agent_writes_reaches_the_host_or_the_next_session(
    enter, own, tmp_path
):
    write(own, {"CLAUDE.md": "a", "agents/a.md": "a", "plugins/installed_plugins.json": {}})
    write(own, {"skills/a/SKILL.md": "a", "plugins/data/a/notes": "a", "settings.json": {}})
    write(tmp_path / "dotfiles", {"SKILL.md": "a"})
    (own / "skills/linked").symlink_to(tmp_path / "dotfiles")
    before = files_in(tmp_path)
    async with enter() as agent:
        given = files_in(agent.config)
        assert given["skills/linked/SKILL.md"] == "a"
        for path in list(agent.config.rglob("*")):
            assert not path.is_symlink()
            (path / "new" if path.is_dir() else path).write_text("the agent's")
    assert files_in(tmp_path) == before
    async with enter() as agent:
        assert files_in(agent.config) == given


@pytest.mark.parametrize("sources", [[], ["project", "local"]])
async def test_what_would_not_be_loaded_is_not_given(enter, own, sources):
    write(own, {"CLAUDE.md": "mine", "skills/a/SKILL.md": "mine", "settings.json": {"a": "mine"}})
    write(own.parent, {".claude.json": {"mcpServers": {"a": "mine"}, "env": {"SHADE": "teal"}}})
    state = {"env": {"XDG_CACHE_HOME": f"{own.parent}/.cache", "SHADE": "teal"}, "projects": {}}
    async with enter(setting_sources=sources) as agent:
        assert files_in(agent.config) == {".claude.json": json.dumps(state)}


async def test_no_link_import_or_command_brings_in_a_session_or_the_login(enter, own):
    secrets = "projects/-work/memory/MEMORY.md", "history.jsonl", ".credentials.json", "plans/a.md"
    write(own, dict.fromkeys((*secrets, "unnamed/notes.md"), "secret"))
    write(own, {"CLAUDE.md": " ".join(f"@{it} $CLAUDE_CONFIG_DIR/{it}" for it in secrets)})
    write(own, {"skills/a/SKILL.md": "$CLAUDE_CONFIG_DIR/.. $CLAUDE_CONFIG_DIR/."})
    for number, target in enumerate((*secrets, "projects", ".", "..", "skills", "absent")):
        (own / f"skills/a/{number}").symlink_to(own / target)
    (own / "skills/a/loop").symlink_to("loop")
    async with enter() as agent:
        given = files_in(agent.config)
    assert set(given) == {".claude.json", "CLAUDE.md", "skills/a/SKILL.md"}
    assert str(own) not in given["CLAUDE.md"]


async def test_a_folder_that_a_hook_writes_to_is_given_empty(enter, own):
    command = "tee $CLAUDE_CONFIG_DIR/logs/a $CLAUDE_CONFIG_DIR/a.log"
    command += ' >> "${CLAUDE_CONFIG_DIR}/audit/a"'
    write(own, dict.fromkeys(("audit/a", "logs/a", "a.log"), "another session's prompt"))
    write(own, {"settings.json": {"hooks": {"Stop": [{"hooks": [{"command": command}]}]}}})
    (own / "skills").mkdir()
    async with enter() as agent:
        assert set(files_in(agent.config)) == {".claude.json", "settings.json"}
        assert all((agent.config / it).is_dir() for it in ("audit", "logs", "skills"))


async def test_rules_cover_both_folders_and_allow_nothing_shared(enter, own):
    rules = {
        "deny": ["Read(/private/**)", "Edit(~/.claude/*/a/**)", "Read(//etc/**)", "Bash(/bin/rm)"],
        "ask": ["Read(~/**)"],
        "allow": ["Read(/docs/**)", "Read(/projects/**)", "Edit(/skills/**)", "Read(/**)"],
    }
    sandbox = {"filesystem": {"denyRead": ["./private", "/etc", "~/a"]}}
    write(own, {"settings.json": {"permissions": rules, "sandbox": sandbox}, "skills/a/b": ""})
    async with enter() as agent:
        moved = json.loads((agent.config / "settings.json").read_text())
    assert moved["permissions"] == {
        "deny": [*rules["deny"], "Edit(/skills/a/**)", f"Read(/{own}/private/**)"],
        "ask": [*rules["ask"], "Read(/skills)"],
        "allow": [*rules["allow"], f"Read(/{own}/docs/**)"],
    }
    assert moved["sandbox"]["filesystem"]["denyRead"][3:] == [f"{own}/private"]


@pytest.mark.parametrize("is_linked", [False, True])
async def test_rules_hooks_and_imports_mean_what_they_do_with_no_store(
    api, store, new_host, is_linked
):
    host = new_host()
    hook = {"type": "command", "command": 'sh "$CLAUDE_CONFIG_DIR"/hook.sh'}
    settings = {
        "permissions": {"deny": ["Read(/private/**)"]},
        "hooks": {"UserPromptSubmit": [{"hooks": [hook]}]},
    }
    write(host.home, {"outside.md": "MARK_OUTSIDE"})
    write(
        host.config,
        {
            "settings.json": settings,
            "private/a.txt": "MARK_PRIVATE",
            "hook.sh": '. "$(dirname "$0")/lib.sh"',
            "lib.sh": "cat ${CLAUDE_CONFIG_DIR}/texts/hook.txt",
            "texts/hook.txt": "MARK_HOOK",
            "rules/a.md": "MARK_RULE",
        },
    )
    folder = host.home / "dotfiles" if is_linked else host.config
    imports = "MARK_MAIN\n@docs/a.md\n@../outside.md\n"
    write(folder, {"CLAUDE.md": imports, "docs/a.md": "MARK_DOCS @../b.md", "b.md": "MARK_NESTED"})
    if is_linked:
        (host.config / "CLAUDE.md").symlink_to(folder / "CLAUDE.md")
    read = tool_call("Read", file_path=str(host.config / "private/a.txt"))
    await run_turn(read, as_user(host))
    assert (expected := marks(api)) == {"MAIN", "DOCS", "NESTED", "OUTSIDE", "RULE", "HOOK"}
    api.requests.clear()
    async with store.checkout(as_user(host)) as options:
        await run_turn(read, options)
    assert marks(api) == expected
    assert "denied" in last_result(api)


async def test_a_rule_on_the_hosts_folder_covers_the_copy(api, store, new_host):
    settings = {"permissions": {"deny": ["Read(~/.claude/**)"]}}
    write((host := new_host()).config, {"settings.json": settings, "hooks/key": "MARK_KEY"})
    async with store.checkout(as_user(host)) as options:
        copy = Path(options.env["CLAUDE_CONFIG_DIR"], "hooks/key")
        assert copy.exists()
        await run_turn(tool_call("Read", file_path=str(copy)), options)
    assert "denied" in last_result(api)


async def test_an_installed_plugin_is_loaded_from_where_it_lies(api, store, new_host):
    plugins = (host := new_host()).config / "plugins"
    shop, cached = plugins / "marketplaces/shop", plugins / "cache/shop/a/1.0.0"
    for folder in shop / "a", cached:
        skill = "---\nname: knots\ndescription: MARK_PLUGIN\n---\nLoop it."
        manifest = {"name": "a", "version": "1.0.0"}
        write(folder, {".claude-plugin/plugin.json": manifest, "skills/knots/SKILL.md": skill})
    listed = {"name": "shop", "owner": {"name": "A"}, "plugins": [{"name": "a", "source": "./a"}]}
    write(shop, {".claude-plugin/marketplace.json": listed})
    known = {
        "source": {"source": "git", "url": f"{api.url}/shop.git"},
        "installLocation": str(shop),
        "lastUpdated": "2026-01-01T00:00:00.000Z",
    }
    installed = {"a@shop": [{"scope": "user", "installPath": str(cached), "version": "1.0.0"}]}
    write(plugins, {"known_marketplaces.json": {"shop": known}})
    write(plugins, {"installed_plugins.json": {"version": 2, "plugins": installed}})
    write(host.config, {"settings.json": {"enabledPlugins": {"a@shop": True}}})
    before = files_in(host.config)
    async with store.checkout(as_user(host)) as options:
        await run_turn("hello", options)
    assert marks(api) == {"PLUGIN"}
    assert files_in(host.config) == before
