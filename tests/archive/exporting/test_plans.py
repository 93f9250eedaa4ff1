"""All sessions of a config folder keep their plans in one place, by a slug that two may share."""

import pytest

from fsstore.archive import export_sessions, import_paths
from tests.archive.agent_files import PROJECT, kinds, message, tree, write

PLAN = "plans/blue-sky.md"


def plan(config, session, text):
    write(config, [message(1, slug="blue-sky")], f"{session}.jsonl")
    (config / "plans").mkdir(exist_ok=True)
    (config / PLAN).write_text(text)
    return config


def plans(out):
    """The plan that each session has there."""
    files = tree(out)
    own = {it: files.get(f"projects/{PROJECT}/{it}/@{PLAN}") for it in "ab"}
    return {session: (text or files[PLAN]).decode() for session, text in own.items()}


@pytest.fixture
async def out(store, tmp_path):
    for session in "ab":
        await import_paths(store, [plan(tmp_path / session, session, f"plan {session}")])
    return tmp_path / "out"


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("first", ["", "a", "b"])
async def test_two_plans_of_one_slug_are_both_written_and_stay(
    store, out, tmp_path, overwrite, first
):
    if first:
        await export_sessions(store, out, [first])
    rest = [it for it in "ab" if it != first]
    dry = await export_sessions(store, out, rest, overwrite=overwrite, dry_run=True)
    report = await export_sessions(store, out, rest, overwrite=overwrite)
    assert (kinds(dry), kinds(report)) == (["duplicate"], ["duplicate"])
    assert plans(out) == {"a": "plan a", "b": "plan b"}
    again = await export_sessions(store, out, overwrite=overwrite)
    assert (again.written, kinds(again)) == (0, ["duplicate"])
    await import_paths(store, [out])
    await export_sessions(store, tmp_path / "later")
    assert plans(tmp_path / "later") == {"a": "plan a", "b": "plan b"}


async def test_sessions_with_the_same_plan_share_its_file(store, out, tmp_path):
    await import_paths(store, [plan(tmp_path / "b", "b", "plan a")])
    assert kinds(await export_sessions(store, out)) == []
    for session in "ab":
        await import_paths(store, [plan(tmp_path / session, session, "the next plan")])
    assert kinds(await export_sessions(store, out)) == []
    assert [text for name, text in tree(out).items() if "plans" in name] == [b"the next plan"]


async def test_a_plan_that_is_overwritten_is_kept(store, out):
    plan(out, "unarchived", "its plan")
    assert kinds(await export_sessions(store, out, ["a"])) == ["differs"]
    assert kinds(await export_sessions(store, out, ["a"], overwrite=True)) == ["replaced"]
    assert list(tree(out / "fsstore-replaced").values()) == [b"its plan"]
