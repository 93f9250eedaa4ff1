"""Transcripts, and a config folder as the agent leaves one."""

import json
import os
from datetime import UTC, datetime
from pathlib import Path

PROJECT = "-srv-app"
SESSION = "11111111-1111-4111-8111-111111111111"
KEY = {"project_key": PROJECT, "session_id": SESSION}
START = datetime(2025, 3, 1, tzinfo=UTC).timestamp()


def message(number, text=None, **fields):
    role = "user" if number % 2 else "assistant"
    return {
        "type": role,
        "uuid": f"u{number}",
        "parentUuid": f"u{number - 1}" if number > 1 else None,
        "timestamp": datetime.fromtimestamp(START + number, UTC).isoformat(),
        "cwd": "/srv/app",
        "message": {"role": role, "content": text or f"message {number}"},
        **fields,
    }


def messages(first, last):
    return [message(number) for number in range(first, last + 1)]


def line(entry):
    return json.dumps(entry, separators=(",", ":")).encode() + b"\n"


def lines(entries):
    return b"".join(map(line, entries))


def write(config, content, name=f"{SESSION}.jsonl", *, project=PROJECT, mtime=None):
    """Put bytes or entries in a project's folder."""
    path = Path(config, "projects", project, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else lines(content))
    if mtime:
        os.utime(path, (mtime, mtime))
    return path


def write_whole_session(config):
    """A session with every kind of file."""
    write(config, messages(1, 4))
    write(config, messages(11, 12), f"{SESSION}/subagents/agent-a1.jsonl")
    write(config, b'{"agentType":"Explore"}', f"{SESSION}/subagents/agent-a1.meta.json")
    write(config, messages(21, 21), f"{SESSION}/subagents/workflows/run/agent-b2.jsonl")
    write(config, "größe\r\n".encode(), f"{SESSION}/tool-results/text.txt")
    write(config, bytes(range(256)), f"{SESSION}/tool-results/image.png")
    write(config, b"", f"{SESSION}/tool-results/empty.txt")


def tree(folder):
    """Every file's bytes, by relative path."""
    paths = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def kinds(report):
    return [notice.kind for notice in report.notices]
