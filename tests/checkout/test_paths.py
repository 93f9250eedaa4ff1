"""Every path into an earlier folder of a session names its new place."""

import json
import re
from pathlib import Path

import pytest

from examples.scripted_api import run_turn
from fsstore import archive
from tests.checkout.helpers import (
    KEY,
    SESSION,
    Agent,
    last_result,
    message,
    options_for,
    said,
    told,
)
from tests.checkout.test_real_cli import store  # noqa: F401 (a fixture)
from tests.sdk.helpers import tool_call

# ruff: noqa: F811

PLAN = r"/[\w/.-]+/plans/[\w-]+\.md"
FOLDER = r"/[\w/.-]+/fsstore-\d+/[0-9a-f]{24}"
FOREBEAR = "3f2a91c4-0000-4000-8000-00000000000f"
SUB = "subagents/agent-a"


def text_of(config, project, session, memory):
    return (
        f"cp /etc/hosts '{config}/plans/red.md' >{config}/tmp/a; PATH=/bin:{config}/hooks\n"
        f"{config}/skills/a (see {config}/tasks/{session}/1.json) in/out of {config}. "
        f"file://{project}/{session}.jsonl `{memory}/` {project}/{session}/tool-results/a.txt"
    )


def in_checkout(config, session):
    project = f"{config}/projects/session"
    return text_of(config, project, session, f"{project}/memory")


@pytest.fixture(params=["/tmp", "", "/My Disk/odd (a, b) [c]"])
async def old(bucket, request):
    """A session that tells of a forebear's folder, and has stored none of the files there."""
    folder = f"{request.param}/fsstore-501/{'ab' * 12}-1"
    for key in KEY, KEY | {"subpath": SUB}:
        await bucket.store().append(key, [message(in_checkout(folder, FOREBEAR))])


@pytest.mark.usefixtures("old")
@pytest.mark.parametrize("under", ["plain", "a b", "odd:/name"])
async def test_a_checkout_names_its_own_folder_and_id(bucket, tmp_path, under):
    for turn in range(2):
        given = options_for(resume=SESSION)
        async with bucket.store().checkout(given, checkout_dir=tmp_path / under) as options:
            agent = Agent(options)
            own = in_checkout(agent.config, SESSION)
            assert said(agent.entries()) == [own] * (turn + 1)
            assert said(agent.entries(f"{SUB}.jsonl")) == [own]
            await agent.say(own)


@pytest.mark.usefixtures("old")
@pytest.mark.parametrize("to_project", [None, "/other"])
async def test_an_export_names_its_own_which_is_no_change_to_an_import(
    bucket, tmp_path, to_project
):
    store, project = bucket.store(), tmp_path / "projects" / ("-other" if to_project else "-work")
    before = await store.load(KEY)
    for written in True, False:
        report = await archive.export_sessions(store, tmp_path, [SESSION], to_project=to_project)
        assert (bool(report.written), report.notices) == (written, [])
    own = text_of(tmp_path, project, SESSION, f"{project}/{SESSION}/@memory")
    for name in f"{SESSION}.jsonl", f"{SESSION}/{SUB}.jsonl":
        assert said([json.loads((project / name).read_text())]) == [own]
    report = await archive.import_paths(store, [tmp_path])
    assert [it.kind for it in report.notices] == ["duplicate"] * bool(to_project)
    assert await store.load(KEY) == before


async def test_what_is_no_path_of_the_folder_stays(bucket):
    name = f"fsstore-0/{'ab' * 12}"
    signed = {"type": "thinking", "thinking": f"/tmp/{name}/plans/red.md", "signature": "x"}
    texts = [f"~/co/{name}/a", f"../{name}/a", f"ls co/{name}/a", f"/tmp/{name}cd/a", [signed]]
    await bucket.store().append(KEY, list(map(message, texts)))
    async with bucket.store().checkout(options_for(resume=SESSION)) as options:
        assert said(Agent(options).entries()) == texts


@pytest.mark.parametrize(("folder", "moves"), [("/home/bo/.claude", True), ("/work/docs", False)])
async def test_an_unwritten_plan_moves_unless_it_is_in_the_project(bucket, folder, moves):
    plan = f"{folder}/plans/red.md"
    reminder = message(plan) | {"cwd": "/work", "attachment": {"planFilePath": plan}}
    await bucket.store().append(KEY, [reminder])
    async with bucket.store().checkout(options_for(resume=SESSION)) as options:
        agent = Agent(options)
        assert said(agent.entries()) == [str(agent.path("@plans/red.md")) if moves else plan]


@pytest.mark.parametrize("way", ["other folder", "laptop", "fork", "fork of a fork"])
async def test_an_agent_in_plan_mode_can_write_its_plan_where_it_is_told(
    api, store, new_host, tmp_path, way
):
    def options_of(**more):
        return host.options(permission_mode="plan", **more)

    async def write_plan(text, **more):
        async with store.checkout(options_of(**more)) as options:
            session = (await run_turn("Go on.", options)).session_id
            plan = told(api, PLAN)
            await run_turn(tool_call("Write", file_path=plan, content=text), options)
        assert "successfully" in last_result(api)
        folders = set(re.findall(FOLDER, json.dumps(api.requests[-1])))
        assert folders == {options.env["CLAUDE_CONFIG_DIR"]}
        async with store.checkout(options_of(resume=session)):
            assert Path(plan).read_text() == text
        return session

    host = new_host()
    if way == "laptop":
        session = await host.ask("Think.", permission_mode="plan")
        await archive.import_paths(store, [host.config])
    else:
        async with store.checkout(options_of(), checkout_dir=tmp_path) as options:
            session = (await run_turn("Think.", options)).session_id
    session = await write_plan("1. Ship it", resume=session, fork_session="fork" in way)
    if way == "fork of a fork":
        await write_plan("1. Wait", resume=session, fork_session=True)
