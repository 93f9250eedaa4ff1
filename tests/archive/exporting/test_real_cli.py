"""Exports, judged by what the real CLI then sends to the model."""

import json
import re

import anyio
import pytest

from examples.scripted_api import Host, run_turn
from fsstore.archive import export_sessions, import_paths, verify
from tests.checkout.helpers import WITH_TOOLS, told
from tests.sdk.helpers import CLAUDE, dialogue, tool_call

pytestmark = pytest.mark.needs(CLAUDE)


def host(api, folder, work="work"):
    (folder / work).mkdir(parents=True)
    return Host(api, folder / "home", folder / work)


async def use(api, machine, tool, arguments, **options):
    """Run a turn that calls a tool. Returns the session, and what the tool answered."""
    session = await machine.ask(tool_call(tool, **arguments), allowed_tools=[tool], **options)
    blocks = (it["content"] for it in api.requests[-1]["messages"])
    results = [it for own in blocks if isinstance(own, list) for it in own if "tool_use_id" in it]
    return session, json.dumps(results[-1]["content"])


async def test_a_machine_takes_up_the_turns_that_another_has_mirrored(api, store, tmp_path):
    first = host(api, tmp_path)
    second = Host(api, tmp_path / "second", first.cwd)
    session = await first.ask("one", session_store=store)
    assert (await export_sessions(store, first.config)).notices == []
    await second.ask("two", session_store=store, resume=session)
    report = await export_sessions(store, first.config)
    assert (report.written, report.notices) == (1, [])
    await first.ask("three", resume=session)
    assert api.sent_with("three") == dialogue("one", "two", "three")
    assert (await import_paths(store, [first.config])).imported == 1
    assert [it for it in (await verify(store)).flaws if it.status != "lagging"] == []


async def test_a_session_moves_to_a_new_laptop_and_back(api, store, tmp_path, monkeypatch):
    monkeypatch.setenv("CLAUDE_CODE_ENABLE_TASKS", "1")
    monkeypatch.setenv("ENABLE_TOOL_SEARCH", "false")
    old, new = host(api, tmp_path / "old"), host(api, tmp_path / "new", "my app")
    session, _ = await use(api, old, "Bash", {"command": "seq 1 30000"})
    await use(api, old, "TaskCreate", {"subject": "Paint it", "description": "Red"}, resume=session)
    await old.ask("plan", resume=session, permission_mode="plan")
    transcript = next(old.config.glob("projects/*/*.jsonl"))
    plan = old.config / "plans" / re.findall(r"/plans/([\w-]+\.md)", transcript.read_text())[0]
    plan.parent.mkdir(exist_ok=True)
    plan.write_text("First the ceiling.")
    await import_paths(store, [old.config])
    away = old.home.rename(tmp_path / "away")

    report = await export_sessions(store, new.config, [session], to_project=new.cwd)
    assert (report.notices, report.resumable) == (
        [],
        [(session, str(new.cwd), "", str(new.config))],
    )
    assert await new.ask("moved", continue_conversation=True, permission_mode="plan") == session
    sent = json.dumps(api.requests[-1]["messages"])
    assert str(old.config) not in sent
    assert (new.config / "plans" / plan.name).read_text() == "First the ceiling."
    assert str(new.config / "plans" / plan.name) in sent
    read = {"file_path": re.findall(r"saved to: (.*?\.txt)", sent)[0], "offset": 29999}
    assert "30000" in (await use(api, new, "Read", read, resume=session))[1]
    assert "Paint it" in (await use(api, new, "TaskList", {}, resume=session))[1]

    assert (await import_paths(store, [new.config])).imported == 1
    away.rename(old.home)
    before = transcript.read_bytes()
    back = await export_sessions(store, old.config, [session], project=new.cwd, to_project=old.cwd)
    assert (back.notices, transcript.read_bytes().startswith(before)) == ([], True)
    assert await old.ask("back", continue_conversation=True) == session
    assert dialogue("moved", "back") == [
        it for it in api.sent_with("back") if it.text.endswith(("moved", "back"))
    ]
    assert str(new.config) not in json.dumps(api.requests[-1]["messages"])
    assert (await import_paths(store, [old.config])).notices == []
    assert [it for it in (await verify(store)).flaws if it.status != "lagging"] == []


async def test_a_session_moves_to_a_long_path_with_an_emoji(api, store, tmp_path):
    old, new = host(api, tmp_path / "old"), host(api, tmp_path / "new", "🎨 é" + "x" * 200)
    session = await old.ask("one", session_store=store)
    await export_sessions(store, new.config, [session], to_project=new.cwd)
    assert await new.ask("two", continue_conversation=True) == session
    assert api.sent_with("two") == dialogue("one", "two")
    assert len(list(new.config.glob("projects/*"))) == 1


async def test_a_session_leaves_its_checkout_for_a_laptop_and_goes_back(api, store, tmp_path):
    server, memory = host(api, tmp_path), r"(/[^\s\"`]+/@?memory/)"
    laptop = Host(api, tmp_path / "laptop", server.cwd)
    async with store.checkout(server.options(**WITH_TOOLS)) as options:
        session = (await run_turn(tool_call("Bash", command="seq 1 30000"), options)).session_id
    folder = options.env["CLAUDE_CONFIG_DIR"]

    assert (await export_sessions(store, laptop.config)).notices == []
    await laptop.ask("here", resume=session, **WITH_TOOLS)
    assert folder not in json.dumps(api.requests[-1])
    read = {"file_path": told(api, r"saved to: (\S+\.txt)"), "offset": 29999}
    assert "30000" in (await use(api, laptop, "Read", read, resume=session))[1]
    note = anyio.Path(told(api, memory), "note.md")
    await note.parent.mkdir()
    await note.write_text("Red")

    assert (await import_paths(store, [laptop.config])).notices == []
    assert [it for it in (await verify(store)).flaws if it.status != "lagging"] == []
    async with store.checkout(server.options(resume=session, **WITH_TOOLS)) as options:
        await run_turn("back", options)
        (path,) = set(re.findall(memory, json.dumps(api.requests[-1]["system"])))
        assert path.startswith(folder)
        assert await anyio.Path(path, "note.md").read_text() == "Red"
