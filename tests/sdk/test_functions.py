"""Every function of both SDKs that takes a store."""

import json
import uuid

import claude_agent_sdk
import pytest
import qoder_agent_sdk

pytestmark = pytest.mark.parametrize(
    "sdk", [claude_agent_sdk, qoder_agent_sdk], ids=["claude", "qoder"]
)

SESSION = str(uuid.UUID(int=1))
COVERED = {
    "import_session_to_store",
    "list_sessions_from_store",
    "get_session_info_from_store",
    "get_session_messages_from_store",
    "list_subagents_from_store",
    "get_subagent_messages_from_store",
    "rename_session_via_store",
    "tag_session_via_store",
    "fork_session_via_store",
    "delete_session_via_store",
}


def write_transcript(path, texts, **fields):
    lines, parent = [], None
    for number, text in enumerate(texts):
        role = ("user", "assistant")[number % 2]
        entry = {
            "type": role,
            "uuid": str(uuid.uuid4()),
            "parentUuid": parent,
            "sessionId": SESSION,
            "timestamp": f"2025-01-01T00:00:0{number}.000Z",
            "message": {"role": role, "content": text},
        }
        lines.append(json.dumps(entry | fields) + "\n")
        parent = entry["uuid"]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(lines))


@pytest.fixture
def work(sdk, tmp_path, monkeypatch):
    """A working directory with one local session, which has a subagent."""
    work = tmp_path / "work"
    work.mkdir()
    for variable in "CLAUDE_CONFIG_DIR", "QODER_CONFIG_DIR":
        monkeypatch.setenv(variable, str(tmp_path / "config"))
    project = tmp_path / "config" / "projects" / sdk.project_key_for_directory(work)
    write_transcript(project / f"{SESSION}.jsonl", ["one", "two", "three", "four"])
    agent = project / SESSION / "subagents" / "agent-helper.jsonl"
    write_transcript(agent, ["task", "result"], isSidechain=True)
    agent.with_suffix(".meta.json").write_text('{"toolUseId": "toolu_1"}')
    return str(work)


def texts(messages):
    return [message.message["content"] for message in messages]


def test_the_sdk_has_no_function_that_is_not_tried_here(sdk):
    assert {name for name in sdk.__all__ if name.endswith("_store")} == COVERED


async def test_a_session_is_imported_read_labelled_forked_and_deleted(sdk, work, new_store):
    writer, reader = new_store(), new_store()

    async def listed():
        sessions = await sdk.list_sessions_from_store(reader, work)
        return [(found.session_id, found.summary, found.tag) for found in sessions]

    await sdk.import_session_to_store(SESSION, writer, directory=work, batch_size=3)
    assert await listed() == [(SESSION, "one", None)]
    assert await sdk.list_subagents_from_store(reader, SESSION, work) == ["helper"]
    by_agent = await sdk.get_subagent_messages_from_store(reader, SESSION, "helper", work)
    assert texts(by_agent) == ["task", "result"]
    assert by_agent[0].parent_tool_use_id == "toolu_1"

    await sdk.rename_session_via_store(writer, SESSION, "Renamed", work)
    await sdk.tag_session_via_store(writer, SESSION, "kept", work)
    await sdk.import_session_to_store(SESSION, writer, directory=work)
    info = await sdk.get_session_info_from_store(reader, SESSION, work)
    assert (info.custom_title, info.tag, info.first_prompt) == ("Renamed", "kept", "one")
    messages = await sdk.get_session_messages_from_store(reader, SESSION, work)
    assert texts(messages) == ["one", "two", "three", "four"]

    fork = await sdk.fork_session_via_store(writer, SESSION, work, messages[1].uuid, "Fork")
    assert await listed() == [(fork.session_id, "Fork", None), (SESSION, "Renamed", "kept")]

    await sdk.delete_session_via_store(writer, SESSION, work)
    assert await listed() == [(fork.session_id, "Fork", None)]
    assert await sdk.get_session_info_from_store(reader, SESSION, work) is None
    assert await sdk.list_subagents_from_store(reader, SESSION, work) == []
    forked = await sdk.get_session_messages_from_store(reader, fork.session_id, work)
    assert texts(forked) == ["one", "two"]
