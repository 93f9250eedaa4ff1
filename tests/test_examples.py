"""The examples and the README's code, run as a user would, with a scripted API for the model."""

import asyncio
import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager, nullcontext
from pathlib import Path

import httpx
import pytest
import qoder_agent_sdk
from claude_agent_sdk import ClaudeAgentOptions, project_key_for_directory

from examples import qoder
from examples.scripted_api import Host, Said, reply_to
from fsstore import FsSessionStore, UnavailableError
from tests.sdk.helpers import dialogue
from tests.servers import free_port, running
from tests.store.helpers import down, turn
from tests.store.test_tenants import until

REPOSITORY = Path(__file__).parent.parent


@pytest.fixture
def machine(api, tmp_path):
    """`machine(name)` is the environment of a host that shares only the store with the others."""
    shared = {
        "FSSTORE_URL": str(tmp_path / "store"),
        "PYTHONPATH": str(REPOSITORY),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "TMPDIR": str(tmp_path),
    }
    return lambda name: os.environ | shared | Host(api, tmp_path / name, tmp_path).options().env


def run(command, env, cwd):
    done = subprocess.run(command, env=env, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


async def test_the_readme_runs_and_a_local_session_is_archived_nightly(api, machine, tmp_path):
    readme = (REPOSITORY / "README.md").read_text()
    (code,) = re.findall(r"```python\n(.*?)```", readme, re.DOTALL)
    env = machine("laptop")
    run([sys.executable, "-c", code], env, tmp_path)
    assert Said("user", "Remember the number 7.") in api.sent_with("Which number?")

    await Host(api, tmp_path / "laptop", tmp_path).ask("With no store.")
    (commands,) = re.findall(r"```sh\n(fsstore .*?)```", readme, re.DOTALL)
    assert "Which number?" in run(["sh", "-ec", commands], env, tmp_path)

    nightly = [REPOSITORY / "examples/nightly_archive.sh", "heads.json"]
    env["FSSTORE_URL"] = str(tmp_path / "archive")
    assert "Imported 1 session" in run(nightly, env, tmp_path)
    assert "1 unchanged" in run(nightly, env, tmp_path)
    max(tmp_path.glob("archive/sessions/*/*/main/*/*.jsonl")).write_text("rewritten\n")
    assert subprocess.run(nightly, env=env, cwd=tmp_path, capture_output=True).returncode == 1

    nightly = [nightly[0], "anns-heads.json", "ann lee"]
    for _ in range(2):  # the damage above is not hers
        assert "for tenant 'ann lee'" in run(nightly, env, tmp_path)


def test_the_function_resumes_warm_and_cold(api, machine, tmp_path):
    code = """
import sys
from examples.serverless import handler
session = sys.argv[1] or None
for prompt in sys.argv[2:]:
    session = handler({"prompt": prompt, "session_id": session})["session_id"]
print(session, end="")
"""
    session = run([sys.executable, "-c", code, "", "one", "two"], machine("first"), tmp_path)
    run([sys.executable, "-c", code, session, "three"], machine("second"), tmp_path)
    asked = [text for role, text in api.sent_with("three") if role == "user"]
    assert asked == ["one", "two", "three"]


@contextmanager
def worker(env):
    port = free_port()
    command = [sys.executable, "-m", "uvicorn", "examples.web_service:app", f"--port={port}"]
    with (
        running(command, port, env) as url,
        httpx.Client(base_url=url, headers={"X-Tenant": "acme"}, timeout=60, trust_env=False) as it,
    ):
        yield it


def test_two_workers_serve_one_conversation(api, machine):
    def chat(at, prompt, session=None):
        answer = at.post("/chat", json={"prompt": prompt, "session_id": session}).json()
        assert answer["reply"] == reply_to(prompt)
        return answer

    def get(at, path, **params):
        return at.get(path, params=params).raise_for_status().json()

    small = {"PAGE": "2"}
    with worker(machine("a") | small) as first, worker(machine("b") | small) as second:
        began = chat(first, "one")
        path = f"/sessions/{(session := began['session_id'])}"
        cursor = get(second, f"{path}/messages")["cursor"]
        assert get(first, f"{path}/messages", after=cursor)["messages"] == []

        with first.stream("GET", f"{path}/events", headers={"Last-Event-ID": cursor}) as stream:
            assert chat(second, "two", session)["worker"] != began["worker"]
            chat(first, "three", session)
            sent = api.sent_with("three")
            assert sent == dialogue("one", "two", "three")
            whole = [it._asdict() for it in (*sent, Said("assistant", reply_to("three")))]
            assert get(second, f"{path}/context")["messages"] == whole
            assert get(second, f"{path}/messages", after=cursor)["messages"] == whole[2:]

            pages = [get(first, f"{path}/messages")]
            while earlier := pages[0]["earlier"]:
                pages.insert(
                    0, get((first, second)[len(pages) % 2], f"{path}/messages", before=earlier)
                )
            assert [it for page in pages for it in page["messages"]] == whole

            other = chat(second, "another")["session_id"]
            listed = get(first, "/sessions")
            assert [it["id"] for it in listed["sessions"]] == [other, session]
            assert listed["sessions"][1] == get(second, path)
            assert get(second, path)["title"] == "three"
            assert get(second, "/sessions", before=listed["earlier"])["sessions"] == []

            stranger = {"headers": {"X-Tenant": "other"}}
            assert first.get("/sessions", **stranger).json()["sessions"] == []
            for part in "", "/messages", "/events", "/context":
                assert first.get(path + part, **stranger).status_code == 404
            assert first.get(f"{path}/messages?after={cursor}", **stranger).status_code == 400
            resumed = first.post("/chat", json={"prompt": "x", "session_id": session}, **stranger)
            assert resumed.status_code == 404

            lines, followed = stream.iter_lines(), []
            while len(followed) < 4:
                if (line := next(lines)).startswith("data: "):
                    followed += json.loads(line.removeprefix("data: "))["messages"]
            assert followed == whole[2:]
            assert second.delete(path).status_code == 204
            assert "event: ended" in lines
        assert first.get(f"{path}/messages", params={"after": cursor}).status_code == 404


async def test_the_service_answers_what_it_cannot_do_with_a_status(machine, tmp_path):
    def status(**asked):
        return client.post("/chat", json=asked).status_code

    session = "3f2a91c4-0000-4000-8000-000000000001"
    key = {"project_key": project_key_for_directory(tmp_path), "session_id": "edited"}
    with worker(machine("worker") | {"WAIT_SECONDS": "0.1"}) as client:
        assert status(session_id=session) == status(prompt="hi", session_id=7) == 400
        for body in "{", "not json", "", b"\xff", "[" * 100_000:
            assert client.post("/chat", content=body).status_code == 400
        assert client.get("/sessions", headers={"X-Tenant": ""}).status_code == 401
        assert status(prompt="hi", session_id=session) == 404
        async with FsSessionStore(tmp_path / "store") as store:
            acme = store.tenant("acme")
            async with acme.checkout(ClaudeAgentOptions(cwd=tmp_path, session_id=session)):
                assert status(prompt="hi", session_id=session) == 409
            await acme.append(key, turn(0))
            after = {"after": (await acme.read(key)).cursor}
            await acme.append(key, turn(0, "revised"))
            assert client.get("/sessions/edited/messages", params=after).status_code == 410


async def test_a_worker_sends_what_the_last_one_left_queued(machine, watch, tmp_path, queue_dir):
    watch.limit(backlog_pause=3600, retry_seconds=0.1)
    watch.before, key = down, {"project_key": "project", "session_id": "session"}
    with pytest.raises(UnavailableError):
        await watch.store(tmp_path / "store").tenant("acme").append(key, turn(0))
    with worker(machine("restarted")):
        await until(lambda: not list(queue_dir.glob("*/*")))
    async with FsSessionStore(tmp_path / "store") as store:
        assert await store.tenant("acme").load(key) == turn(0)


@pytest.fixture(params=["function", "service"])
def call(request, machine, tmp_path):
    """`call(prompt=...)` is an example's answer, with its status."""

    def call(**event):
        if client:
            response = client.post("/chat", json=event)
            return response.json() | {"status": response.status_code}
        code = f"import json, examples.serverless as it; print(json.dumps(it.handler({event!r})))"
        return json.loads(run([sys.executable, "-c", code], env, tmp_path))

    env = machine("host")
    with worker(env) if request.param == "service" else nullcontext() as client:
        yield call


def test_a_turn_that_ran_is_answered_though_it_is_not_stored(api, call, tmp_path):
    def break_storage(request):
        if not (tmp_path / "aside").exists():
            (tmp_path / "store/sessions").rename(tmp_path / "aside")
            (tmp_path / "store/sessions").touch()

    assert call()["status"] == call(prompt="one", session_id="")["status"] == 400
    first = call(prompt="one")
    assert (first["stored"], "note" in first) == (True, False)
    api.before_reply = break_storage
    second = call(prompt="pay", session_id=first["session_id"])
    assert (second["status"], second["reply"], second["stored"]) == (200, reply_to("pay"), False)
    assert "Do not send this again" in second["note"]


def test_a_turn_whose_chat_is_deleted_is_answered_as_that(api, call, tmp_path):
    async def delete():
        async with FsSessionStore(tmp_path / "store") as store:
            for view in store, store.tenant("acme"):  # the function's, and the service's
                await view.delete(key)

    session = call(prompt="one")["session_id"]
    key = {"project_key": project_key_for_directory(tmp_path), "session_id": session}
    api.before_reply = lambda request: asyncio.run(delete())
    answer = call(prompt="two", session_id=session)
    assert (answer["stored"], "was deleted" in answer["note"]) == (False, True)


def test_a_fault_of_the_set_up_is_answered_without_its_details(call, tmp_path, checkouts):
    checkouts.mkdir(parents=True)
    checkouts.chmod(0o777)
    answer = call(prompt="one")
    assert (answer["status"], "operator" in answer["error"]) == (500, True)
    assert str(checkouts) not in answer["error"]


async def test_qoder_finds_its_sessions_through_the_examples_options(tmp_path):
    session = "3f2a91c4-0000-4000-8000-000000000001"
    key = {"project_key": re.sub(r"[^a-zA-Z0-9]", "-", str(tmp_path)), "session_id": session}
    entry = {"type": "user", "uuid": "1", "message": {"role": "user", "content": "Hello"}}
    async with FsSessionStore(tmp_path / "store") as store:
        await store.append(key, [entry])
        given = qoder.options_for(store).session_store
        (found,) = await qoder_agent_sdk.list_sessions_from_store(given, str(tmp_path))
    assert (found.session_id, found.first_prompt) == (session, "Hello")
