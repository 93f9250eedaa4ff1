"""The walk-throughs of docs/retention.md and the first pages, run as they stand."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from fsstore import FsSessionStore
from tests.archive.agent_files import KEY, SESSION, message, tree, write

DOCS = Path(__file__).parents[1] / "docs"
SECRET = "sk-live-4711"


@pytest.fixture
def walk(tmp_path):
    """Runs a section's commands. Each must exit with 0, or with the code that its comment names."""
    write(
        tmp_path / "claude",
        [message(1, f"Deploy with {SECRET}"), message(2, "Acme rounding is done")],
    )
    (tmp_path / "leaked.txt").write_text(f"{SECRET}\n")
    env = os.environ | {"FSSTORE_URL": str(tmp_path / "store"), "ID": SESSION}
    env |= {"CLAUDE_CONFIG_DIR": str(tmp_path / "claude"), "PYTHONPATH": str(DOCS.parent)}
    env |= {"HOME": str(tmp_path / "home"), "SUMMARIES": str(tmp_path / "work")}

    def run(line):
        command = "sh", "-c", f'fsstore() {{ "$0" -m fsstore "$@"; }}; {line}', sys.executable
        ran = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)
        assert ran.returncode == int([*re.findall(r"# exits with (\d)", line), 0][0]), ran.stderr
        return ran.stdout + ran.stderr

    def walk(heading=None, page="retention.md"):
        section = (DOCS / page).read_text()
        if heading:
            run("fsstore import --tenant ann")
            section = section.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
        lines = "".join(re.findall(r"```sh\n(.*?)```", section, re.DOTALL)).splitlines()
        assert len(lines) > 3
        return "".join(map(run, lines))

    return walk


async def stored(tmp_path):
    async with FsSessionStore(tmp_path / "store") as store:
        return await store.tenant("ann").load(KEY)


def test_never_losing_a_session(walk, tmp_path):
    assert "Acme rounding" in walk(page="personal.md")
    assert tree(tmp_path / "home" / ".claude") == tree(tmp_path / "claude")


def test_keeping_an_archive(walk, tmp_path):
    assert "Acme rounding" in walk(page="archive.md")
    assert tree(tmp_path / "work" / "summaries")
    assert not (tmp_path / "store" / "summaries").exists()


async def test_a_legal_hold(walk, tmp_path):
    assert "is under the hold" in walk("A legal hold")
    assert len(await stored(tmp_path)) == 2
    assert any(name.endswith(f"{SESSION}.jsonl") for name in tree(tmp_path / "production"))
    assert not tree(tmp_path / "store" / "held")


async def test_an_erasure_request(walk, tmp_path):
    walk("An erasure request")
    assert await stored(tmp_path) is None
    assert b"Deploy" not in b"".join(tree(tmp_path / "store").values())


async def test_a_leaked_key(walk, tmp_path):
    assert SECRET not in walk("A leaked key")
    assert (await stored(tmp_path))[0]["message"]["content"] == "Deploy with [REDACTED]"
    assert SECRET.encode() not in b"".join(tree(tmp_path / "store").values())
