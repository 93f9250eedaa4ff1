"""Reading what the scripted model was sent, and an agent that needs no CLI."""

import json
import re
import uuid
from contextlib import asynccontextmanager
from pathlib import Path

from claude_agent_sdk import ClaudeAgentOptions

from fsstore.archive.layout import place
from fsstore.formats.names import Key

WITH_TOOLS = {
    "system_prompt": {"type": "preset", "preset": "claude_code"},
    "allowed_tools": [
        "Agent",
        "Bash",
        "EnterWorktree",
        "Read",
        "SendMessage",
        "TaskCreate",
        "Write",
    ],
}

SESSION = "3f2a91c4-0000-4000-8000-000000000001"
KEY = {"project_key": "-work", "session_id": SESSION}


def with_tasks(options):
    options.env |= {"CLAUDE_CODE_ENABLE_TASKS": "1", "ENABLE_TOOL_SEARCH": "false"}
    return options


def told(api, pattern):
    """The last match in the newest request that has one."""
    texts = (json.dumps(request).replace("\\n", "\n") for request in reversed(api.requests))
    return next(found for text in texts if (found := re.findall(pattern, text)))[-1]


def last_result(api):
    """Of the newest tool call."""
    contents = (it["content"] for it in api.requests[-1]["messages"] if it["role"] == "user")
    blocks = [block for content in contents if isinstance(content, list) for block in content]
    return json.dumps([it["content"] for it in blocks if it["type"] == "tool_result"][-1])


def options_for(**options):
    return ClaudeAgentOptions(cwd="/work", **{"env": {"HOME": "/nonexistent"}, **options})


class Agent:
    """Does to a checkout's folder and store what the CLI and the SDK do."""

    def __init__(self, options):
        self.options = options
        self.session = options.session_id or options.resume
        self.config = Path(options.env["CLAUDE_CONFIG_DIR"])

    def path(self, name=""):
        return self.config / place(Key("session", self.session), name, private=True)

    def entries(self, name=""):
        return list(map(json.loads, self.path(name).read_bytes().splitlines()))

    def write(self, name, data, mode="wb"):
        self.path(name).parent.mkdir(parents=True, exist_ok=True)
        with self.path(name).open(mode) as file:
            file.write(data.encode() if isinstance(data, str) else data)

    def note(self, *entries, subpath=None):
        """Entries that reach the file, and not the mirror."""
        lines = "".join(json.dumps(entry) + "\n" for entry in entries)
        self.write(f"{subpath}.jsonl" if subpath else "", lines, "ab")

    async def say(self, text, subpath=None):
        await self.mirror(message(text), subpath=subpath)

    async def mirror(self, *entries, subpath=None):
        self.note(*entries, subpath=subpath)
        key = {"project_key": "session", "session_id": self.session, "subpath": subpath}
        await self.options.session_store.append(key, list(entries))


def message(text):
    return {"type": "user", "uuid": str(uuid.uuid4()), "message": {"content": text}}


def said(entries):
    return [entry["message"]["content"] for entry in entries or () if "message" in entry]


@asynccontextmanager
async def begun(store, **options):
    async with store.checkout(options_for(session_id=SESSION, **options)) as options:
        yield Agent(options)


@asynccontextmanager
async def resumed(store, session=SESSION, wait=0, **options):
    async with store.checkout(options_for(resume=session, **options), wait) as options:
        yield Agent(options)
